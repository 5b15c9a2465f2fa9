"""Kernels in the whole language, in every order, against their meaning in NumPy."""

import numpy as np
import pytest
from cases.programs import CASES
from running import compile_checked, dense, results_of

import autotune
from autotune.ordering.candidates import sample
from autotune.storage.operands import problem_for

MOST_ORDERS = 40


@pytest.mark.sampled
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_a_program_in_every_order(case):
    _, arguments, operands, outputs = case
    kernel = autotune.Kernel(**arguments)
    problem, candidates = problem_for(kernel, operands), autotune.orders(kernel, convert=True)
    for candidate in sample(candidates, [autotune.pick(kernel, "default")], MOST_ORDERS):
        results = results_of(compile_checked(problem, candidate), problem, operands)
        for result, wanted in zip(results, outputs, strict=True):
            if kernel.arithmetic.exact:
                np.testing.assert_array_equal(dense(result), wanted, str(candidate))
            else:
                np.testing.assert_allclose(dense(result), wanted, 1e-12, 1e-12, err_msg=str(candidate))
