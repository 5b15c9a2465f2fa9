"""The sliced level, the second of sliced ELLPACK, which a matrix may be re-stored as.

It stores the first entry of each row in a slice, then the second, and so on to the longest. One entry for
each row is a step: `pos1` has each slice's first step, and `end1` the step at which each slot's own entries
end. With a height of 1, the format is CSR with its rows reordered.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.language import Format, formats
from autotune.levels.base import Position, ranges
from autotune.levels.compressed import Compressed
from autotune.levels.packing import Array, DType, Packing, starts_of_runs
from autotune.loops.arithmetic import add, less, multiply
from autotune.loops.ir import TRUE, Expr, Load
from autotune.memory import require_memory


def sliced_format(dimensions: Sequence[int], height: int) -> Format:
    outer, inner = dimensions
    return Format(
        (formats.Level(outer, "grouped", group=height), formats.Level(inner, "sliced", group=height))
    )


class Sliced(Compressed):
    """The rows of a slice step together, so that all have the same loop bounds and can share a vector."""

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"pos1": position, "end1": np.dtype(np.uint32), "crd1": coordinate}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {"pos1": parents // self.group + 1, "end1": parents, "crd1": positions}

    def pack(self, packing: Packing) -> None:
        height, entries = self.group, len(packing.position)
        firsts = np.flatnonzero(starts_of_runs([packing.position], entries))
        slots, lengths = packing.position[firsts], np.diff(firsts, append=entries)
        slot_lengths = np.zeros(packing.count, np.int64)
        slot_lengths[slots] = lengths
        # The first row of a slice is its longest.
        steps = np.concatenate([[0], np.cumsum(slot_lengths[::height])])
        packing.position = ranges(steps[slots // height] * height + slots % height, lengths, height)
        packing.count = int(steps[-1]) * height
        require_memory(24 * packing.count, "The sliced matrix")
        coordinates = np.zeros(packing.count, packing.columns[1].dtype)
        coordinates[packing.position] = packing.columns[1]
        ends = np.repeat(steps[:-1], height) + slot_lengths
        packing.arrays |= {"pos1": steps, "end1": ends, "crd1": coordinates}

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        height = self.group
        first_step = arrays["pos1"][parents // height].astype(np.int64)
        lengths = arrays["end1"][parents] - first_step
        positions = ranges(first_step * height + parents % height, lengths, height)
        return lengths, positions, self._stored_coordinates(arrays, positions)

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return super().coordinate(self.child(at, parent).at, parent)

    def child(self, at: Expr, parent: Position) -> Position:
        slot = add(multiply(parent.at, self.group), parent.lane)
        is_entry = TRUE if self.group == 1 else less(at, Load(self.tensor.buffers["end1"], slot))
        return Position(add(multiply(at, self.group), parent.lane), is_entry=is_entry)
