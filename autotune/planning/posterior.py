"""Which schedules are worth measuring next: those that the model ranks high, or is unsure of.

The model errs alike on schedules that spend their time alike. So the logarithm of its error is taken as a
Gaussian process over the terms' shares, and one measured time corrects the predictions for all like it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from itertools import chain

import numpy as np

from autotune.native.arrays import Array
from autotune.planning.plan import Plan
from autotune.planning.predicted_cost import PredictedCost

# These are the likeliest for the held-out errors in results/training. First, the variances: of the error
# that a whole case shares, of one schedule's own, and of a short timing.
_SHARED, _OWN, _NOISE = 1.0, 0.1, 0.0005
# How fast two errors' correlation falls: for time in other terms, for each other knob, for another order.
_FOR_SHARES, _FOR_A_KNOB, _FOR_THE_ORDER = 0.44, 0.0075, 0.09
# A schedule that is predicted to take over this many times as long as the best is not worth timing.
_WITHIN = 6


class Posterior:
    """Over the plans that have been priced so far, given the seconds of the `measured` ones.

    The `taken` ones are about to be measured, which will also settle much about those like them.
    """

    def __init__(
        self, predicted: PredictedCost, measured: Mapping[Plan, float] = {}, taken: Collection[Plan] = ()
    ) -> None:
        ranked, known = predicted.ranked(), [*measured, *taken]
        trees, most = {predicted.trees[plan] for plan in known}, _WITHIN * predicted(ranked[0])
        self._plans = known + [p for p in ranked if predicted(p) <= most and predicted.trees[p] not in trees]
        self._features = _features(predicted, self._plans)
        self._mean = np.log([predicted(plan) for plan in self._plans])
        self._variance = np.full(len(self._plans), _SHARED + _OWN)
        self._explained = np.zeros((0, len(self._plans)))
        """A row for each time that is known: its covariances with all plans, given those before it."""
        self._known: list[int] = []
        for number, seconds in enumerate(measured.values()):
            self._condition(number, math.log(1e9 * seconds))
        for number in range(len(measured), len(known)):
            self._condition(number, self._mean[number])

    def ranked(self) -> list[Plan]:
        """By expected time."""
        return [self._plans[number] for number in np.argsort(self._mean, kind="stable")]

    def take_promising(self, count: int) -> list[Plan]:
        """Up to so many, each with the greatest expected gain once those before it are known."""
        is_open, taken = np.full(len(self._plans), True), list[Plan]()
        is_open[self._known] = False
        while len(taken) < count and is_open.any():
            number = int(np.argmax(np.where(is_open, self._expected_gains(), -1)))
            is_open[number] = False
            self._condition(number, self._mean[number])
            taken.append(self._plans[number])
        return taken

    def _expected_gains(self) -> Array:
        """Over the fastest that is known. Errors have longer tails than normal ones, so they are logistic."""
        scale = np.sqrt(3 * np.maximum(self._variance, _NOISE)) / math.pi
        return scale * np.logaddexp(0, (self._mean[self._known].min() - self._mean) / scale)

    def _condition(self, number: int, log_time: float) -> None:
        distances = np.abs(self._features - self._features[number]).sum(axis=1)
        # A matrix product would wake BLAS's threads, which then spin beside the timed code.
        explained = np.einsum("k,kp->p", self._explained[:, number], self._explained)
        covariances = _SHARED + _OWN * np.exp(-distances.astype(float)) - explained
        deviation = math.sqrt(max(0.0, covariances[number]) + _NOISE)
        row = covariances / deviation
        self._mean += row * (log_time - self._mean[number]) / deviation
        self._variance -= row**2
        self._explained = np.vstack([self._explained, row])
        self._known.append(number)


def _features(predicted: PredictedCost, plans: list[Plan]) -> Array:
    """A row for each plan. The sum of two rows' differences is how unlike they are."""
    terms = np.array([predicted.terms(plan) for plan in plans])
    shares = terms[:, terms.any(axis=0)] / terms.sum(axis=1, keepdims=True)
    choices = [
        {plan.candidate.order: _FOR_THE_ORDER / 2, **dict.fromkeys(plan.schedule.knobs, _FOR_A_KNOB)}
        for plan in plans
    ]
    columns = {choice: column for column, choice in enumerate(dict.fromkeys(chain(*choices)))}
    chosen = np.zeros((len(plans), len(columns)))
    for row, own in zip(chosen, choices):
        row[[columns[choice] for choice in own]] = list(own.values())
    return np.hstack([_FOR_SHARES * shares, chosen]).astype(np.float32)
