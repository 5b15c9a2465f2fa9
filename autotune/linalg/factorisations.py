"""Incomplete factorisations with no fill, as preconditioners."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from autotune import limits, pickles
from autotune.dropin.expressions import evaluate
from autotune.errors import DataError
from autotune.linalg.matrices import compressed, require_diagonal, square
from autotune.linalg.programs import bound_to
from autotune.linalg.solves import Solver, Solves, Triangle
from autotune.native.arrays import Array
from autotune.runtime.calls import BoundCall
from autotune.storage.checking import checked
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
        "The matrix is not positive definite, or needs a larger diagonal, as in A + diags(A.diagonal() / 8).",
    ),
    "ilu0": _Method(
        """F[i,j] = ((A[i,j] - sum[k](F[i,k] * F[k,j] if k < i and k < j))
        / (F[j,j] if j < i else 1)) if A[i,j]""",
        [Triangle(lower=True, unit_diagonal=True), Triangle(lower=False)],
        False,
        "ILU(0) does not pivot: reorder the rows, or add to the diagonal.",
    ),
}


def ic0(A: Any, *, threads: int = 1) -> Factorisation:
    """A preconditioner from the incomplete Cholesky factor. It reads the lower triangle of a Hermitian `A`."""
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
    _require_pivots(method, factors, factors.diagonal())
    solves = Solves(HeldTensor(factors, dtype, copy=False), _METHODS[method].triangles, threads)
    return Factorisation(method, solves, matrix.indptr.copy(), matrix.indices.copy(), takes_data)


class Factorisation(Solver):
    """It solves with the product of the factors. Until an `update`, it keeps only the matrix's pattern."""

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
        """Factors a sparse array with the same pattern, or its `data`. After an error, the old factors stay."""
        self._factoring.update(A=values)
        factors = self._factoring()
        _require_pivots(self._method, factors, factors.data[self._diagonal])
        self._solves.assign(factors.data)

    def __reduce__(self) -> tuple[Any, ...]:
        pattern = {"indptr": self._indptr, "indices": self._indices, "takes_data": self._takes_data}
        return pickles.reduced("factorisation", method=self._method, solves=self._solves, **pattern)

    @cached_property
    def _factoring(self) -> BoundCall:
        kind = sparse.csc_array if self._solves.held.by_columns else sparse.csr_array
        # Values that differ, so that the plan relies on none.
        matrix = kind(
            (np.arange(len(self._indices), dtype=self.dtype), self._indices, self._indptr), self.shape
        )
        held = HeldTensor(matrix, self.dtype, self._takes_data, copy=False)
        return bound_to(held, _METHODS[self._method].text, self.dtype, {}, sparse_output="F")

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
