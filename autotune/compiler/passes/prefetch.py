"""Fetches ahead what later entries of a sparse level use: its own arrays, or the rows that they pick."""

from collections.abc import Iterator

from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Expr
from autotune.loops.traversal import mentions, rewrite_loops, subexpressions, substitute
from autotune.system import CACHE_LINE


def prefetch_rows(stage: ir.Stage) -> Body:
    """It looks past the end of the current row, as far as the level's last entry."""

    def prefetch(loop: ir.For) -> Body | None:
        inner = (s for s in traversal.walk(loop.body) if isinstance(s, ir.For | ir.While))
        if not (loop.prefetch and loop.level_size) or any(
            isinstance(s, ir.While) or s.level_size for s in inner
        ):
            return None
        last = ir.Var(f"{loop.var.name}.last")
        fetches = list(_fetches(loop, _indices_ahead(loop, loop.prefetch, last)))
        if not fetches:
            return None
        fetching = replace(loop, body=(*dict.fromkeys(fetches), *loop.body))
        return ir.Let(last, a.add(loop.level_size, -loop.step)), fetching

    return rewrite_loops(stage.body, prefetch)


def _fetches(walk: ir.For, ahead: dict[str, Expr]) -> Iterator[ir.Statement]:
    """`ahead` has the values that variables will take at the later entry of the `walk`."""
    unknown = traversal.defined_in(walk.body)

    def picked(row: ir.Load, values: dict[str, Expr]) -> Expr | None:
        index = substitute(row.index, values)
        loads = (part for part in subexpressions(index) if isinstance(part, ir.Load))
        follows = any(mentions(load, {walk.var.name}) for load in loads)
        return index if follows and not mentions(index, unknown) else None

    for statement in walk.body:
        for row in _elements(statement):
            yield from _lines(row, index) if (index := picked(row, ahead)) else ()
        if not isinstance(statement, ir.For) or mentions(a.add(statement.start, statement.stop), unknown):
            continue
        # A dense loop inside reads a whole stretch of each row.
        line = ir.Var(f"{statement.var.name}.line")
        for row in (row for inner in statement.body for row in _elements(inner)):
            index = picked(row, {**ahead, statement.var.name: line})
            if index and traversal.stride(row.index, statement.var) == 1:
                fetch, per_line = ir.Prefetch(row.buffer, index), CACHE_LINE // row.buffer.element_bytes
                yield ir.For(line, statement.start, statement.stop, (fetch,), per_line)


def prefetch_sparse_rows(stage: ir.Stage) -> Body:
    """For a loop along an index array. Where a row starts is fetched twice as far ahead as its entries."""

    def prefetch(loop: ir.For) -> Body | None:
        if not loop.prefetch or loop.level_size:
            return None
        near, far = (_indices_ahead(loop, n * loop.prefetch, a.add(loop.stop, -1)) for n in (1, 2))
        fetches: list[ir.Statement] = []
        for row in (s for s in traversal.walk(loop.body) if isinstance(s, ir.For) and s.level_size):
            if isinstance(row.start, ir.Var) and isinstance(start := far.get(row.start.name), ir.Load):
                entries = (load for s in row.body for load in _loads(s) if load.index == row.var)
                fetches.append(ir.Prefetch(start.buffer, start.index))
                fetches += (ir.Prefetch(load.buffer, near[row.start.name]) for load in entries)
        return (replace(loop, body=(*dict.fromkeys(fetches), *loop.body)),)

    return rewrite_loops(stage.body, prefetch)


def _indices_ahead(loop: ir.For, distance: int, last: Expr) -> dict[str, Expr]:
    """Those that a later iteration computes whatever its data, and so can safely be computed now."""
    ahead: dict[str, Expr] = {loop.var.name: a.minimum(a.add(loop.var, distance), last)}
    inside = traversal.defined_in(loop.body)
    for let in (s for s in loop.body if isinstance(s, ir.Let) and s.var.type == "index" and not s.mutable):
        value = substitute(let.value, ahead)
        loads = (part for part in subexpressions(value) if isinstance(part, ir.Load))
        if not mentions(value, inside) and all(load.buffer.role == "input" for load in loads):
            ahead[let.var.name] = value
    return ahead


def prefetch_streams(stage: ir.Stage) -> Body:
    """A prefetch cannot fault, so it may point past the array's end."""

    def prefetch(loop: ir.For) -> Body | None:
        if not loop.stream or not traversal.is_innermost(loop):
            return None
        inside = set(traversal.defined_in(loop.body))
        streams: dict[ir.Buffer, ir.Load] = {}
        for load in (load for statement in loop.body for load in _loads(statement)):
            direct = not any(isinstance(part, ir.Load) for part in subexpressions(load.index))
            if direct and mentions(load.index, {loop.var.name}) and not mentions(load.index, inside):
                streams.setdefault(load.buffer, load)
        fetches = [line for load in streams.values() for line in _lines(load, a.add(load.index, loop.stream))]
        return (replace(loop, body=(*fetches, *loop.body)),)

    return rewrite_loops(stage.body, prefetch)


def _lines(load: ir.Load, index: Expr) -> list[ir.Prefetch]:
    per_line = CACHE_LINE // load.buffer.element_bytes
    return [ir.Prefetch(load.buffer, a.add(index, n)) for n in range(0, load.lanes, per_line)]


def _elements(statement: ir.Statement) -> Iterator[ir.Load]:
    if isinstance(statement, ir.Store) and not isinstance(statement.index, ir.Lanes):
        yield ir.Load(statement.buffer, statement.index, statement.lanes)
    yield from (load for load in _loads(statement) if load.buffer.type != "index" and not load.buffer.decodes)


def _loads(statement: ir.Statement) -> Iterator[ir.Load]:
    for expr in traversal.expressions(statement):
        yield from (part for part in subexpressions(expr) if isinstance(part, ir.Load))
