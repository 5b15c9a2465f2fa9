"""The knob `nontemporal`."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.knobs.knob import Knob, Options, Situation, Step
from autotune.compiler.passes.nontemporal import bypass_caches
from autotune.loops.ir import Body
from autotune.nests import walking
from autotune.nests.tree import Tree


@dataclass(frozen=True)
class Nontemporal(Knob):
    """Stores past the caches, where an output is written once and in whole vectors."""

    name = "nontemporal"
    example = True
    step = Step.STREAMS

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        """The best guess uses it once an output would push the operands out of the last cache."""
        outputs = [t.storage for t in walking.writes(*tree.nests) if t.storage.role == "output"]
        size = max((storage.dense_bytes for storage in outputs if not storage.format), default=0)
        if size < situation.cpu.caches[-1] / 2:
            yield ()
        if size > 2 * situation.cpu.caches[1]:
            yield (cls(),)

    def optimise(self, body: Body) -> Body:
        return bypass_caches(body)
