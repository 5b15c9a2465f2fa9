"""The knob `inspect`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.nests import walking
from autotune.nests.phases import structure_is_fixed
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element


@dataclass(frozen=True)
class Inspect(Knob):
    """Finds the structure of sparse results once, at `bind`, so that a call computes only their values."""

    name = "inspect"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        targets = [t for nest in tree.nests for t in walking.results(nest).values() if _fits(tree, nest, t)]
        adds_in_place = any(statement.adds for statement in tree.problem.kernel.statements)
        self.require(
            targets and structure_is_fixed(tree) and not adds_in_place,
            "it takes one term with no guard by value, and an unconverted output that is dense but for a "
            "compressed last level, which a reduction encloses",
        )
        return walking.with_storages(tree, {t.storage: replace(t.storage, inspected=True) for t in targets})

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if context.bound and any(target.storage.format for target in walking.writes(*tree.nests)):
            yield (cls(),)


def _fits(tree: Tree, nest: Nest, target: Element) -> bool:
    storage, format = target.storage, target.storage.format
    if format is None or storage.pattern or not storage.in_order or walking.block_extents(nest):
        return False
    unconverted = storage.role == "temporary" or format == tree.problem.kernel.formats[target.tensor]
    rows = all(level.dense for level in format.levels[:-1]) and format.kinds[-1] == "compressed"
    gathered = len(walking.opening(nest, target)) < len(target.loops)
    return unconverted and rows and gathered and len(walking.updates_of(target.tensor, nest)) == 1
