"""Which terms of a sum get a nest of their own. That is quicker than a merge, but may round otherwise."""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby, takewhile

from autotune.language.absence import (
    is_diagonal,
)
from autotune.language.expression import (
    MINUS_ONE,
    Access,
    Expression,
    Guard,
    Reduction,
    Stored,
    Sum,
    accesses,
    add,
    compared_indices,
    grouped,
    walk,
)
from autotune.language.types import ElementType
from autotune.nests.values import (
    factors,
)

Listed = Callable[[Expression], frozenset[str]]
"""Gives the loops along which a value is present only at a sparse operand's entries."""


def left_to_right(value: Expression, listed: Listed, adds: bool) -> Expression:
    """Makes a group of an element-wise sum, unless nests for its terms would add them in that order."""
    if not isinstance(value, Sum) or any(isinstance(node, Reduction) for node in walk(value)):
        return value
    if adds:
        return grouped(value)
    # Fusion may swap the first two nests, which changes nothing. Scattering is quicker than merging.
    dense = list(takewhile(lambda term: not listed(term), value.terms))
    later = value.terms[len(dense) :]
    if len(value.terms) == 2:
        return value
    if dense and 0 < len(later) <= 2 and all(map(listed, later)):
        return add([grouped(add(dense)), *later])
    return grouped(value)


def as_one_term(value: Expression) -> Expression:
    """Terms that may cancel meet before they join a total. Contractions stay apart, as with `@`."""
    is_plain_sum = isinstance(value, Sum) and not any(map(_is_contraction, value.terms))
    return grouped(value) if is_plain_sum else value


def separate_terms(value: Expression, listed: Listed, type: ElementType) -> list[Expression]:
    """A group stays whole where that matters. Neighbours made of numbers and indices alone stay one."""
    if not isinstance(value, Sum) or (
        value.is_group and not (type.exact or _skips_only_apart(value, listed))
    ):
        return [value]
    runs = groupby(value.terms, _is_everywhere)
    return [part for together, run in runs for part in ([add(run)] if together else run)]


def sum_within(term: Expression, variables: frozenset[str], type: ElementType) -> Reduction | None:
    """The term's sum, if the rest is guards and a sign, which can move inside without changing it."""
    match [f for f in factors(term) if not isinstance(f, Guard) and f != MINUS_ONE]:
        case [Reduction(reducer, bound) as inner] if variables.isdisjoint(bound):
            if reducer == "sum" or (reducer == "any" and type.kind == "bool"):
                return inner
    return None


def _is_everywhere(term: Expression) -> bool:
    return not any(isinstance(part, Access | Guard | Reduction | Stored) for part in walk(term))


def _skips_only_apart(value: Sum, listed: Listed) -> bool:
    """Whether it is a sum of bands and sparse terms. In one nest, no band could bound the loop."""
    return any(map(_is_band, value.terms)) and all(_is_band(term) or listed(term) for term in value.terms)


def _is_band(term: Expression) -> bool:
    """Whether an inequality of indices guards it."""
    conditions = (factor.condition for factor in factors(term) if isinstance(factor, Guard))
    return any(compared_indices(condition) and not is_diagonal(condition) for condition in conditions)


def _is_contraction(term: Expression) -> bool:
    """Whether it multiplies tensors that have different loops."""
    return len({factor.free_loops for factor in factors(term) if any(accesses(factor))} - {frozenset()}) > 1
