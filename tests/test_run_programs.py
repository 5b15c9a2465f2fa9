"""`run` and `show` take the whole language: programs, several outputs, += and every type."""

from pathlib import Path

import pytest
from commandline import autotune, lines

from autotune.compiler.driver import generate
from autotune.lab.results.store import read_cases
from autotune.language.extents import infer_problem

pytestmark = pytest.mark.usefixtures("here")
SOFTMAX = """
S[i,k] = Q[i,j] * K[k,j] if A[i,k]
E[i,k] = exp(S[i,k]) if A[i,k]
z[i] = E[i,k]
O[i,j] = E[i,k] * V[k,j] / z[i]
"""
KERNELS = {
    "a sparse intermediate": [SOFTMAX, "--size", "j=4"],
    "two outputs": ["q[i] = A[i,k] * p[k]; r[k] = A[i,k] * p[i]"],
    "a sparse output beside a dense one": ["S[i,k] = relu(A[i,k]); r[k] = A[i,k]", "--format", "S=csr"],
    "adding in place": ["C[i,j] += A[i,k] * B[k,j]", "--size", "j=4"],
    "adding a sparse intermediate in place": ["S[i,j] = A[i,k] * A[k,j]; y[i] += S[i,j] * x[j]"],
    "a narrow output": ["spmm", "--dtype", "f32", "--type", "C=f16", "--type", "B=bf16"],
    "bytes": ["spmm", "--dtype", "i32", "--type", "A=i8", "--type", "B=u8"],
    **{dtype: ["spmv", "--dtype", dtype] for dtype in ("c128", "c64", "i64", "bool")},
}


def arguments_of(name):
    kernel, *options = KERNELS[name]
    return kernel, "graph", "--format", "A=csr", *options


@pytest.mark.parametrize("name", KERNELS)
def test_every_order_is_checked_timed_and_stored(name):
    (line,) = lines("run", *arguments_of(name), "--convert", "--max-orders", 4, "--timeout", 60)
    assert {candidate["status"] for candidate in line["candidates"]} <= {"ok", "cut"}
    assert line["strategies"]["adaptive"]["status"] == "ok"
    assert not any("could not judge" in note for note in line["notes"])
    (case,) = read_cases([Path("results")])
    assert lines("run", *case.arguments, "--resume") == [line]


def test_the_tree_of_a_program_names_each_result():
    shown = autotune("show", *arguments_of("a sparse intermediate"), "--emit", "tree").stdout
    heading, tree = shown.split("\n", 1)
    assert "S.j = 4" in heading and "O.j = 4" in heading
    assert "output O[160, 4]: f64" in tree and all(f"temporary {tensor}[" in tree for tensor in "SEz")


def test_a_search_records_no_knob_that_changes_nothing():
    lines("run", "spmm", "graph", "--budget", 1)
    (case,) = read_cases([Path("results")])
    problem = infer_problem(case.kernel, case.shapes)
    assert not any(generate(problem, timing.schedule, case.setting.cpu).idle for timing in case.timings)
