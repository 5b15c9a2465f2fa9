"""Fits the static rule's weights, so that its picks gain most over MLIR's default and seldom lose to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.lab.learning import study
from autotune.lab.learning.dataset import Dataset, likely_seconds
from autotune.language.extents import infer_problem
from autotune.measure.records import Case
from autotune.native.arrays import Array
from autotune.planning.rule.caution import default_of, handicap
from autotune.planning.rule.counts import RuleCounts, counts_without_data

# Predicted costs this close, in their logarithm, count as a toss-up. A hard choice has no slope.
_SOFTNESS = 0.06
# A pick that is slower than the default by more than the noise pays for that again: a step, then a slope.
_NOISE, _REGRESSION_STEP, _REGRESSION_SLOPE = 0.1, 0.7, 3.0
# What the errors of the predicted times count for, and, in cases' worth, the distance from the first guesses.
_TIME_PULL, _GUESS_PULL = 0.05, 0.3
_BARRED = 1e9


@frozen
class RuleDataset(Dataset):
    """Each stored case appears twice: with the sizes of its file, then with every extent known."""

    log_handicaps: Array
    regressions: Array
    """The logarithm of each time over the default's."""

    @staticmethod
    def of(cases: Sequence[Case], terms: Sequence[str]) -> RuleDataset:
        rows = []
        for number, case in enumerate(cases):
            kernel, calls = case.kernel, case.setting.calls
            views = (
                counts_without_data(kernel, calls),
                RuleCounts(infer_problem(kernel, case.shapes, 1), calls),
            )
            for view, counts in enumerate(views):
                rows += [(2 * number + view, *row) for row in _rows(case, counts, terms)]
        numbers, counted, seconds, handicaps, regressions = map(np.array, zip(*rows))
        return RuleDataset(counted, seconds, numbers, np.log(handicaps), np.log(regressions))

    def only(self, chosen: Array) -> RuleDataset:
        both = np.repeat(chosen, 2)
        kept, rows = super().only(both), both[self.case]
        return RuleDataset(
            kept.counts, kept.seconds, kept.case, self.log_handicaps[rows], self.regressions[rows]
        )

    def log_costs(self, weights: Array) -> Array:
        return super().log_costs(weights) + self.log_handicaps

    def time_scale(self, weights: Array) -> float:
        """Only counts with every extent known can predict a time."""
        known = self.case % 2 == 1
        ratios = self.log_nanoseconds - super().log_costs(weights)
        return float(np.exp(np.average(ratios[known], weights=self.importance[known])))

    @cached_property
    def _losses(self) -> Array:
        excess = np.maximum(0, self.regressions - _NOISE)
        return (
            self.log_slowdowns
            + _REGRESSION_STEP * np.minimum(1, excess / _NOISE)
            + _REGRESSION_SLOPE * excess
        )

    def objective(self, logs: Array, guesses: Array, pull: float) -> tuple[float, Array]:
        """Of the weights' logarithms, with its gradient."""
        weights = np.exp(logs)
        predicted, chances = self.counts @ weights + 1e-9, self.chances(weights, _SOFTNESS)
        errors = np.log(predicted / self.seconds)
        # An error that a whole case shares changes no pick.
        errors -= self.totals(self.importance * errors)
        strayed = logs - guesses
        value = chances @ self._losses + _TIME_PULL * self.importance @ errors**2
        slopes = chances * (self.totals(chances * self._losses) - self._losses) / _SOFTNESS
        slopes += 2 * _TIME_PULL * self.importance * errors
        gradient = (slopes / predicted) @ self.counts * weights
        return value + pull * strayed @ strayed, gradient + 2 * pull * strayed


def _rows(
    case: Case, counts: RuleCounts, terms: Sequence[str]
) -> Iterator[tuple[list[float], float, float, float]]:
    timed = likely_seconds(case)
    default = default_of(case.kernel)
    for candidate, seconds in timed.items():
        found, factor = counts.of(candidate), handicap(counts, candidate, case.setting.backend)
        regression = seconds / timed[default] if default in timed else 1.0
        yield [found[term] for term in terms], seconds, factor or _BARRED, regression


class RuleSearch(study.Search):
    _data: RuleDataset

    def _descent(self, prior: Array | None) -> tuple[study.Objective, Array]:
        if prior is None:
            guesses, pull = np.log([*self._guesses.values()]), _GUESS_PULL
        else:
            guesses, pull = np.log(prior), study.PRIOR_PULL
        objective = partial(self._data.objective, guesses=guesses, pull=pull)
        return objective, study.descended(objective, guesses, furthest_down=10)
