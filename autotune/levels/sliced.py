"""The sliced level, the second of sliced ELLPACK, which a matrix may be re-stored as.

It stores the first entry of each row in a slice, then the second, and so on to the longest. One entry for
each row is a step: `pos1` has each slice's first step, and `end1` the step at which each slot's own entries
end. With a height of 1, the format is CSR with its rows reordered.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from autotune.language import formats
from autotune.language.formats import Format
from autotune.levels.base import Position, ranges
from autotune.levels.compressed import Compressed
from autotune.levels.grouped import Grouped
from autotune.levels.listed import Stretch
from autotune.levels.packing import Packing, Rows, starts_of_runs
from autotune.loops.arithmetic import add, divide, less, multiply, rounded_up, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Buffer, Expr, Load, Var
from autotune.memory import require_memory
from autotune.native.arrays import Array, DType, as_indices, zeros
from autotune.native.routine import Routine


def sliced_format(dimensions: Sequence[int], height: int, rows: str = "grouped") -> Format:
    outer, inner = dimensions
    return Format((formats.Level(outer, rows, group=height), formats.Level(inner, "sliced", group=height)))


class Sliced(Compressed):
    """The rows of a slice step together, so that all have the same loop bounds and can share a vector."""

    has_gaps = True
    compact = seekable = False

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
        steps = self._steps(slot_lengths[::height])
        packing.position = ranges(steps[slots // height] * height + slots % height, lengths, height)
        packing.count = int(steps[-1]) * height
        require_memory(24 * packing.count, "The sliced matrix")
        coordinates = np.zeros(packing.count, packing.columns[1].dtype)
        coordinates[packing.position] = packing.columns[1]
        ends = np.repeat(steps[:-1], height) + slot_lengths
        packing.arrays |= {"pos1": steps, "end1": ends, "crd1": coordinates}

    def pack_rows(self, rows: Rows) -> dict[str, Array] | None:
        height, lengths = self.group, np.diff(rows.pos)
        above = self.tensor.levels[0]
        assert isinstance(above, Grouped)
        row_in_slot = as_indices(above.row_order(lengths, rows.crd))
        steps = as_indices(self._steps(lengths[row_in_slot[::height]]))
        ends = zeros((len(steps) - 1) * height, rows.types["end1"])
        crd, values = (
            zeros(int(steps[-1]) * height, type, "The sliced matrix")
            for type in (rows.types["crd1"], rows.values.dtype)
        )
        _spread(
            rows.pos,
            rows.crd,
            rows.values,
            row_in_slot,
            steps,
            ends,
            crd,
            values,
            len(lengths),
            height=height,
        )
        return {"crd0": row_in_slot, "pos1": steps, "end1": ends, "crd1": crd, "values": values}

    @staticmethod
    def _steps(first_rows: Array) -> Array:
        """`pos1`, from the length of each slice's first row, which is its longest."""
        return np.concatenate([[0], np.cumsum(first_rows, dtype=np.int64)])

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        height = self.group
        first_step = arrays["pos1"][parents // height].astype(np.int64)
        lengths = arrays["end1"][parents] - first_step
        positions = ranges(first_step * height + parents % height, lengths, height)
        return lengths, positions, self._stored_coordinates(arrays, positions)

    def typical_position(self, array: str, index: Array | int, lengths: Array) -> Array:
        return (index // self.group + 1 if array == "end1" else index) * lengths

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return super().coordinate(self.child(at, parent).at, parent)

    def stretches(self, builder: Builder, parent: Position, begin: Expr, end: Expr) -> Iterator[Stretch]:
        """The steps up to the end of the last row, which is the shortest, need no mask."""
        if self.group > 1:
            last_slot = add(multiply(parent.at, self.group), self.group - 1)
            middle = builder.let(f"{self.tensor.name}.padded", Load(self.tensor.buffers["end1"], last_slot))
            yield Stretch(begin, middle, lambda at: self.coordinate(at, parent), is_full=True)
            begin = middle
        yield from super().stretches(builder, parent, begin, end)

    def child(self, at: Expr, parent: Position) -> Position:
        slot = add(multiply(parent.at, self.group), parent.lane)
        is_entry = TRUE if self.group == 1 else less(at, Load(self.tensor.buffers["end1"], slot))
        return Position(add(multiply(at, self.group), parent.lane), is_entry=is_entry)


@Routine
def _spread(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    row_in_slot: Buffer,
    steps: Buffer,
    ends: Buffer,
    sliced_crd: Buffer,
    sliced_values: Buffer,
    rows: Var,
    *,
    height: int,
) -> None:
    """Copies each row into its lane of its slice."""
    with code.loop("slot", 0, multiply(rounded_up(rows, height), height)) as slot:
        slice = code.let("slice", divide(slot, height))
        step = code.declare("step", Load(steps, slice))
        with code.when(less(slot, rows)):
            row, lane = code.let("row", Load(row_in_slot, slot)), subtract(slot, multiply(slice, height))
            with code.loop("p", Load(pos, row), Load(pos, add(row, 1))) as p:
                code.store(sliced_crd, add(multiply(step, height), lane), Load(crd, p))
                code.store(sliced_values, add(multiply(step, height), lane), Load(values, p))
                code.assign(step, add(step, 1))
        code.store(ends, slot, step)
