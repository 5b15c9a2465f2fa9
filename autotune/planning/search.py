"""Searches schedules by timing them: the cost model's favourites, their neighbours, and then optuna's TPE."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from autotune.compiler.knobs import KNOBS
from autotune.compiler.knobs.knob import Situation
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.measure.harness import Harness
from autotune.planning.completion import completed
from autotune.planning.outlines import Outline
from autotune.planning.refinement import Guess
from autotune.progress import Progress

FINALISTS = 5
_WORST_PREDICTION = 5
_SHARE_FOR_OUTLINES = 0.35
_NEIGHBOURING_OUTLINES = 4
_TURNS_BEHIND = 2
_MOST_FRUITLESS_DRAWS = 60
_SECONDS_TO_IMPORT_OPTUNA = 0.5
# A first look at the speed is good to about this much.
_IMPROVEMENT = 0.98
_COULD_WIN = 1.25
_OUTLINE = "outline"
Point = dict[str, int]
"""The number of an outline, and for some knobs that of an option."""


class Search:
    def __init__(
        self,
        harness: Harness,
        problem: Problem,
        situation: Situation,
        outlines: Sequence[Outline],
        guess: Guess,
    ) -> None:
        self._harness, self._problem, self._situation = harness, problem, situation
        worst = _WORST_PREDICTION * outlines[0].nanoseconds
        likely = (outline.schedule for outline in outlines if outline.nanoseconds <= worst)
        self._outlines, self._guess = list(dict.fromkeys([guess.outline, *likely])), guess
        self._sizes = {_OUTLINE: len(self._outlines)}
        """How many values each part of a point has been seen to have."""
        self._costs: dict[Schedule, float] = {}
        self._points: dict[Schedule, Point] = {}
        self.longest_trial = 0.0

    def run(self, deadline: float, progress: Progress) -> None:
        """Tries one schedule at least, however little time there is."""
        began = time.monotonic()
        for _ in chain(
            self._favourites(began + _SHARE_FOR_OUTLINES * (deadline - began)), self._drawn(deadline)
        ):
            now = time.monotonic()
            if self.best() and now + self.longest_trial > deadline:
                return
            progress("searching, second", round(now - began), round(deadline - began))

    def best(self) -> list[Schedule]:
        """Fastest first. Of those that come to the same code, it has the one with the fewest knobs."""
        trials = self._harness.trials
        ran = sorted((s for s in self._costs if trials[s].status == "ok"), key=lambda s: len(list(s.knobs)))
        return sorted({trials[s]: s for s in reversed(ran)}.values(), key=self._costs.__getitem__)

    def could_win(self) -> list[Schedule]:
        """The prediction comes second, so that a leader that was only lucky does not replace it."""
        best, trials = self.best(), self._harness.trials
        predicted = [s for s in best if trials[s] is trials[next(iter(self._costs))]]
        ranked = dict.fromkeys([*best[:1], *predicted, *best])
        return [s for s in ranked if self._costs[s] <= _COULD_WIN * self._costs[best[0]]][:FINALISTS]

    def _favourites(self, outlines_until: float) -> Iterator[object]:
        """Tries the prediction and each outline; then single changes to the best, while they gain."""
        if self._guess.picks:
            yield self._try({_OUTLINE: 0, **self._guess.picks})
        for number in range(len(self._outlines)):
            if number < 2 or not self.best() or time.monotonic() < outlines_until:
                yield self._try({_OUTLINE: number})
        before = math.inf
        while self.best() and self._costs[self.best()[0]] < _IMPROVEMENT * before:
            before = self._costs[self.best()[0]]
            yield from self._single_changes()
            start = self._points[self.best()[0]]
            for number in range(min(_NEIGHBOURING_OUTLINES, len(self._outlines))):
                yield self._try({**start, _OUTLINE: number})

    def _single_changes(self) -> Iterator[object]:
        """The knobs take turns, so that a short search does not spend its time on one knob's last options."""
        next_option = dict.fromkeys(KNOBS, 0)

        def turn(name: str) -> int:
            return next_option[name] + (0 if KNOBS[name].often_gains else _TURNS_BEHIND)

        while next_option:
            name = min(next_option, key=turn)
            number, start = next_option.pop(name), self._points[self.best()[0]]
            if number != start.get(name, 0):
                yield (cost := self._try({**start, name: number}))
                if cost is None:
                    continue
            self._sizes[name] = max(self._sizes.get(name, 0), number + 1)
            next_option[name] = number + 1

    def _drawn(self, deadline: float) -> Iterator[object]:
        """Tries the combinations that TPE proposes, until it finds nothing new."""
        if time.monotonic() + _SECONDS_TO_IMPORT_OPTUNA + self.longest_trial > deadline:
            return
        import optuna

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=1))
        optuna.logging.set_verbosity(verbosity)
        space: dict[str, Any] = {
            name: optuna.distributions.CategoricalDistribution(range(size))
            for name, size in self._sizes.items()
        }
        for schedule, point in self._points.items():
            params = {name: min(point.get(name, 0), size - 1) for name, size in self._sizes.items()}
            study.add_trial(
                optuna.trial.create_trial(
                    params=params, distributions=space, value=_score(self._costs[schedule])
                )
            )
        fruitless = 0
        while fruitless < _MOST_FRUITLESS_DRAWS:
            trial, known = study.ask(space), len(self._costs)
            study.tell(trial, _score(self._try(trial.params)))
            fruitless = 0 if len(self._costs) > known else fruitless + 1
            yield trial

    def _try(self, point: Point) -> float | None:
        """The point's cost. None if some knob has no such option there."""
        harness, began = self._harness, time.monotonic()
        completion = completed(self._problem, self._outlines[point[_OUTLINE]], self._situation, point)
        if completion.exhausted:
            return None
        if (schedule := completion.schedule) not in self._costs:
            leaders = self.best()[:1]
            trial = harness.screen(schedule, check=False)
            cost = harness.cost(trial)
            if same_code := next((s for s in self._costs if harness.trials[s] is trial), None):
                cost = self._costs[same_code]
            elif leaders and trial.status == "ok":
                cost = self._costs[leaders[0]] * harness.ratio(trial, harness.trials[leaders[0]])
            self._costs[schedule], self._points[schedule] = cost, point
            kept = [harness.trials[s] for s in self.best()[:1]]
            for loser in {trial, *(harness.trials[s] for s in leaders)}.difference(kept):
                harness.release(loser)
            self.longest_trial = max(0.7 * self.longest_trial, time.monotonic() - began)
        return self._costs[schedule]


def _score(cost: float | None) -> float:
    return math.log(min(cost or math.inf, 1e6))
