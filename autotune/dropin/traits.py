"""All that a kernel depends on in an operand, apart from its shape."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autotune.language.formats import Format
from autotune.native.arrays import Array
from autotune.storage.checking import arriving_format, numeric_array
from autotune.storage.foreign import SparseArrays, adopted

_COMPRESSED = sparse.csr_array, sparse.csr_matrix, sparse.csc_array, sparse.csc_matrix
_NUMBERS = (bool, int, float, complex)


class Traits(NamedTuple):
    kind: Any
    """Its dtype or, for a Python number, a zero of its class."""
    format: Format | None
    axes: tuple[int, ...] | None
    """For a dense array that is not row-major: an order of its axes in which it is, if there is one."""


def usable(operand: Any) -> Any:
    """A Python number, a NumPy array, or a sparse array. Its memory is not copied."""
    if type(operand) in _NUMBERS or sparse.issparse(operand):
        return operand
    operand = adopted(operand)
    return operand if isinstance(operand, SparseArrays) else numeric_array(operand)


def summary(operand: Any) -> tuple[Any, ...] | None:
    """Quick to make, and equal for operands that one plan serves. None for the rarer classes."""
    kind = type(operand)
    if kind is np.ndarray:
        return operand.dtype, operand.shape, operand.strides
    if kind in _COMPRESSED:
        values, indices, shape = operand.data, operand.indices, operand.shape
        if type(values) is type(indices) is np.ndarray:
            return kind, values.dtype, indices.dtype, shape, values.size.bit_length()
    if kind is sparse.coo_array and type(values := operand.data) is np.ndarray:
        return kind, values.dtype, operand.shape, values.size.bit_length()
    return (kind,) if kind in _NUMBERS else None


def traits_of(operand: Any) -> Traits:
    if type(operand) in _NUMBERS:
        return Traits(type(operand)(), None, None)
    if isinstance(operand, np.ndarray):
        return Traits(operand.dtype, None, _row_major_axes(operand))
    dtype = operand.data.dtype if isinstance(operand, SparseArrays) else operand.dtype
    return Traits(dtype, arriving_format(operand, keep_widths=True), None)


def _row_major_axes(array: Array) -> tuple[int, ...] | None:
    if array.flags.c_contiguous:
        return None
    axes = tuple(sorted(range(array.ndim), key=lambda axis: -array.strides[axis]))
    return axes if array.transpose(axes).flags.c_contiguous else None
