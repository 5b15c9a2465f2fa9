"""The consecutive level: every row, in its own order, in slices of `group` rows. It stores nothing."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.levels.base import Position
from autotune.levels.grouped import Grouped
from autotune.levels.packer import Packer
from autotune.loops.arithmetic import add, multiply
from autotune.loops.ir import Expr
from autotune.native.arrays import Array, DType


class Consecutive(Grouped):
    window = 1

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {}

    def pack_rows(self, packer: Packer) -> None:
        pass

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return self.extent, np.arange(self.extent), np.arange(self.extent)

    def row(self, position: Position) -> Expr:
        return add(multiply(position.at, self.group), position.lane)
