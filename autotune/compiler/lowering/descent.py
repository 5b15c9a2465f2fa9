"""Between two loops: takes each operand as far down as the known loops allow, and loads the values met."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import replace
from functools import reduce

from autotune.compiler.lowering import terms
from autotune.compiler.lowering.iterators import children_span
from autotune.compiler.lowering.levels import Dense, Listed, Position
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.search import end_of_run, seek
from autotune.compiler.lowering.terms import Add, Cursor, Multiply, Node, Term, Value
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Assign, Expr, Load


def settle(builder: Builder, branches: ExitStack, node: Node, scope: Scope, scan: bool) -> tuple[Node, Scope]:
    """Opens, on `branches`, a branch that skips the rest wherever the whole expression is absent."""
    tested: Expr = TRUE
    while True:
        if (condition := terms.presence(node)) not in (TRUE, tested):
            branches.enter_context(builder.when(condition))
            node = terms.assuming_present(node)
            tested = terms.presence(node)
        for cursor in terms.cursors(node):
            if moved := _step(builder, cursor, scope, scan):
                node = terms.replaced(node, {cursor.number: moved})
                if isinstance(moved, Value):
                    scope = replace(scope, positions={**scope.positions, cursor.number: cursor.position.at})
                break
        else:
            return fold(builder, node), scope


def _step(builder: Builder, cursor: Cursor, scope: Scope, scan: bool) -> Cursor | Value | None:
    if due := [guard for guard in cursor.guards if not scope.unbound(guard[0])]:
        tests = [(a.at_most(0, scope.evaluate(i)), a.less(scope.evaluate(i), bound)) for i, bound in due]
        inside = builder.let("inside", a.all_of(cursor.present, *(test for pair in tests for test in pair)))
        return replace(cursor, guards=tuple(g for g in cursor.guards if g not in due), present=inside)
    if not cursor.ahead:
        return None if cursor.guards else _load(builder, cursor)
    level, index = cursor.ahead[0]
    if scope.unbound(index):
        return None if scan or cursor.sought or cursor.window else _seek_ahead(builder, cursor, scope)
    coordinate = scope.evaluate(index)
    if isinstance(level, Dense):
        return cursor.descended(level.locate(cursor.position, coordinate))
    assert isinstance(level, Listed)
    parent = cursor.position
    begin, end = children_span(builder, cursor, level)
    at = seek(builder, level, parent, (begin, end), coordinate, scan)
    found = builder.let("found", a.all_of(a.less(at, end), a.equal(level.coordinate(at, parent), coordinate)))
    run_end = end_of_run(builder, level, parent, at, end, coordinate) if level.repeats else None
    return cursor.descended(Position(at, run_end), found)


def _seek_ahead(builder: Builder, cursor: Cursor, scope: Scope) -> Cursor | None:
    """For `I[i+p]`, finds the window as soon as `i` is known, and not again in each loop outside `p`."""
    level, index = cursor.ahead[0]
    loop, *others = scope.unbound(index)
    stride = index.stride(loop) or 0
    if others or stride <= 0 or len(index.loops) == 1 or not isinstance(level, Listed):
        return None
    first = a.add(a.multiply(scope.range(loop)[0], stride), scope.evaluate(index.without([loop])))
    span = children_span(builder, cursor, level)
    return replace(cursor, sought=seek(builder, level, cursor.position, span, first, scan=False))


def _load(builder: Builder, cursor: Cursor) -> Value:
    tensor, position = cursor.tensor, cursor.position
    name = tensor.name.lower()
    if position.end is None:
        value = builder.guarded(name, cursor.present, Load(tensor.values, position.at), 0)
    else:
        value = total = builder.declare(name, a.number(0, tensor.values.type))
        with builder.loop("duplicate", position.at, position.end) as at:
            builder.emit(Assign(total, Load(tensor.values, at), "sum"))
    return Value(
        value, cursor.present, a.binary("!=", value, 0) if tensor.zeros_are_absent else position.real
    )


def fold(builder: Builder, node: Node) -> Node:
    """Combines the values within each product and sum, which hoists that work out of the loops inside."""
    if isinstance(node, Term):
        return Term(fold(builder, node.body), node.summed)
    if not isinstance(node, Multiply | Add):
        return node
    parts = [fold(builder, child) for child in node.children]
    values = [part for part in parts if isinstance(part, Value)]
    others = [part for part in parts if not isinstance(part, Value)]
    if len(values) > 1:
        value = multiplied(values) if isinstance(node, Multiply) else added(values)
        parts = [replace(value, expr=builder.let("partial", value.expr)) if others else value, *others]
    return parts[0] if len(parts) == 1 else type(node)(tuple(parts))


def multiplied(values: list[Value]) -> Value:
    exprs: list[Expr] = [value.expr for value in values]
    return Value(
        reduce(a.multiply, exprs),
        a.all_of(*(value.present for value in values)),
        a.all_of(*(value.real for value in values)),
    )


def added(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    return Value(a.add(*(value.or_zero for value in values)), a.any_of(*(value.present for value in values)))
