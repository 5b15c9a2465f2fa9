"""An access as it is lowered: a cursor that descends its tensor's levels, and at last becomes a value."""

from __future__ import annotations

from collections.abc import Hashable

from autotune.frozen import frozen, replace
from autotune.language.expression import Expression
from autotune.language.index import Index
from autotune.levels.base import Level, Position
from autotune.levels.tensor import Tensor
from autotune.loops.arithmetic import all_of, cast, identity, select, subtract
from autotune.loops.ir import TRUE, Buffer, Const, Expr, Load, type_of


@frozen
class WindowStarts:
    """Where the current window starts in one level, under each parent from the position `first` on."""

    depth: int
    places: Buffer
    first: Expr | None
    """None where the window has one parent."""

    def of(self, parent: Position) -> Expr:
        return Load(self.places, subtract(parent.at, self.first) if self.first else Const(0))


@frozen
class Cursor(Expression):
    """An access that has got part of the way down its tensor's levels. Equal accesses share one."""

    number: int
    tensor: Tensor
    indices: tuple[Index, ...]
    """The coordinate in each level."""
    bounds: tuple[tuple[Index, Expr], ...] = ()
    """Indices that must be at least 0 and below a bound; elsewhere the access falls in a view's padding."""
    depth: int = 0
    position: Position = Position()
    present: Expr = TRUE
    sought: Expr | None = None
    """Where the walk of the next level starts, if that was found ahead of its loop."""
    windows: tuple[WindowStarts, ...] = ()

    @property
    def key(self) -> Hashable:
        """Equal for cursors that come to the same position."""
        return self.tensor.name, self.tensor.part, self.indices

    @property
    def window(self) -> WindowStarts | None:
        """That of the next level."""
        return next((starts for starts in self.windows if starts.depth == self.depth), None)

    @property
    def ahead(self) -> list[tuple[Level, Index]]:
        return list(zip(self.tensor.levels, self.indices))[self.depth :]

    def descended(self, position: Position, present: Expr | None = None) -> Cursor:
        return replace(
            self, depth=self.depth + 1, position=position, present=present or self.present, sought=None
        )


@frozen
class MaybeValue(Expression):
    """A value that may be absent, in which case `expr` means nothing. It exists where both conditions hold.

    Code may branch on `present`. It only masks by `valid`, which can differ between the lanes of a vector:
    for a slice's padding, a temporary's flag, or a guard in an innermost loop.
    """

    expr: Expr
    present: Expr = TRUE
    valid: Expr = TRUE

    @property
    def exists(self) -> Expr:
        return all_of(self.present, self.valid)

    def cast(self, type: str) -> MaybeValue:
        return replace(self, expr=cast(self.expr, type))

    def masked(self, reducer: str) -> Expr:
        """The reducer's identity where it is not valid."""
        return select(self.valid, self.expr, identity(reducer, type_of(self.expr)))

    def or_identity(self, reducer: str = "sum") -> Expr:
        return select(self.exists, self.expr, identity(reducer, type_of(self.expr)))
