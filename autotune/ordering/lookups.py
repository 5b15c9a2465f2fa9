"""Where the loop over an index array's value stands in an order.

After the array's own loops, it takes one value: the array is *walked*. Before them, it takes every value, and
they list the places that have it: the array is *grouped*, which converts it.
"""

from __future__ import annotations

from collections.abc import Sequence

from autotune.language.kernel import Kernel


def own_loops(statement: Kernel, variable: str) -> set[str]:
    return {loop for own in statement.lookups[variable].loops for loop in statement.split(own)}


def groupings(statement: Kernel, order: Sequence[str]) -> set[str]:
    """The loops over values that come before some loop of their arrays."""
    return {v for v in statement.lookups if own_loops(statement, v).intersection(order[order.index(v) :])}


def with_lookups_placed(statement: Kernel, order: Sequence[str]) -> tuple[str, ...]:
    """The order with each walked array, or one that it leaves out, read as soon as its loops are known.

    Two groupings of one loop would have to be intersected for each pair of values, so the second is walked.
    """
    placed, listed = [], set[str]()
    for place, loop in enumerate(order):
        later = own_loops(statement, loop).intersection(order[place:]) if loop in statement.lookups else None
        if later is None or (later and listed.isdisjoint(later)):
            placed.append(loop)
            listed |= later or set()
    return with_missing_lookups(statement, placed)


def with_missing_lookups(statement: Kernel, order: Sequence[str]) -> tuple[str, ...]:
    whole = list(order)
    for variable in (variable for variable in reversed(statement.lookups) if variable not in order):
        own = own_loops(statement, variable)
        whole.insert(max((n for n, loop in enumerate(whole, 1) if loop in own), default=0), variable)
    return tuple(whole)


def grouping_loop(statement: Kernel, array: str) -> str | None:
    """The loop over the value of the array's first use, if it has one that could be grouped."""
    uses = (
        variable for variable, lookup in statement.lookups.items() if lookup.array == array and lookup.loops
    )
    return next(uses, None)


def grouped_by(statement: Kernel, array: str, order: Sequence[str]) -> tuple[str, ...]:
    """The order with that loop outermost."""
    if (first := grouping_loop(statement, array)) is None:
        return tuple(order)
    return with_lookups_placed(statement, [first, *(loop for loop in order if loop != first)])
