"""Decides where generated code asks whether it should stop, as after Ctrl-C.

A stage has a budget of work, counted roughly in statements run. When that is spent it calls the runtime, and
starts a new budget. Short loops carry no bookkeeping: their estimated work is spent all at once before them,
and a long loop around them runs in stretches of one budget each.
"""

from __future__ import annotations

from typing import NamedTuple

from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.ir import Body, Const, Expr, Statement
from autotune.loops.traversal import (
    all_expressions,
    defined_in,
    is_innermost,
    mentions,
    subexpressions,
    trip_count,
)

BUDGET = 2**26
"""Some tens of milliseconds."""
# The lengths assumed for a sparse row, and for the one around it. Too long costs only an early call.
_ROW, _OUTER_ROW = 1024, 4
_FEW_TRIPS = 64


class Work(NamedTuple):
    """An estimate that can be evaluated just before the statements that it is for."""

    amount: Expr
    dense: int = 0
    """How deep the loops of known length are nested, without those of a few trips."""
    sparse: int = 0
    """The same for those whose length is a guess."""

    @property
    def is_brief(self) -> bool:
        """Whether it amounts to at most one pass over data in memory."""
        return self.dense <= 1 and self.dense + self.sparse <= 2


def loop_work(loop: ir.For | ir.While) -> Work | None:
    """None if the loop may run for too long to go without polling."""
    if not (each := iteration_work(loop)):
        return None
    if isinstance(loop, ir.While) or (loop.level_size and not _is_first_level(loop.level_size)):
        trips = _OUTER_ROW if each.sparse else _ROW
        work = Work(a.multiply(each.amount, trips), each.dense, each.sparse + 1)
    elif (count := trip_count(loop)) is not None and count <= _FEW_TRIPS:
        work = each._replace(amount=a.multiply(each.amount, count))
    elif is_innermost(loop) and not _touches_memory(loop):
        return None
    else:
        length = loop.level_size or a.maximum(a.subtract(loop.stop, loop.start), 0)
        work = Work(a.multiply(each.amount, a.divide(length, loop.step)), each.dense + 1, each.sparse)
    return work if work.is_brief else None


def is_short(loop: ir.For | ir.While, work: Work) -> bool:
    """Whether its trips are known, and one budget covers them all."""
    known = isinstance(loop, ir.For) and trip_count(loop) is not None
    return known and isinstance(work.amount, Const) and work.amount.value.real < BUDGET


def iteration_work(loop: ir.For | ir.While) -> Work | None:
    """None unless all loops inside are brief, and the estimate is the same for every iteration."""
    work = _body_work(loop.body)
    return work if work and not mentions(work.amount, defined_in((loop,))) else None


def _body_work(body: Body) -> Work | None:
    fixed, dense, sparse = 1, 0, 0
    varying: list[Expr] = []
    for statement in body:
        if not (work := _statement_work(statement)) or _may_fault(work.amount):
            return None
        if (amount := a.constant(work.amount)) is None:
            varying.append(work.amount)
        fixed, dense, sparse = fixed + (amount or 0), max(dense, work.dense), max(sparse, work.sparse)
    return Work(a.add(*varying, fixed), dense, sparse)


def _statement_work(statement: Statement) -> Work | None:
    match statement:
        case ir.For() | ir.While():
            return loop_work(statement)
        case ir.If(_, body, otherwise):
            return _body_work(body + otherwise)
        case ir.Routine(_, body):
            return Work(Const(len(body)))
        case ir.Clear(_, _, count) if not _may_fault(count):
            return Work(count)
        case ir.Store(lanes=lanes) | ir.Assign(ir.Var(lanes=lanes)):
            return Work(Const(lanes))
    return Work(Const(0))


def _is_first_level(size: Expr) -> bool:
    """Whether this is the size of a level that has one parent, and that a loop therefore walks whole."""
    return isinstance(size, ir.Load) and size.index == Const(1)


def _may_fault(amount: Expr) -> bool:
    """A load may depend on a test around it, so it cannot be done ahead."""
    return any(isinstance(part, ir.Load) and not _is_first_level(part) for part in subexpressions(amount))


def _touches_memory(loop: ir.For) -> bool:
    """If so, memory bounds its length."""
    places = [s.index for s in loop.body if isinstance(s, ir.Store)]
    places += [part.index for part in all_expressions(loop.body) if isinstance(part, ir.Load)]
    return any(mentions(index, defined_in((loop,))) for index in places)
