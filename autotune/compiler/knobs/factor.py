"""The knob `factor`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen
from autotune.nests import walking
from autotune.nests.hoisting import with_factored
from autotune.nests.tree import Tree
from autotune.nests.values import factors


@frozen
class Factor(Knob):
    """Takes every factor out of the sums that do not change it."""

    name = "factor"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return with_factored(tree, True)

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if any(len(factors(update.value)) > 2 for update in walking.updates(*tree.nests)):
            yield (cls(),)
