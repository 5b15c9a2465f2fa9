"""Counts what the loops do: their starts and steps, and how the innermost one vectorises."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from autotune.learn.nest import Listing, Nest, Operand

Counts = defaultdict[str, float]
_LINE_BYTES = 64
# How many rows' lengths a branch predictor can learn.
_PREDICTED_ROWS = 8000
_LONG_ROW = 16
_MOST_KEPT_VECTORS = 32
# Independent vectors that hide the latency of an addition, and additions that the processor looks past.
_PIPELINE = 8
_LOOK_AHEAD = 24


def count_loops(counts: Counts, nest: Nest, order: Sequence[int], lanes: int) -> None:
    outer = previous = 0
    for loop in order:
        starts, steps, walkers = nest.trips(outer), nest.trips(outer | loop), nest.walkers(loop)
        for operand, listing in walkers:
            _count_walk(counts, nest, outer, loop, previous, operand, listing)
        if len(walkers) > 1:
            counts["merge start"] += starts
            counts["merge step"] += starts * sum(listing.length for _, listing in walkers)
        if loop != order[-1]:
            counts["outer sparse" if walkers else "outer dense"] += steps
        elif walkers:
            _count_sparse_innermost(counts, nest, order, walkers[0])
        else:
            _count_dense_innermost(counts, nest, order, lanes)
        outer, previous = outer | loop, loop
    if order and (not order[0] & nest.parallel or nest.walkers(order[0])) and not nest.output.use.format:
        counts["cleared line"] += nest.space(nest.parallel) * nest.element_bytes / _LINE_BYTES


def _count_walk(
    counts: Counts, nest: Nest, outer: int, loop: int, previous: int, operand: Operand, listing: Listing
) -> None:
    starts = nest.trips(outer)
    if (listing.loops | listing.above) & ~(outer | loop):
        counts["window step"] += (starts + nest.trips(outer | loop)) * nest.space(listing.above & ~outer)
        return
    counts["search"] += starts * listing.compound
    counts["run scan"] += starts * listing.length * listing.run
    fresh = starts
    if previous and not previous & operand.loops and not nest.walkers(previous):
        fresh = starts / nest.extents[previous]
        counts["row restart"] += starts - fresh
    counts["row start"] += fresh
    assert operand.statistics
    rows = nest.distinct(listing.above)
    counts["row exit"] += fresh * operand.statistics.irregularity * rows / (rows + _PREDICTED_ROWS)


def _writes(nest: Nest, order: Sequence[int]) -> float:
    """How often the reductions that close the nest hand over a sum."""
    last = max((place for place, loop in enumerate(order, 1) if loop & nest.parallel), default=0)
    return nest.trips(sum(order[:last]))


def _count_sparse_innermost(
    counts: Counts, nest: Nest, order: Sequence[int], walker: tuple[Operand, Listing]
) -> None:
    loop, steps = order[-1], nest.trips(nest.loops)
    counts["indexed load"] += steps * sum(bool(o.loops & loop) for o in nest.inputs if not o.listings)
    if loop & nest.parallel:
        counts["scattered entry"] += steps
        return
    operand, listing = walker
    skews = zip(operand.dimensions, operand.statistics.skew) if operand.statistics else ()
    # The row that an entry is in is longer than the mean row.
    length = listing.length * max((skew for own, skew in skews if own == listing.above), default=1.0)
    long = length**3 / (length**3 + (1.5 * _LONG_ROW) ** 3)
    counts["long entry"] += steps * long
    counts["short entry"] += steps * (1 - long)
    counts["scalar update"] += _writes(nest, order)


def _count_dense_innermost(counts: Counts, nest: Nest, order: Sequence[int], lanes: int) -> None:
    loop, enclosing = order[-1], order[-2] if len(order) > 1 else 0
    extent, starts, output = nest.extents[loop], nest.trips(nest.loops & ~loop), nest.output
    vectors = extent // lanes + (extent % lanes).bit_count()
    varying = [operand for operand in nest.inputs if operand.loops & loop]
    counts["inner start"] += starts

    def passes(operand: Operand, size: int) -> tuple[float, bool]:
        """How often the operand's strip is fetched, and whether that is less often than the loop starts."""
        if size > _MOST_KEPT_VECTORS or operand.loops & enclosing or not enclosing:
            return starts, False
        return nest.trips(nest.loops & ~loop & ~enclosing), True

    if loop & nest.parallel and output.strides[loop] != 1:
        counts["scalar step"] += starts * extent
        counts["scalar load"] += sum(passes(operand, extent)[0] for operand in varying) * extent
        counts["scalar store"] += passes(output, extent)[0] * extent
        return
    counts["vector step"] += starts * vectors
    straddles = extent > lanes and extent * nest.element_bytes % _LINE_BYTES != 0
    for operand in (*varying, *[output] * bool(loop & nest.parallel)):
        times, kept = passes(operand, vectors)
        if operand.strides[loop] != 1:
            counts["kept element" if kept else "gathered element"] += times * extent
        elif kept:
            counts["kept vector"] += times * vectors
        else:
            counts["vector store" if operand is output else "vector load"] += times * vectors
            counts["split vector"] += times * vectors * straddles
    if enclosing and not enclosing & nest.parallel:
        chain = starts / max(1e-9, nest.trips(nest.loops & ~loop & ~enclosing))
        counts["chained step"] += starts * max(0.0, 1 - vectors / _PIPELINE) * chain / (chain + _LOOK_AHEAD)
    if not loop & nest.parallel:
        counts["scalar update"] += (writes := _writes(nest, order))
        counts["lane sum"] += writes * (math.log2(min(extent, lanes)) + min(vectors, 4)) / 4
