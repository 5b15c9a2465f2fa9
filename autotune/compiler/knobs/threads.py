"""The knob `threads`."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from autotune import limits
from autotune.compiler.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation, Step
from autotune.nests import walking
from autotune.nests.loop import Loop
from autotune.nests.tree import Nest, Panels, Tree
from autotune.nests.values import Element

# A dense nest with fewer iterations than this is over before the other threads wake.
_WORTH_SHARING = 4096


@dataclass(frozen=True)
class Threads(Knob):
    """Shares out each outermost loop that can be divided. Under a reduction each thread has its own copy."""

    count: int

    name = "threads"
    example = 2
    unset = 1
    step = Step.THREADS

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(1 <= self.count <= limits.MAX_THREADS, f"it must be 1 to {limits.MAX_THREADS}")
        sliced = any(isinstance(nest, Panels) and _has_slices(nest) for nest in tree.nests)
        self.require(not sliced, "panels of sliced rows need one thread")
        return replace(walking.with_nests(tree, self._shared), threads=self.count)

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        yield (cls(situation.threads),) if situation.threads > 1 else ()

    def _shared(self, nest: Nest) -> Nest:
        if not (outer := walking.outer_loop(nest)) or not _worth_sharing(nest):
            return nest
        if not all(_divisible(target, outer.loop) for target in walking.results(nest).values()):
            return nest
        shared = replace(outer, threads=self.count)
        return replace(nest, body=shared) if isinstance(nest, Panels) else shared


def _has_slices(nest: Nest) -> bool:
    return any(element.slice_height for element in walking.reads(nest))


def _worth_sharing(nest: Nest) -> bool:
    """A nest that writes an output always is, so that the knob does as it says."""
    iterations = math.prod(loop.extent.sample for loop in walking.loops(nest).values())
    return iterations >= _WORTH_SHARING or any(t.storage.role == "output" for t in walking.writes(nest))


def _divisible(target: Element, loop: Loop) -> bool:
    storage = target.storage
    if loop.name in target.loops or not storage.in_order:
        return True
    return not (storage.format or storage.flagged) and storage.type.computes
