"""Counts what the loops do: their starts and steps, and the work of an innermost sparse one."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.planning.cost import vectors
from autotune.planning.cost.estimate import Estimate, Listing, Operand
from autotune.planning.cost.terms import LINE_BYTES, Counts, soft_step

# How many rows' lengths a branch predictor can learn.
_PREDICTED_ROWS = 8000
_LONG_ROW = 16
# A strided loop scans the entries between its own. Up to this stride, the weight of a search covers them.
_SHORT_STRIDE = 4


def count_loops(counts: Counts, estimate: Estimate, order: Sequence[int], lanes: int, backend: str) -> None:
    count_walks(counts, estimate, order)
    outer = 0
    for loop in order:
        steps, walkers = estimate.trips(outer | loop), estimate.walkers(loop)
        if loop != order[-1]:
            counts["outer sparse" if walkers else "outer dense"] += steps
        elif walkers:
            _count_sparse_innermost(counts, estimate, order, walkers[0], backend)
        elif backend == "mlir":
            vectors.count_mlir(counts, estimate, order, lanes)
        else:
            vectors.count_ours(counts, estimate, order, lanes)
        outer |= loop
    if (
        order
        and (not order[0] & estimate.parallel or estimate.walkers(order[0]))
        and not estimate.output.format
    ):
        counts["cleared line"] += (
            estimate.space(estimate.parallel) * estimate.output.element_bytes / LINE_BYTES
        )


def count_walks(counts: Counts, estimate: Estimate, order: Sequence[int], skipped: int = 0) -> None:
    """How the loops find their sparse coordinates, but for so many outer ones."""
    outer, previous = sum(order[:skipped]), order[skipped - 1] if skipped else 0
    for loop in order[skipped:]:
        starts, walkers = estimate.trips(outer), estimate.walkers(loop)
        for operand, listing in walkers:
            _count_walk(counts, estimate, outer, loop, previous, operand, listing)
        if len(walkers) > 1:
            counts["merge start"] += starts
            counts["merge step"] += starts * sum(listing.length for _, listing in walkers)
        outer, previous = outer | loop, loop


def _count_walk(
    counts: Counts,
    estimate: Estimate,
    outer: int,
    loop: int,
    previous: int,
    operand: Operand,
    listing: Listing,
) -> None:
    starts = estimate.trips(outer)
    if (listing.loops | listing.above) & ~(outer | loop):
        counts["window step"] += (starts + estimate.trips(outer | loop)) * estimate.space(
            listing.above & ~outer
        )
        return
    counts["search"] += starts * listing.compound
    counts["run scan"] += starts * listing.length * listing.run
    if listing.compound and (stride := listing.strides[loop]) > _SHORT_STRIDE:
        counts["run scan"] += starts * min(listing.length, listing.density * stride * estimate.extents[loop])
    fresh = starts
    if previous and not previous & operand.loops and not estimate.walkers(previous):
        fresh = starts / estimate.extents[previous]
        counts["row restart"] += starts - fresh
    counts["row start"] += fresh
    assert operand.statistics
    rows = estimate.distinct(listing.above)
    counts["row exit"] += fresh * operand.statistics.irregularity * rows / (rows + _PREDICTED_ROWS)


def _count_sparse_innermost(
    counts: Counts, estimate: Estimate, order: Sequence[int], walker: tuple[Operand, Listing], backend: str
) -> None:
    loop, steps = order[-1], estimate.trips(estimate.loops)
    counts["indexed load"] += steps * sum(bool(o.loops & loop) for o in estimate.inputs if not o.listings)
    if loop & estimate.parallel:
        counts["scattered entry"] += steps
        return
    operand, listing = walker
    skews = zip(operand.dimensions, operand.statistics.skew) if operand.statistics else ()
    # The row that an entry is in is longer than the mean row.
    length = listing.length * max((skew for own, skew in skews if own == listing.above), default=1.0)
    long = 0.0 if backend == "mlir" else soft_step(length, 1.5 * _LONG_ROW)
    counts["long entry"] += steps * long
    counts["short entry"] += steps * (1 - long)
    counts["scalar update"] += estimate.writes(order)
