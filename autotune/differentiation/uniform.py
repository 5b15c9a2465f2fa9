"""Gradients are computed in one type, whatever types the kernel's statements and their parts have."""

from __future__ import annotations

from collections.abc import Collection

from autotune.differentiation.terms import ZERO, varies
from autotune.language.conversions import computed_in, conversion_type, typed_nodes
from autotune.language.expression import Call, Expression, Guard, Number, Stored, compared_indices
from autotune.language.kernel import Kernel
from autotune.language.operators import operator_of
from autotune.language.types import TYPES, ElementType, widest


def gradient_type(kernel: Kernel, wanted: Collection[str]) -> ElementType | None:
    """One that holds all that varies with the wanted inputs, or None if nothing does."""
    varying, types = set(wanted), set()
    for statement in kernel.statements:
        if is_varying(statement, varying):
            varying.add(statement.output.tensor)
            types |= _varying_types(statement.right, statement.arithmetic, varying)
    if not types:
        return None
    real = widest(type.real.for_sums for type in types)
    return TYPES[f"c{16 * real.size}"] if widest(types).kind == "complex" else real


def is_varying(statement: Kernel, varying: Collection[str]) -> bool:
    exact = statement.arithmetic.exact or statement.type_of(statement.output.tensor).exact
    return not exact and varies(statement.right, varying)


def _varying_types(node: Expression, type: ElementType, varying: Collection[str]) -> set[ElementType]:
    return {own for part, own in typed_nodes(node, type) if not own.exact and varies(part, varying)}


def lifted(node: Expression, own: ElementType, common: ElementType, varying: Collection[str]) -> Expression:
    """The node with all that varies computed in the common type. The rest keeps its `own`."""
    if not varies(node, varying):
        return _kept(node, own, common)
    if inner := conversion_type(node):
        (argument,) = node.children
        value, operator = lifted(argument, inner, common, varying), operator_of(argument)
        drops_a_part = inner.kind == "complex" != own.kind and not (operator and operator.gives_real)
        return Call("real", (value,)) if drops_a_part else value
    if isinstance(node, Guard):
        return Guard(lifted(node.value, own, common, varying), _kept(node.condition, own, common))
    return node.with_children([lifted(child, own, common, varying) for child in node.children])


def _kept(node: Expression, own: ElementType, common: ElementType) -> Expression:
    if own == common or isinstance(node, Number | Stored) or compared_indices(node):
        return node
    operator = operator_of(node)
    if isinstance(node, Guard) or (isinstance(node, Call) and operator and operator.takes_truth):
        # Conditions stay apart, since each may give a pattern.
        return node.with_children([_kept(child, own, common) for child in node.children])
    return computed_in(own, node) if node.children else node


def ordered_as_reals(node: Expression, type: ElementType) -> Expression:
    """In a complex type, what is compared came from a real one, to which it must go back."""
    if conversion_type(node) or compared_indices(node) or isinstance(node, Stored):
        return node
    children = [ordered_as_reals(child, type) for child in node.children]
    operator = operator_of(node)
    if not operator or type.kind in operator.kinds:
        return node.with_children(children)

    def real(part: Expression) -> Expression:
        if isinstance(part, Guard):
            is_true = isinstance(part.condition, Stored)
            condition = part.condition if is_true else real(Call("!=", (part.condition, ZERO)))
            return Guard(real(part.value), condition)
        return part if isinstance(part, Number) else computed_in(type, part)

    return computed_in(type.real, node.with_children(list(map(real, children))))
