"""Times the one-line forms against SciPy, with importing, compiling, checking and packing counted."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import common
import numpy as np
from common import checked_race, logged, race, row, summary, timer
from scipy import sparse
from scipy.sparse.linalg import cg

import autotune
from autotune.lab.report.console import duration

_PRODUCTS_FOR_EACH_UPDATE = 20
_SECONDS_OF_PRODUCTS = (0, 0.1, 0.2, 0.3, 0.45, 0.7, 2)
# The least of several ratios would otherwise be the one that the noise spoilt most.
_TURNS = 3
_SCRIPT = """
import sys, time
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
A = sparse.load_npz(sys.argv[1])
x = np.random.default_rng(0).random(A.shape[1])
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""


def _matrices(quick: int = 10) -> Iterator[tuple[str, Any]]:
    for name in common.matrices(common.LARGE_MATRICES, quick):
        yield name.rpartition("/")[2], sparse.csr_array(common.load(name))


def _in_a_new_process(statements: str, matrix: Path, cache: Path) -> float:
    """Python's bytecode is cached, as it is in an installed package."""
    environment = {**os.environ, "AUTOTUNE_CACHE": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-c", _SCRIPT.format(statements), str(matrix)]
    return float(subprocess.check_output(command, env=environment))


def direct() -> None:
    products, sums = {}, {}
    for name, a in _matrices():
        x, b = common.dense(a.shape[1]), a[np.roll(np.arange(a.shape[0]), 1)]
        calls = {"einsum": lambda a=a, x=x: autotune.einsum("ik,k", a, x), "SciPy": lambda a=a, x=x: a @ x}
        times = checked_race(f"direct SpMV on {name}", calls, a @ x)
        products[name] = times["SciPy"] / times["einsum"]
        calls = {
            "evaluate": lambda a=a, b=b: autotune.evaluate("C[i,j] = A[i,j] + B[i,j]", A=a, B=b),
            "SciPy": lambda a=a, b=b: a + b,
        }
        times = checked_race(f"direct sum on {name}", calls, a + b)
        sums[name] = times["SciPy"] / times["evaluate"]
    summary("a direct SpMV (einsum), checks included, over SciPy", products, "1")
    summary("a direct sparse add (evaluate), checks included, over SciPy", sums, "1")


def few_columns() -> None:
    """SciPy gets the faster of a vector and a matrix with one column."""
    ratios = {}
    for name, a in _matrices():
        a, picked = a.tocsc(), np.linspace(0, a.shape[1] - 1, 3, dtype=np.int32)
        x = sparse.coo_array((np.ones(3), (picked,)), a.shape[1:])
        column = sparse.csc_array(x.reshape(-1, 1))
        common.require_close(autotune.einsum("ik,k", a, x), a @ x.toarray(), name)
        calls = {
            "einsum": partial(autotune.einsum, "ik,k", a, x),
            "SciPy": partial(a.__matmul__, x),
            "SciPy, as a matrix": partial(a.__matmul__, column),
        }
        times = logged(name, race({own: timer(call) for own, call in calls.items()}))
        ratios[name] = common.fastest(times, "SciPy") / times["einsum"]
    summary("a matrix in CSC times a vector of three entries (einsum), over SciPy", ratios, "1")


def _restored(a: Any, x: np.ndarray) -> Any:
    op = autotune.operator(a)
    while op @ x is not None and "SciPy's" in op.schedules.values():
        pass
    return op


def operator() -> None:
    plain, restored, from_data, from_array, stepping = {}, {}, {}, {}, {}
    for name, a in _matrices():
        x, new = common.dense(a.shape[1]), a.copy()
        new.data = common.dense(a.nnz)
        op, updated = _restored(a, x), _restored(a, x)
        # A new operator is made for each batch, so that it never gets as far as re-storing.
        timers = {
            "plain": lambda count, a=a, x=x: _young(a, x, count),
            "SciPy": timer(lambda a=a, x=x: a @ x),
        }
        updated.update(new)
        common.require_close((op @ x, updated @ x), (a @ x, new @ x), name)
        timers |= {
            "re-stored": timer(lambda op=op, x=x: op @ x),
            "update(data)": timer(lambda op=updated, new=new: op.update(new.data)),
            "update(array)": timer(lambda op=updated, new=new: op.update(new)),
            "steps": timer(lambda op=updated, new=new, x=x: _steps(op, new.data, x)),
        }
        times = logged(f"{name} [{', '.join(op.schedules.values())}]", race(timers))
        plain[name], restored[name] = times["SciPy"] / times["plain"], times["SciPy"] / times["re-stored"]
        from_data[name] = times["update(data)"] / times["SciPy"]
        from_array[name] = times["update(array)"] / times["SciPy"]
        stepping[name] = _PRODUCTS_FOR_EACH_UPDATE * times["SciPy"] / times["steps"]
    summary("op @ x before re-storing, over SciPy", plain)
    summary("op @ x, over SciPy", restored, "1.7")
    summary("update with the data, in SciPy's products", from_data, "at most 2", max)
    summary("update with a sparse array, in SciPy's products", from_array, "at most 2", max)
    summary(f"{_PRODUCTS_FOR_EACH_UPDATE} products for each change of values, over SciPy", stepping, "1.3")


def _young(a: Any, x: np.ndarray, count: int) -> float:
    op = autotune.operator(a)
    op @ x
    return timer(lambda: op @ x)(count)


def _steps(op: Any, values: np.ndarray, x: np.ndarray) -> None:
    op.update(values)
    for _ in range(_PRODUCTS_FOR_EACH_UPDATE):
        op @ x


def _definite(a: Any) -> Any:
    """The Laplacian of the matrix's graph, with random weights, and shifted a little."""
    weights = sparse.csr_array((abs(common.dense(a.nnz)), a.indices, a.indptr), a.shape)
    weights = weights + weights.T
    return sparse.csr_array(sparse.diags_array(weights.sum(axis=1) + 1e-6) - weights)


def solver() -> None:
    """Each solve restarts after 100 iterations, as often as takes SciPy a second."""
    ratios = {}
    for name in common.matrices(common.SQUARE_MATRICES, 5):
        a = _definite(sparse.csr_array(common.load(name)))
        with tempfile.TemporaryDirectory() as scratch:
            sparse.save_npz(file := Path(scratch, "matrix.npz"), a, compressed=False)
            solves = max(1, round(1 / _seconds_to_solve(a)))
            solving = f"for _ in range({solves}): cg(A, x, rtol=0, maxiter=100)"
            ours = f"import autotune; A = autotune.operator(A)\n{solving}"
            runs = {"empty cache": [ours], "warm cache": [ours] * 2, "SciPy": [solving] * 2}
            times = {
                label: min(_in_a_new_process(script, file, Path(scratch)) for script in scripts)
                for label, scripts in runs.items()
            }
        ratios[name] = logged(f"CG on {name}", times)
    for state, aim in (("warm cache", "1.3"), ("empty cache", "")):
        over_scipy = {name.rpartition("/")[2]: t["SciPy"] / t[state] for name, t in ratios.items()}
        summary(f"CG that takes SciPy a second, whole run, {state}, over SciPy", over_scipy, aim)


def first_run() -> None:
    """Whole processes, with their imports of SciPy, since no ratio could hold for one product alone."""
    least, longest = {}, {}
    for name, a in _matrices(5):
        product, ratios = race({"SciPy": timer(partial(a.dot, np.ones(a.shape[1])))})["SciPy"], {}
        for seconds in _SECONDS_OF_PRODUCTS:
            products = f"for _ in range({1 + int(seconds / product)}): A @ x"
            starts = ("", "import autotune; A = autotune.operator(A)\n")
            turns = [[_whole_process(a, start + products) for start in starts] for _ in range(_TURNS)]
            theirs, ours = map(min, zip(*turns))
            ratios[seconds] = theirs / ours
        click.echo(
            f"{name}: {', '.join(f'{seconds} s {ratio:.2f}' for seconds, ratio in ratios.items())}", err=True
        )
        least[name], longest[name] = min(ratios.values()), ratios[_SECONDS_OF_PRODUCTS[-1]]
    summary("operator with an empty cache, at the worst count of products, over SciPy", least, "0.6")
    summary("the same for two seconds' worth", longest, "1.3")


def _whole_process(a: Any, statements: str) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        sparse.save_npz(file := Path(scratch, "matrix.npz"), a, compressed=False)
        return timer(lambda: _in_a_new_process(statements, file, Path(scratch)))(1)


def _seconds_to_solve(a: Any) -> float:
    b = common.dense(a.shape[0])
    return min(timer(lambda: cg(a, b, rtol=0, maxiter=100))(1) for _ in range(3))


def overhead() -> None:
    a, x = sparse.eye_array(4, format="csr"), np.ones(4)
    compiled = autotune.compile(autotune.load_kernel("spmv"), {"A": a, "x": x})
    with_matrix = compiled.bind(A=a)
    calls = {
        "call(), all bound": compiled.bind(A=a, x=x),
        "call(x=x)": lambda: with_matrix(x=x),
        "f(A=A, x=x)": lambda: compiled(A=a, x=x),
        "einsum": lambda: autotune.einsum("ik,k", a, x),
        "SciPy's A @ x": lambda: a @ x,
    }
    for call in calls.values():
        # The index check turns to native code after some hundreds of calls.
        timer(call)(1000)
    for name, seconds in checked_race("a 4 by 4 product", calls, a @ x).items():
        row(f"a 4 by 4 product: {name}", 1, duration(seconds))


if __name__ == "__main__":
    common.command([direct, few_columns, operator, solver, first_run, overhead], __doc__)()
