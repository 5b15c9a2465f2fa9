"""A format at one shape: its levels, and the types and sizes of their arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from autotune import forks
from autotune.frozen import cached_property
from autotune.language.formats import Format
from autotune.native.arrays import DType

if TYPE_CHECKING:
    from autotune.levels.base import Level


@dataclass(frozen=True, eq=False)
class Layout:
    format: Format
    shape: tuple[int, ...]

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        # A matrix that is used as it comes needs no levels, which take long to import.
        with forks.importing():
            from autotune.levels.tensor import Tensor
            from autotune.loops.ir import Const

        return Tensor("", self.format, tuple(map(Const, self.shape)), {}).levels

    @cached_property
    def index_types(self) -> Mapping[str, DType]:
        """The position and coordinate arrays, outermost first. All are unsigned."""
        largest = max((level.extent for level in self.levels if not level.spec.dense), default=0)
        position = np.dtype(f"uint{self.format.position_width or 32}")
        coordinate = np.dtype(f"uint{self.format.coordinate_width or (32 if largest < 2**31 else 64)}")
        return {
            name: type
            for level in self.levels
            for name, type in level.array_types(position, coordinate).items()
        }

    def array_sizes(self, stored: Mapping[int, int]) -> dict[str, int]:
        """The length of every array. `stored` counts, by depth, the positions that the data decides."""
        sizes: dict[str, int] = {}
        parents = 1
        for level in self.levels:
            positions = level.position_count(parents, stored.get(level.depth, 0))
            sizes |= level.array_sizes(parents, positions)
            parents = positions
        return {**sizes, "values": parents}


@lru_cache(maxsize=1024)
def layout_of(format: Format, shape: tuple[int, ...]) -> Layout:
    return Layout(format, shape)


def coordinate_array(format: Format, depth: int) -> tuple[str, int, int]:
    """The array of a level's coordinates, their stride in it, and the offset of the first."""
    shared = format.interleaved(depth)
    return f"crd{shared.start}", len(shared), depth - shared.start


def least_fill(height: int) -> int:
    """An aligned step pays once over half its rows have an entry in it."""
    return height // 2 + 1
