"""What tests of indices say about the loops, as linear inequalities, and whether any point meets them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import product

from autotune.language.expression import NEGATED, Call, Expression, compared_indices
from autotune.language.index import Index

Case = tuple[Index, ...]
"""Functions of the loops that are all at least 0."""

# Past these, a condition is ignored and a system is taken to have a point. Both only forbid more orders.
_MOST_CASES, _MOST_INEQUALITIES = 64, 400

_Row = tuple[frozenset[tuple[str, int]], int]
"""An inequality's coefficients and its constant."""


def compared(left: Index, comparison: str, right: Index) -> list[Case]:
    """The cases, of which one holds wherever the comparison does."""
    above, below = left + right * -1, right + left * -1
    cases: dict[str, list[Case]] = {
        "<": [(below + -1,)],
        "<=": [(below,)],
        ">": [(above + -1,)],
        ">=": [(above,)],
        "==": [(above, below)],
        "!=": [(below + -1,), (above + -1,)],
    }
    return cases[comparison]


def cases_of(condition: Expression, holds: bool = True) -> list[Case]:
    """Those in which the condition holds, or else fails. A test of data says nothing."""
    if not isinstance(condition, Call):
        return [()]
    if sides := compared_indices(condition):
        return compared(sides[0], condition.operator if holds else NEGATED[condition.operator], sides[1])
    if condition.operator == "not":
        return cases_of(condition.arguments[0], not holds)
    if condition.operator not in ("and", "or"):
        return [()]
    parts = [cases_of(argument, holds) for argument in condition.arguments]
    return together(parts) if (condition.operator == "and") == holds else [c for part in parts for c in part]


def together(parts: Iterable[list[Case]]) -> list[Case]:
    """The cases in which one of each part holds, without those that have no point."""
    cases: list[Case] = [()]
    for part in parts:
        if len(cases) * len(part) <= _MOST_CASES:
            cases = [(*old, *new) for old, new in product(cases, part) if has_a_point((*old, *new))]
    return cases


def has_a_point(case: Case) -> bool:
    """Never false if some whole numbers meet it."""
    rows = (_tightened({str(atom): n for atom, n in index.terms}, index.constant) for index in case)
    return _is_solvable(frozenset(rows))


@lru_cache(maxsize=2**14)
def _is_solvable(rows: frozenset[_Row]) -> bool:
    """By Fourier-Motzkin elimination."""
    if any(not terms and constant < 0 for terms, constant in rows):
        return False
    variable = min((name for terms, _ in rows for name, _ in terms), default=None)
    if variable is None or len(rows) > _MOST_INEQUALITIES:
        return True
    spelled = [(dict(terms), constant) for terms, constant in rows]
    lower, upper = ([row for row in spelled if sign * row[0].get(variable, 0) > 0] for sign in (1, -1))
    left = {row for row in rows if variable not in dict(row[0])}
    for (first, first_constant), (second, second_constant) in product(lower, upper):
        m, n = -second[variable], first[variable]
        terms = {name: m * first.get(name, 0) + n * second.get(name, 0) for name in {*first, *second}}
        left.add(_tightened(terms, m * first_constant + n * second_constant))
    return _is_solvable(frozenset(left))


def _tightened(terms: dict[str, int], constant: int) -> _Row:
    """Among whole numbers, 2x - 1 >= 0 is x - 1 >= 0."""
    divisor = math.gcd(*terms.values()) or 1
    return frozenset((name, n // divisor) for name, n in terms.items() if n), constant // divisor
