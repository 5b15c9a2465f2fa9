"""Finds the guards that confine a matrix to one side of its diagonal."""

from __future__ import annotations

from autotune.language.expression import MIRRORED, Expression, Guard
from autotune.language.index import Index
from autotune.nests.values import Element, IndexTest, factors

# By the comparison of `column - row + constant` with 0, and that constant.
_PARTS = {
    **{(comparison, 0): comparison for comparison in MIRRORED if comparison != "!="},
    ("<=", 1): "<",
    ("<", -1): "<=",
    (">=", -1): ">",
    (">", 1): ">=",
}


def part_tested(factor: Expression, row: Index, column: Index) -> str:
    """The part of a matrix that this factor lets through, if it is a guard for just that. Otherwise ""."""
    test = factor.condition if isinstance(factor, Guard) else None
    if not (isinstance(test, IndexTest) and row.bare and column.bare and row != column):
        return ""
    for sign, comparison in ((1, test.comparison), (-1, MIRRORED[test.comparison])):
        if not (rest := test.index * sign + row + column * -1).terms:
            return _PARTS.get((comparison, rest.constant), "")
    return ""


def confining_guard(value: Expression, matrix: Element) -> tuple[Expression, str] | None:
    """The first factor of the value that confines the matrix, and the part that it leaves."""
    parts = ((factor, part_tested(factor, *matrix.levels)) for factor in factors(value))
    return next((pair for pair in parts if pair[1]), None)
