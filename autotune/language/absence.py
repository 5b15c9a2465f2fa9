"""Where an expression is absent, which follows from the laws of its operators.

An absent value counts as zero, but has no effect on a product and gives a sparse output no entry.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.frozen import frozen, replace
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    PointsTo,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    accesses,
    compared_indices,
)
from autotune.language.operators import OPERATORS, REDUCERS


@frozen
class Present(Stored):
    """As `Stored`, of any value: 1 where that is present, and absent elsewhere. No user can write it."""

    @staticmethod
    def of(value: Expression) -> Present:
        return Present(value)  # type: ignore[arg-type]

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return type(self)(*children)  # type: ignore[arg-type]

    def __str__(self) -> str:
        return f"present({self.access})"


@frozen
class SparseReduction(Reduction):
    """Its body is a guard. It sees zeros where that fails, and is absent if it fails at every point."""

    is_matrix: bool
    """Whether it is sparse along two loops or more. If not, it gives its identity over an empty loop."""

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return replace(self, body=children[0])


def is_diagonal(condition: Expression) -> bool:
    """Whether it is the like of `i == j`, which holds at as few points as a sparse operand has."""
    is_equality = isinstance(condition, Call) and condition.operator == "=="
    return is_equality and bool(condition.free_loops and compared_indices(condition))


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
        case Product() | Guard() | Stored() | Top():
            return [[child] for child in expression.children]
        case Sum(terms):
            return [terms]
        case Call(operator, arguments):
            needed: list[Sequence[Expression]] = [[arguments[n]] for n in OPERATORS[operator].needs]
            return [*needed, _varying(expression)] if keeps_absence(expression) else needed
        case SparseReduction(body=body, is_matrix=True):
            return [[body]]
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
    if isinstance(expression, Guard | SparseReduction):
        return False
    if isinstance(expression, Sum) and expression.branches:
        then, condition, otherwise = expression.branches
        present_then = needed_accesses(condition)
        return never_absent(otherwise, is_sparse) and never_absent(
            then, lambda access: is_sparse(access) and access not in present_then
        )
    present = {id(child) for child in expression.children if never_absent(child, is_sparse)}
    return all(present.intersection(map(id, group)) for group in absence_causes(expression))


def listed_loops(expression: Expression, is_sparse: Callable[[Access], bool]) -> frozenset[str]:
    """The loops along which the expression is present only at a sparse operand's entries, or few points.

    Absence must have been worked through: see `background.py`.
    """
    if isinstance(expression, Access):
        return expression.free_loops if is_sparse(expression) else frozenset()
    if is_diagonal(expression) or isinstance(expression, PointsTo):
        return expression.free_loops
    by_child = {id(child): listed_loops(child, is_sparse) for child in expression.children}
    listed = frozenset[str]().union(
        *(frozenset.intersection(*(by_child[id(c)] for c in group)) for group in absence_causes(expression))
    )
    return listed.difference(expression.loops) if isinstance(expression, Reduction) else listed


def needed_accesses(expression: Expression) -> tuple[Access, ...]:
    """The accesses, dense ones too, whose absence alone makes the expression absent, from left to right.

    An access that uses a loop bound inside the expression has no single value, and is left out.
    """
    needed = _needed(expression)
    return tuple(access for access in dict.fromkeys(accesses(expression)) if access in needed)


def _needed(expression: Expression) -> set[Access]:
    if isinstance(expression, Access):
        return {expression}
    by_child = {id(child): _needed(child) for child in expression.children}
    needed = set[Access]().union(
        *(set.intersection(*(by_child[id(child)] for child in group)) for group in absence_causes(expression))
    )
    if isinstance(expression, Reduction):
        return {access for access in needed if access.free_loops.isdisjoint(expression.loops)}
    return needed
