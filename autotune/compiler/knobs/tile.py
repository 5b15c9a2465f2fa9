"""The knob `tile`."""

from __future__ import annotations

import math
from collections.abc import Iterator

from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import Options, PlanningContext, vector_bits
from autotune.compiler.knobs.strips import Strip, dense_loops, is_dense_product, rows_in_registers
from autotune.frozen import frozen, replace
from autotune.nests.loop import NestLoop
from autotune.nests.tree import For, Tree, Update


@frozen
class Tile(Strip):
    """Keeps a strip of the output in vector registers while the reductions around it run."""

    name = "tile"
    example = ("j", 32)

    def mark(self, loop: For) -> For:
        return replace(loop, tile=self.width, jam=0)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """Strips of so many vectors, alone and with as many rows as then fit in the registers."""
        strips = list(_innermost_under_a_reduction(tree))
        lanes = vector_bits(tree, context.cpu) // 8
        registers = context.cpu.vector_registers
        for vectors in (registers // 2, registers // 4, registers // 8, registers // 16):
            tiles = [
                cls.in_equal_strips(free[-1].loop, vectors, lanes // update.type.size)
                for free, update in strips
            ]
            yield tuple(tiles)
            jams = [
                _jam_for(free, update, math.ceil(tile.width * update.type.size / lanes), registers)
                for tile, (free, update) in zip(tiles, strips)
            ]
            yield (*tiles, *filter(None, jams))

    @classmethod
    def in_equal_strips(cls, loop: NestLoop, vectors: int, lanes: int) -> Tile:
        """So that the last one is not a sliver."""
        extent, lanes = loop.extent.sample, max(1, lanes)
        width = math.ceil(extent / math.ceil(extent / (vectors * lanes)) / lanes) * lanes
        return cls(loop.name, min(extent, width))


def _innermost_under_a_reduction(tree: Tree) -> Iterator[tuple[list[For], Update]]:
    """The nests whose last loop is such a parallel one, with their loops that could still run in strips."""
    for around, free, update in dense_loops(tree):
        reduced = [outer.loop.name not in update.target.loops for outer in around[-2:]]
        if free[-1] is around[-1] and reduced == [True, False] and not any(outer.tile for outer in around):
            yield free, update


def _jam_for(free: list[For], update: Update, vectors: int, registers: int) -> Jam | None:
    """The rows of a block, or of a dense product, share the loads of the strip."""
    rows = [outer.loop for outer in free[:-1] if outer.loop.name in update.target.loops]
    if rows and rows[-1].blocks:
        return Jam(rows[-1].name, rows[-1].extent.sample)
    count = min(rows[-1].extent.sample, rows_in_registers(registers, vectors)) if rows else 0
    return Jam(rows[-1].name, count) if count > 1 and is_dense_product(update) else None
