"""The wider language: semirings, complex numbers, fused attention, and products inside larger expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import common
import numpy as np
import peers
from common import fastest, race, summary, timer
from scipy import sparse

from autotune import CompiledKernel, Kernel
from autotune.codegen.cpu import host
from autotune.compiler.driver import generate
from autotune.loops.arithmetic import evaluate
from autotune.storage.operands import problem_for

_WIDTH = 32
_CSR = {"A": "csr"}
_SPMV = "y[i] = A[i,k] * x[k]"
_SPMM = "C[i,j] = A[i,k] * x[k,j]"


def _bound(
    expr: str, dtype: str = "f64", formats: dict[str, str] = _CSR, **operands: Any
) -> Callable[[], Any]:
    return common.tuned(Kernel(expr, formats=formats, dtype=dtype), operands).bind(**operands)


def semirings() -> None:
    cases = {
        "min-plus SpMV": ("d[i] = min[k](A[i,k] + x[k] if A[i,k])", (), "min_plus", np.inf),
        "max aggregation": ("C[i,j] = max[k](x[k,j] if A[i,k])", (_WIDTH,), "max_second", -np.inf),
    }
    for title, (expr, width, semiring, identity) in cases.items():
        ratios = {}
        for matrix in common.matrices(common.LARGE_MATRICES):
            a = common.load(matrix)
            x = common.dense(a.shape[1], *width)
            theirs, result = peers.graph_blas.times_dense(a, x, semiring)
            ours, case = _bound(expr, A=a, x=x), f"{title} on {matrix}"
            common.require_close(ours(), result.to_dense(identity), case)
            times = common.logged(case, race({"ours": timer(ours), "GraphBLAS": timer(theirs)}))
            ratios[matrix] = times["GraphBLAS"] / times["ours"]
        summary(f"{title}, over python-graphblas", ratios, "1.5")


def complex_products() -> None:
    """On the patterns of real matrices."""
    for title, (expr, width) in {"complex SpMV": (_SPMV, ()), "complex SpMM": (_SPMM, (_WIDTH,))}.items():
        races = {}
        for matrix in common.matrices(common.LARGE_MATRICES):
            a = common.load(matrix).astype(complex)
            a.data, x = common.dense(a.nnz, dtype=complex), common.dense(a.shape[1], *width, dtype=complex)
            calls = {"ours": _bound(expr, "c128", A=a, x=x), **peers.times_dense(a, x)}
            races[matrix] = common.checked_race(f"{title} on {matrix}", calls, a @ x)
        for library, aim in {"SciPy": "2", "MKL": "1", "AOCL": ""}.items():
            ratios = {matrix: fastest(times, library) / times["ours"] for matrix, times in races.items()}
            summary(f"{title}, over {library}", ratios, aim)


def _attention_in_steps(a: Any, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> Callable[[], Any]:
    """Tuned SDDMM, the softmax of its values in NumPy, and tuned SpMM."""
    scores = _bound("S[i,k] = A[i,k] * Q[i,j] * K[k,j]", "f32", {"A": "csr", "S": "csr"}, A=a, Q=q, K=k)
    aggregate = common.tuned(Kernel(_SPMM, formats=_CSR, dtype="f32"), {"A": a, "x": v})
    lengths = np.diff(a.indptr)
    starts, lengths = a.indptr[:-1][lengths > 0], lengths[lengths > 0]
    out = common.dense(a.shape[0], _WIDTH, dtype=np.float32)

    def call() -> Any:
        weights = scores()
        values = weights.data
        values -= np.repeat(np.maximum.reduceat(values, starts), lengths)
        np.exp(values, out=values)
        values /= np.repeat(np.add.reduceat(values, starts), lengths)
        return aggregate(A=weights, x=v, out=out)

    return call


def _largest_temporary(compiled: CompiledKernel, operands: dict[str, Any]) -> int:
    """In elements. The code does not know the size of a sparse one, which here has A's entries."""
    kernel = compiled.kernel
    buffers = generate(problem_for(kernel, operands), compiled.schedule, host()).program.buffers
    own = [b for b in buffers if b.role != "input" and b.name.partition(".")[0] not in kernel.outputs]
    values = [buffer for buffer in own if buffer.type != "index"]
    return max((evaluate(b.size, {}) if b.size else operands["A"].nnz for b in values), default=0)


def attention() -> None:
    ratios, held = {}, {}
    for matrix in common.matrices(common.LARGE_MATRICES):
        pattern = common.load(matrix)
        a = sparse.csr_array(
            (np.ones(pattern.nnz, np.float32), pattern.indices, pattern.indptr), pattern.shape
        )
        extents = (a.shape[0], a.shape[1], a.shape[1])
        q, k, v = (common.dense(n, _WIDTH, dtype=np.float32, seed=seed) for seed, n in enumerate(extents))
        operands = {"A": a, "Q": q, "K": k, "V": v}
        program = common.tuned(Kernel(common.ATTENTION, formats=_CSR, dtype="f32"), operands)
        held[matrix] = _largest_temporary(program, operands) / a.nnz
        calls = {"program": program.bind(**operands), "steps": _attention_in_steps(a, q, k, v)}
        times = common.checked_race(
            f"attention on {matrix} [{program.schedule}]", calls, calls["steps"]().copy()
        )
        ratios[matrix] = times["steps"] / times["program"]
    summary("attention as one program, over SDDMM, NumPy's softmax and SpMM", ratios, "1.5")
    most = max(held, key=held.__getitem__)
    title = "elements in its largest temporary, over A's entries"
    common.row(title, len(held), "", f"{held[most]:.2f} ({most})", "under 1")


def fused_products() -> None:
    ratios: dict[str, dict[str, float]] = {"the residual": {}, "SpMV with a dot": {}}
    for matrix in common.matrices(common.SQUARE_MATRICES):
        a = common.load(matrix)
        x, b = (common.dense(a.shape[0], seed=seed) for seed in range(2))
        y = a @ x
        cases = {
            "SpMV": (_bound(_SPMV, A=a, x=x), y),
            "the residual": (_bound("r[i] = b[i] - A[i,k] * x[k]", A=a, x=x, b=b), b - y),
            "SpMV with a dot": (_with_dot(a, x), (y, np.asarray(x @ y))),
        }
        for title, (call, expected) in cases.items():
            common.require_close(call(), expected, f"{title} on {matrix}")
        times = common.logged(matrix, race({title: timer(call) for title, (call, _) in cases.items()}))
        for title in ratios:
            ratios[title][matrix] = times[title] / times["SpMV"]
    for title, by_matrix in ratios.items():
        summary(f"{title}, time over that of SpMV alone", by_matrix, "1.15", max)


def _with_dot(a: Any, x: np.ndarray) -> Callable[[], Any]:
    kernel = Kernel(f"{_SPMV}; d[] = x[i] * y[i]", formats=_CSR, outputs=["y", "d"])
    return common.tuned(kernel, {"A": a, "x": x}).bind(A=a, x=x)


if __name__ == "__main__":
    common.command([semirings, complex_products, attention, fused_products], __doc__)()
