"""The knob `factor`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob
from autotune.nests.tree import Tree


@dataclass(frozen=True)
class Factor(Knob):
    """Takes every factor out of the sums that do not change it."""

    name = "factor"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return replace(tree, factor=True)
