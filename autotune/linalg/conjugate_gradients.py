"""Conjugate gradients, with the product and the steps on vectors fused."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from autotune import limits
from autotune.dropin.linear_operator import Operator
from autotune.errors import DataError, located
from autotune.linalg.matrices import solver_type, square
from autotune.linalg.programs import Program
from autotune.native.arrays import Array, DType, aligned_copy
from autotune.storage.checking import numeric_array
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.values import converted

_PRODUCT = "q[i] = A[i,k] * p[k]; d[] = conj(p[i]) * q[i]"
_DOT = "d[] = conj(p[i]) * q[i]"
_STEP = "x[i] += alpha[] * p[i]; r[i] += -alpha[] * q[i]; d[] = conj(r[i]) * r[i]"
_DIRECTION = "s[i] = z[i] + beta[] * p[i]"


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Array], object] | None = None,
    threads: int = 1,
) -> tuple[Array, int]:
    """`scipy.sparse.linalg.cg`. It gives the solution, and 0 or the iterations that did not suffice."""
    threads = limits.checked_threads(threads)
    system = _System(A, threads, copy=M is not None or callback is not None)
    b = _vector(b, "b", system.size)
    dtype = solver_type(system.dtype, b.dtype)
    b, precondition = b.astype(dtype), _preconditioner(M, system.size, dtype)
    x = _first_guess(x0, b, precondition)
    if atol is None or isinstance(atol, str) or atol < 0:
        raise DataError(f"atol is {atol!r}, but must be a number that is not negative.")
    if (size := float(np.linalg.norm(b))) == 0:
        return b, 0
    tolerance, most = max(float(atol), float(rtol) * size), 10 * len(b) if maxiter is None else maxiter
    dot, direction = Program(_DOT, None, threads), Program(_DIRECTION, None, threads)
    step = Program(_STEP, None, threads, ("x", "r", "d"))
    p, spare, q = (aligned_copy(b) for _ in range(3))
    r = aligned_copy(b - system.times(x, q)[0] if x.any() else b)
    squared, rho = dot(p=r, q=r), None
    for _ in range(most):
        if math.sqrt(squared.real) < tolerance:
            return x, 0
        z = precondition(r) if precondition else r
        rho, earlier = dot(p=r, q=z) if precondition else squared, rho
        if earlier is None:
            p[...] = z
        else:
            p, spare = direction(z=z, p=p, beta=np.asarray(rho / earlier), out=spare), p
        q, curvature = system.times(p, q)
        squared = step(x=x, r=r, p=p, q=q, alpha=np.asarray(rho / curvature))[2]
        if callback:
            callback(x)
    return x, most


class _System:
    def __init__(self, A: Any, threads: int, copy: bool) -> None:
        """It needs a `copy` if the caller's code runs meanwhile, which could change what has been checked."""
        self._program: Program | None = None
        if isinstance(A, Operator) and (own := A.own_matrix):
            A = own.arrays
        if is_sparse(A):
            given, self.dtype = square(A, "cg")
            held = HeldTensor(given, self.dtype, copy=copy)
            self.size, self._program = held.shape[0], Program(_PRODUCT, held, threads, ("q", "d"))
            return
        self._operator = aslinearoperator(A)
        self.size, self.dtype = self._operator.shape[0], self._operator.dtype
        if self._operator.shape[1] != self.size:
            raise DataError(f"cg needs a square matrix, but this has the shape {self._operator.shape}.")

    def times(self, p: Array, spare: Array) -> tuple[Array, Any]:
        """A·p, perhaps in the spare array, and its dot product with p."""
        if self._program:
            product: tuple[Array, Any] = self._program(p=p, out=(spare, None))
            return product
        spare[...] = converted(self._operator.matvec(p), p.dtype)
        return spare, np.vdot(p, spare)


def _vector(given: Any, name: str, size: int) -> Array:
    with located(name):
        vector = numeric_array(given)
    if vector.shape not in ((size,), (size, 1)):
        raise DataError(f"{name} has the shape {vector.shape}, but the matrix has {size} rows.")
    return vector.reshape(size)


def _preconditioner(M: Any, size: int, dtype: DType) -> Callable[[Array], Array] | None:
    if M is None:
        return None
    operator: LinearOperator = aslinearoperator(M)
    if operator.shape != (size, size):
        raise DataError(f"M has the shape {operator.shape}, but the matrix has {(size, size)}.")
    return lambda r: converted(operator.matvec(r), dtype)


def _first_guess(x0: Any, b: Array, precondition: Callable[[Array], Array] | None) -> Array:
    if x0 is None:
        return np.zeros_like(b)
    if not isinstance(x0, str):
        return aligned_copy(converted(_vector(x0, "x0", len(b)), b.dtype))
    if x0 != "Mb":
        raise DataError(f'x0 is "{x0}", but must be a vector or "Mb".')
    return aligned_copy(precondition(b.copy()) if precondition else b)
