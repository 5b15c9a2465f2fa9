"""Shortens chains of additions that each wait for the one before, by giving a loop sums of its own."""

from dataclasses import replace

from autotune.compiler.passes import strips
from autotune.compiler.passes.jam import jammed
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Statement, Var
from autotune.loops.traversal import mentions, rewrite_loops

# Independent sums that keep the adders busy.
_CHAINS = 4
_SHORTEST_SPLIT = 8


def shorten_chains(body: Body, vector_bits: int) -> Body:
    def shorten(loop: ir.For) -> Body | None:
        if not traversal.is_innermost(loop) or not strips.independent(loop):
            return None
        if loop.level_size is not None:
            return _sum_for_each_row(loop)
        if (traversal.trip_count(loop) or 0) < _SHORTEST_SPLIT:
            return None
        return _several_sums(loop, traversal.vector_lanes(loop.body, vector_bits))

    return strips.with_partial_totals(rewrite_loops(body, shorten))


def _sum_for_each_row(loop: ir.For) -> Body | None:
    """A row then need not wait for the rows before it."""
    if len(sums := strips.outer_totals(loop)) != 1 or sums[0].lanes > 1 or ir.element(sums[0].type).exact:
        return None
    return strips.collecting(sums[0], strips.sharing((loop,), sums, "short"))


def _several_sums(loop: ir.For, lanes: int) -> Body | None:
    """An element that every iteration adds to is kept in a register meanwhile."""
    changing = {loop.var.name, *traversal.defined_in(loop.body)}
    before: list[Statement] = []
    inside: list[Statement] = []
    after: list[Statement] = []
    for statement in loop.body:
        if isinstance(statement, ir.Store) and statement.combine and not mentions(statement.index, changing):
            kept = Var(f"{loop.var.name}.sum{len(before)}", ir.type_of(statement.value), statement.lanes)
            before.append(ir.Let(kept, a.identity(statement.combine, kept.type), mutable=True))
            after.append(replace(statement, value=kept))
            statement = ir.Assign(kept, statement.value, statement.combine)
        inside.append(statement)
    loop = replace(loop, body=tuple(inside))
    vectors = sum(-(-var.lanes // lanes) for var in strips.outer_totals(loop))
    unrolled = jammed(loop, _CHAINS // vectors) if 0 < vectors <= _CHAINS // 2 else None
    return (*before, *unrolled, *after) if unrolled else None
