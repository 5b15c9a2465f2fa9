"""Adds up a traced program's operations, after what LLVM does to it.

LLVM writes short loops out in full, and moves out of a loop whatever that loop does not change.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from autotune.planning.cost.code.tracing import Run
from autotune.planning.cost.terms import Counts

# LLVM writes a loop out in full if that takes up to about this many instructions.
MOST_UNROLLED = 150
# In cycles: how long an addition takes, and how far the processor looks past one.
_LATENCY, _LOOK_AHEAD = 4, 100
_LOADS = ("scalar load", "vector load", "partial load")
# For one of each term, where that is not 1.
_INSTRUCTIONS = {"split load": 0, "split store": 0, "uneven branch": 0, "function": 30, "library call": 30}


def count_operations(counts: Counts, program: Run, registers: int) -> None:
    _tally(counts, _optimised(program, registers), 1.0)


def _optimised(run: Run, registers: int) -> Run:
    outer = replace(run, operations=defaultdict(float, run.operations), totals=dict(run.totals), inner=[])
    for loop in (_optimised(each, registers) for each in run.inner):
        varying: dict[tuple[str, int], float] = defaultdict(float)
        held = sum(size for (_, loops), (_, size) in loop.totals.items() if not loops & loop.bit)
        for (term, loops), amount in loop.operations.items():
            if loops & loop.bit:
                varying[term, loops] = amount
            else:
                outer.operations[term, loops] += amount * loop.starts * min(1.0, loop.trips)
                held += amount * (term in _LOADS)
        size = sum(amount * _INSTRUCTIONS.get(term, 1) for (term, _), amount in varying.items())
        if loop.fixed and not loop.inner and size * loop.trips <= MOST_UNROLLED:
            _write_out(outer, replace(loop, operations=varying))
        else:
            varying["spilled register", loop.bit] += max(0.0, held - registers + 2) * (not loop.inner)
            outer.inner.append(replace(loop, operations=varying))
    return outer


def _write_out(outer: Run, loop: Run) -> None:
    for (term, loops), amount in loop.operations.items():
        if term != "index operation":
            outer.operations[term, loops & ~loop.bit] += amount * loop.starts * loop.trips
    for (total, loops), (updates, size) in loop.totals.items():
        earlier, _ = outer.totals.get(key := (total, loops & ~loop.bit), (0.0, 0.0))
        own = (updates, size * loop.trips) if loops & loop.bit else (updates * loop.trips, size)
        outer.totals[key] = earlier + own[0] * loop.starts, own[1]


def _tally(counts: Counts, run: Run, starts: float) -> None:
    steps, own = starts * run.trips, defaultdict[str, float](float)
    for (term, _), amount in run.operations.items():
        own[term] += amount
        counts[term] += steps * amount
    counts["loop start"] += starts
    counts["uneven loop"] += starts * run.uneven
    counts["outer step" if run.inner else "inner step"] += steps
    busy = sum(amount * _INSTRUCTIONS.get(term, 1) for term, amount in own.items()) / 4
    busy = max(busy, own["vector operation"] / 2, sum(own[term] for term in _LOADS) / 2)
    carried, local = (
        _LATENCY
        * max((n for (_, loops), (n, _) in run.totals.items() if bool(loops & run.bit) == new), default=0)
        for new in (False, True)
    )
    if not run.inner:
        length = carried * run.trips
        counts["chain wait"] += steps * max(0.0, carried - busy) * length / (length + _LOOK_AHEAD)
        counts["short chain wait"] += steps * max(0.0, carried - busy) * _LOOK_AHEAD / (length + _LOOK_AHEAD)
        counts["unrolled chain wait"] += steps * max(0.0, local - busy) * local / (local + _LOOK_AHEAD)
    for loop in run.inner:
        _tally(counts, loop, steps * loop.starts)
