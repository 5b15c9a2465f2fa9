"""`adaptive` looks twice: at every candidate's loop nests, and then closely at the few that seem fastest.

For autotune's own back end the close look generates each one's code, and counts what that does.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import joined
from autotune.ordering.spelling import statement_orders
from autotune.planning.cost.linear import Counter, Model, tie_broken
from autotune.planning.cost.terms import CODE_ONLY, TERMS

SHORTLISTED = 4
WITHIN = 2.0
"""A candidate is shortlisted if the first look predicts at most this many times the least cost."""
# Generating code takes about as many steps as the kernel has accesses and loops, cubed. A bound on those,
# and not on time, keeps picking quick for any kernel and gives the same answer on a busy machine.
_EFFORT = 40_000


def affordable_looks(kernel: Kernel) -> int:
    return _EFFORT // sum((len(own.accesses) + len(own.loops)) ** 3 for own in kernel.statements)


@dataclass(frozen=True)
class Adaptive(Model):
    """Weights without a network, as from a file of format 1, pick by the first look alone."""

    format_version: ClassVar[int] = 3

    @property
    def meanings(self) -> Mapping[str, str]:
        return TERMS | CODE_ONLY

    def sees_programs(self, backend: str) -> bool:
        return self.sees_code(backend)

    def sees_code(self, backend: str) -> bool:
        return self._fitted(backend) == "llvm" and self.fit(backend).network is not None

    def features(self, choice: Choice) -> Counter:
        if not self.sees_code(choice.backend):
            return super().features(choice)
        # A kernel with one likely order should not wait for this import.
        from autotune.planning.cost.code.counts import CodeFeatures

        return CodeFeatures(choice)

    def seconds(self, counts: Mapping[str, float], choice: Choice) -> dict[str, float]:
        if not (network := self.fit(choice.backend).network):
            return super().seconds(counts, choice)
        return {term: 1e-9 * cost for term, cost in network.nanoseconds(counts, choice).items()}

    def shortlist(self, choice: Choice) -> list[Candidate]:
        return shortlist_of(self.first_look(choice), choice.kernel)

    def ranked(self, choice: Choice) -> list[Candidate]:
        if len(choice.candidates) < 2 and not choice.kernel.is_program:
            return list(choice.candidates)
        rough = self.first_look(choice)
        shortlist = shortlist_of(rough, choice.kernel)
        if shortlist[1:]:
            shortlist = super().ranked(replace(choice, candidates=shortlist))
        return list(dict.fromkeys([*shortlist, *rough]))

    def first_look(self, choice: Choice) -> dict[Candidate, float]:
        """Predicted seconds, least first. A program's statements' best orders make one more candidate."""
        linear, kernel = Model(self.strategy, self.fits), choice.kernel
        parts = [
            {candidate: sum(terms.values()) for candidate, terms in linear.explain(part).items()}
            for part in (choice.statements() if kernel.is_program else [choice])
        ]
        costs = parts[0]
        if kernel.is_program and choice.candidates:
            best = joined(kernel, (next(iter(_least_first(part))) for part in parts))
            by_order = [{candidate.order: cost for candidate, cost in part.items()} for part in parts]
            costs = {
                candidate: sum(
                    own[order] for own, order in zip(by_order, statement_orders(kernel, candidate.order))
                )
                for candidate in filter(None, [*choice.candidates, best])
            }
        return _least_first(costs)


def shortlist_of(costs: Mapping[Candidate, float], kernel: Kernel) -> list[Candidate]:
    """`costs` come least first."""
    least = min(costs.values(), default=0.0)
    likely = [candidate for candidate, cost in costs.items() if cost <= WITHIN * least]
    return likely[: max(1, min(SHORTLISTED, affordable_looks(kernel)))]


def _least_first(costs: Mapping[Candidate, float]) -> dict[Candidate, float]:
    return dict(sorted(costs.items(), key=lambda pair: tie_broken(pair[1], pair[0])))
