"""The main diagonal of a matrix, as a second level: each row has one position, and nothing is listed.

It cannot tell a missing entry from a zero, so it serves only as a divisor.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from autotune.language.formats import Format, LevelFormat
from autotune.levels.base import Position
from autotune.levels.dense import Dense
from autotune.levels.packer import Packer
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Const, Expr, Load, Var
from autotune.native.arrays import Array
from autotune.native.routine import Routine

if TYPE_CHECKING:
    from autotune.levels.tensor import Tensor


def diagonal_format(rows: int) -> Format:
    """`rows` is the dimension that the matrix is quickest to walk by."""
    return Format((LevelFormat(rows, "dense"), LevelFormat(1 - rows, "main_diagonal")), part="==")


class MainDiagonal(Dense):
    packs_from_ends = True

    def __init__(self, tensor: Tensor, depth: int) -> None:
        super().__init__(tensor, depth)
        self.size = Const(1)

    def position_count(self, parents: int, stored: int) -> int:
        return parents

    def pack_rows(self, packer: Packer) -> None:
        diagonal = packer.output("values", packer.rows)
        packer.run(spread_diagonal, packer.pos, packer.ends, packer.values, diagonal, packer.rows)

    def unpack(self, arrays: Mapping[str, Array], parents: Array) -> tuple[Array | int, Array, Array]:
        return 1, parents, parents

    def locate(self, parent: Position, coordinate: Expr) -> Position:
        return Position(parent.at)


@Routine
def spread_diagonal(
    code: Builder, pos: Buffer, ends: Buffer, values: Buffer, diagonal: Buffer, rows: Var
) -> None:
    with code.loop("row", 0, rows) as row, code.when(a.less(Load(pos, row), Load(ends, row))):
        code.store(diagonal, row, Load(values, Load(pos, row)))
