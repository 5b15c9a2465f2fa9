"""Checks and times schedules in a worker, which is replaced whenever one of them takes it down."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from typing import Any

from autotune.compiler.knobs.narrow import Narrow
from autotune.compiler.knobs.restore import Restore
from autotune.compiler.schedule import Schedule
from autotune.errors import DataError, LimitError, ToolError
from autotune.frozen import cached_property
from autotune.language.extents import Problem
from autotune.measure import pace
from autotune.measure.backend import Backend, Built, Unbuildable
from autotune.measure.bench import BATCH_SECONDS, Reference, Sample
from autotune.measure.builders import Builders, Outcome
from autotune.measure.intervals import FEWEST_SAMPLES, median_interval, steadied_medians
from autotune.measure.quiet import Watch
from autotune.measure.records import Setting, Timing, charge
from autotune.measure.worker import PATIENCE_SECONDS, Overdue, Worker, WorkerLost
from autotune.ordering.admissible import converted_uses
from autotune.storage.operands import Operands

ROUNDS = 15
_SECONDS_A_CANDIDATE = 0.06
_RETRIES = 2
_LONGEST_WAIT_SECONDS = 0.1
_CODE_DIGITS = 12
_PAIRS = 3
_SAMPLES_IN_A_HURRY = 3
# Copying the arrays for a round takes about as long as a call that reads them all, and so does warming up.
_CALLS_A_TURN = 4
_BEHIND, _FAR_BEHIND = 1.15, 2.0
_CONVERSION_RUNS = 15
_FIRST_DEADLINE_SECONDS = 1.5
_LEAST_DEADLINE_SECONDS = 1.0
# A longer call is not made again just for a better estimate.
_REPEATED_BELOW_SECONDS = _LEAST_DEADLINE_SECONDS / 4
_DEADLINE_OVER_BEST = 30
_DEADLINE_OVER_REFERENCE = 2
# Memory that is touched for the first time arrives at about this rate, whatever the order.
_FRESH_BYTES_A_SECOND = 5e8
_HOPELESS_OVER_BEST = 3
_HOPELESS_SECONDS = 0.01
# What a cut candidate's quickest call is scaled by, since it was not warm and the machine may have been slow.
WARMING_ALLOWANCE = 0.6


@dataclass(eq=False)
class Trial:
    """One piece of machine code on its way through the harness. Schedules with equal code share it."""

    built: Built | None = None
    status: str = "ok"
    detail: str = ""
    estimate: float = math.inf
    """The seconds of one call, from a short timing. Once it is cut, a lower bound."""
    conversions: dict[str, float] = field(default_factory=dict)
    conversion_bounds: tuple[dict[str, float], dict[str, float]] = field(default_factory=lambda: ({}, {}))
    """The low and the high end of each conversion's interval."""
    compile_seconds: float | None = None
    checked: bool = False
    samples: dict[int, float] = field(default_factory=dict)
    """By round."""
    median: float = math.nan

    @property
    def key(self) -> str:
        assert self.built
        return self.built.fingerprint


class Harness:
    """`timeout` is the longest that one call may take. By default that follows the best candidate so far."""

    def __init__(
        self,
        operands: Operands,
        backend: Backend,
        setting: Setting,
        timeout: float | None = None,
    ) -> None:
        self._operands, self._problem = operands, operands.problem
        self._setting, self._timeout = setting, timeout
        self._builders = Builders(backend, operands.problem, setting.cpu)
        self._built: dict[Schedule, Outcome] = {}
        self._bound: set[str] = set()
        self._by_code: dict[str, Trial] = {}
        self._conversions: dict[object, tuple[float, float, float]] = {}
        self.trials: dict[Schedule, Trial] = {}
        self.busy = False
        self._worker: Worker | None = self._started()
        self._worker.send("reference")

    @cached_property
    def reference(self) -> Reference:
        """The worker begins on it at once, so the caller may plan and build meanwhile."""
        assert self._worker
        try:
            return self._worker.answer(None)
        except (WorkerLost, RuntimeError, MemoryError) as error:
            raise ToolError(f"The reference result could not be computed: {error}.") from None

    @property
    def built_at_once(self) -> int:
        return self._builders.count

    def close(self) -> None:
        self._builders.close()
        self._drop_worker()

    def build(self, schedules: Iterable[Schedule]) -> None:
        """On several cores, for `screen` to take."""
        new = (s for s in dict.fromkeys(schedules) if s not in self.trials and s not in self._built)
        self._built |= self._builders.build(new)

    def screen(self, schedule: Schedule, brief: bool = False) -> Trial:
        """Builds and checks the schedule, and times a few calls. A `brief` trial is not checked yet."""
        self.build([schedule])
        # Nothing is timed while the reference is computed.
        _ = self.reference
        trial = self.trials.get(schedule) or self._new_trial(schedule)
        with self._blaming(trial, schedule):
            is_new = trial.status == "ok" and math.isinf(trial.estimate)
            first = self._poisoned_call(trial) if is_new else None
            if trial.status == "ok" and not (brief or trial.checked):
                self._verify(trial)
            if trial.status == "ok" and first is not None:
                self._estimate(trial, first)
            if trial.status == "ok" and (is_new or not brief):
                self._time_conversions(trial, schedule, brief)
        self.trials[schedule] = trial
        return trial

    def check(self, trial: Trial) -> bool:
        if trial.status == "ok" and not trial.checked:
            with self._blaming(trial):
                self._verify(trial)
        return trial.status == "ok"

    def release(self, trial: Trial) -> None:
        """Frees the trial's arrays. It is bound again if it is needed again."""
        if trial.built and trial.key in self._bound:
            self._bound.remove(trial.key)
            with self._blaming(trial):
                self._ask("drop", trial.key)

    def cost(self, trial: Trial) -> float:
        return trial.estimate + self._charge(trial.conversions) if trial.status == "ok" else math.inf

    def cut_hopeless(self, spared: Collection[Trial] = ()) -> None:
        """Stops those that cannot win, and are slow enough for timing them to matter."""
        best = min(map(self.cost, self._by_code.values()), default=math.inf)
        hopeless = max(_HOPELESS_SECONDS, _HOPELESS_OVER_BEST * best)
        for trial in self._by_code.values():
            if trial.status != "ok" or trial in spared:
                continue
            if hopeless < trial.estimate < _REPEATED_BELOW_SECONDS:
                # The machine may have stalled during its first calls.
                with self._blaming(trial):
                    trial.estimate = min(trial.estimate, self._undisturbed_sample(trial).seconds)
            if trial.status == "ok" and trial.estimate > hopeless:
                trial.status, trial.estimate = "cut", trial.estimate * WARMING_ALLOWANCE
                self.release(trial)

    def race(
        self,
        trials: Sequence[Trial],
        advance: Callable[[], object] = lambda: None,
        patience: float = 0.0,
        deadline: float = math.inf,
    ) -> None:
        """Times the trials in shuffled rounds. Slow ones take part in fewer, evenly spread.

        Each round has the arrays in new places, so a trial's samples are independent draws of its placement.
        `patience` is how many seconds it may spend on waiting out spells in which the core is slow.
        Past the `deadline`, it ends once each has a few samples.
        """
        turns = {
            trial: max(FEWEST_SAMPLES, min(ROUNDS, int(_SECONDS_A_CANDIDATE / trial.estimate)))
            for trial in trials
            if trial.status == "ok"
        }
        for trial in turns:
            trial.samples.clear()
        random, watch, disturbed = Random(0), Watch(), 0
        for number in range(ROUNDS):
            self._move_arrays()
            for trial in random.sample(list(turns), len(turns)):
                due = (number + 1) * turns[trial] // ROUNDS > number * turns[trial] // ROUNDS
                if due and trial.status == "ok":
                    with self._blaming(trial):
                        sample, waited = self._sample_at_full_speed(trial, patience, watch)
                        patience -= waited
                        trial.samples[number] = sample.seconds
                        disturbed += sample.disturbed
            advance()
            sampled = (len(trial.samples) for trial in turns if trial.status == "ok")
            if time.monotonic() > deadline and min(sampled, default=0) >= _SAMPLES_IN_A_HURRY:
                break
        if timed := [trial for trial in turns if trial.status == "ok"]:
            for trial, median in zip(timed, steadied_medians([trial.samples for trial in timed])):
                trial.median = median
        self.busy = disturbed > 0.1 * sum(turns.values()) or watch.busy()

    def ratio(self, trial: Trial, rival: Trial) -> float:
        """The cost of one over the other's, timed side by side, since the machine's speed drifts."""
        ratios = [self.cost(trial) / self.cost(rival)]
        for pairs in range(1, 1 + (_PAIRS if trial.estimate < _HOPELESS_SECONDS else 1)):
            if trial is rival or min(ratios) > (_FAR_BEHIND if pairs == 1 else _BEHIND):
                break
            seconds = []
            for each in (trial, rival):
                with self._blaming(each):
                    seconds.append(self._undisturbed_sample(each).seconds + self._charge(each.conversions))
            if len(seconds) < 2:
                return math.inf
            ratios = [*ratios[: pairs - 1], seconds[0] / seconds[1]]
        return statistics.median(ratios)

    def seconds_to_race(self, trial: Trial) -> float:
        """In a hurry."""
        return _SAMPLES_IN_A_HURRY * _CALLS_A_TURN * max(trial.estimate, 2 * BATCH_SECONDS)

    def timing(self, schedule: Schedule) -> Timing:
        trial = self.trials[schedule]
        known: dict[str, Any] = {"compile_seconds": trial.compile_seconds, "detail": trial.detail}
        known["code"] = trial.key[:_CODE_DIGITS] if trial.built else ""
        known["drift"] = drift = self._setting.drift
        if trial.status not in ("ok", "cut"):
            return Timing(schedule, trial.status, **known)
        added, known["conversions"] = self._charge(trial.conversions), trial.conversions
        if trial.status == "cut":
            return Timing(schedule, "cut", trial.estimate + added, kernel_seconds=trial.estimate, **known)
        _, low, high = median_interval(list(trial.samples.values()))
        median, low, high = trial.median, min(low, trial.median), max(high, trial.median)
        least, most = map(self._charge, trial.conversion_bounds)
        low, high = (low + least) / drift, (high + most) * drift
        return Timing(schedule, "ok", median + added, low, high, median, **known)

    def _new_trial(self, schedule: Schedule) -> Trial:
        trial, outcome = Trial(), self._built.pop(schedule)
        with self._blaming(trial, schedule):
            if isinstance(outcome, Exception):
                raise outcome
            trial.built, trial.compile_seconds = outcome
            trial = self._by_code.setdefault(trial.key, trial)
        return trial

    def _move_arrays(self) -> None:
        """A worker that is lost here is replaced, and the new one's arrays are in new places too."""
        try:
            self._ask("move_arrays")
        except (WorkerLost, RuntimeError, MemoryError):
            self._drop_worker()

    def _charge(self, conversions: Mapping[str, float]) -> float:
        return charge(conversions, self._problem.kernel, self._setting.calls)

    def _poisoned_call(self, trial: Trial) -> float:
        # Poisoning a sparse result first runs the kernel, to learn the size.
        statements = self._problem.kernel.statements
        self._run(trial, "poison", timed=any(each.output.tensor in each.formats for each in statements))
        return self._run(trial, "call")

    def _verify(self, trial: Trial) -> None:
        trial.checked, trial.detail = True, self._run(trial, "fault", timed=False)
        if trial.detail:
            trial.status = "wrong"

    def _estimate(self, trial: Trial, first: float) -> None:
        trial.estimate = first
        if first < _REPEATED_BELOW_SECONDS:
            trial.estimate = self._run(trial, "sample", first).seconds
        if trial.estimate < first / 2:
            trial.estimate = self._run(trial, "sample", trial.estimate).seconds

    def _time_conversions(self, trial: Trial, schedule: Schedule, brief: bool) -> None:
        """Candidates that need the same conversion share one figure, so that its noise cannot rank them."""
        kernel, knobs, order = self._problem.kernel, schedule.knobs, schedule.candidate.order
        for tensor in self._run(trial, "converted", timed=False):
            formats = frozenset(use.format for use in converted_uses(kernel, order) if use.tensor == tensor)
            runs = 1 if brief and not self._charge({tensor: 1.0}) else _CONVERSION_RUNS
            kind = tensor, formats, knobs.of(Restore, Narrow), tensor not in kernel.inputs and order, runs
            if kind not in self._conversions:
                times = self._run(trial, "conversion_times", tensor, runs, timed=False)
                self._conversions[kind] = statistics.median_low(times), *median_interval(times)[1:]
            lows, highs = trial.conversion_bounds
            trial.conversions[tensor], lows[tensor], highs[tensor] = self._conversions[kind]

    def _undisturbed_sample(self, trial: Trial) -> Sample:
        for _ in range(1 + _RETRIES):
            sample: Sample = self._run(trial, "sample", trial.estimate)
            if not sample.disturbed:
                break
        return sample

    def _sample_at_full_speed(self, trial: Trial, patience: float, watch: Watch) -> tuple[Sample, float]:
        """Also gives the seconds that this cost. It does not wait where programs here are the cause."""
        sample, began = self._undisturbed_sample(trial), time.monotonic()
        limit = pace.slow_above(sample.pace)
        while sample.pace > limit and (left := began + patience - time.monotonic()) > 0 and not watch.busy():
            self._ask("wait_for_speed", limit, min(left, _LONGEST_WAIT_SECONDS))
            sample = self._undisturbed_sample(trial)
        return sample, time.monotonic() - began

    def _deadline(self, trial: Trial) -> float:
        best = min(map(self.cost, self._by_code.values()), default=math.inf)
        if self._timeout:
            allowed = self._timeout
        elif math.isinf(best):
            allowed = max(_FIRST_DEADLINE_SECONDS, _DEADLINE_OVER_REFERENCE * self.reference.seconds)
        else:
            allowed = max(
                _LEAST_DEADLINE_SECONDS, min(_DEADLINE_OVER_BEST * best, 2 + _HOPELESS_OVER_BEST * best)
            )
        if not self._timeout:
            allowed += _dense_result_bytes(self._problem) / _FRESH_BYTES_A_SECOND
        # One that has already kept a deadline gets room for warming up and for a busy machine.
        return allowed if math.isinf(trial.estimate) else allowed + 1 + 4 * trial.estimate

    def _run(self, trial: Trial, method: str, *arguments: object, timed: bool = True) -> Any:
        if trial.key not in self._bound:
            self._ask("bind", trial.built)
            self._bound.add(trial.key)
            if not math.isinf(trial.estimate):
                self._ask("poison", trial.key)
        if not timed:
            return self._ask(method, trial.key, *arguments)
        deadline = self._deadline(trial)
        try:
            return self._ask(method, trial.key, *arguments, deadline=deadline)
        except Overdue:
            if math.isinf(trial.estimate):
                # Part of the time may have gone to allocating and to touching fresh pages.
                trial.status, trial.estimate = "cut", deadline / 2
                trial.detail = f"stopped unchecked: one call was not done in {deadline:.3g} s"
            raise

    def _ask(self, method: str, *arguments: object, deadline: float | None = None) -> Any:
        self._worker = self._worker or self._started()
        # A new worker computes the reference again, for its first check.
        return self._worker.ask(deadline or PATIENCE_SECONDS + 2 * self.reference.seconds, method, *arguments)

    def _started(self) -> Worker:
        worker = Worker()
        try:
            worker.ask(PATIENCE_SECONDS, "start", self._operands, self._setting)
        except WorkerLost as error:
            raise ToolError(f"A worker could not take the operands: {error}.") from None
        return worker

    def _drop_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._bound = None, set()

    @contextmanager
    def _blaming(self, trial: Trial, schedule: Schedule | None = None) -> Iterator[None]:
        """A failure is a result too. A mistake of the user's, which no order avoids, is raised."""
        try:
            yield
        except Unbuildable as error:
            trial.status, trial.detail = error.status, error.reason
        except (DataError, LimitError) as error:
            if schedule is None or not (
                schedule.candidate.convert or schedule.knobs.changed.keys() - {"threads"}
            ):
                raise
            trial.status, trial.detail = "rejected", str(error)
        except (WorkerLost, RuntimeError, MemoryError) as error:
            self._drop_worker()
            if trial.status == "ok":
                cause = f"ran out of memory: {error}" if isinstance(error, MemoryError) else str(error)
                trial.status, trial.detail = "crashed", cause


def _dense_result_bytes(problem: Problem) -> int:
    """Of the outputs and intermediates together."""
    return sum(
        math.prod(problem.shapes[tensor]) * problem.kernel.type_of(tensor).size
        for statement in problem.kernel.statements
        if (tensor := statement.output.tensor) not in statement.formats
    )
