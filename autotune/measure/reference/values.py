"""Values with bounds on their errors: how far from them a right result may be, in any order of its sums."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autotune.frozen import cached_property, frozen, replace
from autotune.language.types import ElementType
from autotune.measure.reference.fields import Field
from autotune.native.arrays import Array

_MOST_DRIFT = 0.05
_GRAINS = (1.0, 2.0**-2, 2.0**-8)
NO_ERROR = np.zeros(())


@frozen
class Exactness:
    """What is known of all the elements of a value together."""

    grain: float = 0.0
    """A power of two that divides every term, if nothing has rounded. Otherwise 0."""
    reach: float = math.inf
    """No finite partial result is larger."""
    terms: float = 1
    """The length of the longest sum."""


TRUTH = Exactness(1.0, 1.0)


class Numbers(NamedTuple):
    """Arrays that broadcast together. An infinite error means that the element cannot be judged.

    Exact numbers keep the errors that rounding would have made, since a compiler may merge their sums into a
    later one that does round.
    """

    values: Array
    errors: Array = NO_ERROR
    exactness: Exactness = Exactness()

    def finished(self) -> Numbers:
        """For a use that no compiler can regroup, such as a function's argument."""
        if not self.exactness.grain:
            return self
        unknown = np.isinf(self.errors)
        return self._replace(errors=np.where(unknown, np.inf, 0.0) if unknown.any() else NO_ERROR)


@dataclass(frozen=True, eq=False)
class ValueField(Field):
    """A field whose parts are its values, their errors and their magnitudes."""

    exactness: Exactness = Exactness()

    @staticmethod
    def over(domain: Field, numbers: Numbers) -> ValueField:
        sizes = NO_ERROR if numbers.values.dtype.kind in "iu" else magnitude(numbers.values)
        parts = (np.broadcast_to(part, domain.shape) for part in (numbers.values, numbers.errors, sizes))
        return ValueField(domain.rows, domain.columns, domain.dense, tuple(parts), numbers.exactness)

    @property
    def numbers(self) -> Numbers:
        return Numbers(self.parts[0], self.parts[1], self.exactness)

    def numbers_at(self, domain: Field) -> tuple[Numbers, Array]:
        (values, errors), present = replace(self, parts=self.parts[:2]).at(domain)
        return Numbers(values, errors, self.exactness), present


def magnitude(values: Array) -> Array:
    """For a complex number, a bound on the products of its parts."""
    return np.asarray(
        np.abs(values.real) + np.abs(values.imag) if values.dtype.kind == "c" else np.abs(values)
    )


def finite_magnitude(values: Array) -> Array:
    return np.where(np.isfinite(values), magnitude(values), 0.0)


@frozen
class Precision:
    """An element type, as the reference models it in the widest type of its kind."""

    type: ElementType

    @cached_property
    def wide(self) -> np.dtype[Any]:
        whole = np.uint64 if self.type.name == "u64" else np.int64
        return np.dtype({"float": np.float64, "complex": np.complex128}.get(self.type.kind, whole))

    @cached_property
    def _limits(self) -> Any:
        if self.type.name != "bf16":
            return np.finfo(self.type.numpy)
        # It takes longer to import than all the rest of a worker.
        import ml_dtypes

        return ml_dtypes.finfo(self.type.numpy)

    @property
    def epsilon(self) -> float:
        return float(self._limits.eps)

    @property
    def largest(self) -> float:
        return float(self._limits.max)

    @property
    def smallest(self) -> float:
        return float(self._limits.tiny)

    def cast(self, values: Any) -> Array:
        """Rounded or wrapped to the type, and widened again."""
        values = np.asarray(values)
        if values.dtype.kind == "c" and self.type.kind not in ("complex", "bool"):
            values = values.real
        return values.astype(self.type.numpy, copy=False).astype(self.wide, copy=False)

    def given(self, values: Any) -> Numbers:
        """Numbers that the kernel reads, and has not computed."""
        values = self.cast(values)
        if self.type.exact:
            return Numbers(values)
        for grain in _GRAINS:
            # The first few rule most data out.
            if _are_multiples(values.flat[:16], grain) and _are_multiples(values, grain):
                return Numbers(
                    values, NO_ERROR, Exactness(grain, float(finite_magnitude(values).max(initial=0)))
                )
        return Numbers(values)

    def rounding(self, values: Array, magnitudes: Array, operands: int, terms: float = 1) -> Array:
        """The error of a sum of `terms` products of `operands` numbers, whose magnitudes add up to these.

        Rounding errors mostly cancel, and grow as the root of the terms. In a sum of like terms they drift.
        """
        errors = np.asarray(magnitudes * (self.epsilon * 4 * (operands + math.sqrt(terms))))
        if terms > 1:
            errors += finite_magnitude(values) * min(_MOST_DRIFT, self.epsilon * terms / 2)
        errors += (magnitudes > 0) * (self.smallest * 2**20)
        # Past an overflow or a NaN, the result depends on the order of the operations.
        return np.where((magnitudes < self.largest) & ~np.isnan(values), errors, np.inf)

    def exactness(self, grain: float, reach: float, terms: float = 1) -> Exactness:
        """Multiples of the grain are exact while they fit in the significand, here with a bit to spare."""
        fits = self.smallest < grain and reach <= grain / self.epsilon
        return Exactness(grain, reach, terms) if fits else Exactness(terms=terms)


def common_exactness(each: Iterable[Exactness]) -> Exactness:
    """Of a choice among several values."""
    grains, reaches, terms = zip(*((one.grain, one.reach, one.terms) for one in each))
    return Exactness(min(grains), max(reaches), max(terms))


def known(errors: Array) -> Array:
    """The errors, with infinity for the NaN that infinite ones leave in a product or a difference."""
    return np.where(np.isnan(errors), np.inf, errors)


def _are_multiples(values: Array, grain: float) -> bool:
    scaled = values if grain == 1 else values / grain
    return bool((np.rint(scaled) == scaled).all())
