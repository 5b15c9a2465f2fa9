"""The knob `filter_loops`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation
from autotune.nests import walking
from autotune.nests.tree import Tree


@dataclass(frozen=True)
class FilterLoops(Knob):
    """Meets a compound subscript by scanning its level and testing, instead of sliding a window."""

    name = "filter_loops"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        return replace(tree, filter_loops=True)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        yield ()
        if not all(index.bare for e in walking.reads(*tree.nests) if e.sparse for index in e.subscripts):
            yield (cls(),)
