"""Contraction orders beside SciPy's best steps, extents at run time, and how long planning takes."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial, reduce
from itertools import cycle, product
from typing import Any

import common
import numpy as np
from common import fastest, summary
from scipy import sparse

import autotune
from autotune import Kernel, limits
from autotune.codegen.cpu import host
from autotune.compiler.driver import LlvmBackend
from autotune.lab.campaigns.survey import survey
from autotune.lab.report.console import duration
from autotune.measure.builders import Builders
from autotune.measure.zygote import zygote
from autotune.planning.planners import planner_for
from autotune.runtime.compiling import choice_for
from autotune.storage.inputs import inputs_for

_HOPS = 5
_BASIS_VECTORS = 16
_COARSENING = 4
_TRIES = 12
_PRODUCTS = ("spmv", "spmv-t", "spmm", "spmm-csc", "spmm-bt", "spmm-ct", "spmm-at", "dsmm", "spgemm")

Case = tuple[Kernel, dict[str, Any], dict[str, Callable[[], Any]]]
"""A kernel, its operands, and each sensible sequence of SciPy's steps."""


def _chain_kernel(matrices: list[str], sparse_format: str = "csr") -> Kernel:
    factors = (f"{name}[i{hop},i{hop + 1}]" for hop, name in enumerate(matrices))
    expr = f"y[i0] = {' * '.join(factors)} * x[i{len(matrices)}]"
    return Kernel(expr, formats=dict.fromkeys(matrices, sparse_format))


def _chain(a: Any) -> Case:
    x = common.dense(a.shape[1])
    steps = {"SciPy": lambda: reduce(lambda y, _: a @ y, range(_HOPS), x)}
    return _chain_kernel(["A"] * _HOPS), {"A": a, "x": x}, steps


def _normal_product(a: Any) -> Case:
    x, columns, rows = common.dense(a.shape[1]), a.T, a.T.tocsr()
    steps = {"SciPy": lambda: columns @ (a @ x), "SciPy, transposed beforehand": lambda: rows @ (a @ x)}
    return autotune.load_kernel("ata-x"), {"A": a, "x": x}, steps


def _projection(a: Any) -> Case:
    x = common.dense(a.shape[0], _BASIS_VECTORS)
    steps = {"SciPy": lambda: x.T @ (a @ x), "SciPy, from the left": lambda: (x.T @ a) @ x}
    return Kernel("Z[j,l] = X[i,j] * A[i,k] * X[k,l]", formats={"A": "csr"}), {"X": x, "A": a}, steps


def _galerkin(a: Any) -> Case:
    """P interpolates each row from two coarse ones. SciPy is not made to sort its result."""
    fine = np.repeat(np.arange(a.shape[0], dtype=np.int32), 2)
    coarse = fine // _COARSENING + np.tile(np.arange(2, dtype=np.int32), a.shape[0])
    p = sparse.csr_array((common.dense(len(fine)) + 2, (fine, coarse)))
    r = p.T.tocsr()
    steps = {
        "SciPy": lambda: p.T.tocsr() @ (a @ p),
        "SciPy, from the left": lambda: (p.T.tocsr() @ a) @ p,
        "SciPy, transposed beforehand": lambda: r @ (a @ p),
        "SciPy, from the left, transposed beforehand": lambda: (r @ a) @ p,
    }
    kernel = Kernel("C[j,l] = P[i,j] * A[i,k] * P[k,l]", formats=dict.fromkeys("PAC", "csr"))
    return kernel, {"P": p, "A": a}, steps


def contractions() -> None:
    """Predicted schedules. Only a bound call races steps that prepare something beforehand."""
    cases = {
        f"a chain of {_HOPS}": _chain,
        "AᵀA·x": _normal_product,
        "Xᵀ·A·X": _projection,
        "Pᵀ·A·P": _galerkin,
    }
    for title, make in cases.items():
        bound, direct = {}, {}
        for matrix in common.matrices(("uniform:1e5", *common.SQUARE_MATRICES)):
            kernel, operands, steps = make(common.load(matrix))
            compiled = autotune.compile(kernel, operands)
            calls = {"bound": compiled.bind(**operands), "direct": partial(compiled, **operands), **steps}
            times = common.checked_race(f"{title} on {matrix} [{compiled.schedule}]", calls, steps["SciPy"]())
            bound[matrix] = fastest(times, "SciPy") / times["bound"]
            direct[matrix] = min(times[name] for name in steps if "beforehand" not in name) / times["direct"]
        summary(f"{title}, a bound call over SciPy's best steps", bound, "1")
        summary(f"{title}, a direct call over SciPy's best steps", direct, "1")


def dynamic() -> None:
    ratios = {}
    for matrix, name in product(common.matrices(common.SPEED_MATRICES), common.SPEED_KERNELS):
        kernel = autotune.load_kernel(name)
        operands = inputs_for(kernel, common.load(matrix)).arrays
        loops = {
            loop for access in kernel.accesses if access.tensor in kernel.formats for loop in access.loops
        }
        calls = {
            "fixed": autotune.compile(kernel, operands).bind(**operands),
            "dynamic": autotune.compile(kernel, operands, dynamic=sorted(loops)).bind(**operands),
        }
        times = common.checked_race(case := f"{name} on {matrix}", calls, np.copy(calls["fixed"]()))
        ratios[case] = times["dynamic"] / times["fixed"]
    summary("the speed set, time with dynamic sparse extents over fixed ones", ratios, "1.05", max)


def _widest_kernels() -> Iterator[tuple[str, Kernel, dict[str, Any]]]:
    """Each has as many loops as the limits allow, on operands so small that only planning counts."""
    loops = [f"i{number}" for number in range(limits.MAX_LOOPS)]
    names = [f"A{number}" for number in range(len(loops) - 1)]
    ring = " * ".join(f"A[{a},{b}]" for a, b in zip(loops, [*loops[1:], loops[0]]))
    star = " * ".join(f"A[i0,{loop}] * x[{loop}]" for loop in loops[1:])
    kernels = {
        "a sparse chain": _chain_kernel(names),
        "a dense chain": _chain_kernel(names, "dense"),
        "a ring": Kernel(f"t[] = {ring}", formats={"A": "csr"}),
        "a star": Kernel(f"y[i0] = {star}", formats={"A": "csr"}),
    }
    for title, kernel in kernels.items():
        sized = kernel.replace(sizes=dict.fromkeys(loops, 4))
        yield title, sized, inputs_for(sized).arrays


def _seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _compiled(kernel: autotune.Kernel, operands: dict[str, Any]) -> None:
    autotune.compile(kernel, operands).bind(**operands)


def compiling() -> None:
    """Planning and code generation together, after a first kernel has paid for the imports."""
    first = autotune.load_kernel("spmv")
    _compiled(first, inputs_for(first, common.load("graph")).arrays)
    for title, kernel, operands in _widest_kernels():
        seconds = _seconds(partial(_compiled, kernel, operands))
        common.row(f"`compile` on {title} of {limits.MAX_LOOPS} loops", 1, duration(seconds), aim="1 s")


def planning() -> None:
    """All that `compile` does before it makes code, after a first kernel has paid for the imports."""
    first = autotune.load_kernel("ata-x")
    autotune.compile(first, inputs_for(first, common.load("graph")).arrays)
    for title, names in {"two factors": _PRODUCTS, "three factors": ("trace", "trace-t", "gnn")}.items():
        taken = {}
        for matrix, name in product(common.matrices(("mesh:1e6", "powerlaw:1e6")), names):
            kernel = autotune.load_kernel(name)
            operands = inputs_for(kernel, common.load(matrix)).arrays
            taken[f"{name} on {matrix}"] = 1e3 * _seconds(partial(autotune.compile, kernel, operands))
        summary(f"milliseconds to plan a product of {title}", taken, "50", max)


def overrun() -> None:
    """After a first search has paid for the start of the workers."""
    first = autotune.load_kernel("spmv")
    autotune.tune(first, inputs_for(first, common.load("graph")).arrays, budget=0.1)
    for seconds in (1, 5):
        over = {}
        for matrix in common.matrices(("mesh:5e7", "powerlaw:5e7")):
            operands = inputs_for(first, common.load(matrix)).arrays
            over[matrix] = _seconds(partial(autotune.tune, first, operands, budget=seconds))
        aim = f"{max(1.2 * seconds, seconds + 1):g}"
        summary(f"seconds that `tune` takes on SpMV with a budget of {seconds}", over, aim, max)


def tries() -> None:
    """The wall time of building a survey's schedules, as a search does, for each schedule."""
    each = {}
    for matrix, name in zip(cycle(common.matrices(common.SPEED_MATRICES)), common.SPEED_KERNELS):
        kernel = autotune.load_kernel(name)
        inputs = inputs_for(kernel, common.load(matrix))
        schedules = survey(planner_for(inputs.problem, choice_for(kernel, inputs.arrays)), _TRIES, name)
        zygote().wait_until_ready()
        with closing(Builders(LlvmBackend(), inputs.problem, host())) as builders:
            each[f"{name} on {matrix}"] = 1e3 * _seconds(partial(builders.build, schedules)) / len(schedules)
    summary(f"milliseconds to build a schedule, {builders.count} at a time", each, "25", max)


def budget() -> None:
    cases = [next(_widest_kernels())]
    for matrix, name in product(common.matrices(("Averous/epb1", "powerlaw:1e6")), ("spmv", "gnn")):
        kernel = autotune.load_kernel(name)
        cases.append((f"{name} on {matrix}", kernel, inputs_for(kernel, common.load(matrix)).arrays))
    # In rising order, since a winner that is cached under a larger budget ends the search at once.
    for seconds in (1, 4):
        taken = {
            title: _seconds(partial(autotune.tune, k, operands, budget=seconds))
            for title, k, operands in cases
        }
        aim = f"{max(1.2 * seconds, seconds + 1):g}"
        summary(
            f"seconds that `tune` takes with a budget of {seconds}", common.logged("tune", taken), aim, max
        )


if __name__ == "__main__":
    common.command([contractions, dynamic, compiling, planning, tries, budget, overrun], __doc__)()
