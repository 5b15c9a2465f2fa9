"""What a new process finds in the cache, and what it need not import."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import pickles

SCRIPT = """
import json, pickle, sys
import numpy as np
from scipy import sparse
import autotune
A, x = sparse.random_array((300, 200), density=0.1, format="csr", rng=0), np.ones(200)
assert np.allclose({product}, A @ x)
print(json.dumps(list(sys.modules)))
"""
NEVER = ("optuna", "pandas", "psutil", "jinja2")
COMPILER = (
    "lark",
    "autotune.ordering",
    "autotune.planning",
    "autotune.loops",
    "autotune.compiler",
)
SPMV = autotune.load_kernel("spmv")


def imported_by(product, given=b""):
    environment = {**os.environ, "PYTHONPATH": str(Path(autotune.__file__).parents[1])}
    command = [sys.executable, "-c", SCRIPT.format(product=product)]
    return set(json.loads(subprocess.check_output(command, input=given, env=environment)))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path))


@pytest.mark.parametrize(
    ("product", "not_needed"),
    [
        ("autotune.operator(A) @ x", ["llvmlite.binding", *COMPILER]),
        ("autotune.accelerate(A) @ x", ["lark", "autotune.planning"]),
        ("autotune.einsum('ik,k', A, x)", ["lark"]),
        ("autotune.evaluate('y[i] = A[i,k] * x[k]', A=A, x=x)", []),
        ("autotune.compile(autotune.load_kernel('spmv'), dict(A=A, x=x)).bind(A=A)(x=x)", []),
    ],
    ids=["operator", "accelerate", "einsum", "evaluate", "compile"],
)
def test_a_hit_needs_no_parser_planner_or_compiler(product, not_needed):
    cold, warm = imported_by(product), imported_by(product)
    assert cold.isdisjoint([*NEVER, *not_needed])
    # The level kinds, which re-store a bound matrix, are written in the loop IR.
    assert warm & {*NEVER, *COMPILER} <= (
        {"autotune.loops"} if "bind" in product or "accelerate" in product else set()
    )


def test_a_pickle_is_small_and_loads_with_the_cache_or_without(tmp_path, monkeypatch):
    a = sparse.csr_array((300, 200))
    pickled = pickle.dumps(autotune.compile(SPMV, {"A": a, "x": np.ones(200)}, "i,k"))
    assert len(pickled) < 1000
    product = "pickle.load(sys.stdin.buffer)(A=A, x=x)"
    assert imported_by(product, pickled).isdisjoint(COMPILER)
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "of another machine"))
    assert "autotune.compiler.lowering" in imported_by(product, pickled)


def test_a_pickle_of_a_later_version_is_refused(monkeypatch):
    compiled = autotune.compile(SPMV, {"A": sparse.csr_array((3, 2)), "x": np.ones(2)}, "i,k")
    with monkeypatch.context() as later:
        later.setattr(pickles, "VERSION", pickles.VERSION + 1)
        pickled = pickle.dumps(compiled)
    with pytest.raises(autotune.DataError, match="Upgrade autotune"):
        pickle.loads(pickled)
