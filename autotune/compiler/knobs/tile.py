"""The knob `tile`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Options, Situation, vector_bits
from autotune.compiler.knobs.strips import Strip, dense_loops, is_dense_product
from autotune.nests.tree import For, Tree, Update


@dataclass(frozen=True)
class Tile(Strip):
    """Keeps a strip of the output in vector registers while the reductions around it run."""

    name = "tile"
    example = ("j", 32)

    def mark(self, loop: For) -> For:
        return replace(loop, tile=self.width, jam=0)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        for vectors in (None, 16, 8, 4, 2, 1):
            yield tuple({tile.loop: tile for tile in cls._innermost(tree, situation.cpu, vectors)}.values())

    @classmethod
    def _innermost(cls, tree: Tree, cpu: Cpu, vectors: int | None) -> Iterator[Tile]:
        """For each innermost parallel loop under a reduction. By default it fills half the registers."""
        for around, free, update in dense_loops(tree):
            reduced = [outer.loop.name not in update.target.loops for outer in around[-2:]]
            if free[-1] is around[-1] and reduced == [True, False] and not any(o.tile for o in around):
                loop, lanes = around[-1].loop, max(1, vector_bits(tree, cpu) // 8 // update.type.size)
                widest = lanes * (vectors or _guessed_vectors(free, update, lanes, cpu))
                # Equal strips, so that the last one is not a sliver.
                width = math.ceil(loop.extent.sample / math.ceil(loop.extent.sample / widest) / lanes) * lanes
                yield cls(loop.name, min(loop.extent.sample, width))


def _guessed_vectors(free: list[For], update: Update, lanes: int, cpu: Cpu) -> int:
    """Each row of a block, or of a dense product, needs the strip's registers again."""
    if rows := max((outer.loop.extent.sample for outer in free[:-1] if outer.loop.blocks), default=0):
        whole = math.ceil(free[-1].loop.extent.sample / lanes)
        fits = whole * rows <= 3 * cpu.vector_registers // 4
        return whole if fits else max(1, cpu.vector_registers // 2 // rows)
    return cpu.vector_registers // (8 if is_dense_product(update) else 2)
