"""Which of the stored cases each strategy can learn from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from autotune.errors import DataError
from autotune.frozen import frozen
from autotune.lab import scoring
from autotune.lab.learning import fitting
from autotune.lab.report.wording import counted
from autotune.measure.records import Case, Setting
from autotune.planning.adaptive import Adaptive
from autotune.planning.rule.strategy import Rule

BySetting = Mapping[Setting, Sequence[Case]]
Say = Callable[[str], object]


@frozen
class Selection:
    orders: BySetting
    surveys: BySetting
    training: Mapping[str, Mapping[str, Sequence[Case]]]
    """By strategy and back end. None is empty."""


def select(stored: Sequence[Case], say: Say) -> Selection:
    """`say` is told what is left out, and why."""
    orders, surveys = scoring.comparable(stored), scoring.surveys(stored)
    training: dict[str, dict[str, Sequence[Case]]] = {Rule.name: {}, Adaptive.name: {}}
    both = orders | surveys
    for backend in dict.fromkeys(setting.backend for setting in both):
        own = {setting: cases for setting, cases in both.items() if setting.backend == backend}
        commonest, suiting = next(iter(own)), {name: list[Case]() for name in training}
        for setting, cases in own.items():
            for name in (Adaptive.name,) if setting.surveyed else training:
                if reason := _unsuited(name, setting, commonest):
                    say(f"Left out {counted(len(cases), 'case')} for {name}, {reason}: {setting}.")
                else:
                    suiting[name] += cases
        for name, cases in suiting.items():
            if fitting.kernels_in(cases) >= fitting.FEWEST_KERNELS:
                training[name][backend] = cases
        _judge_amount(max(suiting.values(), key=len), backend, say)
    if not any(training.values()):
        raise DataError(
            f"There is too little data to learn from: it takes at least {fitting.FEWEST_KERNELS} different "
            "kernels with more than one candidate each. Measure more: autotune learn --calibrate"
        )
    used = {case.setting for own in training.values() for cases in own.values() for case in cases}
    orders, surveys = ({s: cases for s, cases in own.items() if s in used} for own in (orders, surveys))
    return Selection(orders, surveys, {name: own for name, own in training.items() if own})


def amount(cases: Sequence[Case]) -> str:
    return f"{counted(len(cases), 'case')} of {counted(fitting.kernels_in(cases), 'different kernel')}"


def _unsuited(name: str, setting: Setting, commonest: Setting) -> str:
    if setting.cold != commonest.cold:
        return "as the caches were in another state"
    if name == Rule.name:
        return "" if setting.threads == commonest.threads else "which knows nothing of threads"
    return "" if setting.has_todays_code else "which prices only today's code"


def _judge_amount(cases: Sequence[Case], backend: str, say: Say) -> None:
    kernels, described = fitting.kernels_in(cases), f"{amount(cases)} on the {backend} back end"
    if kernels < fitting.FEWEST_KERNELS:
        say(f"Left out {described}: too few kernels to learn from.")
    elif len(cases) < fitting.ENOUGH_CASES or kernels < fitting.ENOUGH_KERNELS:
        say(
            f"Warning: too little data to expect a gain: {described}. The bundled weights are seldom beaten "
            f"with fewer than {fitting.ENOUGH_CASES} cases of {fitting.ENOUGH_KERNELS} kernels."
        )
