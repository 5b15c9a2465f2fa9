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
from autotune.compiler.schedule import Schedule
from autotune.lab import scoring
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.lab.generator import generated_kernel
from autotune.lab.results.store import Store, read_cases
from autotune.measure.records import Timing
from autotune.ordering import Candidate, Choice
from autotune.ordering.strategy import load_strategy
from autotune.planning.cost.code.counts import CodeFeatures
from autotune.planning.cost.features import Features
from autotune.planning.cost.folds import Folds, family
from autotune.planning.cost.model import bundled_model, load_model
from autotune.storage.statistics import statistics_of

pytestmark = pytest.mark.usefixtures("here")


def made_up(number, group):
    """A machine on which vector code is terribly slow, which the first guesses get quite wrong."""
    kernel = generated_kernel(number)
    case = Job(kernel, Data(group, group, matrix=autotune.load_tensor(group)), Method()).blank
    features, timings = CodeFeatures(case.choice(())), []
    for candidate in autotune.orders(kernel)[:12]:
        counts = Counter(features.of(candidate))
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
    bundled, learned = (
        scoring.score(scoring.picks_of(load_strategy(s), cases))
        for s in ("adaptive", "results/adaptive.json")
    )
    assert learned.mean.value < 1.3 < 2 < bundled.mean.value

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
    before = load_model(Path("one/adaptive.json")).fit("llvm").history
    command("learn", "one", "--trials", 8, "--seed", 0)
    after = load_model(Path("one/adaptive.json")).fit("llvm").history
    assert (len(after), after[:5]) == (8, before)
    assert len(list(Path("one/studies").glob("*.journal"))) == 2


def test_too_little_data_is_refused(cases):
    assert "no results" in command("learn", status=2).stderr
    store(cases[:3])
    assert "too little data" in command("learn", status=2).stderr


def test_no_case_is_scored_by_weights_that_saw_its_kernel_or_group(cases):
    folds = Folds.over(cases)
    for case in cases[::7]:
        training = [other for other in cases if folds.trains(folds.of(case), other)]
        assert training
        assert all(family(t.kernel) != family(case.kernel) and t.group != case.group for t in training)


def test_kernels_that_differ_in_names_or_sizes_are_one():
    spmm = autotune.load_kernel("spmm")
    assert family(autotune.Kernel("Y[a,b] = X[c,b] * M[a,c]", {"M": "csr"}, {"b": 5}, dtype="f32")) == family(
        spmm
    )
    assert family(autotune.load_kernel("spmm-bt")) != family(spmm)


def test_the_counts_of_work_agree_with_scipy():
    a = sparse.random_array((200, 150), density=0.05, format="csr", rng=0)
    choice = Choice(autotune.load_kernel("spmm"), (), {"A": a.shape, "B": (150, 32)}, {"A": statistics_of(a)})
    counts = Features(choice).of(Candidate(("i", "j", "k")))
    assert counts["indexed load"] == pytest.approx(32 * a.nnz)
    assert counts["scalar update"] == pytest.approx(200 * 32)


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


@pytest.mark.parametrize(
    ("name", "campaigns"),
    [("adaptive", ["reference", "training", "zen5", "zen3"]), ("adaptive-static", ["zen5", "zen3"])],
)
def test_the_bundled_weights_were_fitted_to_the_stored_results(name, campaigns):
    stored = read_cases([folders.bundled("results") / campaign for campaign in campaigns])
    cases = [case for own in scoring.comparable(stored).values() for case in own] + scoring.surveys(stored)
    for backend, fit in bundled_model(name).fits.items():
        fitted = [c for c in cases if c.setting.backend == backend and str(c.setting) in fit.settings]
        assert fit.cases == len(fitted) > 0.75 * sum(case.setting.backend == backend for case in cases)


@pytest.mark.parametrize(("columns", "crowded"), [(8192, 1), (8191, 0)])
def test_rows_a_power_of_two_apart_are_counted_as_crowded(columns, crowded):
    a = sparse.random_array((100, columns), density=0.01, format="csr", rng=0)
    kernel = autotune.Kernel("C[i,j] = A[i,k] * B[j,k]", {"A": "csr"})
    features = Features(Choice(kernel, (), {"A": a.shape, "B": (500, columns)}, {"A": statistics_of(a)}))
    across, along = (features.of(Candidate(tuple(order))) for order in ("ikj", "jik"))
    assert across["far access"] == pytest.approx(500 * a.nnz, rel=0.01)
    # Once for each of the two caches.
    assert across["crowded access"] == pytest.approx(2 * crowded * 500 * a.nnz, rel=0.01)
    assert along["crowded access"] == 0


def test_weights_of_one_back_end_are_never_given_the_counts_of_another():
    bundled = load_strategy("adaptive").function
    ours_only = replace(bundled, fits={"llvm": bundled.fits["llvm"]})
    kernel = autotune.load_kernel("trace")
    choice = Choice(kernel, tuple(autotune.orders(kernel)), {}, {})
    assert ours_only.explain(replace(choice, backend="mlir")) == bundled.explain(choice)
    assert bundled.explain(replace(choice, backend="mlir")) != bundled.explain(choice)
