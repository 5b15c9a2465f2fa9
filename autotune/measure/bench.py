"""The worker's side: it builds, checks and times on request, and is the only place where candidates run."""

from __future__ import annotations

import gc
import pickle
import resource
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from autotune.compiler import runtime
from autotune.compiler.schedule import Schedule
from autotune.errors import Error
from autotune.measure.backend import Backend, Built, Runner, Unbuildable
from autotune.measure.records import Setting
from autotune.measure.reference import Expected
from autotune.storage.operands import Operands
from autotune.storage.packed import Array, empty

BATCH_SECONDS = 5e-4
_WARMED_BELOW_SECONDS = 5e-3
_MOST_WARMING_BATCHES = 8
_STEADY = 0.97
_UNDISTURBED = 0.9
_CONVERSION_SECONDS = 0.05
_CONVERSION_RUNS = 15


@dataclass(frozen=True)
class Sample:
    seconds: float
    """Of one call."""
    disturbed: bool
    """Another process had this core for part of the time."""


class Bench:
    def __init__(self, operands: Operands, backend: Backend, setting: Setting) -> None:
        self._operands, self._backend, self._setting = operands, backend, setting
        self._runners: dict[str, Runner] = {}
        self._expected: Expected | None = None

    def expect(self, expected: Expected) -> None:
        self._expected = expected

    def build(self, schedule: Schedule) -> tuple[Built, float]:
        start = time.perf_counter()
        built = self._backend.build(self._operands.problem, schedule, self._setting.cpu)
        return built, time.perf_counter() - start

    def bind(self, built: Built) -> None:
        self._runners[built.fingerprint] = built.bind(self._operands, self._output)

    def drop(self, key: str) -> None:
        del self._runners[key]
        gc.collect(1)

    def poison(self, key: str) -> None:
        self._runners[key].poison()

    def call(self, key: str) -> float:
        return self._runners[key].repeat(1)

    def fault(self, key: str) -> str:
        assert self._expected
        return self._expected.fault(self._runners[key].result())

    def converted(self, key: str) -> list[str]:
        return list(self._runners[key].conversions)

    def conversion_times(self, key: str, tensor: str) -> list[float]:
        convert, times = self._runners[key].conversions[tensor], list[float]()
        while len(times) < _CONVERSION_RUNS and sum(times) < _CONVERSION_SECONDS:
            start = time.perf_counter()
            convert()
            times.append(time.perf_counter() - start)
        return times

    def sample(self, key: str, estimate: float) -> Sample:
        runner, count = self._runners[key], max(1, int(BATCH_SECONDS / max(estimate, 1e-9)))
        if self._setting.cold:
            self._flush.max()
            return _timed(runner, 1)
        sample = _timed(runner, count)
        # The branch predictor learns a small matrix over many calls, so warm up until the gains stop.
        for _ in range(_MOST_WARMING_BATCHES if estimate < _WARMED_BELOW_SECONDS else 0):
            earlier, sample = sample, _timed(runner, count)
            if sample.seconds > _STEADY * earlier.seconds:
                break
        return sample

    @cached_property
    def _output(self) -> Array | None:
        problem = self._operands.problem
        if problem.kernel.output.tensor in problem.kernel.formats:
            return None
        return empty(problem.output_shape, problem.kernel.numpy_dtype, "The result")

    @cached_property
    def _flush(self) -> Array:
        """Reading it evicts everything else, and leaves no dirty line for the timed call to write back."""
        return np.ones(3 * sum(self._setting.cpu.caches) // 8, np.int64)


def _timed(runner: Runner, count: int) -> Sample:
    switches, ran = resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw, time.thread_time()
    seconds = runner.repeat(count)
    ran = time.thread_time() - ran
    preempted = resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw > switches
    return Sample(max(seconds / count, 1e-10), preempted and ran < _UNDISTURBED * seconds)


def preload() -> None:
    """What every worker would otherwise do for itself."""
    import_module("autotune.compiler.driver")
    runtime.library()
    gc.freeze()


def serve(connection: Connection) -> None:
    """A request is a method's name and arguments. An answer is a value and an exception, or None."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):
        # When memory runs out, the kernel should take the worker and spare the campaign.
        Path("/proc/self/oom_score_adj").write_text("1000")
    bench = None
    with suppress(EOFError, OSError):
        while True:
            request = connection.recv_bytes()
            try:
                method, *arguments = pickle.loads(request)
                del request
                if method == "start":
                    bench, value = Bench(*arguments), None
                else:
                    value = getattr(bench, method)(*arguments)
                answer: tuple[object, Exception | None] = value, None
            except (Error, Unbuildable) as error:
                answer = None, error
            except MemoryError as error:
                answer = None, MemoryError(str(error))
            except Exception as error:
                answer = None, RuntimeError(traceback.format_exception_only(error)[-1].strip())
            connection.send(answer)
