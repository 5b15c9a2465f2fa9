"""Whatever one candidate does, it is recorded as that, and the others are timed."""

from contextlib import closing

import numpy as np
import pytest
from faulty import Faulty
from scipy import stats

import autotune
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Knobs, Schedule
from autotune.lab.campaigns.method import Method
from autotune.measure import pace
from autotune.measure.harness import Harness
from autotune.measure.intervals import FEWEST_SAMPLES, median_interval
from autotune.measure.records import CLOCK_DRIFT, Timing
from autotune.ordering import Candidate
from autotune.storage.inputs import inputs_for

VICTIM = ("i", "j", "k")


def timings(fault, after=0, spare=False):
    kernel = autotune.load_kernel("spmm")
    inputs = inputs_for(kernel, autotune.load_tensor("graph"))
    backend = Faulty(fault=fault, order=VICTIM, after=after)
    timeout = 1.0 if fault == "hang" else 60.0
    with closing(Harness(inputs.operands(), backend, Method().setting(), timeout)) as harness:
        schedules = [Schedule(candidate) for candidate in reversed(autotune.orders(kernel))]
        harness.build(schedules)
        trials = [harness.screen(schedule) for schedule in schedules]
        harness.cut_hopeless(spared=trials if spare else ())
        harness.race(trials)
        return {schedule.candidate.order: harness.timing(schedule) for schedule in schedules}


@pytest.mark.parametrize(
    ("fault", "after", "status", "detail"),
    [
        ("segfault", 0, "crashed", "SIGSEGV"),
        ("segfault", 25, "crashed", "SIGSEGV"),
        ("abort in building", 0, "crashed", "SIGABRT"),
        ("killed", 0, "crashed", "out of memory"),
        ("memory", 0, "crashed", "out of memory"),
        ("hang", 0, "cut", "not done in 1 s"),
        ("hang", 25, "crashed", "hung"),
        ("idle", 0, "wrong", "is nan"),
        ("off", 0, "wrong", "[159,31]"),
        ("slow", 0, "cut", ""),
    ],
)
def test_a_fault_costs_one_candidate(fault, after, status, detail):
    found = timings(fault, after)
    victim = found.pop(VICTIM)
    assert victim.status == status
    assert detail in victim.detail
    assert all(t.status == "ok" and 0 < t.low <= t.seconds <= t.high for t in found.values())


def test_a_stall_in_its_first_calls_does_not_get_a_candidate_cut():
    assert timings("stall at first")[VICTIM].status == "ok"


def test_a_cut_gives_a_lower_bound_and_a_pick_is_timed_in_full():
    assert 0.1 < timings("slow")[VICTIM].seconds <= 0.5
    spared = timings("slow", spare=True)[VICTIM]
    # The median is steadied by the other candidates' rounds, which are really timed.
    assert spared.status == "ok" and pytest.approx(0.5) in (
        spared.low * CLOCK_DRIFT,
        spared.high / CLOCK_DRIFT,
    )


@pytest.mark.parametrize("count", range(FEWEST_SAMPLES, 32))
def test_the_interval_is_the_narrowest_with_95_percent_confidence(count):
    median, low, high = median_interval(list(np.random.default_rng(0).permutation(count)))
    assert (median, low) == ((count - 1) / 2, count - 1 - high)
    assert 2 * stats.binom.cdf(low, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, count, 0.5)


@pytest.mark.parametrize("knob", ["values=constant", "values=f32", "values=table", "symmetric"])
def test_a_schedule_that_rests_on_the_values_is_checked_on_them(knob):
    kernel, graph = autotune.load_kernel("spmv"), abs(autotune.load_tensor("graph"))
    inputs = inputs_for(kernel, 0.25 * (graph + graph.T).sign())
    with closing(Harness(inputs.operands(), LlvmBackend(), Method().setting())) as harness:
        trial = harness.screen(Schedule(autotune.orders(kernel)[0], Knobs.parse(knob)))
        assert harness.check(trial) and trial.status == "ok"


def test_the_allowance_for_drift_makes_no_tie_within_a_run():
    def timed(seconds):
        low, high = seconds / CLOCK_DRIFT, seconds * CLOCK_DRIFT
        return Timing(Schedule(Candidate(VICTIM)), "ok", seconds, low, high, seconds, drift=CLOCK_DRIFT)

    assert timed(1.0).high > timed(1.05).low
    assert timed(1.0).ties_with(timed(1.01)) and not timed(1.0).ties_with(timed(1.05))


def test_a_slow_spell_does_not_become_the_usual_pace(monkeypatch):
    monkeypatch.setattr(pace, "_seen", [])
    limits = [pace.slow_above(seconds) for seconds in [1.0] * 10 + [2.0] * 20]
    assert all(1.0 < limit < 2.0 for limit in limits)
