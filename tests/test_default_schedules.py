"""Calls whose predicted schedule once changed a value, each against SciPy."""

import numpy as np
import pytest
from running import compile_checked, results_of
from scipy import sparse

import autotune
from autotune.compiler.schedule import Knobs
from autotune.storage.operands import problem_for


def scattered(n, seed=0):
    return sparse.random_array((n, n), density=8 / n, format="csr", rng=seed)


def banded(n):
    return sparse.diags_array([1.0, 2, 3], offsets=[-1, 0, 1], shape=(n, n), format="csr")


def with_an_empty_row(n, row):
    a = sparse.csr_array(scattered(n).multiply((np.arange(n) != row)[:, None]))
    a.eliminate_zeros()
    return a


@pytest.mark.parametrize(
    ("expr", "meaning"),
    [
        ("y[i] = A[i,k] * x[k] + B[i,k] * x[k]", lambda a, b, x: a @ x + b @ x),
        ("y[i] = A[i,k] * x[k] + A[k,i] * x[k] + B[i,k]", lambda a, b, x: a @ x + x @ a + b.sum(axis=1)),
        ("p[i] = A[i,k] * x[k]; q[i] = B[i,k] * x[k]; y[i] = p[i] * q[i]", lambda a, b, x: a @ x * (b @ x)),
    ],
)
@pytest.mark.parametrize("plan", [autotune.compile, lambda *given: autotune.tune(*given, budget=0.1)])
def test_two_bound_matrices(expr, meaning, plan):
    a, b, x = scattered(200), scattered(200, seed=1), np.arange(200.0)
    call = plan(autotune.Kernel(expr), {"A": a, "B": b, "x": x}).bind(A=a, B=b)
    np.testing.assert_allclose(call(x=x), meaning(a, b, x))


@pytest.mark.parametrize("special", [np.inf, np.nan])
@pytest.mark.parametrize("width", [(), (16,)])
def test_an_absent_factor_stops_an_infinity_or_a_nan(special, width):
    a, d, x = with_an_empty_row(200, 5), np.ones(200), np.ones((200, *width))
    d[5] = special
    np.testing.assert_allclose(autotune.einsum("i,ik,k...->i...", d, a, x), a @ x)

    b = scattered(200, seed=1)
    right = b @ (a @ x)
    b.data[b.indices == 5] = special
    np.testing.assert_allclose(autotune.einsum("ij,jk,k...->i...", b, a, x), right)


@pytest.mark.parametrize("special", [1.0, np.inf])
@pytest.mark.parametrize(("n", "threads"), [(203, 1), (50_003, 2)])
def test_a_sum_in_place_is_added_once_whether_or_not_it_falls_back(special, n, threads):
    a, b, x, y = with_an_empty_row(n, 5), scattered(n, seed=1), np.ones(n), np.arange(float(n))
    once, twice = y + b @ (a @ x), y + 2 * (b @ (a @ x))
    b.data[b.indices == 5] = special
    operands = {"y": y, "B": b, "A": a, "x": x}
    autotune.evaluate("y[i] += B[i,j] * A[j,k] * x[k]", **operands)
    np.testing.assert_allclose(y, once)

    f = autotune.compile(autotune.Kernel("y[i] += B[i,j] * A[j,k] * x[k]"), operands, threads=threads)
    f.bind(**operands)()
    assert "y.before" in f.loops()
    np.testing.assert_allclose(y, twice)


@pytest.mark.parametrize("sign", ["=", "+="])
def test_a_product_falls_back_after_a_sparse_intermediate(sign):
    a, b, x = with_an_empty_row(200, 5), scattered(200, seed=1), np.ones(200)
    right = 2 * b @ (a @ x) + (sign == "+=")
    b.data[b.indices == 5] = np.inf
    operands = {"A": a, "B": b, "x": x} | ({"y": np.ones(200)} if sign == "+=" else {})
    program = f"N[i,j] = 2 * B[i,j]; y[i] {sign} N[i,j] * A[j,k] * x[k]"
    f = autotune.compile(autotune.Kernel(program, {"N": "csr"}, outputs=["N", "y"]), operands)
    doubled, y = f(**operands)
    assert "not.finite" in f.loops()
    np.testing.assert_array_equal(doubled.data, 2 * b.data)
    np.testing.assert_allclose(y, right)


@pytest.mark.parametrize(
    ("program", "meaning"),
    [
        ("t[j] = A[j,k] * x[k]; y[i] = B[i,j] * t[j]", lambda y: y),
        ("t[j] = A[j,k] * x[k]; u[i] = B[i,j] * t[j]; y[i] = 1 if u[i] > 1", lambda y: y > 1),
        ("t[j] = A[j,k] * x[k]; y[i] = 1 if sum[j](B[i,j] * t[j]) > 1", lambda y: y > 1),
        ("y[i] = tanh(sum[j,k](B[i,j] * A[j,k] * x[k]))", np.tanh),
    ],
)
def test_an_absent_element_of_an_intermediate_stops_an_infinity(program, meaning):
    a, b, x = with_an_empty_row(2000, 5), scattered(2000, seed=1), np.ones(2000)
    right = meaning(b @ (a @ x))
    b.data[b.indices == 5] = np.inf
    np.testing.assert_allclose(autotune.evaluate(program, A=a, B=b, x=x), right)


def test_a_scalar_in_place_is_put_back_for_the_fallback():
    a, d, x, total = with_an_empty_row(200, 5), np.ones(200), np.ones(200), np.array(3.0)
    d[5] = np.nan
    autotune.evaluate("s[] += d[i] * A[i,j] * B[j,k] * x[k]", s=total, d=d, A=a, B=banded(200), x=x)
    np.testing.assert_allclose(total, 3 + (a @ (banded(200) @ x)).sum())


def test_an_explicit_zero_stays_an_entry_past_the_switch():
    a, x = banded(100_000), np.ones(100_000)
    a.data[30], x[a.indices[30]] = 0, np.nan
    op = autotune.operator(a)
    assert {np.isnan(op @ x).sum() for _ in range(1200)} == {np.isnan(a @ x).sum()}
    assert "diagonals" in str(op.schedules)


def test_a_negative_zero_keeps_its_sign():
    a, x = banded(200_000), np.ones(200_000)
    a.data[5] = -0.0
    f = autotune.compile(autotune.Kernel("y[i] = min[k](x[k] / A[i,k] if A[i,k])"), {"A": a, "x": x})
    assert f.bind(A=a)(x=x)[2] == -np.inf


def test_a_normal_product_needs_no_check_for_an_empty_row():
    a, x = with_an_empty_row(200, 5), np.ones(200)
    a.data[0] = np.inf
    f = autotune.compile(autotune.load_kernel("ata-x"), {"A": a, "x": x})
    assert "temporary" in f.knobs and "flag" not in f.loops()
    np.testing.assert_allclose(f.bind(A=a)(x=x), a.T @ (a @ x))


def test_threads_that_divide_a_row_read_its_temporary_by_coordinate():
    a, x = scattered(36), np.random.default_rng(0).random((36, 40))
    kernel = autotune.Kernel(
        "S[m,k] = sum[z](X[k,z] * X[m,z]) if A[m,k]; Y[k,j] = S[m,k] * X[m,j]", {"A": "csr"}
    )
    problem, operands = problem_for(kernel, {"A": a, "X": x}), {"A": a, "X": x}
    for candidate in autotune.orders(kernel):
        code = compile_checked(problem, candidate, Knobs.parse("threads=2 store=S:row"), tiny_caches=True)
        np.testing.assert_allclose(results_of(code, problem, operands)[0], ((a != 0) * (x @ x.T)).T @ x)
