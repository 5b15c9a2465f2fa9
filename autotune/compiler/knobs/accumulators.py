"""The knob `accumulators`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.listing import becomes_innermost, walks_last_level
from autotune.nests.tree import For, Tree

_MOST = 16


@frozen
class Accumulators(Knob):
    """Unrolls the innermost sparse loops, so that successive entries add to different sums."""

    count: int

    name = "accumulators"
    example = 2
    unset = 1

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(1 <= self.count <= _MOST, f"it must be 1 to {_MOST}")

        def marked(loop: For) -> For:
            suits = walks_last_level(loop) and becomes_innermost(loop, cpu.vector_bits)
            return replace(loop, accumulators=self.count) if suits else loop

        return walking.with_loops(tree, marked)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if walking.listed_loops(*tree.nests):
            yield from ((cls(count),) for count in (4, 2))
