"""The search with measured costs. Each time corrects the model, which says what to build and time next."""

from __future__ import annotations

import math
import time
from collections import deque

from autotune.compiler.schedule import Schedule
from autotune.measure.harness import Harness
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.posterior import Posterior
from autotune.progress import Progress

FINALISTS = 5
# A short timing is noisy, so a knob must gain this much to be worth its place.
_FOR_EACH_KNOB = 1.005
_COULD_WIN = 1.25
# Pricing more plans, to choose from, may take this share of the time.
_SHARE_FOR_PRICING = 0.15
# However long the budget, it ends once the fastest has stood for this many tries.
_MOST_FRUITLESS_TRIES = 60
_GRACE_SECONDS, _CALLS_A_TRY = 0.15, 10
# The model learns that one which failed, or was stopped, is this many times as slow as the leader.
_SLOWEST = 5


class Tuning:
    def __init__(self, harness: Harness, planner: Planner, deadline: float, progress: Progress) -> None:
        self._harness, self._planner, self._progress = harness, planner, progress
        self._began, self._deadline = time.monotonic(), deadline
        self._seconds: dict[Plan, float] = {}
        self._other_orders = deque(planner.starts)
        self._varied: set[Plan] = set()
        self._pricing_seconds = 0.0
        self.turn_seconds = 0.0
        """What it takes to try as many schedules as can be built at once."""

    def run(self, first: Plan) -> None:
        """Tries `first`, and others until one runs, however little time there is."""
        posterior, at_once = (
            Posterior(self._planner.predicted_cost, taken=[first]),
            self._harness.built_at_once,
        )
        batch = [first, *posterior.take_promising((at_once - 1) * (self._seconds_left > 0))]
        while batch:
            self._try(batch)
            # Builds differ in length, so with two turns at a time the cores idle less.
            turns = min(2, round(self._seconds_left / self.turn_seconds)) if self._leader else 1
            if turns < 1 or self._fruitless_tries >= _MOST_FRUITLESS_TRIES:
                break
            batch = self._promising(turns * at_once)

    def best(self) -> list[Schedule]:
        """Fastest first. Of those that come to the same code, it has the one with the fewest knobs."""
        return [plan.schedule for plan in self._ranked()]

    def could_win(self) -> list[Schedule]:
        """The prediction comes second, so that a leader that was only lucky does not replace it."""
        best, trials = self._ranked(), self._harness.trials
        predicted = [p for p in best if trials[p.schedule] is trials[next(iter(self._seconds)).schedule]]
        ranked = dict.fromkeys([*best[:1], *predicted, *best])
        hopeful = (plan for plan in ranked if self._seconds[plan] <= _COULD_WIN * self._seconds[best[0]])
        return [plan.schedule for plan in hopeful][:FINALISTS]

    def _ranked(self) -> list[Plan]:
        trials = self._harness.trials
        ran = (plan for plan in self._seconds if trials[plan.schedule].status == "ok")
        ranked = sorted(ran, key=lambda plan: self._seconds[plan] * _FOR_EACH_KNOB**plan.knob_count)
        firsts = {trials[plan.schedule]: plan for plan in reversed(ranked)}
        return [plan for plan in ranked if firsts[trials[plan.schedule]] is plan]

    @property
    def _leader(self) -> Plan | None:
        return next(iter(self._ranked()), None)

    @property
    def _fruitless_tries(self) -> int:
        tried = list(self._seconds)
        return len(tried) - (tried.index(leader) if (leader := self._leader) else 0)

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _promising(self, count: int) -> list[Plan]:
        """Where there is time, it first prices more plans: a step from the likeliest, and another order."""
        may_price = self._pricing_seconds < _SHARE_FOR_PRICING * (time.monotonic() - self._began)
        if may_price and self._seconds_left > 2 * self.turn_seconds:
            self._price_more()
        while not (found := self._posterior().take_promising(count)) and self._price_more():
            pass
        return found

    def _posterior(self) -> Posterior:
        if not (leader := self._leader):
            return Posterior(self._planner.predicted_cost, taken=self._seconds)
        slowest = _SLOWEST * self._seconds[leader]
        return Posterior(self._planner.predicted_cost, {p: min(s, slowest) for p, s in self._seconds.items()})

    def _price_more(self) -> bool:
        """False if there is none left."""
        began, search = time.monotonic(), self._planner.search
        likeliest = (*self._ranked()[:1], *self._posterior().ranked())
        if plan := next((plan for plan in likeliest if plan not in self._varied), None):
            self._varied.add(plan)
            search.ranked(search.neighbours(plan))
        if start := self._other_orders and self._other_orders.popleft():
            search.with_knobs([start])
        self._pricing_seconds += time.monotonic() - began
        return bool(plan or start)

    def _try(self, batch: list[Plan]) -> None:
        began = time.monotonic()
        self._harness.build(plan.schedule for plan in batch)
        for plan in batch:
            # Building took the larger part, so a quick call is timed even a little late.
            if (
                not (leader := self._leader)
                or self._seconds_left + _GRACE_SECONDS > _CALLS_A_TRY * self._seconds[leader]
            ):
                self._time(plan)
        now, turns = time.monotonic(), math.ceil(len(batch) / self._harness.built_at_once)
        self.turn_seconds = max(0.7 * self.turn_seconds, (now - began) / turns, 1e-9)
        self._progress("searching, second", round(now - self._began), round(self._deadline - self._began))

    def _time(self, plan: Plan) -> None:
        """Beside the leader, since a machine's speed drifts."""
        harness, leader = self._harness, self._leader
        trial = harness.screen(plan.schedule, brief=True)
        seconds = harness.cost(trial)
        if same_code := next((p for p in self._seconds if harness.trials[p.schedule] is trial), None):
            seconds = self._seconds[same_code]
        elif leader and trial.status == "ok":
            ratio = harness.ratio(trial, harness.trials[leader.schedule])
            # It is infinite if either has crashed.
            seconds = self._seconds[leader] * ratio if ratio < math.inf else harness.cost(trial)
        self._seconds[plan] = seconds
        kept = (winner := self._leader) and harness.trials[winner.schedule]
        for loser in {trial, harness.trials[(leader or plan).schedule]} - {kept}:
            harness.release(loser)
