"""Arithmetic in which the grouping decides more than the last digits, against NumPy."""

import numpy as np
import pytest
from drawing_matrices import pick
from scipy import sparse

import autotune

SHAPES = {"i,j": (9, 20), "i": (9, 1), "j": (1, 20), "": (1, 1)}


def draw_arithmetic(random, symbols, dtype, exponents, subscripts, may_be_sparse=False):
    """A right side with parentheses anywhere, its operands, and what Python makes of it with NumPy."""
    operands, arrays = {}, {}

    def operand():
        name, own = f"x{len(operands)}", pick(random, *subscripts) if operands else "i,j"
        shape = SHAPES[own]
        values = random.choice([-3, -1, 1, 3], shape) * 2.0 ** random.choice(exponents, shape)
        is_sparse = may_be_sparse and own == "i,j" and operands and random.random() < 0.5
        arrays[name] = values = (values * (random.random(shape) < 0.6 if is_sparse else 1)).astype(dtype)
        squeezed = values.reshape([extent for extent in shape if extent > 1])
        operands[name] = sparse.csr_array(values) if is_sparse else squeezed
        return f"{name}[{own}]", name

    def part(leaves):
        if leaves == 1:
            return operand()
        split, symbol = random.integers(1, leaves), pick(random, *symbols)
        form = pick(random, f"{{}} {symbol} {{}}", f"({{}} {symbol} {{}})")
        return tuple(form.format(*sides) for sides in zip(part(split), part(leaves - split)))

    text, python = part(random.integers(3, 7))
    with np.errstate(all="ignore"):
        return text, operands, eval(python, arrays)


@pytest.mark.parametrize("seed", range(24))
def test_terms_are_added_as_they_are_written(seed):
    random = np.random.default_rng(seed)
    dtype = pick(random, "f8", "f4")
    text, operands, right = draw_arithmetic(random, "+-", dtype, [-60, 0, 60], SHAPES, may_be_sparse=True)
    np.testing.assert_array_equal(autotune.evaluate(f"y[i,j] = {text}", **operands), right, text)
    np.testing.assert_array_equal(autotune.evaluate(f"y[i,j] = abs({text})", **operands), abs(right), text)
    target = np.ones_like(right)
    autotune.evaluate(f"y[i,j] += {text}", y=target, **operands)
    np.testing.assert_array_equal(target, 1 + right, text)


@pytest.mark.parametrize("seed", range(24))
def test_factors_overflow_only_where_they_do_in_numpy(seed):
    random = np.random.default_rng(seed)
    # Only in half precision do factors that change in different loops keep their order.
    dtype, exponents, subscripts = pick(random, ("f2", [-9, 0, 9], SHAPES), ("f4", [-70, 0, 70], ["i,j"]))
    text, operands, right = draw_arithmetic(random, "*/", dtype, exponents, subscripts)
    np.testing.assert_array_equal(autotune.evaluate(f"y[i,j] = {text}", **operands), right, text)


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("expr", "meaning"),
    [
        ("s[] = sum[i,k](B[i,k] - A[i,k])", lambda a, b: (b - a).sum()),
        ("s[i] = 2 * sum[k](B[i,k] - A[i,k])", lambda a, b: 2 * (b - a).sum(axis=1)),
        ("s[k] = sum[i](B[i,k] - A[i,k] * c[])", lambda a, b: (b - a).sum(axis=0)),
        ("s[i] = sum[k](B[i,k] - 10000 + 0 * A[i,k])", lambda _, b: (b - 10000).sum(axis=1)),
    ],
)
def test_a_sum_of_differences_is_no_difference_of_sums(expr, meaning, stored):
    a = np.full((300, 500), 1e4, "f4")
    b = a + np.float32(2**-10)
    operands = {"A": stored(a), "B": stored(b)} | ({"c": 1.0} if "c[]" in expr else {})
    np.testing.assert_allclose(autotune.evaluate(expr, **operands), meaning(a, b), rtol=1e-5)


@pytest.mark.parametrize("form", ["abs({})", "({}) ** 2", "({}) * c[i]"])
def test_parentheses_are_kept_within_a_term_that_is_summed(form):
    a, c = np.full(4, 1e16), np.ones(4)
    assert autotune.evaluate(f"t[] = {form.format('c[i] + (b[i] - a[i])')}", a=a, b=a, c=c) == 4


def test_a_band_beside_a_sparse_term_still_bounds_its_loop():
    a, x = sparse.eye_array(10**6, format="csr"), np.ones(10**6)
    y = autotune.evaluate("y[i] = sum[j](A[i,j] + (x[j] if i <= j <= i + 2))", A=a, x=x)
    np.testing.assert_array_equal(y, 1 + np.minimum(3, np.arange(10**6, 0, -1)))


def test_the_sum_of_a_sparse_matrix_less_a_mean_costs_its_entries():
    a = sparse.eye_array(10**6, format="csr")
    total = autotune.evaluate("s[] = sum[i,k](A[i,k] - m[])", A=a, m=0.5)
    assert total == 10**6 - 0.5 * 10**12


@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_long_sum_in_single_precision_is_as_close_as_numpys(dtype, threads):
    x = np.full(2_000_000, 0.1, dtype)
    a = sparse.diags_array(x, format="csr")
    for total in (
        autotune.einsum("i->", x, threads=threads),
        autotune.einsum("ik->", a, threads=threads),
        autotune.einsum("ik->", x.reshape(-1, 2), threads=threads),
        autotune.evaluate("s[] = sum[i](x[i])", x=x, threads=threads),
        autotune.evaluate("s[] = abs(sum[i](x[i]))", x=x, threads=threads),
    ):
        np.testing.assert_allclose(total, x.sum(), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "arithmetic"),
    [
        ("f4", "x * (6.6e-34**2 / 9.1e-31)"),
        ("f4", "x * (c / e)"),
        ("f4", "c * 1e45 * x"),
        ("c8", "x * (c / e * 2j)"),
        ("f2", "x * (1 / 100000)"),
        ("f2", "x + (70000 - 69999)"),
        ("f2", "300 / x * x"),
        ("u1", "x + (300 - 100)"),
        ("i4", "x * (2**31 - 1)"),
        ("i4", "x + (-2**31 + 1)"),
    ],
)
def test_python_numbers_meet_each_other_as_in_python(dtype, arithmetic):
    given = {"x": np.array([1, 250], dtype), "c": 1e-50, "e": 1e-51}
    used = {name: value for name, value in given.items() if name in arithmetic.replace("(", " ").split()}
    used |= {"e": given["e"]} if "/ e" in arithmetic else {}
    text = arithmetic.replace("x", "x[i]").replace("c", "c[]").replace("/ e", "/ e[]")
    found, right = autotune.evaluate(f"y[i] = {text}", **used), eval(arithmetic, given)
    assert found.dtype == right.dtype
    np.testing.assert_allclose(found, right, rtol=1e-6)


@pytest.mark.parametrize("text", ["min(x[i], 2**40)", "x[i] * 10**10", "100000 * 100000 * x[i]"])
def test_a_whole_number_that_the_type_lacks_is_refused_however_it_is_written(text):
    with pytest.raises(autotune.KernelError, match="is no value of the dtype i32"):
        autotune.evaluate(f"y[i] = {text}", x=np.array([5, 7], "i4"))


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("c[i] + (b[i] - a[i])", "c[i] + (b[i] - a[i])"),
        ("(c[i] + b[i]) - (a[i] * b[i])", "c[i] + b[i] - a[i] * b[i]"),
        ("c[i] * (b[i] * (a[i] * 2))", "c[i] * (b[i] * (a[i] * 2))"),
        ("c[i] + (A[i,k] - b[i])", "c[i] + A[i,k] - b[i]"),
        ("A[i,k] * (b[i] * (a[i] * c[i]))", "A[i,k] * b[i] * a[i] * c[i]"),
    ],
)
def test_a_kernel_prints_the_parentheses_that_it_honours(written, kept):
    assert autotune.Kernel(f"y[i] = {written}").expr == f"y[i] = {kept}"
