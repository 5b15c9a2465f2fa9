"""The knob `wave`."""

from __future__ import annotations

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.levels.grouped import WINDOW
from autotune.nests.tree import For, Nest, Tree
from autotune.nests.waves import can_trail, guides


@frozen
class Wave(Knob):
    """Runs a chain of products side by side, so many rows at a time, while those are still in a cache."""

    rows: int

    name = "wave"
    example = 1024
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(self.rows > 0, "it must be at least 1")
        nests: list[Nest] = []
        wave: list[Nest] = []
        for nest in tree.nests:
            if isinstance(nest, For) and wave and can_trail(nest, wave, self.rows, tree.problem.kernel):
                wave.append(replace(nest, trails=self.rows))
            else:
                wave = [nest]
            nests.append(wave[-1])
        return replace(tree, nests=tuple(nests))

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        later = (nest for place, nest in enumerate(tree.nests) if guides(nest, tree.nests[:place]))
        if context.bound and any(later):
            yield (cls(WINDOW),)
