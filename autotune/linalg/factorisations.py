"""Incomplete factorisations with no fill, as preconditioners."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autotune import limits, pickles
from autotune.dropin.expressions import evaluate
from autotune.dropin.traits import usable
from autotune.errors import DataError
from autotune.linalg.matrices import compressed, require_diagonal, square
from autotune.linalg.solves import Solver, Solves, Triangle
from autotune.native.arrays import Array, DType
from autotune.storage.checking import checked, numeric_array
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.values import converted


class _Method(NamedTuple):
    text: str
    triangles: Sequence[Triangle]
    needs_positive: bool
    advice: str


_METHODS = {
    "ic0": _Method(
        """F[i,j] = (sqrt(real(A[i,i] - sum[k](F[i,k] * conj(F[i,k]) if k < i))) if i == j
        else (A[i,j] - sum[k](F[i,k] * conj(F[j,k]) if k < j)) / F[j,j]) if A[i,j] and j <= i""",
        [Triangle(lower=True), Triangle(lower=True, transposed=True, conjugated=True)],
        True,
        "The matrix is not positive definite, or needs a larger diagonal, as in A + 0.1 * diags(A.diagonal()).",
    ),
    "ilu0": _Method(
        """F[i,j] = (A[i,j] - sum[k](F[i,k] * F[k,j] if k < i and k < j)) / (F[j,j] if j < i else 1) if A[i,j]""",
        [Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)],
        False,
        "ILU(0) does not pivot: reorder the rows, or add to the diagonal.",
    ),
}


def ic0(A: Any, *, threads: int = 1) -> Factorisation:
    """A preconditioner from the incomplete Cholesky factor of a Hermitian matrix, of which it reads the lower triangle."""
    return _factored("ic0", A, threads)


def ilu0(A: Any, *, threads: int = 1) -> Factorisation:
    """A preconditioner from the incomplete LU factors of a square matrix."""
    return _factored("ilu0", A, threads)


def _factored(method: str, given: Any, threads: int) -> Factorisation:
    operand, dtype = square(given, method)
    matrix = compressed(checked(operand))
    takes_data = getattr(operand, "format", None) == matrix.format and np.may_share_memory(
        operand.data, matrix.data
    )
    factors = _factors(method, matrix, dtype)
    _require_pivots(method, factors, factors.diagonal())
    solves = Solves(HeldTensor(factors, dtype), _METHODS[method].triangles, limits.checked_threads(threads))
    return Factorisation(method, solves, matrix.indptr.copy(), matrix.indices.copy(), takes_data)


class Factorisation(Solver):
    """It solves with the product of the factors. Of the matrix, it keeps only the pattern."""

    def __init__(self, method: str, solves: Solves, indptr: Array, indices: Array, takes_data: bool) -> None:
        super().__init__(solves)
        self._method, self._indptr, self._indices, self._takes_data = method, indptr, indices, takes_data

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
        """Factors new values: a sparse array with the same pattern, or its `data`. After an error, the old stay."""
        factors = _factors(self._method, self._matrix_of(usable(values)), self.dtype)
        _require_pivots(self._method, factors, factors.data[self._diagonal])
        self._solves.assign(factors.data)

    def __reduce__(self) -> tuple[Any, ...]:
        pattern = {"indptr": self._indptr, "indices": self._indices, "takes_data": self._takes_data}
        return pickles.reduced("factorisation", method=self._method, solves=self._solves, **pattern)

    @cached_property
    def _diagonal(self) -> Array:
        """Its positions in the factors."""
        factors = compressed(self._solves.held.source)
        return np.flatnonzero(
            factors.indices
            == np.repeat(np.arange(self.shape[0], dtype=factors.indices.dtype), np.diff(factors.indptr))
        )

    def _matrix_of(self, values: Any) -> Any:
        kind = sparse.csc_array if self._solves.held.by_columns else sparse.csr_array
        if is_sparse(values):
            matrix = compressed(checked(values))
            matrix = matrix if isinstance(matrix, kind) else kind(matrix)
            is_same = matrix.shape == self.shape and np.array_equal(matrix.indptr, self._indptr)
            if not (is_same and np.array_equal(matrix.indices, self._indices)):
                raise DataError(
                    f"Its pattern differs from the one that was factored. For another, call {self._method} again."
                )
            return matrix
        if not self._takes_data:
            raise DataError("Only a sorted CSR or CSC array can be updated by its data. Pass a sparse array.")
        if (data := numeric_array(values)).shape != self._indices.shape:
            raise DataError(
                f"The new values have the shape {data.shape}, but its data has {self._indices.shape}."
            )
        return kind((data, self._indices, self._indptr), self.shape)


def _factors(method: str, matrix: Any, dtype: DType) -> Any:
    """In one matrix. A lower factor's unit diagonal is left out."""
    if matrix.dtype != dtype:
        matrix = type(matrix)((converted(matrix.data, dtype), matrix.indices, matrix.indptr), matrix.shape)
    return evaluate(_METHODS[method].text, A=matrix)


def _require_pivots(method: str, factors: Any, pivots: Array) -> None:
    own = _METHODS[method]
    is_good = np.isfinite(pivots) & (pivots.real > 0 if own.needs_positive else pivots != 0)
    if not is_good.all():
        row = int(np.argmin(is_good))
        require_diagonal(factors, row, f"{method} needs one in each row.")
        fault = "not positive" if own.needs_positive else "zero or not finite"
        raise DataError(f"The pivot in row {row} is {fault}. {own.advice}")
