"""The checks that every format shares, and the one form in which a reader returns its tensor."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.errors import DataError
from autotune.memory import require_memory

Tensor: TypeAlias = "sparse.csr_array | sparse.coo_array | np.ndarray"

COMPLEX = "The matrix is complex, and kernels take real values. Save its real part or its magnitudes."
_ROWS_THAT_ALWAYS_SUIT_CSR = 2**24
_MOST_ROWS_PER_ENTRY = 16


def require_size(shape: Sequence[int], entries: int) -> None:
    limits.require_within(len(shape), limits.MAX_RANK, "The rank")
    for extent in shape:
        if extent < 0:
            raise DataError(f"The extent {extent} is negative.")
        limits.require_within(int(extent), limits.MAX_EXTENT, "An extent")
    limits.require_within(entries, limits.MAX_ENTRIES, "The number of entries")


def require_room(rank: int, entries: int) -> None:
    # The entries exist twice while they are sorted.
    require_memory(2 * entries * (4 * rank + 8), f"Loading {entries:,} entries")


def real_values(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "c":
        raise DataError(COMPLEX)
    if values.dtype.kind not in "biuf":
        raise DataError(f"The values have the type {values.dtype}, and kernels take real numbers.")
    return values.astype(np.float64, copy=False)


def dense(array: np.ndarray) -> np.ndarray:
    require_size(array.shape, array.size)
    require_memory(8 * array.size, f"Loading {array.size:,} entries")
    return np.asarray(real_values(array), order="C")


def canonical(tensor: sparse.coo_array) -> Any:
    """Sorts a tensor whose coordinates are in range, and sums its duplicates. Explicit zeros stay."""
    tensor.data = real_values(tensor.data)
    most_rows = max(_ROWS_THAT_ALWAYS_SUIT_CSR, _MOST_ROWS_PER_ENTRY * tensor.nnz)
    if tensor.ndim == 2 and tensor.shape[0] <= most_rows:
        return tensor.tocsr()
    with np.errstate(all="ignore"):
        tensor.sum_duplicates()
    return tensor


def from_coordinates(
    shape: Sequence[int], coordinates: Sequence[np.ndarray], values: np.ndarray, base: int = 0
) -> Any:
    """`base` is the number that the file gives to the first row."""
    require_size(shape, len(values))
    require_room(len(shape), len(values))
    for axis, (extent, column) in enumerate(zip(shape, coordinates, strict=True), start=1):
        if len(column) and (column.min() < base or column.max() >= extent + base):
            entry = int(np.argmax((column < base) | (column >= extent + base)))
            raise DataError(
                f"Entry {entry + 1:,} has the coordinate {column[entry]:.0f} in dimension {axis}, "
                f"outside {base} to {extent + base - 1}. Correct the entry or the stated shape."
            )
    index_type = np.int32 if max(shape) < 2**31 else np.int64
    from_zero = tuple((column - base).astype(index_type, copy=False) for column in coordinates)
    return canonical(sparse.coo_array((real_values(values), from_zero), shape=tuple(map(int, shape))))


def from_scipy(tensor: Any) -> Any:
    """SciPy's conversions trust the indices, which its file readers do not check."""
    if tensor.format == "dia":
        # SciPy's own conversion takes time and memory for every row, however few are filled.
        diagonals, columns = np.nonzero(tensor.data[:, : tensor.shape[1]])
        rows = columns - tensor.offsets[diagonals]
        inside = (rows >= 0) & (rows < tensor.shape[0])
        return from_coordinates(
            tensor.shape, (rows[inside], columns[inside]), tensor.data[diagonals, columns][inside]
        )
    if tensor.format in ("csr", "csc", "bsr"):
        outer_coordinates(tensor.indptr, len(tensor.indptr) - 1, len(tensor.indices))
        tensor.check_format(full_check=True)
    require_size(tensor.shape, tensor.nnz)
    require_room(tensor.ndim, tensor.nnz)
    listed = tensor.tocoo()
    return from_coordinates(listed.shape, listed.coords, listed.data)


def outer_coordinates(positions: np.ndarray, extent: int, entries: int, base: int = 0) -> np.ndarray:
    """The row of each entry of a CSR matrix, or the column for CSC."""
    if len(positions) != extent + 1:
        raise DataError(f"There are {len(positions):,} positions, but the shape calls for {extent + 1:,}.")
    if positions[0] != base or positions[-1] != entries + base or (positions[1:] < positions[:-1]).any():
        raise DataError(f"The positions do not rise from {base} to {entries + base:,}. The file is damaged.")
    return np.repeat(np.arange(base, extent + base), np.diff(positions).astype(np.int64))


def require_one_triangle(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, skew: bool) -> None:
    """Refuses the entries of a symmetric file where mirroring would double or contradict some."""
    lower, upper = rows > columns, rows < columns
    if skew and values[~(lower | upper)].any():
        raise DataError(
            'The matrix is declared skew-symmetric, but its diagonal is not zero. Declare it "general".'
        )
    if lower.any() and upper.any():
        # Complex numbers hold each pair exactly, where row * extent + column could overflow.
        twice = np.intersect1d(rows[lower] + 1j * columns[lower], columns[upper] + 1j * rows[upper])
        if len(twice):
            row, column = int(twice[0].real) + 1, int(twice[0].imag) + 1
            raise DataError(
                f"The matrix is declared symmetric, but lists both triangles: ({row}, {column}) and "
                f'({column}, {row}). Keep one triangle, or declare it "general".'
            )
