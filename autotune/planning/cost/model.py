"""The cost model: a weight for each term, and a small neural network that adjusts the weights to each nest.

A processor overlaps its work, so a load costs less beside a cache miss than it does alone. The network reads
each term's share of one outermost nest's cost, and a few facts of the CPU and the data. It answers with a
factor for each term's weight, so a prediction is still a sum of terms that can be shown.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from autotune.codegen.cpu import Cpu
from autotune.frozen import cached_property, frozen
from autotune.native.arrays import Array
from autotune.planning.cost.terms import OVERHEADS, Weights
from autotune.storage.statistics import Statistics

_FACTS = 7
# Beside the terms' shares and those facts: the total cost, and a constant.
OTHER_INPUTS = _FACTS + 2
# No factor is further from 1 than e to this power, however unlike the training cases a kernel is.
_FURTHEST = 3.0
_STORED_AS = "<f2"


def facts_of(cpu: Cpu, statistics: Mapping[str, Statistics]) -> Array:
    """Of the CPU and the largest sparse operand. Each is near 0 in a usual case, and never far past 1."""
    facts = [math.log2(cpu.vector_bits / 512), math.log2(cpu.caches[1] / 2**20) / 2]
    matrix = max(statistics.values(), key=lambda known: known.entries, default=None)
    if matrix and matrix.entries and min(matrix.shape, default=0):
        facts += [
            math.log(matrix.entries / 30_000) / 4,
            math.log(matrix.entries / matrix.shape[0] / 8) / 2,
            matrix.irregularity - 0.5,
            matrix.line_novelty[0] - 0.5,
            math.log(matrix.skew[0]) / 2 if matrix.skew else 0.0,
        ]
    return np.clip(facts + [0.0] * (_FACTS - len(facts)), -1.5, 1.5)


def read_by_network(terms: Iterable[str]) -> Array:
    return np.array([term not in OVERHEADS for term in terms])


def inputs_of(costs: Array, is_read: Array, facts: Array) -> Array:
    """One row for each row of `costs`, which holds the terms' nanoseconds at their plain weights."""
    costs = costs * is_read
    totals = costs.sum(axis=1, keepdims=True) + 1e-9
    size = (np.log(totals / 1e5) / 4).clip(-2, 2)
    return np.concatenate([2 * np.sqrt(costs / totals), facts, size, np.ones(size.shape)], axis=1)


class Layers(NamedTuple):
    first: Array
    """From the inputs to the hidden units."""
    second: Array
    """From those to the logarithms of the terms' factors."""
    bias: Array

    @staticmethod
    def of(parameters: Array, terms: int) -> Layers:
        inputs = terms + OTHER_INPUTS
        units = (len(parameters) - terms) // (inputs + terms)
        first, second, bias = np.split(parameters, [inputs * units, (inputs + terms) * units])
        return Layers(first.reshape(inputs, units), second.reshape(units, terms), bias.reshape(terms))

    def flat(self) -> Array:
        return np.concatenate([part.ravel() for part in self])

    def as_text(self) -> str:
        return base64.b64encode(self.flat().astype(_STORED_AS).tobytes()).decode()

    def hidden(self, inputs: Array) -> Array:
        return np.maximum(inputs @ self.first, 0)

    def factors(self, hidden: Array) -> Array:
        return np.exp((hidden @ self.second + self.bias).clip(-_FURTHEST, _FURTHEST))


@frozen
class CostModel:
    weights: Weights
    """Their order is that of the terms in the network."""
    network: str = ""
    """Its layers' arrays one after another, as little-endian 16-bit floats in base64. It may have none."""

    @cached_property
    def layers(self) -> Layers:
        parameters = np.frombuffer(base64.b64decode(self.network, validate=True), _STORED_AS).astype(float)
        return Layers.of(parameters if self.network else np.zeros(len(self.weights)), len(self.weights))

    @property
    def is_sound(self) -> bool:
        return all(np.isfinite(part).all() for part in self.layers)

    def nanoseconds(self, by_nest: Sequence[Mapping[str, float]], facts: Array) -> Array:
        """For each term of the weights, over all these nests."""
        costs = self._weights * [
            np.fromiter(map(own.get, self.weights, repeat(0.0)), float) for own in by_nest
        ]
        inputs = inputs_of(costs, self._is_read, facts[None].repeat(len(costs), axis=0))
        return (costs * self.layers.factors(self.layers.hidden(inputs))).sum(axis=0)

    @cached_property
    def _weights(self) -> Array:
        return np.array([*self.weights.values()])

    @cached_property
    def _is_read(self) -> Array:
        return read_by_network(self.weights)
