"""Fetches ahead what later entries of a sparse level use: its own arrays, or the dense rows they pick."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.loops import arithmetic as a
from autotune.loops import ir, traversal
from autotune.loops.ir import Body, Expr
from autotune.loops.traversal import mentions, rewrite_loops, subexpressions, substitute
from autotune.system import CACHE_LINE


def prefetch_rows(body: Body, distance: int) -> Body:
    def prefetch(loop: ir.For) -> Body | None:
        if loop.level_size is None or not traversal.is_innermost(loop):
            return None
        last = ir.Var(f"{loop.var.name}.last")
        ahead: dict[str, Expr] = {loop.var.name: a.minimum(a.add(loop.var, distance), last)}
        fetches: list[ir.Prefetch] = []
        for statement in loop.body:
            if isinstance(statement, ir.Let) and statement.var.type == "index" and not statement.mutable:
                ahead[statement.var.name] = substitute(statement.value, ahead)
            for row in _elements(statement):
                index = substitute(row.index, ahead)
                if any(
                    isinstance(p, ir.Load) and mentions(p, {loop.var.name}) for p in subexpressions(index)
                ):
                    fetches += _lines(row, index)
        if not fetches:
            return None
        return ir.Let(last, a.add(loop.level_size, -loop.step)), replace(
            loop, body=(*dict.fromkeys(fetches), *loop.body)
        )

    return rewrite_loops(body, prefetch) if distance else body


def prefetch_streams(body: Body, distance: int) -> Body:
    """A prefetch cannot fault, so it may point past the array's end."""

    def prefetch(loop: ir.For) -> Body | None:
        if loop.level_size is None or not traversal.is_innermost(loop):
            return None
        inside = set(traversal.defined_in(loop.body))
        streams: dict[ir.Buffer, ir.Load] = {}
        for load in (load for statement in loop.body for load in _loads(statement)):
            direct = not any(isinstance(part, ir.Load) for part in subexpressions(load.index))
            if direct and mentions(load.index, {loop.var.name}) and not mentions(load.index, inside):
                streams.setdefault(load.buffer, load)
        fetches = [line for load in streams.values() for line in _lines(load, a.add(load.index, distance))]
        return (replace(loop, body=(*fetches, *loop.body)),)

    return rewrite_loops(body, prefetch) if distance else body


def _lines(load: ir.Load, index: Expr) -> list[ir.Prefetch]:
    per_line = CACHE_LINE // load.buffer.element_bytes
    return [ir.Prefetch(load.buffer, a.add(index, n)) for n in range(0, load.lanes, per_line)]


def _elements(statement: ir.Statement) -> Iterator[ir.Load]:
    if isinstance(statement, ir.Store) and not isinstance(statement.index, ir.Lanes):
        yield ir.Load(statement.buffer, statement.index, statement.lanes)
    yield from (load for load in _loads(statement) if load.buffer.type != "index")


def _loads(statement: ir.Statement) -> Iterator[ir.Load]:
    for expr in traversal.expressions(statement):
        yield from (part for part in subexpressions(expr) if isinstance(part, ir.Load))
