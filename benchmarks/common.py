"""What the benchmarks share: their options and matrices, one interleaved race, and the table of figures."""

from __future__ import annotations

import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from scipy import sparse

import autotune
from autotune import cache
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Schedule
from autotune.lab.report.console import duration
from autotune.measure.backend import Runner, Unbuildable
from autotune.measure.reference.expected import Expected
from autotune.mlir.running.backend import MlirBackend
from autotune.native.arrays import aligned_copy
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
SQUARE_MATRICES = tuple(name for name in LARGE_MATRICES if name.split("/")[0] not in ("Barabasi", "Bates"))
HUGE_MATRICES = ("mesh:1e7", "powerlaw:1e7")
CONSTANT_VALUES = "stencil:1e7"
ATTENTION = """
S[i,k] = sum[j](Q[i,j] * K[k,j]) if A[i,k]
m[i]   = max[k](S[i,k] if A[i,k])
E[i,k] = exp(S[i,k] - m[i]) if A[i,k]
z[i]   = E[i,k]
O[i,j] = E[i,k] * V[k,j] / z[i]
"""
_ROUNDS = 9
_BATCH_SECONDS = 1e-3
_WARMING_BATCHES = 3

Timer = Callable[[int], float]
"""Makes this many calls, and gives the seconds that they took."""

load = lru_cache(maxsize=2)(autotune.load_tensor)


@dataclass
class Options:
    budget: float = 1.0
    full: bool = False
    matrices: tuple[str, ...] = ()
    threads: int = 1


options = Options()


def matrices(names: Sequence[str], quick: int = 10) -> Sequence[str]:
    """Those that the command names; with --full, all of these; or else `quick` of them, evenly spaced."""
    if options.matrices or options.full or len(names) <= quick:
        return options.matrices or names
    return [names[number * len(names) // quick] for number in range(quick)]


def tuned(kernel: autotune.Kernel, operands: Mapping[str, Any], **more: Any) -> autotune.CompiledKernel:
    more = {"threads": options.threads, **more}
    if options.budget:
        return autotune.tune(kernel, operands, budget=options.budget, **more)
    return autotune.compile(kernel, operands, **more)


def dense(*shape: int, dtype: Any = np.float64, seed: int = 0) -> np.ndarray:
    """Random, and aligned to a cache line for every contender alike."""
    parts = np.random.default_rng(seed).uniform(-1, 1, (2, *shape))
    return aligned_copy(parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0], dtype)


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


def require_close(found: Any, expected: Any, name: str) -> None:
    """Within the square root of the type's precision, relative to the largest finite element."""
    if isinstance(expected, tuple):
        for part, expected_part in zip(found, expected, strict=True):
            require_close(part, expected_part, name)
        return
    values = np.asarray(expected.data if sparse.issparse(expected) else expected)
    precision = np.finfo(values.dtype if values.dtype.kind in "fc" else float).eps
    tolerance = precision**0.5 * np.abs(values[np.isfinite(values)]).max(initial=0)
    if sparse.issparse(expected):
        found, expected = sparse.csr_array(found - expected).data, 0
    if not np.allclose(found, expected, rtol=0, atol=tolerance):
        raise click.ClickException(f"{name} is wrong")


def checked_race(case: str, calls: Mapping[str, Callable[[], Any]], expected: Any) -> dict[str, float]:
    for name, call in calls.items():
        require_close(call(), expected, f"{case}: {name}")
    return logged(case, race({name: timer(call) for name, call in calls.items()}))


def logged(case: str, times: dict[str, float]) -> dict[str, float]:
    listed = ", ".join(f"{name} {duration(seconds)}" for name, seconds in times.items())
    click.echo(f"{case}: {listed}", err=True)
    return times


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


def peak_bytes(call: Callable[[], object]) -> int:
    """How far a second call raises the resident memory, on Linux."""

    def kilobytes(field: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])

    call()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = kilobytes("VmRSS")
    call()
    return 1024 * (kilobytes("VmHWM") - before)


def fastest(times: Mapping[str, float], *prefixes: str) -> float:
    return min(seconds for name, seconds in times.items() if name.startswith(prefixes))


def summary(title: str, ratios: Mapping[str, float], aim: str = "", worst: Callable[..., str] = min) -> None:
    """One row of the table. `worst` is `max` for ratios that should be small."""
    if ratios:
        case, mean = worst(ratios, key=ratios.__getitem__), statistics.geometric_mean(ratios.values())
        row(title, len(ratios), f"{mean:.2f}", f"{ratios[case]:.2f} ({case})", aim)


def row(title: str, cases: object, mean: str, worst: str = "", aim: str = "") -> None:
    print(f"| {title} | {cases} | {mean} | {worst} | {aim} |", flush=True)


def _environment(threads: int) -> dict[str, str]:
    libraries = ("OPENBLAS", "OMP", "MKL", "AOCLSPARSE")
    return {
        **{f"{library}_NUM_THREADS": str(threads) for library in libraries},
        "MKL_THREADING_LAYER": "INTEL" if threads > 1 else "SEQUENTIAL",
        # MKL and AOCL each bring an OpenMP, whose idle threads must not spin through a rival's turn.
        "KMP_DUPLICATE_LIB_OK": "TRUE",
        "KMP_BLOCKTIME": "1",
    }


@contextmanager
def empty_cache() -> Iterator[None]:
    """Downloads are kept, but no earlier plan or winner stands in for a new one."""
    with tempfile.TemporaryDirectory() as scratch, patch.object(cache, "folder", lambda: Path(scratch)):
        yield


def command(sections: Iterable[Callable[[], None]], description: str | None) -> click.Command:
    by_name = {section.__name__.replace("_", "-"): section for section in sections}

    @click.command(help=f"{description} Figures go to standard output, and each case to standard error.")
    @click.argument("names", nargs=-1, type=click.Choice(list(by_name)))
    @click.option("--budget", default=1.0, help="Seconds for each tune; 0 uses compile.", show_default=True)
    @click.option("--full", is_flag=True, help="Use every matrix and variant, and not a sample of them.")
    @click.option("--matrix", "named", multiple=True, help="Use this matrix instead. Repeatable.")
    @click.option("--threads", default=1, help="For tuned kernels, and each library that can use them.")
    def run(names: Sequence[str], budget: float, full: bool, named: tuple[str, ...], threads: int) -> None:
        if not (wanted := _environment(threads)).items() <= os.environ.items():
            # NumPy's BLAS has read its number of threads already.
            os.execve(sys.executable, sys.orig_argv, os.environ | wanted)
        options.budget, options.full, options.matrices, options.threads = budget, full, named, threads
        print(
            f"{host()}; threads: {threads}; "
            f"{f'tuned for {budget:g} s' if budget else 'predicted schedules'}\n"
        )
        print("| figure | cases | geometric mean | worst | aim |\n|---|---|---|---|---|")
        with empty_cache():
            for name in names or by_name:
                began = time.perf_counter()
                by_name[name]()
                click.echo(f"{name} took {duration(time.perf_counter() - began)}", err=True)

    return run
