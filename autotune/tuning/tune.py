"""Finds the fastest schedule by measuring."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from numbers import Real
from typing import Any

from autotune.compiler.driver import LlvmBackend
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError, ToolError
from autotune.language import Kernel
from autotune.learn.model import bundled_model
from autotune.measure.harness import Harness
from autotune.measure.records import Setting
from autotune.measure.zygote import zygote
from autotune.ordering import Choice
from autotune.ordering.candidates import require_kernel
from autotune.progress import Progress, silent
from autotune.storage.operands import Operands
from autotune.tuning.compiled import CompiledKernel
from autotune.tuning.outlines import Outlines
from autotune.tuning.predict import (
    Dynamic,
    checked_threads,
    choice_for,
    dynamic_problem,
    with_arriving_formats,
)
from autotune.tuning.search import Search
from autotune.tuning.winners import Winners

DEFAULT_BUDGET = 5.0
_SHARE_FOR_FINALS = 0.15
_MOST_SECONDS_FOR_FINALS = 2.0


def tune(
    kernel: Kernel,
    operands: Mapping[str, Any],
    budget: float = DEFAULT_BUDGET,
    threads: int = 1,
    *,
    dynamic: Dynamic = None,
) -> CompiledKernel:
    """Searches orders and knobs for the fastest bound call, for `budget` seconds. The winner is cached."""
    began = time.monotonic()
    require_kernel(kernel)
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 < float(budget) < math.inf:
        raise KernelError(f"budget is {budget!r}, but must be a number of seconds above 0.")
    setting = Setting.here(LlvmBackend(), calls=0, threads=checked_threads(threads), tuned=True)
    kernel = with_arriving_formats(kernel, operands)
    problem = dynamic_problem(kernel, operands, dynamic)
    checked = Operands(problem, operands)
    winners = Winners(checked, setting)
    if not (schedules := winners.read(float(budget))):
        zygote()
        for tensor in kernel.sparse_inputs:
            checked.packed(tensor, kernel.formats[tensor])
        with closing(Harness(checked, LlvmBackend(), setting)) as harness:
            schedules = _searched(
                harness, checked, choice_for(kernel, operands), setting, began + float(budget), silent
            )
        winners.write(float(budget), schedules)
    return CompiledKernel(problem, schedules[0], schedules[-1])


def finalists(
    harness: Harness, operands: Operands, choice: Choice, setting: Setting, budget: float, progress: Progress
) -> list[Schedule]:
    """For a campaign: the fastest schedules, built and checked in this harness."""
    winners = Winners(operands, setting)
    if not (schedules := winners.read(budget)):
        schedules = _searched(harness, operands, choice, setting, time.monotonic() + budget, progress)
        winners.write(budget, schedules)
    for schedule in schedules:
        harness.check(harness.screen(schedule))
    failed = [schedule for schedule, trial in harness.trials.items() if trial.status in ("wrong", "crashed")]
    return [*schedules, *failed]


def _searched(
    harness: Harness,
    operands: Operands,
    choice: Choice,
    setting: Setting,
    deadline: float,
    progress: Progress,
) -> list[Schedule]:
    """The finalists, fastest first, and then the best schedule for direct calls."""
    problem = operands.problem
    outlines = Outlines(problem, choice, bundled_model("adaptive"))
    situation = Situation(
        setting.cpu, choice.statistics, setting.calls != 1, setting.threads, operands.sources
    )
    search = Search(harness, problem, situation, outlines.ranked(situation.bound))
    search.run(
        deadline - min(_MOST_SECONDS_FOR_FINALS, _SHARE_FOR_FINALS * (deadline - time.monotonic())), progress
    )

    racing: list[Schedule] = []
    while not racing and (hopeful := search.could_win()):
        for schedule in hopeful:
            trial = harness.trials[schedule]
            affordable = time.monotonic() + (len(racing) + 1) * harness.seconds_to_race(trial) < deadline
            if (affordable or not racing) and harness.check(trial):
                racing.append(schedule)
    if not racing:
        schedule, trial = next(iter(harness.trials.items()))
        raise ToolError(
            f"No schedule ran to a right result. The likeliest, {schedule}: {trial.status}: {trial.detail}"
        )
    if racing[1:]:
        harness.race([harness.trials[schedule] for schedule in racing])
        racing.sort(key=lambda schedule: harness.timing(schedule).rank_key)

    each_call = set(problem.kernel.outputs)
    direct = (s for s in (*racing, *search.best()) if harness.trials[s].conversions.keys() <= each_call)
    measured = next((schedule for schedule in direct if harness.check(harness.trials[schedule])), None)
    return [
        *racing,
        measured or outlines.best(replace(situation, bound=False)),
    ]
