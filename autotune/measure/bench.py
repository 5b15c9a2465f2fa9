"""A worker's bench: it checks and times on request, and is the only place where candidates run."""

from __future__ import annotations

import gc
import time
from collections import deque
from random import Random

import numpy as np

from autotune import system
from autotune.errors import UnfitValues
from autotune.frozen import cached_property, frozen, replace
from autotune.measure import pace
from autotune.measure.backend import Built, Runner
from autotune.measure.placement import Placement
from autotune.measure.records import Setting
from autotune.measure.reference.check import Check, check_for
from autotune.native.arrays import Array, empty
from autotune.storage.operands import Operands

BATCH_SECONDS = 5e-4
_WARMED_BELOW_SECONDS = 5e-3
_MOST_WARMING_BATCHES = 8
_STEADY = 0.97
_UNDISTURBED = 0.9
_CONVERSION_SECONDS = 0.05
_MOST_BYTES_HELD = 2**27


@frozen
class Sample:
    seconds: float
    """Of one call."""
    disturbed: bool
    """Another process had this core for part of the time."""
    touched_new_pages: bool = False
    """As a first call does, in its scratch arrays and its result."""
    pace: float = 0.0
    """The slower of two probes of the core's speed, from before and after it."""


@frozen
class Reference:
    """Of the result that candidates are checked against."""

    unchecked: int
    """How many of its elements the check cannot judge."""
    seconds: float


class Bench:
    def __init__(self, operands: Operands, setting: Setting) -> None:
        self._operands, self._setting = operands, setting
        self._built: dict[str, Built] = {}
        self._runners: dict[str, Runner] = {}
        self._placed = operands
        self._earlier: deque[Placement] = deque()
        self._random = Random()

    def reference(self) -> Reference:
        start = time.perf_counter()
        return Reference(self._check.unchecked, time.perf_counter() - start)

    def bind(self, built: Built) -> None:
        self._built[built.fingerprint] = built
        self._runner(built.fingerprint)

    def drop(self, key: str) -> None:
        del self._built[key]
        self._runners.pop(key, None)
        gc.collect(1)

    def move_arrays(self) -> None:
        """Each candidate is bound again, to the new copies, when it next runs."""
        self._runners.clear()
        vars(self).pop("_output", None)
        # Memory that is freed at once would be handed out again. Large arrays get fresh pages anyway.
        if isinstance(self._placed, Placement):
            self._earlier.append(self._placed)
        self._placed = Placement(self._operands, self._random.getrandbits(64))
        while sum(placement.copied_bytes for placement in self._earlier) > _MOST_BYTES_HELD:
            self._earlier.popleft()
        gc.collect()

    def poison(self, key: str) -> None:
        self._runner(key).poison()

    def call(self, key: str) -> float:
        return self._runner(key).repeat(1)

    def fault(self, key: str) -> str:
        try:
            return self._check.fault(self._built[key], self._output)
        except UnfitValues:
            return self._check_on_own_values.fault(self._built[key], self._output)

    @cached_property
    def _check(self) -> Check:
        return check_for(self._operands)

    @cached_property
    def _check_on_own_values(self) -> Check:
        return self._check.with_sparse_values_of(self._operands)

    def converted(self, key: str) -> list[str]:
        return list(self._runner(key).conversions)

    def conversion_times(self, key: str, tensor: str, runs: int) -> list[float]:
        convert, times = self._runner(key).conversions[tensor], list[float]()
        while len(times) < runs and sum(times) < _CONVERSION_SECONDS:
            start = time.perf_counter()
            convert()
            times.append(time.perf_counter() - start)
        return times

    def wait_for_speed(self, limit: float, seconds: float) -> None:
        pace.wait_for_speed(limit, seconds)

    def sample(self, key: str, estimate: float) -> Sample:
        newly_bound, runner = key not in self._runners, self._runner(key)
        before = pace.probe()
        sample = self._warm_sample(runner, estimate, newly_bound)
        return replace(sample, pace=max(before, pace.probe()))

    def _warm_sample(self, runner: Runner, estimate: float, newly_bound: bool) -> Sample:
        count = 1 if self._setting.cold else max(1, int(BATCH_SECONDS / max(estimate, 1e-9)))
        sample = self._batch(runner, count)
        if newly_bound and sample.touched_new_pages:
            sample = self._batch(runner, count)
        if self._setting.cold:
            return sample
        # The branch predictor learns a small matrix over many calls, so warm up until the gains stop.
        for _ in range(_MOST_WARMING_BATCHES if estimate < _WARMED_BELOW_SECONDS else 0):
            earlier, sample = sample, self._batch(runner, count)
            if sample.seconds > _STEADY * earlier.seconds:
                break
        return sample

    def _runner(self, key: str) -> Runner:
        if key not in self._runners:
            self._runners[key] = self._built[key].bind(self._placed, self._output)
        return self._runners[key]

    def _batch(self, runner: Runner, count: int) -> Sample:
        if self._setting.cold:
            self._flush.max()
        return _timed(runner, count)

    @cached_property
    def _output(self) -> Array | None:
        """The buffer that all candidates write, if the kernel has one dense output that is no `+=` target."""
        problem = self._operands.problem
        kernel, (tensor, *others) = problem.kernel, problem.kernel.outputs
        statement = next(each for each in kernel.statements if each.output.tensor == tensor)
        if others or tensor in kernel.inputs or tensor in statement.formats:
            return None
        output = empty(problem.shapes[tensor], kernel.type_of(tensor).numpy, "The result")
        return self._placed.copy(output) if isinstance(self._placed, Placement) else output

    @cached_property
    def _flush(self) -> Array:
        """Reading it evicts everything else, and leaves no dirty line for the timed call to write back."""
        return np.ones(3 * sum(self._setting.cpu.caches) // 8, np.int64)


def _timed(runner: Runner, count: int) -> Sample:
    (switches, pages), ran = system.thread_usage(), time.thread_time()
    seconds = runner.repeat(count)
    ran, (switches_after, pages_after) = time.thread_time() - ran, system.thread_usage()
    disturbed = switches_after > switches and ran < _UNDISTURBED * seconds
    return Sample(max(seconds / count, 1e-10), disturbed, pages_after > pages)
