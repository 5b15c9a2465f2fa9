"""Counts the work of an innermost dense loop, as each back end unrolls and vectorises it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autotune.planning.cost.estimate import Estimate, Operand
from autotune.planning.cost.terms import LINE_BYTES, Counts

_MOST_KEPT_VECTORS = 32
# LLVM writes dense loops out in full up to about this many loads at O2, and operations at O3.
_MOST_UNROLLED, _MOST_UNROLLED_IN_MLIR = 32, 100
# Independent vectors that hide the latency of an addition, and additions that the processor looks past.
_PIPELINE = 8
_LOOK_AHEAD = 24


def count_ours(counts: Counts, estimate: Estimate, order: Sequence[int], lanes: int) -> None:
    loop, output = order[-1], estimate.output
    extent, starts = estimate.extents[loop], estimate.trips(estimate.loops & ~loop)
    scalar = bool(loop & estimate.parallel) and output.strides[loop] != 1
    vectors = extent if scalar else extent // lanes + (extent % lanes).bit_count()
    varying = [operand for operand in estimate.inputs if operand.loops & loop]
    gathers = 0 if scalar else sum(operand.strides[loop] != 1 for operand in varying)
    rolled = _rolled(
        estimate, order[:-1], vectors * max(1, len(varying)) + gathers * extent / 2, _MOST_UNROLLED
    )
    unrolled, rounds = estimate.loops & ~loop & ~sum(rolled), estimate.trips(sum(rolled))
    counts["inner start"] += rounds

    def passes(operand: Operand) -> tuple[float, bool]:
        """How often the operand's strip is fetched, and whether that is outside the last rolled loop."""
        copies = estimate.space(unrolled & operand.loops)
        if vectors * copies > _MOST_KEPT_VECTORS or not rolled or operand.loops & rolled[-1]:
            return copies * rounds, False
        return copies * estimate.trips(sum(rolled[:-1])), True

    if scalar:
        counts["scalar step"] += starts * extent
        counts["scalar load"] += sum(passes(operand)[0] for operand in varying) * extent
        counts["scalar store"] += passes(output)[0] * extent
        return
    counts["vector step"] += starts * vectors
    straddles = extent > lanes and extent * estimate.update.type.size % LINE_BYTES != 0
    for operand in (*varying, *[output] * bool(loop & estimate.parallel)):
        times, kept = passes(operand)
        if operand.strides[loop] != 1:
            counts["kept element" if kept else "gathered element"] += times * extent
        elif kept:
            counts["kept vector"] += times * vectors
        else:
            counts["vector store" if operand is output else "vector load"] += times * vectors
            counts["split vector"] += times * vectors * straddles
    if rolled and not rolled[-1] & estimate.parallel:
        side_by_side = estimate.space(unrolled & estimate.parallel)
        additions = starts / side_by_side
        chain = additions / max(1e-9, estimate.writes(rolled))
        waiting = max(0.0, 1 - vectors * side_by_side / _PIPELINE)
        counts["chained step"] += additions * waiting * chain / (chain + _LOOK_AHEAD)
    if not loop & estimate.parallel:
        counts["scalar update"] += (writes := estimate.writes(order))
        counts["lane sum"] += writes * (math.log2(min(extent, lanes)) + min(vectors, 4)) / 4


def count_mlir(counts: Counts, estimate: Estimate, order: Sequence[int], lanes: int) -> None:
    """At vl=0, LLVM writes short loops out in full, and vectorises the next one only if it is parallel."""
    steps, loads = (
        estimate.trips(estimate.loops),
        sum(bool(operand.loops & order[-1]) for operand in estimate.inputs),
    )
    rolled = _rolled(estimate, order, loads + 2, _MOST_UNROLLED_IN_MLIR)
    loop, unrolled = rolled[-1] if rolled else 0, estimate.loops & ~sum(rolled)
    counts["inner start"] += estimate.trips(estimate.loops & ~order[-1])
    if loop & estimate.parallel and not estimate.walkers(loop):
        counts["vector step"] += steps / lanes
        for operand in (o for o in (*estimate.inputs, estimate.output) if o.strides.get(loop, 1) != 1):
            elements = estimate.trips(sum(rolled)) * estimate.space(unrolled & operand.loops)
            counts["scattered element" if operand is estimate.output else "gathered element"] += elements
        return
    counts["scalar load"] += steps * loads
    if order[-1] & estimate.parallel:
        counts["scalar step"] += steps
    else:
        counts["serial step"] += steps
        counts["scalar update"] += estimate.writes(order)


def _rolled(estimate: Estimate, loops: Sequence[int], size: float, most: int) -> list[int]:
    """The loops that are left once the short dense ones around a body of this size are written out."""
    rolled = list(loops)
    while rolled and not estimate.walkers(rolled[-1]) and size * estimate.extents[rolled[-1]] <= most:
        size *= estimate.extents[rolled.pop()]
    return rolled
