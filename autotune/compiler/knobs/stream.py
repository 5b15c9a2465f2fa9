"""The knob `stream`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.listing import becomes_innermost, walks_last_level
from autotune.nests.tree import For, Tree

_FARTHEST = 8192


@frozen
class Stream(Knob):
    """Fetches a sparse level's own coordinates and values, this many elements ahead."""

    distance: int

    name = "stream"
    example = 512
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(0 <= self.distance <= _FARTHEST, f"it must be 0 to {_FARTHEST}")

        def marked(loop: For) -> For:
            suits = walks_last_level(loop) and becomes_innermost(loop, cpu.vector_bits)
            return replace(loop, stream=self.distance) if suits else loop

        return walking.with_loops(tree, marked)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if walking.listed_loops(*tree.nests):
            yield (cls(512),)
