"""What every kind of level provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.levels.packer import Packer
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import constant, multiply, rounded_up
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Const, Expr, Var
from autotune.native.arrays import Array, DType

if TYPE_CHECKING:
    from autotune.levels.tensor import Tensor


@frozen
class Position:
    at: Expr = Const(0)
    end: Expr | None = None
    """Where the run of equal coordinates ends, in a level that repeats them."""
    lane: Expr = Const(0)
    """The row within a slice."""
    is_jammed: bool = False
    """Whether each row of the slice will get a copy of the code."""
    is_entry: Expr = TRUE
    """False for the gaps that fill up a slice or a block."""


class Level(ABC):
    """One level of a tensor. Each position of the level above has children here, with coordinates.

    Methods on arrays and counts run at once, in NumPy. Methods on expressions write loop IR.
    The template beside its module has what a C header needs of it: see `c_export.levels`.
    """

    # What a kind can do. Other code asks these, and never for the kind's name.
    full: ClassVar[bool] = False
    """Whether every coordinate has a position."""
    compact: ClassVar[bool] = True
    """Whether a parent's children have consecutive positions, so that a walk of them meets no padding."""
    seekable: ClassVar[bool] = True
    """Whether a walk can start and stop at any coordinate, and so be cut into ranges or join another."""
    lockstep: ClassVar[bool] = False
    """Whether its coordinates are walked a slice of `group` at a time, side by side in lanes."""
    window: ClassVar[int | None] = 1
    """Coordinates are permuted within aligned runs of this many: 1 if they are in order, None if anywhere."""
    in_wavefronts: ClassVar[bool] = False
    """Whether its slices come in an order that a sweep can take. The data then decides their number."""
    packs_from_ends: ClassVar[bool] = False
    """Whether its format's packing reads where each row ends, so that other entries may lie between."""
    slope: ClassVar[int | None] = None
    """If the rows of a slice can share one coordinate: how far it moves from each row to the next."""
    in_bounds: ClassVar[bool] = False
    """Whether it keeps a block that reaches past the tensor's edge from having positions out there."""
    has_gaps: ClassVar[bool] = False
    """Whether some positions hold no entry. `Position.is_entry` then tells which do."""
    keeps_zeros: ClassVar[bool] = True
    """Whether an explicit zero is packed like any other entry."""

    def __init__(self, tensor: Tensor, depth: int) -> None:
        self.tensor, self.format, self.depth = tensor, tensor.format, depth
        self.spec = spec = self.format.levels[depth]
        self.group, self.repeats = spec.group, self.format.repeats(depth)
        whole = tensor.shape[spec.dimension]
        self.size = Const(spec.block or 0) if spec.within_block else rounded_up(whole, spec.block or 1)
        """How many different coordinates it can have."""

    @cached_property
    def extent(self) -> int:
        """`size` as a number, which it is wherever arrays are at hand."""
        known = constant(self.size)
        assert known is not None
        return known

    @abstractmethod
    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        """Its arrays by name, given the format's types for positions and coordinates."""

    @abstractmethod
    def position_count(self, parents: int, stored: int) -> int:
        """Its positions under so many parents. `stored` is their number where the data decides it."""

    @abstractmethod
    def array_sizes(self, parents: int, positions: int) -> dict[str, int]: ...

    def pack(self, packing: Packing) -> None:
        """Fills its arrays, and moves each entry from its parent's position to its own.

        Only the kinds that a user can declare have it. It is NumPy, so that they need no code to be compiled.
        """
        raise NotImplementedError

    def pack_rows(self, packer: Packer) -> None:  # noqa: B027
        """Makes its arrays in a re-stored format. One level of the format also makes the values."""

    @abstractmethod
    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        """How many children each parent has, then the positions and the coordinates of all of them."""

    @property
    def parents(self) -> Expr:
        return self.tensor.levels[self.depth - 1].positions if self.depth else Const(1)

    @property
    @abstractmethod
    def positions(self) -> Expr:
        """How many the whole level has."""

    @property
    def value_count(self) -> Expr:
        """Of the tensor, if this is its last level."""
        return multiply(self.positions, self.tensor.levels[0].group or 1)

    @contextmanager
    def appending(self, builder: Builder, parent: Expr, next: Var | None) -> Iterator[None]:
        """Surrounds the code that appends one parent's children. `next` is the level's next free position."""
        yield


def ranges(begin: Array, lengths: Array, step: int = 1) -> Array:
    """Several arithmetic progressions, one after another."""
    joined = np.repeat(begin - (np.cumsum(lengths) - lengths) * step, lengths)
    joined += np.arange(0, len(joined) * step, step)
    return joined


def equal_ranges(parents: Array, length: int) -> Array:
    """The positions of the children, where every parent has `length` of them."""
    return (parents[:, None] * length + np.arange(length if len(parents) else 0)).ravel()
