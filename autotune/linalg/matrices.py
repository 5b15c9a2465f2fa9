"""The checks that the solvers make of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.dropin.promotion import promoted
from autotune.dropin.traits import traits_of, usable
from autotune.errors import DataError
from autotune.language import formats
from autotune.levels.main_diagonal import diagonal_format
from autotune.native.arrays import Array, DType
from autotune.storage.checking import Checked, shape_of, values_of
from autotune.storage.pack import pack
from autotune.storage.packed import Packed
from autotune.storage.unpack import compressed_matrix


def solver_type(*dtypes: DType) -> DType:
    """As in SciPy's solvers, integers and bool become float64."""
    return np.result_type(
        np.float32,
        *(np.float64 if dtype.kind in "iub" else promoted(dtype, np.dtype("f")) for dtype in dtypes),
    )


def square(matrix: Any, what: str) -> tuple[Any, DType]:
    """The matrix as a kernel takes it, and the type that it is solved in."""
    given = usable(matrix)
    if len(shape := shape_of(given)) != 2 or shape[0] != shape[1]:
        raise DataError(f"{what} needs a square matrix, but this has the shape {shape}.")
    return given, solver_type(promoted(traits_of(given).kind))


def compressed(source: Checked) -> Any:
    """In CSR or CSC, sorted and with no repeats. It may share the source's arrays."""
    packed = (
        source if isinstance(source, Packed) else pack(source, formats.CSR, values_of(source).dtype, False)
    )
    return compressed_matrix(packed)


def diagonal_of(source: Checked) -> Array:
    """With a zero where it has no entry."""
    rows = source.format.dimensions[0] if isinstance(source, Packed) else 0
    return pack(source, diagonal_format(rows), values_of(source).dtype, False).arrays["values"]


def require_diagonal(matrix: Any, row: int, advice: str) -> None:
    """Raises if the compressed matrix stores nothing on the diagonal of this row."""
    if row not in matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]:
        raise DataError(f"Row {row} has no entry on the diagonal. {advice}")
