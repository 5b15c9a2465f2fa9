"""How often the front ends plan, search and compile."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from processes import forget
from scipy import sparse

import autotune
from autotune import installed
from autotune.codegen.cpu import host
from autotune.compiler import driver
from autotune.planning import planners
from autotune.runtime import code, payback, tune

SPMV = autotune.load_kernel("spmv")
A, X = sparse.random_array((30, 30), density=0.2, format="csr", rng=0), np.arange(30.0)


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or function(*arguments))
    return calls


@pytest.fixture
def compiles(monkeypatch):
    return counted(monkeypatch, driver.Generated, "compile")


def block(width):
    return np.random.default_rng(width).random((30, width))


def test_each_schedule_waits_for_its_first_use_and_is_made_once(plans, compiles):
    compiled = autotune.compile(SPMV, {"A": A, "x": X})
    assert not compiles
    assert_allclose(compiled.bind(A=A)(x=X), A @ X)
    assert [plan.bound for plan in plans] == [True] and len(compiles) == 1
    assert_allclose(compiled(A=A, x=X), A @ X)
    assert [plan.bound for plan in plans] == [True, False]
    forget()
    compiles.clear()
    again = autotune.compile(SPMV, {"A": A.copy(), "x": 2 * X})
    assert_allclose([again(A=A, x=X), again.bind(A=A)(x=X)], [A @ X] * 2)
    assert len(plans) == 2 and not compiles


def test_a_plan_goes_by_all_that_the_planner_reads(plans):
    autotune.compile(SPMV, {"A": A, "x": X})
    for a in (A.sign(), A.T.tocsr(), A[:20]):
        autotune.compile(SPMV, {"A": a, "x": X})
    for options in ({"threads": 2}, {"dynamic": True}, {"strategy": "adaptive-static"}):
        autotune.compile(SPMV, {"A": A, "x": X}, **options)
    assert autotune.compile(SPMV.replace(pinned=["k", "i"]), {"A": A, "x": X}).order == ("k", "i")
    assert len(plans) == 8


def test_a_plan_that_is_put_off_does_not_read_the_sample_again():
    sample = A.copy()
    compiled = autotune.compile(SPMV, {"A": sample, "x": X})
    sample.indices[:] = 10**6
    assert_allclose(compiled(A=A, x=X), A @ X)


def test_code_is_not_shared_between_processors(compiles, monkeypatch):
    autotune.compile(SPMV, {"A": A, "x": X}, "i,k")
    monkeypatch.setattr(code, "host", lambda: replace(host(), model="another"))
    autotune.compile(SPMV, {"A": A, "x": X}, "i,k")
    assert len(compiles) == 2


def test_a_pick_is_made_once(monkeypatch):
    picks = counted(monkeypatch, planners, "picked")
    for a in (A, 2 * A, A[:20]):
        assert autotune.pick(SPMV, operands={"A": a}).order == ("i", "k")
        forget()
    assert len(picks) == 2


def test_winners_go_by_the_pattern_and_the_budget_but_not_the_weights(monkeypatch):
    searches = counted(monkeypatch, tune, "searched_here")

    def searches_after(a, budget=0.05):
        forget()
        assert_allclose(autotune.tune(SPMV, {"A": a, "x": X}, budget)(A=a, x=X), a @ X)
        return len(searches)

    assert [searches_after(a) for a in (A, 2 * A, A.tocoo(), A.T.tocsr())] == [1, 1, 1, 2]
    assert [searches_after(A, budget) for budget in (0.06, 0.05)] == [3, 3]
    monkeypatch.setattr(installed, "digest", lambda: "of a refit")
    assert searches_after(A) == 3


def test_twenty_widths_take_two_compiles(plans, compiles):
    for width in range(2, 22):
        assert_allclose(autotune.einsum("ik,kj", A, block(width)), A @ block(width))
    assert len(plans) == len(compiles) == 2


def test_a_steady_width_gets_its_own_code_after_a_count_of_calls(plans, monkeypatch):
    monkeypatch.setattr(payback, "_COST_OF_PLANNING", 30_000)
    counts = []
    for width in [2, *[5] * 20]:
        assert_allclose(autotune.einsum("ik,kj", A, block(width)), A @ block(width))
        counts.append(len(plans))
    assert counts == sorted(counts) and 5 < counts.count(2) < 15 and counts[-1] == 3
    assert ["j" in plan.problem.dynamic for plan in plans] == [False, True, False]


def test_a_call_that_repays_its_own_code_plans_no_general_code(plans, monkeypatch):
    monkeypatch.setattr(payback, "_COST_OF_PLANNING", 5000)
    for width in (2, 100):
        assert_allclose(autotune.einsum("ik,kj", A, block(width)), A @ block(width))
    assert [plan.problem.extents["j"] for plan in plans] == [2, 100]


def test_general_code_serves_any_width_and_keeps_stated_sizes(plans):
    expr = "C[i,j,l] = A[i,k] * B[k,j] * l"
    for width in (3, 0, 1, 40):
        result = autotune.evaluate(expr, A=A, B=block(width), sizes={"l": 3})
        assert_allclose(result, (A @ block(width))[..., None] * np.arange(3))
    assert len(plans) == 2
