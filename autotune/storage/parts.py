"""Takes a triangle or the diagonal out of a matrix in compressed rows."""

from __future__ import annotations

from autotune.levels.parts import copy_part, count_part, mark_diagonal
from autotune.native.arrays import Array, empty, zeros


def part_of(pos: Array, crd: Array, values: Array, part: str) -> tuple[Array, Array, Array]:
    """The arrays are checked, sorted, and as a routine takes them."""
    rows, what = len(pos) - 1, "A part of the matrix"
    diagonal, kept_pos = empty((2 * rows,), pos.dtype, what), zeros(rows + 1, pos.dtype, what)
    mark_diagonal(pos, crd, diagonal, rows)
    if (count := count_part(pos, diagonal, kept_pos, rows, part=part)) == len(crd):
        return pos, crd, values
    kept = empty((count,), crd.dtype, what), empty((count,), values.dtype, what)
    copy_part(pos, crd, values, diagonal, *kept, rows, part=part)
    return kept_pos, *kept
