"""Where a nest's values go: a register, a dense array, or the pattern of an input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.terms import Value
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Assign, Buffer, Var


class Sink(ABC):
    @property
    def needs_order(self) -> bool:
        """Whether each coordinate must come once, in rising order."""
        return False

    @property
    def needs_presence(self) -> bool:
        """Whether an empty sum must be told from a zero."""
        return False

    def within(self, scope: Scope) -> AbstractContextManager[Sink]:
        """The sink inside the loops that the scope binds."""
        return nullcontext(self)

    def gathering(self, scope: Scope) -> AbstractContextManager[Sink]:
        """A sink that takes the remaining coordinates in any order, and adds up repeats."""
        return nullcontext(self)

    @abstractmethod
    def write(self, value: Value, scope: Scope) -> None: ...


@dataclass(frozen=True)
class Accumulator(Sink):
    builder: Builder
    total: Var
    touched: Var | None

    @property
    def needs_presence(self) -> bool:
        return self.touched is not None

    def write(self, value: Value, scope: Scope) -> None:
        with self.builder.when(value.present):
            self.builder.emit(Assign(self.total, value.masked, "sum"))
            if self.touched:
                self.builder.assign(self.touched, TRUE)


@dataclass(frozen=True)
class PatternSink(Sink):
    """An output with an input's pattern: each value goes to the position of that input's entry."""

    builder: Builder
    values: Buffer
    cursor: int
    adds: bool

    def write(self, value: Value, scope: Scope) -> None:
        self.builder.store(
            self.values, scope.positions[self.cursor], value.or_zero, "sum" if self.adds else None
        )
