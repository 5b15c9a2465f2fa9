"""The reference that candidates are checked against, itself checked against NumPy and plain loops."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from brute_force import BruteForce
from cases.programs import CASES
from drawing import draw
from drawing_programs import draw_program
from scipy import sparse

import autotune
from autotune.measure.reference import evaluation, statements
from autotune.measure.reference.statements import expected_result
from autotune.storage.operands import problem_for


def expected_for(expr, formats, dtype="f64", **arrays):
    return expected_result(problem_for(autotune.Kernel(expr, formats, dtype=dtype), arrays), arrays)


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_it_accepts_the_right_result_and_no_other(first):
    for seed in range(first, first + 100):
        case = draw(seed)
        problem = replace(problem_for(case.kernel, case.operands), extents=case.extents)
        problem.shapes["Z"] = case.expected.shape
        expected = expected_result(problem, case.operands)
        right = np.array(case.expected)
        assert expected.fault(right) == "", seed
        if right.ndim:
            assert expected.fault(sparse.coo_array(right)) == "", seed
        for error in (np.nan, 1 + 0.2 * np.abs(right).max()):
            wrong = right.copy()
            wrong.flat[seed % wrong.size] += error
            assert expected.fault(wrong), seed
            assert not wrong.ndim or expected.fault(sparse.coo_array(wrong)), seed


def test_a_huge_sparse_operand_is_never_made_dense():
    side = 2**39
    a = sparse.coo_array(([2.0, 3.0], ([5, side - 1], [side - 1, 7])), shape=(side, side))
    expected = expected_for("C[i,j] = A[i,k] * A[k,j]", {"A": "coo", "C": "coo"}, A=a)
    assert expected.fault(sparse.coo_array(([6.0], ([5], [7])), shape=a.shape)) == ""
    assert "should be 6" in expected.fault(sparse.coo_array(([6.0], ([5], [8])), shape=a.shape))


def test_the_tolerance_follows_the_terms_and_not_the_sum():
    a = sparse.csr_array([[1e12, -1e12], [1e-12, 0]])
    expected = expected_for("y[i] = A[i,k] * x[k]", {"A": "csr"}, A=a, x=np.ones(2))
    assert expected.fault(np.array([1e-4, 1e-12])) == ""
    assert expected.fault(np.array([0, 1.001e-12]))


def test_a_long_sum_of_equal_terms_may_drift():
    x = np.full(50_000, 0.1, np.float32)
    expected = expected_for("t[] = a[k] * x[k]", {"a": "sparse"}, "f32", a=np.ones_like(x), x=x)
    assert expected.fault(np.cumsum(x)[-1, ...]) == ""


def test_repeated_coordinates_are_a_fault():
    expected = expected_for("z[i] = a[i]", {"a": "sparse", "z": "sparse"}, a=np.array([0.0, 2.0]))
    assert "repeats" in expected.fault(sparse.coo_array(([1.0, 1.0], ([1, 1],)), shape=(2,)))


def test_a_result_past_the_memory_is_refused_with_its_size():
    column = sparse.csr_array(np.ones((10**6, 1)))
    with pytest.raises(autotune.LimitError, match="about 1,000,000,000,000 entries needs"):
        expected_for("C[i,j] = A[i,k] * A[j,k]", {"A": "csr", "C": "csr"}, A=column)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_the_reference_and_plain_loops_agree_with_numpy(case):
    _, arguments, operands, outputs = case
    problem = problem_for(autotune.Kernel(**arguments), operands)
    expected = expected_result(problem, operands)
    assert (expected.fault(tuple(map(np.asarray, outputs))), expected.unchecked) == ("", 0)
    assert expected.coarseness < 1e-10
    for found, wanted in zip(BruteForce(problem, operands).outputs, outputs, strict=True):
        np.testing.assert_allclose(found.values, wanted, rtol=1e-12, atol=1e-12)


def compare_with_plain_loops(seed):
    """Gives whether every element was checked."""
    program = draw_program(seed, large=False)
    expected = expected_result(program.problem, program.operands)
    right = tuple(output.values for output in BruteForce(program.problem, program.operands).outputs)
    assert expected.fault(right) == "", (seed, program.kernel)
    if expected.unchecked or not right[-1].size:
        return False
    wrong, sizes = right[-1].copy(), np.abs(right[-1].astype(complex))
    place = seed % wrong.size
    wrong.flat[place] = 0 if sizes.flat[place] >= sizes.max() > 0 else wrong.flat[sizes.argmax()] or 1
    assert expected.fault((*right[:-1], wrong)), (seed, program.kernel)
    return True


@pytest.mark.parametrize("as_if_large", [False, True])
def test_it_agrees_with_plain_loops_on_the_whole_language(as_if_large, monkeypatch):
    if as_if_large:
        monkeypatch.setattr(evaluation, "_MOST_POINTS_VISITED", 0)
        monkeypatch.setattr(statements, "_MOST_POINTS", 8)
    seeds = range(400 * as_if_large, 400 * as_if_large + 400)
    assert sum(map(compare_with_plain_loops, seeds)) > 0.7 * len(seeds)


def by_rows(function, values, a):
    return function.reduceat(values, a.indptr[:-1])


def attention(a, q, x):
    rows = a.tocoo().row
    weights = np.exp((q[rows] * q[a.indices]).sum(1))
    return sparse.csr_array((weights / by_rows(np.add, weights, a)[rows], a.indices, a.indptr)) @ q


ATTENTION = """S[i,k] = sum[j](Q[i,j] * Q[k,j]) if A[i,k]; m[i] = max[k](S[i,k] if A[i,k])
E[i,k] = exp(S[i,k] - m[i]) if A[i,k]; z[i] = E[i,k]; O[i,j] = E[i,k] * Q[k,j] / z[i]"""
AT_SCALE = {
    "y[i] = A[i,j] * A[j,k] * A[k,l] * A[l,m] * x[m]": lambda a, q, x: a @ (a @ (a @ (a @ x))),
    "Y[i,c] = A[i,j] * A[j,k] * A[k,l] * Q[l,c]": lambda a, q, x: a @ (a @ (a @ q)),
    "Y[c,d] = Q[i,c] * A[i,k] * Q[k,d]": lambda a, q, x: q.T @ (a @ q),
    ATTENTION: attention,
    "y[i] = min[k](A[i,k] + x[k] if A[i,k])": lambda a, q, x: by_rows(np.minimum, a.data + x[a.indices], a),
    "Y[i,j] = max[k](Q[k,j] if A[i,k])": lambda a, q, x: by_rows(np.maximum, q[a.indices], a),
    "y[i] = max[k](A[i,k] * x[k])": lambda a, q, x: by_rows(np.maximum, a.data * x[a.indices], a).clip(0),
    "y[i] = min[k](exp(-A[i,k]))": lambda a, q, x: by_rows(np.minimum, np.exp(-a.data), a),
    "y[i] = prod[k](1 + A[i,k])": lambda a, q, x: by_rows(np.multiply, 1 + a.data, a),
    "y[i] = exp(A[i,k]) * x[k]": lambda a, q, x: a.expm1() @ x + x.sum(),
    "y[i] = x[k] if not A[i,k]": lambda a, q, x: x.sum() - a.sign() @ x,
    "y[i] = A[i,k] * x[k] if k < i": lambda a, q, x: sparse.tril(a, -1) @ x,
    "y[i] = A[i,k] if not A[k,i]": lambda a, q, x: (a - a * a.T.sign()).sum(1),
}


@pytest.mark.parametrize("expr", AT_SCALE)
def test_its_cost_follows_the_entries(expr):
    """One pass over all points of the matrix would take 6 GiB."""
    a = autotune.load_tensor("uniform:4e5")
    a = sparse.csr_array(a + sparse.eye_array(a.shape[0]))
    random = np.random.default_rng(0)
    q, x = random.normal(size=(a.shape[0], 4)), random.normal(size=a.shape[0])
    arrays = {
        name: array
        for name, array in {"A": a, "Q": q, "x": x}.items()
        if f" {name}[" in expr.replace("(", " ").replace("-", " ")
    }
    tracemalloc.start()
    expected = expected_for(expr, {"A": "csr"}, **arrays)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (expected.fault(AT_SCALE[expr](a, q, x)), expected.unchecked) == ("", 0)
    assert expected.coarseness < 1e-7
    assert peak < 500 * a.nnz


def test_a_tolerance_follows_the_conditioning():
    x = np.array([0.7, 70], np.float32)
    expected = expected_for("y[i] = exp(x[i] * 1.1)", {}, "f32", x=x)
    right = np.exp(x * np.float32(1.1))
    assert expected.fault(right * [1, 1 + 1e-5]) == ""
    assert expected.fault(right * [1 + 1e-5, 1])


def test_an_element_that_rounding_decides_is_unchecked():
    x = np.array([0.1, 5.0])
    expected = expected_for("y[i] = x[i] if x[i] * 3 > 0.3", {}, x=x)
    assert expected.unchecked == 1
    assert expected.fault(np.array([0.1, 5])) == expected.fault(np.array([0.0, 5])) == ""
    assert expected.fault(np.array([0.1, 0]))


def test_a_sum_that_cancels_below_its_tolerance_is_unchecked():
    x = np.random.default_rng(0).normal(size=10**6).astype(np.float32)
    x -= x.mean()
    assert expected_for("t[] = x[k]", {}, "f32", x=x).unchecked == 1
