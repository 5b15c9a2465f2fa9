"""The knob `prefetch`."""

from __future__ import annotations

from dataclasses import dataclass, replace

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, Situation
from autotune.nests import walking
from autotune.nests.listing import listing, walks_last_level
from autotune.nests.tree import For, Tree
from autotune.system import CACHE_LINE

_FARTHEST = 1024
_SCATTERED = 0.15


@dataclass(frozen=True)
class Prefetch(Knob):
    """Fetches the dense rows that a sparse loop will read, this many entries ahead."""

    distance: int

    name = "prefetch"
    example = 8
    unset = 0

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        self.require(0 <= self.distance <= _FARTHEST, f"it must be 0 to {_FARTHEST}")
        return walking.with_loops(tree, self._marked)

    def _marked(self, loop: For) -> For:
        if not walks_last_level(loop):
            return loop
        others = set(walking.elements(loop)) - listing(loop)
        picks = any(loop.loop.name in element.loops for element in others)
        return replace(loop, prefetch=self.distance) if picks else loop

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        if not _picks_distant_rows(tree, situation):
            yield ()
        if walking.listed_loops(*tree.nests):
            yield from ((cls(distance),) for distance in (16, 6))


def _picks_distant_rows(tree: Tree, situation: Situation) -> bool:
    """Whether entries keep picking new rows, of a cache line or more, that the near caches cannot hold."""
    listed, caches = walking.listed_loops(*tree.nests), situation.cpu.caches
    sizes = [
        element.storage.dense_bytes
        for element in walking.reads(*tree.nests)
        if not element.storage.format
        and len(element.levels) > 1
        and any(loop in listed for loop in element.levels[0].loops)
        and element.storage.dense_bytes >= CACHE_LINE * element.storage.shape[0].sample
    ]
    scattered = any(matrix.line_novelty[1] > _SCATTERED for matrix in situation.statistics.values())
    return max(sizes, default=0) > (4 * caches[1] if scattered else caches[-1])
