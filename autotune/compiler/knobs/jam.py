"""The knob `jam`."""

from __future__ import annotations

from itertools import product

from autotune.compiler.knobs.knob import Options, PlanningContext
from autotune.compiler.knobs.strips import Strip, dense_loops
from autotune.frozen import frozen, replace
from autotune.nests.loop import NestLoop
from autotune.nests.tree import For, Tree, Update

_WIDTHS = (4, 2, 8)


@frozen
class Jam(Strip):
    """Unroll-and-jam: several iterations of a dense loop share the loops inside it."""

    name = "jam"
    example = ("i", 4)

    def mark(self, loop: For) -> For:
        self.require(not loop.tile, "that loop is tiled")
        return replace(loop, jam=self.width)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        """For each nest: the last dense loop of the result that has no lanes, and the last of a sum."""
        for in_result, width in product((True, False), _WIDTHS):
            loops = (
                _last_loop(around, free, update, in_result) for around, free, update in dense_loops(tree)
            )
            yield tuple(cls(loop.name, min(width, loop.extent.sample)) for loop in loops if loop)


def _last_loop(around: list[For], free: list[For], update: Update, in_result: bool) -> NestLoop | None:
    if any(outer.jam for outer in around):
        return None
    has_lanes = None if any(outer.tile for outer in around) else around[-1]
    loops = [outer.loop for outer in free if outer is not has_lanes]
    return next((loop for loop in reversed(loops) if (loop.name in update.target.loops) == in_result), None)
