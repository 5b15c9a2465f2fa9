"""Reductions of values, with their errors."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from autotune.frozen import replace
from autotune.measure.reference.contraction import contracted
from autotune.measure.reference.fields import Field
from autotune.measure.reference.operations import truth
from autotune.measure.reference.values import NO_ERROR, Numbers, Precision, ValueField, known, magnitude
from autotune.native.arrays import Array

_FOLDS = {"min": np.minimum, "max": np.maximum, "prod": np.multiply, "any": np.maximum, "all": np.minimum}
# A sum of terms with random signs stays within this many standard deviations, in whatever order it is added.
_DEVIATIONS = 32


def summed(
    factors: Sequence[ValueField],
    kept: Collection[str],
    extents: Mapping[str, int],
    precision: Precision,
    random_signs: bool,
) -> ValueField:
    """The sum of a product over the loops outside `kept`. With `random_signs`, its terms are uncorrelated."""
    if precision.type.exact:
        total = contracted([replace(factor, parts=factor.parts[:1]) for factor in factors], kept, extents)
        return ValueField.over(total, Numbers(precision.cast(total.parts[0])))
    # The factors' errors show in how much the magnitudes grow with them. Scaled up, they survive rounding.
    scale = max(1.0, 2.0**-30 / precision.epsilon)
    any_errors = any(_has_errors(factor) for factor in factors)
    fields = [
        replace(f, parts=(f.parts[0], f.parts[2], *([f.parts[2] + scale * f.parts[1]] if any_errors else [])))
        for f in factors
    ]
    total = contracted(fields, kept, extents)
    values, magnitudes = total.parts[:2]
    terms = _longest_sum(factors, kept, extents)
    errors = precision.rounding(values, magnitudes, len(factors), terms)
    if any_errors:
        errors += known(np.abs(total.parts[2] - magnitudes)) / scale
    reach = float(magnitudes.max(initial=0, where=np.isfinite(magnitudes)))
    if random_signs:
        largest_term = math.prod(factor.exactness.reach for factor in factors)
        reach = min(reach, _DEVIATIONS * math.sqrt(largest_term * reach))
    grain = math.prod(factor.exactness.grain for factor in factors)
    terms *= math.prod(factor.exactness.terms for factor in factors)
    return ValueField.over(total, Numbers(values, errors, precision.exactness(grain, reach, terms)))


def _has_errors(value: ValueField) -> bool:
    errors = value.parts[1]
    return bool(errors.any() if any(errors.strides) else errors.flat[:1].any())


def _longest_sum(factors: Sequence[Field], kept: Collection[str], extents: Mapping[str, int]) -> float:
    """At least the number of products that go into one element."""
    fixed, terms = set(kept), 1.0
    pending = tables = [factor.pattern for factor in factors if factor.columns]
    while pending := [table for table in pending if not table.columns.keys() <= fixed]:
        table = max(pending, key=lambda table: len(table.columns.keys() & fixed))
        terms *= int(np.bincount(table.grouped(sorted(fixed))[0]).max(initial=1))
        fixed |= table.columns.keys()
    if terms > max((table.rows for table in tables), default=1):
        # Along a chain of skewed matrices, the product of the longest rows is far too much.
        ones = [replace(table, parts=(np.ones(table.rows),)) for table in tables]
        terms = float(contracted(ones, kept, extents).parts[0].max(initial=1))
    dense = {loop: n for factor in factors for loop, n in factor.dense.items() if loop not in fixed}
    return terms * math.prod(dense.values())


def identity(reducer: str, precision: Precision) -> Array:
    if reducer not in ("min", "max"):
        return precision.cast(reducer != "any")
    if precision.type.kind in ("signed", "unsigned"):
        limits = np.iinfo(precision.type.numpy)
        return precision.cast(limits.max if reducer == "min" else limits.min)
    return precision.cast(
        reducer == "min" if precision.type.exact else math.inf * (1 if reducer == "min" else -1)
    )


def literal(number: complex, precision: Precision) -> Array:
    if not precision.type.exact or precision.type.kind == "bool":
        return np.asarray(number + 0.0)
    if math.isinf(number.real):
        return identity("min" if number.real > 0 else "max", precision)
    return np.asarray(int(number.real) % 2**64, np.uint64)


def folded(
    reducer: str, points: ValueField, loops: Collection[str], whole: int, precision: Precision
) -> ValueField:
    """Any reduction but a sum, where it has points. One of fewer than `whole` points also sees a zero."""
    numbers, groups = points.grouped([loop for loop in points.columns if loop not in loops])
    order, counts = np.argsort(numbers, kind="stable"), np.bincount(numbers)
    is_sorted = bool((order[1:] > order[:-1]).all())
    axes = tuple(axis for axis, loop in enumerate(points.dense, 1) if loop in loops)
    domain = replace(groups, dense={loop: n for loop, n in points.dense.items() if loop not in loops})

    def fold(function: np.ufunc, array: Array) -> Array:
        array = function.reduce(np.broadcast_to(array, points.shape), axes) if axes else array
        array = np.broadcast_to(array, (points.rows, *domain.shape[1:]))
        return function.reduceat(array if is_sorted else array[order], np.cumsum(counts) - counts)

    lengths = (counts * math.prod(points.shape[axis] for axis in axes)).reshape(-1, *[1] * len(domain.dense))

    def result(array: Array) -> Array:
        total = fold(_FOLDS[reducer], array)
        return np.where(lengths < min(whole, 2**62), _FOLDS[reducer](total, 0), total)

    each = truth(points.numbers, precision) if reducer in ("any", "all") else points.numbers.finished()
    values = result(each.values if reducer == "prod" else each.values.real)
    if precision.type.exact:
        return ValueField.over(domain, Numbers(precision.cast(values)))
    if reducer != "prod":
        errors = NO_ERROR
        if each.errors.any():
            # A point that is clearly not the extreme one adds no error.
            farthest = result(each.values.real + each.errors * (2 if reducer in ("max", "any") else -2))
            errors = np.where(farthest == values, 0, known(np.abs(farthest - values)))
            errors = np.where(fold(np.logical_or, np.isinf(each.errors)), np.inf, errors)
        exactness = replace(each.exactness, terms=1)
        return ValueField.over(domain, Numbers(values.astype(precision.wide, copy=False), errors, exactness))
    sizes = np.abs(each.values)
    relative = fold(np.add, np.where(each.errors > 0, each.errors / sizes, 0) + 4 * precision.epsilon)
    # In some order, the factors above 1 or those below it all come first.
    fits = fold(np.multiply, np.maximum(sizes, 1)) < precision.largest / 4
    fits &= fold(np.multiply, np.where(sizes > 0, np.minimum(sizes, 1), 1)) > precision.smallest * 4
    errors = np.where(fits, known(magnitude(values) * np.expm1(relative)), np.inf)
    return ValueField.over(domain, Numbers(values, errors))
