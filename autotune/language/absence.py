"""Where an expression is absent, which follows from the laws of its operators.

An absent value counts as zero, but has no effect on a product and gives a sparse output no entry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Reduction,
    Stored,
    Sum,
    accesses,
)
from autotune.language.operators import OPERATORS, REDUCERS


def keeps_absence(call: Call) -> bool:
    """Whether the call is absent where all its arguments but the numbers are. False of numbers alone."""
    values = tuple(argument.value if isinstance(argument, Number) else 0 for argument in call.arguments)
    return bool(_varying(call)) and OPERATORS[call.operator].keeps_zero(values)


def _varying(call: Call) -> list[Expression]:
    return [argument for argument in call.arguments if not isinstance(argument, Number)]


def absence_causes(expression: Expression) -> list[Sequence[Expression]]:
    """Groups of children: the node is absent where all the children of some group are.

    A guard is also absent where its condition is zero. A reduction's body must be absent at every point.
    """
    match expression:
        case Product() | Guard() | Stored():
            return [[child] for child in expression.children]
        case Sum(terms):
            return [terms]
        case Call(operator, arguments):
            needed: list[Sequence[Expression]] = [[arguments[n]] for n in OPERATORS[operator].needs]
            return [*needed, _varying(expression)] if keeps_absence(expression) else needed
        case Reduction(reducer, _, body) if REDUCERS[reducer].skips_absent:
            return [[body]]
    return []


def absent_without(expression: Expression, is_absent: Callable[[Access], bool]) -> bool:
    """Whether the expression is sure to be absent where those accesses are, over all of any bound loop."""
    if isinstance(expression, Access):
        return is_absent(expression)
    absent = {id(child) for child in expression.children if absent_without(child, is_absent)}
    return any(absent.issuperset(map(id, group)) for group in absence_causes(expression))


def never_absent(expression: Expression, is_sparse: Callable[[Access], bool]) -> bool:
    """Whether the expression has a value at every point, given which accesses may lack one."""
    if isinstance(expression, Access):
        return not is_sparse(expression)
    if isinstance(expression, Guard):
        return False
    present = {id(child) for child in expression.children if never_absent(child, is_sparse)}
    return all(present.intersection(map(id, group)) for group in absence_causes(expression))


def needed_accesses(expression: Expression, within_reductions: bool = False) -> tuple[Access, ...]:
    """The accesses, dense ones too, whose absence alone makes the expression absent, from left to right.

    An access that uses a loop bound inside the expression has no single value, and is left out. With
    `within_reductions` it counts if its absence at every point of that loop makes the expression absent.
    """
    needed = _needed(expression, within_reductions)
    return tuple(access for access in dict.fromkeys(accesses(expression)) if access in needed)


def _needed(expression: Expression, within_reductions: bool) -> set[Access]:
    if isinstance(expression, Access):
        return {expression}
    by_child = {id(child): _needed(child, within_reductions) for child in expression.children}
    needed = set[Access]().union(
        *(set.intersection(*(by_child[id(child)] for child in group)) for group in absence_causes(expression))
    )
    if isinstance(expression, Reduction) and not within_reductions:
        return {access for access in needed if access.free_loops.isdisjoint(expression.loops)}
    return needed
