"""The reference that candidates are checked against, itself checked against brute force in NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from drawing import draw
from scipy import sparse

import autotune
from autotune.measure.reference import expected_result
from autotune.storage.operands import problem_for


def expected_for(expr, formats, dtype="f64", **arrays):
    return expected_result(problem_for(autotune.Kernel(expr, formats, dtype=dtype), arrays), arrays)


@pytest.mark.parametrize("first", range(0, 600, 100))
def test_it_accepts_the_right_result_and_no_other(first):
    for seed in range(first, first + 100):
        case = draw(seed)
        problem = replace(problem_for(case.kernel, case.operands), extents=case.extents)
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
