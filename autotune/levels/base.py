"""What every kind of level provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from autotune.levels.packing import Array, DType, Packing

if TYPE_CHECKING:
    from autotune.levels.layout import Layout


class Level(ABC):
    """One level of a tensor. Each position of the level above has children here, with coordinates."""

    keeps_zeros: ClassVar[bool] = True
    """Whether an explicit zero is packed like any other entry."""

    def __init__(self, layout: Layout, depth: int) -> None:
        self.layout, self.depth = layout, depth
        self.spec = layout.format.levels[depth]
        self.size = self.spec.size(layout.shape)
        """How many different coordinates it can have."""

    @abstractmethod
    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        """Its arrays by name, given the format's types for positions and coordinates."""

    @abstractmethod
    def position_count(self, parents: int, stored: int) -> int:
        """Its positions under so many parents. `stored` is their number where the data decides it."""

    @abstractmethod
    def array_sizes(self, parents: int, positions: int) -> dict[str, int]: ...

    @abstractmethod
    def pack(self, packing: Packing) -> None:
        """Fills its arrays, and moves each entry from its parent's position to its own."""

    @abstractmethod
    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        """How many children each parent has, then the positions and the coordinates of all of them."""


def ranges(begin: Array, lengths: Array, step: int = 1) -> Array:
    """Several arithmetic progressions, one after another."""
    joined = np.repeat(begin - (np.cumsum(lengths) - lengths) * step, lengths)
    joined += np.arange(0, len(joined) * step, step)
    return joined


def equal_ranges(parents: Array, length: int) -> Array:
    """The positions of the children, where every parent has `length` of them."""
    return (parents[:, None] * length + np.arange(length if len(parents) else 0)).ravel()
