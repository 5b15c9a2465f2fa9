"""Fetches ahead the dense rows that later entries of a sparse level will read or add to."""

from collections.abc import Iterator
from dataclasses import replace

from autotune.compiler import arithmetic as a
from autotune.compiler import ir, traversal
from autotune.compiler.ir import Body, Expr
from autotune.compiler.traversal import mentions, rewrite_loops, subexpressions, substitute

_LINE_BYTES = 64


def prefetch_rows(body: Body, distance: int) -> Body:
    def prefetch(loop: ir.For) -> Body | None:
        if loop.level_size is None or not traversal.is_innermost(loop):
            return None
        last = ir.Var(f"{loop.var.name}.last")
        ahead: dict[str, Expr] = {loop.var.name: a.minimum(a.add(loop.var, distance), last)}
        fetches: list[ir.Prefetch] = []
        for statement in loop.body:
            if isinstance(statement, ir.Let) and statement.var.kind == "int" and not statement.mutable:
                ahead[statement.var.name] = substitute(statement.value, ahead)
            for row in _elements(statement):
                index = substitute(row.index, ahead)
                if any(
                    isinstance(p, ir.Load) and mentions(p, {loop.var.name}) for p in subexpressions(index)
                ):
                    per_line = _LINE_BYTES // (4 if row.buffer.dtype == "float32" else 8)
                    fetches += [
                        ir.Prefetch(row.buffer, a.add(index, n)) for n in range(0, row.lanes, per_line)
                    ]
        if not fetches:
            return None
        return ir.Let(last, a.add(loop.level_size, -1)), replace(
            loop, body=(*dict.fromkeys(fetches), *loop.body)
        )

    return rewrite_loops(body, prefetch)


def _elements(statement: ir.Statement) -> Iterator[ir.Load]:
    if isinstance(statement, ir.Store) and not isinstance(statement.index, ir.Lanes):
        yield ir.Load(statement.buffer, statement.index, statement.lanes)
    for expr in traversal.expressions(statement):
        yield from (p for p in subexpressions(expr) if isinstance(p, ir.Load) and ir.kind_of(p) == "real")
