"""The knob `accumulators`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Option, Options, Situation, Step
from autotune.compiler.passes.jam import split_accumulators
from autotune.loops.ir import Body
from autotune.nests import walking
from autotune.nests.tree import Tree

_MOST = 16


@dataclass(frozen=True)
class Accumulators(Knob):
    """Unrolls the innermost sparse loops, so that successive entries add to different sums."""

    count: int

    name = "accumulators"
    example = 2
    unset = 1
    step = Step.UNROLLING
    often_gains = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(1 <= self.count <= _MOST, f"it must be 1 to {_MOST}")
        return replace(tree, long_rows=False)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        yield ()
        if walking.listed_loops(*tree.nests):
            yield from ((cls(count),) for count in (2, 4))

    @classmethod
    def is_priced(cls, option: Option) -> bool:
        return option in ((), (cls(4),))

    def optimise(self, body: Body) -> Body:
        return split_accumulators(body, self.count)
