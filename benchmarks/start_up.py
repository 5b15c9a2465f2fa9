"""Times each front end in a new process, from `import autotune` on, with an empty cache and a warm one."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from importlib.util import find_spec

import common

from autotune.lab.report.console import duration

_REPEATS = 3
_SCRIPT = """
import time, warnings
import numpy as np
from scipy import sparse
from scipy.sparse import linalg
warnings.simplefilter("ignore")
A = sparse.random_array((10_000, 10_000), density=5e-4, format="csr", rng=0)
x, B = np.ones(10_000), np.ones((10_000, 32))
{setup}
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
"""
_SPMM = "C[i,j] = A[i,k] * B[k,j]"
_KERNEL = f"autotune.Kernel('{_SPMM}', formats={{'A': 'csr'}})"
_FRONT_ENDS = {
    "compile and bind": f"autotune.compile({_KERNEL}, dict(A=A, B=B)).bind(A=A)(B=B)",
    "compile and call": f"autotune.compile({_KERNEL}, dict(A=A, B=B))(A=A, B=B)",
    "compile and bind, SpMV": "autotune.compile(autotune.load_kernel('spmv'), dict(A=A, x=x)).bind(A=A)(x=x)",
    "tune for 0.5 s and bind": f"autotune.tune({_KERNEL}, dict(A=A, B=B), 0.5).bind(A=A)(B=B)",
    "pick": f"autotune.pick({_KERNEL}, operands=dict(A=A, B=B))",
    "einsum": "autotune.einsum('ik,kj', A, B)",
    "evaluate": f"autotune.evaluate('{_SPMM}', A=A, B=B)",
    "accelerate": "autotune.accelerate(A) @ x",
}
_TENSORS = """
import torch
torch.set_num_threads(1)
A = torch.sparse_csr_tensor(*map(torch.from_numpy, (A.indptr, A.indices, A.data)), A.shape)
B = torch.from_numpy(B).requires_grad_()
(2 * B).sum().backward()
"""
_BLOCKS = "blocks = [np.ones((10_000, width)) for width in range(2, 22)]"


def _seconds(timed: str, setup: str, cache: str) -> float:
    """Python's bytecode is cached, as it is in an installed package."""
    environment = {**os.environ, "AUTOTUNE_CACHE": cache, "PYTHONDONTWRITEBYTECODE": ""}
    script = _SCRIPT.format(setup=setup, timed=timed)
    return float(subprocess.check_output([sys.executable, "-c", script], env=environment))


def _cold_and_warm(title: str, timed: str, setup: str = "", aim: str = "at most 0.3") -> None:
    runs = []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            runs.append([_seconds(f"import autotune\n{timed}", setup, cache) for _ in ("cold", "warm")])
    cold, warm = map(statistics.median, zip(*runs))
    figure = f"{duration(warm)} / {duration(cold)} = {warm / cold:.2f}"
    common.row(f"{title}: warm cache over empty (medians)", _REPEATS, figure, aim=aim)


def front_ends() -> None:
    for title, timed in _FRONT_ENDS.items():
        _cold_and_warm(title, timed)
    _cold_and_warm("operator, which compiles nothing at first", "autotune.operator(A) @ x", aim="")


def pytorch() -> None:
    if find_spec("torch"):
        step = f"from autotune.torch import function; function('{_SPMM}')(A=A, B=B).sum().backward()"
        _cold_and_warm("PyTorch, forward and backward", step, _TENSORS)


def widths() -> None:
    _cold_and_warm("twenty widths by einsum", "for B in blocks: autotune.einsum('ik,kj', A, B)", _BLOCKS, "")
    common.row("twenty widths by SciPy", 1, duration(_seconds("for B in blocks: A @ B", _BLOCKS, "")))


if __name__ == "__main__":
    common.command([front_ends, pytorch, widths], __doc__)()
