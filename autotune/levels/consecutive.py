"""The consecutive level: every row, in its own order, in slices of `group` rows. It stores nothing."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from autotune.language.formats import Format, LevelFormat
from autotune.levels.base import Position
from autotune.levels.grouped import Grouped
from autotune.levels.packer import Packer
from autotune.loops.arithmetic import add, minimum, multiply, subtract
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Expr, Load, Var
from autotune.native.arrays import Array, DType


def consecutive_format(dimensions: Sequence[int], kind: str, height: int) -> Format:
    """`kind` is that of the second level."""
    outer, inner = dimensions
    return Format((LevelFormat(outer, "consecutive", group=height), LevelFormat(inner, kind, group=height)))


@contextmanager
def entries_of_slice(
    code: Builder, pos: Buffer, rows: Var, slice: Expr, height: int
) -> Iterator[tuple[Var, Var]]:
    """Loops over the lanes of a slice, and over the positions of each lane's row."""
    with code.loop("lane", 0, minimum(height, subtract(rows, multiply(slice, height)))) as lane:
        row = add(multiply(slice, height), lane)
        with code.loop("p", Load(pos, row), Load(pos, add(row, 1))) as p:
            yield lane, p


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
