"""Builds loop IR statement by statement."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from autotune.frozen import replace
from autotune.loops import ir
from autotune.loops.arithmetic import Operand, cast, expr
from autotune.loops.ir import Body, Buffer, Expr, Statement, Var
from autotune.loops.traversal import rewrite_loops


class Builder:
    def __init__(self) -> None:
        self._buffers: dict[str, Buffer] = {}
        self._extents: dict[str, Var] = {}
        self._stages: list[ir.Stage] = []
        self._open: list[list[Statement]] = []
        self._names = Counter([ir.PART.name])
        # For the stages that are made from now on.
        self.phase, self.vector_bits, self.nontemporal = 0, 0, False
        self._rare_condition: Expr | None = None
        self._rounds: ir.Rounds | None = None

    def program(self) -> ir.Program:
        return ir.Program(tuple(self._buffers.values()), tuple(self._stages), tuple(self._extents.values()))

    def buffer(self, name: str, dtype: str, role: Any, size: Operand | None = None, **marks: bool) -> Buffer:
        new = Buffer(name, dtype, role, None if size is None else expr(size), **marks)
        return self._buffers.setdefault(name, new)

    def extent(self, name: str) -> Var:
        """An extent that is read at run time. One name always gives the same variable."""
        if name not in self._extents:
            self._extents[name] = Var(self.fresh(name))
        return self._extents[name]

    def fresh(self, name: str) -> str:
        """No name of the user's has a prime, so these never collide."""
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}'{self._names[name]}"

    def emit(self, statement: Statement) -> None:
        self._open[-1].append(statement)

    def let(self, name: str, value: Operand) -> Expr:
        value = expr(value)
        return value if isinstance(value, ir.Const) else self._define(name, value, mutable=False)

    def declare(self, name: str, value: Operand) -> Var:
        return self._define(name, expr(value), mutable=True)

    def assign(self, var: Var, value: Operand, combine: str | None = None) -> None:
        if combine or value != var:
            self.emit(ir.Assign(var, cast(expr(value, var.type), var.type), combine))

    def store(self, buffer: Buffer, index: Operand, value: Operand, combine: str | None = None) -> None:
        """An update is done in the value's type, unless that is only a truth value or an index."""
        value, element = expr(value, buffer.type), ir.element(buffer.type)
        if combine and ir.type_of(value) in ("bool", "index"):
            value = cast(value, buffer.type if not element.is_narrow else "i32" if element.exact else "f32")
        self.emit(ir.Store(buffer, expr(index), value, combine, ir.lanes_of(value)))

    def guarded(self, name: str, condition: Expr, value: Expr, otherwise: Operand) -> Expr:
        """`value`, which is evaluated only where the condition holds."""
        if condition == ir.TRUE:
            return self.let(name, value)
        var = self.declare(name, expr(otherwise, ir.type_of(value)))
        with self.when(condition):
            self.assign(var, value)
        return var

    @contextmanager
    def stage(self, title: str, threads: int = 1) -> Iterator[None]:
        self._open.append([])
        yield
        if body := tuple(self._open.pop()):
            rare = self._rare_condition
            body = (ir.If(rare, body),) if rare else body
            marks = self.phase, rare is not None, self.vector_bits, self.nontemporal
            self._stages.append(ir.Stage(title, body, threads, *marks, self._rounds))
        self._rounds = None

    def in_rounds(self, count: Buffer) -> Expr:
        """Has the open stage run as often as the buffer's first element says. Gives the round's number."""
        self._rounds = ir.Rounds(count, self.buffer("round.number", "uint64", "scratch", 1))
        return self.let("round", ir.Load(self._rounds.number, ir.Const(0)))

    @contextmanager
    def rarely(self, condition: Expr) -> Iterator[None]:
        """The stages that are made meanwhile run only if the condition holds."""
        self._rare_condition = condition
        yield
        self._rare_condition = None

    @contextmanager
    def left_alone(self) -> Iterator[None]:
        """No pass touches the loops that are made meanwhile."""
        with self._nested(lambda body: list(rewrite_loops(body, lambda loop: (replace(loop, loop=None),)))):
            yield

    @contextmanager
    def loop(self, name: str, start: Operand, stop: Operand, **fields: Any) -> Iterator[Var]:
        var = Var(self.fresh(name))
        with self._nested(lambda body: [ir.For(var, expr(start), expr(stop), body, **fields)]):
            yield var

    def repeat_while(self, condition: Expr, loop: str | None = None) -> AbstractContextManager[None]:
        return self._nested(lambda body: [ir.While(condition, body, loop)])

    def when(self, condition: Expr) -> AbstractContextManager[None]:
        return self._nested(lambda body: list(body) if condition == ir.TRUE else [ir.If(condition, body)])

    def otherwise(self) -> AbstractContextManager[None]:
        """Follows a `when` whose condition is not constant."""
        last = self._open[-1].pop()
        assert isinstance(last, ir.If)
        return self._nested(lambda body: [replace(last, otherwise=body)])

    def routine(self, summary: str) -> AbstractContextManager[None]:
        return self._nested(lambda body: [ir.Routine(summary, body)])

    def _define(self, name: str, value: Expr, mutable: bool) -> Var:
        var = Var(self.fresh(name), ir.type_of(value), ir.lanes_of(value))
        self.emit(ir.Let(var, value, mutable))
        return var

    @contextmanager
    def _nested(self, wrap: Callable[[Body], list[Statement]]) -> Iterator[None]:
        self._open.append([])
        yield
        body = tuple(self._open.pop())
        self._open[-1] += wrap(body)
