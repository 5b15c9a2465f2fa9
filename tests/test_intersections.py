"""Intersections and masks with the knobs `scatter` and `gallop`, against NumPy."""

import numpy as np
import pytest
from running import run_checked
from scipy import sparse

from autotune import Kernel, orders
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs

RANDOM = np.random.default_rng(0)
A, B, M = (RANDOM.integers(1, 5, (3, 30, 30)) * (RANDOM.random((3, 30, 30)) < 0.4)).astype(float)
A[3] = M[4] = 0
X = A[0]
CASES = {
    "t[] = A[i,k] * B[k,j] * M[i,j]": ((A @ B * M).sum(), ""),
    "C[i,j] = A[i,k] * B[k,j] if M[i,j]": (A @ B * (M != 0), "C"),
    "C[i,j] = A[i,k] * B[k,j] if not M[i,j]": (A @ B * (M == 0), "C"),
    "y[i] = A[i,k] * x[k]": (A @ X, "y"),
    "y[i] = (A[i,k] + B[i,k]) * M[i,k]": (((A + B) * M).sum(axis=1), ""),
}


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("expr", CASES)
def test_every_way_to_intersect_gives_the_same(expr, format):
    wanted, sparse_output = CASES[expr]
    arrays = {name: array for name, array in {"A": A, "B": B, "M": M, "x": X}.items() if f"{name}[" in expr}
    formats = {name: "sparse" if name in "xy" else format for name in [*arrays, *sparse_output]}
    kernel, operands = (
        Kernel(expr, formats),
        {name: sparse.coo_array(array) for name, array in arrays.items()},
    )
    applied = 0
    for knobs in ("gallop", "scatter=0", "scatter=1 threads=2", "scatter=2"):
        try:
            result = run_checked(kernel, operands, orders(kernel)[0], Knobs.parse(knobs))
        except IllegalKnob:
            continue
        np.testing.assert_array_equal(result, wanted, err_msg=knobs)
        applied += 1
    assert applied >= 2
