"""Bellman and Ford's shortest paths, as a product in which min adds and + multiplies."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import autotune

# Row i lists the edges that lead to node i.
lengths = sparse.random_array((20_000, 20_000), density=4e-4, format="csr", rng=0)
distances = np.full(lengths.shape[0], np.inf)
distances[0] = 0

before = None
while not np.array_equal(distances, before):
    before = distances
    distances = autotune.evaluate("e[i] = min(d[i], min[k](A[i,k] + d[k] if A[i,k]))", A=lengths, d=before)

assert np.allclose(distances, dijkstra(lengths.T, indices=0))
reached = distances[np.isfinite(distances)]
print(f"{len(reached):,} nodes reached, the farthest at {reached.max():.3f}")
