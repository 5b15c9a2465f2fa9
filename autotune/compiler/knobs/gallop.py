"""The knob `gallop`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.nests import walking
from autotune.nests.listing import intersects
from autotune.nests.tree import For, Tree


@frozen
class Gallop(Knob):
    """In an intersection, an operand that is behind searches ahead instead of stepping."""

    name = "gallop"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return walking.with_loops(tree, lambda loop: replace(loop, gallop=True) if intersects(loop) else loop)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if any(intersects(nest) for nest in walking.walk(*tree.nests) if isinstance(nest, For)):
            yield (cls(),)
