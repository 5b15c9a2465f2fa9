"""Checks arrays from Python. Only NumPy touches them here, since SciPy's native code trusts indices too."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.errors import DataError
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.formats import Format
from autotune.native.arrays import Array
from autotune.native.indexing import is_canonical
from autotune.storage.entries import Entries, expand_positions
from autotune.storage.foreign import SparseArrays, adopted, is_sparse
from autotune.storage.packed import Packed
from autotune.storage.values import is_numeric

Checked = Array | Entries | Packed
_SIGNED = frozenset(map(np.dtype, ("int32", "int64")))
_UNSIGNED: dict[int, np.dtype[Any]] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}


class Prepared:
    """An operand that has been checked, and that keeps the forms that it is stored in."""

    shape: tuple[int, ...]


def values_of(source: Checked) -> Array:
    if isinstance(source, Packed):
        return source.arrays["values"]
    return source.values if isinstance(source, Entries) else source


def with_values(source: Checked, values: Array) -> Checked:
    if isinstance(source, Packed):
        return replace(source, arrays={**source.arrays, "values": values})
    return replace(source, values=values) if isinstance(source, Entries) else values


def shape_of(operand: Any) -> tuple[int, ...]:
    return (
        tuple(map(int, operand.shape))
        if isinstance(operand, Prepared) or is_sparse(operand)
        else numeric_array(operand).shape
    )


def arriving_format(operand: Any, keep_widths: bool = False) -> Format | None:
    """The format nearest to how a sparse operand is stored; None for a dense one.

    With `keep_widths`, a compressed matrix's 64-bit indices stay so, which saves each direct call a copy.
    """
    operand = adopted(operand)
    if not is_sparse(operand) or not (rank := len(operand.shape)):
        return None
    if rank == 1:
        return formats.of_kinds("compressed")
    if operand.format == "coo":
        return formats.coo(rank, soa=True)
    if operand.format == "gcxs":
        return formats.of_kinds(*["compressed"] * rank).permuted(operand.compressed_axes + operand.other_axes)
    if operand.format == "bsr" and np.ndim(operand.data) == 3 and math.prod(operand.data.shape[1:]) > 1:
        return formats.bsr(*operand.data.shape[1:])
    format = formats.CSC if operand.format == "csc" else formats.CSR
    wide = keep_widths and operand.format in ("csr", "csc") and operand.indices.itemsize == 8
    return Format(format.levels, 64, 64) if wide else format


def checked(operand: Any) -> Checked:
    """A dense array, a list of entries or, with no copy, a sorted CSR or CSC matrix with no repeats."""
    if type(operand) is np.ndarray:
        return numeric_array(operand)
    if isinstance(operand, Entries | Packed):
        return operand
    if not sparse.issparse(operand) and not isinstance(operand := adopted(operand), SparseArrays):
        return numeric_array(operand)
    shape = operand.shape
    if operand.format in ("csr", "csc") and len(shape) == 2:
        return _compressed(operand)
    if operand.format == "csr":
        _, indices, values = _compressed_arrays(operand, 1, shape[0])
        return Entries(shape, (indices,), values)
    if operand.format == "bsr":
        return _blocks(operand)
    if operand.format == "gcxs":
        return _flattened(operand)
    if operand.format != "coo":
        try:
            operand = operand.tocoo()
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise DataError(f"The sparse array is damaged: {error}.") from None
    values = numeric_array(operand.data)
    limits.require_within(values.size, limits.MAX_ENTRIES, "The number of entries")
    if values.ndim != 1 or [np.shape(column) for column in operand.coords] != [values.shape] * len(shape):
        raise DataError("Its coordinate and value arrays differ in length.")
    if not shape:
        return np.asarray(values.sum(dtype=values.dtype))
    return Entries(
        shape, tuple(_indices(column, extent) for column, extent in zip(operand.coords, shape)), values
    )


def numeric_array(operand: Any) -> Array:
    given = operand
    if type(operand) is not np.ndarray:
        operand = adopted(operand)
        if np.ma.is_masked(operand):
            raise DataError("It has masked values. Fill them first.")
        try:
            operand = np.asarray(operand)
        except (ValueError, TypeError) as error:
            raise DataError(f"It is not an array: {error}") from None
    if not is_numeric(operand.dtype):
        is_wrapped = operand.dtype == object and given is not operand and not operand.ndim
        found = f"is of the class {type(given).__name__}" if is_wrapped else f"holds {operand.dtype}"
        raise DataError(f"It must be a NumPy or SciPy array of numbers, but {found}.")
    return operand


def _integers(array: Any) -> Array:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iu" or array.ndim != 1:
        raise DataError("Its index arrays must be one-dimensional arrays of integers.")
    return array if array.dtype in _SIGNED else array.astype(np.int64)


def _indices(array: Any, extent: int) -> Array:
    indices = _integers(array)
    # Read as unsigned, a negative index is a huge one, so one pass finds both faults.
    bound = min(extent, 2 ** (8 * indices.itemsize - 1))
    if len(indices) and int(indices.view(_UNSIGNED[indices.itemsize]).max()) >= bound:
        place = int(np.argmax((indices < 0) | (indices >= extent)))
        raise DataError(
            f"Entry {place} has the index {indices[place]}, out of range for the extent {extent}."
        )
    return indices


def _compressed_arrays(matrix: Any, parents: int, extent: int) -> tuple[Array, Array, Array]:
    positions, values = _integers(matrix.indptr), numeric_array(matrix.data)
    if len(positions) != parents + 1 or positions[0] != 0 or (positions[1:] < positions[:-1]).any():
        raise DataError(f"Its indptr must have {parents + 1} values that start at 0 and never fall.")
    count = int(positions[-1])
    limits.require_within(count, limits.MAX_ENTRIES, "The number of entries")
    indices = _integers(matrix.indices)
    if values.ndim != (3 if matrix.format == "bsr" else 1) or count > min(len(indices), len(values)):
        raise DataError(f"Its indptr promises {count} entries, which its indices and data do not hold.")
    return positions, _indices(indices[:count], extent), values[:count]


def _compressed(matrix: Any) -> Entries | Packed:
    format = formats.CSR if matrix.format == "csr" else formats.CSC
    outer, inner = format.dimensions
    shape, positions, indices, values = (
        matrix.shape,
        matrix.indptr,
        matrix.indices,
        numeric_array(matrix.data),
    )
    if is_canonical(positions, indices, shape[inner]) and len(positions) == shape[outer] + 1:
        count = int(positions[-1])
        if values.ndim == 1 and count <= len(values):
            return Packed(
                format, shape, {"pos1": positions, "crd1": indices[:count], "values": values[:count]}
            )
    positions, indices, values = _compressed_arrays(matrix, shape[outer], shape[inner])
    columns = expand_positions(positions), indices
    return Entries(shape, (columns[outer], columns[inner]), values)


def _flattened(tensor: SparseArrays) -> Entries:
    groups = tensor.compressed_axes, tensor.other_axes
    extents = [[tensor.shape[axis] for axis in axes] for axes in groups]
    positions, indices, values = _compressed_arrays(tensor, *map(math.prod, extents))
    columns = np.unravel_index(expand_positions(positions), extents[0]) + np.unravel_index(
        indices, extents[1]
    )
    by_axis = dict(zip(groups[0] + groups[1], columns))
    return Entries(tensor.shape, tuple(by_axis[axis] for axis in range(tensor.ndim)), values)


def _blocks(matrix: Any) -> Entries:
    blocks = numeric_array(matrix.data)
    if blocks.ndim != 3 or any(
        size == 0 or extent % size for extent, size in zip(matrix.shape, blocks.shape[1:])
    ):
        raise DataError(f"Its blocks, of shape {blocks.shape[1:]}, do not tile the shape {matrix.shape}.")
    _, height, width = blocks.shape
    positions, indices, blocks = _compressed_arrays(
        matrix, matrix.shape[0] // height, matrix.shape[1] // width
    )
    block, row, column = (index.ravel() for index in np.indices(blocks.shape))
    rows = expand_positions(positions)[block] * height + row
    return Entries(matrix.shape, (rows, indices[block].astype(np.int64) * width + column), blocks.ravel())
