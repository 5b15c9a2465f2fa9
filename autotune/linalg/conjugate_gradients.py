"""Conjugate gradients, with the product and the steps on vectors fused."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from autotune import limits
from autotune.dropin.linear_operator import Operator
from autotune.errors import DataError, located
from autotune.linalg.matrices import solver_type, square
from autotune.linalg.programs import planned
from autotune.native.arrays import Array, DType, aligned_copy, zeros
from autotune.runtime.calls import BoundCall
from autotune.runtime.code import Code
from autotune.storage.checking import numeric_array
from autotune.storage.foreign import is_sparse
from autotune.storage.held import HeldTensor
from autotune.storage.values import converted

_System: TypeAlias = "HeldTensor | LinearOperator"
_Preconditioner = Callable[[Array], Array] | None


class _Step(NamedTuple):
    text: str
    vectors: str
    """Like the outputs, each has one letter for a name."""
    outputs: str


_DIRECTION = _Step("s[i] = z[i] + beta[] * p[i]", "zp", "s")
# With the 0, an empty row needs no flag.
_PRODUCT = _Step("q[i] = A[i,k] * p[k] + 0; d[] = conj(p[i]) * q[i]", "p", "qd")
_STEP = _Step("x[i] += alpha[] * p[i]; r[i] += -alpha[] * q[i]; d[] = conj(r[i]) * r[i]", "xrpq", "xrd")
_DOT = _Step("d[] = conj(p[i]) * q[i]", "pq", "d")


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
    # The caller's code could change arrays that have been checked.
    system = _system(A, copy=M is not None or callback is not None)
    b = _vector(b, "b", system.shape[0])
    dtype = solver_type(np.dtype(system.dtype), b.dtype)
    b, precondition = aligned_copy(b, dtype), _preconditioner(M, len(b), dtype)
    x = _first_guess(x0, b, precondition)
    if atol is None or isinstance(atol, str) or atol < 0:
        raise DataError(f"atol is {atol!r}, but must be a number that is not negative.")
    if (size := float(np.linalg.norm(b))) == 0:
        return b, 0
    tolerance, most = max(float(atol), float(rtol) * size), 10 * len(b) if maxiter is None else maxiter
    iteration = _Iteration(system, x, b, precondition, threads)
    for _ in range(most):
        if math.sqrt(iteration.squared_residual.real) < tolerance:
            return x, 0
        iteration.advance()
        if callback:
            callback(x)
    return x, most


class _Turn(NamedTuple):
    """The calls of one iteration. Binding them to its vectors spares half of a small solve's time."""

    direction: BoundCall
    product: Callable[[], tuple[Array, Any]]
    step: BoundCall


class _Iteration:
    """It updates `x`, and turns `b` into the residual. Each direction overwrites the one before the last."""

    def __init__(
        self, system: _System, x: Array, b: Array, precondition: _Preconditioner, threads: int
    ) -> None:
        self._system, self._x, self._r, self._precondition = system, x, b, precondition
        self._plan = cache(partial(_plan, size=len(x), dtype=x.dtype, threads=threads))
        self._alpha, self._beta = np.zeros((), x.dtype), np.zeros((), x.dtype)
        self._q, p, s = (zeros(len(x), x.dtype, "A vector") for _ in range(3))
        if x.any():
            b -= self._product(x)()[0]
        self._dot = BoundCall(self._plan(_DOT), {"p": b})
        self._turns = cycle([self._turn(p, s), self._turn(s, p)])
        self.squared_residual, self._rho = self._dot(q=b)[()], None

    def advance(self) -> None:
        turn, earlier = next(self._turns), self._rho
        free = {"z": self._precondition(self._r)} if self._precondition else {}
        self._rho = self._dot(q=free["z"])[()] if free else self.squared_residual
        self._beta[()] = 0 if earlier is None else self._rho / earlier
        turn.direction(**free)
        self._alpha[()] = self._rho / turn.product()[1][()]
        self.squared_residual = turn.step()[2][()]

    def _turn(self, old: Array, new: Array) -> _Turn:
        directing = {"p": old, "beta": self._beta} | ({} if self._precondition else {"z": self._r})
        stepping = {"x": self._x, "r": self._r, "p": new, "q": self._q, "alpha": self._alpha}
        direction = BoundCall(self._plan(_DIRECTION), directing, new)
        return _Turn(direction, self._product(new), BoundCall(self._plan(_STEP), stepping))

    def _product(self, p: Array) -> Callable[[], tuple[Array, Any]]:
        system, q = self._system, self._q
        if isinstance(system, HeldTensor):
            return BoundCall(self._plan(_PRODUCT, system), {"A": system, "p": p}, (q, None))

        def by_operator() -> tuple[Array, Any]:
            q[...] = converted(system.matvec(p), q.dtype)
            return q, np.vdot(p, q)

        return by_operator


def _plan(step: _Step, matrix: HeldTensor | None = None, *, size: int, dtype: DType, threads: int) -> Code:
    shapes = dict.fromkeys(step.vectors, (size,))
    return planned(step.text, matrix, dtype, shapes, threads, tuple(step.outputs))


def _system(A: Any, copy: bool) -> _System:
    if isinstance(A, Operator) and (own := A.own_matrix):
        A = own.arrays
    if is_sparse(A):
        return HeldTensor(*square(A, "cg"), copy=copy)
    operator = aslinearoperator(A)
    if operator.shape[0] != operator.shape[1]:
        raise DataError(f"cg needs a square matrix, but this has the shape {operator.shape}.")
    return operator


def _vector(given: Any, name: str, size: int) -> Array:
    with located(name):
        vector = numeric_array(given)
    if vector.shape not in ((size,), (size, 1)):
        raise DataError(f"{name} has the shape {vector.shape}, but must be one vector of {size} elements.")
    return vector.reshape(size)


def _preconditioner(M: Any, size: int, dtype: DType) -> _Preconditioner:
    if M is None:
        return None
    operator: LinearOperator = aslinearoperator(M)
    if operator.shape != (size, size):
        raise DataError(f"M has the shape {operator.shape}, but the matrix has {(size, size)}.")

    def precondition(r: Array) -> Array:
        z = operator.matvec(r)
        with located("M"):
            return converted(z, dtype)

    return precondition


def _first_guess(x0: Any, b: Array, precondition: _Preconditioner) -> Array:
    if x0 is None:
        return zeros(len(b), b.dtype, "A vector")
    if not isinstance(x0, str):
        given = _vector(x0, "x0", len(b))
        with located("x0"):
            return aligned_copy(converted(given, b.dtype))
    if x0 != "Mb":
        raise DataError(f'x0 is "{x0}", but must be a vector or "Mb".')
    return aligned_copy(precondition(b.copy()) if precondition else b)
