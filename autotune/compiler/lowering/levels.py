"""The kinds of level, behind one interface: where a parent's children are, and their coordinates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from autotune.language import Format
from autotune.loops.arithmetic import add, divide, less, multiply
from autotune.loops.ir import TRUE, Buffer, Const, Expr, Load
from autotune.storage.packed import coordinate_array


def rounded_up(count: Expr, size: int) -> Expr:
    """How many groups of this size it takes to hold `count` things."""
    return divide(add(count, size - 1), size)


@dataclass(frozen=True)
class Position:
    at: Expr = Const(0)
    end: Expr | None = None
    """Where the run of equal coordinates ends, in a level that repeats them."""
    lane: Expr = Const(0)
    """The row within a slice."""
    is_entry: Expr = TRUE
    """False for the padding that fills up a slice."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """The buffers of a tensor in one format. A plain array has a dense level for each dimension."""

    name: str
    format: Format
    shape: tuple[Expr, ...]
    buffers: Mapping[str, Buffer]
    zeros_are_absent: bool = False
    """True for blocks that the compiler chose, whose filling must not turn an infinity into NaN."""
    offset: Expr = Const(0)
    """Where its values start in their buffer, which may hold a copy for each thread."""

    @property
    def flags(self) -> Buffer | None:
        """For a dense temporary, which of its elements are present."""
        return self.buffers.get("flags")

    def position_of(self, coordinates: Iterable[Expr]) -> Expr:
        """In the last of the dense levels that have these coordinates."""
        at: Expr = Const(0)
        for level, coordinate in zip(self.levels, coordinates):
            at = add(multiply(at, level.size), coordinate)
        return add(self.offset, at)

    @property
    def values(self) -> Buffer:
        return self.buffers["values"]

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        return tuple(_KINDS[kind](self, depth) for depth, kind in enumerate(self.format.kinds))


class Level(ABC):
    def __init__(self, tensor: Tensor, depth: int) -> None:
        self.tensor, self.depth = tensor, depth
        stored = tensor.format.levels[depth]
        whole = tensor.shape[stored.dimension]
        self.size = Const(stored.block or 0) if stored.within_block else rounded_up(whole, stored.block or 1)
        self.group = tensor.format.levels[depth].group
        self.repeats = tensor.format.repeats(depth)

    @property
    def parents(self) -> Expr:
        return self.tensor.levels[self.depth - 1].positions if self.depth else Const(1)

    @property
    @abstractmethod
    def positions(self) -> Expr:
        """How many the whole level has."""


class Dense(Level):
    @property
    def positions(self) -> Expr:
        return multiply(self.parents, self.size)

    def locate(self, parent: Position, coordinate: Expr) -> Position:
        return Position(add(multiply(parent.at, self.size), coordinate))


class Listed(Level):
    """A level that lists its coordinates, in rising order."""

    @abstractmethod
    def children(self, parent: Position) -> tuple[Expr, Expr]: ...

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        name, stride, offset = coordinate_array(self.tensor.format, self.depth)
        return Load(self.tensor.buffers[name], add(multiply(at, stride), offset))

    def child(self, at: Expr, parent: Position) -> Position:
        return Position(at)

    def _position_array(self, index: Expr) -> Expr:
        return Load(self.tensor.buffers[f"pos{self.depth}"], index)


class Compressed(Listed):
    @property
    def positions(self) -> Expr:
        return self._position_array(self.parents)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return self._position_array(parent.at), self._position_array(add(parent.at, 1))


class LooseCompressed(Listed):
    @property
    def positions(self) -> Expr:
        return self._position_array(add(multiply(self.parents, 2), -1))

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        first = multiply(parent.at, 2)
        return self._position_array(first), self._position_array(add(first, 1))


class Singleton(Listed):
    @property
    def positions(self) -> Expr:
        return self.parents

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        return parent.at, parent.end or add(parent.at, 1)


class Structured(Listed):
    @property
    def positions(self) -> Expr:
        return multiply(self.parents, self.group)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        first = multiply(parent.at, self.group)
        return first, add(first, self.group)


class Grouped(Level):
    """Every row once, in slices of `group` rows of like length. It can only be walked, never searched."""

    @property
    def positions(self) -> Expr:
        return rounded_up(self.size, self.group)

    def row(self, position: Position) -> Expr:
        return Load(self.tensor.buffers["crd0"], add(multiply(position.at, self.group), position.lane))


class Sliced(Compressed):
    """The rows of a slice step together, so that all have the same loop bounds and can share a vector."""

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return super().coordinate(self.child(at, parent).at, parent)

    def child(self, at: Expr, parent: Position) -> Position:
        slot = add(multiply(parent.at, self.group), parent.lane)
        is_entry = TRUE if self.group == 1 else less(at, Load(self.tensor.buffers["end1"], slot))
        return Position(add(multiply(at, self.group), parent.lane), is_entry=is_entry)


_KINDS: dict[str, type[Level]] = {
    "dense": Dense,
    "batch": Dense,
    "compressed": Compressed,
    "loose_compressed": LooseCompressed,
    "singleton": Singleton,
    "structured": Structured,
    "grouped": Grouped,
    "sliced": Sliced,
}
