"""Poisson's equation by conjugate gradients, and least squares by LSQR."""

from typing import Any

import numpy as np
from scipy.sparse import linalg

from applications.application import Application

_TOLERANCE = 1e-12
_RIDGES = (0.1, 0.3, 1, 3, 10)


def _right_side(A: Any) -> np.ndarray:
    return np.random.default_rng(0).random(A.shape[0])


def poisson_with_scipy(A: Any) -> np.ndarray:
    return linalg.cg(A, _right_side(A), rtol=_TOLERANCE)[0]


def poisson_with_autotune(A: Any) -> np.ndarray:
    from autotune.linalg import cg

    return cg(A, _right_side(A), rtol=_TOLERANCE)[0]


def regression_with_scipy(X: Any) -> np.ndarray:
    """The operator spares LSQR a conjugated copy of the matrix."""
    return _ridge_path(linalg.LinearOperator(X.shape, X.dot, X.T.dot, dtype=X.dtype))


def regression_with_autotune(X: Any) -> np.ndarray:
    import autotune

    return _ridge_path(autotune.accelerate(X))


def _ridge_path(X: Any) -> np.ndarray:
    y = _right_side(X)
    return np.array([linalg.lsqr(X, y, damp, _TOLERANCE, _TOLERANCE)[0] for damp in _RIDGES])


APPLICATIONS = (
    Application("poisson", "grid", poisson_with_scipy, poisson_with_autotune),
    Application("regression", "documents", regression_with_scipy, regression_with_autotune),
)
