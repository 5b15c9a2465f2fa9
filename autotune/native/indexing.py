"""Checks on index arrays, and moves by them. NumPy does the first few, and native code the rest.

So a short script neither loads a routine nor imports what writes one.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np

from autotune import limits, system
from autotune.native.arrays import Array, DType, address, empty, zeros

# NumPy passes over this many elements in the time that a routine takes to load from the cache.
_WORK_OF_LOADING = 2**21
# And over this many in the time that it takes to start.
_WORK_OF_A_CALL = 5000
_SIGNED = frozenset(map(np.dtype, ("int32", "int64")))
_work_done: dict[str, int] = defaultdict(int)
_compare_bytes = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", system.c_library())
)


def is_canonical(positions: Array, indices: Array, extent: int) -> bool:
    """Whether these are the sound arrays of a sorted CSR matrix with no repeats and `extent` columns.

    They may hold anything, but are False unless they are contiguous vectors of int32 or int64.
    """
    if not (_are_index_arrays(positions, indices) and len(positions)):
        return False
    if _loading_pays("is_canonical", len(indices)):
        return _natively("is_canonical", positions, indices, extent)
    if not _in_range(positions, indices, extent):
        return False
    used = indices[: positions[-1]]
    rising = np.empty(len(used) + 1, bool)
    np.greater(used[1:], used[:-1], out=rising[1:-1])
    rising[positions] = True
    return bool(rising.all())


def is_in_range(positions: Array, indices: Array, extent: int) -> bool:
    """As `is_canonical`, but a row may be in any order and have repeats. That takes less time to check."""
    if not (_are_index_arrays(positions, indices) and len(positions)):
        return False
    if _loading_pays("is_in_range", len(indices)):
        return _natively("is_in_range", positions, indices, extent)
    return _in_range(positions, indices, extent)


def rows_are_canonical(positions: Array, indices: Array, extent: int, rows: Array) -> bool:
    """As `is_canonical`, for only these rows, which must be contiguous and are trusted to be the matrix's."""
    if not (_are_index_arrays(positions, indices) and 0 <= (entries := positions.item(-1)) <= len(indices)):
        return False
    unsigned = np.dtype(f"u{rows.itemsize}")
    routine = _loaded("rows_are_canonical", positions.dtype, indices.dtype, unsigned, None, None, None)
    return bool(routine([address(positions), address(indices), address(rows)], [rows.size, extent, entries]))


def equal(given: object, own: Array) -> bool:
    """Whether `given` has the indices of `own`, which is contiguous."""
    if type(given) is np.ndarray and (given.dtype, given.shape, given.strides) == (
        own.dtype,
        own.shape,
        own.strides,
    ):
        return not _compare_bytes(address(given), address(own), own.nbytes)
    return np.array_equal(np.asarray(given), own)


def gather(out: Array, values: Array, sources: Array) -> None:
    """Sets out[p] to values[sources[p] - 1], or to zero where sources[p] is 0.

    `sources` is unsigned, contiguous, as long as `out`, and trusted to stay within `values`. `out` is
    contiguous, and overlaps neither.
    """
    assert len(out) == len(sources) and out.flags.c_contiguous and sources.flags.c_contiguous
    plain = values.dtype == out.dtype and values.flags.c_contiguous and values.flags.aligned and len(values)
    if plain and _loading_pays("gather", 8 * len(out)):
        routine = _loaded("gather", out.dtype, out.dtype, sources.dtype, None)
        routine([address(out), address(values), address(sources)], [len(out)])
    else:
        out[...] = np.concatenate([np.zeros(1, values.dtype), values])[sources]


def group_by_value(values: Array, extent: int) -> tuple[Array, Array]:
    """A counting sort: where each value's group starts, and the places of all groups in turn, each rising.

    `values` is unsigned, contiguous, and trusted to stay below `extent`.
    """
    starts = zeros(extent + 2, np.uint32, f"Grouping by {extent:,} values")
    places = empty(values.shape, starts.dtype, "Grouping an index array")
    if _loading_pays("group_by_value", 64 * len(values)):
        routine = _loaded("group_by_value", values.dtype, starts.dtype, places.dtype, None, None)
        routine([address(values), address(starts), address(places)], [len(values), extent])
    else:
        starts[1:-1] = np.cumsum(np.bincount(values.astype(np.intp), minlength=extent))
        places[...] = np.argsort(values, kind="stable")
    return starts[:-1], places


def _are_index_arrays(*arrays: Array) -> bool:
    for array in arrays:
        if type(array) is not np.ndarray or array.dtype not in _SIGNED or array.ndim != 1:
            return False
        if not ((flags := array.flags).c_contiguous and flags.aligned):
            return False
    return True


def _in_range(positions: Array, indices: Array, extent: int) -> bool:
    room = min(len(indices), limits.MAX_ENTRIES)
    if positions[0] != 0 or positions[-1] > room or (positions[1:] < positions[:-1]).any():
        return False
    used = indices[: positions[-1]]
    return not len(used) or bool(used.min() >= 0 and int(used.max()) < extent)


def _natively(check: str, positions: Array, indices: Array, extent: int) -> bool:
    routine = _loaded(check, positions.dtype, indices.dtype, None, None, None)
    room = min(len(indices), limits.MAX_ENTRIES)
    return bool(routine([address(positions), address(indices)], [len(positions) - 1, extent, room]))


def _loading_pays(routine: str, work: int) -> bool:
    _work_done[routine] += work + _WORK_OF_A_CALL
    return _work_done[routine] >= _WORK_OF_LOADING


@cache
def _loaded(routine: str, *kinds: DType | None) -> Callable[[list[int], list[int]], int]:
    from autotune.native import indexing_routines

    return getattr(indexing_routines, routine).specialised(kinds, {})
