"""The general compiler: sparse outputs, convolutions, and how packing and checking scale."""

from __future__ import annotations

import time
import tracemalloc
from collections.abc import Callable
from itertools import product
from typing import Any

import common
import numpy as np
from common import checked_runner, checked_timer, fastest, race, summary
from scipy import sparse

import autotune
from autotune.codegen.cpu import host
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Knobs, Schedule
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.lab.report.console import duration
from autotune.language import formats
from autotune.measure.reference.statements import expected_result
from autotune.storage.checking import checked
from autotune.storage.inputs import inputs_for
from autotune.storage.pack import pack

# A convolution's dense output is as large as the matrix would be.
_IMAGES = (
    "HB/bcsstk13",
    "Bai/cryg2500",
    "Newman/polblogs",
    "Goodwin/Goodwin_010",
    "NYPA/Maragal_3",
    "Pajek/Journals",
)


def _sorted(result: Any) -> Any:
    result.sort_indices()
    return result


def scipy() -> None:
    """Plain orders. A sum's second matrix is the first with its columns shifted, so the patterns differ."""
    for name, operation in {"spgemm": lambda a, b: a @ b, "add": lambda a, b: a + b}.items():
        kernel, bound, direct = autotune.load_kernel(name), {}, {}
        for matrix in common.matrices(common.SQUARE_MATRICES):
            a = common.load(matrix)
            arrays = {
                "A": a,
                "B": a if name == "spgemm" else _sorted(a[:, np.roll(np.arange(a.shape[1]), 1)]),
            }
            expected = expected_result(inputs_for(kernel, bound=arrays).problem, arrays)
            compiled = autotune.compile(kernel, arrays, order=autotune.orders(kernel)[0])
            calls = {
                "bound": compiled.bind(**arrays),
                "direct": lambda f=compiled, arrays=arrays: f(**arrays),
                "SciPy": lambda f=operation, arrays=arrays: _sorted(f(*arrays.values())),
            }
            times = race({peer: checked_timer(call, expected, peer) for peer, call in calls.items()})
            bound[matrix], direct[matrix] = (times["SciPy"] / times[peer] for peer in ("bound", "direct"))
        summary(f"{name}, a bound call over SciPy", bound)
        summary(f"{name}, a direct call over SciPy", direct)


def mlir() -> None:
    for name, matrices in {"sddmm": common.SPEED_MATRICES, "conv2d": _IMAGES}.items():
        kernel, ratios = autotune.load_kernel(name), {}
        for matrix, candidate in product(common.matrices(matrices), autotune.orders(kernel)):
            inputs = inputs_for(kernel, common.load(matrix))
            operands, expected = inputs.operands(), expected_result(inputs.problem, inputs.arrays)
            ours = checked_runner(
                LlvmBackend().build(inputs.problem, Schedule(candidate), host()).bind(operands), expected
            )
            assert ours
            if theirs := common.mlir_timers(inputs, operands, candidate, expected):
                times = race({"ours": ours, **theirs})
                ratios[f"{candidate} on {matrix}"] = fastest(times, "MLIR") / times["ours"]
        summary(f"{name}, over MLIR in the same order", ratios)


def slices() -> None:
    kernel = autotune.load_kernel("conv2d")
    for density in (0.001, 0.01, 0.1):
        inputs = inputs_for(kernel, sparse.random_array((512, 512), density=density, format="csr", rng=0))
        operands, expected = inputs.operands(), expected_result(inputs.problem, inputs.arrays)
        for candidate in autotune.orders(kernel):
            schedules = {
                "slices": Schedule(candidate),
                "filters": Schedule(candidate, Knobs.parse("filter_loops")),
            }
            runners = {
                name: LlvmBackend().build(inputs.problem, s, host()).bind(operands)
                for name, s in schedules.items()
            }
            timers = {
                name: timed for name, runner in runners.items() if (timed := checked_runner(runner, expected))
            }
            times = race(timers)
            gain = times["filters"] / times["slices"]
            common.row(f"conv2d {candidate} at density {density}, slices over filter loops", 1, f"{gain:.1f}")


def _peak_bytes(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _steps(entries: str) -> dict[str, Callable[[], object]]:
    matrix = common.load(f"mesh:{entries}")
    listed, shuffle = matrix.tocoo(), np.random.default_rng(0).permutation(matrix.nnz)
    shuffled = sparse.coo_array(
        (listed.data[shuffle], (listed.row[shuffle], listed.col[shuffle])), matrix.shape
    )
    inputs = inputs_for(autotune.load_kernel("spmv"), matrix)
    result, rows = matrix @ inputs.arrays["x"], pack(checked(matrix), formats.DCSR, float)
    return {
        "packing shuffled entries as CSR": lambda: pack(checked(shuffled), formats.CSR, float),
        "converting CSR to CSC": lambda: pack(checked(matrix), formats.CSC, float),
        "converting DCSR to DCSC": lambda: pack(rows, formats.DCSR.permuted((1, 0)), float),
        "the reference check of SpMV": lambda: expected_result(inputs.problem, inputs.arrays).fault(result),
    }


def scaling() -> None:
    """Both sizes are past the caches, so that the step out of them is no part of the ratio."""
    small, large = _steps("4e6"), _steps("4e7")
    for name in small:
        times = [min(common.timer(steps[name])(1) for _ in range(3)) for steps in (small, large)]
        memory = _peak_bytes(large[name]) / _peak_bytes(small[name])
        growth = f"{times[1] / times[0]:.1f} times the time, {memory:.1f} times the memory"
        common.row(f"{name}, from 4 to 40 million entries", 1, growth)


def hopeless() -> None:
    kernel = autotune.load_kernel("spgemm-inner")
    job = Job(
        kernel,
        Data(matrix=common.load("DIMACS10/delaunay_n16")),
        Method(),
        candidates=tuple(autotune.orders(kernel)),
    )
    start = time.perf_counter()
    status = job.run().timings[0].status
    outcome = f"{status} after {duration(time.perf_counter() - start)} in all"
    common.row("inner-product SpGEMM on delaunay_n16, with no other candidate", 1, outcome)


if __name__ == "__main__":
    common.command([scipy, mlir, slices, scaling, hopeless], __doc__)()
