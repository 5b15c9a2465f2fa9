"""The kinds of level, behind one interface: where a parent's children are, and their coordinates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from autotune.language import Format, formats
from autotune.loops.arithmetic import add, less, multiply
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Buffer, Const, Expr, Load
from autotune.storage.packed import coordinate_array, index_types


@dataclass(frozen=True)
class Position:
    at: Expr = Const(0)
    end: Expr | None = None
    """Where the run of equal coordinates ends, in a level that repeats them."""
    lane: Expr = Const(0)
    """The row within a slice."""
    real: Expr = TRUE
    """False for a slice's padding."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """The buffers of a tensor in one format. A plain array is one dense level."""

    name: str
    format: Format
    shape: tuple[int, ...]
    buffers: Mapping[str, Buffer]
    zeros_are_absent: bool = False
    """True for blocks that the compiler chose, whose filling must not turn an infinity into NaN."""

    @staticmethod
    def declare(
        builder: Builder,
        name: str,
        format: Format,
        shape: tuple[int, ...],
        dtype: str,
        role: str,
        zeros_are_absent: bool = False,
    ) -> Tensor:
        types = {array: type.name for array, type in index_types(format, shape).items()}
        types["values"] = dtype
        buffers = {array: builder.buffer(f"{name}.{array}", type, role) for array, type in types.items()}
        return Tensor(name, format, shape, buffers, zeros_are_absent)

    @staticmethod
    def plain(buffer: Buffer, size: int) -> Tensor:
        return Tensor(buffer.name, formats.of_kinds("dense"), (size,), {"values": buffer})

    @property
    def values(self) -> Buffer:
        return self.buffers["values"]

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        return tuple(_KINDS[kind](self, depth) for depth, kind in enumerate(self.format.kinds))


class Level(ABC):
    def __init__(self, tensor: Tensor, depth: int) -> None:
        self.tensor, self.depth = tensor, depth
        self.size = tensor.format.levels[depth].size(tensor.shape)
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
        return Const(-(-self.size // self.group))

    def row(self, position: Position) -> Expr:
        return Load(self.tensor.buffers["crd0"], add(multiply(position.at, self.group), position.lane))


class Sliced(Compressed):
    """The rows of a slice step together, so that all have the same loop bounds and can share a vector."""

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return super().coordinate(self.child(at, parent).at, parent)

    def child(self, at: Expr, parent: Position) -> Position:
        slot = add(multiply(parent.at, self.group), parent.lane)
        real = TRUE if self.group == 1 else less(at, Load(self.tensor.buffers["end1"], slot))
        return Position(add(multiply(at, self.group), parent.lane), real=real)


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
