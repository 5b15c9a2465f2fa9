"""Shortens chains of additions that each wait for the one before, by giving a loop sums of its own."""

from dataclasses import replace

from autotune.compiler import ir, traversal
from autotune.compiler.ir import Body, Statement, Var
from autotune.compiler.passes import strips
from autotune.compiler.passes.jam import jammed
from autotune.compiler.traversal import mentions, rewrite_loops

# Independent sums that keep the adders busy.
_CHAINS = 4
_SHORTEST_SPLIT = 8


def shorten_chains(body: Body, lanes: int) -> Body:
    def shorten(loop: ir.For) -> Body | None:
        if not traversal.is_innermost(loop) or not strips.independent(loop):
            return None
        if loop.level_size is not None:
            return _sum_for_each_row(loop)
        return _several_sums(loop, lanes) if (traversal.trip_count(loop) or 0) >= _SHORTEST_SPLIT else None

    return strips.with_partial_sums(rewrite_loops(body, shorten))


def _outer_sums(loop: ir.For) -> list[Var]:
    inside = strips.defined_in(loop.body)
    adding = (s.var for s in traversal.walk(loop.body) if isinstance(s, ir.Assign) and s.add)
    return [var for var in dict.fromkeys(adding) if var.name not in inside]


def _sum_for_each_row(loop: ir.For) -> Body | None:
    """A row then need not wait for the rows before it."""
    if len(sums := _outer_sums(loop)) != 1 or sums[0].lanes > 1:
        return None
    own = {sums[0].name: strips.partial_sum(sums[0], "short", 1)}
    return strips.collecting(sums[0], traversal.renamed((loop,), own))


def _several_sums(loop: ir.For, lanes: int) -> Body | None:
    """An element that every iteration adds to is kept in a register meanwhile."""
    changing = {loop.var.name, *strips.defined_in(loop.body)}
    before: list[Statement] = []
    inside: list[Statement] = []
    after: list[Statement] = []
    for statement in loop.body:
        if isinstance(statement, ir.Store) and statement.add and not mentions(statement.index, changing):
            kept = Var(f"{loop.var.name}.sum{len(before)}", "real", statement.lanes)
            before.append(ir.Let(kept, ir.ZERO, mutable=True))
            after.append(replace(statement, value=kept))
            statement = ir.Assign(kept, statement.value, add=True)
        inside.append(statement)
    loop = replace(loop, body=tuple(inside))
    vectors = sum(-(-var.lanes // lanes) for var in _outer_sums(loop))
    unrolled = jammed(loop, _CHAINS // vectors) if 0 < vectors <= _CHAINS // 2 else None
    return (*before, *unrolled, *after) if unrolled else None
