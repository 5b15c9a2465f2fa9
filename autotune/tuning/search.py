"""Searches orders and knobs with optuna: the cost model's favourites, their neighbours, and then TPE."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import optuna

from autotune.compiler.schedule import Schedule
from autotune.measure.harness import Harness
from autotune.progress import Progress
from autotune.tuning.knobs import DIALS, Knowledge
from autotune.tuning.recipes import Recipe

FINALISTS = 5
_MOST_RECIPES = 16
_WORST_PREDICTION = 5
_SHARE_FOR_RECIPES = 0.35
_MOST_IDLE_DRAWS = 60
# A first look at the speed is good to about this much.
_IMPROVEMENT = 0.98
_COULD_WIN = 1.25
Point = dict[str, Any]


class Search:
    def __init__(
        self, harness: Harness, knowledge: Knowledge, recipes: Sequence[Recipe], progress: Progress
    ) -> None:
        self._harness, self._knowledge, self._progress = harness, knowledge, progress
        likely = (r for r in recipes[:_MOST_RECIPES] if r.seconds <= _WORST_PREDICTION * recipes[0].seconds)
        self._recipes = [recipe.schedule for recipe in likely]
        self._space = {
            dial: [v for v in values if knowledge.worth_trying(dial, v)] for dial, values in DIALS.items()
        }
        self._space["recipe"] = list(range(len(self._recipes)))
        self._costs: dict[Schedule, float] = {}
        self._points: dict[Schedule, Point] = {}
        self._longest_trial = 0.0

    def run(self, deadline: float) -> None:
        """Tries one schedule at least, however little time there is."""
        began = time.monotonic()
        study = _study()
        distributions: dict[str, Any] = {
            name: optuna.distributions.CategoricalDistribution(v) for name, v in self._space.items()
        }
        queued, idle = self._favourites(began + _SHARE_FOR_RECIPES * (deadline - began)), 0
        while idle < _MOST_IDLE_DRAWS:
            now = time.monotonic()
            if self.best() and now + self._longest_trial > deadline:
                return
            self._progress("searching, second", round(now - began), round(deadline - began))
            if (point := next(queued, None)) is not None:
                if self._schedule(point) in (None, *self._costs):
                    continue
                study.enqueue_trial(point)
            trial = study.ask(distributions)
            known = len(self._costs)
            cost = self._cost(trial.params)
            idle = 0 if len(self._costs) > known else idle + 1
            study.tell(trial, math.log(min(cost, 1e6)))

    def best(self) -> list[Schedule]:
        """Those that could win, fastest first, one for each piece of code."""
        trials = self._harness.trials
        ranked = sorted((s for s in self._costs if trials[s].status == "ok"), key=self._costs.__getitem__)
        distinct = {trials[schedule]: schedule for schedule in reversed(ranked)}
        return [s for s in ranked if distinct[trials[s]] == s]

    def could_win(self) -> list[Schedule]:
        best = self.best()
        return [s for s in best[:FINALISTS] if self._costs[s] <= _COULD_WIN * self._costs[best[0]]]

    def _favourites(self, recipes_until: float) -> Iterator[Point]:
        """Each recipe as the rules complete it; then one dial at a time from the best, while that gains."""
        for number, recipe in enumerate(self._recipes):
            if number < 2 or not self.best() or time.monotonic() < recipes_until:
                rules = self._knowledge.rules(recipe).items()
                yield {"recipe": number} | {d: v if v in self._space[d] else DIALS[d][0] for d, v in rules}
        before = math.inf
        while self.best() and self._costs[self.best()[0]] < _IMPROVEMENT * before:
            before = self._costs[self.best()[0]]
            for dial in (*DIALS, "recipe"):
                start = self._points[self.best()[0]]
                values = self._space[dial][: 4 if dial == "recipe" else None]
                yield from ({**start, dial: value} for value in values)

    def _schedule(self, point: Point) -> Schedule | None:
        return self._knowledge.applied(self._recipes[point["recipe"]], point)

    def _cost(self, point: Point) -> float:
        if (schedule := self._schedule(point)) is None:
            return math.inf
        if schedule not in self._costs:
            harness, began = self._harness, time.monotonic()
            leaders = self.best()[:1]
            trial = harness.screen(schedule, check=False)
            cost = harness.cost(trial)
            if leaders and trial.status == "ok":
                cost = self._costs[leaders[0]] * harness.ratio(trial, harness.trials[leaders[0]])
            self._costs[schedule], self._points[schedule] = cost, point
            kept = [harness.trials[s] for s in self.best()[:1]]
            for loser in {trial, *(harness.trials[s] for s in leaders)}.difference(kept):
                harness.release(loser)
            self._longest_trial = max(0.7 * self._longest_trial, time.monotonic() - began)
        return self._costs[schedule]


def _study() -> optuna.Study:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=1))
    finally:
        optuna.logging.set_verbosity(verbosity)
