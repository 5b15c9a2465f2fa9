"""The cost model's predictions for the schedules of stored cases, beside the times that were measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.lab.folds import held_out
from autotune.lab.scoring import Pick
from autotune.measure.records import Case, Timing
from autotune.native.arrays import Array
from autotune.planning.adaptive import Adaptive, context_of, problem_of
from autotune.planning.cost.counts import Counter
from autotune.planning.cost.model import facts_of
from autotune.planning.cost.terms import UNTIMED
from autotune.planning.predicted_cost import FOR_EACH_KNOB, tree_of


@frozen
class SchedulePick(Pick):
    """A pick among whole schedules."""

    chosen: Timing

    @cached_property
    def timing(self) -> Timing:
        return self.chosen


@frozen
class Prediction:
    case: Case
    seconds: Sequence[float]
    """For each of the case's `timed` schedules."""

    @cached_property
    def pick(self) -> Pick:
        """What the planner would take, of these schedules."""
        timings = timed(self.case)
        knobs = np.array([len(list(timing.schedule.knobs)) for timing in timings])
        chosen = timings[np.argmin(self.seconds * FOR_EACH_KNOB**knobs)]
        return SchedulePick(self.case, chosen.candidate, chosen)

    @cached_property
    def pairs(self) -> Array:
        """A row of predicted and measured seconds for each schedule that was timed in full."""
        both = zip(self.seconds, timed(self.case))
        return np.array([(own, timing.seconds) for own, timing in both if timing.status == "ok"])

    @property
    def error(self) -> float:
        """The factor by which a time is typically off, beyond what the whole case shares."""
        logs = np.log(self.pairs[:, 0] / self.pairs[:, 1])
        return float(np.exp(np.abs(logs - np.median(logs)).mean()))


def predict(strategy: Adaptive, case: Case) -> Prediction:
    """With the weights that were fitted without the case."""
    own = held_out(strategy, case)
    model, facts = own.model(case.setting.backend), facts_of(case.setting.cpu, case.statistics)
    counted = counts_of(case, own.fitted_backend(case.setting.backend))
    return Prediction(case, [1e-9 * float(model.nanoseconds(counts, facts).sum()) for counts in counted])


def timed(case: Case) -> list[Timing]:
    """Not fastest first, which would give the winner away."""
    return sorted((timing for timing in case.timings if timing.seconds), key=lambda t: str(t.schedule))


@lru_cache(maxsize=2**14)
def counts_of(case: Case, backend: str) -> list[list[Mapping[str, float]]]:
    """Of each nest of each `timed` schedule. Counting is slow, and scoring a fit needs them again."""
    choice = case.choice()
    problem, context = problem_of(choice), context_of(choice, backend)
    counter = Counter(context)
    counted = (counter.by_nest(tree_of(timing.schedule, problem, context)) for timing in timed(case))
    return [[{t: n for t, n in nest.items() if n and t not in UNTIMED} for nest in own] for own in counted]
