"""Runs a loop's iterations in the lanes of a vector. For an outer loop, this is register tiling."""

from __future__ import annotations

import math

from autotune.codegen import growth
from autotune.codegen.forms import cost
from autotune.compiler.passes import strips
from autotune.compiler.passes.widening import Widening, can_widen
from autotune.frozen import replace
from autotune.language.operators import dearest
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Var
from autotune.loops.traversal import all_expressions, rewrite_loops, trip_count, vector_lanes, walk

# Enough independent vectors to hide the latency of a fused multiply-add.
INTERLEAVED = 4
# A row of a sparse level shorter than this is quicker without vectors.
LONG_ROW = 16
ROW_LANES = 8


def tile_loops(stage: ir.Stage) -> Body:
    def tile(loop: ir.For) -> Body | None:
        if loop.tile < 2 or not can_widen(loop):
            return None
        width = _affordable(loop, loop.tile, vector_lanes(loop.body, stage.vector_bits))
        loop = replace(loop, tile=0)
        whole, rest = _strips(loop, width)
        if (left := trip_count(rest)) is None:
            return whole + _halving_strips(loop, width)
        # The last strip is narrower, so that the loops inside are run only once more.
        return whole + (_strips(rest, left)[0] if left > 1 else strips.remaining(rest))

    return strips.with_partial_totals(rewrite_loops(stage.body, tile))


def vectorise_innermost(stage: ir.Stage) -> Body:
    innermost = {s.var for s in walk(stage.body) if isinstance(s, ir.For) and traversal.is_innermost(s)}

    def vectorise(loop: ir.For) -> Body | None:
        if loop.var not in innermost or loop.jam or not can_widen(loop):
            return None
        lanes = vector_lanes(loop.body, stage.vector_bits)
        worst = dearest(cost(expr) for expr in all_expressions(loop.body))
        if worst == "heavy":
            return _padded(loop, lanes)
        if loop.level_size is None:
            return _dense(loop, lanes)
        return _long_rows(loop) if loop.accumulators == 1 and worst == "light" else None

    return strips.with_partial_totals(rewrite_loops(stage.body, vectorise))


def _affordable(loop: ir.For, width: int, lanes: int) -> int:
    """The width, or fewer whole vectors if its code would be too long."""
    return min(width, lanes * growth.most_copies(Widening(loop, lanes).body()))


def _dense(loop: ir.For, lanes: int) -> Body | None:
    trial = Widening(loop, 2).body()
    if any(isinstance(s, ir.Store) and isinstance(s.index, ir.Lanes) for s in walk(trial)):
        return None
    gathers = any(isinstance(p, ir.Lanes) and not traversal.is_ramp(p) for p in all_expressions(trial))
    # Gathers make long code. But written out in full, those that do not change can leave the enclosing loop.
    short = (trip_count(loop) or math.inf) <= INTERLEAVED * lanes
    width = lanes if gathers and not short else _affordable(loop, INTERLEAVED * lanes, lanes)
    vectorised, rest = _strips(loop, width)
    if (count := trip_count(rest)) is None:
        return vectorised + _halving_strips(loop, width)
    for width in (count - count % lanes, *(lanes >> shift for shift in range(1, lanes.bit_length() - 1))):
        whole, rest = _strips(rest, width) if width else ((), rest)
        vectorised += whole
    return vectorised + strips.remaining(rest)


def _halving_strips(loop: ir.For, width: int) -> Body:
    """What whole strips leave of a loop of unknown length: one strip for each set bit of that count."""
    left = strips.left_over(loop, width)
    chosen = []
    for lanes in (1 << power for power in reversed(range((width - 1).bit_length()))):
        first = ir.Let(loop.var, a.subtract(loop.stop, a.binary("&", left, 2 * lanes - 1)))
        strip = Widening(loop, lanes).body() if lanes > 1 else loop.body
        chosen.append(ir.If(a.binary("!=", a.binary("&", left, lanes), 0), (first, *strip)))
    return (ir.If(a.binary("!=", left, 0), tuple(chosen)),) if chosen else ()


def _padded(loop: ir.For, lanes: int) -> Body:
    """A heavy function costs as much in one lane as in all, so one padded strip takes whatever is left."""
    whole, rest = _strips(loop, lanes)
    if (left := trip_count(rest)) is not None:
        return whole + (_strips(rest, left)[0] if left > 1 else strips.remaining(rest))
    strip = ir.Let(loop.var, rest.start), *Widening(loop, lanes, padded=True).body()
    return (*whole, ir.If(a.less(rest.start, loop.stop), strip))


def _long_rows(loop: ir.For) -> Body | None:
    """A total of floats waits on each update, unless a long row is taken a vector at a time."""
    totals = strips.outer_totals(loop)
    if all(ir.element(total.type).exact for total in totals):
        return None
    if any(isinstance(s, ir.Store) for s in walk(loop.body)):
        return None
    width = ROW_LANES // (2 if ir.element(totals[0].type).kind == "complex" else 1)
    whole, rest = strips.whole_strips(loop, width, Widening(loop, width, "row").body, ordered=True)
    for total in totals:
        whole = strips.collecting(total, whole)
    resume = Var(f"{loop.var.name}.rest")
    long = a.at_most(LONG_ROW, a.subtract(loop.stop, loop.start))
    vectorised = (*whole, ir.Assign(resume, rest.start))
    return ir.Let(resume, loop.start, mutable=True), ir.If(long, vectorised), replace(loop, start=resume)


def _strips(loop: ir.For, width: int) -> tuple[Body, ir.For]:
    return strips.whole_strips(loop, width, Widening(loop, width).body)
