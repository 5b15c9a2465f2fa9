"""Splits a right side into the terms that are summed over different loops."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autotune.language.expression import Call, Expression, Guard, Product, Sum, add, multiply


def count_terms(expression: Expression) -> int:
    """How many terms there are once the expression is multiplied out."""
    match expression:
        case Sum(terms):
            return sum(map(count_terms, terms))
        case Product(factors):
            total = 1
            for factor in factors:
                total *= count_terms(factor)
            return total
        case Guard(value, _) | Call("/", (value, _)):
            return count_terms(value)
    return 1


def by_reductions(expression: Expression, reductions: Iterable[str]) -> dict[frozenset[str], Expression]:
    """Splits a sum into parts whose terms use the same summed loops, multiplying out only as needed.

    Sums distribute through a product, a guard's value and a numerator. Any other node is one factor.
    """
    summed = frozenset(reductions)
    match expression:
        case Sum(terms):
            return _merged(expression, (p for term in terms for p in by_reductions(term, summed).items()))
        case Product(factors):
            split = [by_reductions(factor, summed) for factor in factors]
            if any(len(parts) > 1 for parts in split):
                return _multiplied_out(factors, split)
        case Guard(value, other) | Call("/", (value, other)):
            return _merged(
                expression,
                (
                    (loops | (other.free_loops & summed), expression.with_children([part, other]))
                    for loops, part in by_reductions(value, summed).items()
                ),
            )
    return {expression.free_loops & summed: expression}


def _multiplied_out(
    factors: tuple[Expression, ...], split: Sequence[dict[frozenset[str], Expression]]
) -> dict[frozenset[str], Expression]:
    parts = split[-1]
    for start in reversed(range(len(factors) - 1)):
        pairs = [
            (left_loops | right_loops, multiply([left, right]))
            for left_loops, left in split[start].items()
            for right_loops, right in parts.items()
        ]
        parts = _merged(Product(factors[start:]), pairs)
    return parts


def _merged(
    whole: Expression, parts: Iterable[tuple[frozenset[str], Expression]]
) -> dict[frozenset[str], Expression]:
    """Adds up the parts that have the same loops. If all do, `whole` stays as it was written."""
    groups: dict[frozenset[str], list[Expression]] = {}
    for loops, part in parts:
        groups.setdefault(loops, []).append(part)
    if len(groups) == 1:
        return dict.fromkeys(groups, whole)
    return {loops: add(terms) for loops, terms in groups.items()}
