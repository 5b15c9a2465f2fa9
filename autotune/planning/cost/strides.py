"""Counts the accesses to plain arrays that go across their rows, where each row is a stream of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from autotune.planning.cost.estimate import Estimate, Operand
from autotune.planning.cost.terms import LINE_BYTES, Counts, soft_step

_FAR_BYTES = 256
_FOLLOWED_STREAMS = 48
_BUFFERED_STREAMS = 12
# For the first two caches: the bytes after which addresses share a set, and the lines that a set holds.
_SETS = {"L1 crowded access": (4096, 12), "L2 crowded access": (65536, 16)}


class Accesses(NamedTuple):
    """To one array, in a whole call."""

    times: float
    share_of_line: float = 0.0
    """What each takes. The rest is lost if the line is evicted before its next use."""


def count_strides(
    counts: Counts, estimate: Estimate, order: Sequence[int], most: Mapping[Operand, Accesses]
) -> None:
    """`most` has each operand's accesses that are left once values are kept in registers."""
    for operand in (o for o in (*estimate.inputs, estimate.output) if not o.format and o.contiguous):
        along = order.index(operand.contiguous)
        # A sparse row is soon over, so the loops between it and those that pick it take turns too.
        picking = [listing.above for _, listing in estimate.walkers(operand.contiguous)]
        first = max((n for n, loop in enumerate(order) if any(loop & own for own in picking)), default=along)
        inside = [loop for loop in order[first + 1 :] if loop & operand.loops & ~operand.contiguous]
        if not inside or operand not in most:
            continue
        last = max(along, order.index(inside[-1]))
        times, share_of_line = most[operand]
        accesses = Accesses(min(estimate.trips(sum(order[: last + 1])), times), share_of_line)
        streams = math.prod(map(estimate.length, inside))
        strides = [operand.strides[loop] * operand.element_bytes for loop in inside]
        count_streams(counts, accesses, streams, strides, operand is estimate.output)


def count_streams(
    counts: Counts, accesses: Accesses, streams: float, strides: Sequence[int], is_written: bool
) -> None:
    """For accesses that take so many rows in turn. The `strides` between those are in bytes."""
    if max(strides) >= _FAR_BYTES:
        counts["far access"] += accesses.times * soft_step(streams, _FOLLOWED_STREAMS)
        counts["far store"] += accesses.times * soft_step(streams, _BUFFERED_STREAMS) * is_written
    for term, (period, ways) in _SETS.items():
        if (apart := math.gcd(min(strides), period)) > LINE_BYTES:
            # Nothing is lost until the sets are full. A written line counts twice, as it must also go back.
            overflow = streams * (1 + is_written) / (ways * period / apart) - 1
            counts[term] += accesses.times * (1 - accesses.share_of_line) * min(1.0, max(0.0, 2 * overflow))
