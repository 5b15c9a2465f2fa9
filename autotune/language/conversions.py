"""Parts of an expression with a type of their own: `f32(a)` computes `a` in f32, whatever is around it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    PointsTo,
    Stored,
    compared_indices,
)
from autotune.language.types import TYPES, ElementType, widest


def conversion_type(node: Expression) -> ElementType | None:
    """The type in which the node computes its argument, if it is a conversion."""
    return TYPES.get(node.operator) if isinstance(node, Call) else None


def computed_in(type: ElementType, node: Expression, around: ElementType | None = None) -> Expression:
    """The node, computed in this type where it stands in arithmetic of another."""
    return node if type == around else Call(type.name, (node,))


def ranked_in(value: Expression, around: ElementType) -> ElementType:
    """The type in which `argmax`, `argmin` or `top` compares this value: that of its own conversion."""
    own = conversion_type(value.value if isinstance(value, Guard) else value)
    return own if own and own.kind != "complex" else around


def with_exact_index(node: Expression, type: ElementType) -> Expression:
    """A guarded `argmax` or `argmin` of this type, as it stands in int64."""
    if isinstance(node, Guard):
        return Guard(with_exact_index(node.value, type), _condition_in(type, node.condition))
    (body,) = node.children
    value = body.value if isinstance(body, Guard) else body
    value = value if ranked_in(value, type) == conversion_type(value) else computed_in(type, value)
    return node.with_children(
        [Guard(value, _condition_in(type, body.condition)) if isinstance(body, Guard) else value]
    )


def _condition_in(type: ElementType, condition: Expression) -> Expression:
    """Its conjuncts stay apart, since each may list or bound a loop."""
    if isinstance(condition, Stored | PointsTo) or compared_indices(condition):
        return condition
    if isinstance(condition, Call) and condition.operator == "and":
        return condition.with_children([_condition_in(type, part) for part in condition.arguments])
    return truth_in(type, condition)


def truth_in(type: ElementType, condition: Expression) -> Expression:
    """A condition of this type as 0 or 1, which any other type holds. An integer would take 0.5 for false."""
    return computed_in(type, Call("!=", (condition, Number(0))))


def typed_nodes(node: Expression, type: ElementType) -> Iterator[tuple[Expression, ElementType]]:
    """Each node whose value is used, with the type of the arithmetic that uses it."""
    yield node, type
    for child in () if isinstance(node, Stored) else node.children:
        yield from typed_nodes(child, conversion_type(node) or type)


def reading_types(values: Iterable[tuple[Expression, ElementType]]) -> dict[Access, set[ElementType]]:
    """For each access in these values, the types that it is converted to. A test for entries has none."""
    found = defaultdict(set)
    for node, type in (pair for value in values for pair in typed_nodes(*value)):
        if isinstance(node, Access):
            found[node].add(type)
    return found


def loaded_type(stored: ElementType, readers: Collection[ElementType]) -> ElementType:
    """What a tensor's values are converted to as they are loaded, and so what its duplicates add up in."""
    wide = widest(readers or [stored])
    return wide if len(readers) == 1 or wide.holds(stored) else stored
