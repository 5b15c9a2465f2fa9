"""The checks that every format shares, and the one form in which a reader returns its tensor.

`dtype` is the type that the caller wants. None means complex128 for complex values, and float64 for others.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.errors import DataError, MisfitError
from autotune.memory import require_memory
from autotune.storage.values import DType, converted

Tensor: TypeAlias = "sparse.csr_array | sparse.coo_array | np.ndarray"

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


def is_exact(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "iu"


def _widened(values: np.ndarray, dtype: DType | None) -> np.ndarray:
    """The values in the widest type of the wanted kind, which is where duplicates are summed."""
    if values.dtype.kind not in "biufc":
        raise DataError(f"The values have the type {values.dtype}, and kernels take numbers.")
    kind = (values.dtype if dtype is None else dtype).kind
    if dtype is None or kind in "fc":
        return converted(values, np.dtype(np.complex128 if kind == "c" else np.float64))
    try:
        return converted(values, dtype if kind == "b" else np.dtype(np.int64))
    except MisfitError:
        # They fit the wanted type no better, and its refusal names the type that the user gave.
        return converted(values, dtype)


def dense(array: np.ndarray, dtype: DType | None) -> np.ndarray:
    require_size(array.shape, array.size)
    require_memory(max(8, array.itemsize) * array.size, f"Loading {array.size:,} entries")
    wide = _widened(array, dtype)
    return np.asarray(wide if dtype is None else converted(wide, dtype), order="C")


def canonical(listed: sparse.coo_array, dtype: DType | None) -> Any:
    """Sorts a tensor whose coordinates are in range, and sums its duplicates. Explicit zeros stay."""
    listed.data = _widened(listed.data, dtype)
    tensor = _summed(listed.copy() if is_exact(dtype) else listed)
    if is_exact(dtype) and tensor.nnz < listed.nnz:
        listed.data = listed.data.astype(np.float64)
        unwrapped = _summed(listed).data
        if (wrapped := np.abs(unwrapped - tensor.data) > 2.0**63).any():
            raise MisfitError(f"Repeated entries add up to {unwrapped[wrapped][0]:g}, past 64 bits. Use f64.")
    if dtype is not None:
        tensor.data = converted(tensor.data, dtype)
    return tensor


def _summed(tensor: sparse.coo_array) -> Any:
    most_rows = max(_ROWS_THAT_ALWAYS_SUIT_CSR, _MOST_ROWS_PER_ENTRY * tensor.nnz)
    if tensor.ndim == 2 and tensor.shape[0] <= most_rows:
        return tensor.tocsr()
    with np.errstate(all="ignore"):
        tensor.sum_duplicates()
    return tensor


def from_coordinates(
    shape: Sequence[int],
    coordinates: Sequence[np.ndarray],
    values: np.ndarray,
    dtype: DType | None,
    base: int = 0,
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
    from_zero = tuple(
        (column - base if base else column).astype(index_type, copy=False) for column in coordinates
    )
    return canonical(
        sparse.coo_array((_widened(values, dtype), from_zero), shape=tuple(map(int, shape))), dtype
    )


def from_scipy(tensor: Any, dtype: DType | None) -> Any:
    """SciPy's conversions trust the indices, which its file readers do not check."""
    if tensor.format == "dia":
        # SciPy's own conversion takes time and memory for every row, however few are filled.
        diagonals, columns = np.nonzero(tensor.data[:, : tensor.shape[1]])
        rows = columns - tensor.offsets[diagonals]
        inside = (rows >= 0) & (rows < tensor.shape[0])
        return from_coordinates(
            tensor.shape, (rows[inside], columns[inside]), tensor.data[diagonals, columns][inside], dtype
        )
    if tensor.format in ("csr", "csc", "bsr"):
        _require_rising(tensor.indptr, len(tensor.indptr) - 1, len(tensor.indices))
        tensor.check_format(full_check=True)
    require_size(tensor.shape, tensor.nnz)
    require_room(tensor.ndim, tensor.nnz)
    listed = tensor.tocoo(copy=False)
    return from_coordinates(listed.shape, listed.coords, listed.data, dtype)


def outer_coordinates(positions: np.ndarray, extent: int, entries: int, base: int = 0) -> np.ndarray:
    """The row of each entry of a CSR matrix, or the column for CSC."""
    _require_rising(positions, extent, entries, base)
    return np.repeat(np.arange(base, extent + base), np.diff(positions).astype(np.int64))


def _require_rising(positions: np.ndarray, extent: int, entries: int, base: int = 0) -> None:
    if len(positions) != extent + 1:
        raise DataError(f"There are {len(positions):,} positions, but the shape calls for {extent + 1:,}.")
    if positions[0] != base or positions[-1] != entries + base or (positions[1:] < positions[:-1]).any():
        raise DataError(f"The positions do not rise from {base} to {entries + base:,}. The file is damaged.")


def mirrored(
    coordinates: Sequence[np.ndarray], values: np.ndarray, symmetry: str, base: int
) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """A file's entries, followed by those that its symmetry implies."""
    if symmetry == "general":
        return coordinates, values
    rows, columns = coordinates
    require_one_triangle(rows - base, columns - base, values, symmetry)
    off = rows != columns
    images = values[off].conj() if symmetry == "hermitian" else values[off]
    if symmetry == "skew-symmetric":
        if (
            values.dtype.kind in "iu"
            and ((images == -images) | (values.dtype.kind == "u"))[images != 0].any()
        ):
            raise MisfitError("The negative of an entry is past the range of the type. Use f64.")
        images = -images
    return (np.append(rows, columns[off]), np.append(columns, rows[off])), np.append(values, images)


def require_one_triangle(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, symmetry: str) -> None:
    """Refuses the entries of a symmetric file where mirroring would double or contradict some."""
    lower, upper = rows > columns, rows < columns
    if symmetry == "hermitian" and values.dtype.kind == "c" and values[~(lower | upper)].imag.any():
        raise DataError(
            "The matrix is declared Hermitian, but its diagonal is not real. Correct the diagonal."
        )
    if symmetry == "skew-symmetric" and values[~(lower | upper)].any():
        raise DataError(
            'The matrix is declared skew-symmetric, but its diagonal is not zero. Declare it "general".'
        )
    if lower.any() and upper.any():
        # Complex numbers hold each pair exactly, where row * extent + column could overflow.
        twice = np.intersect1d(rows[lower] + 1j * columns[lower], columns[upper] + 1j * rows[upper])
        if len(twice):
            row, column = int(twice[0].real) + 1, int(twice[0].imag) + 1
            raise DataError(
                f"The matrix is declared {symmetry}, but lists both triangles: ({row}, {column}) and "
                f'({column}, {row}). Keep one triangle, or declare it "general".'
            )
