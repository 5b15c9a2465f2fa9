"""accelerate, against the plain SciPy array that it stands in for."""

import contextlib
import copy
import os
import pickle

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg

import autotune
from autotune import DataError, accelerate, limits

RANDOM = np.random.default_rng(0)
CLASSES = sparse.csr_array, sparse.csc_array, sparse.csr_matrix, sparse.csc_matrix


def values(*shape, dtype=float):
    """Sums of these are exact in any order."""
    real, imaginary = RANDOM.integers(1, 5, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def counts(rows, columns, per_row=6, dtype=float):
    matrix = sparse.random_array((rows, columns), density=per_row / columns, format="csr", rng=rows)
    matrix.data = values(matrix.nnz, dtype=dtype)
    return matrix


def banded(size):
    """Large and regular enough to be stored again."""
    return sparse.diags_array(values(5, size), offsets=range(5), shape=(size, size + 4), format="csr")


def require_same(found, expected):
    assert type(found) is type(expected)
    if sparse.issparse(found):
        found, expected = found.toarray(), expected.toarray()
    np.testing.assert_array_equal(found, expected, strict=True)


def compiled_kinds(X):
    return [kind for kind, product in X._shared.products.items() if product.schedule != "SciPy's"]


@pytest.mark.parametrize(
    ("kind", "of_matrix", "of_vectors"),
    [*zip(CLASSES, ["f8", "f4", "c16", "i8"], ["f8", "f8", "f8", "i8"]), (sparse.csr_array, "f8", "g")],
)
def test_every_product_is_scipys(kind, of_matrix, of_vectors):
    A = kind(counts(30, 20, dtype=of_matrix))
    X = accelerate(A)
    assert isinstance(X, kind) and isinstance(X.T, type(A.T))
    for width in [(), (1,), (3,)]:
        x, y = values(20, *width, dtype=of_vectors), values(30, *width, dtype=of_vectors)
        for text in ("M @ x", "M.T @ y", "y.T @ M", "x.T @ M.T", "M.T.conj() @ y", "M.dot(x.tolist())"):
            require_same(*(eval(text, {"M": M, "x": x, "y": y}) for M in (X, A)))
    assert len(compiled_kinds(X)) == (0 if of_vectors == "g" else 4)
    with pytest.raises(ValueError, match="mismatch"):
        X @ y


@pytest.mark.parametrize("format", ["coo", "lil", "dia", "bsr", "dense"])
def test_any_other_format_becomes_csr(format):
    A, x = counts(8, 6, 2), values(6)
    X = accelerate(A.toarray() if format == "dense" else A.asformat(format))
    assert isinstance(X, sparse.csr_array)
    require_same(X @ x, A @ x)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (4, 0), (4, 3)])
def test_a_matrix_with_no_entries(shape):
    A = sparse.csr_array(shape)
    for B in (np.ones(shape[1]), np.ones((shape[1], 0))):
        require_same(accelerate(A) @ B, A @ B)


DERIVED = [
    *("M.copy()", "2 * M", "M + M", "M @ M.T", "M[:3]", "M[[2, 0]][:, 1:]", "M.astype('f4')", "M.conj()"),
    *("M.tocsr(copy=True)", "M.tocoo()", "abs(M)", "M.power(2)", "M > 1", "M.transpose(copy=True)"),
    *("sparse.vstack([M, M])", "type(M)(M.toarray())", "M.multiply(M)", "M.sum(axis=0)", "M.diagonal()"),
]


@pytest.mark.parametrize("kind", CLASSES)
def test_what_is_derived_is_plain_and_writable(kind):
    A = kind(counts(9, 7, 3))
    X = accelerate(A)
    for text in DERIVED:
        found, expected = (eval(text, {"M": M, "sparse": sparse}) for M in (X, A))
        require_same(found, expected)
        if text != "M.tocoo()" and sparse.issparse(found):
            found.data[...] = 0
    require_same(X @ np.ones(7), A @ np.ones(7))


WRITES = [
    *("M.data[:] = 7", "M.data *= 2", "M *= 2", "M /= 2", "M.indices[0] = 1", "M.indptr[1] = 0"),
    *("M[0, 0] = 9", "M[0, 9] = 9", "M[:2] = 0", "M.setdiag(3)", "M.T.data[:] = 7", "M.T[0, 0] = 9"),
    *("np.add.at(M.data, [0], 1)", "np.sqrt(M.data, out=M.data)", "M.data.sort()", "M.data.fill(1)"),
    *("np.put(M.data, 0, 9)", "M.data.flags.writeable = True; M.data[0] = 9", "M.eliminate_zeros()"),
    *("M.data = 2 * M.data", "M.data = M.data[::-1]", "M.indices = M.indices[::-1].copy()", "M.dtype = 'i8'"),
    *("M.resize(3, 7)", "M.resize(3000, 3009)", "sparse.csr_array(M).data[:] = 7", "M += M"),
    *("M.has_sorted_indices = False; M.sort_indices()", "M.tocoo().data[:] = 7"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_no_way_of_writing_leaves_a_product_stale(kind):
    A = kind(banded(3000))
    A.data[5] = 0
    for text in [*WRITES, "M.shape = M.shape[::-1]"]:
        X = accelerate(A)
        transpose, names = X.T, {"M": X, "np": np, "sparse": sparse}
        X @ np.ones(3004), transpose @ np.ones(3000)
        with contextlib.suppress(ValueError, AttributeError):
            exec(text, names)
        for M in (X, transpose, names["M"]):
            now, x = type(M)((M.data, M.indices, M.indptr), M.shape), values(M.shape[1])
            for own in (M, M.T.T, pickle.loads(pickle.dumps(M))):
                np.testing.assert_allclose(own @ x, now @ x, err_msg=text)


def test_what_only_tidies_it_leaves_it_accelerated():
    X = accelerate(counts(9, 7, 3))
    for tidy in ("sort_indices", "sum_duplicates", "eliminate_zeros", "prune", "check_format"):
        getattr(X, tidy)()
    assert X.astype(float, copy=False) is X.tocsr() is X
    X @ np.ones(7)
    assert compiled_kinds(X)


def test_it_is_a_copy_and_only_update_changes_it():
    A, x, y = banded(3000), values(3004), values(3000)
    X, old = accelerate(A), A.copy()
    transpose = X.T
    A.data[:] = values(A.nnz)
    require_same(X @ x, old @ x)
    for factor, update in enumerate(
        [lambda B: X.update(B.data), lambda B: X.update(B.tocoo()), lambda B: transpose.update(B.T)], 2
    ):
        update(factor * A)
        require_same(X @ x, factor * A @ x)
        require_same(transpose @ y, factor * A.T @ y)
        require_same(X.copy(), factor * A)
    with pytest.raises(DataError, match="pattern"):
        X.update(sparse.eye_array(*A.shape))
    with pytest.raises(DataError, match="order of its data"):
        accelerate(A.tocoo()).update(A.data)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda X: pickle.loads(pickle.dumps(X))])
def test_a_clone_is_accelerated_and_apart(clone):
    A, y = sparse.csc_matrix(counts(9, 7, 3)), values(9)
    X = accelerate(A)
    other, transpose = clone((X, X.T))
    X.update(2 * A)
    require_same(transpose @ y, A.T @ y)
    other.update(3 * A)
    require_same(transpose @ y, 3 * A.T @ y)
    assert type(transpose) is type(X.T) and compiled_kinds(other)


def test_minus_one_thread_is_every_core_that_the_process_may_use(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0, 3, 5}, raising=False)
    assert limits.checked_threads(-1) == 3
    A, B = banded(20_000), values(20_004, 4)
    for found in (
        accelerate(A, -1) @ B,
        autotune.operator(A, threads=-1) @ B,
        autotune.einsum("ik,kj", A, B, threads=-1),
    ):
        require_same(found, A @ B)
    with pytest.raises(autotune.KernelError, match="-1 or a whole number"):
        accelerate(A, -2)


def test_in_scipys_solvers():
    A, b = sparse.csc_array(counts(200, 200) + 40 * sparse.eye_array(200)), values(200)
    X, expected = accelerate(A), np.linalg.solve(A.toarray(), b)
    M = linalg.LinearOperator(A.shape, linalg.spilu(X).solve)
    for found in (
        linalg.spsolve(X, b),
        linalg.gmres(X, b, rtol=1e-12, M=M)[0],
        linalg.bicg(X, b, rtol=1e-12)[0],
        linalg.lsqr(X, b, atol=0, btol=0)[0],
    ):
        np.testing.assert_allclose(found, expected, atol=1e-8)
    np.testing.assert_allclose(*(linalg.svds(own, 2, rng=0)[1] for own in (X, A)))
    assert {transposed for transposed, *_ in compiled_kinds(X)} == {False, True}


@pytest.mark.parametrize("build", ["smoothed_aggregation_solver", "ruge_stuben_solver"])
def test_in_pyamg(build):
    pyamg = pytest.importorskip("pyamg")
    A, b = pyamg.gallery.poisson((20, 20), format="csr"), values(400)
    X = accelerate(A)
    np.testing.assert_allclose(A @ getattr(pyamg, build)(X).solve(b, tol=1e-11, accel="cg"), b, atol=1e-8)
    require_same(X.copy(), A)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options", "fitted"),
    [
        ("linear_model.LogisticRegression", {"max_iter": 10}, "coef_"),
        ("linear_model.Ridge", {"tol": 1e-12}, "coef_"),
        ("linear_model.Lasso", {"alpha": 0.001}, "coef_"),
        ("linear_model.SGDClassifier", {"random_state": 0}, "coef_"),
        ("svm.LinearSVC", {"random_state": 0}, "coef_"),
        ("naive_bayes.MultinomialNB", {}, "feature_log_prob_"),
        ("cluster.KMeans", {"n_clusters": 3, "random_state": 0}, "cluster_centers_"),
        ("decomposition.TruncatedSVD", {"random_state": 0}, "components_"),
        ("decomposition.NMF", {"n_components": 2, "max_iter": 10, "random_state": 0}, "components_"),
        ("decomposition.PCA", {"n_components": 2, "random_state": 0}, "components_"),
        ("preprocessing.MaxAbsScaler", {}, "scale_"),
    ],
    ids=lambda value: value if "." in value else "",
)
def test_in_scikit_learn(name, options, fitted):
    module, estimator = name.split(".")
    make = getattr(pytest.importorskip(f"sklearn.{module}"), estimator)
    A, labels = counts(300, 40), np.arange(300) % 2
    ours, theirs = (make(**options).fit(X, labels) for X in (accelerate(A), A))
    np.testing.assert_allclose(getattr(ours, fitted), getattr(theirs, fitted), 1e-6, 1e-9)
