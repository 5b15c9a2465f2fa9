"""The grouped level, the first of sliced ELLPACK: every row once, sorted by length within each window.

A row's position is called its slot. A slice is `group` consecutive slots, and the last slice is padded.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from autotune.levels.base import Level
from autotune.levels.packing import Array, DType, Packing
from autotune.memory import require_memory

# Long enough for slices of nearly equal rows, short enough that their outputs stay in the first-level cache.
WINDOW = 1024


class Grouped(Level):
    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"crd0": np.dtype(np.uint32)}

    def position_count(self, parents: int, stored: int) -> int:
        return self.size + -self.size % self.spec.group

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {"crd0": self.size}

    def pack(self, packing: Packing) -> None:
        require_memory(48 * self.size, f"Grouping {self.size:,} rows")
        lengths = np.bincount(packing.columns[0], minlength=self.size)
        slots = np.arange(self.size)
        row_in_slot = np.lexsort((-lengths, slots // WINDOW))
        slot_of_row = np.empty_like(slots)
        slot_of_row[row_in_slot] = slots
        packing.arrays["crd0"] = row_in_slot
        packing.position, packing.count = np.repeat(slot_of_row, lengths), self.position_count(1, 0)
        packing.rising = False

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return self.size, np.arange(self.size), arrays["crd0"].astype(np.int64)
