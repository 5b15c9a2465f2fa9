"""Runs a loop's iterations in the lanes of a vector. For an outer loop, this is register tiling."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from autotune.compiler.passes import strips
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Expr, Statement, Var
from autotune.loops.traversal import mentions, rewrite_loops, substitute, trip_count, walk

# Enough independent vectors to hide the latency of a fused multiply-add.
_INTERLEAVED = 4
# A row of a sparse level shorter than this is quicker without vectors.
_LONG_ROW = 16
_ROW_LANES = 8


def tile_loops(body: Body, vector_bits: int) -> Body:
    def tile(loop: ir.For) -> Body | None:
        if loop.tile < 2 or not _vectorisable(loop):
            return None
        whole, rest = _strips(replace(loop, tile=0), loop.tile)
        # The last strip is narrower, so that the loops inside are run only once more.
        if (left := trip_count(rest) or 0) > 1:
            return whole + _strips(rest, left)[0]
        return whole + strips.remaining(rest)

    return strips.with_partial_totals(rewrite_loops(body, tile))


def vectorise_innermost(body: Body, vector_bits: int, long_rows: bool) -> Body:
    innermost = {loop.var for loop in walk(body) if isinstance(loop, ir.For) and traversal.is_innermost(loop)}

    def vectorise(loop: ir.For) -> Body | None:
        if loop.var not in innermost or loop.jam or not _vectorisable(loop):
            return None
        if loop.level_size is None:
            return _dense(loop, traversal.vector_lanes(loop.body, vector_bits))
        return _long_rows(loop) if long_rows else None

    return strips.with_partial_totals(rewrite_loops(body, vectorise))


def _dense(loop: ir.For, lanes: int) -> Body | None:
    trial = list(walk(_Widening(loop, 2).body()))
    if any(isinstance(s, ir.Store) and isinstance(s.index, ir.Lanes) for s in trial):
        return None
    parts = [
        part for s in trial for expr in traversal.expressions(s) for part in traversal.subexpressions(expr)
    ]
    gathers = any(isinstance(part, ir.Lanes) for part in parts)
    # Gathers make long code. But written out in full, those that do not change can leave the enclosing loop.
    short = (trip_count(loop) or math.inf) <= _INTERLEAVED * lanes
    width = lanes if gathers and not short else _INTERLEAVED * lanes
    vectorised, rest = _strips(loop, width)
    if (count := trip_count(rest)) is None:
        narrower = [lanes] if width > lanes else []
    else:
        narrower = [count - count % lanes, *(lanes >> shift for shift in range(1, lanes.bit_length() - 1))]
    for width in filter(None, narrower):
        whole, rest = _strips(rest, width)
        vectorised += whole
    return vectorised + strips.remaining(rest)


def _long_rows(loop: ir.For) -> Body | None:
    """A sum over a sparse level waits on each addition, unless a long row is taken a vector at a time."""
    sums = [update.var for update in strips.outer_updates(loop)]
    if len(sums) != 1 or any(isinstance(s, ir.Store) for s in walk(loop.body)):
        return None
    whole, rest = _strips(loop, _ROW_LANES, tag="row")
    resume = Var(f"{loop.var.name}.rest")
    long = a.at_most(_LONG_ROW, a.subtract(loop.stop, loop.start))
    vectorised = (*strips.collecting(sums[0], whole), ir.Assign(resume, rest.start))
    return ir.Let(resume, loop.start, mutable=True), ir.If(long, vectorised), replace(loop, start=resume)


def _strips(loop: ir.For, width: int, tag: str = "v") -> tuple[Body, ir.For]:
    return strips.whole_strips(loop, width, _Widening(loop, width, tag).body)


def _vectorisable(loop: ir.For) -> bool:
    if loop.step > 1 or not strips.independent(loop):
        return False
    varying = strips.varying_names(loop)
    for statement in walk(loop.body):
        exprs = traversal.expressions(statement)
        # A vector from a tiled loop around this one already has its lanes taken.
        if any(isinstance(p, Var) and p.lanes > 1 for expr in exprs for p in traversal.subexpressions(expr)):
            return False
        varies = any(mentions(expr, varying) for expr in exprs)
        match statement:
            case ir.Let(var) | ir.Assign(var) if var.lanes > 1:
                return False
            case ir.Let(var, _, True) if var.type == "index" and var.name in varying:
                return False
            case ir.Store(buffer) if statement.lanes > 1 or (varies and buffer.type == "index"):
                return False
            case ir.For() | ir.While() | ir.If() | ir.Clear() if varies:
                return False
    return True


def _stride(index: Expr, var: Var) -> int | None:
    if index == var or not mentions(index, {var.name}):
        return int(index == var)
    if not isinstance(index, ir.Binary):
        return None
    left, right = _stride(index.left, var), _stride(index.right, var)
    if left is None or right is None:
        return None
    if index.op in ("+", "-"):
        return left + right if index.op == "+" else left - right
    factor = a.constant(index.right)
    return left * factor if index.op == "*" and factor is not None else None


class _Widening:
    """Reals and flags that vary become vectors. Integers stay scalar, and are worked out for each lane."""

    def __init__(self, loop: ir.For, lanes: int, tag: str = "v") -> None:
        self._loop, self._lanes = loop, lanes
        self._tag = f"{tag}{lanes}"
        self._varying = strips.varying_names(loop)
        self._inside = strips.defined_in(loop.body)
        self._integers: dict[str, Expr] = {}

    def body(self) -> Body:
        return self._widened(self._loop.body)

    def _widened(self, body: Body) -> Body:
        return tuple(filter(None, map(self._statement, body)))

    def _statement(self, statement: Statement) -> Statement | None:
        statement = traversal.map_expressions(statement, partial(substitute, values=self._integers))
        match statement:
            case ir.Let(var, value) if var.name in self._varying and var.type == "index":
                self._integers[var.name] = value
                return None
            case ir.Let(var, value) | ir.Assign(var, value) if var.name in self._varying:
                return replace(statement, var=replace(var, lanes=self._lanes), value=self._vector(value))
            case ir.Assign(var, value, str(combine)) if var.name not in self._inside:
                return ir.Assign(replace(var, lanes=self._lanes), self._vector(value), combine, (self._tag,))
            case ir.Store(buffer, index, value, combine) if buffer.type != "index":
                stride, value = _stride(index, self._loop.var), self._vector(value)
                if stride == 0 and combine:
                    spread = value if ir.lanes_of(value) > 1 else ir.Lanes((value,) * self._lanes)
                    return ir.Store(buffer, index, ir.Reduce(combine, spread), combine)
                return ir.Store(
                    buffer, index if stride == 1 else self._each_lane(index), value, combine, self._lanes
                )
        return traversal.map_bodies(statement, self._widened)

    def _vector(self, expr: Expr) -> Expr:
        if not mentions(expr, self._varying):
            return expr
        if isinstance(expr, ir.Load):
            contiguous = _stride(expr.index, self._loop.var) == 1
            return replace(expr, lanes=self._lanes) if contiguous else self._each_lane(expr)
        if isinstance(expr, Var):
            return self._each_lane(expr) if expr.type == "index" else replace(expr, lanes=self._lanes)
        return traversal.map_operands(expr, self._vector)

    def _each_lane(self, expr: Expr) -> ir.Lanes:
        var = self._loop.var
        return ir.Lanes(tuple(substitute(expr, {var.name: a.add(var, lane)}) for lane in range(self._lanes)))
