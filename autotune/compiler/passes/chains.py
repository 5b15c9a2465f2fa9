"""Shortens chains of additions that each wait for the one before, by giving a loop sums of its own."""

from autotune.compiler.passes import strips
from autotune.compiler.passes.jam import jammed
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Statement, Var
from autotune.loops.traversal import mentions, rewrite_loops

# Independent sums that keep the adders busy.
CHAINS = 4
_SHORTEST_SPLIT = 8


def shorten_chains(stage: ir.Stage) -> Body:
    def shorten(loop: ir.For) -> Body | None:
        if not traversal.is_innermost(loop) or not strips.independent(loop):
            return None
        if loop.level_size is not None:
            return _sum_for_each_row(loop, traversal.vector_lanes(loop.body, stage.vector_bits))
        if (traversal.trip_count(loop) or 0) < _SHORTEST_SPLIT:
            return None
        return _several_sums(loop, traversal.vector_lanes(loop.body, stage.vector_bits))

    return strips.with_partial_totals(rewrite_loops(stage.body, shorten))


def _sum_for_each_row(loop: ir.For, lanes: int) -> Body | None:
    """A row then need not wait for the rows before it."""
    before, kept, after = _kept_in_registers(loop)
    if before and _vectors(kept, lanes) < CHAINS:
        return (ir.If(a.less(loop.start, loop.stop), (*before, kept, *after)),)
    if len(sums := strips.outer_totals(loop)) != 1 or sums[0].lanes > 1 or ir.element(sums[0].type).exact:
        return None
    return strips.collecting(sums[0], strips.sharing((loop,), sums, "short"))


def _several_sums(loop: ir.For, lanes: int) -> Body | None:
    before, loop, after = _kept_in_registers(loop)
    vectors = _vectors(loop, lanes)
    unrolled = jammed(loop, CHAINS // vectors) if 0 < vectors <= CHAINS // 2 else None
    return (*before, *unrolled, *after) if unrolled else None


def _vectors(loop: ir.For, lanes: int) -> int:
    """How many chains the loop has."""
    return sum(-(-var.lanes // lanes) for var in strips.outer_totals(loop))


def _kept_in_registers(loop: ir.For) -> tuple[Body, ir.For, Body]:
    """Gives a total to each element that every iteration updates. Also returns what goes before and after."""
    changing = traversal.defined_in((loop,))
    overwritten = {s.buffer for s in traversal.walk(loop.body) if isinstance(s, ir.Store) and not s.combine}
    before: list[Statement] = []
    inside: list[Statement] = []
    after: list[Statement] = []
    for statement in loop.body:
        match statement:
            case ir.Store(buffer, index, value, str(reducer), lanes) if not (
                mentions(index, changing) or buffer in overwritten
            ):
                kept = Var(f"{loop.var.name}.sum{len(before)}", ir.type_of(value), lanes)
                before.append(ir.Let(kept, a.identity(reducer, kept.type), mutable=True))
                after.append(replace(statement, value=kept))
                statement = ir.Assign(kept, value, reducer)
        inside.append(statement)
    return tuple(before), replace(loop, body=tuple(inside)), tuple(after)
