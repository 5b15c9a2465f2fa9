"""What is summed, which entries a result has, and whether it is sparse, through the calls that users make."""

from typing import NamedTuple

import numpy as np
import pytest
from running import compile_checked, dense, results_of
from scipy import sparse

import autotune
from autotune.measure.reference.statements import expected_result
from autotune.storage.operands import problem_for

N = 7
EYE = np.eye(N, dtype=bool)


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("draws") // 8))


def scattered(n, per_row=3, seed=0):
    matrix = sparse.random_array((n, n), density=per_row / n, format="csr", rng=seed)
    matrix.data -= 0.3
    return matrix


def stored(matrix):
    found = np.zeros(matrix.shape, bool)
    found[matrix.tocoo().coords] = True
    return found


# Sums

X = np.array([[1.0, 0], [3, 2], [0, 4], [4, 0]])
M, W, Y = X.mean(0), np.array([2.0, -1]), np.array([1.0, 5, -2, 3])


@pytest.mark.parametrize(
    ("expr", "wanted"),
    [
        ("v[j] = (X[i,j] - m[j]) * (X[i,j] - m[j])", ((X - M) ** 2).sum(0)),
        ("v[j] = (X[i,j] - m[j]) * (X[i,j] - m[j]) / 3 + m[j]", X.var(0, ddof=1) + M),
        ("v[j] = (X[i,j] - m[j]) / w[j] * (X[i,j] - m[j] if m[j])", ((X - M) ** 2).sum(0) / W),
        ("C[j,k] = (X[i,j] - m[j]) * (X[i,k] - m[k])", 3 * np.cov(X.T)),
        ("v[j] = (X[i,j] + 1) * (y[i] + 1) * (X[i,j] - m[j])", (Y + 1) @ ((X + 1) * (X - M))),
        ("v[j] = (X[i,j] - m[j]) * w[j]", (X.sum(0) - M) * W),
        ("r[i] = (y[i] - X[i,j] * w[j]) / y[i]", (Y - X @ W) / Y),
        ("s[] = (y[i] - X[i,j] * w[j]) * (y[i] - X[i,k] * w[k])", ((Y - X @ W) ** 2).sum()),
        ("s[] = (y[i] + w[j]) * (y[i] + m[k])", ((Y + W.sum()) * (Y + M.sum())).sum()),
        ("D[j] = (X[i,j] - m[j]) * (X[i,j] - m[j]); s[] = sqrt(D[j])", np.linalg.norm(X - M, axis=0).sum()),
    ],
)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_product_is_summed_whole_over_a_loop_that_two_factors_use(expr, wanted, form):
    operands = {"X": form(X), "m": M, "w": W, "y": Y}
    got = autotune.evaluate(expr, **{name: operands[name] for name in autotune.Kernel(expr).inputs})
    np.testing.assert_allclose(got, wanted)


def test_only_a_sum_that_multiplying_out_would_change_is_spelled_out():
    centred = autotune.Kernel("v[j] = (X[i,j] - m[j]) * (X[i,j] - m[j])")
    assert centred == autotune.Kernel("v[j] = sum[i]((X[i,j] - m[j]) * (X[i,j] - m[j]))")
    assert autotune.Kernel(text := "v[j] = (X[i,j] - m[j]) * y[i]").expr == text


# Absence


class Drawn(NamedTuple):
    """An expression of `i` and `j`, and what NumPy makes of it."""

    text: str
    values: np.ndarray
    meets_entries: np.ndarray
    elsewhere: float
    """Its value where it meets none."""


class Drawing:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.matrices = {name: self.matrix() for name in "AB"}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def matrix(self):
        """It has explicit zeros and, so that a reduction may meet no gap, a full row and column."""
        pattern = self.random.random((N, N)) < 0.15
        pattern[self.random.integers(N)] = pattern[:, self.random.integers(N)] = self.random.random() < 0.4
        values = self.random.integers(-2, 3, pattern.sum()).astype(float)
        return sparse.coo_array((values, pattern.nonzero()), (N, N)).asformat(self.pick("csr", "csr", "csc"))

    def leaf(self):
        (a, A), (b, B) = (self.pick(*self.matrices.items()) for _ in range(2))
        match self.pick("access", "access", "transposed", "diagonal", "reduction"):
            case "access":
                return Drawn(f"{a}[i,j]", A.toarray(), stored(A), 0)
            case "transposed":
                return Drawn(f"{a}[j,i]", A.toarray().T, stored(A).T, 0)
            case "diagonal":
                return Drawn(f"({a}[i,j] + (i == j))", A.toarray() + EYE, stored(A) | EYE, 0)
        name, products = self.pick("sum", "max", "min", "prod", "all"), A.toarray()[:, :, None] * B.toarray()
        values = getattr(np, name)(products, axis=1) * 1.0
        return Drawn(f"{name}[k]({a}[i,k] * {b}[k,j])", values, stored(A) @ stored(B), 0)

    def value(self, depth):
        if not depth:
            return self.leaf()
        left = self.value(depth - 1)
        if self.random.random() < 0.7:
            template, function = self.pick(
                ("({} + 1)", lambda a: a + 1),
                ("(1 - {})", lambda a: 1 - a),
                ("log(1 + abs({}))", lambda a: np.log(1 + abs(a))),
                ("(2 ** min({}, 3) - 1)", lambda a: 2.0 ** np.minimum(a, 3) - 1),
                ("({} > 1 / 4)", lambda a: (a > 0.25) * 1.0),
                ("(max({}, 1) / 2)", lambda a: np.maximum(a, 1) / 2),
            )
            return Drawn(
                template.format(left.text),
                function(left.values),
                left.meets_entries,
                function(left.elsewhere),
            )
        right = self.value(depth - 1)
        template, function = self.pick(
            ("({} + {})", np.add), ("({} * {})", np.multiply), ("min({}, {})", np.minimum)
        )
        factors = [
            each.meets_entries for each in (left, right) if function is np.multiply and not each.elsewhere
        ]
        return Drawn(
            template.format(left.text, right.text),
            function(left.values, right.values),
            np.all(factors, axis=0) if factors else left.meets_entries | right.meets_entries,
            function(left.elsewhere, right.elsewhere),
        )


def test_a_random_result_has_numpys_values_and_no_zeros_filled_in(seed):
    drawing = Drawing(seed)
    drawn = drawing.value(drawing.pick(1, 2, 2))
    operands = {name: matrix for name, matrix in drawing.matrices.items() if f"{name}[" in drawn.text}
    got = autotune.evaluate(f"C[i,j] = {drawn.text}", **operands)
    np.testing.assert_allclose(dense(got), drawn.values, atol=1e-12, err_msg=drawn.text)
    assert sparse.issparse(got) == (drawn.elsewhere == 0), drawn.text
    if sparse.issparse(got):
        np.testing.assert_array_equal(stored(got), drawn.meets_entries, drawn.text)


A, x = scattered(N, 1.5), np.arange(1.0, N + 1)
D, P = A.toarray(), stored(A)
PRODUCTS = D[:, :, None] * D


@pytest.mark.parametrize(
    ("right", "values", "entries"),
    [
        ("log(1 + A[i,j] * x[j] / 9)", np.log(1 + D * x / 9), P),
        ("(exp(A[i,j]) - 1) * inf * x[j]", np.where(P, np.copysign(np.inf, D), 0), P),
        ("A[i,j] if A[i,j] > 0.2 else 0", np.where(D > 0.2, D, 0), P),
        ("log(x[j] * x[j]) if A[i,j] or i == j", np.where(P | EYE, np.log(x * x), 0), P | EYE),
        ("x[i] if i == j else A[i,j]", np.where(EYE, x, D), P | EYE),
        ("(i == j) * sum[k](A[i,k]) - A[i,j]", np.diag(D.sum(1)) - D, P | np.diag(P.any(1))),
        (
            "A[k,i] * x[k] * A[k,j] + (i == j + 1)",
            D.T * x @ D + np.eye(N, k=-1),
            P.T @ P | np.eye(N, k=-1, dtype=bool),
        ),
        ("max[k](A[i,k] * x[k] * A[k,j])", (PRODUCTS * x[:, None]).max(1), P @ P),
        ("A[i,j] + 0 if A[j,i]", D * P.T, P.T),
        ("exp(A[i,j])", np.exp(D), None),
        ("A[i,j] if A[i,j] else inf", np.where(P, D, np.inf), None),
        (
            "max[k](A[i,k] + A[k,j] if A[i,k] and A[k,j])",
            np.where(P[:, :, None] & P, D[:, :, None] + D, -np.inf).max(1),
            None,
        ),
        ("A[i,k] * x[k] * x[l] * A[l,j]", np.outer(D @ x, x @ D), None),
        ("x[i] * x[j] if i == j", np.diag(x * x), None),
    ],
)
def test_which_entries_a_result_has(right, values, entries):
    expr = f"C[i,j] = {right}"
    got = autotune.evaluate(expr, **{name: {"A": A, "x": x}[name] for name in autotune.Kernel(expr).inputs})
    np.testing.assert_allclose(dense(got), values)
    assert sparse.issparse(got) == (entries is not None)
    assert entries is None or np.array_equal(stored(got), entries)


def test_absence_passes_through_a_programs_intermediates():
    got = autotune.evaluate(
        "S[i,j] = A[i,j] + (i == j); T[i,j] = 2 ** S[i,j] - 1; C[i,j] = T[i,j] * x[j]", A=A, x=x
    )
    np.testing.assert_allclose(got.toarray(), (2 ** (D + EYE) - 1) * x)
    np.testing.assert_array_equal(stored(got), P | EYE)


@pytest.mark.parametrize("reducer", ["min", "prod"])
def test_a_reduction_of_a_product_in_every_order(reducer):
    full = sparse.csr_array(np.where(np.arange(N) == 2, x, D) + (np.arange(N) == 4)[:, None])
    kernel = autotune.Kernel(f"C[i,j] = {reducer}[k](A[i,k] * A[k,j])", {"A": "csr", "C": "csr"})
    problem, values = problem_for(kernel, {"A": full}), full.toarray()
    for candidate in autotune.orders(kernel, convert=True):
        (got,) = results_of(compile_checked(problem, candidate), problem, {"A": full})
        np.testing.assert_allclose(got.toarray(), getattr(np, reducer)(values[:, :, None] * values, axis=1))
        np.testing.assert_array_equal(stored(got), stored(full) @ stored(full))


def test_a_row_of_nothing_reduces_to_the_identity():
    got = autotune.evaluate("m[i] = max[k](A[i,k]); p[i] = prod[k](A[i,k])", A=sparse.csr_array((2, 0)))
    assert [each.tolist() for each in got] == [[-np.inf] * 2, [1, 1]]


def test_a_branch_that_is_never_present():
    B = sparse.csr_array(np.eye(3) + np.eye(3, k=1))
    got = autotune.evaluate("R[i,k] = B[l,k] if B[i,l] else B[i,l]", B=B)
    np.testing.assert_array_equal(got.toarray(), stored(B) @ B.toarray())


def test_a_result_that_out_takes_is_dense():
    out = np.ones((N, N))
    assert sparse.issparse(autotune.einsum("ki,k,kj->ij", A, x, A))
    assert autotune.einsum("ki,k,kj->ij", A, x, A, out=out) is out
    np.testing.assert_allclose(out, D.T * x @ D)
    B, C = autotune.evaluate("B[i,j] = 2 * A[i,j]; C[i,j] = 3 * A[i,j]", A=A, out=(None, out))
    assert sparse.issparse(B) and np.array_equal(C, 3 * D)


def test_a_statement_of_constants_alone():
    np.testing.assert_array_equal(autotune.evaluate("t[] = 2; y[i] = t[] * x[i]", x=x), 2 * x)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("expr", "formula", "entries"),
    [
        ("C[i,j] = log(1 + A[i,j] * x[j] / 9)", lambda A, x: (1 + A * x / 9).log(), P),
        ("C[i,j] = A[k,i] * x[k] * A[k,j]", lambda A, x: A.T * x @ A, P.T @ P),
        ("C[i,j] = max[k](A[i,k] * x[k] * A[k,j])", lambda A, x: ((A * x)[:, :, None] * A).amax(1), P @ P),
        (
            "S[i,j] = A[i,j] + (i == j) * x[i]; C[i,j] = exp(S[i,j]) - 1",
            lambda A, x: (A + x.diag()).expm1(),
            P | EYE,
        ),
        ("C[i,j] = exp(A[i,j]) * x[j]", lambda A, x: A.exp() * x, None),
        ("v[j] = (A[i,j] - x[j]) * (A[i,j] - x[j])", lambda A, x: ((A - x) ** 2).sum(0), None),
        # The gradient by A is absent at some of A's entries, and must have them all the same.
        ("s[] = A[i,j] * (exp(A[j,i]) - 1) + x[i]", lambda A, x: (A * A.T.expm1()).sum() + x.sum(), None),
    ],
)
def test_pytorch_has_the_same_results_and_their_gradients(expr, formula, entries):
    torch = pytest.importorskip("torch")
    from autotune.torch import Sparse, function

    graph = Sparse.of(torch.tensor(D).to_sparse_csr())
    inputs = graph.values.clone().requires_grad_(), torch.tensor(x, requires_grad=True)
    got = function(expr)(A=graph.with_values(inputs[0]), x=inputs[1])
    wanted = formula(torch.zeros(N, N).double().masked_scatter(torch.tensor(P), inputs[0]), inputs[1])
    assert got.layout == (torch.strided if entries is None else torch.sparse_csr)
    assert entries is None or len(got.values()) == entries.sum()
    torch.testing.assert_close(got.to_dense(), wanted)
    seed = torch.linspace(1, 2, wanted.numel()).double().reshape(wanted.shape)
    torch.testing.assert_close(
        *(torch.autograd.grad(each, inputs, seed) for each in (got.to_dense(), wanted))
    )


# Size


def test_a_scaled_product_of_sparse_matrices_is_sparse():
    A, w = scattered(200_000), np.linspace(1, 2, 200_000)
    assert abs(autotune.einsum("ij,i,ik->jk", A, w, A) - A.T @ sparse.diags_array(w) @ A).max() < 1e-9


@pytest.mark.parametrize(
    "right",
    [
        "log(1 + A[i,j])",
        "max[k](A[i,k] * A[k,j])",
        "min[k](A[k,i] * A[k,j])",
        "max[k](A[i,k] * A[k,j]) if A[i,j]",
        "max[k]((A[i,k] + (i == k)) * A[k,j])",
        "A[i,j] + (i == j)",
        "1 - exp(-sum[k]((A[i,k] + (i == k)) * A[k,j]))",
    ],
)
def test_the_work_follows_the_entries(right):
    """It would take minutes, or not fit, if the kernel or its check visited each of 10**11 points."""
    n, random = 300_000, np.random.default_rng(0)
    places = random.choice(n, 300, replace=False)
    small, expr = scattered(len(places)).tocoo(), f"C[i,j] = {right}"
    large = sparse.csr_array((small.data, (places[small.row], places[small.col])), (n, n))
    got = autotune.evaluate(expr, A=large)
    np.testing.assert_allclose(got[places][:, places].toarray(), autotune.evaluate(expr, A=small).toarray())
    problem = problem_for(autotune.Kernel(expr, {"A": "csr", "C": "csr"}), {"A": large})
    assert not expected_result(problem, {"A": large}).fault(got)


@pytest.mark.parametrize(
    ("expr", "formats", "advice"),
    [
        ("C[i,j] = exp(A[i,j])", None, "C[i,j] = (...) if A[i,j]"),
        ("C[i,j] = A[i,j] > -1", None, "C[i,j] = (...) if A[i,j]"),
        ("C[i,j] = exp(A[i,j])", "csr", "C[i,j] = (...) if A[i,j]"),
        ("C[i,j] = A[i,j] + A[j,i] + 1", None, "if A[i,j] or A[j,i]"),
        ("C[i,j] = exp(sum[k](A[i,k] * A[k,j]))", None, "if any[k](A[i,k] and A[k,j])"),
        ("E[i,j] = exp(A[i,j]); y[i] = E[i,j] * E[j,i]", None, "E[i,j] = (...) if A[i,j]"),
    ],
)
def test_a_result_that_cannot_fit_is_refused_with_a_guard(expr, formats, advice):
    """With 10**12 points, counting them first would not end."""
    with pytest.raises(autotune.LimitError, match="A guard would keep it sparse") as refusal:
        autotune.evaluate(expr, A=sparse.eye_array(10**6, format="csr"), formats=formats)
    assert str(refusal.value).endswith(advice)


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("exp(A[i,j]) if i != j", lambda a, i, j: i != j),
        ("exp(A[i,j]) if j < i", lambda a, i, j: j < i),
        ("1 if not A[i,j]", lambda a, i, j: a == 0),
        ("1 if A[i,j] < 0.5 and i != j", lambda a, i, j: (a < 0.5) & (i != j)),
    ],
)
def test_a_nearly_full_result_is_refused_at_once_unless_it_fits(value, kept, monkeypatch):
    with pytest.raises(autotune.LimitError, match="least number of entries"):
        autotune.evaluate(f"C[i,j] = {value}", A=sparse.eye_array(10**6, format="csr"))
    a = np.eye(9, 7, 1)
    entries = kept(a, *np.indices(a.shape)).sum()
    monkeypatch.setattr("autotune.limits.MAX_ENTRIES", entries)
    assert autotune.evaluate(f"C[i,j] = {value}", A=sparse.csr_array(a)).nnz == entries
