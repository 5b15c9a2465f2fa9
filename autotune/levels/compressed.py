"""The compressed level: the children of parent p have the positions from pos[p] up to pos[p + 1]."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.levels.base import ranges
from autotune.levels.listed import Listed
from autotune.levels.packing import Array, DType, Packing


class Compressed(Listed):
    @property
    def pos(self) -> str:
        return f"pos{self.depth}"

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {self.pos: position, **super().array_types(position, coordinate)}

    def position_count(self, parents: int, stored: int) -> int:
        return stored

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {self.pos: parents + 1, **super().array_sizes(parents, positions)}

    def pack(self, packing: Packing) -> None:
        parents = packing.count
        children = np.bincount(self._pack_region(packing), minlength=parents)
        packing.arrays[self.pos] = np.concatenate([[0], np.cumsum(children)])

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        begin, end = (arrays[self.pos][parents + side].astype(np.int64) for side in (0, 1))
        positions = ranges(begin, end - begin)
        return end - begin, positions, self._stored_coordinates(arrays, positions)
