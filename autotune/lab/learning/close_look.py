"""The cases as the close look of `adaptive` sees them, to fit its network on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from autotune.lab.learning import network_training
from autotune.lab.learning.dataset import Dataset, likely_time
from autotune.measure.records import Case, Timing
from autotune.planning.cost.code.counts import CodeFeatures
from autotune.planning.cost.features import Features
from autotune.planning.cost.network import Network, context_of
from autotune.planning.cost.terms import CODE_TERMS, Weights, terms_for
from autotune.storage.packed import Array

# Wider than the shortlist, so that the network also knows the candidates that other weights would let in.
_MOST_CANDIDATES, _WITHIN = 6, 3.5


@dataclass(frozen=True)
class CloseLook:
    terms: Sequence[str]
    data: Dataset
    context: Array

    @staticmethod
    def of(cases: Sequence[Case], first_look: Weights) -> CloseLook:
        backend = cases[0].setting.backend
        terms = CODE_TERMS if backend == "llvm" else terms_for(backend)
        rows = [
            ([counts.get(term, 0.0) for term in terms], likely_time(timing), number)
            for number, case in enumerate(cases)
            for timing, counts in _counted(case, first_look)
        ]
        context = np.array([context_of(case.choice()) for case in cases])
        return CloseLook(terms, Dataset(*map(np.array, zip(*rows))), context)

    def only(self, chosen: Array) -> CloseLook:
        return CloseLook(self.terms, self.data.only(chosen), self.context[chosen])

    def network(self, weights: Weights, seed: int, prior: Network | None = None) -> Network:
        layers = network_training.trained(
            self.data,
            np.array([weights[term] for term in self.terms]),
            self.context,
            seed,
            prior.layers if prior else None,
        )
        return Network.of({term: weights[term] for term in self.terms}, layers)


def _counted(case: Case, first_look: Weights) -> list[tuple[Timing, Mapping[str, float]]]:
    timed = sorted(
        (timing for timing in case.timings if timing.seconds), key=lambda timing: str(timing.schedule)
    )
    nests = Features(case.choice())
    if case.setting.backend != "llvm":
        return [(timing, nests.of(timing.candidate)) for timing in timed]
    code = CodeFeatures(case.choice())
    if case.setting.surveyed:
        return [(timing, code.of_schedule(timing.schedule)) for timing in timed]
    costs = [sum(first_look.get(term, 0.0) * n for term, n in nests.of(t.candidate).items()) for t in timed]
    likely = [
        n for n in np.argsort(costs, kind="stable")[:_MOST_CANDIDATES] if costs[n] <= _WITHIN * min(costs)
    ]
    return [(timed[n], code.of(timed[n].candidate)) for n in likely]
