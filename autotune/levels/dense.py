"""The dense level: every coordinate has a position, and nothing is stored."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.levels.base import Level, Position, equal_ranges
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import add, multiply
from autotune.loops.ir import Expr
from autotune.memory import require_memory
from autotune.native.arrays import Array, DType


class Dense(Level):
    full = True

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {}

    def position_count(self, parents: int, stored: int) -> int:
        return parents * self.extent

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {}

    def pack(self, packing: Packing) -> None:
        packing.count *= self.extent
        require_memory(12 * packing.count, f"A dense level of {packing.count:,} positions")
        packing.position = packing.position * self.extent + packing.columns[self.depth]

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        positions = equal_ranges(parents, self.extent)
        return self.extent, positions, positions % max(1, self.extent)

    @property
    def positions(self) -> Expr:
        return multiply(self.parents, self.size)

    def locate(self, parent: Position, coordinate: Expr) -> Position:
        return Position(add(multiply(parent.at, self.size), coordinate))
