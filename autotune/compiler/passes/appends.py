"""Takes the branches out of appending to a sparse result. It writes ahead, where later entries will go."""

from __future__ import annotations

from typing import NamedTuple

from autotune.compiler.passes.widening import Widening, can_widen
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.ir import Body, Expr, Var
from autotune.loops.traversal import (
    all_expressions,
    defined_in,
    map_bodies,
    mentions,
    renamed,
    rewrite_loops,
    walk,
)

_LANES = 8


class _Append(NamedTuple):
    slot: Var
    counter: Var
    limit: Expr
    value: ir.Store
    listing: ir.Store

    @staticmethod
    def of(body: Body) -> _Append | None:
        match body:
            case (
                ir.Let(slot, ir.Select(ir.Binary("<", Var() as count, limit))),
                ir.Store(combine=None) as value,
                ir.Store() as listing,
                counting,
            ) if counting == ir.Assign(count, a.add(count, 1)) and value.index == listing.index == slot:
                return _Append(slot, count, limit, value, listing)
        return None


def straighten_appends(stage: ir.Stage) -> Body:
    # What a merge leaves of a row is seldom as long as a vector.
    cursors = {s.var for s in walk(stage.body) if isinstance(s, ir.Let) and s.mutable}
    return _unconditional(
        rewrite_loops(stage.body, lambda loop: None if loop.start in cursors else _in_vectors(loop))
    )


def _unconditional(body: Body) -> Body:
    """A filter's test is hard to predict. So each entry is written, and counted only if it passes."""
    found: list[ir.Statement] = []
    for statement in body:
        append = (
            _Append.of(statement.body) if isinstance(statement, ir.If) and not statement.otherwise else None
        )
        if append and all(isinstance(s.value, Var | ir.Const) for s in (append.value, append.listing)):
            assert isinstance(statement, ir.If)
            counting = ir.Assign(append.counter, a.add(append.counter, a.as_int(statement.condition)))
            found += *statement.body[:-1], counting
        else:
            found.append(map_bodies(statement, _unconditional))
    return tuple(found)


def _in_vectors(loop: ir.For) -> Body | None:
    """Where each entry of a row is appended. The last vector runs past the row's end."""
    if (append := _Append.of(loop.body[-4:])) is None:
        return None
    lets, (slot, count, limit, value, listing) = loop.body[:-4], append
    defined: dict[Expr, Expr] = {let.var: let.value for let in lets if isinstance(let, ir.Let)}
    source, first = defined.get(listing.value), Var(f"{slot.name}.first")
    if not (loop.level_size and len(defined) == len(lets) and isinstance(source, ir.Load)):
        return None
    if source.index != loop.var:
        return None
    place = a.add(first, loop.var)
    values = replace(loop, body=renamed((*lets, value), {slot.name: place}))
    if not (can_widen(values) and _reads_only_its_level(values)):
        return None
    coordinates = replace(listing, index=place, value=replace(source, lanes=_LANES), lanes=_LANES)
    strip = *Widening(values, _LANES).body(), coordinates
    # The first vector is written even for an empty row, so that short rows all take the same branches.
    strips = (
        *renamed(strip, {loop.var.name: loop.start}),
        ir.For(loop.var, a.add(loop.start, _LANES), loop.stop, strip, _LANES),
    )
    # A bound such as `k < i` may have put the start past the stop.
    stop = a.maximum(loop.stop, loop.start)
    end = a.add(count, a.subtract(stop, loop.start))
    fits = a.all_of(_leaves_a_vector(end, limit), _leaves_a_vector(stop, loop.level_size))
    whole = ir.Let(first, a.subtract(count, loop.start)), *strips, ir.Assign(count, end)
    return (ir.If(fits, whole, (loop,)),)


def _reads_only_its_level(loop: ir.For) -> bool:
    """Past the row's end, a coordinate may be out of another operand's range."""
    varying = {loop.var.name, *defined_in(loop.body)}
    loads = (part for part in all_expressions(loop.body) if isinstance(part, ir.Load))
    return all(load.index == loop.var or not mentions(load.index, varying) for load in loads)


def _leaves_a_vector(end: Expr, limit: Expr) -> Expr:
    return a.at_most(a.add(end, _LANES), limit)
