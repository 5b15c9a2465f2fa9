"""Factors a sparse tensor into a sum of outer products (CP), by alternating least squares."""

import numpy as np
from scipy import sparse

import autotune

SHAPE, RANK = (120, 100, 80), 4
random = np.random.default_rng(0)
hidden = [random.random((extent, RANK)) * (random.random((extent, RANK)) < 0.2) for extent in SHAPE]
tensor = sparse.coo_array(np.einsum("ir,jr,kr->ijk", *hidden))

factors = [random.random((extent, RANK)) for extent in SHAPE]
for _ in range(30):
    for mode, subscripts in enumerate(["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"]):
        first, second = factors[:mode] + factors[mode + 1 :]
        gram = (first.T @ first) * (second.T @ second)
        factors[mode] = autotune.einsum(subscripts, tensor, first, second) @ np.linalg.pinv(gram)

error = np.linalg.norm(np.einsum("ir,jr,kr->ijk", *factors) - tensor.toarray()) / np.linalg.norm(tensor.data)
assert error < 1e-6
print(f"{tensor.nnz:,} entries, relative error {error:.1e}")
