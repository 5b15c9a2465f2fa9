"""Unroll-and-jam: several iterations of a loop share the loops inside it, each with its own variables."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from autotune.compiler import arithmetic as a
from autotune.compiler import ir, traversal
from autotune.compiler.ir import Body, Expr, Statement
from autotune.compiler.passes import strips
from autotune.compiler.traversal import mentions, renamed, rewrite_loops, walk


def jam_loops(body: Body, counts: Mapping[str, int]) -> Body:
    def jam(name: str, loop: ir.For) -> Body | None:
        if loop.loop != name:
            return None
        return jammed(loop, min(counts[name], traversal.trip_count(loop) or counts[name]))

    # One at a time, so that a loop's partial sums are declared before a loop around it copies them.
    for name in counts:
        body = strips.with_partial_sums(rewrite_loops(body, partial(jam, name)))
    return body


def split_accumulators(body: Body, count: int) -> Body:
    """Unrolls the innermost loops over sparse levels, so that successive entries add to different sums."""

    def unroll(loop: ir.For) -> Body | None:
        walks_level = loop.level_size is not None and traversal.is_innermost(loop)
        return jammed(loop, count) if walks_level else None

    return strips.with_partial_sums(rewrite_loops(body, unroll))


def jammed(loop: ir.For, count: int) -> Body | None:
    if not strips.independent(loop):
        return None
    varying, inside = strips.varying_names(loop), strips.defined_in(loop.body)
    sums = {s.var for s in walk(loop.body) if isinstance(s, ir.Assign) and s.add and s.var.name not in inside}
    copies: list[dict[str, Expr]] = [{}]
    for copy in range(1, count):
        values: dict[str, Expr] = {
            n: replace(v, name=strips.unused(f"{n}#{copy}", inside))
            for n, v in inside.items()
            if n in varying
        }
        values |= {var.name: strips.partial_sum(var, str(copy), var.lanes) for var in sums}
        copies.append({**values, loop.var.name: a.add(loop.var, copy * loop.step)})

    def repeated(statement: Statement) -> bool:
        if isinstance(statement, ir.Let | ir.Assign):
            return statement.var.name in varying or statement.var in sums
        adds = isinstance(statement, ir.Store) and statement.add
        return adds or any(mentions(expr, varying) for expr in traversal.expressions(statement))

    def interleaved(body: Body) -> Body:
        merged: list[Statement] = []
        for statement in body:
            if repeated(statement):
                merged += [copy for values in copies for copy in renamed((statement,), values)]
            else:
                merged.append(traversal.map_bodies(statement, interleaved))
        return tuple(merged)

    whole, rest = strips.whole_strips(loop, count, lambda: interleaved(loop.body))
    return whole + strips.remaining(rest)
