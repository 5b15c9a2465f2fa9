"""operator, against SciPy's own products and in its solvers."""

import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import autotune
from autotune.dropin import products
from autotune.runtime import payback

RANDOM = np.random.default_rng(0)
SIZE = 100


def values(*shape, dtype=float):
    real, imaginary = RANDOM.integers(-4, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def matrix(dtype=float, format="csr"):
    return sparse.coo_array(values(30, 20, dtype=dtype) * (RANDOM.random((30, 20)) < 0.3)).asformat(format)


def definite(dtype):
    """Hermitian, with eigenvalues that are apart."""
    a = sparse.random_array((SIZE, SIZE), density=0.05, rng=0, dtype=dtype)
    return sparse.csr_array((a + a.conj().T) / 4 + sparse.diags_array(np.linspace(4, 40, SIZE)))


def require_same(found, right):
    assert (found.dtype, found.shape) == (right.dtype, right.shape)
    np.testing.assert_array_equal(found, right)


@pytest.mark.parametrize(
    ("format", "of_matrix", "of_vectors"),
    [
        ("csr", "f8", "f8"),
        ("csc", "f8", "c16"),
        ("coo", "c16", "f8"),
        ("dia", "c8", "c8"),
        ("bsr", "i8", "f4"),
        ("csr", "u2", "u2"),
    ],
)
@pytest.mark.parametrize("switched", [False, True])
def test_every_product_is_scipys(monkeypatch, switched, format, of_matrix, of_vectors):
    monkeypatch.setattr(payback.Payback, "is_reached_by", lambda *_: switched)
    a = matrix(of_matrix, format)
    op = autotune.operator(a)
    assert isinstance(op, linalg.LinearOperator) and (op.shape, op.dtype) == (a.shape, a.dtype)
    for width in [(), (3,), *[(1,), (17,), (0,)] * (not switched or format == "csc")]:
        x, y = values(20, *width, dtype=of_vectors), np.asfortranarray(values(30, *width, dtype=of_vectors))
        require_same(op @ x, a @ x)
        require_same(op.T @ y, a.T @ y)
        require_same(op.H @ y, a.conj().T @ y)
        require_same(op.H.T @ x, a.conj() @ x)
        require_same(y.T @ op, y.T @ a)
        require_same(op.rmatmat(y) if width else op.rmatvec(y), a.conj().T @ y)


def test_the_rest_of_a_linear_operator():
    a, x = matrix(), values(20)
    op = autotune.operator(a, threads=2)
    require_same((2 * op.T @ op + op.H @ op) @ x.tolist(), 3 * (a.T @ (a @ x)))
    require_same((op @ a.T).toarray(), (a @ a.T).toarray())
    copy, transposed = pickle.loads(pickle.dumps((op, op.T)))
    copy.update(2 * a)
    require_same(transposed @ (op @ x), 2 * (a.T @ (a @ x)))
    for mistake in (lambda: op @ x[1:], lambda: op @ x.astype(str), lambda: op.T.update(a.T)):
        with pytest.raises(ValueError, match=r"mismatch|no type|transpose"):
            mistake()
    for arguments in ({"A": x}, {"A": "a.mtx"}, {"A": a, "threads": 0}, {"A": a, "budget": -1}):
        with pytest.raises(autotune.Error):
            autotune.operator(**arguments)


@pytest.mark.parametrize(("of_matrix", "of_vector"), [(float, float), (float, complex), (complex, complex)])
@pytest.mark.parametrize(
    "name",
    ["bicg", "bicgstab", "cg", "cgs", "gcrotmk", "gmres", "lgmres", "minres", "qmr", "tfqmr", "lsqr", "lsmr"],
)
def test_the_iterative_solvers(name, of_matrix, of_vector):
    a, b = definite(of_matrix), values(SIZE, dtype=of_vector)
    if name == "minres" and of_vector is complex:
        pytest.skip("SciPy's minres is for real systems.")
    tolerance = {"atol": 1e-10, "btol": 1e-10} if name.startswith("ls") else {"rtol": 1e-10}
    solution = getattr(linalg, name)(autotune.operator(a), b, **tolerance)[0]
    np.testing.assert_allclose(a @ solution, b, atol=1e-5)


@pytest.mark.parametrize("dtype", [float, complex])
def test_the_eigensolvers_and_the_functions_of_a_matrix(dtype):
    a = definite(dtype)
    op, largest, start = (
        autotune.operator(a),
        np.linalg.eigvalsh(a.toarray())[-3:],
        values(SIZE, 3, dtype=dtype),
    )
    found = [
        linalg.eigs(op, 3, v0=start[:, 0])[0],
        linalg.eigsh(op, 3, v0=start[:, 0])[0],
        linalg.lobpcg(op, start, maxiter=300, tol=1e-4)[0],
        *(
            linalg.svds(op, 3, solver=s, maxiter=300, random_state=0)[1]
            for s in ("arpack", "lobpcg", "propack")
        ),
    ]
    for eigenvalues in found:
        np.testing.assert_allclose(np.sort(eigenvalues.real), largest, rtol=1e-5)
    right = linalg.expm_multiply(a / 40, start)
    np.testing.assert_allclose(linalg.expm_multiply(op / 40, start, traceA=a.trace() / 40), right)


def test_many_uneven_rows_bring_the_switch_forward(monkeypatch):
    monkeypatch.setattr(payback, "_COST_OF_PLANNING", 0)
    rows, before_the_switch = 40_000, []
    for lengths in (np.full(rows, 2), np.resize([1, 3], rows)):
        a = sparse.csr_array((np.ones(2 * rows), np.arange(2 * rows) % 20, np.append(0, lengths.cumsum())))
        op, x, schedules = autotune.operator(a), values(20), []
        for _ in range(45):
            require_same(op @ x, a @ x)
            schedules.append(op.schedules["A @ float64 vector"])
        before_the_switch.append(schedules.count("SciPy's"))
    assert 0 < 3 * before_the_switch[1] < before_the_switch[0] < 45


def test_it_re_stores_after_a_count_of_calls_and_still_follows_new_values(monkeypatch):
    monkeypatch.setattr(payback, "_COST_OF_PLANNING", 0)
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(120, 120))
    a, x = sparse.kronsum(line, line, format="csr"), values(120**2)
    switches = []
    for _ in range(2):
        op, schedules = autotune.operator(a), []
        for _ in range(60):
            require_same(op @ x, a @ x)
            schedules.append(op.schedules["A @ float64 vector"])
        switches.append(schedules.count("SciPy's"))
    assert 1 < switches[0] == switches[1] < 60
    transposed, b = op.T, a.copy()
    for _ in range(2):
        b.data = values(a.nnz)
        op.update(b)
        require_same(op @ x, b @ x)
        require_same(transposed @ x, b.T @ x)
    with pytest.raises(autotune.DataError, match="pattern"):
        op.update(a @ a)


def test_a_budget_tunes_it():
    a, x = matrix(), values(20)
    op = autotune.operator(a, budget=0.2)
    assert list(op.schedules) == ["A @ float64 vector"]
    require_same(op @ x, a @ x)


def unsorted_product(format):
    a = sparse.random_array((50, 50), density=0.1, format="csr", rng=0)
    product = (a @ a).asformat(format)
    assert not product.has_canonical_format
    return product


@pytest.mark.parametrize("format", ["csr", "coo"])
def test_new_data_is_never_taken_in_the_wrong_order(format):
    a, x = unsorted_product(format), np.arange(50.0)
    dense, op = a.toarray(), autotune.operator(a)
    op.update(2 * a.data)
    np.testing.assert_allclose(op @ x, 2 * dense @ x)
    copy = pickle.loads(pickle.dumps(op))

    a.max()
    with pytest.raises(autotune.DataError, match="sorted the array in place"):
        op.update(3 * a.data)
    with pytest.raises(autotune.DataError, match="pickled"):
        copy.update(a.data)
    np.testing.assert_allclose(op @ x, 2 * dense @ x)
    op.update(a.data), copy.update(a)
    np.testing.assert_allclose([op @ x, copy @ x], [dense @ x] * 2)


def test_assembled_values_keep_their_order_once_scipy_has_summed_the_duplicates():
    rows, columns, values = np.array([1, 0, 1, 0]), np.array([0, 1, 0, 0]), np.array([1.0, 2, 3, 4])
    a = sparse.coo_array((values, (rows, columns)))
    op = autotune.operator(a)
    a.sum_duplicates()
    for each in (op, pickle.loads(pickle.dumps(op))):
        each.update(2 * values)
        assert (each @ np.eye(2)).tolist() == [[8, 4], [8, 0]]


def test_every_pair_of_types_gives_scipys():
    types = list(map(np.dtype, "?bBhHiIlLqQfdFD"))
    for own in types:
        a = sparse.csr_array(np.ones((1, 1), own))
        for other in (*types, np.dtype("f2")):
            assert products.product_type(own, other) == (a @ np.ones(1, other)).dtype, (own, other)


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_a_float16_vector_does_not_overflow(shape):
    a, x = sparse.csr_array(np.full((1, 3), 100, "i1")), np.full(shape, 500, "f2")
    np.testing.assert_array_equal(autotune.operator(a) @ x, a @ x, strict=True)
