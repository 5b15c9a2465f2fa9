"""The unmerged level: a nonunique compressed level whose equal coordinates are visited one by one.

That is right only for a sum over the entries, and saves finding where each run of equal coordinates ends.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from autotune.language import formats
from autotune.language.formats import Format
from autotune.levels.compressed import Compressed
from autotune.levels.packing import Rows
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Load, Var
from autotune.native.arrays import Array, zeros
from autotune.native.routine import Routine

if TYPE_CHECKING:
    from autotune.levels.tensor import Tensor

# Counting visits every column in every band. Past this, sorting the entries is quicker.
_MOST_COUNTERS_FOR_EACH_ENTRY = 64


def tiled_format(dimensions: Sequence[int], rows: int, columns: int) -> Format:
    """Large tiles, each a list of entries with 16-bit coordinates.

    A tile's entries go by column. What the columns index is then read in order, and what the rows index stays
    in the cache from one tile to the next.
    """
    outer, inner = dimensions
    levels = (
        formats.Level(outer, "dense", rows),
        formats.Level(inner, "dense", columns),
        formats.Level(inner, "unmerged", columns, within_block=True, unique=False),
        formats.Level(outer, "singleton", rows, within_block=True),
    )
    return Format(levels, coordinate_width=16)


class Unmerged(Compressed):
    in_bounds = True

    def __init__(self, tensor: Tensor, depth: int) -> None:
        super().__init__(tensor, depth)
        self.repeats = False

    def pack_rows(self, rows: Rows) -> dict[str, Array] | None:
        height, width = self.tensor.levels[3].extent, self.extent
        bands, across = (level.extent for level in self.tensor.levels[:2])
        if bands * across * width > _MOST_COUNTERS_FOR_EACH_ENTRY * len(rows.crd):
            return None
        pos, crd = zeros(bands * across + 1, np.uint64), zeros(2 * len(rows.crd), np.uint16, "The tiles")
        values, cursors = (
            zeros(len(rows.crd), rows.values.dtype, "The tiles"),
            zeros(across * width, np.uint64),
        )
        shape = {"height": height, "width": width}
        _into_tiles(
            rows.pos, rows.crd, rows.values, cursors, pos, crd, values, len(rows.pos) - 1, across, **shape
        )
        return {"pos2": pos, "crd2": crd, "values": values}


@Routine
def _into_tiles(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    cursors: Buffer,
    tile_pos: Buffer,
    tile_crd: Buffer,
    tile_values: Buffer,
    rows: Var,
    across: Var,
    *,
    height: int,
    width: int,
) -> None:
    """Sorts each band of rows by column, by counting."""
    with code.loop("band", 0, a.rounded_up(rows, height)) as band:
        first = code.let("first", a.multiply(band, height))
        last = code.let("last", a.minimum(a.add(first, height), rows))
        with code.loop("column", 0, a.multiply(across, width)) as column:
            code.store(cursors, column, 0)
        with code.loop("p", Load(pos, first), Load(pos, last)) as p:
            code.store(cursors, Load(crd, p), a.add(Load(cursors, Load(crd, p)), 1))
        start = code.declare("start", Load(pos, first))
        with code.loop("tile", 0, across) as tile:
            with code.loop("column", a.multiply(tile, width), a.multiply(a.add(tile, 1), width)) as column:
                count = code.let("count", Load(cursors, column))
                code.store(cursors, column, start)
                code.assign(start, a.add(start, count))
            code.store(tile_pos, a.add(a.multiply(band, across), tile, 1), start)
        with (
            code.loop("row", first, last) as row,
            code.loop("p", Load(pos, row), Load(pos, a.add(row, 1))) as p,
        ):
            own = code.let("column", Load(crd, p))
            at = code.let("at", Load(cursors, own))
            code.store(cursors, own, a.add(at, 1))
            code.store(tile_crd, a.multiply(at, 2), a.binary("%", own, width))
            code.store(tile_crd, a.add(a.multiply(at, 2), 1), a.subtract(row, first))
            code.store(tile_values, at, Load(values, p))
