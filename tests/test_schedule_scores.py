"""Whole schedules: surveying them, scoring them in the report, and calibrating to a machine."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from commandline import autotune as command
from commandline import lines

import autotune
from autotune import installed
from autotune.compiler.schedule import Knobs, Schedule
from autotune.lab.campaigns import calibration
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.predictions import counts_of, timed
from autotune.lab.results.store import Store, read_cases
from autotune.measure.records import Timing
from autotune.ordering import Candidate
from autotune.planning.cost.terms import summed

pytestmark = pytest.mark.usefixtures("here")


def with_times(job, seconds):
    timings = [Timing(schedule, "ok", *[own] * 4) for schedule, own in seconds.items()]
    return replace(job.blank, timings=tuple(sorted(timings, key=lambda t: t.rank_key)), created="1")


def test_the_report_scores_the_predicted_schedule_against_the_fastest():
    job = Job(autotune.load_kernel("spmm"), Data(matrix=autotune.load_tensor("graph")), calibration.METHOD)
    good, bad = Candidate(("i", "k", "j")), Candidate(("j", "i", "k"))
    # Any model prefers the rows of B to its columns, but here they are made out to be slower.
    seconds = {Schedule(good): 3e-6, Schedule(bad, Knobs.parse("accumulators=2")): 2e-6}
    Store(Path("results")).create()
    Store(Path("results")).add(with_times(job, seconds))
    (found,) = lines("report")
    scores = found["surveys"][0]["strategies"]
    assert scores["adaptive"]["mean"]["value"] == scores["default"]["worst"] == pytest.approx(1.5)
    assert scores["adaptive"]["error"] > 1.5**0.5 and not found["left_out"]
    for options in ([], ["--markdown"]):
        assert "take 1.50 times as long" in command("report", *options).stdout
    assert "Whole schedules" in Path("results/report/index.html").read_text()
    assert Path("results/report/schedules.png").stat().st_size


def test_the_choice_is_explained_beside_its_rivals():
    schedules = lines("orders", "spmv", "mesh:1e5", "--explain")[0]["schedules"]
    chosen, *rivals = (sum(own["seconds"].values()) for own in schedules)
    assert len(rivals) >= 3 and chosen < 1.05 * min(rivals)
    assert {tuple(own["order"]) for own in schedules} == {("i", "k"), ("k", "i")}
    operands = {"A": autotune.load_tensor("mesh:1e5")}
    compiled = autotune.compile(autotune.load_kernel("spmv"), operands)
    assert schedules[0]["knobs"] == json.loads(json.dumps(compiled.knobs))
    shown = command("show", "spmv", "mesh:1e5", "--predict", "--llvm").stdout
    assert f"; chosen: {compiled.schedule}\n" in shown and shown.count("; rival: ") == len(rivals)
    for without_knobs in (["--backend", "mlir"], ["--strategy", "adaptive-static"]):
        assert "rival" not in command("orders", "spmv", "--explain", *without_knobs).stdout


@pytest.fixture
def odd_machine(monkeypatch):
    """Vector code is terribly slow on it. It lists the cases that it measures, and can be interrupted."""

    def run(job, progress):
        if len(measured) == 5 and not interrupted:
            interrupted.append(job)
            raise KeyboardInterrupt
        measured.append((job.kernel.name, job.data.name))
        case = with_times(
            job, {Schedule(own): 1 for own in {*job.candidates, *autotune.orders(job.kernel)[:6]}}
        )
        counts = map(summed, counts_of(case, "llvm"))
        seconds = [1e-9 * (50 * own["vector operation"] + own["scalar operation"] + 50) for own in counts]
        return with_times(job, dict(zip((timing.schedule for timing in timed(case)), seconds)))

    measured, interrupted = [], []
    monkeypatch.setattr(Job, "run", run)
    for name in ("_SMALL_MATRICES", "_LARGE_MATRICES"):
        monkeypatch.setattr(calibration, name, ("mesh:900", "uniform:900", "powerlaw:900"))
    monkeypatch.setattr(calibration, "_ROUNDS", 3)
    monkeypatch.setattr(calibration, "_PROGRAMS_A_ROUND", 1)
    monkeypatch.setattr(calibration, "_COMMON", ("spmm",))
    return measured


def test_a_calibration_resumes_and_installs_what_helped(odd_machine):
    assert "goes on from there" in command("learn", "--calibrate", status=130).stderr
    assert len(read_cases([installed.calibration_folder()])) == 5 and not installed.contents()
    printed = command("learn", "--calibrate", "--trials", 2).stdout
    assert len(odd_machine) == len(set(odd_machine)) > 50
    assert "The refit helped" in printed and "95 % interval" in printed
    assert list(installed.contents()) == ["adaptive"] and not Path("results").exists()


def test_a_calibration_ends_on_time_and_installs_nothing_without_a_gain(monkeypatch):
    monkeypatch.setattr(calibration, "MOST_SECONDS", 0)
    monkeypatch.setattr(calibration, "_LARGE_MATRICES", ("mesh:900",))
    monkeypatch.setattr(calibration, "METHOD", replace(calibration.METHOD, survey=2))
    assert "time is up" in command("learn", "--calibrate", "mine", status=2).stderr
    assert "Installed nothing" in command("learn", "--calibrate", "mine", "--trials", 1).stdout
    assert len(read_cases([Path("mine")])) == 2 and not installed.contents()
    assert "one folder" in command("learn", "--calibrate", "--reference", status=2).stderr
