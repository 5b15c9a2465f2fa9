"""The knob `prefetch`."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation, Step
from autotune.compiler.passes.prefetch import prefetch_rows
from autotune.loops.ir import Body
from autotune.nests import walking
from autotune.nests.tree import Tree

_FARTHEST = 1024


@dataclass(frozen=True)
class Prefetch(Knob):
    """Fetches the dense rows that a sparse loop will read, this many entries ahead."""

    distance: int

    name = "prefetch"
    example = 8
    unset = 0
    step = Step.ROWS_AHEAD

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(0 <= self.distance <= _FARTHEST, f"it must be 0 to {_FARTHEST}")
        return tree

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        yield ()
        if walking.listed_loops(*tree.nests):
            yield from ((cls(distance),) for distance in (8, 24))

    def optimise(self, body: Body) -> Body:
        return prefetch_rows(body, self.distance)
