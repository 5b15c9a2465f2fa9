"""Which parentheses decide the order of the arithmetic. The others are dropped, to free the schedule."""

from __future__ import annotations

from collections.abc import Collection

from autotune.language.expression import (
    MINUS_ONE,
    Expression,
    Product,
    Reduction,
    Sum,
    accesses,
    grouped,
    walk,
)


def with_kept_groups(node: Expression, output: Collection[str], is_term: bool = True) -> Expression:
    """Takes a right side in which each sum or product in parentheses is a group.

    `is_term` says that only sums stand around the node.
    """
    places = range(len(node.children))
    spread = node.with_children(
        [grouped(node.children[n], _is_kept(node, n, output, is_term)) for n in places]
    )
    if len(spread.children) > len(places):
        return with_kept_groups(spread, output, is_term)
    has_terms = is_term and isinstance(node, Sum)
    return spread.with_children([with_kept_groups(child, output, has_terms) for child in spread.children])


def is_elementwise(product: Expression, output: Collection[str]) -> bool:
    """The factors of any other product may be regrouped, or taken out of a sum."""
    return product.free_loops <= set(output) and not any(isinstance(n, Reduction) for n in walk(product))


def _is_kept(parent: Expression, place: int, output: Collection[str], is_term: bool) -> bool:
    match parent, child := parent.children[place]:
        case Sum(), Sum(is_group=True) as terms if place and not terms.branches:
            # Where no reduction is named, each term is summed alone.
            return not is_term or child.free_loops <= set(output)
        case Product(factors), Product(own, is_group=True):
            # A sign is exact wherever it stands.
            before, inside = ([f for f in each if f != MINUS_ONE] for each in (factors[:place], own))
            is_constant = not child.free_loops and not any(accesses(child))
            return bool(before and inside[1:]) and (is_constant or is_elementwise(parent, output))
    return False
