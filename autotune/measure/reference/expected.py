"""What a kernel should give, and the comparison of a result with it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from autotune.frozen import cached_property, frozen
from autotune.measure.reference.accesses import dimension
from autotune.measure.reference.fields import Field, numbered
from autotune.measure.reference.values import Numbers, finite_magnitude
from autotune.memory import require_memory
from autotune.native.arrays import Array

# An element counts as unchecked once its tolerance is this share of both its own size and the mean element's.
_TOO_COARSE = 0.5


@frozen
class ExpectedTensor:
    """With `coordinates`, the values are a list of entries, and every other element is zero."""

    name: str
    shape: tuple[int, ...]
    values: Array
    tolerances: Array
    coordinates: tuple[Array, ...] | None

    @staticmethod
    def of(name: str, domain: Field, numbers: Numbers, shape: tuple[int, ...]) -> ExpectedTensor:
        values, errors, _ = numbers.finished()
        undefined = ~np.isfinite(values) if values.dtype.kind == "c" else np.isnan(values)
        parts = (values, np.where(undefined, np.inf, errors) if undefined.any() else errors)
        field = Field(
            domain.rows, domain.columns, domain.dense, tuple(np.broadcast_to(p, domain.shape) for p in parts)
        )
        dimensions = [dimension(number) for number in range(len(shape))]
        if math.prod(shape) > max(1, 4 * field.size):
            field = field.listing(dimensions)
            values, errors = field.parts
            return ExpectedTensor(name, shape, values, errors, tuple(field.columns[d] for d in dimensions))
        require_memory(48 * math.prod(shape), f"Checking a result of shape {shape}")
        wholes = np.zeros(shape, values.dtype), np.zeros(shape)
        for whole, part in zip(wholes, field.parts if field.rows else ()):
            target = whole.transpose([dimensions.index(d) for d in (*field.columns, *field.dense)])
            target[tuple(field.columns.values())] = part if field.columns else part[0]
        return ExpectedTensor(name, shape, *wholes, None)

    @cached_property
    def coarseness(self) -> tuple[int, float]:
        """How many elements are unchecked, and the largest relative tolerance among the others.

        A tolerance is relative to its element, or to the mean one if larger, since some sums cancel.
        """
        if not self.tolerances.any():
            return 0, 0.0
        sizes = finite_magnitude(self.values)
        counted = sizes[np.isfinite(self.tolerances) & (sizes > 0)]
        scales = np.maximum(sizes, counted.mean() if counted.size else np.finfo(float).tiny)
        with np.errstate(over="ignore"):
            relative = np.where(
                np.isinf(self.values) & np.isfinite(self.tolerances), 0, self.tolerances / scales
            )
        unchecked = relative >= _TOO_COARSE
        return int(unchecked.sum()), float(relative.max(initial=0, where=~unchecked))

    def fault(self, result: Any, allows_nan: bool) -> str:
        if result.shape != self.shape:
            return f"the result has the shape {result.shape}, but should have {self.shape}"
        if sparse.issparse(result):
            result = result.tocoo()
            if numbered(result.coords, result.nnz)[1] < result.nnz:
                return "the result repeats a coordinate"
            result = result.toarray() if self.coordinates is None else result
        found, strays = (result, 0) if self.coordinates is None else self._at_entries(result, allows_nan)
        found = np.asarray(found, np.float32 if found.dtype.kind == "V" else None)
        right = np.asarray(found == self.values)
        if not right.all():
            with np.errstate(invalid="ignore", over="ignore"):
                right |= (np.abs(found - self.values) <= self.tolerances) & (self.tolerances > 0)
            right |= np.isinf(self.tolerances) | (np.isnan(found) & allows_nan)
        if right.all():
            return f"{strays:,} elements that should be zero are not" if strays else ""
        first = np.unravel_index(np.argmin(right), right.shape)
        place = first if self.coordinates is None else [column[first] for column in self.coordinates]
        got, wanted = found[first].item(), self.values[first].item()
        return f"[{','.join(map(str, place))}] is {got}, but should be {wanted}"

    def _at_entries(self, result: Any, allows_nan: bool) -> tuple[Array, int]:
        """The result at the expected entries, and how many of its other elements are not zero."""
        assert self.coordinates is not None
        if sparse.issparse(result):
            columns = [np.concatenate(pair) for pair in zip(self.coordinates, result.coords)]
            numbers, count = numbered(columns, len(columns[0]))
            elements = np.zeros(count, result.dtype)
            elements[numbers[len(self.values) :]] = result.data
            found, result = elements[numbers[: len(self.values)]], elements
        else:
            found = result[self.coordinates]
        strays = np.count_nonzero(result) - np.count_nonzero(found)
        excused = np.isnan(result).sum() - np.isnan(found).sum() if allows_nan else 0
        return found, int(strays - excused)


@frozen
class Expected:
    outputs: tuple[ExpectedTensor, ...]
    allows_nan: bool = False
    """A format stores zeros that the data lacks, and there is an infinity or a NaN to multiply them."""

    @property
    def unchecked(self) -> int:
        """How many elements have a tolerance so wide that zero, or any value at all, would pass."""
        return sum(output.coarseness[0] for output in self.outputs)

    @property
    def coarseness(self) -> float:
        """The largest relative tolerance of a checked element. It is 0 if the check is exact."""
        return max(output.coarseness[1] for output in self.outputs)

    def fault(self, result: Any) -> str:
        """What is wrong with the result, or nothing. Several outputs are given as a tuple."""
        results = result if isinstance(result, tuple) else (result,)
        if len(results) != len(self.outputs):
            return f"there are {len(results)} results, but should be {len(self.outputs)}"
        for output, found in zip(self.outputs, results):
            if fault := output.fault(found, self.allows_nan):
                return f"{output.name}: {fault}" if self.outputs[1:] else fault
        return ""
