"""The knob `gallop`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import combinations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation
from autotune.nests import walking
from autotune.nests.listing import intersects
from autotune.nests.tree import Tree
from autotune.nests.values import needed_elements


@dataclass(frozen=True)
class Gallop(Knob):
    """In an intersection, an operand that is behind searches ahead instead of stepping."""

    name = "gallop"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return walking.with_loops(tree, lambda loop: replace(loop, gallop=True) if intersects(loop) else loop)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        yield ()
        for update in walking.updates(*tree.nests):
            if any(
                a.listed_loops & b.listed_loops for a, b in combinations(needed_elements(update.value), 2)
            ):
                yield (cls(),)
