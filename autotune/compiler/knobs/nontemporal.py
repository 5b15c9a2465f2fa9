"""The knob `nontemporal`."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.knobs.knob import Knob, Step
from autotune.compiler.passes.nontemporal import bypass_caches
from autotune.loops.ir import Body


@dataclass(frozen=True)
class Nontemporal(Knob):
    """Stores past the caches, where an output is written once and in whole vectors."""

    name = "nontemporal"
    example = True
    step = Step.STREAMS

    def optimise(self, body: Body) -> Body:
        return bypass_caches(body)
