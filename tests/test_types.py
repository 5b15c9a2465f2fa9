"""The types of programs, conditions, literals, identities and duplicates."""

import pickle

import numpy as np
import pytest
from running import compile_checked, results_of, run_checked
from scipy import sparse

import autotune
from autotune import DataError, Kernel, KernelError, evaluate
from autotune.compiler.schedule import Knobs
from autotune.measure.reference.statements import expected_result
from autotune.ordering.admissible import candidate_for
from autotune.ordering.candidates import pool
from autotune.storage.operands import problem_for

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse")
RNG = np.random.default_rng(0)
GRAPH = sparse.csr_array(RNG.random((9, 9)) * (RNG.random((9, 9)) < 0.4) * (np.arange(9) != 4)[:, None])
EDGES = GRAPH.toarray() != 0


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    import autotune.torch  # noqa: F401

    return module


def assert_same(found, expected, rtol=0):
    found = found.toarray() if sparse.issparse(found) else found
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol) if rtol else np.testing.assert_array_equal(
        found, expected
    )


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_counts_and_indices_do_not_wrap(dtype):
    A = sparse.csr_array(np.ones((1, 300), dtype))
    program = "a[i] = sum[k](1 if A[i,k]); b[i] = A[i,k]; c[i] = max[k](k if A[i,k]); d[i] = A[i,k] > 0"
    for found, expected in zip(evaluate(program, A=A), (300, 300, 299, 300), strict=True):
        assert_same(found, np.array([expected]))


def test_only_a_sum_of_products_of_bool_operands_is_or():
    A, x = sparse.csr_array(EDGES), np.ones(9, bool)
    program = "a[i] = A[i,k] * x[k] + x[i]; b[i] = x[k] if A[i,k]; c[i] = A[i,k] * (x[k] > 0)"
    either, *counts = evaluate(program, A=A, x=x)
    assert_same(either, EDGES @ x + x)
    for found in counts:
        assert_same(found, EDGES.sum(1))


def test_literals_and_indices():
    x, w = np.array([1, 3], "i4"), np.array([1, 3], "f4")
    program = """
        a[i] = 1e9 * x[i]; b[i] = 2.0 * x[i]; c[i] = 2 * x[i] - 0; d[i] = i * x[i]
        e[i] = i * w[i]; f[i] = 0.5 * w[i]; g[i] = 2j * w[i]; h[i] = x[i] ** -1
    """
    index = np.arange(2)
    expected = 1e9 * x, 2.0 * x, 2 * x, index * x, index.astype("f4") * w, 0.5 * w, 2j * w, 1 / x
    for pair in zip(evaluate(program, x=x, w=w), expected, strict=True):
        assert_same(*pair)


def test_narrow_arithmetic_wraps_at_each_step():
    x = np.array([0, 1, 200], "u1")
    found = evaluate("a[i] = max(x[i] + 100, 150); b[i] = x[i] - 1 > 250; c[i] = x[i] + 100 < 300", x=x)
    for pair in zip(found, (np.maximum(x + 100, 150), x - 1 > 250, x + 100 < 300), strict=True):
        assert_same(*pair)
    assert_same(evaluate("C[i,j] = max(A[i,j] - 1, 0)", A=sparse.csr_array(x[None])), x[None] - 1)
    half = np.array([300, 0.1], "f2")
    assert_same(evaluate("y[i] = x[i] * x[i] / x[i]", x=half), half * half / half)


def test_integers_compare_exactly():
    x, y = np.array([2**63 - 1, -1, 2**53 + 1, 5]), np.array([2**63, 2**64 - 1, 2**53, 5], "u8")
    program = "a[i] = x[i] < y[i]; b[i] = x[i] == y[i]; c[i] = y[i] > -1; d[i] = z[i] < n[]"
    found = evaluate(program, x=x, y=y, z=y.astype("u1"), n=300)
    for pair in zip(found, (x < y, x == y, y > -1, y.astype("u1") < 300), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize(
    ("expr", "operands", "error", "message"),
    [
        ("y[i] = x[i] + 300", {"x": np.ones(2, "u1")}, KernelError, "300 is no value of the dtype u8"),
        ("y[i] = max(x[i], -1)", {"x": np.ones(2, "u1")}, KernelError, "-1 is no value of the dtype u8"),
        ("y[i] = x[i] + n[]", {"x": np.ones(2, "u1"), "n": 300}, DataError, "past the range of u8"),
        ("y[i] = x[i] < 1", {"x": np.ones(2, complex)}, KernelError, '"<" is not defined'),
        (
            "y[i] += 0.5 * x[i]",
            {"x": np.ones(2, "i4"), "y": np.ones(2, "i4")},
            DataError,
            "cannot hold a sum",
        ),
        ("y[i] = x[i] + z[i]", {"x": np.ones(2)}, DataError, "The operand z is missing"),
    ],
)
def test_what_has_no_right_answer_is_refused(expr, operands, error, message):
    with pytest.raises(error, match=message):
        evaluate(expr, **operands)


@pytest.mark.skipif(np.dtype(np.longdouble) == float, reason="It is a double here.")
def test_a_long_double_is_refused_unless_a_dtype_is_stated():
    x = np.ones(2, np.longdouble)
    with pytest.raises(DataError, match="x: Kernels have no type for float"):
        evaluate("y[i] = 2 * x[i]", x=x)
    assert_same(evaluate("y[i] = 2 * x[i]", x=x, dtype=float), np.full(2, 2.0))


def test_a_condition_has_its_own_type_and_no_say():
    x, w, z = np.array([1, 2, 3], "i1"), np.array([0.25, 0, 0.75]), np.array([1j, 0, 2])
    ids, f = 2**60 + np.arange(3), np.array([0.1, 0.2, 0.3], "f4")
    program = """
        a[i] = x[i] if w[i]; b[i] = x[i] if w[i] > 0.5; c[i] = x[i] if z[i]; d[i] = z[i] if w[i] < 0.5
        e[i] = f[i] if ids[i] == n[]; g[i] = w[i] if f[i] == 0.1; h[i] = x[i] * (abs(z[i]) > 1)
    """
    found = evaluate(program, x=x, w=w, z=z, ids=ids, f=f, n=2**60 + 1)
    masks = w != 0, w > 0.5, z != 0, w < 0.5, ids == 2**60 + 1, f == 0.1, abs(z) > 1
    for result, values, mask in zip(found, (x, x, x, z, f, w, x), masks, strict=True):
        assert_same(result, values * mask)


def test_a_sparse_condition_of_any_type_lists_its_entries():
    x = np.arange(9, dtype="f4")
    assert_same(evaluate("y[i] = x[k] if A[i,k]", A=GRAPH * 1e-60j, x=x), EDGES @ x)


def test_the_parts_of_a_complex_number_are_real():
    z = np.array([3 + 4j, -1j, -2], "c8")
    program = "a[] = max[i](abs(z[i])); b[i] = z[i] / max[k](abs(z[k])); c[i] = relu(real(z[i])) * z[i]"
    expected = abs(z).max(), z / abs(z).max(), np.maximum(z.real, 0) * z
    for pair in zip(evaluate(program, z=z), expected, strict=True):
        assert_same(*pair, rtol=1e-6)


def test_deeply_nested_parts_are_typed_at_once():
    assert_same(evaluate(f"y[i] = {'abs(1j * ' * 25}z[i]{')' * 25}", z=np.array([3 + 4j])), np.array([5.0]))


def test_a_sparse_result_is_not_rounded_to_a_half_that_scipy_lacks():
    A = sparse.csr_array(np.array([[0, 3], [200, 0]], "u1"))
    assert_same(evaluate("C[i,j] = log(1 + A[i,j])", A=A), np.log1p(A.toarray().astype("f4")), 1e-6)


def test_a_stated_dtype_overrides_and_einsum_keeps_numpys_types():
    A, x = sparse.csr_array(np.full((2, 3), 100, "u1")), np.full(3, 2, "u1")
    assert_same(evaluate("y[i] = A[i,k] * x[k]", A=A, x=x), np.full(2, 600))
    assert_same(evaluate("y[i] = A[i,k] * x[k]", A=A, x=x, dtype="u1"), A @ x)
    assert_same(evaluate("y[i] = x[i] > 1", x=x, dtype="f32"), np.ones(3, "f4"))
    assert_same(evaluate("y[i] = min(x[i] * 200, 150)", x=x, dtype="u8"), np.minimum(x * 200, 150))
    assert_same(evaluate("y[] = x[i]", x=np.ones(5000), dtype="f16"), np.float16(5000))
    for dtype in ("u1", "u2", "u8"):
        B, big = A.astype(dtype), np.full(3, np.iinfo(dtype).max, dtype)
        assert_same(autotune.einsum("ik,k", B, big), np.einsum("ik,k", B.toarray(), big))
        assert_same(autotune.operator(B) @ big, B @ big)
        assert_same(autotune.accelerate(B) @ big, B @ big)
    assert_same(autotune.operator(A) @ A.T, (A @ A.T).toarray())


def test_a_target_keeps_its_type():
    y, A = np.ones(9, "i4"), sparse.csr_array(EDGES.astype("i4"))
    assert evaluate("y[i] += A[i,k]", y=y, A=A) is y
    assert_same(y, (1 + EDGES.sum(1)).astype("i4"))


# Programs of several types

MIXED = """
    n[i] = sum[k](1 if A[i,k])
    m[i] = max[k](k if f64(A[i,k] > 0.5))
    s[i] = f64(sum[k](A[i,k] * A[i,k]) / n[i]) if n[i]
    y[i,j] = (X[i,j] * s[i] + u8(max(b[j] - 1, 7))) if i64(m[i] > 3)
"""


def mixed():
    types = {"A": "f64", "b": "u8"}
    kernel = Kernel(MIXED, {"A": "csr"}, dtype="f32", dtypes={"n": "i64", "m": "i16"}, types=types)
    X, b, dense = RNG.random((9, 20), "f4"), np.arange(20, dtype="u1"), GRAPH.toarray()
    last = np.where(dense > 0.5, np.arange(9), -1).max(1)
    s = np.nan_to_num((dense**2).sum(1) / EDGES.sum(1)).astype("f4")
    return kernel, {"A": GRAPH, "X": X, "b": b}, (X * s[:, None] + np.maximum(b - 1, 7)) * (last > 3)[:, None]


def test_a_program_of_several_types_is_right_in_every_order_and_to_the_reference():
    kernel, operands, expected = mixed()
    problem = problem_for(kernel, operands)
    for candidate in pool(kernel, convert=True).candidates[:6]:
        assert_same(*results_of(compile_checked(problem, candidate), problem, operands), expected, 1e-6)
    reference = expected_result(problem, operands)
    assert not reference.fault((expected,)) and reference.fault((expected + 1,))


def test_statements_of_different_types_are_fused_and_kept():
    kernel, operands, expected = mixed()
    compiled = pickle.loads(pickle.dumps(autotune.compile(kernel, operands, kernel.loops)))
    assert compiled.loops().count("# compute") == 1
    assert_same(compiled(**operands), expected, 1e-6)
    assert Kernel(**kernel.to_dict()) == kernel != kernel.replace(dtypes={"n": "i64"})


# Identities


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16"])
def test_the_identity_has_the_result_type(dtype):
    A, limits = sparse.csr_array(np.array([[0, 0], [3, 4]], dtype)), np.iinfo(dtype)
    low, high = evaluate("a[i] = min[k](A[i,k] if A[i,k]); b[i] = max[k](A[i,k] if A[i,k])", A=A)
    assert_same(low, np.array([limits.max, 3], dtype))
    assert_same(high, np.array([limits.min, 4], dtype))


@pytest.mark.parametrize(
    ("dtype", "stored", "least", "greatest"),
    [
        ("i32", "i16", -(2**15), 2**15 - 1),
        ("f32", "i64", -(2**63), 2**63 - 1),
        ("i32", "f32", -np.inf, np.inf),
    ],
)
def test_the_identity_is_that_of_the_type_in_memory(dtype, stored, least, greatest):
    program = "a[i] = min[k](A[i,k] if A[i,k]); b[i] = max[k](-A[i,k] if A[i,k]) if i < 2"
    kernel = Kernel(program, {"A": "csr"}, dtype=dtype, types={"a": stored, "b": stored})
    operands = {"A": sparse.csr_array(np.array([[0, 0], [3, 2**16 + 1], [0, 0]]))}
    found = autotune.compile(kernel, operands)(**operands)
    assert [each.tolist() for each in found] == [[greatest, 3, greatest], [least, -3, 0]]
    assert not expected_result(problem_for(kernel, operands), operands).fault(found)


# Duplicates


def repeated(values, dtype, format):
    """Each value is an entry at [0, 1]."""
    values, ones = np.array(values, dtype), np.ones(len(values), int)
    if format == "coo":
        return sparse.coo_array((values, (0 * ones, ones)), shape=(1, 2))
    return sparse.csr_array((values, ones, [0, len(values)]), shape=(1, 2))


@pytest.mark.parametrize(
    ("values", "dtype", "format"),
    [([200, 100], "u1", "coo"), ([1, 1, 1], "?", "csr"), ([2**24, 1], "f4", "csr")],
)
def test_duplicates_add_up_in_the_arithmetic(values, dtype, format):
    A, x, total = repeated(values, dtype, format), np.ones(2), sum(values)
    op = autotune.operator(A)
    assert op @ x == autotune.einsum("ij,j", A, x) == total
    assert_same(op @ x.astype(dtype), A @ x.astype(dtype))
    assert evaluate("y[i] = max[k](A[i,k] * x[k])", A=A, x=x) == total
    for stored in ("csr", "dense"):
        kernel = Kernel("y[i] = A[i,k] * x[k]", {"A": stored}, types={"A": np.dtype(dtype)})
        compiled = autotune.compile(kernel, {"A": A, "x": x})
        bound = compiled.bind(A=A)
        assert compiled(A=A, x=x) == bound(x=x) == pickle.loads(pickle.dumps(bound))(x=x) == total
        bound.update(A=A.data * (np.arange(A.nnz) > 0))
        assert bound(x=x) == total - values[0]


def test_new_duplicates_that_the_bound_type_cannot_hold_are_refused():
    op = autotune.operator(repeated([1], "u1", "csr"))
    op.update(repeated([20, 10], "u1", "coo"))
    assert op @ np.ones(2) == 30
    with pytest.raises(DataError, match="300, which is past the range of u8"):
        op.update(repeated([200, 100], "u1", "coo"))


@pytest.mark.parametrize(("values", "dtype"), [([1, 1, 1], "?"), ([100, 100], "i1")])
def test_a_scattered_row_keeps_the_values_that_its_readers_need(values, dtype):
    formats = {"A": "(a, b) -> (a : dense, b : compressed(nonunique))", "B": "csr"}
    types = {"A": np.dtype(dtype), "B": "i64"}
    kernel = Kernel("y[i,j] = i64(A[i,k] * B[j,k] > 2)", formats, dtype="bool", types=types)
    operands = {"A": repeated(values, dtype, "coo"), "B": sparse.csr_array([[0, 1], [1, 0]])}
    candidate, knobs = candidate_for(kernel, "i,j,k"), Knobs.parse("scatter=0")
    assert run_checked(kernel, operands, candidate, knobs).tolist() == [[True, False]]


def test_repeated_half_precision_edges(torch):
    A = autotune.torch.Sparse("coo", (1, 1), torch.zeros(2, 600).long(), torch.ones(600).bfloat16())
    product = autotune.torch.function("C[i,j] = A[i,k] * B[k,j]")
    assert (
        product(A=A, B=torch.ones(1, 1)).item() == product(A=A, B=torch.ones(1, 1).bfloat16()).item() == 600
    )


# PyTorch


def test_scalars_and_numbers_yield_as_in_pytorch(torch):
    scaled = autotune.torch.function("y[i] = a[] * x[i]")
    for x in (torch.ones(2, dtype=torch.int8), torch.ones(2)):
        for a in (2.5, torch.tensor(2.5).double(), torch.tensor(3)):
            torch.testing.assert_close(scaled(a=a, x=x), a * x)
    torch.set_default_dtype(torch.float64)
    try:
        assert scaled(a=2.5, x=torch.ones(2, dtype=torch.int8)).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_gradients_pass_through_statements_of_several_types(torch):
    program = """
        n[i] = sum[k](1 if A[i,k]); m[] = max[i](ids[i])
        h[i] = relu(x[i]) * x[i] if x[i] > 0.1 and ids[i] != m[]
        r[i] = max(abs(z[i]), 1); t[] = max[i](abs(z[i]) if ids[i] != m[])
        y[i] = sum[k](h[k] * z[k] if A[i,k]) / (n[i] + 1) + r[i] * w[i] * t[]
    """
    edges, ids = torch.from_numpy(EDGES), 2**60 + torch.arange(9)
    x = torch.tensor([0.1, -1, 2, 0.5, 3, 1, 0.05, 4, 5], requires_grad=True)
    w = torch.linspace(1, 2, 9, dtype=torch.float64, requires_grad=True)
    z = (torch.linspace(-1, 1.2, 9) * (1 + 1j)).requires_grad_()
    found = autotune.torch.function(program)(A=edges.to_sparse(), ids=ids, x=x, z=z, w=w)
    h = torch.where((x > 0.1) & (ids != ids.max()), x.relu() * x, 0)
    expected = edges.cfloat() @ (h * z) / (edges.sum(1) + 1) + z.abs().clamp(1) * w * z[:-1].abs().max()
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6)
    seed = torch.linspace(1, 2, 9).double() * (1 - 2j)
    gradients = (torch.autograd.grad(y, (x, z, w), seed) for y in (found, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)
