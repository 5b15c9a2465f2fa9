"""What the stored surveys show of whole schedules, and how the predicted times compare with measured ones."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from random import Random
from typing import Any

from autotune.cache import cached
from autotune.frozen import cached_property, frozen
from autotune.lab import scoring
from autotune.lab.predictions import Prediction, predict
from autotune.lab.report import wording
from autotune.lab.report.picks import FEWEST_CASES_TO_CACHE, runs_key
from autotune.lab.scoring import Score
from autotune.measure.records import Case, Setting
from autotune.ordering.strategy import Strategy, load_strategy
from autotune.planning.adaptive import Adaptive
from autotune.planning.strategy_files import in_use

_PLAIN = "default, with no knobs"
# More points would hide one another.
_MOST_PLOTTED = 150


@frozen
class Surveys:
    """Those of one setting."""

    setting: Setting
    cases: Sequence[Case]
    predictions: Mapping[str, Sequence[Prediction]]
    """By strategy, for those that price knobs."""

    @cached_property
    def scores(self) -> dict[str, Score]:
        picks = {name: [each.pick for each in own] for name, own in self.predictions.items()}
        picks[_PLAIN] = scoring.picks_of(load_strategy("default"), self.cases)
        return {name: score for name, own in picks.items() if (score := scoring.score(own))}

    def error(self, name: str) -> float | None:
        own = self.predictions.get(name)
        return statistics.geometric_mean(each.error for each in own) if own else None

    @property
    def headline(self) -> str:
        mean = wording.factor(self.scores[Adaptive.name].mean.value)
        return (
            f"With knobs, the schedules that {Adaptive.name} picks take {mean} times as long as the fastest "
            "that was surveyed, on average."
        )

    @property
    def extent(self) -> str:
        timed = sum(len(each.seconds) for each in self.predictions[Adaptive.name])
        return f"{wording.counted(len(self.cases), 'case')}, with {timed:,} schedules. {self.setting}."

    @property
    def table(self) -> wording.Table:
        headings = ["strategy", "cases", "mean slowdown", "95th percentile", "worst", "error of its times"]
        rows = [
            [
                name,
                f"{score.cases:,}",
                wording.with_interval(score.mean),
                wording.factor(score.percentile_95.value),
                wording.factor(score.worst),
                wording.percent(error - 1) if (error := self.error(name)) else "",
            ]
            for name, score in self.scores.items()
        ]
        return wording.Table(headings, rows)

    def as_json(self) -> dict[str, Any]:
        strategies = {
            "default" if name == _PLAIN else name: {
                "cases": score.cases,
                "mean": asdict(score.mean),
                "percentile_95": score.percentile_95.value,
                "worst": score.worst,
                "error": self.error(name),
            }
            for name, score in self.scores.items()
        }
        return {"setting": str(self.setting), "cases": len(self.cases), "strategies": strategies}


def surveys_of(cases: Sequence[Case], strategies: Sequence[Strategy]) -> list[Surveys]:
    """Largest first. The strategies must include `adaptive`."""
    models = {each.name: each.function for each in strategies if isinstance(each.function, Adaptive)}
    return [
        Surveys(
            setting,
            own,
            {
                name: _by_default(own) if name == Adaptive.name else [predict(model, case) for case in own]
                for name, model in models.items()
            },
        )
        for setting, own in scoring.surveys(cases).items()
    ]


def plotted(cases: Sequence[Case]) -> list[Prediction]:
    """Those of `adaptive`, for a seeded sample of the cases."""
    return _by_default(Random(0).sample(cases, min(len(cases), _MOST_PLOTTED)))


def _by_default(cases: Sequence[Case]) -> list[Prediction]:
    adaptive = in_use(Adaptive.name)
    assert isinstance(adaptive, Adaptive)

    def seconds() -> list[Sequence[float]]:
        return [predict(adaptive, case).seconds for case in cases]

    key = "predictions", runs_key(cases)
    return list(map(Prediction, cases, cached(key, seconds) if cases[FEWEST_CASES_TO_CACHE:] else seconds()))
