"""Kernels of several types, compiled by MLIR and called from C."""

import numpy as np
import pytest
from scipy import sparse
from test_c_export import compressed, export, needs_cc, run_dense
from test_mlir_backend import build
from test_mlir_support import needs_mlir

from autotune import Kernel
from autotune.storage.operands import Operands, problem_for

A = sparse.csr_array(np.array([[0, 0.25, 0.75], [0, 0, 0], [0.6, 0, 200]]))
DENSE, X = A.toarray(), np.array([0, 7, 200], "u1")
CASES = {
    "program": (
        "n[i] = sum[k](1 if f64(A[i,k] > 0.5)); y[i] = n[i] / 4 + u8(max(x[i] - 1, 9) if x[i] != 7)",
        {"dtype": "f32", "dtypes": {"n": "i64"}, "types": {"A": "f64", "x": "u8"}},
        ((DENSE > 0.5).sum(1) / 4 + np.maximum(X - 1, 9) * (X != 7)).astype("f4"),
    ),
    "identity": (
        "y[i] = min[k](A[i,k] + x[k] if A[i,k])",
        {"types": {"x": "u8", "y": "u16"}},
        np.array([7, 65535, 0], "u2"),
    ),
}


@needs_mlir
@pytest.mark.parametrize("case", CASES)
def test_mlir_computes_the_same(case):
    expr, fields, expected = CASES[case]
    problem = problem_for(Kernel(expr, {"A": "csr"}, **fields), operands := {"A": A, "x": X})
    runner = build(problem, problem.kernel.loops).bind(Operands(problem, operands), None)
    runner.repeat(1)
    np.testing.assert_array_equal(runner.result(), expected, strict=True)


@needs_cc
@pytest.mark.parametrize("case", CASES)
def test_c_computes_the_same(case, tmp_path):
    expr, fields, expected = CASES[case]
    kernel = Kernel(expr, {"A": "csr"}, **fields)
    header = export(tmp_path / "mixed.o", kernel, {"A": A.shape, "x": X.shape}, kernel.loops)
    run_dense(header, compressed("A", A) | {"x": X}, expected)
