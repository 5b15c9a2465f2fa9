"""Plain orders: their code beside MLIR's, what compiling costs, and how far the timer can be trusted."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice, product
from typing import Any

import common
import psutil
from common import fastest, race, summary

import autotune
from autotune.codegen.cpu import host
from autotune.compiler import schedule
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Knobs, Schedule
from autotune.execution.executable import Executable
from autotune.lab.campaigns.method import Method
from autotune.lab.report.console import duration
from autotune.language.extents import Problem
from autotune.measure.harness import Harness
from autotune.measure.reference.statements import expected_result
from autotune.planning.planners import picked
from autotune.runtime.compiling import choice_for
from autotune.storage.inputs import inputs_for

_TWINS = 200
_COMPILES = 5000


def same_order() -> None:
    ratios, compiles = {}, []
    for matrix, name in product(common.matrices(common.SPEED_MATRICES, 2), common.SPEED_KERNELS):
        inputs = inputs_for(autotune.load_kernel(name), common.load(matrix))
        operands, expected = inputs.operands(), expected_result(inputs.problem, inputs.arrays)
        for candidate in autotune.orders(inputs.problem.kernel):
            start = time.perf_counter()
            built = LlvmBackend().build(inputs.problem, Schedule(candidate), host())
            compiles.append(time.perf_counter() - start)
            ours = common.checked_runner(built.bind(operands), expected)
            assert ours, f"{name} is wrong in the order {candidate}"
            times = race({"ours": ours, **common.mlir_timers(inputs, operands, candidate, expected)})
            ratios[title := f"{name} {candidate} on {matrix}"] = fastest(times, "MLIR") / times["ours"]
            common.logged(title, times)
    summary("our speed over MLIR's, in the same order", ratios)
    common.row(
        "compiling", len(compiles), f"median {duration(statistics.median(compiles))}", duration(max(compiles))
    )


def commands() -> None:
    with tempfile.TemporaryDirectory() as results:
        for words in (["--help"], ["run", "spmm", "HB/bcsstk13", "--results", results]):
            times = []
            for _ in range(5):
                start = time.perf_counter()
                program = [sys.executable, "-c", "from autotune.commands import main; main()", *words]
                subprocess.run(program, check=True, capture_output=True)
                times.append(time.perf_counter() - start)
            common.row(f"`autotune {' '.join(words[:3])}`", 1, duration(statistics.median(times)))


class _Twinning(LlvmBackend):
    """Gives any schedule the same code under a name of its own, so that it is loaded and timed apart."""

    def build(self, problem: Problem, schedule: Schedule, cpu: object) -> Executable:
        built = super().build(problem, Schedule(schedule.candidate), host())
        return replace(built, fingerprint=str(schedule))


def twins() -> None:
    import plain  # The worker finds the class under this name, and not under __main__.

    different = 0
    pairs = islice(cycle(product(common.SPEED_MATRICES, common.SPEED_KERNELS)), _TWINS)
    for number, (matrix, name) in enumerate(pairs):
        inputs = inputs_for(autotune.load_kernel(name), common.load(matrix))
        candidates = autotune.orders(inputs.problem.kernel)
        first = Schedule(candidates[number % len(candidates)])
        schedules = first, replace(first, knobs=Knobs.parse("prefetch=1"))
        with closing(Harness(inputs.operands(), plain._Twinning(), Method().setting())) as harness:
            harness.race([harness.screen(schedule) for schedule in schedules])
            one, other = map(harness.timing, schedules)
        different += not one.ties_with(other)
    common.row("one candidate timed twice is called different", _TWINS, f"{different} times")


def memory() -> None:
    kernel, sizes = autotune.load_kernel("spmv"), []
    for number in islice(count(1), _COMPILES):
        operands = inputs_for(kernel.replace(sizes={"i": 8 + number % 100, "k": 8 + number // 100})).arrays
        autotune.compile(kernel, operands, order="i,k")(**operands)
        if number % (_COMPILES // 5) == 0:
            sizes.append(f"{psutil.Process().memory_info().rss / 2**20:.0f} MiB after {number:,}")
    common.row("resident memory over compiles", _COMPILES, ", ".join(sizes))


def _picked_afresh(kernel: autotune.Kernel, operands: dict[str, Any]) -> None:
    schedule._after.cache_clear()
    picked("adaptive", choice_for(kernel, operands))


def picking() -> None:
    matrix, times = common.load("powerlaw:1e6"), {}
    for name in (*common.SPEED_KERNELS, "gnn-grad", "spgemm-outer", "sddmm"):
        kernel = autotune.load_kernel(name)
        operands = inputs_for(kernel, matrix).arrays
        times[name] = race({name: common.timer(partial(_picked_afresh, kernel, operands))})[name]
    slowest = max(times, key=times.__getitem__)
    median, worst = duration(statistics.median(times.values())), f"{duration(times[slowest])} ({slowest})"
    common.row("`adaptive`'s time to pick", len(times), f"median {median}", worst)


if __name__ == "__main__":
    common.command([same_order, commands, twins, memory, picking], __doc__)()
