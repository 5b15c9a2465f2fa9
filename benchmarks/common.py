"""What the benchmarks share: their matrices, and one interleaved race among peers."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from random import Random
from typing import Any

import click

import autotune
from autotune.compiler.cpu import host
from autotune.compiler.schedule import Schedule
from autotune.interop.mlir.backend import MlirBackend
from autotune.measure.backend import Runner, Unbuildable
from autotune.measure.reference import Expected
from autotune.ordering import Candidate
from autotune.storage.inputs import Inputs
from autotune.storage.operands import Operands

SPEED_KERNELS = (
    "spmv",
    "spmm",
    "spmm-csc",
    "spmm-bt",
    "spmm-ct",
    "spmm-at",
    "dsmm",
    "trace",
    "trace-t",
    "gnn",
)
SPEED_MATRICES = (
    "HB/bcsstk13", "SNAP/ca-CondMat", "LPnetlib/lp_maros_r7", "Averous/epb1", "DIMACS10/delaunay_n16",
    "Newman/polblogs", "HB/bcsstm25", "LPnetlib/lp_fit2d",
)  # fmt: skip
# The first matrix with over 50,000 entries in each of the standard suite's first 20 groups with one.
LARGE_MATRICES = (
    "AG-Monien/bfly", "Andrianov/net25", "Averous/epb1", "Bai/mhd3200a", "Barabasi/NotreDame_actors",
    "Bates/Chem97Zt", "Boeing/crystm03", "Cannizzo/sts4098", "DIMACS10/ct2010", "DRIVCAV/cavity14",
    "Engwirda/airfoil_2d", "FIDAP/ex31", "Gaertner/pesa", "Garon/garon1", "Grund/bayer10", "Gset/G64",
    "HB/bcsstk13", "Hohn/fd18", "IBM_Austin/coupled", "IPSO/OPF_6000",
)  # fmt: skip
HUGE_MATRICES = ("mesh:1e7", "powerlaw:1e7")
_ROUNDS = 9
_BATCH_SECONDS = 1e-3
_WARMING_BATCHES = 3

Timer = Callable[[int], float]
"""Makes this many calls, and gives the seconds that they took."""

load = lru_cache(maxsize=2)(autotune.load_tensor)


def timer(call: Callable[[], object]) -> Timer:
    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - start

    return timed


def checked_timer(call: Callable[[], Any], expected: Expected, name: str) -> Timer:
    if fault := expected.fault(call()):
        raise click.ClickException(f"{name} is wrong: {fault}")
    return timer(call)


def checked_runner(runner: Runner, expected: Expected) -> Timer | None:
    runner.poison()
    runner.repeat(1)
    return None if expected.fault(runner.result()) else runner.repeat


def mlir_timers(
    inputs: Inputs, operands: Operands, candidate: Candidate, expected: Expected
) -> dict[str, Timer]:
    """With and without its vectoriser. Code that MLIR does not give, or that is wrong, is left out."""
    timers = {}
    for length in (0, 8):
        try:
            built = MlirBackend(None, length).build(inputs.problem, Schedule(candidate), host())
        except Unbuildable:
            continue
        if timed := checked_runner(built.bind(operands), expected):
            timers[f"MLIR vl={length}"] = timed
    return timers


def race(timers: Mapping[str, Timer]) -> dict[str, float]:
    """Each peer's median seconds a call, over shuffled rounds in which it is warmed first."""
    counts = {name: max(1, int(_BATCH_SECONDS / max(timed(1), 1e-8))) for name, timed in timers.items()}
    samples: dict[str, list[float]] = {name: [] for name in timers}
    random = Random(0)
    for _ in range(_ROUNDS):
        for name in random.sample(list(timers), len(timers)):
            seconds = timers[name](counts[name])
            for _ in range(_WARMING_BATCHES if seconds < 5 * _BATCH_SECONDS else 0):
                seconds = timers[name](counts[name])
            samples[name].append(seconds / counts[name])
    return {name: statistics.median(times) for name, times in samples.items()}


def fastest(times: Mapping[str, float], *prefixes: str) -> float:
    return min(seconds for name, seconds in times.items() if name.startswith(prefixes))


def summary(title: str, ratios: Mapping[str, float]) -> None:
    if ratios:
        least, greatest = min(ratios, key=ratios.__getitem__), max(ratios, key=ratios.__getitem__)
        print(
            f"== {title}: {statistics.geometric_mean(ratios.values()):.2f} over {len(ratios)} cases; "
            f"least {ratios[least]:.2f} ({least}); greatest {ratios[greatest]:.2f} ({greatest}); "
            f"{sum(ratio < 1 for ratio in ratios.values())} under 1",
            flush=True,
        )


def command(sections: Iterable[Callable[[], None]], description: str | None) -> click.Command:
    by_name = {section.__name__.replace("_", "-"): section for section in sections}

    @click.command(help=description)
    @click.argument("names", nargs=-1, type=click.Choice(list(by_name)))
    def run(names: Sequence[str]) -> None:
        print(host())
        for name in names or by_name:
            by_name[name]()

    return run
