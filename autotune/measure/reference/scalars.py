"""The language's operators on single numbers, each with a bound on its error.

Sums, products and quotients are plain Python, since a recurrence takes millions of them one after another.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotune.measure.reference import operations, reductions
from autotune.measure.reference.values import Numbers, Precision

Scalar = tuple[Any, float]
"""A value, and how far from it a right result may be."""

_COMBINERS = {"min": "min", "max": "max", "any": "or", "all": "and"}


class Arithmetic:
    def __init__(self, precision: Precision) -> None:
        self.precision, self._is_exact = precision, precision.type.exact
        self._epsilon = 0.0 if self._is_exact else 4 * precision.epsilon
        self._smallest, self._largest = (
            (0.0, math.inf) if self._is_exact else (precision.smallest, precision.largest)
        )
        self.zero, self.one = self.number(0), self.number(1)

    def number(self, value: Any) -> Scalar:
        return self.precision.cast(reductions.literal(value, self.precision)).item(), 0.0

    def added(self, terms: Sequence[Scalar]) -> Scalar:
        if len(terms) == 1:
            return terms[0]
        values, errors = zip(*terms)
        return self._rounded(sum(values), sum(errors), sum(map(abs, values)), 1 + math.sqrt(len(values)))

    def multiplied(self, factors: Sequence[Scalar]) -> Scalar:
        value, error = factors[0]
        for factor, its_error in factors[1:]:
            value, error = value * factor, error * (abs(factor) + its_error) + abs(value) * its_error
        return self._rounded(value, error, abs(value), len(factors) - 1)

    def called(self, name: str, arguments: Sequence[Scalar]) -> Scalar:
        (first, first_error), (last, last_error) = arguments[0], arguments[-1]
        if name == "/" and 4 * last_error < abs(last) < math.inf:
            quotient = first / last
            error = (first_error + abs(quotient) * last_error) / (abs(last) - last_error)
            return self._rounded(quotient, error, abs(quotient), 2)
        if name == "**" and arguments[1] == (2, 0.0):
            return self.multiplied([arguments[0]] * 2)
        return _scalar(operations.called(name, [self._numbers(each) for each in arguments], self.precision))

    def reduced(self, reducer: str, points: Sequence[Scalar]) -> Scalar:
        if reducer in ("sum", "prod") and points:
            return self.added(points) if reducer == "sum" else self.multiplied(points)
        total = (
            self.number(0) if reducer == "sum" else (reductions.identity(reducer, self.precision).item(), 0.0)
        )
        if reducer in ("min", "max") and points and not any(value != value for value, _ in points):
            values, errors = zip(*points)
            return (min if reducer == "min" else max)(values), max(errors)
        for point in points:
            total = self.called(_COMBINERS[reducer], [total, point])
        return total

    def converted(self, number: Scalar, source: Precision) -> Scalar:
        if source == self.precision:
            return number
        given = Numbers(np.asarray(number[0], source.wide), np.asarray(number[1]))
        return _scalar(operations.converted(given, source, self.precision))

    def _numbers(self, number: Scalar) -> Numbers:
        return Numbers(np.asarray(number[0], self.precision.wide), np.asarray(number[1]))

    def _rounded(self, value: Any, error: float, magnitude: float, steps: float) -> Scalar:
        if self._is_exact:
            whole = value != 0 if self.precision.type.kind == "bool" else value % 2**64
            return self.precision.cast(np.uint64(whole)).item(), math.inf if error else 0.0
        # Past an overflow or a NaN, the result depends on the order of the operations.
        if not (magnitude < self._largest and error < math.inf):
            return value, 0.0 if math.isinf(magnitude) and abs(
                value
            ) == magnitude and error == 0 else math.inf
        return value, error + steps * (self._epsilon * magnitude + self._smallest * (magnitude > 0))


def _scalar(numbers: Numbers) -> Scalar:
    return numbers.values.item(), float(numbers.errors)
