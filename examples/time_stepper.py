"""Steps a heat equation whose conductivities change with time, while the mesh stays as it is.

The matrix is a list of each edge's four contributions, with duplicates. `update` takes new values in that
order, so nothing is ever assembled again.
"""

import numpy as np
from scipy import sparse

import autotune

SIDE, STEP, STEPS_FOR_EACH_MATRIX = 100, 0.1, 20
nodes = np.arange(SIDE**2).reshape(SIDE, SIDE)
left = np.concatenate([nodes[:, :-1].ravel(), nodes[:-1].ravel()])
right = np.concatenate([nodes[:, 1:].ravel(), nodes[1:].ravel()])
coordinates = np.concatenate([left, right, left, right]), np.concatenate([left, right, right, left])


def stiffness(time: float) -> sparse.coo_array:
    conductivity = 1 + 0.5 * np.sin(time + left / SIDE)
    values = np.concatenate([conductivity, conductivity, -conductivity, -conductivity])
    return sparse.coo_array((values, coordinates))


heat = in_scipy = np.random.default_rng(0).random(SIDE**2)
euler = autotune.Kernel(f"v[i] = u[i] - {STEP} * K[i,k] * u[k]", formats={"K": "csr"})
step = autotune.compile(euler, {"K": stiffness(0), "u": heat}).bind(K=stiffness(0))

for period in range(10):
    matrix = stiffness(period * STEPS_FOR_EACH_MATRIX * STEP)
    step.update(K=matrix.data)
    for _ in range(STEPS_FOR_EACH_MATRIX):
        heat = step(u=heat)
        in_scipy = in_scipy - STEP * (matrix @ in_scipy)

assert np.allclose(heat, in_scipy)
print(f"After 200 steps the temperatures lie from {heat.min():.3f} to {heat.max():.3f}")
