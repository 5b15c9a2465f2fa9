"""Which guards MLIR can apply to the entries of a sparse result."""

from __future__ import annotations

from autotune.language.absence import absence_causes
from autotune.language.expression import Call, Expression, Guard, Stored, joined, multiply
from autotune.nests.values import ONE, elements_in, factors


def has_format(node: Expression) -> bool:
    return any(element.storage.format for element in elements_in(node))


def value_guards(node: Expression) -> list[Guard]:
    """The guards that can make the node absent by more than which entries its operands store."""
    if isinstance(node, Guard):
        return [] if _is_structural(node.condition) else [node]
    causes = {id(child): child for group in absence_causes(node) for child in group}
    return [guard for child in causes.values() for guard in value_guards(child)]


def selection(node: Expression) -> tuple[Expression, Expression] | None:
    """The value and the condition, if one `sparse_tensor.select` can stand for all the node's value guards.

    Its region sees the value, dense operands and loop indices, but no other sparse operand.
    """
    guards = [factor for factor in factors(node) if isinstance(factor, Guard) and value_guards(factor)]
    value = multiply([factor for factor in factors(node) if factor not in guards] or [ONE])
    tested = {element for guard in guards for element in elements_in(guard) if element.storage.format}
    if not guards or value_guards(value) or tested - {value}:
        return None
    return value, joined("and", (guard.condition for guard in guards))


def _is_structural(condition: Expression) -> bool:
    if isinstance(condition, Call) and condition.operator in ("and", "or"):
        return all(map(_is_structural, condition.arguments))
    return isinstance(condition, Stored)
