"""Chooses the network's size and its penalties, by how it does on kernels that it was not fitted to."""

from __future__ import annotations

import math

import optuna

from autotune.lab.learning import network_training
from autotune.lab.learning.dataset import NestDataset
from autotune.lab.learning.network_training import USUAL_SIZE, Size
from autotune.native.arrays import Array
from autotune.planning.cost.terms import Weights

_RANDOM_TRIALS = 4
# In the mean logarithm of the slowdown. Twice the units take longer to load and to run, and must repay that.
_FOR_DOUBLING = 0.0002


def best_size(
    data: NestDataset, weights: Weights, facts: Array, halves: Array, seed: int, trials: int
) -> Size:
    """`facts` has a row for each case, and `halves` a flag. Each half tests a fit to the other."""
    if trials < 2 or halves.all() or not halves.any():
        return USUAL_SIZE
    parts = [(data.only(half), facts[half]) for half in (halves, ~halves)]

    def loss(trial: optuna.Trial) -> float:
        size = Size(
            trial.suggest_int("units", 32, 256, log=True),
            trial.suggest_float("dropped", 0.0, 0.4),
            trial.suggest_float("pull", 0.1, 2.0, log=True),
        )
        total = 0.0
        for (training, known), (tested, unknown) in (parts, parts[::-1]):
            layers = network_training.trained(training, weights, known, seed, size=size)
            total += network_training.tested_loss(layers, tested, weights, unknown)
        return total / len(facts) + _FOR_DOUBLING * math.log2(size.units)

    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    )
    study.enqueue_trial(USUAL_SIZE._asdict())
    study.optimize(loss, n_trials=trials)
    return Size(**study.best_params)
