"""The order in which the search tries schedules, and which of them reach the finals, on made-up times."""

import numpy as np
from scipy import sparse

from autotune import Kernel
from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import Situation
from autotune.measure.harness import Trial
from autotune.planning.cost.model import default_model
from autotune.planning.outlines import Outlines
from autotune.planning.refinement import Guess
from autotune.planning.search import FINALISTS, Search
from autotune.progress import silent
from autotune.runtime.compiling import choice_for
from autotune.storage.operands import problem_for


class Stopwatch:
    """Stands in for the harness. The n-th schedule that it sees takes `seconds(n)`."""

    def __init__(self, seconds):
        self.seconds, self.trials = seconds, {}

    def screen(self, schedule, check):
        return self.trials.setdefault(schedule, Trial(estimate=self.seconds(len(self.trials))))

    def cost(self, trial):
        return trial.estimate

    def ratio(self, trial, rival):
        return trial.estimate / rival.estimate

    def release(self, trial):
        pass


def searched(seconds, monkeypatch):
    monkeypatch.setattr(Search, "_drawn", lambda *_: iter(()))
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": "csr"})
    operands = {
        "A": sparse.random_array((500, 500), density=0.02, format="csr", rng=0),
        "B": np.ones((500, 64)),
    }
    problem, choice = problem_for(kernel, operands), choice_for(kernel, operands)
    first = Outlines(problem, choice, default_model("adaptive")).ranked(True)[0]
    harness, situation = Stopwatch(seconds), Situation(host(), choice.statistics, True, 1)
    search = Search(harness, problem, situation, [first], Guess(first.schedule))
    search.run(1e12, silent)
    return search, list(harness.trials)


def test_the_knobs_take_turns(monkeypatch):
    _, (_, *tried) = searched(lambda number: 1 + number, monkeypatch)
    used = [schedule.knobs.changed for schedule in tried]
    first = {
        name: next(n for n, knobs in enumerate(used) if name in knobs)
        for name in ("accumulators", "restore", "prefetch")
    }
    assert first["accumulators"] < first["restore"] < first["prefetch"]
    assert first["restore"] <= 3


def test_the_prediction_is_a_finalist_however_many_seem_a_little_faster(monkeypatch):
    search, (predicted, *others) = searched(lambda number: 0.95 if number else 1, monkeypatch)
    assert len(others) > FINALISTS
    assert len(finalists := search.could_win()) == FINALISTS and finalists[1] == predicted
