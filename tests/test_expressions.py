"""The kinds of fault that users reported in other sparse compilers, in every order."""

import json
from pathlib import Path

import numpy as np
import pytest
from running import run_checked
from scipy import sparse

from autotune import Kernel, orders

CASES = list(map(json.loads, (Path(__file__).parent / "cases/expressions.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_an_expression_in_every_order(case):
    kernel = Kernel(case["expr"], case["formats"], case["sizes"])
    operands = {name: np.array(values, float) for name, values in case["inputs"].items()}
    operands |= {name: sparse.coo_array(operands[name]) for name in kernel.sparse_inputs}
    candidates = orders(kernel, convert=True)
    assert candidates
    for candidate in candidates:
        result = run_checked(kernel, operands, candidate)
        np.testing.assert_array_equal(result, case["expected"], str(candidate))
