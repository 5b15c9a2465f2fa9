"""Unroll-and-jam: several iterations of a loop share the loops inside it, each with its own variables."""

from autotune.codegen import growth
from autotune.compiler.passes import strips
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Expr, Statement
from autotune.loops.traversal import mentions, renamed, rewrite_loops


def jam_loops(stage: ir.Stage) -> Body:
    most = growth.most_copies_of_each(stage.body, lambda loop: loop.jam)

    def jam(loop: ir.For) -> Body | None:
        count = min(loop.jam, traversal.trip_count(loop) or loop.jam, most)
        return jammed(replace(loop, jam=0), count) if loop.jam else None

    return strips.with_partial_totals(rewrite_loops(stage.body, jam))


def split_accumulators(stage: ir.Stage) -> Body:
    """Unrolls the innermost loops over sparse levels, so that successive entries add to different sums."""

    def is_split(loop: ir.For) -> bool:
        return loop.accumulators > 1 and traversal.is_innermost(loop)

    def split(loop: ir.For) -> Body | None:
        return jammed(loop, min(loop.accumulators, most)) if is_split(loop) else None

    most = growth.most_copies_of_each(stage.body, is_split)
    return strips.with_partial_totals(rewrite_loops(stage.body, split))


def jammed(loop: ir.For, count: int) -> Body | None:
    count = min(count, growth.most_copies(loop.body))
    if count < 2 or not strips.independent(loop):
        return None
    varying, inside = strips.varying_names(loop), traversal.defined_in(loop.body)
    totals = strips.outer_totals(loop)
    copies: list[dict[str, Expr]] = [{}]
    for copy in range(1, count):
        values: dict[str, Expr] = {
            n: replace(v, name=strips.unused(f"{n}#{copy}", inside))
            for n, v in inside.items()
            if n in varying
        }
        copies.append({**values, loop.var.name: a.add(loop.var, copy * loop.step)})

    def repeated(statement: Statement) -> bool:
        if isinstance(statement, ir.Let | ir.Assign):
            return statement.var.name in varying or statement.var in totals
        adds = isinstance(statement, ir.Store) and statement.combine is not None
        return adds or any(mentions(expr, varying) for expr in traversal.expressions(statement))

    def interleaved(body: Body) -> Body:
        merged: list[Statement] = []
        for statement in body:
            if repeated(statement):
                for copy, values in enumerate(copies):
                    merged += strips.sharing(renamed((statement,), values), totals if copy else (), str(copy))
            else:
                merged.append(traversal.map_bodies(statement, interleaved))
        return tuple(merged)

    whole, rest = strips.whole_strips(loop, count, lambda: interleaved(loop.body))
    return whole + strips.remaining(rest)
