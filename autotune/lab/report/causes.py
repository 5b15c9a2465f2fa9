"""Why one order is slower than another: the terms of the cost model in which the two differ most."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.frozen import frozen
from autotune.lab.folds import held_out
from autotune.lab.report.findings import Standing
from autotune.lab.scoring import Duel
from autotune.planning.learned import Learned, Price
from autotune.planning.strategy_files import in_use

_MOST_DEARER = 3
_MOST_CHEAPER = 2
_SMALLEST_SHARE = 0.05
"""Of the largest difference in any term."""


@frozen
class Term:
    name: str
    count: float
    rival_count: float
    seconds: float
    """The predicted cost of the pick, less that of its rival."""


@frozen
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
    models.setdefault("adaptive", in_use("adaptive"))
    return [_cause(duel, name, model) for name, model in models.items()]


def _cause(duel: Duel, name: str, model: Learned) -> Cause:
    case, own, rival = duel.pick.case, duel.pick.candidate, duel.rival.candidate
    assert own and rival
    prices = held_out(model, case).prices(case.choice((own, rival)))
    return cause_between(name, prices[own], prices[rival])


def cause_between(model: str, mine: Price, theirs: Price) -> Cause:
    terms = [
        Term(
            term,
            mine.counts.get(term, 0.0),
            theirs.counts.get(term, 0.0),
            mine.seconds.get(term, 0.0) - theirs.seconds.get(term, 0.0),
        )
        for term in {**mine.seconds, **theirs.seconds}
    ]
    terms.sort(key=lambda term: -abs(term.seconds))
    notable = [term for term in terms if abs(term.seconds) > _SMALLEST_SHARE * abs(terms[0].seconds)]
    return Cause(
        model,
        mine.total / theirs.total if theirs.total else 1.0,
        [term for term in notable if term.seconds > 0][:_MOST_DEARER],
        [term for term in notable if term.seconds < 0][:_MOST_CHEAPER],
    )
