"""The dense level: every coordinate has a position, and nothing is stored."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.levels.base import Level, equal_ranges
from autotune.levels.packing import Array, DType, Packing
from autotune.memory import require_memory


class Dense(Level):
    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {}

    def position_count(self, parents: int, stored: int) -> int:
        return parents * self.size

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {}

    def pack(self, packing: Packing) -> None:
        packing.count *= self.size
        require_memory(12 * packing.count, f"A dense level of {packing.count:,} positions")
        packing.position = packing.position * self.size + packing.columns[self.depth]

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        positions = equal_ranges(parents, self.size)
        return self.size, positions, positions % max(1, self.size)
