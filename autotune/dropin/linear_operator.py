"""A sparse matrix as a `LinearOperator`, for SciPy's solvers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from autotune import limits, pickles
from autotune.dropin.products import Kind, SharedMatrix, product_type
from autotune.dropin.promotion import promoted, type_for
from autotune.dropin.traits import traits_of, usable
from autotune.errors import DataError
from autotune.language.types import TYPES
from autotune.native.arrays import Array, DType
from autotune.storage.checking import numeric_array, shape_of
from autotune.storage.duplicates import has_duplicates
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.tensor_memory import is_tensor


def operator(A: Any, *, threads: int = 1, budget: float | None = None) -> Operator:
    """A `scipy.sparse.linalg.LinearOperator` that multiplies by a copy of the sparse matrix `A`.

    With `budget`, it first searches for that many seconds for the fastest product with a vector.
    """
    threads, given = limits.checked_threads(threads), usable(A)
    if len(shape := shape_of(given)) != 2:
        raise DataError(f"An operator needs a matrix, but this has the shape {shape}.")
    dtype = promoted(traits_of(given).kind)
    own = type_for(dtype)
    # Duplicates add up in the type of each product, which a vector may make wider than the matrix's.
    wide = TYPES["i64" if own.exact else "f64" if own.kind == "float" else "c128"]
    stored = wide if own.size < wide.size and has_duplicates(given) else own
    matrix = SharedMatrix(HeldTensor(given, stored.numpy), dtype, threads)
    if budget is not None:
        x = np.ones(shape[1], dtype if dtype.kind in "fc" else float)
        matrix.product(Kind(False, False, x.dtype, ())).tune(x, budget)
    return Operator(matrix)


class CheckedOperator(LinearOperator):
    """It checks the tensors that it is given, and hands a plain vector straight to `_product`."""

    def __init__(self, dtype: DType, shape: tuple[int, ...]) -> None:
        super().__init__(dtype, shape)
        self._vector_shape = self.shape[1:]

    def matvec(self, x: Any) -> Any:
        # SciPy's checks and reshaping take as long as a small product.
        if type(x) is np.ndarray and x.shape == self._vector_shape:
            return self._product(x)
        return super().matvec(_checked_if_tensor(x))

    def __matmul__(self, x: Any) -> Any:
        if type(x) is np.ndarray and x.shape == self._vector_shape:
            return self._product(x)
        return super().__matmul__(x)

    def rmatvec(self, x: Any) -> Any:
        return super().rmatvec(_checked_if_tensor(x))

    def matmat(self, X: Any) -> Any:
        return super().matmat(_checked_if_tensor(X))

    def rmatmat(self, X: Any) -> Any:
        return super().rmatmat(_checked_if_tensor(X))

    def dot(self, x: Any) -> Any:
        return super().dot(_checked_if_tensor(x))

    def __rmul__(self, x: Any) -> Any:
        return super().__rmul__(_checked_if_tensor(x))

    def _product(self, x: Array) -> Array:
        raise NotImplementedError

    def _matvec(self, x: Any) -> Array:
        return self._product(numeric_array(x).reshape(-1))


class Operator(CheckedOperator):
    """Takes real or complex vectors, and blocks of any width. Several threads may multiply at once."""

    def __init__(self, matrix: SharedMatrix, transposed: bool = False, conjugated: bool = False) -> None:
        super().__init__(matrix.dtype, matrix.held.shape[::-1] if transposed else matrix.held.shape)
        self._matrix, self._transposed = matrix, transposed
        self._conjugated = conjugated and matrix.dtype.kind == "c"

    @property
    def own_matrix(self) -> HeldTensor | None:
        """None for a transpose or an adjoint."""
        return None if self._transposed or self._conjugated else self._matrix.held

    def update(self, values: Any) -> None:
        """Takes new values: a sparse array with the same pattern, or its `data`. `T` and `H` follow."""
        if self._transposed or self._conjugated:
            raise DataError("This is a transpose or an adjoint. Update the operator that it came from.")
        self._matrix.update(values)

    @property
    def schedules(self) -> dict[str, str]:
        """For each kind of product that it has done, the schedule that does the next."""
        return {_described(Kind(*kind)): product.schedule for kind, product in self._matrix.products.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced(
            "operator", matrix=self._matrix, transposed=self._transposed, conjugated=self._conjugated
        )

    def _product(self, x: Array) -> Array:
        return self._matrix.times(x, self._transposed, self._conjugated)

    def _matmat(self, block: Any) -> Any:
        if not is_sparse(block):
            return self._product(numeric_array(block))
        from autotune.dropin.expressions import evaluate

        entry = "A[k,i]" if self._transposed else "A[i,k]"
        factor = f"conj({entry})" if self._conjugated else entry
        operands = {"A": self._matrix.held.arrays, "B": block}
        dtype = product_type(self.dtype, traits_of(usable(block)).kind)
        return evaluate(f"C[i,j] = {factor} * B[k,j]", **operands, dtype=dtype, formats="csr")

    def _rmatvec(self, x: Any) -> Array:
        return self._adjoint()._matvec(x)

    def _rmatmat(self, block: Any) -> Any:
        return self._adjoint()._matmat(block)

    def _transpose(self) -> Operator:
        return Operator(self._matrix, not self._transposed, self._conjugated)

    def _adjoint(self) -> Operator:
        return Operator(self._matrix, not self._transposed, not self._conjugated)


def _checked_if_tensor(x: Any) -> Any:
    """SciPy would take its memory, and lose a tangent or leave a tracer with a constant."""
    return numeric_array(x) if is_tensor(x) else x


def _described(kind: Kind) -> str:
    matrix = [["A", "A.conj()"], ["A.T", "A.H"]][kind.transposed][kind.conjugated]
    return f"{matrix} @ {kind.dtype} {f'block of {kind.columns[0]}' if kind.columns else 'vector'}"
