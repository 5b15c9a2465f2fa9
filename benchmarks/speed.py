"""Tuned kernels beside MLIR, SciPy and MKL. Every result is checked, and each ratio is from one race."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import common
import numpy as np
import peers
from common import Timer, checked_timer, fastest, race, summary, timer
from roofline import Peaks

import autotune
from autotune.measure.reference import Expected, expected_result
from autotune.report.console import duration
from autotune.storage.checking import checked
from autotune.storage.inputs import Inputs, inputs_for
from autotune.tuning import winners

BUDGET = 3.0
_LONG_CALL_SECONDS = 1e-3


class Case:
    def __init__(self, kernel: autotune.Kernel, matrix: str, label: str = "") -> None:
        self.kernel, self.name = kernel, f"{kernel.name}{label} on {matrix.rpartition('/')[2]}"
        self.inputs: Inputs = inputs_for(kernel, common.load(matrix))
        self.arrays = self.inputs.arrays
        self.expected: Expected = expected_result(self.inputs.problem, self.arrays)

    def bound(self, compiled: autotune.CompiledKernel) -> Timer:
        return checked_timer(compiled.bind(**self.arrays), self.expected, self.name)

    def raced(self, timers: dict[str, Timer]) -> dict[str, float]:
        tuned = autotune.tune(self.kernel, self.arrays, budget=BUDGET)
        times = race({"tuned": self.bound(tuned), **timers})
        ratios = ", ".join(f"{name} {times[name] / times['tuned']:.2f}" for name in timers)
        print(f"{self.name}: {duration(times['tuned'])} [{tuned.schedule}]; {ratios}", flush=True)
        return times


def speed_set() -> None:
    over_mlir: dict[str, dict[str, float]] = {name: {} for name in common.SPEED_KERNELS}
    predicted = {}
    for matrix, name in product(common.SPEED_MATRICES, common.SPEED_KERNELS):
        case = Case(autotune.load_kernel(name), matrix)
        default = autotune.pick(case.kernel, "default")
        assert default
        timers = common.mlir_timers(case.inputs, case.inputs.operands(), default, case.expected)
        times = case.raced({**timers, "compile": case.bound(autotune.compile(case.kernel, case.arrays))})
        over_mlir[name][case.name] = fastest(times, "MLIR") / times["tuned"]
        predicted[case.name] = times["compile"] / times["tuned"]
    for name, ratios in over_mlir.items():
        summary(f"{name}, over MLIR's default order", ratios)
    summary(
        "the speed set, over MLIR's default order", {k: v for r in over_mlir.values() for k, v in r.items()}
    )
    summary("the time of compile's kernel over tune's", predicted)


def _against_libraries(title: str, cases: Iterable[Case]) -> None:
    peaks, ratios, over_scipy, arithmetic, traffic = Peaks(), {}, {}, [], []
    for case in cases:
        matrix, dense = (case.arrays[name] for name in case.kernel.inputs)
        calls = peers.times_dense(matrix, dense)
        times = case.raced({name: checked_timer(call, case.expected, name) for name, call in calls.items()})
        ratios[case.name] = fastest(times, "SciPy", "MKL") / times["tuned"]
        over_scipy[case.name] = times["SciPy"] / times["tuned"]
        width = dense.size // len(dense)
        # CSR with 32-bit indices, the dense operand and the result: each is moved at least once.
        moved = (
            matrix.nnz * (dense.itemsize + 4) + dense.nbytes + matrix.shape[0] * (4 + width * dense.itemsize)
        )
        arithmetic.append(2 * matrix.nnz * width / times["tuned"] / peaks.flops(case.kernel.dtype))
        traffic.append(moved / times["tuned"] / peaks.bytes_a_second(moved))
    summary(f"{title}, over the faster of MKL and SciPy", ratios)
    summary(f"{title}, over SciPy", over_scipy)
    print(
        f"== {title} reaches {statistics.geometric_mean(arithmetic):.0%} of the FMA peak, and "
        f"{statistics.geometric_mean(traffic):.0%} of the read bandwidth for data of its size; {peaks}"
    )


def spmm() -> None:
    kernel = autotune.load_kernel("spmm")
    variants = product(common.LARGE_MATRICES, (8, 32, 128), ("f32", "f64"))
    cases = (Case(kernel.replace(sizes={"j": j}, dtype=t), matrix, f" {j} {t}") for matrix, j, t in variants)
    _against_libraries("SpMM", cases)


def spmv() -> None:
    _against_libraries(
        "SpMV", (Case(autotune.load_kernel("spmv"), matrix) for matrix in common.LARGE_MATRICES)
    )


def spgemm() -> None:
    ratios = {}
    for matrix in common.LARGE_MATRICES:
        try:
            case = Case(autotune.load_kernel("spgemm"), matrix)
        except autotune.LimitError as error:
            print(f"spgemm on {matrix}: left out. {error}")
            continue
        calls = peers.times_sparse(*(case.arrays[name].tocsr() for name in "AB"))
        for name, (_, result) in calls.items():
            checked_timer(result, case.expected, name)
        times = case.raced({name: timer(call) for name, (call, _) in calls.items()})
        ratios[case.name] = fastest(times, "SciPy", "MKL") / times["tuned"]
    summary("SpGEMM, over the faster of MKL and SciPy", ratios)


def huge() -> None:
    for matrix, name in product(common.HUGE_MATRICES, ("spmv", "spmm")):
        _against_libraries(f"{name} on {matrix}", [Case(autotune.load_kernel(name), matrix)])


def threads() -> None:
    ratios = {}
    matrices = (
        "Barabasi/NotreDame_actors",
        "Boeing/crystm03",
        "SNAP/soc-Epinions1",
        "TSOPF/TSOPF_RS_b39_c30",
    )
    pairs = [
        *product(matrices, ("spmm", "spmm-ct", "trace", "gnn")),
        *product(common.HUGE_MATRICES, ["spmv"]),
    ]
    for matrix, name in [*pairs, ("Boeing/crystm03", "spgemm"), ("Andrianov/net25", "spgemm")]:
        case = Case(autotune.load_kernel(name), matrix)
        two = autotune.tune(case.kernel, case.arrays, budget=BUDGET, threads=2)
        times = case.raced({"two threads": case.bound(two)})
        if times["tuned"] > _LONG_CALL_SECONDS:
            ratios[case.name] = times["tuned"] / times["two threads"]
    summary("two threads over one, on calls longer than 1 ms", ratios)


def overhead() -> None:
    """On a matrix so small that the kernel itself takes no time."""
    kernel = autotune.load_kernel("spmv")
    operands = {"A": common.load("graph")[:8, :8], "x": np.ones(8)}
    compiled = autotune.compile(kernel, operands)
    calls = {
        "bound": compiled.bind(**operands),
        "unbound": lambda: compiled(**operands),
        "checking the indices": lambda: checked(operands["A"]),
    }
    times = race({name: timer(call) for name, call in calls.items()})
    print("== overhead: " + ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        # Downloads are kept, but no earlier winner may stand in for a search.
        winners.folder = lambda: Path(scratch)
        common.command([speed_set, spmm, spmv, spgemm, huge, threads, overhead], __doc__)()
