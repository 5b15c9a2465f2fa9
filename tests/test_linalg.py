"""`autotune.linalg`, against SciPy, ilupp and pyamg."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import copy

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse import linalg as scipy_linalg

from autotune import DataError, operator
from autotune.linalg import cg, ic0, ilu0, multigrid, triangular

pyamg = pytest.importorskip("pyamg")


@pytest.fixture
def ilupp():
    """Installing it takes a C++ compiler."""
    return pytest.importorskip("ilupp")


def poisson(side, dtype="f8"):
    """Its coefficients vary. It is Hermitian and positive definite."""
    upper = sparse.triu(pyamg.gallery.poisson((side, side)), 1, format="csr").astype(dtype)
    turns = np.random.default_rng(side).random(upper.nnz)
    upper.data *= (0.7 + 0.3 * turns) * (np.exp(1j * turns) if upper.dtype.kind == "c" else 1)
    both = upper + upper.conj().T
    return sparse.csr_array(both + sparse.diags_array(abs(both) @ np.ones(side**2) + 0.01)).astype(dtype)


def unsymmetric(size, dtype="f8"):
    matrix = sparse.random_array((size, size), density=min(1, 6 / size), dtype=dtype, rng=size)
    return sparse.csr_array(matrix + 7 * sparse.eye_array(size, dtype=dtype))


def waves(*shape):
    return np.cos(np.arange(np.prod(shape))).reshape(shape)


def assert_close(found, expected, tolerance=1e-11):
    found, expected = (x.toarray() if sparse.issparse(x) else x for x in (found, expected))
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(initial=0))


def solved(solver, A, b, **options):
    """With the number of iterations."""
    steps = []
    return *solver(A, b, callback=lambda x: steps.append(x.copy()), **options), steps


@pytest.mark.parametrize(
    ("size", "dtype", "format", "lower", "unit"),
    [
        (1, "f8", "csr", True, False),
        (30, "f8", "coo", False, True),
        (30, "c16", "csc", False, False),
        (30, "f4", "lil", True, True),
        (3000, "f8", "csr", True, False),
        (3000, "f8", "csc", False, False),
    ],
)
def test_a_triangular_solve_and_its_transposes(size, dtype, format, lower, unit):
    A = (unsymmetric(size, dtype) / 7).astype(dtype)
    part = (sparse.tril if lower else sparse.triu)(A, format="csr")
    solver, tolerance = triangular(A.asformat(format), lower, unit), 1e-5 if dtype == "f4" else 1e-11
    for own, matrix, is_lower in (
        (solver, part, lower),
        (solver.T, part.T, not lower),
        (solver.H, part.conj().T, not lower),
    ):
        for b in (waves(size).astype(dtype), waves(size, 5).astype(dtype)):
            found = own @ b
            assert found.dtype == dtype
            assert_close(
                found, scipy_linalg.spsolve_triangular(matrix, b, is_lower, unit_diagonal=unit), tolerance
            )


def test_a_solve_takes_any_array_that_scipy_does():
    A = sparse.csr_array(np.tril(np.arange(1, 17).reshape(4, 4)))
    solver, b = triangular(A), np.arange(8)
    for given in (b[::2], b[:4].tolist(), b[:4, None], b[:4] * 1j, b.reshape(2, 4).T, np.zeros((4, 0))):
        assert_close(solver @ given, np.linalg.solve(A.toarray(), given))
    with pytest.raises(ValueError, match="dimension mismatch"):
        solver @ b


def test_new_values_reach_a_solve_and_its_transpose_unless_they_are_singular():
    A, b = sparse.tril(unsymmetric(3000), format="csr"), waves(3000)
    solver = triangular(A)
    transpose, first = solver.T, solver @ b
    A.data *= 2
    assert_close(solver @ b, first)
    for matrix, given in ((A, A.data), (3 * A, (3 * A).tocoo())):
        solver.update(given)
        with pytest.raises(DataError, match="Row 0 has a zero on the diagonal"):
            solver.update(0 * A.data)
        assert_close(matrix @ (solver @ b), b)
        assert_close(matrix.T @ (transpose @ b), b)


def test_several_threads_solve_at_once():
    A = poisson(70)
    M, blocks = ic0(A), waves(16, A.shape[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(M.matvec, blocks))
    L, U = M.factors
    assert_close(L @ (U @ np.array(found).T), blocks.T)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("side", [4, 60])
def test_the_factors_are_those_of_ilupp(ilupp, side, format):
    for ours, theirs, A in (ic0, ilupp.ichol0, poisson(side)), (ilu0, ilupp.ilu0, unsymmetric(side**2)):
        M, other = ours(A.asformat(format)), A + sparse.diags_array(waves(side**2) + 1)
        for matrix, given in (A, None), (other, other), (2 * A, (2 * A).asformat(format).data):
            if format == "coo" and isinstance(given, np.ndarray):
                with pytest.raises(DataError, match="Pass a sparse array"):
                    M.update(given)
                continue
            if given is not None:
                M.update(given)
            expected = theirs(sparse.csr_matrix(matrix))
            (L, U), b = expected if ours is ilu0 else (expected, expected.T), waves(side**2)
            assert abs(M.factors[0] - L).max() < 1e-12 and abs(M.factors[1] - U).max() < 1e-12
            assert_close(L @ (U @ (M @ b)), b)
            assert_close(U.T @ (L.T @ (M.T @ b)), b)


@pytest.mark.parametrize(("method", "A"), [(ic0, poisson(6, "c16")), (ilu0, unsymmetric(40, "c16"))])
def test_complex_factors_give_the_matrix_on_its_entries(method, A):
    M, B = method(A), waves(A.shape[0], 3)
    product = (M.factors[0] @ M.factors[1]).toarray()
    assert_close(product * (A.toarray() != 0), A)
    assert_close(product @ (M @ B), B)
    assert_close(product.conj().T @ (M.H @ B), B)


def test_ic0_reads_only_the_lower_triangle():
    A = poisson(5)
    M = ic0(sparse.tril(A) + 9 * sparse.eye_array(25, k=7))
    pattern = A.toarray() != 0
    assert_close((M.factors[0] @ M.factors[1]).toarray() * pattern, A)
    M.update(4 * A)
    assert_close((M.factors[0] @ M.factors[1]).toarray() * pattern, 4 * A)


@pytest.mark.parametrize(
    ("method", "rows", "message"),
    [
        (triangular, [[1, 0], [1, 0]], "Row 1 has no entry on the diagonal"),
        (ic0, [[1, 1], [1, 0]], "Row 1 has no entry on the diagonal"),
        (ilu0, [[0, 1], [1, 1]], "Row 0 has no entry on the diagonal"),
        (ic0, [[1, 2, 0], [2, 1, 1], [0, 1, 1]], "The pivot in row 1 is not positive"),
        (ic0, [[1, 1], [1, 1]], "The pivot in row 1 is not positive"),
        (ilu0, [[1, 1, 0], [1, 1, 1], [0, 1, 1]], "The pivot in row 1 is zero"),
        (ilu0, [[1, 0], [0, np.nan]], "The pivot in row 1 is zero or not finite"),
        *((method, [[1, 0, 1], [0, 1, 0]], r"square matrix.*\(2, 3\)") for method in (triangular, ic0, ilu0)),
        (lambda A: cg(A, [1, 1]), [[1, 0, 1], [0, 1, 0]], "cg needs a square matrix"),
        (lambda A: cg(A, [1, 1, 1]), [[1, 0], [0, 1]], "b has the shape"),
        (lambda A: cg(A, np.ones((2, 3))), [[1, 0], [0, 1]], "must be one vector of 2"),
        (lambda A: ic0(operator(A)), [[1]], "is of the class Operator"),
        (lambda A: cg(A, [1], [1j]), [[1]], "x0: It is complex"),
        (multigrid, [[1]], "a solver that pyamg has built"),
    ],
)
def test_a_bad_matrix_gets_a_clear_error(method, rows, message):
    with pytest.raises(DataError, match=message):
        method(sparse.csr_array(np.array(rows, float)))


@pytest.mark.parametrize("method", [ic0, ilu0])
def test_a_failed_update_keeps_the_old_factors(method):
    A, b = poisson(5), waves(25)
    M = method(A)
    before = M @ b
    for values, message in (
        (0 * A.data, "pivot in row 0"),
        (A.data[1:], "shape"),
        (A @ A, "pattern"),
        (A.toarray(), "dense matrix"),
    ):
        with pytest.raises(DataError, match=message):
            M.update(values)
        np.testing.assert_array_equal(M @ b, before)


@pytest.mark.parametrize("make", [triangular, ic0, ilu0, lambda A: ilu0(A).T])
def test_a_solver_can_be_pickled(make):
    M, b = make(poisson(5)), waves(25)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(M)) @ b, M @ b)


def test_ic0_takes_as_many_iterations_as_ilupp(ilupp):
    A, b = sparse.csr_matrix(poisson(70)), waves(4900)
    ours = solved(cg, A, b, rtol=1e-10, M=ic0(A))
    theirs = solved(scipy_linalg.cg, A, b, rtol=1e-10, M=ilupp.IChol0Preconditioner(A))
    assert abs(len(ours[2]) - len(theirs[2])) <= 1
    assert_close(ours[0], theirs[0], 1e-8)


@pytest.mark.parametrize(
    ("A", "M"),
    [
        (poisson(70), None),
        (poisson(9, "c16").tocsc(), sparse.diags_array(1 / poisson(9, "c16").diagonal())),
        (poisson(9).toarray(), None),
        (operator(poisson(9)), None),
        (scipy_linalg.aslinearoperator(poisson(9)), None),
    ],
)
def test_cg_takes_the_steps_of_scipys(A, M):
    b = waves(A.shape[0])
    x, info, steps = solved(cg, A, b, rtol=1e-9, M=M)
    expected, _, their_steps = solved(scipy_linalg.cg, A, b, rtol=1e-9, M=M)
    assert info == 0 and abs(len(steps) - len(their_steps)) <= 1 and x.dtype == expected.dtype
    assert_close(np.array(steps[:10]), np.array(their_steps[:10]))
    assert_close(x, expected, 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"maxiter": 3},
        {"maxiter": 0},
        {"atol": 0.1},
        {"x0": waves(81, 1)},
        {"x0": "Mb", "M": np.eye(81) / 4},
        {"b": np.zeros(81)},
        {"b": np.arange(81)[:, None]},
    ],
    ids=lambda options: " ".join(options),
)
def test_cg_has_the_arguments_and_the_stopping_rule_of_scipys(options):
    A, options = poisson(9), {"b": waves(81), **options}
    kept = {name: copy(given) for name, given in options.items()}
    found, expected = solved(cg, A, **options), solved(scipy_linalg.cg, A, **kept)
    assert (found[1], len(found[2])) == (expected[1], len(expected[2]))
    assert_close(found[0], expected[0], 1e-9)
    np.testing.assert_equal(options["b"], kept["b"])


@pytest.mark.parametrize(
    ("build", "smoother", "cycle", "dtype"),
    [
        (pyamg.smoothed_aggregation_solver, None, "V", "f8"),
        (pyamg.smoothed_aggregation_solver, None, "W", "c16"),
        (pyamg.ruge_stuben_solver, ("gauss_seidel", {"sweep": "forward"}), "F", "f8"),
        (pyamg.ruge_stuben_solver, ("gauss_seidel", {"sweep": "backward", "iterations": 2}), "V", "f8"),
        (pyamg.rootnode_solver, ("jacobi", {"omega": 0.7, "iterations": 2}), "V", "f8"),
        (pyamg.smoothed_aggregation_solver, "chebyshev", "W", "f8"),
        (pyamg.smoothed_aggregation_solver, "sor", "V", "f8"),
    ],
)
def test_a_cycle_is_that_of_pyamg(build, smoother, cycle, dtype):
    A, b = poisson(25, dtype), waves(625).astype(dtype)
    hierarchy = build(A, **dict.fromkeys(("presmoother", "postsmoother"), smoother) if smoother else {})
    assert len(hierarchy.levels) > 2
    assert_close(multigrid(hierarchy, cycle) @ b, hierarchy.aspreconditioner(cycle) @ b)


def test_a_cycle_on_blocks_or_on_one_level_is_that_of_pyamg():
    A, modes = pyamg.gallery.linear_elasticity((12, 12))
    for hierarchy in (pyamg.smoothed_aggregation_solver(A, modes), pyamg.ruge_stuben_solver(poisson(2))):
        B = waves(hierarchy.levels[0].A.shape[0], 2)
        assert_close(multigrid(hierarchy) @ B, hierarchy.aspreconditioner() @ B)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_steps_that_pyamg_runs_take_any_type_and_keep_their_matrix(dtype):
    A, b = poisson(12, dtype), waves(144).astype(dtype)
    hierarchy = pyamg.ruge_stuben_solver(A, presmoother="sor", coarse_solver="splu")
    M, expected = multigrid(hierarchy), hierarchy.aspreconditioner() @ b
    for level in hierarchy.levels:
        level.A.data *= 2
    for factor in (np.float64(1), np.complex128(2 - 1j)):
        assert_close(M @ (factor * b), factor * expected, 1e-5)


def test_multigrid_takes_as_many_iterations_as_pyamg():
    A, b = poisson(70), waves(4900)
    hierarchy = pyamg.smoothed_aggregation_solver(A)
    ours = solved(cg, A, b, rtol=1e-10, M=multigrid(hierarchy))
    theirs = solved(scipy_linalg.cg, A, b, rtol=1e-10, M=hierarchy.aspreconditioner())
    assert len(ours[2]) == len(theirs[2])
    assert_close(ours[0], theirs[0], 1e-8)
