"""Faults that random programs found, each cut down to a small case and tried in every order."""

from contextlib import suppress

import numpy as np
import pytest
from brute_force import BruteForce
from running import compile_checked, dense, results_of
from scipy import sparse

from autotune import Kernel, compile, orders
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs
from autotune.language.extents import infer_problem


def case(about, expr, formats=None, knobs="", dynamic=False, **arguments):
    return pytest.param(Kernel(expr, formats, **arguments), knobs, dynamic, id=about)


CASES = [
    *(
        case(
            f"a sparse output is read as the {type} that it is stored as",
            "Y[i,k] = A[i,k] * 1001; z[i] = Y[i,k]",
            {"A": "csr", "Y": "csr"},
            dtype=dtype,
            types={"Y": type},
            outputs=["Y", "z"],
        )
        for dtype, type in [("i32", "bool"), ("i32", "i8"), ("f32", "bf16"), ("c64", "f16")]
    ),
    case(
        "a tile over a reduction that its value does not depend on",
        "y[i] = sum[j](x[i] * x[i])",
        knobs="tile=j:32 vector_bits=256",
        sizes={"i": 9, "j": 9},
    ),
    case(
        "terms whose loops are split differently",
        "Y[j,i] = A[i] + x[j]",
        {"A": "dcsr"},
        views={"A": [{"reshape": {"from": [2, 3], "to": [6]}}]},
    ),
    case(
        "only the outer guard leaves points out",
        "y[i] = min[k]((abs(x[k]) if A[i,k]) if k < 4)",
        {"A": "csr"},
    ),
    case(
        "blocks of one, with their loop outside the blocks'",
        "y[i] = A[i,k] * x[k]",
        {"A": "(a, b) -> (a : dense, b floordiv 1 : compressed, b mod 1 : dense)"},
        dynamic=True,
    ),
    case(
        "a sparse result that is narrowed to real numbers",
        "C[i,k] = A[i,k] * 2j + A[k,i]",
        {"A": "csr", "C": "csr"},
        dtype="c128",
        types={"C": "f32"},
    ),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("kernel", "knobs", "dynamic"), CASES)
def test_it_matches_plain_loops(kernel, knobs, dynamic):
    problem, random, operands = infer_problem(kernel, {}, fallback=5), np.random.default_rng(0), {}
    for name in kernel.inputs:
        values = np.asarray(random.integers(-3, 4, problem.shapes[name])).astype(kernel.type_of(name).numpy)
        holed = values * (random.random(values.shape) < 0.5)
        operands[name] = sparse.coo_array(holed) if name in kernel.formats else values
    wanted, tried = BruteForce(problem, operands).outputs, 0
    problem = problem.with_dynamic(dynamic)
    for candidate in orders(kernel, convert=True):
        with suppress(IllegalKnob):
            executable = compile_checked(problem, candidate, Knobs.parse(knobs))
            for result, output in zip(results_of(executable, problem, operands), wanted, strict=True):
                np.testing.assert_array_equal(dense(result), output.values, str(candidate))
            tried += 1
    assert tried


def test_a_temporary_leaves_an_empty_row_undivided():
    kernel = Kernel("z[i] = A[i,k]; y[i] = A[i,k] * x[k] / z[i]", {"A": "csr"})
    operands = {"A": sparse.csr_array([[1.0, 3], [0, 0]]), "x": np.array([4.0, 8])}
    problem = infer_problem(kernel, {"A": (2, 2), "x": (2,)})
    for candidate in orders(kernel, convert=True):
        executable = compile_checked(problem, candidate, Knobs.parse("temporary=1:2"))
        np.testing.assert_array_equal(results_of(executable, problem, operands)[0], [7, 0])


def test_all_readers_of_an_unsorted_intermediate_see_the_same_sums():
    A, B = (sparse.random_array((60, 60), density=0.4, format="csr", rng=seed) for seed in (0, 1))
    kernel = Kernel("T[i,j] = A[k,i] * B[k,j]; Z[i,j] = T[i,j] if T[i,j] == max[k](T[i,k])", {"Z": "csr"})
    largest = compile(kernel, {"A": A, "B": B}, "T.k,T.i,T.j,Z.j,Z.i,Z.k").bind(B=B)
    for scale in (1, 3):
        np.testing.assert_allclose(largest(A=scale * A).sum(1), scale * (A.T @ B).toarray().max(1))
