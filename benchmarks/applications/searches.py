"""Searches and paths in an undirected graph."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csgraph

from applications.application import Application

_BATCH = 32
_BATCHES = 4
_TRUSS = 6


def _brandes(vertices: int, forward: Callable[..., Any], backward: Callable[..., Any]) -> np.ndarray:
    """Betweenness centrality, estimated from batches of sources that are searched side by side."""
    centrality = np.zeros(vertices)
    for sources in np.arange(_BATCH * _BATCHES).reshape(-1, _BATCH):
        paths, depth = np.zeros((vertices, _BATCH)), np.zeros((vertices, _BATCH), np.int8)
        paths[sources, np.arange(_BATCH)] = 1
        frontier, level = paths.copy(), 0
        while frontier.any():
            frontier = forward(frontier, paths, depth, level := level + 1)
        dependency = np.zeros_like(paths)
        for above in range(level - 2, 0, -1):
            backward(dependency, paths, depth, above)
        centrality += dependency.sum(axis=1)
    return centrality


def betweenness_with_scipy(A: Any) -> np.ndarray:
    def forward(frontier: np.ndarray, paths: np.ndarray, depth: np.ndarray, level: int) -> np.ndarray:
        reached = A @ frontier
        reached *= paths == 0
        paths += reached
        depth += (reached > 0) * np.int8(level)
        return reached

    def backward(dependency: np.ndarray, paths: np.ndarray, depth: np.ndarray, level: int) -> None:
        shares = np.divide(1 + dependency, paths, out=np.zeros_like(paths), where=depth == level + 1)
        gained = A @ shares
        gained *= paths
        gained *= depth == level
        dependency += gained

    return _brandes(A.shape[0], forward, backward)


def betweenness_with_autotune(A: Any) -> np.ndarray:
    import autotune

    def forward(frontier: np.ndarray, paths: np.ndarray, depth: np.ndarray, level: int) -> np.ndarray:
        reached = autotune.evaluate(
            "R[i,s] = sum[k](A[i,k] * F[k,s]) if P[i,s] == 0", A=A, F=frontier, P=paths
        )
        autotune.evaluate(
            "P[i,s] += R[i,s]; D[i,s] += level[] if R[i,s] > 0", R=reached, P=paths, D=depth, level=level
        )
        return reached

    def backward(dependency: np.ndarray, paths: np.ndarray, depth: np.ndarray, level: int) -> None:
        step = """
        S[k,s] = (1 + B[k,s]) / P[k,s] if D[k,s] == level[] + 1 else 0
        G[i,s] += P[i,s] * sum[k](A[i,k] * S[k,s]) if D[i,s] == level[]
        """
        autotune.evaluate(step, A=A, B=dependency, G=dependency, P=paths, D=depth, level=level)

    return _brandes(A.shape[0], forward, backward)


def distances_with_scipy(A: Any) -> np.ndarray:
    """From each of some landmarks to every vertex."""
    return csgraph.dijkstra(A, indices=np.arange(_BATCH * _BATCHES)).T


def distances_with_autotune(A: Any) -> np.ndarray:
    import autotune

    relax = """
    N[i,s] = min(D[i,s], min[k](A[i,k] + D[k,s] if A[i,k]))
    changed[] = any[i,s](N[i,s] < D[i,s])
    """
    batches = []
    for sources in np.arange(_BATCH * _BATCHES).reshape(-1, _BATCH):
        distances, changed = np.full((A.shape[0], _BATCH), np.inf), True
        distances[sources, np.arange(_BATCH)] = 0
        while changed:
            distances, changed = autotune.evaluate(relax, A=A, D=distances, outputs=["N", "changed"])
        batches.append(distances)
    return np.hstack(batches)


def truss_with_scipy(A: Any) -> np.ndarray:
    """The degrees in the largest subgraph whose edges each lie in enough triangles."""
    edges, A = 0, A.astype(np.int32)
    while A.nnz != edges:
        edges, A = A.nnz, ((A @ A).multiply(A) >= _TRUSS - 2).astype(np.int32)
    return np.diff(A.indptr)


def truss_with_autotune(A: Any) -> np.ndarray:
    import autotune

    step = "S[i,j] = sum[k](A[i,k] * A[k,j]) if A[i,j]; T[i,j] = A[i,j] if S[i,j] >= least[]"
    edges, A = 0, A.astype(np.int32)
    while A.nnz != edges:
        edges, A = A.nnz, autotune.evaluate(step, A=A, least=_TRUSS - 2)
    return np.diff(A.indptr)


APPLICATIONS = (
    Application("betweenness", "trust", betweenness_with_scipy, betweenness_with_autotune),
    Application("distances", "weighted trust", distances_with_scipy, distances_with_autotune),
    Application("truss", "trust", truss_with_scipy, truss_with_autotune),
)
