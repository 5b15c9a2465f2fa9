"""Incomplete factorisations with no fill, as preconditioners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autotune import limits, pickles
from autotune.dropin.expressions import evaluate
from autotune.dropin.traits import usable
from autotune.errors import DataError
from autotune.frozen import cached_property, replace
from autotune.language import formats
from autotune.levels.base import ranges
from autotune.linalg.matrices import compressed, diagonal_of, require_diagonal, square
from autotune.linalg.programs import planned
from autotune.linalg.solves import Solver, Solves, Triangle
from autotune.native.arrays import Array
from autotune.runtime.calls import BoundCall
from autotune.storage.checking import checked, numeric_array, values_of
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.pack import pack
from autotune.storage.unpack import compressed_matrix
from autotune.storage.values import converted


class _Method(NamedTuple):
    text: str
    triangles: Sequence[Triangle]
    part: str
    """Of the matrix, which it reads."""
    needs_positive: bool
    advice: str


_METHODS = {
    "ic0": _Method(
        """F[i,j] = (sqrt(real(A[i,i] - sum[k](F[i,k] * conj(F[i,k]) if k < i))) if i == j
        else (A[i,j] - sum[k](F[i,k] * conj(F[j,k]) if k < j)) / F[j,j]) if A[i,j] and j <= i""",
        [Triangle(lower=True), Triangle(lower=True, transposed=True, conjugated=True)],
        "<=",
        True,
        "The matrix is not positive definite, or needs a larger diagonal, as in A + diags(A.diagonal() / 8).",
    ),
    "ilu0": _Method(
        """F[i,j] = ((A[i,j] - sum[k](F[i,k] * F[k,j] if k < i and k < j))
        / (F[j,j] if j < i else 1)) if A[i,j]""",
        [Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)],
        "",
        False,
        "ILU(0) does not pivot: reorder the rows, or add to the diagonal.",
    ),
}


def ic0(A: Any, *, threads: int = 1) -> Factorisation:
    """A preconditioner from the incomplete Cholesky factor. It reads a Hermitian `A`'s lower triangle."""
    return _factored("ic0", A, threads)


def ilu0(A: Any, *, threads: int = 1) -> Factorisation:
    """A preconditioner from the incomplete LU factors of a square matrix."""
    return _factored("ilu0", A, threads)


def _factored(method: str, given: Any, threads: int) -> Factorisation:
    threads = limits.checked_threads(threads)
    operand, dtype = square(given, method)
    matrix = compressed(checked(operand))
    is_as_given = getattr(operand, "format", None) == matrix.format
    takes_data = is_as_given and np.may_share_memory(operand.data, matrix.data)
    matrix.data = converted(matrix.data, dtype)
    # In one matrix, without the lower factor's diagonal if that is of ones.
    factors = evaluate(_METHODS[method].text, A=matrix)
    held = HeldTensor(factors, dtype, copy=False)
    _require_pivots(method, factors, diagonal_of(held.source))
    solves = Solves(held, _METHODS[method].triangles, threads)
    return Factorisation(method, solves, matrix.indptr.copy() if takes_data else None)


class Factorisation(Solver):
    """It solves with the product of the factors. Of the matrix, it keeps only where the rows start."""

    def __init__(self, method: str, solves: Solves, indptr: Array | None) -> None:
        """`indptr` is None if the order of the matrix's `data` is not known."""
        super().__init__(solves)
        self._method, self._indptr = method, indptr

    @property
    def factors(self) -> tuple[Any, Any]:
        """The lower and the upper one, as new CSR arrays. Their product equals the matrix on its entries."""
        both = compressed(self._solves.held.source).tocsr(copy=True)
        if self._method == "ic0":
            return both, both.conj().T.tocsr()
        upper = sparse.triu(both, format="csr")
        both.setdiag(1)
        return sparse.tril(both, format="csr"), upper

    def update(self, values: Any) -> None:
        """Factors a sparse array with the same pattern, or its `data`. An error leaves the old factors."""
        self._factoring.update(
            A=self._part_of(values) if is_sparse(values := usable(values)) else self._part_of_data(values)
        )
        factors = self._factoring()
        _require_pivots(self._method, factors, factors.data[self._diagonal])
        self._solves.assign(factors.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("factorisation", method=self._method, solves=self._solves, indptr=self._indptr)

    def _part_of(self, matrix: Any) -> Any:
        if not (part := _METHODS[self._method].part):
            return matrix
        source = checked(square(matrix, self._method)[0])
        return compressed_matrix(
            pack(source, replace(formats.CSR, part=part), values_of(source).dtype, False)
        )

    def _part_of_data(self, values: Any) -> Array:
        """A dense matrix is passed on, for the call to refuse."""
        if (data := numeric_array(values)).shape == self.shape:
            return data
        if self._indptr is None:
            raise DataError("Only a sorted CSR or CSC array can be updated by its data. Pass a sparse array.")
        if data.shape != (shape := (int(self._indptr[-1]),)):
            raise DataError(f"The new values have the shape {data.shape}, but its data has {shape}.")
        return data.take(self._places, mode="clip") if len(data) > self._solves.held.count else data

    @cached_property
    def _places(self) -> Array:
        """Of the lower triangle in the matrix's data. It starts each row, or ends each column."""
        assert self._indptr is not None
        lengths = np.diff(compressed(self._solves.held.source).indptr)
        return ranges(
            self._indptr[1:] - lengths if self._solves.held.by_columns else self._indptr[:-1], lengths
        )

    @cached_property
    def _factoring(self) -> BoundCall:
        matrix = compressed(self._solves.held.source)
        # Values that differ, so that the plan relies on none.
        matrix.data = np.sqrt(np.arange(matrix.nnz, dtype=self.dtype))
        held = HeldTensor(matrix, self.dtype, copy=False)
        code = planned(_METHODS[self._method].text, held, self.dtype, {}, sparse_output="F")
        return BoundCall(code, {"A": held})

    @cached_property
    def _diagonal(self) -> Array:
        """Its positions in the factors."""
        factors = compressed(self._solves.held.source)
        rows = np.arange(self.shape[0], dtype=factors.indices.dtype)
        return np.flatnonzero(factors.indices == np.repeat(rows, np.diff(factors.indptr)))


def _require_pivots(method: str, factors: Any, pivots: Array) -> None:
    own = _METHODS[method]
    is_good = np.isfinite(pivots) & (pivots.real > 0 if own.needs_positive else pivots != 0)
    if not is_good.all():
        row = int(np.argmin(is_good))
        require_diagonal(factors, row, f"{method} needs one in each row.")
        fault = "not positive" if own.needs_positive else "zero or not finite"
        raise DataError(f"The pivot in row {row} is {fault}. {own.advice}")
