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
from autotune.levels.packer import Packer
from autotune.levels.sorting import counts_to_starts, next_in, sort_by_key
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import Buffer, Clear, Const, Expr, Load, Var
from autotune.native.routine import Routine

if TYPE_CHECKING:
    from autotune.levels.tensor import Tensor

# Counting visits every column. Past this, sorting a band's entries is quicker.
_MOST_COUNTERS_FOR_EACH_ENTRY = 64


def tiled_format(dimensions: Sequence[int], rows: int, columns: int) -> Format:
    """Large tiles, each a list of entries with 16-bit coordinates.

    A tile's entries go by column. What the columns index is then read in order, and what the rows index stays
    in the cache from one tile to the next.
    """
    outer, inner = dimensions
    levels = (
        formats.LevelFormat(outer, "dense", rows),
        formats.LevelFormat(inner, "dense", columns),
        formats.LevelFormat(inner, "unmerged", columns, within_block=True, unique=False),
        formats.LevelFormat(outer, "singleton", rows, within_block=True),
    )
    return Format(levels, coordinate_width=16)


class Unmerged(Compressed):
    in_bounds = True

    def __init__(self, tensor: Tensor, depth: int) -> None:
        super().__init__(tensor, depth)
        self.repeats = False

    def pack_rows(self, packer: Packer) -> None:
        bands, across, width, height = (level.extent for level in self.tensor.levels)
        lengths = {"pos2": bands * across + 1, "crd2": packer.entries * 2, "values": packer.entries}
        outputs = (packer.output(name, length) for name, length in lengths.items())
        cursors = packer.scratch(across * width, np.uint32)
        few = across * width // _MOST_COUNTERS_FOR_EACH_ENTRY
        for_sorting = (packer.scratch(few, np.uint64) for _ in range(2))
        arrays = (packer.pos, packer.crd, packer.values, cursors, *for_sorting, *outputs)
        packer.run(into_tiles, *arrays, packer.rows, across, few, height=height, width=width)


@Routine
def into_tiles(
    code: Builder,
    pos: Buffer,
    crd: Buffer,
    values: Buffer,
    cursors: Buffer,
    columns: Buffer,
    spare: Buffer,
    tile_pos: Buffer,
    tile_crd: Buffer,
    tile_values: Buffer,
    rows: Var,
    across: Var,
    few: Var,
    *,
    height: int,
    width: int,
) -> None:
    """In each band of rows, it finds where each column's entries start, and then moves the entries there."""

    def by_counting(band: Expr, begin: Expr, end: Expr) -> None:
        code.emit(Clear(cursors, Const(0), a.multiply(across, width)))
        with code.loop("p", begin, end) as p:
            next_in(code, cursors, code.let("column", Load(crd, p)))
        start = code.declare("start", begin)
        with code.loop("tile", 0, across) as tile:
            left = a.multiply(tile, width)
            counts_to_starts(code, cursors, (left, a.add(left, width)), start)
            code.store(tile_pos, a.add(a.multiply(band, across), tile, 1), start)

    def by_sorting(band: Expr, begin: Expr, end: Expr) -> None:
        count = code.let("count", a.subtract(end, begin))
        with code.loop("n", 0, count) as n:
            code.store(columns, n, Load(crd, a.add(begin, n)))
        sort_by_key(code, columns, spare, (Const(0), count), lambda column: column, a.multiply(across, width))
        # Backward, so that a column's first place is the one that stays.
        left = code.declare("left", count)
        with code.loop("back", 0, across) as back:
            tile = code.let("tile", a.subtract(a.subtract(across, back), 1))
            code.store(tile_pos, a.add(a.multiply(band, across), tile, 1), a.add(begin, left))
            previous = Load(columns, a.subtract(left, 1))
            with code.repeat_while(a.all_of(a.less(0, left), a.at_most(a.multiply(tile, width), previous))):
                code.assign(left, a.subtract(left, 1))
                code.store(cursors, Load(columns, left), a.add(begin, left))

    with code.loop("band", 0, a.rounded_up(rows, height)) as band:
        first = code.let("first", a.multiply(band, height))
        last = code.let("last", a.minimum(a.add(first, height), rows))
        begin, end = code.let("begin", Load(pos, first)), code.let("end", Load(pos, last))
        with code.when(a.less(few, a.subtract(end, begin))):
            by_counting(band, begin, end)
        with code.otherwise():
            by_sorting(band, begin, end)
        with (
            code.loop("row", first, last) as row,
            code.loop("p", Load(pos, row), Load(pos, a.add(row, 1))) as p,
        ):
            column = code.let("column", Load(crd, p))
            at = next_in(code, cursors, column)
            code.store(tile_crd, a.multiply(at, 2), a.binary("%", column, width))
            code.store(tile_crd, a.add(a.multiply(at, 2), 1), a.subtract(row, first))
            code.store(tile_values, at, Load(values, p))
