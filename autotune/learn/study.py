"""Fits the weights to one set of cases, so that the picks lose as little as they can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from scipy import optimize

from autotune.learn.dataset import Dataset
from autotune.learn.terms import first_guess
from autotune.storage.packed import Array

VERSION = 1
"""Raise it with any change to the objective, so that stored studies are not resumed under another."""
# Predicted costs this close, in their logarithm, count as a toss-up. A hard choice has no slope.
_SOFTNESS = 0.05
# Each in cases' worth: what a weight pays for straying from its first guess, and from its calibrated value.
_GUESS_PULL = 0.05
_CALIBRATION_PULL = 0.2
_FURTHEST = 0.5


def calibrated(data: Dataset, terms: Sequence[str]) -> Array:
    """Where a study starts: weights that predict the times, those of the fastest candidates above all."""
    guess = np.log([first_guess(term) for term in terms])
    importance = np.exp(-data.log_slowdowns)
    importance /= data.totals(importance)
    target = np.log(1e9 * data.seconds)

    def error(logs: Array) -> tuple[float, Array]:
        predicted = data.counts @ np.exp(logs) + 1e-9
        residuals = np.log(predicted) - target
        # An error that a whole case shares changes no pick, so it counts for little.
        shared = data.totals(importance * residuals)
        slopes = importance * (residuals - 0.99 * shared)
        value = slopes @ residuals + _GUESS_PULL * np.sum((logs - guess) ** 2)
        return value, 2 * (slopes / predicted) @ data.counts * np.exp(logs) + 2 * _GUESS_PULL * (logs - guess)

    bounds = [(log - 12, log + 8) for log in guess]
    return np.exp(optimize.minimize(error, guess, jac=True, method="L-BFGS-B", bounds=bounds).x)


class Search:
    """Each parameter is the logarithm of a weight over its calibrated value."""

    def __init__(self, data: Dataset, terms: Sequence[str], seed: int) -> None:
        self._data, self._terms = data, terms
        self._start = calibrated(data, terms)
        used = [term for term, counts in zip(terms, data.counts.T) if counts.any()]
        self._space: dict[str, Any] = dict.fromkeys(
            used, optuna.distributions.FloatDistribution(-_FURTHEST, _FURTHEST)
        )
        self.study = optuna.create_study(sampler=optuna.samplers.CmaEsSampler(seed=seed))

    @property
    def trials(self) -> list[optuna.trial.FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def step(self) -> None:
        if not self.trials:
            self.study.enqueue_trial(dict.fromkeys(self._space, 0.0))
        trial = self.study.ask(self._space)
        logs = self._logs(trial.params)
        trial.set_user_attr("slowdown", np.exp(self._data.mean_log_slowdown(self._start * np.exp(logs))))
        loss = self._data.mean_log_slowdown(self._start * np.exp(logs), _SOFTNESS)
        self.study.tell(trial, loss + _CALIBRATION_PULL * float(logs @ logs) / len(self._data.starts))

    @property
    def weights(self) -> Array:
        return self._start * np.exp(self._logs(self.study.best_params))

    def _logs(self, parameters: dict[str, float]) -> Array:
        return np.array([parameters.get(term, 0.0) for term in self._terms])
