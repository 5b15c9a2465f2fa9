"""Level storage back to entries, and to SciPy's arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from autotune.levels.layout import layout_of
from autotune.native.arrays import Array
from autotune.storage.checking import Checked
from autotune.storage.entries import Entries
from autotune.storage.packed import Packed
from autotune.storage.values import for_scipy, is_half

# Past this many rows for each entry, a CSR result would be mostly positions.
_HYPERSPARSE = 2**10
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def to_entries(source: Checked) -> Entries:
    if isinstance(source, Entries):
        return source
    if isinstance(source, Packed):
        return _unpack(source)
    coordinates = np.nonzero(source)
    return Entries(source.shape, coordinates, source[coordinates])


def _unpack(packed: Packed) -> Entries:
    format, shape = packed.format, packed.shape
    position = np.zeros(1, np.int64)
    columns: list[Array] = []
    for stored in layout_of(format, shape).levels:
        children, position, column = stored.unpack(packed.arrays, position)
        columns = [*(np.repeat(above, children) for above in columns), column]
    coordinates: dict[int, Array] = {}
    for level, column in zip(format.levels, columns):
        within = level.within_block and level.block
        coordinates[level.dimension] = coordinates[level.dimension] * within + column if within else column
    entries = Entries(
        shape, tuple(coordinates[d] for d in range(len(shape))), packed.arrays["values"][position]
    )
    if not format.blocked:
        return entries
    return entries.where(np.all([column < n for column, n in zip(entries.coordinates, shape)], axis=0))


def compressed_matrix(packed: Packed) -> Any:
    """A CSR or CSC array that shares the packed arrays where their types allow."""
    arrays, count = packed.arrays, packed.arrays["pos1"].item(-1)
    kind, attributes = _shell(packed.format.dimensions[0], packed.shape)
    matrix = object.__new__(kind)
    matrix.__dict__ = attributes.copy()
    # The constructor would copy an array that is a view of a buffer of bytes, as our aligned ones are.
    index = _INT32 if max(count, *packed.shape) < 2**31 else _INT64
    matrix.indptr, matrix.indices = _as(arrays["pos1"], index), _as(arrays["crd1"][:count], index)
    matrix.data = np.ascontiguousarray(for_scipy(arrays["values"][:count]))
    return matrix


@lru_cache(maxsize=256)
def _shell(outer: int, shape: tuple[int, ...]) -> tuple[type[Any], dict[str, Any]]:
    """A matrix's class, and its attributes but the arrays. SciPy's constructor outlasts a small kernel."""
    matrix = (sparse.csc_array if outer else sparse.csr_array)(shape)
    return type(matrix), {name: x for name, x in vars(matrix).items() if not isinstance(x, np.ndarray)}


def _as(indices: Array, dtype: np.dtype[Any]) -> Array:
    same_width = indices.itemsize == dtype.itemsize and indices.flags.c_contiguous
    return indices.view(dtype) if same_width else indices.astype(dtype)


def shares_with_scipy(packed: Packed) -> bool:
    """Whether `to_scipy` gives a view, which later writes to the values show through."""
    return packed.format.is_csr_or_csc and not is_half(packed.arrays["values"].dtype)


def to_scipy(packed: Packed) -> Any:
    """CSR or CSC for a matrix whose rows or columns are compressed; otherwise COO. There are no repeats.

    SciPy has no f16 and no bf16, so those come as float32.
    """
    format = packed.format
    if format.is_csr_or_csc:
        return compressed_matrix(packed)
    entries = _unpack(packed)
    array = entries.to_scipy()
    by_fibres = format.rank == 2 and "singleton" not in format.kinds
    if by_fibres and packed.shape[format.dimensions[0]] <= _HYPERSPARSE * (
        len(entries.values) + _HYPERSPARSE
    ):
        return array.tocsr() if format.dimensions[0] == 0 else array.tocsc()
    array.has_canonical_format = format.dimensions == tuple(range(format.rank))
    return array
