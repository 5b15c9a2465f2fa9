"""The search with measured costs. It starts from the prediction, and trusts the model less in each round."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator

from autotune.compiler.schedule import Schedule
from autotune.measure.harness import Harness
from autotune.nests.tree import Nest
from autotune.planning.plan import Plan
from autotune.planning.planner import Planner
from autotune.planning.search import Search
from autotune.progress import Progress

FINALISTS = 5
# For each round: a plan is timed if it is predicted to take at most this many times as long as the leader.
_TOLERANCES = (1.04, 1.15, 1.4, 2.0, 5.0)
# An order's knobs may gain this much more than the leader's did.
_GAIN_FROM_KNOBS = 1.5
# A short timing is noisy, so a knob must gain this much to be worth its place.
_FOR_EACH_KNOB = 1.005
_COULD_WIN = 1.25


class Tuning:
    def __init__(self, harness: Harness, planner: Planner, deadline: float, progress: Progress) -> None:
        self._harness, self._planner, self._progress = harness, planner, progress
        self._began, self._deadline = time.monotonic(), deadline
        self._seconds: dict[Schedule, float] = {}
        self._timed_as: dict[tuple[Nest, ...], Schedule] = {}
        self._most_predicted = math.inf
        self.longest_trial = 0.0

    def run(self) -> None:
        """Tries one schedule at least, however little time there is."""
        planner, predicted = self._planner, self._planner.predicted_cost
        search = Search(planner.search.problem, planner.search.context, self._cost)
        leader = planner.best()
        self._cost(leader)
        for tolerance in _TOLERANCES:
            before = None
            while leader != before and not self._is_late:
                before, self._most_predicted = leader, tolerance * predicted(leader)
                leader = search.with_knobs([search.best(leader, self._other_orders(tolerance))])

    def best(self) -> list[Schedule]:
        """Fastest first. Of those that come to the same code, it has the one with the fewest knobs."""
        trials = self._harness.trials
        ran = sorted((s for s in self._seconds if trials[s].status == "ok"), key=lambda s: len(list(s.knobs)))
        return sorted({trials[s]: s for s in reversed(ran)}.values(), key=self._seconds.__getitem__)

    def could_win(self) -> list[Schedule]:
        """The prediction comes second, so that a leader that was only lucky does not replace it."""
        best, trials = self.best(), self._harness.trials
        predicted = [s for s in best if trials[s] is trials[next(iter(self._seconds))]]
        ranked = dict.fromkeys([*best[:1], *predicted, *best])
        return [s for s in ranked if self._seconds[s] <= _COULD_WIN * self._seconds[best[0]]][:FINALISTS]

    @property
    def _is_late(self) -> bool:
        return time.monotonic() + self.longest_trial > self._deadline and bool(self.best())

    def _other_orders(self, tolerance: float) -> Iterator[Plan]:
        """Each with the knobs that are predicted for it."""
        search, starts = self._planner.search, self._planner.starts
        for start in search.shortlist(starts, len(starts), tolerance * _GAIN_FROM_KNOBS):
            if not self._is_late:
                yield search.with_knobs([start])

    def _cost(self, plan: Plan) -> float:
        prediction = self._planner.predicted_cost
        if self._is_late and plan not in prediction.trees:
            return math.inf
        predicted, tree = prediction(plan), prediction.trees[plan]
        if tree is None:
            return math.inf
        if tree.nests not in self._timed_as:
            if predicted > self._most_predicted or self._is_late:
                return math.inf
            self._timed_as[tree.nests] = plan.schedule
            self._time(plan.schedule)
        return self._seconds[self._timed_as[tree.nests]] * _FOR_EACH_KNOB ** len(plan.options)

    def _time(self, schedule: Schedule) -> None:
        """Beside the leader, since a machine's speed drifts."""
        harness, began, leaders = self._harness, time.monotonic(), self.best()[:1]
        trial = harness.screen(schedule, check=False)
        seconds = harness.cost(trial)
        if same_code := next((s for s in self._seconds if harness.trials[s] is trial), None):
            seconds = self._seconds[same_code]
        elif leaders and trial.status == "ok":
            seconds = self._seconds[leaders[0]] * harness.ratio(trial, harness.trials[leaders[0]])
        self._seconds[schedule] = seconds
        kept = [harness.trials[s] for s in self.best()[:1]]
        for loser in {trial, *(harness.trials[s] for s in leaders)}.difference(kept):
            harness.release(loser)
        now = time.monotonic()
        self.longest_trial = max(0.7 * self.longest_trial, now - began)
        self._progress("searching, second", round(now - self._began), round(self._deadline - self._began))
