"""PageRank, for several factors of damping."""

from typing import Any

import numpy as np

from applications.application import Application

_DAMPINGS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
_TOLERANCE = 1e-12


def _ranks(incoming: Any, degrees: np.ndarray) -> np.ndarray:
    shares, found = np.divide(1, degrees, out=np.zeros_like(degrees), where=degrees > 0), []
    for damping in _DAMPINGS:
        ranks, change, weights = np.full(len(degrees), 1 / len(degrees)), 1.0, damping * shares
        while change > _TOLERANCE:
            new = incoming @ (ranks * weights)
            new += (1 - new.sum()) / len(new)
            ranks -= new
            ranks, change = new, np.abs(ranks, out=ranks).sum()
        found.append(ranks)
    return np.array(found)


def with_scipy(A: Any) -> np.ndarray:
    return _ranks(A.T, A.sum(axis=1))


def with_autotune(A: Any) -> np.ndarray:
    import autotune

    return _ranks(autotune.accelerate(A).T, A.sum(axis=1))


APPLICATIONS = (Application("pagerank", "links", with_scipy, with_autotune),)
