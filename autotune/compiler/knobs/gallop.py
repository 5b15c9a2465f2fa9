"""The knob `gallop`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob
from autotune.nests.tree import Tree


@dataclass(frozen=True)
class Gallop(Knob):
    """In an intersection, an operand that is behind searches ahead instead of stepping."""

    name = "gallop"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return replace(tree, gallop=True)
