"""What vectorising and jamming share: both run a strip of a loop's iterations side by side."""

from collections.abc import Callable, Collection
from itertools import groupby

from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.ir import Body, Expr, Statement, Var
from autotune.loops.traversal import (
    all_expressions,
    defined_in,
    expressions,
    map_bodies,
    mentions,
    renamed,
    stride,
    substitute,
    walk,
)


def unused(name: str, taken: Collection[str]) -> str:
    """An earlier pass may have derived the same name from the same variable."""
    while name in taken:
        name += "'"
    return name


def independent(loop: ir.For) -> bool:
    """Whether iterations affect each other only by updating totals, so that they may be interleaved."""
    if loop.in_turn:
        return False
    inside = defined_in(loop.body)
    read = {part.name for part in all_expressions(loop.body) if isinstance(part, Var)}
    reducers: dict[str, str | None] = {}
    for s in walk(loop.body):
        if isinstance(s, ir.Assign) and s.var.name not in inside:
            # Setting a flag is an update too.
            updates = s.combine or s.value == ir.TRUE
            if not updates or s.var.name in read or reducers.setdefault(s.var.name, s.combine) != s.combine:
                return False
    stored = {s.buffer for s in walk(loop.body) if isinstance(s, ir.Store | ir.Clear) and not s.buffer.hint}
    loaded = {part.buffer for part in all_expressions(loop.body) if isinstance(part, ir.Load)}
    return all(_has_own_element(loop, buffer) for buffer in stored & loaded if not buffer.recurs)


def _has_own_element(loop: ir.For, buffer: ir.Buffer) -> bool:
    """Whether each iteration touches just one element of the buffer, which no other touches."""
    if buffer.type == "index" or any(isinstance(s, ir.Clear) and s.buffer == buffer for s in walk(loop.body)):
        return False
    lets: dict[str, Expr] = {}
    for s in walk(loop.body):
        if isinstance(s, ir.Let) and s.var.type == "index" and not s.mutable:
            lets[s.var.name] = substitute(s.value, lets)
    uses = [
        use for use in (*walk(loop.body), *all_expressions(loop.body)) if isinstance(use, ir.Store | ir.Load)
    ]
    places = {(substitute(use.index, lets), use.lanes) for use in uses if use.buffer == buffer}
    index, lanes = places.pop()
    apart = abs(stride(index, loop.var) or 0) * loop.step >= lanes
    return apart and not places and not mentions(index, defined_in(loop.body))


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


def left_over(loop: ir.For, width: int, ordered: bool = False) -> Expr:
    """How far the loop reaches past its last whole strip.

    Unless its ends are known to be `ordered`, a bound such as `k < i` may have put its start past its stop.
    """
    length = a.subtract(loop.stop, loop.start)
    return a.binary("%", length if ordered else a.maximum(length, 0), width * loop.step)


def whole_strips(
    loop: ir.For, width: int, strip_body: Callable[[], Body], ordered: bool = False
) -> tuple[Body, ir.For]:
    """A loop over as many strips of `width` iterations as fit, and the loop over what is left."""
    step = width * loop.step
    static = a.constant(a.subtract(loop.stop, loop.start))
    stop = a.subtract(loop.stop, left_over(loop, width, ordered))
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


def outer_updates(loop: ir.For) -> list[ir.Assign]:
    """The updates of totals that are declared outside the loop."""
    inside = defined_in(loop.body)
    return [s for s in walk(loop.body) if isinstance(s, ir.Assign) and s.combine and s.var.name not in inside]


def outer_totals(loop: ir.For) -> list[Var]:
    return list(dict.fromkeys(update.var for update in outer_updates(loop)))


def sharing(body: Body, totals: Collection[Var], tag: str) -> Body:
    """Sends the updates of these totals to partial totals, which `with_partial_totals` then declares."""
    return _map_assignments(body, lambda s: replace(s, share=(*s.share, tag)) if s.var in totals else s)


def _map_assignments(body: Body, change: Callable[[ir.Assign], Statement]) -> Body:
    return tuple(
        change(s)
        if isinstance(s, ir.Assign)
        else map_bodies(s, lambda inner: _map_assignments(inner, change))
        for s in body
    )


def collecting(total: Var, body: Body) -> Body:
    """Declares the total's partial totals, and keeps them apart until something else needs the total."""
    if not _shared_updates(total, body):
        return body
    reducer = _shared_updates(total, body)[0].combine
    collected: list[Statement] = []
    for needed, run in groupby(body, lambda statement: _needs(statement, total, reducer)):
        if needed:
            for statement in run:
                if isinstance(statement, ir.Assign):
                    collected += _collected(total, (statement,), body)
                else:
                    collected.append(map_bodies(statement, lambda inner: collecting(total, inner)))
        else:
            collected += _collected(total, tuple(run), body)
    return tuple(collected)


def _shared_updates(total: Var, body: Body) -> list[ir.Assign]:
    return [s for s in walk(body) if isinstance(s, ir.Assign) and s.share and s.var.name == total.name]


def _needs(statement: Statement, total: Var, reducer: str | None) -> bool:
    """Whether it reads the total, or changes it in another way than by this reducer."""
    changes = (s for s in walk([statement]) if isinstance(s, ir.Assign) and s.var.name == total.name)
    return any(change.combine != reducer for change in changes) or any(
        isinstance(part, Var) and part.name == total.name for part in all_expressions([statement])
    )


def _collected(total: Var, run: Body, scope: Body) -> Body:
    if not (updates := _shared_updates(total, run)):
        return run
    reducer, taken = updates[0].combine, set(defined_in(scope))
    assert reducer
    partials: dict[tuple[str, ...], Var] = {}
    for update in updates:
        if update.share not in partials:
            name = unused("~".join([total.name, *update.share]), taken)
            partials[update.share] = replace(update.var, name=name)
            taken.add(name)

    def redirected(s: ir.Assign) -> ir.Assign:
        return ir.Assign(partials[s.share], s.value, reducer) if s.share and s.var.name == total.name else s

    end = max(n for n, statement in enumerate(run, 1) if _shared_updates(total, (statement,)))
    starts = (ir.Let(var, a.identity(reducer, var.type), mutable=True) for var in partials.values())
    shares: list[Expr] = [ir.Reduce(reducer, v) if v.lanes > total.lanes else v for v in partials.values()]
    finish = ir.Assign(total, a.combined(reducer, *shares), reducer)
    return (*starts, *_map_assignments(run[:end], redirected), finish, *run[end:])


def with_partial_totals(body: Body) -> Body:
    """Keeps partial totals apart for as long as the total itself lives, so that they are collected once."""
    if not any(isinstance(s, ir.Assign) and s.share for s in walk(body)):
        return body
    done: Body = ()
    for statement in reversed(body):
        if isinstance(statement, ir.Let) and statement.mutable:
            done = collecting(statement.var, done)
        done = (map_bodies(statement, with_partial_totals), *done)
    return done
