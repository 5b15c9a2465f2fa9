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
from autotune.levels.grouped import row_length
from autotune.levels.listed import Stretch
from autotune.levels.packer import Packer
from autotune.loops.arithmetic import add, divide, less, multiply, rounded_up, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Buffer, Expr, Load, Var
from autotune.native.arrays import Array, DType
from autotune.native.routine import Routine


def sliced_format(dimensions: Sequence[int], height: int, rows: str = "grouped") -> Format:
    outer, inner = dimensions
    return Format(
        (formats.LevelFormat(outer, rows, group=height), formats.LevelFormat(inner, "sliced", group=height))
    )


class Sliced(Compressed):
    """The rows of a slice step together, so that all have the same loop bounds and can share a vector."""

    has_gaps = True
    compact = seekable = False

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        return {"pos1": position, "end1": np.dtype(np.uint32), "crd1": coordinate}

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        return {"pos1": parents // self.group + 1, "end1": parents, "crd1": positions}

    def pack_rows(self, packer: Packer) -> None:
        height, rows, order = self.group, packer.rows, packer.arrays["crd0"]
        slices = (rows + (height - 1)) // height
        steps, ends = packer.output("pos1", slices + 1), packer.output("end1", slices * height)
        positions = packer.run(count_steps, packer.pos, packer.ends, order, steps, slices, height) * height
        sliced = packer.output("crd1", positions), packer.output("values", positions)
        source = packer.pos, packer.ends, packer.crd, packer.values
        packer.run(spread_rows, *source, order, steps, ends, *sliced, rows, height=height)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        height = self.group
        first_step = arrays["pos1"][parents // height].astype(np.int64)
        lengths = arrays["end1"][parents] - first_step
        positions = ranges(first_step * height + parents % height, lengths, height)
        return lengths, positions, self._stored_coordinates(arrays, positions)

    def coordinate(self, at: Expr, parent: Position) -> Expr:
        return super().coordinate(self.child(at, parent).at, parent)

    def stretches(self, builder: Builder, parent: Position, begin: Expr, end: Expr) -> Iterator[Stretch]:
        """The steps up to the end of the last row, which is the shortest, need no mask."""
        if self.group > 1:
            last_slot = add(multiply(parent.at, self.group), self.group - 1)
            middle = builder.let(f"{self.tensor.name}.padded", Load(self.tensor.buffers["end1"], last_slot))
            yield Stretch(
                begin,
                middle,
                lambda at: self.coordinate(at, parent),
                lambda at: Position(self.child(at, parent).at),
            )
            begin = middle
        yield from super().stretches(builder, parent, begin, end)

    def child(self, at: Expr, parent: Position) -> Position:
        slot = add(multiply(parent.at, self.group), parent.lane)
        is_entry = TRUE if self.group == 1 else less(at, Load(self.tensor.buffers["end1"], slot))
        return Position(add(multiply(at, self.group), parent.lane), is_entry=is_entry)


@Routine
def count_steps(
    code: Builder, pos: Buffer, ends: Buffer, order: Buffer, steps: Buffer, slices: Var, height: Var
) -> Expr:
    """A slice takes as many as its first row, which is its longest, has entries."""
    total = code.declare("total", 0)
    with code.loop("slice", 0, slices) as slice:
        code.assign(total, add(total, row_length(pos, ends, Load(order, multiply(slice, height)))))
        code.store(steps, add(slice, 1), total)
    return total


@Routine
def spread_rows(
    code: Builder,
    pos: Buffer,
    ends: Buffer,
    crd: Buffer,
    values: Buffer,
    order: Buffer,
    steps: Buffer,
    sliced_ends: Buffer,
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
            row, lane = code.let("row", Load(order, slot)), subtract(slot, multiply(slice, height))
            with code.loop("p", Load(pos, row), Load(ends, row)) as p:
                code.store(sliced_crd, add(multiply(step, height), lane), Load(crd, p))
                code.store(sliced_values, add(multiply(step, height), lane), Load(values, p))
                code.assign(step, add(step, 1))
        code.store(sliced_ends, slot, step)
