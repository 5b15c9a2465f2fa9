"""Why one order is slower than another: the terms of the cost model in which the two differ most."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.lab.report.findings import Standing
from autotune.lab.scoring import Duel
from autotune.ordering import Candidate, Choice
from autotune.ordering.spelling import statement_orders
from autotune.planning.cost.linear import Model
from autotune.planning.cost.model import default_model

_MOST_DEARER = 3
_MOST_CHEAPER = 2
_SMALLEST_SHARE = 0.05
"""Of the largest difference in any term."""


@dataclass(frozen=True)
class Price:
    """What a cost model predicts for one candidate, term by term."""

    counts: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def total(self) -> float:
        return sum(self.seconds.values())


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
    models.setdefault("adaptive", default_model("adaptive"))
    return [_cause(duel, name, model) for name, model in models.items()]


def prices_of(model: Model, choice: Choice) -> dict[Candidate, Price]:
    """Unless the model sees programs whole, a program's price is the sum of its statements' prices."""
    prices = {candidate: Price() for candidate in choice.candidates}
    apart = choice.kernel.is_program and not model.sees_programs(choice.backend)
    for number, part in enumerate(choice.statements() if apart else [choice]):
        features, costs = model.features(part), model.explain(part)
        by_order = {candidate.order: candidate for candidate in part.candidates}
        for candidate, price in prices.items():
            own = by_order[statement_orders(choice.kernel, candidate.order)[number]] if apart else candidate
            for totals, terms in ((price.counts, features.of(own)), (price.seconds, costs[own])):
                for term, amount in terms.items():
                    totals[term] += amount
    return prices


def _cause(duel: Duel, name: str, model: Model) -> Cause:
    case, own, rival = duel.pick.case, duel.pick.candidate, duel.rival.candidate
    assert own and rival
    prices = prices_of(model.held_out_for(case), case.choice((own, rival)))
    mine, theirs = prices[own], prices[rival]
    terms = [
        Term(term, mine.counts[term], theirs.counts[term], mine.seconds[term] - theirs.seconds[term])
        for term in {**mine.seconds, **theirs.seconds}
    ]
    terms.sort(key=lambda term: -abs(term.seconds))
    notable = [term for term in terms if abs(term.seconds) > _SMALLEST_SHARE * abs(terms[0].seconds)]
    return Cause(
        name,
        mine.total / theirs.total if theirs.total else 1.0,
        [term for term in notable if term.seconds > 0][:_MOST_DEARER],
        [term for term in notable if term.seconds < 0][:_MOST_CHEAPER],
    )
