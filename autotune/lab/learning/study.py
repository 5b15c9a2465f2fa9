"""Fits the weights to one set of cases, so that the picks lose as little as they can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import optuna
from scipy import optimize

from autotune.lab.learning.dataset import Dataset
from autotune.native.arrays import Array
from autotune.planning.cost.terms import Weights

VERSION = 7
"""Raise it with any change to the objective, so that stored studies are not resumed under another."""
# Predicted costs this close, in their logarithm, count as a toss-up. A hard choice has no slope.
_SOFTNESS = 0.05
# Each in cases' worth: what a weight pays for straying from a guess, from an earlier fit, from calibration.
_GUESS_PULL, PRIOR_PULL, _CALIBRATION_PULL = 0.05, 1.0, 0.2
# What the errors of the predicted times count for, beside the picks' slowdown.
_TIME_PULL = 0.1
_FURTHEST = 0.5

Objective = Callable[[Array], tuple[float, Array]]
"""From the weights' logarithms to a value and its gradient."""


class Search:
    """Descends to a local minimum, then tries weights around it, since the objective has many.

    `prior` holds the weights of an earlier fit, which it leaves only as far as the cases demand.
    """

    def __init__(self, data: Dataset, guesses: Weights, seed: int, prior: Array | None = None) -> None:
        self._data, self._guesses = data, guesses
        self._objective, self._start = self._descent(prior)
        used = [term for term, counts in zip(guesses, data.counts.T) if counts.any()]
        self._space: dict[str, Any] = dict.fromkeys(
            used, optuna.distributions.FloatDistribution(-_FURTHEST, _FURTHEST)
        )
        self.study = optuna.create_study(sampler=optuna.samplers.CmaEsSampler(seed=seed))

    def _descent(self, prior: Array | None) -> tuple[Objective, Array]:
        """The objective, and the logarithms at which descent on it ends."""
        data = self._data
        if prior is None:
            guess = np.log([*self._guesses.values()])
            calibrated, pull = (
                descended(_pulled(data.time_error, guess, _GUESS_PULL), guess),
                _CALIBRATION_PULL,
            )
        else:
            # A machine that is slower in everything needs no other proportions.
            guess = np.log(prior * data.time_scale(prior))
            calibrated, pull = descended(_pulled(data.time_error, guess, PRIOR_PULL), guess), PRIOR_PULL

        def loss(logs: Array) -> tuple[float, Array]:
            (lost, slopes), (error, error_slopes) = data.pick_loss(logs, _SOFTNESS), data.time_error(logs)
            return lost + _TIME_PULL * error, slopes + _TIME_PULL * error_slopes

        objective = _pulled(loss, calibrated, pull)
        return objective, descended(objective, calibrated)

    @property
    def trials(self) -> list[optuna.trial.FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    def step(self) -> None:
        if not self.trials:
            self.study.enqueue_trial(dict.fromkeys(self._space, 0.0))
        trial = self.study.ask(self._space)
        logs = self._logs(trial.params)
        trial.set_user_attr("slowdown", np.exp(self._data.mean_log_slowdown(np.exp(logs))))
        self.study.tell(trial, self._objective(logs)[0] / len(self._data.starts))

    @property
    def weights(self) -> Array:
        """Scaled to nanoseconds, which changes no pick."""
        weights = np.exp(self._logs(self.study.best_params))
        return weights * self._data.time_scale(weights)

    def _logs(self, parameters: dict[str, float]) -> Array:
        """Each parameter is the logarithm of a weight over its value where the descent ended."""
        return self._start + np.array([parameters.get(term, 0.0) for term in self._guesses])


def descended(objective: Objective, start: Array, furthest_down: float = 12) -> Array:
    bounds = [(log - furthest_down, log + 8) for log in start]
    return optimize.minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x


def _pulled(objective: Objective, towards: Array, pull: float) -> Objective:
    def pulled(logs: Array) -> tuple[float, Array]:
        (value, gradient), strayed = objective(logs), logs - towards
        return value + pull * strayed @ strayed, gradient + 2 * pull * strayed

    return pulled
