"""Chooses among the likeliest outlines and the knobs' options, by pricing the code that each one gives."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from autotune.compiler.driver import generate
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError
from autotune.language.extents import Problem
from autotune.ordering import Choice
from autotune.planning.completion import Completion, completed, priced_options
from autotune.planning.cost.adaptive import affordable_looks
from autotune.planning.cost.network import Network
from autotune.planning.pricing import CALLS_FOR_A_BINDING

# The model errs, so it overrules the first look only for this share of the cost, and a knob's guess for that.
_BETTER_OUTLINE, _BETTER_OPTION = 0.95, 0.9


@dataclass(frozen=True)
class Guess:
    outline: Schedule
    picks: dict[str, int] = field(default_factory=dict)
    """By knob: the number of its option, where that is not its best guess."""


class Refinement:
    def __init__(self, problem: Problem, choice: Choice, network: Network, situation: Situation) -> None:
        self._problem, self._network = problem, network
        self._choice = replace(choice, calls=CALLS_FOR_A_BINDING if situation.bound else 1)
        # The model knows one thread's times.
        self._situation = replace(situation, threads=1)
        self._looks_left = affordable_looks(problem.kernel)
        self._costs: dict[Schedule, float] = {}

    def best(self, outlines: Sequence[Schedule]) -> Guess:
        """The outlines come likeliest first."""
        guess = Guess(outlines[0])
        if not self._can_compare:
            return guess
        completion = self._completed(guess)
        if any(knob.misjudged for knob in completion.schedule.knobs):
            return guess
        for rival in map(Guess, outlines[1:]):
            if self._beats(other := self._completed(rival), completion, _BETTER_OUTLINE):
                guess, completion = rival, other
            if not self._can_compare:
                return guess
        # A direct call is often a program's only one, and would never repay the time that this takes.
        for name, number in priced_options(completion, self._situation) if self._situation.bound else ():
            rival = replace(guess, picks={**guess.picks, name: number})
            if self._beats(other := self._completed(rival), completion, _BETTER_OPTION):
                guess, completion = rival, other
            if not self._can_compare:
                return guess
        return guess

    @property
    def _can_compare(self) -> bool:
        return self._looks_left >= 2

    def _completed(self, guess: Guess) -> Completion:
        return completed(self._problem, guess.outline, self._situation, guess.picks)

    def _beats(self, rival: Completion, holder: Completion, share: float) -> bool:
        if rival.exhausted:
            return False
        with suppress(KernelError):
            return self._nanoseconds(rival.schedule) < share * self._nanoseconds(holder.schedule)
        return False

    def _nanoseconds(self, schedule: Schedule) -> float:
        # A kernel with one likely schedule should not wait for this import.
        from autotune.planning.cost.code.counts import count_code

        if schedule not in self._costs:
            self._looks_left -= 1
            code = generate(self._problem, schedule, self._situation.cpu, to_price=True)
            counts = count_code(code, self._choice.statistics, self._choice.calls)
            self._costs[schedule] = sum(self._network.nanoseconds(counts, self._choice).values())
        return self._costs[schedule]
