"""What vectorising and jamming share: both run a strip of a loop's iterations side by side."""

from collections.abc import Callable, Collection
from dataclasses import replace

from autotune.compiler import arithmetic as a
from autotune.compiler import ir
from autotune.compiler.ir import Body, Expr, Statement, Var
from autotune.compiler.traversal import expressions, map_bodies, mentions, renamed, subexpressions, walk

# Marks a partial sum that is not declared yet.
_PENDING = "?"


def defined_in(body: Body) -> dict[str, Var]:
    return {s.var.name: s.var for s in walk(body) if isinstance(s, ir.Let | ir.For)}


def unused(name: str, taken: Collection[str]) -> str:
    """An earlier pass may have derived the same name from the same variable."""
    while name in taken:
        name += "'"
    return name


def independent(loop: ir.For) -> bool:
    """Whether iterations affect each other only by adding to sums, so that they may be interleaved."""
    inside = defined_in(loop.body)
    stored = {s.buffer for s in walk(loop.body) if isinstance(s, ir.Store | ir.Clear) and not s.buffer.hint}
    for statement in walk(loop.body):
        carried = isinstance(statement, ir.Assign) and statement.var.name not in inside and not statement.add
        if carried and expressions(statement) != [ir.TRUE]:
            return False
        loads = (part for expr in expressions(statement) for part in subexpressions(expr))
        if any(isinstance(load, ir.Load) and load.buffer in stored for load in loads):
            return False
    return True


def diverges(statement: Statement, varying: set[str]) -> bool:
    """Whether this is control flow that differs between iterations."""
    controls = isinstance(statement, ir.For | ir.While | ir.If)
    return controls and any(mentions(expr, varying) for expr in expressions(statement))


def varying_names(loop: ir.For) -> set[str]:
    """The loop's variable, and those defined inside whose value depends on it."""
    inside, varying = defined_in(loop.body), {loop.var.name}
    while True:
        count = len(varying)
        for statement in walk(loop.body):
            if diverges(statement, varying):
                changed = (s for s in walk([statement]) if isinstance(s, ir.Let | ir.Assign | ir.For))
                varying.update(s.var.name for s in changed if s.var.name in inside)
            elif isinstance(statement, ir.Let | ir.Assign) and mentions(statement.value, varying):
                varying.update({statement.var.name}.intersection(inside))
        if len(varying) == count:
            return varying


def whole_strips(loop: ir.For, width: int, strip_body: Callable[[], Body]) -> tuple[Body, ir.For]:
    """A loop over as many strips of `width` iterations as fit, and the loop over what is left."""
    step = width * loop.step
    length = a.subtract(loop.stop, loop.start)
    static = a.constant(length)
    stop = a.subtract(loop.stop, a.binary("%", length, step))
    rest = replace(loop, start=stop)
    if static is not None and static < step:
        return (), loop
    if static is not None and static < 2 * step:
        return renamed(strip_body(), {loop.var.name: loop.start}), rest
    return (replace(loop, stop=stop, step=step, body=strip_body()),), rest


def remaining(loop: ir.For) -> Body:
    length = a.constant(a.subtract(loop.stop, loop.start))
    if length == 0:
        return ()
    return renamed(loop.body, {loop.var.name: loop.start}) if length == loop.step else (loop,)


def partial_sum(total: Var, tag: str, lanes: int) -> Var:
    """A share of a sum that is declared outside the loop. `with_partial_sums` declares and collects it."""
    return Var(f"{total.name}{_PENDING}{tag}", total.kind, lanes)


def partial_sums_of(total: Var, body: Body) -> list[Var]:
    assigned = dict.fromkeys(s.var for s in walk(body) if isinstance(s, ir.Assign))
    return [var for var in assigned if var.name.rpartition(_PENDING)[0] == total.name]


def collecting(total: Var, body: Body) -> Body:
    """Starts the partial sums before the body, and adds them up after the last statement that changes one."""
    if not (pending := partial_sums_of(total, body)):
        return body
    taken = defined_in(body)
    partials = [replace(var, name=unused(var.name.replace(_PENDING, "~"), taken)) for var in pending]
    body = renamed(body, {old.name: new for old, new in zip(pending, partials)})
    last = max(n for n, statement in enumerate(body) if _assigns(statement, partials))
    shares: list[Expr] = [ir.Unary("sum", var) if var.lanes > total.lanes else var for var in partials]
    starts = (ir.Let(var, ir.ZERO, mutable=True) for var in partials)
    return (*starts, *body[: last + 1], ir.Assign(total, a.add(*shares), add=True), *body[last + 1 :])


def _assigns(statement: Statement, variables: Collection[Var]) -> bool:
    return any(isinstance(s, ir.Assign) and s.var in variables for s in walk([statement]))


def with_partial_sums(body: Body) -> Body:
    """Keeps partial sums apart for as long as the sum itself lives, so that they are collected only once."""
    done: Body = ()
    for statement in reversed(body):
        if isinstance(statement, ir.Let) and statement.mutable and statement.var.kind == "real":
            done = collecting(statement.var, done)
        done = (map_bodies(statement, with_partial_sums), *done)
    return done
