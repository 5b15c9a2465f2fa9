"""Where values go. A *sink* takes them at one place in a nest; a *destination* is a whole tensor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext

from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.frozen import frozen
from autotune.loops.arithmetic import identity
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, TRUE, Var
from autotune.nests import walking
from autotune.nests.tree import Nest
from autotune.nests.values import Element


class Sink(ABC):
    @property
    def needs_presence(self) -> bool:
        """Whether an absent value must be told from a zero."""
        return False

    def within(self, nest: Nest, scope: Scope) -> AbstractContextManager[Sink]:
        """The sink for this nest, inside the loops that the scope binds."""
        return nullcontext(self)

    def cleared(self, scope: Scope) -> Sink:
        """The sink, made safe for code that may leave some of its elements out."""
        return self

    def finish(self) -> None:  # noqa: B027 (most need none)
        """For a temporary within a nest: after its last update, and before it is read."""

    @abstractmethod
    def write(self, value: MaybeValue, scope: Scope) -> None: ...


class Destination(ABC):
    """The tensor that an outermost nest updates. It may need stages of its own around the nest's."""

    def before(self) -> None:  # noqa: B027 (most need none)
        pass

    @abstractmethod
    def sink(self) -> AbstractContextManager[Sink]:
        """Opened within the nest's stage."""

    def after(self) -> None:  # noqa: B027
        pass


@frozen
class Accumulator(Sink):
    """One element, in a register."""

    builder: Builder
    reducer: str
    total: Var
    touched: Var | None
    elementwise: bool = False
    """Its one value is kept as it is, since adding a -0.0 to 0.0 would lose its sign."""

    @staticmethod
    def declare(builder: Builder, name: str, reducer: str, type: str, flagged: bool) -> Accumulator:
        total = builder.declare(name, identity(reducer, type))
        return Accumulator(builder, reducer, total, builder.declare("touched", FALSE) if flagged else None)

    @property
    def value(self) -> MaybeValue:
        return MaybeValue(self.total, valid=self.touched or TRUE)

    def write(self, value: MaybeValue, scope: Scope) -> None:
        with self.builder.when(value.present):
            masked = value.cast(self.total.type).masked(self.reducer)
            self.builder.assign(self.total, masked, None if self.elementwise else self.reducer)
            if self.touched:
                self.builder.assign(self.touched, value.valid, None if value.valid == TRUE else "any")


def comes_in_order(nest: Nest, target: Element, scope: Scope) -> bool:
    """Whether the nest goes on to the target's coordinates one by one, so that none needs gathering yet."""
    return all(loop in scope.values for loop in target.loops) or bool(walking.opening(nest, target))
