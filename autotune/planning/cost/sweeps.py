"""Counts the time that a sweep's iterations wait for each other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from autotune.language.expression import walk
from autotune.levels.wavefronts import WINDOW, fetches_ahead
from autotune.nests import walking
from autotune.nests.values import is_divisor
from autotune.planning.cost.estimate import Estimate, Operand
from autotune.planning.cost.paths import Path
from autotune.planning.cost.terms import LINE_BYTES, TERMS, Counts

# In nanoseconds: from one row's result to the next one's, through a store, a load, a product and a sum.
_LATENCY = 4.5
_DIVISION = 2.6
# For each line of a vector that must be waited for. A few such waits overlap.
_MEMORY_LATENCY = 30.0
# How the wavefronts of the whole matrix widen with its windows: between a plane's growth and a cube's.
_WIDENING = 0.7


def sweep_facts(matrix: Operand, is_forward: bool) -> Mapping[str, float]:
    """Those of `sweep_statistics`, for the triangle that such a sweep of its first level reads."""
    assert matrix.statistics and matrix.format
    by_rows = matrix.format.dimensions[0] == 0
    return matrix.statistics.sweeps.get("below" if is_forward == by_rows else "above", {})


def wavefront_facts(sliced: Operand) -> tuple[float, float, float, float]:
    """The slots for each entry, the slots for each row, the share of uneven slices, and the width."""
    assert sliced.format and sliced.statistics
    facts, height = sweep_facts(sliced, sliced.format.part == "<"), sliced.element.lanes
    windows = 1 if sliced.element.window else max(1.0, sliced.statistics.shape[0] / WINDOW)
    slots, rows, uneven = (facts.get(f"{name} {height}", 1.0) for name in ("slots", "rows", "uneven"))
    return slots, rows, uneven, facts.get("width", 1.0) * windows**_WIDENING


def count_waiting(counts: Counts, paths: Sequence[tuple[Path, Estimate]], uncached: float) -> None:
    """`counts` has all the other work of these paths, which the processor does meanwhile.

    `uncached` is the share of the operands' lines that come from memory.
    """
    finals = [(path, estimate) for path, estimate in paths if path.update.assigns]
    sweeps = [marks for path, _ in finals[:1] for marks in path.loops if marks.sweep]
    if not sweeps:
        return
    (path, estimate), sweep = finals[0], sweeps[-1]
    outer = [marks.loop.name for marks in path.loops[: path.loops.index(sweep) + 1]]
    beside = math.prod(marks.tile or marks.jam or 1 for marks in path.loops[: len(outer) - 1])
    steps, chained, stalls = estimate.trips(estimate.mask(outer)) / beside, 1.0, 0.0
    walked = (o for _, own in paths for o in own.sparse if o.element.levels[0] == sweep.loop.index)
    if matrix := next((o for o in walked if len(o.element.levels) == 2), None):
        if sweep.sweep == "wavefronts" and matrix.element.lockstep:
            chained = 1 / wavefront_facts(matrix)[3]
            _count_sharing(counts, matrix, steps * chained, sweep.threads)
            stalls = _MEMORY_LATENCY * uncached * _unfetched_lines(paths, matrix)
        else:
            is_scattered = any(p.update.target.storage.recurs and not p.update.assigns for p, _ in paths)
            chained = sweep_facts(matrix, (sweep.sweep == "forward") != is_scattered).get("chained", 1.0)
    latency = _LATENCY + _DIVISION * any(map(is_divisor, walk(path.update.value)))
    busy = sum(count * TERMS[term].first_guess for term, count in counts.items())
    counts["sweep wait"] += math.hypot(steps * chained * latency, busy) - busy + stalls


def _unfetched_lines(paths: Sequence[tuple[Path, Estimate]], matrix: Operand) -> float:
    """Of the vectors that wavefronts visit out of order. Only `stream` can fetch those ahead."""
    streams = any(marks.stream for path, _ in paths for marks in path.loops)
    if streams and fetches_ahead(bool(matrix.element.window), matrix.element.lanes):
        return 0.0
    vectors = walking.vectors_along(matrix.element.levels[0], *(path.update for path, _ in paths))
    return sum(storage.dense_bytes for storage in vectors) / LINE_BYTES


def _count_sharing(counts: Counts, matrix: Operand, wavefronts: float, threads: int) -> None:
    """Threads meet after each wavefront, and a cache line that another one wrote misses all their caches."""
    assert matrix.statistics
    counts["thread start"] += wavefronts * threads * (threads > 1)
    lines = matrix.statistics.entries * matrix.statistics.line_novelty[0] * (threads - 1) / threads
    for term in ("L2 miss", "L2 jump", "L3 miss", "L3 jump"):
        counts[term] += lines
