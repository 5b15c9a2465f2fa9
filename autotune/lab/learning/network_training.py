"""Fits the network by gradient descent, so that its picks lose little and its predicted times are right."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy import optimize

from autotune.lab.learning.dataset import Dataset
from autotune.native.arrays import Array
from autotune.planning.cost.model import OTHER_INPUTS, Layers, inputs_of, read_by_network
from autotune.planning.cost.terms import Weights

_UNITS, _STEPS = 16, 400
# Several small networks are fitted apart and averaged, which is steadier than one large one.
_MEMBERS = 4
# Predicted costs this close, in their logarithm, count as a toss-up.
_SOFTNESS = 0.1
# What errors in the times count for beside the picks' slowdown, and how much one that a whole case shares.
_TIME_PULL, _SHARED_ERROR = 12.0, 0.03
# An error beyond this, in its logarithm, counts by its size and no longer by its square.
_LARGE_ERROR = 0.2
# In cases' worth: what the parameters pay for straying from 0, or from an earlier fit.
_PULL = 1.0


def trained(data: Dataset, weights: Weights, facts: Array, seed: int, prior: Layers | None = None) -> Layers:
    """`facts` has a row for each case."""
    costs = data.counts * [*weights.values()]
    inputs = inputs_of(costs, read_by_network(weights), facts[data.case])
    loss = partial(_loss, data, costs.astype(np.float32), inputs.astype(np.float32))
    terms, random = len(weights), np.random.default_rng(seed)

    def descended(start: Layers, towards: Array | float) -> Layers:
        def objective(parameters: Array) -> tuple[float, Array]:
            value, gradient = loss(Layers.of(parameters.astype(np.float32), terms))
            strayed = parameters - towards
            return value + _PULL * float(strayed @ strayed), gradient.flat() + 2 * _PULL * strayed

        found = optimize.minimize(
            objective, start.flat(), jac=True, method="L-BFGS-B", options={"maxiter": _STEPS}
        )
        return Layers.of(found.x, terms)

    if prior:
        # A machine that is slower in everything needs no other proportions.
        predicted = (costs * prior.factors(prior.hidden(inputs))).sum(axis=1) + 1e-9
        slower = np.average(data.log_nanoseconds - np.log(predicted), weights=data.importance)
        scaled = prior._replace(bias=prior.bias + slower)
        return descended(scaled, scaled.flat())
    members = [
        descended(Layers(first, np.zeros((_UNITS, terms)), np.zeros(terms)), 0.0)
        for first in random.normal(0, 0.3, (_MEMBERS, terms + OTHER_INPUTS, _UNITS))
    ]
    firsts, seconds, biases = zip(*members)
    return Layers(np.hstack(firsts), np.vstack(seconds) / _MEMBERS, np.mean(biases, axis=0))


def _loss(data: Dataset, costs: Array, inputs: Array, layers: Layers) -> tuple[float, Layers]:
    """With its gradient."""
    hidden = layers.hidden(inputs)
    priced = costs * layers.factors(hidden)
    totals = priced.sum(axis=1).astype(float) + 1e-9
    lost, pick_slopes = data.lost_by(np.log(totals), _SOFTNESS)
    error, time_slopes = _time_error(data, np.log(totals))
    by_factor = priced * ((pick_slopes + _TIME_PULL * time_slopes) / totals).astype(np.float32)[:, None]
    by_unit = by_factor @ layers.second.T * (1 - hidden**2)
    return lost + _TIME_PULL * error, Layers(inputs.T @ by_unit, hidden.T @ by_factor, by_factor.sum(axis=0))


def _time_error(data: Dataset, log_costs: Array) -> tuple[float, Array]:
    """With its slope in each predicted cost's logarithm."""
    errors = log_costs - data.log_nanoseconds
    shared = data.totals(data.importance * errors)
    sizes = np.hypot(errors - shared, _LARGE_ERROR)
    value = data.importance @ (2 * _LARGE_ERROR * (sizes - _LARGE_ERROR) + _SHARED_ERROR * shared**2)
    slopes = 2 * _LARGE_ERROR * data.importance * (errors - shared) / sizes
    return float(value), slopes + data.importance * (2 * _SHARED_ERROR * shared - data.totals(slopes))
