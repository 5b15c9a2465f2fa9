"""A small neural network that says what each count costs beside the others.

A processor overlaps its work, so a load costs less beside a cache miss than it does alone. The network reads
each term's share of the cost, and a few facts of the CPU and the matrix. It answers with a factor for each
term's weight, so a prediction is still a sum of terms that can be shown.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autotune.codegen.cpu import host
from autotune.ordering import Choice
from autotune.planning.cost.terms import Weights
from autotune.storage.packed import Array

_CONTEXT = 7
# Beside the terms' shares and the context: the total cost, and a constant.
OTHER_INPUTS = _CONTEXT + 2
# No factor is further from 1 than e to this power, however unlike the training cases a kernel is.
_FURTHEST = 4.0
_STORED_AS = "<f2"


def context_of(choice: Choice) -> list[float]:
    """Of the CPU and the largest sparse operand. Each is near 0 in a usual case, and seldom past 1."""
    cpu = choice.cpu or host()
    context = [math.log2(cpu.vector_bits / 256), math.log2(cpu.caches[1] / 2**19) / 2]
    matrix = max(choice.statistics.values(), key=lambda known: known.entries, default=None)
    if matrix and matrix.entries and matrix.shape:
        context += [
            math.log(matrix.entries / 30_000) / 4,
            math.log(matrix.entries / matrix.shape[0] / 8) / 2,
            matrix.irregularity - 0.5,
            matrix.line_novelty[0] - 0.5,
            math.log(matrix.skew[0]) / 2 if matrix.skew else 0.0,
        ]
    return context + [0.0] * (_CONTEXT - len(context))


def inputs_of(costs: Array, context: Array) -> Array:
    """One row for each row of `costs`, which holds the terms' nanoseconds at their plain weights."""
    totals = costs.sum(axis=1, keepdims=True) + 1e-9
    return np.hstack([2 * np.sqrt(costs / totals), context, np.log(totals / 1e5) / 4, np.ones_like(totals)])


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

    def hidden(self, inputs: Array) -> Array:
        return np.tanh(inputs @ self.first)

    def factors(self, hidden: Array) -> Array:
        return np.exp(np.clip(hidden @ self.second + self.bias, -_FURTHEST, _FURTHEST))


@dataclass(frozen=True)
class Network:
    weights: Weights
    """What the factors multiply. Their order is that of the terms in the layers."""
    parameters: str
    """The layers' arrays one after another, as little-endian 16-bit floats in base64."""

    def __post_init__(self) -> None:
        if not all(np.isfinite(part).all() for part in self.layers):
            raise ValueError("its network is damaged")

    @staticmethod
    def of(weights: Weights, layers: Layers) -> Network:
        return Network(weights, base64.b64encode(layers.flat().astype(_STORED_AS).tobytes()).decode())

    @staticmethod
    def plain(weights: Weights) -> Network:
        """One whose factors are all 1."""
        return Network.of(weights, Layers.of(np.zeros(len(weights)), len(weights)))

    @cached_property
    def layers(self) -> Layers:
        parameters = np.frombuffer(base64.b64decode(self.parameters, validate=True), _STORED_AS)
        return Layers.of(parameters.astype(float), len(self.weights))

    def nanoseconds(self, counts: Mapping[str, float], choice: Choice) -> dict[str, float]:
        """Term by term."""
        costs = np.array([[counts.get(term, 0.0) * weight for term, weight in self.weights.items()]])
        hidden = self.layers.hidden(inputs_of(costs, np.array([context_of(choice)])))
        priced = dict(zip(self.weights, (costs * self.layers.factors(hidden))[0].tolist()))
        return {term: priced.get(term, 0.0) for term in counts}
