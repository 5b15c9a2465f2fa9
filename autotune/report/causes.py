"""Why one order is slower than another: the terms of the cost model in which the two differ most."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from autotune.learn.model import Model, bundled_model
from autotune.learn.scoring import Duel
from autotune.ordering import Candidate, Choice
from autotune.report.findings import Standing

_MOST_DEARER = 3
_MOST_CHEAPER = 2
_SMALLEST_SHARE = 0.05
"""Of the largest difference in any term."""


@dataclass(frozen=True)
class Term:
    name: str
    count: float
    rival_count: float
    seconds: float
    """The predicted cost of the pick, less that of its rival."""


@dataclass(frozen=True)
class Cause:
    """One cost model's account of a lost duel."""

    model: str
    ratio: float
    """The pick's predicted time over its rival's."""
    dearer: Sequence[Term]
    cheaper: Sequence[Term]

    @property
    def foreseen(self) -> bool:
        return self.ratio > 1


def causes_of(duel: Duel, standing: Standing) -> list[Cause]:
    """A learned strategy's own account says what misled it. That of `adaptive` comes last."""
    models = {standing.name: standing.model} if standing.model else {}
    models.setdefault("adaptive", bundled_model("adaptive"))
    return [_cause(duel, name, model) for name, model in models.items()]


def counts_of(model: Model, choice: Choice) -> dict[Candidate, Mapping[str, float]]:
    features = model.features(choice)
    return {candidate: dict(features.of(candidate)) for candidate in choice.candidates}


def _cause(duel: Duel, name: str, model: Model) -> Cause:
    case, own, rival = duel.pick.case, duel.pick.candidate, duel.rival.candidate
    assert own and rival
    model, choice = model.held_out_for(case), case.choice((own, rival))
    costs, counts = model.explain(choice), counts_of(model, choice)
    terms = [
        Term(
            term,
            counts[own].get(term, 0.0),
            counts[rival].get(term, 0.0),
            costs[own].get(term, 0.0) - costs[rival].get(term, 0.0),
        )
        for term in {**costs[own], **costs[rival]}
    ]
    terms.sort(key=lambda term: -abs(term.seconds))
    notable = [term for term in terms if abs(term.seconds) > _SMALLEST_SHARE * abs(terms[0].seconds)]
    total, rival_total = (sum(costs[candidate].values()) for candidate in (own, rival))
    return Cause(
        name,
        total / rival_total if rival_total else 1.0,
        [term for term in notable if term.seconds > 0][:_MOST_DEARER],
        [term for term in notable if term.seconds < 0][:_MOST_CHEAPER],
    )
