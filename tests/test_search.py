"""The whole search of `tune`, on made-up times that the cost model cannot foresee."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from scipy import sparse

from autotune import Kernel
from autotune.codegen.cpu import host
from autotune.measure.harness import Trial
from autotune.planning.planners import planner_for
from autotune.planning.search import Search
from autotune.planning.tuning import FINALISTS, Tuning
from autotune.progress import silent
from autotune.runtime.compiling import choice_for
from autotune.storage.operands import problem_for

# The predictions differ with the CPU. No code is run.
CPU = replace(host(), vector_bits=512, caches=(48 * 2**10, 2**20, 2**25))


class Stopwatch:
    """Stands in for the harness, and for the clock: each try takes 50 ms, and nothing else takes any."""

    built_at_once = 2

    def __init__(self, seconds):
        self.seconds, self.trials = seconds, {}

    def monotonic(self):
        return 0.05 * len(self.trials)

    def build(self, schedules):
        pass

    def screen(self, schedule, brief):
        return self.trials.setdefault(schedule, Trial(estimate=self.seconds(schedule)))

    def cost(self, trial):
        return trial.estimate

    def ratio(self, trial, rival):
        return trial.estimate / rival.estimate

    def release(self, trial):
        pass


def planner():
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": "csr"})
    operands = {
        "A": sparse.random_array((500, 500), density=0.02, format="csr", rng=0),
        "B": np.ones((500, 64)),
    }
    return planner_for(problem_for(kernel, operands), replace(choice_for(kernel, operands), cpu=CPU))


PRICING = planner()


def predicted(schedule):
    return 1e-9 * PRICING.predicted_cost.of_tree(schedule.tree(PRICING.search.problem, CPU))


def searched(seconds, budget=1e6):
    own, harness = planner(), Stopwatch(seconds)
    with patch("autotune.planning.tuning.time", harness):
        tuning = Tuning(harness, own, budget, silent)
        tuning.run(own.best())
    return tuning, list(harness.trials)


def test_it_starts_with_what_compile_would_take_and_tries_that_however_late():
    assert searched(lambda _: 1, budget=-1)[1] == [planner().best().schedule]


@pytest.mark.parametrize(
    "wanted", [("prefetch=6", "restore=sliced(1)"), ("accumulators=2", "tile=j:16", "stream=512")]
)
def test_it_finds_the_knobs_that_gain_together(wanted):
    def seconds(schedule):
        return predicted(schedule) * 0.7 ** len(set(wanted) & set(str(schedule.knobs).split()))

    assert not set(wanted) <= set(str(planner().best().schedule.knobs).split())
    tuning, tried = searched(seconds)
    assert set(wanted) <= set(str(tuning.best()[0].knobs).split())
    assert tried.index(tuning.best()[0]) < 100
    assert len(tried) < 200


def test_one_slow_time_warns_it_off_all_schedules_like_that():
    def tiled_tries(slowing):
        tried = searched(lambda own: predicted(own) * slowing ** ("tile" in str(own)))[1]
        return sum("tile" in str(schedule) for schedule in tried[:20])

    assert tiled_tries(3) < 8 < 14 < tiled_tries(1)


def test_a_strip_that_gains_a_little_gives_way_to_slices_that_gain_more():
    kernel = Kernel("q[i] = A[i,k] * p[k] + 0; d[] = p[i] * q[i]", {"A": "csr"}, outputs=["q", "d"])
    operands = {"A": sparse.eye_array(500, format="csr"), "p": np.ones(500)}
    own = planner_for(problem_for(kernel, operands), choice_for(kernel, operands))

    def cost(plan):
        knobs = str(plan.schedule.knobs)
        gain = 0.98 ** ("jam=q.i" in knobs) * 0.5 ** ("restore=sliced(8)" in knobs)
        return gain if own.predicted_cost(plan) < np.inf else np.inf

    search = Search(own.search.problem, own.search.context, cost)
    assert "restore=sliced(8)" in str(search.with_knobs(own.starts[:1]).schedule)


def test_the_prediction_is_a_finalist_however_many_seem_a_little_faster():
    predicted = planner().best().schedule
    tuning, (first, *others) = searched(lambda schedule: 1 if schedule == predicted else 0.95)
    assert len(others) > FINALISTS
    assert len(finalists := tuning.could_win()) == FINALISTS and finalists[1] == first == predicted
