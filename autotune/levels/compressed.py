"""The compressed level: the children of parent p have the positions from pos[p] up to pos[p + 1]."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from autotune.levels import blocks
from autotune.levels.base import Position, ranges
from autotune.levels.listed import Listed
from autotune.levels.packer import Packer
from autotune.levels.packing import Packing
from autotune.levels.parts import mark_diagonal, part_of_row
from autotune.loops.arithmetic import add, maximum
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Clear, Const, Expr, Load, Var
from autotune.native.arrays import Array, DType

_DIAGONAL = "diagonal1"


class Compressed(Listed):
    @property
    def pos_name(self) -> str:
        return f"pos{self.depth}"

    def array_types(self, position: DType, coordinate: DType) -> dict[str, DType]:
        marks = {_DIAGONAL: position} if self.format.marks_diagonal else {}
        return {self.pos_name: position, **marks, **super().array_types(position, coordinate)}

    def position_count(self, parents: int, stored: int) -> int:
        return stored

    def array_sizes(self, parents: int, positions: int) -> dict[str, int]:
        marks = {_DIAGONAL: parents * 2} if self.format.marks_diagonal else {}
        return {self.pos_name: parents + 1, **marks, **super().array_sizes(parents, positions)}

    def pack(self, packing: Packing) -> None:
        parents = packing.count
        children = np.bincount(self._pack_region(packing), minlength=parents)
        packing.arrays[self.pos_name] = np.concatenate([[0], np.cumsum(children)])

    def pack_rows(self, packer: Packer) -> None:
        if self.format.blocked:
            blocks.pack_rows(packer, *(level.extent for level in self.tensor.levels[2:]))
            return
        packer.keep("pos1", packer.pos, packer.rows + 1)
        packer.keep("crd1", packer.crd, packer.entries)
        packer.keep("values", packer.values, packer.entries)
        if self.format.marks_diagonal:
            marks = packer.output(_DIAGONAL, packer.rows * 2)
            packer.run(mark_diagonal, packer.pos, packer.crd, marks, packer.rows)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        begin, end = (arrays[self.pos_name][parents + side].astype(np.int64) for side in (0, 1))
        positions = ranges(begin, end - begin)
        return end - begin, positions, self._stored_coordinates(arrays, positions)

    @property
    def positions(self) -> Expr:
        return Load(self.pos_buffer, self.parents)

    def children(self, parent: Position) -> tuple[Expr, Expr]:
        if self.tensor.part:
            return part_of_row(self.pos_buffer, self.tensor.buffers[_DIAGONAL], parent.at, self.tensor.part)
        return Load(self.pos_buffer, parent.at), Load(self.pos_buffer, add(parent.at, 1))

    def clear(self, builder: Builder, parents: Expr) -> None:
        """Runs before appending, where some parents may never be visited."""
        builder.emit(Clear(self.pos_buffer, Const(0), add(parents, 1)))

    @contextmanager
    def appending(self, builder: Builder, parent: Expr, next: Var | None) -> Iterator[None]:
        assert next
        yield
        builder.store(self.pos_buffer, add(parent, 1), next)

    def finish(self, builder: Builder, parents: Expr, skipped: bool) -> None:
        """Runs after appending, below the first level. `skipped` says that `clear` was called for."""
        builder.store(self.pos_buffer, 0, 0)
        if skipped:
            reached = builder.declare("reached", 0)
            with builder.loop("parent", 1, add(parents, 1)) as parent:
                builder.assign(reached, maximum(reached, Load(self.pos_buffer, parent)))
                builder.store(self.pos_buffer, parent, reached)

    def finish_root(self, builder: Builder, end: Expr) -> None:
        """Runs after appending to a first level, whose one parent all threads share."""
        builder.store(self.pos_buffer, 1, end)
        builder.store(self.pos_buffer, 0, 0)

    @property
    def pos_buffer(self) -> Buffer:
        return self.tensor.buffers[self.pos_name]
