"""Finds the fastest schedule by measuring."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from itertools import accumulate

from autotune.call_counts import DIRECT, calls_for
from autotune.codegen.cpu import host
from autotune.compiler.driver import LlvmBackend, generate
from autotune.compiler.schedule import Schedule
from autotune.errors import ToolError
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.measure.harness import Harness
from autotune.measure.records import Setting, charge
from autotune.measure.zygote import zygote
from autotune.ordering import Choice
from autotune.planning.planners import planner_for
from autotune.planning.sampling import row_sample
from autotune.planning.tuning import Tuning
from autotune.progress import Progress, silent
from autotune.runtime.winners import winners
from autotune.storage.operands import Operands

_SHARE_FOR_FINALS = 0.15
_MOST_SECONDS_FOR_FINALS = 2.0
_SHARE_FOR_THE_WHOLE = 0.4
# Binding, checking and timing a finalist convert its operands, and call it, about this often.
_CONVERSIONS_TO_CONFIRM, _CALLS_TO_CONFIRM = 8, 30
_MOST_KNOBS_TESTED = 12


def searched_here(operands: Operands, choice: Choice, threads: int, deadline: float) -> list[Schedule]:
    """For `autotune.tune`, which times bound calls."""
    setting = Setting.here(LlvmBackend(), calls=0, threads=threads, tuned=True)
    zygote()
    return _searched(operands, choice, setting, deadline, silent)


def finalists(
    harness: Harness, operands: Operands, choice: Choice, setting: Setting, budget: float, progress: Progress
) -> list[Schedule]:
    """For a campaign: the fastest schedules, built and checked in this harness."""

    def search() -> list[Schedule]:
        return _searched(operands, choice, setting, time.monotonic() + budget, progress, harness)

    schedules = [stored.restored() for stored in winners(operands, setting, budget, search)]
    for schedule in schedules:
        harness.check(harness.screen(schedule))
    failed = [schedule for schedule, trial in harness.trials.items() if trial.status in ("wrong", "crashed")]
    return [*schedules, *failed]


def _searched(
    operands: Operands,
    choice: Choice,
    setting: Setting,
    deadline: float,
    progress: Progress,
    whole: Harness | None = None,
) -> list[Schedule]:
    """The finalists, fastest first, and then the best schedule for direct calls.

    Large operands are searched on a sample. Its finalists then race on the whole, if there is time for that.
    """
    problem, sample = operands.problem, row_sample(operands)
    planner = planner_for(problem, choice, setting.threads, calls_for(setting.calls != 1), operands.sources)
    direct = planner_for(problem, choice, setting.threads, DIRECT).best().schedule
    with ExitStack() as stack:

        def harness_for(own: Operands) -> Harness:
            return stack.enter_context(closing(Harness(own, LlvmBackend(), setting)))

        began = time.monotonic()
        harness = harness_for(sample.operands) if sample else whole or harness_for(operands)
        left, preparing = (
            deadline - time.monotonic(),
            (time.monotonic() - began) * (sample.scale if sample else 0),
        )
        until = deadline - _SHARE_FOR_THE_WHOLE * left * (0 < 2 * preparing < _SHARE_FOR_THE_WHOLE * left)
        finals = min(_MOST_SECONDS_FOR_FINALS, _SHARE_FOR_FINALS * left)
        search = Tuning(harness, planner, until - finals, progress)
        search.run()
        if time.monotonic() + search.longest_trial < until:
            harness.screen(direct, check=False)
        racing: list[Schedule] = []
        while not racing and (hopeful := search.could_win()):
            racing = _raced(harness, hopeful, until)
        if not racing:
            schedule, trial = next(iter(harness.trials.items()))
            raise ToolError(
                f"No schedule ran to a right result. The likeliest, {schedule}: "
                f"{trial.status}: {trial.detail}"
            )
        direct = _best_for_one_call(harness, problem.kernel, direct, search.best())
        if sample:
            affordable = _affordable(
                harness, racing, (deadline - time.monotonic() - preparing) / sample.scale
            )
            if affordable[1:]:
                racing = _raced(whole or harness_for(operands), affordable, deadline) or racing
    winner, *others = racing
    return [_without_idle(harness, problem, winner), *others, _without_idle(harness, problem, direct)]


def _without_idle(harness: Harness, problem: Problem, schedule: Schedule) -> Schedule:
    """Finding idle knobs runs the code generator once for each knob, so a very long schedule keeps them."""
    if schedule not in harness.trials or len(list(schedule.knobs)) > _MOST_KNOBS_TESTED:
        return schedule
    return generate(problem, schedule, host()).schedule


def _raced(harness: Harness, hopeful: Sequence[Schedule], deadline: float) -> list[Schedule]:
    """Those that prove right, fastest first: as many as there is time for, and one at least."""
    racing: list[Schedule] = []
    for schedule in hopeful:
        trial = harness.screen(schedule, check=False)
        in_time = time.monotonic() + (len(racing) + 1) * harness.seconds_to_race(trial) < deadline
        if (in_time or not racing) and harness.check(trial):
            racing.append(schedule)
    if racing[1:]:
        harness.race([harness.trials[schedule] for schedule in racing])
        racing.sort(key=lambda schedule: harness.timing(schedule).rank_key)
    return racing


def _affordable(harness: Harness, schedules: Sequence[Schedule], seconds: float) -> list[Schedule]:
    """The first few, which could be bound, checked and raced in this time."""
    trials = (harness.trials[schedule] for schedule in schedules)
    costs = (
        _CONVERSIONS_TO_CONFIRM * sum(t.conversions.values()) + _CALLS_TO_CONFIRM * t.estimate for t in trials
    )
    return [schedule for schedule, total in zip(schedules, accumulate(costs)) if total < seconds]


def _best_for_one_call(
    harness: Harness, kernel: Kernel, predicted: Schedule, timed: Sequence[Schedule]
) -> Schedule:
    """A direct call pays for its conversions. The prediction stands unless a timed schedule has beaten it."""
    if predicted not in harness.trials:
        return predicted

    def seconds(schedule: Schedule) -> float:
        return harness.trials[schedule].estimate + charge(
            harness.trials[schedule].conversions, kernel, calls=1
        )

    ranked = sorted([predicted, *timed], key=seconds)
    return next((schedule for schedule in ranked if harness.check(harness.trials[schedule])), predicted)
