"""Statements that read their own output: their orders, knobs and errors, and the check of their results."""

import numpy as np
import pytest
from cases.recurrences import CASES
from running import compile_checked, dense, results_of
from scipy import sparse
from scipy.signal import lfilter
from scipy.sparse.linalg import spsolve_triangular

import autotune
from autotune import Kernel, KernelError, load_kernel
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs
from autotune.measure.reference.statements import expected_result
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import problem_for


def as_operands(kernel, arrays):
    return {name: sparse.csr_array(x) if name in kernel.formats else x for name, x in arrays.items()}


def grid(side):
    line, same = (
        sparse.diags_array([-1.0, 2.2, -0.9], offsets=[-1, 0, 1], shape=(side, side)),
        sparse.eye(side),
    )
    matrix = sparse.csr_array(sparse.kron(line, same) + sparse.kron(same, line))
    matrix.data *= 1 + np.random.default_rng(0).random(matrix.nnz) / 20
    return matrix


def with_knobs(kernel, operands, order, knobs):
    problem = problem_for(kernel, operands)
    executable = compile_checked(problem, candidate_for(kernel, order), Knobs.parse(knobs), tiny_caches=True)
    return results_of(executable, problem, operands)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_every_order_of_a_case_and_its_predicted_schedule(case):
    _, arguments, arrays, expected = case
    kernel = Kernel(**arguments)
    operands = as_operands(kernel, arrays)
    results = [with_knobs(kernel, operands, own.order, "") for own in autotune.orders(kernel, convert=True)]
    assert len(results) > 1
    results.append(autotune.compile(kernel, operands).bind(**operands)())
    results.append(autotune.evaluate(arguments["expr"], outputs=arguments.get("outputs"), **operands))
    for found in results:
        found = found if isinstance(found, tuple) else (found,)
        np.testing.assert_allclose(list(map(dense, found)), expected, 1e-12, 1e-12)


@pytest.mark.parametrize(
    ("expr", "orders"),
    [
        ("y[i] = b[i] + y[i+1]", ["i"]),
        ("Y[i,j] = D[i,j] + Y[i-1,j+1] + Y[i,j-1]", ["ij"]),
        ("Y[i,j] = D[i,j] + Y[i-1,j+1]", ["ij", "ji"]),
        ("y[i] = b[i] + sum[k](D[i,k] * y[k] if k < i)", ["ik", "ki"]),
    ],
)
def test_only_the_orders_that_keep_the_dependences_are_admissible(expr, orders):
    assert sorted("".join(own.order) for own in autotune.orders(Kernel(expr), convert=True)) == orders


def test_an_order_that_breaks_a_dependence_is_refused_with_the_read():
    kernel = Kernel("Y[i,j] = D[i,j] + Y[i-1,j+1] + Y[i,j-1]")
    with pytest.raises(KernelError, match=r"Y\[i,j-1\] would be read before it is final"):
        autotune.compile(kernel, {"D": np.ones((3, 3))}, "j,i")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("y[i] = b[i] + D[i,k] * y[k]", r"y\[k\] reads the statement's own output.* y\[k\] if k < i"),
        ("y[i] = b[i] + sum[k](D[i,k] * y[k] if k <= i)", r"y\[k\] if k < i"),
        ("y[i] = y[i-1] + sum[k](D[i,k] * y[k] if k > i)", r"y\[i-1\] reads .* No comparison"),
        ("y[i] = b[i] + y[i+1] + y[i-1]", r"y\[i-1\] reads .* No comparison"),
        ("y[i] = b[i] + y[i]", "the very element"),
        ("y[i] = b[i] + argmax[k](y[k] if k < i)", "ranks y"),
    ],
)
def test_a_statement_that_cannot_be_ordered_names_the_read(expr, message):
    operands = {name: np.ones((3,) * rank) for name, rank in (("b", 1), ("D", 2)) if f"{name}[" in expr}
    with pytest.raises(KernelError, match=message):
        autotune.evaluate(expr, **operands)


@pytest.mark.parametrize(
    "knobs",
    [
        "triangles reciprocal narrow accumulators=4",
        "triangles wavefronts=window(1)",
        "triangles wavefronts=window(8) tile=i.sweep:8 reciprocal stream=512",
        "triangles wavefronts=window(4) jam=i.sweep:4",
        "triangles wavefronts=whole(4) tile=i.sweep:4 threads=3",
    ],
)
@pytest.mark.parametrize("name", ["trsv", "trsv-t"])
def test_knobs_on_a_solve_of_several_windows(name, knobs):
    # The second half depends only on the first, so its rows are one wavefront for the threads to share.
    A = sparse.block_array([[grid(100), None], [grid(100) / 4, sparse.eye(10_000)]], format="csr")
    b, lower = np.cos(np.arange(20_000)), sparse.tril(A, format="csr")
    expected = spsolve_triangular(lower if name == "trsv" else lower.T, b, lower=name == "trsv")
    (found,) = with_knobs(load_kernel(name), {"A": A, "b": b}, "i,k", knobs)
    np.testing.assert_allclose(found, expected, 1e-11, 1e-11)


@pytest.mark.parametrize("knobs", ["threads=2", "tile=i.sweep:4", "jam=i.sweep:2"])
def test_a_knob_that_would_break_a_dependence_is_refused_or_keeps_it(knobs):
    A, b = grid(70), np.cos(np.arange(4900))
    try:
        (found,) = with_knobs(load_kernel("trsv"), {"A": A, "b": b}, "i,k", knobs)
    except IllegalKnob as refusal:
        assert knobs.partition("=")[0] in str(refusal)
    else:
        np.testing.assert_allclose(found, spsolve_triangular(sparse.tril(A, format="csr"), b), 1e-11, 1e-11)


@pytest.mark.parametrize("diagonal", [1e-310, 1e308, 0.0, np.inf])
def test_a_diagonal_whose_reciprocal_would_not_do_is_divided_by(diagonal):
    A, b = grid(100), np.ones(10_000)
    call = autotune.compile(load_kernel("trsv"), {"A": A, "b": b}).bind(A=A)
    A[0, 0] = b[0] = diagonal
    call.update(A=A)
    with np.errstate(invalid="ignore"):
        expected = b[0] / A[0, 0]
    for own in (call, autotune.compile(load_kernel("trsv"), {"A": A, "b": b}).bind(A=A)):
        np.testing.assert_equal(own(b=b)[0], expected)


@pytest.mark.parametrize("expr", ["y[i] = b[i] / A[i,i]", "y[i] = floor(b[i] / A[i,i]) + 0 * y[i-1]"])
def test_any_other_quotient_by_a_diagonal_is_exact(expr):
    operands = {"A": grid(100), "b": np.full(10_000, 49.0)}
    operands["A"].setdiag(49)
    assert (autotune.compile(Kernel(expr), operands).bind(**operands)() == 1).all()


def test_an_infinite_entry_of_a_factor_leaves_alone_the_rows_that_do_not_meet_it():
    A = sparse.csr_array([[1, 0, 0], [np.inf, 1, 0], [0, 2, 1.0]])
    expr = "F[i,j] = (A[i,j] - sum[k](F[i,k] * F[j,k] if k < j and k < i - 1)) if A[i,j] and j <= i"
    kernel = Kernel(expr, {"A": "csr", "F": "csr"})
    for candidate in autotune.orders(kernel, convert=True):
        np.testing.assert_array_equal(dense(autotune.compile(kernel, {"A": A}, candidate)(A=A)), A.toarray())


def test_a_sweep_that_visits_absent_entries_finishes_the_diagonal_only_once():
    expr = "F[i,j] = (A[i,j] - max(0, max[k](F[i,k] * F[j,k] if k > j))) if A[i,j] and j >= i"
    kernel, A = Kernel(expr, {"A": "csr", "F": "csr"}), sparse.csr_array([[1, 0, 0], [0, 9, 2], [0, 0, 1.0]])
    for candidate in autotune.orders(kernel, convert=True):
        found = autotune.compile(kernel, {"A": A}, candidate)(A=A)
        assert found.toarray().tolist() == [[1, 0, 0], [0, 5, 2], [0, 0, 1]]


def test_the_check_allows_for_growing_errors_and_still_catches_a_wrong_element():
    A, b = grid(30), np.cos(np.arange(900))
    operands, lower = {"A": A.astype("f4"), "b": b.astype("f4")}, sparse.tril(A.astype("f4"), format="csr")
    reference = expected_result(problem_for(load_kernel("trsv").replace(dtype="f32"), operands), operands)
    y = spsolve_triangular(lower, operands["b"])
    assert reference.unchecked == 0 and not reference.fault((y,))
    y[-1] *= 1.01
    assert reference.fault((y,))


def test_a_search_keeps_the_result():
    A, b = grid(60), np.ones(3600)
    tuned = autotune.tune(load_kernel("trsv"), {"A": A, "b": b}, budget=0.7)
    np.testing.assert_allclose(tuned(A=A, b=b), spsolve_triangular(sparse.tril(A, format="csr"), b), 1e-11)


def test_a_guarded_convolution_is_told_to_pad_its_input_and_then_works():
    b, h = np.arange(1.0, 6), np.linspace(0.1, 0.5, 5)
    for weights in "hb":
        operands = {"b": b} | {weights: h}
        with pytest.raises(autotune.Error, match=rf"{weights}\[i-k\].*pad it"):
            autotune.evaluate(f"y[i] = b[i] + sum[k](y[k] * {weights}[i-k] if k < i)", **operands)
    y = autotune.evaluate("y[i] = b[i] + sum[k](y[k] * h[i-k+4] if k < i)", b=b, h=np.pad(h, (4, 0)))
    np.testing.assert_allclose(y, lfilter([1], [1, *-h[1:]], b))
