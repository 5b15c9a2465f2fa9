"""Takes a triangle or the diagonal out of a matrix in compressed rows."""

from __future__ import annotations

from autotune.levels.packer import NumPyPacker
from autotune.levels.parts import bound_part, copy_rows
from autotune.native.arrays import empty, zeros

_WHAT = "A part of the matrix"


def keep_part(packer: NumPyPacker, part: str, copy: bool) -> None:
    """Without `copy`, the other entries stay between the packer's rows."""
    pos, crd, values, rows = packer.pos, packer.crd, packer.values, packer.rows
    begins, ends = (empty((rows,), pos.dtype, _WHAT) for _ in range(2))
    packer.entries = bound_part(pos, crd, begins, ends, rows, part=part)
    if not copy:
        packer.pos, packer.ends = begins, ends
    elif packer.entries < len(crd):
        packer.pos = zeros(rows + 1, pos.dtype, _WHAT)
        packer.ends = packer.pos[1:]
        packer.crd, packer.values = (empty((packer.entries,), old.dtype, _WHAT) for old in (crd, values))
        copy_rows(begins, ends, crd, values, packer.pos, packer.crd, packer.values, rows)
