"""Splits a right side into the terms that are summed over different loops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from autotune.language.expression import (
    Call,
    Expression,
    Guard,
    Product,
    Reduction,
    Sum,
    add,
    loops_of,
    multiply,
)


def count_terms(expression: Expression) -> int:
    """How many terms there are once the expression is multiplied out."""
    match expression:
        case Sum(terms):
            return sum(map(count_terms, terms))
        case Product(factors):
            return math.prod(map(count_terms, factors))
        case Guard(value, _) | Call("/", (value, _)):
            return count_terms(value)
    return 1


def with_whole_products(right: Expression, output: Collection[str]) -> Expression:
    """A right side in which a product is summed whole over each loop that two of its factors use.

    The sum is spelled out only where multiplying out would leave a term without the loop, as it would in
    `(X[i,j] - m[j]) * (X[i,j] - m[j])`. So one text has one meaning, and other kernels keep their text.
    """
    summed = [loop for loop in loops_of(right) if loop not in output]
    parts = by_reductions(right, summed, whole_products=True)
    spelled = [
        part
        if by_reductions(part, summed).keys() == {loops}
        else Reduction("sum", tuple(sorted(loops, key=summed.index)), part)
        for loops, part in parts.items()
    ]
    return right if spelled == list(parts.values()) else add(spelled)


def by_reductions(
    expression: Expression, reductions: Iterable[str], whole_products: bool = False
) -> dict[frozenset[str], Expression]:
    """Splits a sum into parts whose terms use the same summed loops, multiplying out only as needed.

    Sums distribute through a product, a guard's value and a numerator. Any other node is one factor.
    With `whole_products`, a loop that two factors use counts as used by every term of their product.
    """
    summed = frozenset(reductions)
    match expression:
        case Sum(terms):
            split = [by_reductions(term, summed, whole_products) for term in terms]
            return _merged(expression, (part for parts in split for part in parts.items()))
        case Product(factors):
            uses = Counter(loop for factor in factors for loop in factor.free_loops & summed)
            shared = frozenset(loop for loop, count in uses.items() if count > 1 and whole_products)
            split = [by_reductions(factor, summed - shared, whole_products) for factor in factors]
            if any(len(parts) > 1 for parts in split):
                return {loops | shared: part for loops, part in _multiplied_out(factors, split).items()}
        case Guard(value, other) | Call("/", (value, other)):
            return _merged(
                expression,
                (
                    (loops | (other.free_loops & summed), expression.with_children([part, other]))
                    for loops, part in by_reductions(value, summed, whole_products).items()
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
