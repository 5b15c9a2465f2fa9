"""The grouped level, the first of sliced ELLPACK: every row once, sorted by length within each window.

A row's position is called its slot. A slice is `group` consecutive slots, and the last slice is padded.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from autotune.levels.base import Level, Position
from autotune.levels.packing import Packing
from autotune.loops.arithmetic import add, multiply, rounded_up
from autotune.loops.ir import Expr, Load
from autotune.memory import require_memory
from autotune.native.arrays import Array, DType

# Long enough for slices of nearly equal rows, short enough that their outputs stay in the first-level cache.
WINDOW = 1024


def rows_by_length(lengths: Array) -> Array:
    """The row in each slot: within each window, the longest first, and rows of one length in their order."""
    longest = int(lengths.max(initial=0))
    # NumPy sorts keys of up to 16 bits by radix. The padding sorts last.
    keys = np.full(len(lengths) + -len(lengths) % WINDOW, longest, np.min_scalar_type(longest))
    keys[: len(lengths)] = longest - lengths
    order = np.argsort(keys.reshape(-1, WINDOW), axis=1, kind="stable")
    order += np.arange(0, len(keys), WINDOW)[:, None]
    return order.ravel()[: len(lengths)]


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

    def pack(self, packing: Packing) -> None:
        require_memory(48 * self.extent, f"Grouping {self.extent:,} rows")
        lengths = np.bincount(packing.columns[0], minlength=self.extent)
        slots, row_in_slot = np.arange(self.extent), self.row_order(lengths, packing.columns[1])
        slot_of_row = np.empty_like(slots)
        slot_of_row[row_in_slot] = slots
        packing.arrays["crd0"] = row_in_slot
        packing.position, packing.count = np.repeat(slot_of_row, lengths), self.position_count(1, 0)
        packing.rising = False

    def row_order(self, lengths: Array, columns: Array) -> Array:
        """The row in each slot, given the rows' lengths and all their entries' columns."""
        return rows_by_length(lengths)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return self.extent, np.arange(self.extent), arrays["crd0"].astype(np.int64)

    @property
    def positions(self) -> Expr:
        """In code, a position is a slice and a lane, and this counts the slices."""
        return rounded_up(self.size, self.group)

    def row(self, position: Position) -> Expr:
        return Load(self.tensor.buffers["crd0"], add(multiply(position.at, self.group), position.lane))
