"""The knob `prefetch`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.listing import listing, walks_last_level
from autotune.nests.tree import For, Tree

_FARTHEST = 1024


@frozen
class Prefetch(Knob):
    """Fetches this many entries ahead: the dense rows of a sparse loop, or an index array's sparse ones."""

    distance: int

    name = "prefetch"
    example = 8
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(0 <= self.distance <= _FARTHEST, f"it must be 0 to {_FARTHEST}")
        return walking.with_loops(tree, self._marked)

    def _marked(self, loop: For) -> For:
        if loop.lookup:
            rows = (e.levels[0] for e in loop.reads if e.listed_loops and not e.is_index_array)
            return replace(loop, prefetch=self.distance) if loop.loop.index in rows else loop
        if not walks_last_level(loop):
            return loop
        others = set(walking.elements(loop)) - listing(loop)
        picks = any(loop.loop.name in element.loops for element in others)
        return replace(loop, prefetch=self.distance) if picks else loop

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if walking.listed_loops(*tree.nests):
            yield from ((cls(distance),) for distance in (16, 6, 64))
