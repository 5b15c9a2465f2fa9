"""Refitting the bundled weights, and installing a refit, on made-up times whose best order is known."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from scipy import sparse
from test_learn import made_up, store

import autotune
from autotune import installed
from autotune.compiler.schedule import Schedule
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.lab.generator import wide_kernel
from autotune.measure.records import Timing
from autotune.ordering.candidates import pool
from autotune.ordering.strategy import load_strategy
from autotune.planning.learned import Fit
from autotune.planning.strategy_files import bundled, in_use, install, load_learned

pytestmark = pytest.mark.usefixtures("here")
BUNDLED = bundled("adaptive")


def as_predicted(kernel, group):
    """A machine on which the bundled weights are exactly right."""
    case = Job(kernel, Data(group, group, matrix=autotune.load_tensor(group)), Method()).blank
    prices = BUNDLED.prices(case.choice(tuple(pool(kernel).candidates[:6])))
    timings = [Timing(Schedule(c), "ok", *[price.total] * 4) for c, price in prices.items()]
    return replace(case, timings=tuple(sorted(timings, key=lambda t: t.rank_key)), created=kernel.name)


def test_a_refit_that_gains_nothing_says_so_and_changes_nothing():
    kernels = [wide_kernel(number) for number in range(1, 31)]
    timed = [k for k in kernels if len(pool(k).candidates) > 1]
    assert any(k.is_program for k in timed) and len({k.dtype for k in timed}) > 2
    store([as_predicted(kernel, group) for kernel in timed for group in ("graph", "unsymmetric")])
    printed = command("learn", "--trials", 2, "--install").stdout
    verdict = next(line for line in printed.splitlines() if line.startswith("adaptive on the llvm"))
    assert "no clear gain" in verdict and "95 % interval" in verdict
    written = load_learned(Path("results/adaptive.json"))
    assert all(written.fit(backend).weights == fit.weights for backend, fit in BUNDLED.fits.items())
    assert not installed.path("adaptive").exists()


def test_a_few_kernels_never_replace_the_bundled_weights():
    store([made_up(number, group) for number in range(1, 5) for group in ("graph", "rectangular")])
    printed = command("learn", "--trials", 2, "--install").stdout
    assert "It takes 10 different kernels" in printed and "Installed nothing" in printed
    assert load_learned(Path("results/adaptive.json")).fit("llvm").weights == BUNDLED.fit("llvm").weights
    command("learn", "--trials", 2, "--from-scratch")
    assert load_learned(Path("results/adaptive.json")).fit("llvm").weights != BUNDLED.fit("llvm").weights


def test_a_refit_that_helps_is_installed_until_it_is_uninstalled():
    store([made_up(number, group) for number in range(1, 31) for group in ("graph", "rectangular")])
    printed = command("learn", "--trials", 2, "--install").stdout
    assert "adaptive on the llvm back end. The refit helped" in printed and installed.UNDO in printed
    model = load_strategy("adaptive").function
    assert model.fit("llvm") == load_learned(Path("results/adaptive.json")).fit("llvm")
    assert model.fit("mlir") == BUNDLED.fit("mlir")
    assert "Removed" in command("learn", "--uninstall").stdout
    assert load_strategy("adaptive").function == BUNDLED
    assert "No refit" in command("learn", "--uninstall").stdout


def test_installed_weights_reach_picks_compiled_code_and_cache_keys():
    kernel = autotune.load_kernel("spmm")
    operands = {"A": sparse.random_array((300, 300), density=0.05, rng=0), "B": np.ones((300, 64))}
    before = autotune.pick(kernel, operands=operands)
    planned_before = autotune.compile(kernel, operands).order
    install("adaptive", {"llvm": Fit({"vector operation": 1000.0, "call": 1.0})})
    assert autotune.pick(kernel, operands=operands) != before
    compiled = autotune.compile(kernel, operands)
    assert compiled.order != planned_before
    np.testing.assert_allclose(compiled(**operands), operands["A"] @ operands["B"])


def test_a_refit_for_one_back_end_leaves_that_of_another():
    ours, theirs = Fit({"call": 1.0}), Fit({"call": 2.0})
    install("adaptive", {"llvm": ours})
    install("adaptive", {"mlir": theirs})
    fits = in_use("adaptive").fits
    assert (fits["llvm"].weights, fits["mlir"].weights) == (ours.weights, theirs.weights)


def test_a_damaged_installed_file_is_named_with_its_remedy():
    installed.install("adaptive", "{")
    message = command("orders", "spmm", status=2).stderr
    assert "adaptive.json" in message and installed.UNDO in message
    command("learn", "--uninstall")
    command("orders", "spmm")


def test_adaptive_learns_only_from_the_code_that_it_counts():
    old, new = ([made_up(number, "graph") for number in kernels] for kernels in (range(1, 6), range(6, 9)))
    store([replace(case, setting=replace(case.setting, generator="1")) for case in old])
    assert "Left out 5 cases for adaptive," in command("learn", "--trials", 2, "--from-scratch").stderr
    assert load_learned(Path("results/adaptive.json")) == BUNDLED
    store(new)
    command("learn", "--trials", 2, "--from-scratch")
    fits = (
        load_learned(Path(f"results/{name}.json")).fit("llvm") for name in ("adaptive", "adaptive-static")
    )
    assert [fit.cases for fit in fits] == [3, 8]
