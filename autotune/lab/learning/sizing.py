"""Chooses the network's size and its penalties, by how it does on kernels that it was not fitted to."""

from __future__ import annotations

import math

import numpy as np
import optuna

from autotune.lab.learning import network_training
from autotune.lab.learning.dataset import NestDataset
from autotune.lab.learning.network_training import USUAL_SIZE, Size
from autotune.native.arrays import Array
from autotune.planning.cost.terms import Weights

_RANDOM_TRIALS = 4
# In the mean logarithm of the slowdown. Twice the units take longer to load and to run, and must repay that.
_FOR_DOUBLING = 0.0005


def best_size(
    data: NestDataset, weights: Weights, facts: Array, is_tested: Array, seed: int, trials: int
) -> Size:
    """`facts` and `is_tested` have a row for each case."""
    if trials < 2 or is_tested.all() or not is_tested.any():
        return USUAL_SIZE
    training, tested = data.only(~is_tested), data.only(is_tested)

    def loss(trial: optuna.Trial) -> float:
        size = Size(
            trial.suggest_int("units", 32, 256, log=True),
            trial.suggest_float("dropped", 0.0, 0.4),
            trial.suggest_float("pull", 0.1, 2.0, log=True),
        )
        layers = network_training.trained(training, weights, facts[~is_tested], seed, size=size)
        lost = network_training.lost_by(layers, tested, weights, facts[is_tested])
        return lost / np.count_nonzero(is_tested) + _FOR_DOUBLING * math.log2(size.units)

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    )
    study.enqueue_trial(USUAL_SIZE._asdict())
    study.optimize(loss, n_trials=trials)
    return Size(**study.best_params)
