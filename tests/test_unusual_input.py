"""Input that is legal but rare works, and a refusal speaks of what the user gave."""

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse

import autotune
from autotune.commands import main

MATRIX = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 0]])


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("A[i,k]" + "*2" * 500, MATRIX.sum(1) * 2.0**500),
        ("A[i,k]" + "*k" * 500, MATRIX @ np.arange(3.0) ** 500),
        ("A[i,k]" + "+i" * 500, MATRIX.sum(1) + np.arange(3) * 500),
    ],
    ids=["constants", "factors", "terms"],
)
def test_a_long_chain_compiles(right, expected):
    operands = {"A": sparse.csr_array(MATRIX)}
    compiled = autotune.compile(autotune.Kernel(f"y[i] = {right}"), operands, order=("i", "k"))
    assert np.allclose(compiled(**operands), expected)


def test_a_fraction_is_refused_in_the_type_that_was_asked_for(tmp_path):
    (path := tmp_path / "a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 1.5\n")
    with pytest.raises(autotune.Error, match="its type is i32"):
        autotune.load_tensor(path, dtype="i32")


def test_compare_advises_no_option_that_it_lacks(tmp_path):
    result = CliRunner().invoke(main, ["compare", str(tmp_path), str(tmp_path)])
    assert "has no results" in result.stderr
    assert "--reference" not in result.stderr
