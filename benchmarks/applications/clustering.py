"""Markov clustering of a graph, and spherical k-means of documents."""

from typing import Any

import numpy as np
from scipy import sparse

from applications.application import Application

_EXPANSIONS = 12
# It is irrational, so that no flow ties with it, and rounding decides nothing.
_LEAST_FLOW = 2**-9.5
_CLUSTERS = 32
_STEPS = 30


def _normalised(M: Any) -> Any:
    M.data /= np.repeat(M.sum(axis=1), np.diff(M.indptr))
    return M


def markov_with_scipy(A: Any) -> np.ndarray:
    """Gives the flow that ends at each vertex."""
    M = _normalised(A + sparse.eye_array(A.shape[0]))
    for _ in range(_EXPANSIONS):
        M = M @ M
        M.data *= M.data * (M.data > _LEAST_FLOW)
        M.eliminate_zeros()
        M = _normalised(M)
    return M.sum(axis=0)


def markov_with_autotune(A: Any) -> np.ndarray:
    import autotune

    step = """
    E[i,j] = M[i,k] * M[k,j]
    I[i,j] = E[i,j] ** 2 if E[i,j] > least[]
    z[i]   = I[i,j]
    N[i,j] = I[i,j] / z[i]
    """
    M = _normalised(A + sparse.eye_array(A.shape[0]))
    for _ in range(_EXPANSIONS):
        M = autotune.evaluate(step, M=M, least=_LEAST_FLOW)
    return M.sum(axis=0)


def _unit_columns(centres: np.ndarray) -> np.ndarray:
    return centres / np.linalg.norm(centres, axis=0)


def _first_centres(X: Any) -> np.ndarray:
    return _unit_columns(np.random.default_rng(0).random((X.shape[1], _CLUSTERS)))


def k_means_with_scipy(X: Any) -> np.ndarray:
    centres, documents = _first_centres(X), np.arange(X.shape[0], dtype=np.int32)
    for _ in range(_STEPS):
        label = (X @ centres).argmax(axis=1).astype(np.int32)
        members = sparse.csr_array((np.ones(len(label)), (label, documents)), (_CLUSTERS, len(label)))
        centres = _unit_columns((members @ X).toarray().T.copy())
    return centres


def k_means_with_autotune(X: Any) -> np.ndarray:
    import autotune

    centres = _first_centres(X)
    for _ in range(_STEPS):
        label = autotune.evaluate("label[i] = argmax[c](sum[k](X[i,k] * C[k,c]))", X=X, C=centres)
        sums = autotune.evaluate(
            "S[k,label[i]] = X[i,k]", X=X, label=label, sizes={"label": _CLUSTERS}, formats="dense"
        )
        centres = _unit_columns(sums)
    return centres


APPLICATIONS = (
    Application("markov", "coauthors", markov_with_scipy, markov_with_autotune),
    Application("k-means", "documents", k_means_with_scipy, k_means_with_autotune),
)
