"""Fits the network by gradient descent, so that its picks lose little and its predicted times are right."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotune.lab.learning.dataset import NestDataset
from autotune.native.arrays import Array
from autotune.planning.cost.model import OTHER_INPUTS, Layers, inputs_of, read_by_network
from autotune.planning.cost.terms import Weights

_EPOCHS, _CASES_A_BATCH, _FEWEST_STEPS = 100, 128, 200
_LEARNING_RATE = 0.01
# Predicted costs this close, in their logarithm, count as a toss-up.
_SOFTNESS = 0.1
# What errors in the times count for beside the picks' slowdown, and how much one that a whole case shares.
_TIME_PULL, _SHARED_ERROR = 12.0, 0.03
# An error beyond this, in its logarithm, counts by its size and no longer by its square.
_LARGE_ERROR = 0.2
# In cases' worth: what the parameters pay for straying from an earlier fit.
_PRIOR_PULL = 10.0
# What a term's factor pays for straying from 1. A term that is small in all cases could otherwise take any.
_FACTOR_PULL = 0.02


class Size(NamedTuple):
    units: int = 128
    dropped: float = 0.25
    """Each step leaves out this share of the hidden units, so that no kernel is learned by heart."""
    pull: float = 0.6
    """In cases' worth: what the parameters pay for straying from 0."""


USUAL_SIZE = Size()


class _Batch(NamedTuple):
    """Its arrays have a row for each nest."""

    data: NestDataset
    costs: Array
    inputs: Array
    shares: Array
    """Each row's share of its case, for each term that it has."""

    @staticmethod
    def of(data: NestDataset, weights: Weights, facts: Array) -> _Batch:
        costs = data.nest_counts * [*weights.values()]
        inputs = inputs_of(costs, read_by_network(weights), facts[data.case[data.schedule]])
        totals = costs.sum(axis=1)
        of_schedule = totals / np.bincount(data.schedule, totals)[data.schedule]
        shares = (data.importance[data.schedule] * of_schedule)[:, None] * (costs > 0)
        return _Batch(data, *(array.astype(np.float32) for array in (costs, inputs, shares)))

    def log_costs(self, layers: Layers) -> Array:
        return np.log(self.totals(self.costs * layers.factors(layers.hidden(self.inputs))))

    def totals(self, priced: Array) -> Array:
        """For each schedule."""
        return np.bincount(self.data.schedule, priced.sum(axis=1)) + 1e-9


def trained(
    data: NestDataset,
    weights: Weights,
    facts: Array,
    seed: int,
    prior: Layers | None = None,
    size: Size = USUAL_SIZE,
) -> Layers:
    """`facts` has a row for each case. A `prior` keeps its own number of units."""
    terms, cases, random = len(weights), len(facts), np.random.default_rng(seed)
    dealt = random.permutation(cases) % math.ceil(cases / _CASES_A_BATCH)
    batches = [_Batch.of(data.only(dealt == n), weights, facts[dealt == n]) for n in range(dealt.max() + 1)]
    if prior:
        start = _scaled(prior, _Batch.of(data, weights, facts))
        towards, pull = start.flat().astype(np.float32), _PRIOR_PULL
    else:
        first = random.normal(0, 0.3, (terms + OTHER_INPUTS, size.units))
        start = Layers(first, np.zeros((size.units, terms)), np.zeros(terms))
        towards, pull = np.zeros_like(start.flat(), np.float32), size.pull

    def gradient(parameters: Array, step: int) -> Array:
        batch, layers = batches[step % len(batches)], Layers.of(parameters, terms)
        kept = random.random((len(batch.costs), len(layers.second)), np.float32) >= size.dropped
        own = _gradient(batch, layers, kept / np.float32(1 - size.dropped)).flat()
        return own * len(batches) + 2 * pull * (parameters - towards)

    steps = max(_FEWEST_STEPS, _EPOCHS * len(batches))
    return Layers.of(_by_adam(gradient, start.flat().astype(np.float32), steps).astype(float), terms)


def tested_loss(layers: Layers, data: NestDataset, weights: Weights, facts: Array) -> float:
    """The summed logarithms of its picks' slowdowns, and of its errors within a case, which are steadier."""
    log_costs = _Batch.of(data, weights, facts).log_costs(layers)
    errors = log_costs - data.log_nanoseconds
    errors -= data.totals(data.importance * errors)
    return data.lost_by(log_costs, _SOFTNESS / 4)[0] + float(data.importance @ np.abs(errors))


def _scaled(prior: Layers, whole: _Batch) -> Layers:
    """A machine that is slower in everything needs no other proportions."""
    slower = np.average(whole.data.log_nanoseconds - whole.log_costs(prior), weights=whole.data.importance)
    return prior._replace(bias=prior.bias + slower)


def _by_adam(gradient: Callable[[Array, int], Array], parameters: Array, steps: int) -> Array:
    """The rate rises over the first tenth of the steps, and then falls to 0."""
    mean, square = np.zeros_like(parameters), np.zeros_like(parameters)
    for step in range(1, steps + 1):
        slopes = gradient(parameters, step)
        mean += 0.1 * (slopes - mean)
        square += 0.001 * (slopes**2 - square)
        rate = _LEARNING_RATE * min(10 * step / steps, math.cos(math.pi / 2 * step / steps) ** 2)
        parameters -= rate / (1 - 0.9**step) * mean / (np.sqrt(square / (1 - 0.999**step)) + 1e-6)
    return parameters


def _gradient(batch: _Batch, layers: Layers, kept: Array) -> Layers:
    """Of the loss. `kept` has a factor for each hidden unit in each row."""
    hidden = layers.hidden(batch.inputs) * kept
    factors = layers.factors(hidden)
    priced = batch.costs * factors
    totals = batch.totals(priced)
    slopes = batch.data.lost_by(np.log(totals), _SOFTNESS)[1]
    slopes += _TIME_PULL * _time_slopes(batch.data, np.log(totals))
    by_factor = priced * (slopes / totals).astype(np.float32)[batch.data.schedule, None]
    by_factor += 2 * _FACTOR_PULL * batch.shares * np.log(factors)
    by_unit = by_factor @ layers.second.T * kept * (hidden > 0)
    return Layers(batch.inputs.T @ by_unit, hidden.T @ by_factor, by_factor.sum(axis=0))


def _time_slopes(data: NestDataset, log_costs: Array) -> Array:
    """Those of the errors in the times, in each predicted cost's logarithm."""
    errors = log_costs - data.log_nanoseconds
    shared = data.totals(data.importance * errors)
    slopes = 2 * _LARGE_ERROR * data.importance * (errors - shared) / np.hypot(errors - shared, _LARGE_ERROR)
    return slopes + data.importance * (2 * _SHARED_ERROR * shared - data.totals(slopes))
