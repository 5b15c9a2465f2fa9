"""Solves a Poisson problem with SciPy's conjugate gradients. One line differs from plain SciPy."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

import autotune

line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(200, 200))
laplacian = sparse.kronsum(line, line, format="csr")
b = np.ones(laplacian.shape[0])

solution, failed = cg(autotune.operator(laplacian), b, rtol=1e-10)

residual = np.linalg.norm(b - laplacian @ solution) / np.linalg.norm(b)
assert not failed and residual < 1e-9
print(f"{len(b):,} unknowns, relative residual {residual:.1e}")
