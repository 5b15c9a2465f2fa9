"""The calls that docs/limits.md promises everywhere, in a Python that lacks what Windows' lacks."""

import subprocess
import sys

SCRIPT = """
import os, pickle, sys
import numpy as np, psutil, pytest
from scipy import sparse
import scipy.sparse.linalg

for name in "register_at_fork fork geteuid getuid killpg sysconf sched_getaffinity O_DIRECTORY".split():
    delattr(os, name)
sys.modules.update(dict.fromkeys(["resource", "fcntl", "pwd", "grp"]))
import autotune

A, X = autotune.load_tensor("graph"), np.arange(160.0 * 8).reshape(160, 8)
kernel = autotune.Kernel("Y[i,j] = A[i,k] * X[k,j]")
call = pickle.loads(pickle.dumps(autotune.compile(kernel, {"A": A, "X": X}).bind(A=A)))
products = autotune.operator(A) @ X, autotune.accelerate(A) @ X
for found in (call(X=X), autotune.einsum("ik,kj", A, X, threads=2), *products):
    assert np.allclose(found, A @ X)
with pytest.raises(autotune.ToolError, match="needs fork"):
    autotune.tune(kernel, {"A": A, "X": X})
"""


def test_without_the_calls_of_posix():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
