"""A truncated SVD by subspace iteration, and a nonnegative factorisation under Kullback-Leibler loss."""

from typing import Any

import numpy as np
from scipy import sparse

from applications.application import Application

_RANK = 16
_POWERS = 50
_UPDATES = 12
# Few enough entries that their rows of both factors stay in the cache.
_CHUNK = 4096


def svd_with_scipy(X: Any) -> np.ndarray:
    basis = np.random.default_rng(0).normal(size=(X.shape[1], _RANK))
    for _ in range(_POWERS):
        basis = np.ascontiguousarray(np.linalg.qr(X.T @ (X @ basis))[0])
    return np.linalg.svd(X @ basis, compute_uv=False)


def svd_with_autotune(X: Any) -> np.ndarray:
    import autotune

    return svd_with_scipy(autotune.accelerate(X))


def _factors(X: Any) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return random.random((X.shape[0], _RANK)), random.random((X.shape[1], _RANK))


def nmf_with_scipy(X: Any) -> np.ndarray:
    (W, H), rows, fitted = _factors(X), X.tocoo().row, np.empty(X.nnz)

    def ratios() -> Any:
        for first in range(0, X.nnz, _CHUNK):
            own = slice(first, first + _CHUNK)
            np.einsum("er,er->e", W.take(rows[own], 0), H.take(X.indices[own], 0), out=fitted[own])
        return sparse.csr_array((X.data / fitted, X.indices, X.indptr), X.shape)

    for _ in range(_UPDATES):
        W *= ratios() @ H / H.sum(axis=0)
        H *= ratios().T @ W / W.sum(axis=0)
    return H


def nmf_with_autotune(X: Any) -> np.ndarray:
    import autotune

    W, H = _factors(X)
    ratios = "R[i,k] = X[i,k] / sum[r](W[i,r] * H[k,r]);"
    for _ in range(_UPDATES):
        W *= autotune.evaluate(ratios + "U[i,r] = R[i,k] * H[k,r]", X=X, W=W, H=H) / H.sum(axis=0)
        H *= autotune.evaluate(ratios + "U[k,r] = R[i,k] * W[i,r]", X=X, W=W, H=H) / W.sum(axis=0)
    return H


APPLICATIONS = (
    Application("svd", "documents", svd_with_scipy, svd_with_autotune),
    Application("nmf", "documents", nmf_with_scipy, nmf_with_autotune),
)
