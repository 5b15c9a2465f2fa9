"""The grouped level, the first of sliced ELLPACK: every row once, sorted by length within each window.

A row's position is called its slot. A slice is `group` consecutive slots, and the last slice is padded.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from autotune.levels.base import Level, Position
from autotune.levels.packer import Packer
from autotune.levels.sorting import sort_by_key
from autotune.loops.arithmetic import add, minimum, multiply, rounded_up, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.arrays import Array, DType
from autotune.native.routine import Routine

# Long enough for slices of nearly equal rows, short enough that their outputs stay in the first-level cache.
WINDOW = 1024


class Grouped(Level):
    full = lockstep = True
    seekable = False
    window: ClassVar[int | None] = WINDOW

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"crd0": np.dtype(np.uint32)}

    def position_count(self, parents: int, stored: int) -> int:
        return (self.extent + (self.group - 1)) // self.group * self.group

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {"crd0": self.extent}

    def pack_rows(self, packer: Packer) -> None:
        packer.run(order_by_length, packer.pos, packer.ends, packer.output("crd0", packer.rows), packer.rows)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return self.extent, np.arange(self.extent), arrays["crd0"].astype(np.int64)

    @property
    def positions(self) -> Expr:
        """In code, a position is a slice and a lane, and this counts the slices."""
        return rounded_up(self.size, self.group)

    def row(self, position: Position) -> Expr:
        return Load(self.tensor.buffers["crd0"], add(multiply(position.at, self.group), position.lane))


def row_length(pos: Buffer, ends: Buffer, row: Expr) -> Expr:
    return subtract(Load(ends, row), Load(pos, row))


@Routine
def order_by_length(code: Builder, pos: Buffer, ends: Buffer, order: Buffer, rows: Var) -> None:
    """Within each window, the longest row comes first, and rows of one length keep their order."""
    spare = code.buffer("spare", order.dtype, "local", WINDOW)
    with code.loop("first", 0, rows, step=WINDOW) as first:
        end, longest = code.let("end", minimum(add(first, WINDOW), rows)), code.declare("longest", 0)
        with code.loop("row", first, end) as row:
            code.store(order, row, row)
            code.assign(longest, row_length(pos, ends, row), "max")
        sort_by_key(
            code, order, spare, (first, end), lambda r: subtract(longest, row_length(pos, ends, r)), longest
        )
