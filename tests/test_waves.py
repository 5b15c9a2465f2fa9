"""Chains of products that run as a wave over blocks of rows, against SciPy."""

import numpy as np
import pytest
from running import run_checked
from scipy import sparse

import autotune
from autotune import Kernel, system
from autotune.codegen import cpu
from autotune.compiler.schedule import Knobs, Schedule
from autotune.nests.waves import waves
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import problem_for

SIDE = 203
CHEBYSHEV = "u[i] = A[i,k] * x[k]; v[i] = 2 * A[i,k] * u[k] - x[i]; w[i] = 2 * B[i,k] * v[k] - u[i]"
PATTERNS = {
    "band": (-9, -1, 0, 1, 9),
    "lower": (-40, -3),
    "upper": (2, 50),
    "corner": (0, 1, SIDE - 1),
    "empty": (),
}


def matrix(offsets, seed=0, side=SIDE):
    a = sparse.csr_array(sum((sparse.eye_array(side, k=k) for k in offsets), sparse.csr_array((side, side))))
    a.data = np.random.default_rng(seed).integers(1, 4, a.nnz).astype(float)
    return a


def chebyshev(A, B, x):
    u = A @ x
    return 2 * (B @ (2 * (A @ u) - x)) - u


def lengths_of_waves(kernel, order, knobs, operands):
    schedule = Schedule(candidate_for(kernel, order), Knobs.parse(knobs))
    return list(map(len, waves(schedule.tree(problem_for(kernel, operands), cpu.host()).nests)))


@pytest.mark.sampled
@pytest.mark.parametrize("second", ["band", "upper"])
@pytest.mark.parametrize("first", PATTERNS)
@pytest.mark.parametrize("knobs", ["wave=1", "wave=16 restore=A:B:diagonals(8) tile=u.i:8 tile=v.i:8"])
def test_each_product_waits_for_the_rows_that_it_reads(knobs, first, second):
    kernel, order = Kernel(CHEBYSHEV, {"A": "csr", "B": "csr"}), "i,k;i,k;i,k"
    operands = {"A": matrix(PATTERNS[first]), "B": matrix(PATTERNS[second], 1), "x": np.arange(SIDE) % 7.0}
    assert max(lengths_of_waves(kernel, order, knobs, operands)) >= 3
    found = run_checked(kernel, operands, candidate_for(kernel, order), Knobs.parse(knobs))
    np.testing.assert_array_equal(found, chebyshev(**operands))


def test_a_transpose_waits_by_its_own_rows():
    kernel = Kernel("U[i,j] = A[i,k] * X[k,j]; V[i,j] = A[k,i] * U[k,j]", {"A": "csr"})
    operands = {"A": matrix(PATTERNS["lower"]), "X": np.arange(3.0 * SIDE).reshape(-1, 3)}
    assert lengths_of_waves(kernel, "i,k,j;i,k,j", "wave=4", operands) == [2]
    found = run_checked(kernel, operands, candidate_for(kernel, "i,k,j;i,k,j"), Knobs.parse("wave=4"))
    np.testing.assert_array_equal(found, operands["A"].T @ (operands["A"] @ operands["X"]))


@pytest.mark.parametrize(
    ("second", "order"),
    [
        ("v[k] = A[i,k] * u[i] + u[k]", "i,k"),
        ("v[i] = A[i,k] * u[k] + sum[k](u[k])", "i,k"),
        ("v[i] = max[k](A[i,k] + u[k])", "i,k"),
        ("v[i] += A[i,k] * u[k]", "i,k"),
    ],
)
def test_what_needs_all_of_a_product_or_adds_in_place_does_not_trail_it(second, order):
    kernel = Kernel(f"u[i] = A[i,k] * x[k]; {second}", {"A": "csr"})
    operands = {"A": matrix(PATTERNS["band"]), "x": np.ones(SIDE), "v": np.ones(SIDE)}
    operands = {name: operands[name] for name in kernel.inputs}
    assert lengths_of_waves(kernel, f"i,k;{order}", "wave=4", operands)[0] == 1


def test_a_predicted_wave_follows_other_patterns_and_new_values(monkeypatch):
    monkeypatch.setattr(system, "cache_sizes", lambda: (2**12, 2**15, 2**19))
    cpu.host.cache_clear()
    try:
        side, kernel = 200_000, Kernel(CHEBYSHEV, {"A": "csr", "B": "csr"})
        band, x = matrix(PATTERNS["band"], side=side), np.arange(side) % 7.0
        compiled = autotune.compile(kernel, {"A": band, "B": band, "x": x})
        assert "wave" in compiled.knobs
        for other in (band, matrix((0, 5000), side=side)):
            call = compiled.bind(A=band, B=other)
            np.testing.assert_array_equal(call(x=x), chebyshev(band, other, x))
            call.update(B=other / 2)
            np.testing.assert_array_equal(call(x=x), chebyshev(band, other / 2, x))
            np.testing.assert_array_equal(compiled.bind(x=x)(A=other, B=band), chebyshev(other, band, x))
    finally:
        cpu.host.cache_clear()
