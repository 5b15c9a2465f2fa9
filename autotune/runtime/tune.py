"""Finds the fastest schedule by measuring."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import accumulate, dropwhile

from autotune import forks
from autotune.call_counts import DIRECT, calls_for
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Schedule
from autotune.errors import ToolError
from autotune.execution.executable import Executable
from autotune.language.kernel import Kernel
from autotune.measure.harness import Harness
from autotune.measure.records import Setting, charge
from autotune.ordering import Choice
from autotune.planning.planners import planner_for
from autotune.planning.sampling import row_sample
from autotune.planning.tuning import Tuning
from autotune.progress import Progress, silent
from autotune.runtime.code import Code, StoredSchedule
from autotune.runtime.winners import Winners, winners
from autotune.storage.operands import Operands

_SHARE_FOR_FINALS = 0.15
_MOST_SECONDS_FOR_FINALS = 2.0
_SHARE_FOR_THE_WHOLE = 0.4
# A search this short gains most from more tries. It keeps no time for finals, or for direct calls.
_SHORT_SECONDS = 1.5
# Binding, checking and timing a finalist convert its operands, and call it, about this often.
_CONVERSIONS_TO_CONFIRM, _CALLS_TO_CONFIRM = 8, 30


def searched_here(operands: Operands, choice: Choice, threads: int, deadline: float) -> Winners:
    """For `autotune.tune`, which times bound calls."""
    setting = Setting.here(LlvmBackend(), calls=0, threads=threads, tuned=True)
    return _searched(operands, choice, setting, deadline, silent)


def finalists(
    harness: Harness, operands: Operands, choice: Choice, setting: Setting, budget: float, progress: Progress
) -> list[Schedule]:
    """For a campaign: the fastest schedules, built and checked in this harness."""

    def search() -> Winners:
        return _searched(operands, choice, setting, time.monotonic() + budget, progress, harness)

    found = winners(operands, setting, budget, search)
    schedules = [stored.restored() for stored in (*found.bound, found.direct) if stored]
    harness.build(schedules)
    for schedule in schedules:
        harness.screen(schedule)
    failed = [schedule for schedule, trial in harness.trials.items() if trial.status in ("wrong", "crashed")]
    return [*schedules, *failed]


def _searched(
    operands: Operands,
    choice: Choice,
    setting: Setting,
    deadline: float,
    progress: Progress,
    whole: Harness | None = None,
) -> Winners:
    """Large operands are searched on a sample. Its finalists then race on the whole, if there is time."""
    problem, sample = operands.problem, row_sample(operands)
    with ExitStack() as stack:

        def harness_for(own: Operands) -> Harness:
            return stack.enter_context(closing(Harness(own, LlvmBackend(), setting)))

        # Its worker computes the reference result during the planning.
        harness = harness_for(sample.operands) if sample else whole or harness_for(operands)
        with forks.collector_paused():
            calls = calls_for(setting.calls != 1)
            planner = planner_for(problem, choice, setting.threads, calls, operands.sources)
            predicted, direct = planner.best(), None
            if deadline - time.monotonic() > _SHORT_SECONDS:
                direct = planner_for(problem, choice, setting.threads, DIRECT).best().schedule
        preparing = sample.scale * harness.reference.seconds if sample else 0
        left = deadline - time.monotonic()
        until = deadline - _SHARE_FOR_THE_WHOLE * left * (0 < 2 * preparing < _SHARE_FOR_THE_WHOLE * left)
        finals = min(_MOST_SECONDS_FOR_FINALS, _SHARE_FOR_FINALS * left) * (left > _SHORT_SECONDS)
        search = Tuning(harness, planner, until - finals, progress)
        search.run(predicted)
        if direct and time.monotonic() + search.turn_seconds < until:
            direct = _best_for_one_call(harness, problem.kernel, direct, search.best())
        racing: list[Schedule] = []
        while not racing and (hopeful := search.could_win()):
            racing = _raced(harness, hopeful, until)
        spare = (deadline - time.monotonic() - preparing) / sample.scale if sample else 0
        if (affordable := _affordable(harness, racing, spare))[1:]:
            harness = whole or harness_for(operands)
            confirmed = _raced(harness, affordable, deadline)
            # The whole may not fit in memory twice, which says nothing against the sample's winner.
            racing = confirmed if confirmed or harness.trials[racing[0]].status == "wrong" else racing
        if not racing:
            schedule, trial = next(iter(harness.trials.items()))
            raise ToolError(
                f"No schedule ran to a right result. The likeliest, {schedule}: "
                f"{trial.status}: {trial.detail}"
            )
        if not sample and isinstance(built := harness.trials[racing[0]].built, Executable):
            Code(problem, StoredSchedule.of(racing[0])).keep(built)
    return Winners(list(map(StoredSchedule.of, racing)), StoredSchedule.of(direct) if direct else None)


def _raced(harness: Harness, hopeful: Sequence[Schedule], deadline: float) -> list[Schedule]:
    """Fastest first: as many as there is time for. The first has proved right, or else there is none."""
    racing: list[Schedule] = []
    harness.build(hopeful)
    for schedule in hopeful:
        trial = harness.screen(schedule, brief=True)
        in_time = time.monotonic() + (len(racing) + 1) * harness.seconds_to_race(trial) < deadline
        if (in_time or not racing) and trial.status == "ok":
            racing.append(schedule)
    if racing[1:]:
        harness.race([harness.trials[schedule] for schedule in racing], deadline=deadline)
        racing.sort(key=lambda schedule: harness.timing(schedule).rank_key)
    return list(dropwhile(lambda schedule: not harness.check(harness.trials[schedule]), racing))


def _affordable(harness: Harness, schedules: Sequence[Schedule], seconds: float) -> list[Schedule]:
    """The first few, which could be bound, checked and raced in this time."""
    costs = (
        _CONVERSIONS_TO_CONFIRM * sum(t.conversions.values()) + _CALLS_TO_CONFIRM * t.estimate
        for t in map(harness.trials.__getitem__, schedules)
    )
    return [schedule for schedule, total in zip(schedules, accumulate(costs)) if total < seconds]


def _best_for_one_call(
    harness: Harness, kernel: Kernel, predicted: Schedule, timed: Sequence[Schedule]
) -> Schedule:
    """A direct call pays for its conversions. The prediction stands unless a timed schedule has beaten it."""

    def seconds(schedule: Schedule) -> float:
        trial = harness.screen(schedule, brief=True)
        return trial.estimate + charge(trial.conversions, kernel, calls=1)

    ranked = sorted([predicted, *timed], key=seconds)
    return next((schedule for schedule in ranked if harness.check(harness.trials[schedule])), predicted)
