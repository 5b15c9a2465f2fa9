"""Learning and held-out scoring, on made-up times whose best order is known."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from commandline import lines
from scipy import sparse

import autotune
from autotune import folders
from autotune.compiler import driver
from autotune.compiler.schedule import Schedule
from autotune.lab import scoring
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.lab.folds import family, fold_of, folds_over, trains
from autotune.lab.generator import generated_kernel
from autotune.lab.results.store import Store, read_cases
from autotune.measure.records import Timing
from autotune.ordering.strategy import load_strategy
from autotune.planning.strategy_files import bundled, load_learned

pytestmark = pytest.mark.usefixtures("here")


def made_up(number, group):
    """A machine on which vector code is terribly slow, which the first guesses get quite wrong."""
    kernel = generated_kernel(number)
    case = Job(kernel, Data(group, group, matrix=autotune.load_tensor(group)), Method()).blank
    timings = []
    for candidate, price in bundled("adaptive").prices(case.choice(autotune.orders(kernel)[:12])).items():
        counts = Counter(price.counts)
        seconds = 1e-9 * (50 * counts["vector operation"] + counts["scalar operation"] + 50)
        timings.append(Timing(Schedule(candidate), "ok", seconds, seconds, seconds, seconds))
    return replace(case, timings=tuple(sorted(timings, key=lambda t: t.rank_key)), created=str(number))


@pytest.fixture(scope="module")
def cases():
    return [
        made_up(number, group) for number in range(1, 41) for group in ("graph", "rectangular", "unsymmetric")
    ]


def store(cases, folder="results"):
    Store(Path(folder)).create()
    Store(Path(folder)).add(*cases)


def test_it_learns_another_machine_from_several_folders(cases):
    store(cases[:60])
    store(cases[60:], "other")
    printed = command("learn", "results", "other", "--trials", 12).stdout
    assert "120 cases" in printed
    assert "* vector access" in printed
    shipped, learned = (
        scoring.score(scoring.picks_of(load_strategy(s), cases))
        for s in ("adaptive", "results/adaptive.json")
    )
    assert learned.mean.value < 1.3 < 2 < shipped.mean.value

    a, b = sparse.random_array((300, 300), density=0.05, rng=0), np.ones((300, 64))
    kernel = autotune.load_kernel("spmm")
    assert autotune.pick(kernel, "results/adaptive.json", {"A": a, "B": b}).order[-1] == "k"
    f = autotune.compile(kernel, {"A": a, "B": b}, strategy="results/adaptive.json")
    np.testing.assert_allclose(f(A=a, B=b), a @ b)
    assert "adaptive.json" in lines("run", "spmm", "--strategy", "results/adaptive.json")[0]["strategies"]


def test_studies_are_seeded_and_resume(cases):
    for folder in ("one", "two"):
        store(cases[:12], folder)
        assert "too little data" in command("learn", folder, "--trials", 5).stderr
    assert Path("one/adaptive.json").read_text() == Path("two/adaptive.json").read_text()
    before = load_learned(Path("one/adaptive.json")).fit("llvm").history
    command("learn", "one", "--trials", 8, "--seed", 0)
    after = load_learned(Path("one/adaptive.json")).fit("llvm").history
    assert (len(after), after[:5]) == (8, before)
    assert len(list(Path("one/studies").glob("*.journal"))) == 2


def test_too_little_data_is_refused(cases):
    assert "no results" in command("learn", status=2).stderr
    store(cases[:3])
    assert "too little data" in command("learn", status=2).stderr


def test_no_case_is_scored_by_weights_that_saw_its_kernel_or_group(cases):
    folds = folds_over(cases)
    for case in cases[::7]:
        training = [other for other in cases if trains(folds, fold_of(folds, case), other)]
        assert training
        assert all(family(t.kernel) != family(case.kernel) and t.group != case.group for t in training)


def test_kernels_that_differ_in_names_or_sizes_are_one():
    spmm = autotune.load_kernel("spmm")
    assert family(autotune.Kernel("Y[a,b] = X[c,b] * M[a,c]", {"M": "csr"}, {"b": 5}, dtype="f32")) == family(
        spmm
    )
    assert family(autotune.load_kernel("spmm-bt")) != family(spmm)


def test_generated_kernels_are_varied_and_within_their_bounds():
    kernels = [generated_kernel(number) for number in range(1, 201)]
    assert {len(kernel.accesses) for kernel in kernels} == {2, 3, 4}
    assert {len(kernel.loops) for kernel in kernels} == {3, 4, 5, 6}
    assert {4, 256} <= {size for kernel in kernels for size in kernel.sizes.values()}
    assert len(set(map(family, kernels))) > 150


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "{}",
        '{"format_version": 99}',
        '{"format_version": 1, "strategy": "adaptive", "fits": {"llvm": {"weights": {"call": -1}}}}',
    ],
)
def test_a_damaged_strategy_file_is_refused(text):
    Path("mine.json").write_text(text)
    assert "mine.json" in command("orders", "spmm", "--strategy", "mine.json", status=2).stderr


def test_the_bundled_weights_were_fitted_to_the_stored_results():
    stored = read_cases([folders.bundled("results") / "training"])
    orders = [case for own in scoring.comparable(stored).values() for case in own]
    surveys = [case for own in scoring.surveys(stored).values() for case in own]
    for name, cases in (("adaptive", orders + surveys), ("adaptive-static", orders)):
        for backend, fit in bundled(name).fits.items():
            fitted = [c for c in cases if c.setting.backend == backend and str(c.setting) in fit.settings]
            assert fit.cases == len(fitted) > 500, name
            assert backend == "mlir" or {case.setting.generator for case in fitted} == {driver.VERSION}


@pytest.mark.parametrize(("backend", "mean", "percentile_95"), [("llvm", 1.03, 1.25), ("mlir", 1.06, 1.35)])
def test_held_out_the_shipped_weights_pick_nearly_the_best(backend, mean, percentile_95):
    by_setting = scoring.comparable(read_cases([folders.bundled("results") / "reference"]))
    cases = [case for setting, own in by_setting.items() if setting.backend == backend for case in own]
    score = scoring.score(scoring.picks_of(load_strategy("adaptive"), cases))
    assert score.cases > 0.95 * len(cases) > 150
    assert score.mean.value < mean and score.percentile_95.value < percentile_95
