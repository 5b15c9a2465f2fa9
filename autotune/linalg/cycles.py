"""A cycle of algebraic multigrid, on a hierarchy that pyamg has built."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotune import limits
from autotune.dropin.linear_operator import CheckedOperator
from autotune.errors import DataError
from autotune.frozen import cached_property
from autotune.linalg.matrices import compressed, solver_type
from autotune.linalg.programs import Program
from autotune.native.arrays import Array
from autotune.storage.checking import checked, numeric_array
from autotune.storage.held import HeldTensor

_LOWER, _UPPER = (f"sum[k](A[i,k] * {{0}}[k] if k {side} i)".format for side in "<>")
# Each gives z from x. The backward half of a symmetric sweep needs no lower triangle: the forward half
# has shown that b less its sum is the diagonal's share of y, plus u.
_SMOOTHERS = {
    "forward": f"z[i] = (b[i] - {_LOWER('z')} - {_UPPER('x')}) / A[i,i]",
    "backward": f"z[i] = (b[i] - {_LOWER('x')} - {_UPPER('z')}) / A[i,i]",
    "symmetric": f"""u[i] = {_UPPER("x")}
        y[i] = (b[i] - u[i] - {_LOWER("y")}) / A[i,i]
        z[i] = y[i] + (u[i] - {_UPPER("z")}) / A[i,i]""",
    "jacobi": "z[i] = x[i] + omega[] * (b[i] - sum[k](A[i,k] * x[k])) / A[i,i]",
}
# The same from x = 0, with the residual r. A sweep leaves one only in the triangle that it has not summed.
_FROM_ZERO = {
    "forward": f"z[i] = (b[i] - {_LOWER('z')}) / A[i,i]; r[i] = -{_UPPER('z')}",
    "backward": f"z[i] = (b[i] - {_UPPER('z')}) / A[i,i]; r[i] = -{_LOWER('z')}",
    "symmetric": f"""y[i] = (b[i] - {_LOWER("y")}) / A[i,i]
        z[i] = y[i] - {_UPPER("z")} / A[i,i]
        e[i] = y[i] - z[i]
        r[i] = {_LOWER("e")}""",
}
# The cycles that each one runs on the next level, in turn.
_COARSE_CYCLES = {"V": "V", "W": "WW", "F": "FV"}

_Smoother = Callable[[Array, Array], Array]


def multigrid(hierarchy: Any, cycle: str = "V", *, threads: int = 1) -> Multigrid:
    """What `aspreconditioner(cycle)` gives for a pyamg solver. It copies the solver's matrices."""
    if not (hasattr(hierarchy, "levels") and hasattr(hierarchy, "coarse_solver")):
        raise DataError(f"multigrid takes a solver that pyamg has built, not a {type(hierarchy).__name__}.")
    if str(cycle).upper() not in _COARSE_CYCLES:
        raise DataError(f'The cycle is "{cycle}", but must be one of {", ".join(_COARSE_CYCLES)}.')
    return Multigrid(hierarchy, str(cycle).upper(), limits.checked_threads(threads))


class Multigrid(CheckedOperator):
    def __init__(self, hierarchy: Any, cycle: str, threads: int) -> None:
        finest = hierarchy.levels[0].A
        super().__init__(finest.dtype, finest.shape)
        self._cycle, self._coarse_solver = cycle, _in_pyamg(hierarchy.coarse_solver, hierarchy.levels[-1].A)
        self._levels = [_Level(level, threads) for level in hierarchy.levels[:-1]]

    def _product(self, b: Array) -> Array:
        b = numeric_array(b)
        return self._cycled(0, self._cycle, None, np.ascontiguousarray(b, solver_type(self.dtype, b.dtype)))

    def _rmatvec(self, x: Array) -> Array:
        raise NotImplementedError("A multigrid cycle has no transpose, as in pyamg.")

    def _cycled(self, depth: int, cycle: str, x: Array | None, b: Array) -> Array:
        """None stands for a guess of zero."""
        if depth == len(self._levels):
            return self._coarse_solver(b)
        level, coarse_x = self._levels[depth], None
        x, residual = level.presmoothed(x, b)
        coarse_b = level.restrict(x=residual)
        for own in _COARSE_CYCLES[cycle][: 1 if depth + 1 == len(self._levels) else None]:
            coarse_x = self._cycled(depth + 1, own, coarse_x, coarse_b)
        assert coarse_x is not None
        return level.postsmooth(level.correct(y=x, x=coarse_x), b)


class _Level:
    def __init__(self, level: Any, threads: int) -> None:
        self._level, self._matrix, self._threads = level, _held(level.A), threads
        self.restrict = Program("y[i] = A[i,k] * x[k]", _held(level.R), threads)
        self.correct = Program("y[i] += A[i,k] * x[k]", _held(level.P), threads)
        self._residual = Program("r[i] = b[i] - A[i,k] * x[k]", self._matrix, threads)
        self._presmooth, self.postsmooth = map(self._smoother, (level.presmoother, level.postsmoother))
        kind, iterations = self._kind_of(level.presmoother)
        is_one_sweep = kind in _FROM_ZERO and iterations == 1
        self._from_zero = (
            Program(_FROM_ZERO[kind], self._matrix, threads, ("z", "r")) if is_one_sweep else None
        )

    def presmoothed(self, x: Array | None, b: Array) -> tuple[Array, Array]:
        """With its residual."""
        if x is None and self._from_zero:
            smoothed: tuple[Array, Array] = self._from_zero(b=b)
            return smoothed
        x = self._presmooth(np.zeros_like(b) if x is None else x, b)
        return x, self._residual(b=b, x=x)

    def _smoother(self, theirs: Any) -> _Smoother:
        kind, iterations = self._kind_of(theirs)

        def in_place(A: Any, x: Array, b: Array) -> Array:
            theirs(A, x, b)
            return x

        def in_kernels(x: Array, b: Array) -> Array:
            weight = {"omega": np.asarray(theirs.keywords["omega"], b.dtype)} if kind == "jacobi" else {}
            for _ in range(iterations):
                x = program(b=b, x=x, **weight)
            return x

        if not kind:
            return _in_pyamg(in_place, self._level.A)
        program = Program(_SMOOTHERS[kind], self._matrix, self._threads)
        return in_kernels

    def _kind_of(self, smoother: Any) -> tuple[str, int]:
        """Its name in `_SMOOTHERS` and its iterations, or "" for one that we lack."""
        # pyamg treats blocks, and rows with no diagonal, in ways of its own.
        if not isinstance(smoother, partial) or smoother.args or not self._is_pointwise:
            return "", 0
        options = smoother.keywords
        match (
            getattr(smoother.func, "__module__", ""),
            getattr(smoother.func, "__name__", ""),
            sorted(options),
        ):
            case "pyamg.relaxation.relaxation", "gauss_seidel", ["iterations", "sweep"]:
                is_sweep = options["sweep"] in _FROM_ZERO
                return options["sweep"] if is_sweep else "", options["iterations"]
            case "pyamg.relaxation.relaxation", "jacobi", ["iterations", "omega"]:
                return "jacobi", options["iterations"]
        return "", 0

    @cached_property
    def _is_pointwise(self) -> bool:
        has_blocks = getattr(self._level.A, "blocksize", (1, 1)) != (1, 1)
        return not has_blocks and bool(compressed(self._matrix.source).diagonal().all())


def _in_pyamg(step: Callable[..., Array], matrix: Any) -> Callable[..., Array]:
    """A linear step of pyamg's, on a copy of its matrix. It takes only vectors of that matrix's type."""
    own = matrix.copy()

    def in_any_type(*vectors: Array) -> Array:
        dtype = vectors[0].dtype
        if dtype.kind == "c" and own.dtype.kind != "c":
            return in_any_type(*(x.real for x in vectors)) + 1j * in_any_type(*(x.imag for x in vectors))
        return np.asarray(step(own, *(np.ascontiguousarray(x, own.dtype) for x in vectors)), dtype)

    return in_any_type


def _held(matrix: Any) -> HeldTensor:
    return HeldTensor(compressed(checked(matrix)), solver_type(matrix.dtype))
