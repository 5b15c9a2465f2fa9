"""The knob `jam`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Option, Options, Situation, vector_bits
from autotune.compiler.knobs.strips import Strip, dense_loops, is_dense_product, rows_in_registers
from autotune.nests.tree import For, Tree, Update

_WIDTHS = (2, 4)


@dataclass(frozen=True)
class Jam(Strip):
    """Unroll-and-jam: several iterations of a dense loop share the loops inside it."""

    name = "jam"
    example = ("i", 4)

    def mark(self, loop: For) -> For:
        self.require(not loop.tile, "that loop is tiled")
        return replace(loop, jam=self.width)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        for width in (0, *_WIDTHS):
            jams = (cls._for_nest(*loops, width, tree, situation.cpu) for loops in dense_loops(tree))
            yield tuple({jam.loop: jam for jam in jams if jam and jam.width > 1}.values())

    @classmethod
    def is_priced(cls, option: Option) -> bool:
        """The model underrates the wider jams of dense products, so those guesses stand."""
        return all(jam.width <= max(_WIDTHS) for jam in option if isinstance(jam, Jam))

    @classmethod
    def _for_nest(
        cls, around: list[For], free: list[For], update: Update, width: int, tree: Tree, cpu: Cpu
    ) -> Jam | None:
        """It is the rows of a block, whole if their sums stay in registers; or else the last dense loop."""
        tiled, kept = next((outer for outer in around if outer.tile), None), update.target.loops
        across = free[-1] if free[-1] is around[-1] and not tiled else None
        loops = [outer.loop for outer in free if outer is not across]
        if not loops or any(outer.jam for outer in around):
            return None
        block_rows = [loop for loop in loops if loop.blocks and loop.name in kept]
        in_memory = across is not None and across.loop.name in kept
        if block_rows:
            return cls(block_rows[-1].name, (width or 2) if in_memory else block_rows[-1].extent.sample)
        # Sums in registers share loads across rows. Sums in memory share stores across the reduction.
        rows = [loop for loop in loops if (loop.name in kept) != in_memory]
        if width or not (rows and is_dense_product(update)):
            return cls(loops[-1].name, width)
        if tiled:
            vectors = math.ceil(8 * update.type.size * tiled.tile / vector_bits(tree, cpu))
        else:
            vectors = 1 if in_memory else 2
        fitting = rows_in_registers(cpu.vector_registers, vectors)
        return cls(rows[-1].name, min(rows[-1].extent.sample, fitting))
