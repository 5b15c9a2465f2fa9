"""Walks and rewrites the loop IR."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from autotune.frozen import replace
from autotune.loops import ir
from autotune.loops.arithmetic import add, binary, cast, constant
from autotune.loops.ir import Body, Expr, Statement, Var


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Var() | ir.Const():
            return ()
        case ir.Binary() | ir.Shuffle():
            return expr.left, expr.right
        case ir.Load():
            return (expr.index,)
        case ir.Unary() | ir.Cast() | ir.Reduce():
            return (expr.operand,)
        case ir.Select(condition, then, otherwise):
            return condition, then, otherwise
        case ir.Lanes(items):
            return items


def map_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    match expr:
        case ir.Const():
            return expr
        case ir.Binary():
            return binary(expr.op, change(expr.left), change(expr.right))
        case ir.Load():
            return ir.Load(expr.buffer, change(expr.index), expr.lanes)
        case ir.Shuffle(left, right, picks):
            return ir.Shuffle(change(left), change(right), picks)
        case ir.Unary(op, operand):
            return ir.Unary(op, change(operand))
        case ir.Cast(operand, type):
            return cast(change(operand), type)
        case ir.Reduce(reducer, operand):
            return ir.Reduce(reducer, change(operand))
        case ir.Select(condition, then, otherwise):
            return ir.Select(change(condition), change(then), change(otherwise))
        case ir.Lanes(items):
            return ir.Lanes(tuple(map(change, items)))
    return expr


def subexpressions(expr: Expr) -> Iterator[Expr]:
    pending = [expr]
    while pending:
        yield (current := pending.pop())
        pending += operands(current)


def mentions(expr: Expr, names: Mapping[str, object] | set[str]) -> bool:
    pending = [expr]
    while pending:
        if not isinstance(part := pending.pop(), Var):
            pending += operands(part)
        elif part.name in names:
            return True
    return False


def substitute(expr: Expr, values: Mapping[str, Expr]) -> Expr:
    """A renamed variable keeps its own lanes, since strips of several widths define the same name."""
    if isinstance(expr, Var):
        value = values.get(expr.name, expr)
        return (
            Var(value.name, expr.type, expr.lanes) if isinstance(value, Var) and value is not expr else value
        )
    return map_operands(expr, partial(substitute, values=values)) if mentions(expr, values) else expr


_COMPOUND = (ir.For, ir.While, ir.If, ir.Routine)
_EXPRESSION_FIELDS = {
    ir.Let: ("value",),
    ir.Assign: ("value",),
    ir.Store: ("index", "value"),
    ir.Clear: ("index", "count"),
    ir.Prefetch: ("index",),
    ir.For: ("start", "stop"),
    ir.While: ("condition",),
    ir.If: ("condition",),
    ir.Routine: (),
}


def expressions(statement: Statement) -> list[Expr]:
    """The statement's own, not those of the statements inside it."""
    return [getattr(statement, name) for name in _EXPRESSION_FIELDS[type(statement)]]


def map_expressions(statement: Statement, change: Callable[[Expr], Expr]) -> Statement:
    names = _EXPRESSION_FIELDS[type(statement)]
    changed: dict[str, Any] = {name: change(getattr(statement, name)) for name in names}
    if isinstance(statement, ir.For) and statement.level_size:
        # The loop does not compute it, but a later pass may.
        changed["level_size"] = change(statement.level_size)
    return replace(statement, **changed)


def children(statement: Statement) -> Body:
    if not isinstance(statement, _COMPOUND):
        return ()
    return statement.body + statement.otherwise if isinstance(statement, ir.If) else statement.body


def map_bodies(statement: Statement, change: Callable[[Body], Body]) -> Statement:
    if not isinstance(statement, _COMPOUND):
        return statement
    if isinstance(statement, ir.If):
        return ir.If(statement.condition, change(statement.body), change(statement.otherwise))
    return replace(statement, body=change(statement.body))


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        if isinstance(statement, _COMPOUND):
            yield from walk(children(statement))


def defined_in(body: Body) -> dict[str, Var]:
    return {s.var.name: s.var for s in walk(body) if isinstance(s, ir.Let | ir.For)}


def renamed(body: Body, values: Mapping[str, Expr]) -> Body:
    """Substitutes in every expression, and in the variables that statements define or assign."""

    def rename(statement: Statement) -> Statement:
        statement = map_expressions(statement, lambda expr: substitute(expr, values))
        if isinstance(statement, ir.Let | ir.Assign | ir.For) and isinstance(
            var := substitute(statement.var, values), Var
        ):
            statement = replace(statement, var=var)
        return map_bodies(statement, lambda inner: renamed(inner, values))

    return tuple(kept for statement in body for kept in _taken(rename(statement)))


def _taken(statement: Statement) -> Body:
    """Of a branch whose condition has become constant, only one side is left."""
    if isinstance(statement, ir.If) and isinstance(statement.condition, ir.Const):
        return statement.body if statement.condition.value else statement.otherwise
    return (statement,)


def rewrite_loops(body: Body, change: Callable[[ir.For], Body | None]) -> Body:
    """Offers each loop to `change`, innermost first. None leaves it as it is."""
    rewritten: list[Statement] = []
    for statement in body:
        statement = map_bodies(statement, lambda inner: rewrite_loops(inner, change))
        changed = change(statement) if isinstance(statement, ir.For) and statement.loop else None
        rewritten += [statement] if changed is None else changed
    return tuple(rewritten)


def all_expressions(body: Iterable[Statement]) -> Iterator[Expr]:
    """Every expression in the statements, at any depth, with all its parts."""
    for statement in walk(body):
        for expr in expressions(statement):
            yield from subexpressions(expr)


def vector_lanes(body: Body, vector_bits: int) -> int:
    """How many values fill a vector register: of the widest type that the body computes in, or else holds."""
    computed: set[str] = set()
    held: set[str] = set()
    for statement in walk(body):
        if isinstance(statement, ir.Store | ir.Assign):
            (computed if statement.combine else held).add(ir.type_of(statement.value))
    for expr in all_expressions(body):
        if isinstance(expr, ir.Binary | ir.Unary):
            computed.add(ir.type_of(operands(expr)[0]))
        elif isinstance(expr, ir.Load):
            held.add(expr.buffer.type)
    types = computed - {"index", "bool"} or held - {"index", "bool"} or (computed | held) & {"bool"}
    return max(1, vector_bits // (8 * max(ir.element(type).size for type in types or {"index"})))


def stride(index: Expr, var: Var) -> int | None:
    """How far the index moves when the variable grows by one, if that is a known constant."""
    if index == var or not mentions(index, {var.name}):
        return int(index == var)
    if not isinstance(index, ir.Binary):
        return None
    left, right = stride(index.left, var), stride(index.right, var)
    if left is None or right is None:
        return None
    if index.op in ("+", "-"):
        return left + right if index.op == "+" else left - right
    factor = constant(index.right if left else index.left)
    return (left or right) * factor if index.op == "*" and factor is not None else None


def is_ramp(vector: ir.Lanes) -> bool:
    """Whether its lanes are consecutive indices."""
    first = vector.items[0]
    return ir.type_of(first) == "index" and all(item == add(first, n) for n, item in enumerate(vector.items))


def trip_count(loop: ir.For) -> int | None:
    start, stop = constant(loop.start), constant(loop.stop)
    return None if start is None or stop is None else len(range(start, stop, loop.step))


def is_innermost(loop: ir.For) -> bool:
    return not any(isinstance(statement, ir.For | ir.While) for statement in walk(loop.body))
