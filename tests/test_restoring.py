"""The formats that a matrix can be re-stored in, and the smaller forms of its values, against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from drawing_schedules import draw_knobs
from running import compile_checked, results_of, run_checked
from scipy import sparse

from autotune import Kernel, orders
from autotune.codegen.cpu import host
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import UnfitValues
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import Operands, problem_for

SPMV = Kernel("y[i] = A[i,k] * x[k]", {"A": "csr"})
STORAGES = [
    "restore=diagonals(8) tile=i:8",
    "restore=diagonals(4) jam=i:4",
    "restore=diagonals(2) narrow",
    "restore=columns(3) tile=i:3",
    "restore=reordered",
    "restore=tiles(16,32)",
    "restore=diagonals(4) prefetch=64",
    "restore=bsr(2,3)",
    "restore=diagonals(32) tile=i:32",
    "restore=sliced(8) tile=i:8",
    "restore=columns(2) jam=i:2 narrow prefetch=4",
    "restore=columns(4) jam=i:4",
    "restore=stripes(16) narrow prefetch=4",
]
KERNELS = {
    "y[i] = A[i,k] * x[k]": ("i,k", lambda a, x, b: a @ x),
    "y[k] = A[i,k] * b[i]": ("i,k", lambda a, x, b: b @ a),
    "y[i] = b[i] - A[i,k] * x[k]": ("i,k", lambda a, x, b: b - a @ x),
    "C[i,j] = A[i,k] * x[k] * b[j]": ("i,k,j", lambda a, x, b: np.outer(a @ x, b)),
}


def matrix(rows, columns, seed=0):
    """Some diagonals, a full column and scattered entries, all small whole numbers."""
    random = np.random.default_rng(seed)
    bands = sum(sparse.eye_array(rows, columns, k=k) for k in (-3, 0, 1, columns - 5))
    row, column = random.integers(rows, size=2 * rows), random.integers(columns, size=2 * rows)
    row, column = np.append(row, np.arange(rows)), np.append(column, np.full(rows, 2))
    a = sparse.csr_array(bands + sparse.coo_array((np.ones(len(row)), (row, column)), (rows, columns)))
    a.data = random.integers(1, 6, a.nnz).astype(float)
    return a


def vector(length):
    return np.random.default_rng(length).integers(-3, 4, length).astype(float)


def run(kernel, order, knobs, dynamic=False, **arrays):
    operands = {name: arrays[name] for name in kernel.inputs}
    problem = problem_for(kernel, operands).with_dynamic(dynamic)
    return run_checked(kernel, operands, candidate_for(kernel, order), Knobs.parse(knobs), problem)


@pytest.mark.sampled
@pytest.mark.parametrize("expr", KERNELS)
@pytest.mark.parametrize("storage", STORAGES)
def test_a_restored_matrix_gives_the_same(storage, expr):
    order, meaning = KERNELS[expr]
    a, x, b = matrix(75, 50), vector(50), vector(75)
    for more, dynamic in (("", False), ("threads=3", True)):
        result = run(Kernel(expr, {"A": "csr"}), order, f"{storage} {more}", dynamic, A=a, x=x, b=b)
        np.testing.assert_array_equal(result, meaning(a, x, b))


@pytest.mark.parametrize("storage", [*STORAGES[:1], *STORAGES[3:5], "restore=tiles(4096,65536)"])
def test_columns_far_beyond_sixteen_bits(storage):
    a, x = matrix(9001, 300_000), vector(300_000)
    np.testing.assert_array_equal(run(SPMV, "i,k", storage, A=a, x=x), a @ x)


@pytest.mark.parametrize("storage", STORAGES)
def test_padding_makes_no_nan_of_an_infinity(storage):
    a, x = matrix(40, 50), vector(50)
    x[[0, 17]] = np.inf
    np.testing.assert_array_equal(run(SPMV, "i,k", storage, A=a, x=x), a @ x)


@pytest.mark.parametrize("storage", ["diagonals(4)", "columns(4)", "sliced(4)"])
def test_each_jammed_copy_of_a_walk_fetches_ahead_by_its_own_bounds(storage):
    """The padding puts each copy under a test of its own."""
    a, x = matrix(75, 50), vector(150).reshape(3, 50)
    kernel = Kernel("Z[j,i] = A[i,k] * X[j,k]", {"A": "csr"}, views={"X": [{"pad": [[1, 1], [0, 0]]}]})
    result = run(kernel, "i,j,k", f"restore={storage} tile=i:4 jam=j:5 prefetch=6", A=a, X=x)
    np.testing.assert_array_equal(result, np.pad(x, [(1, 1), (0, 0)]) @ a.T)


@pytest.mark.parametrize("form", ["table", "i8"])
@pytest.mark.parametrize("storage", ["columns(4)", "diagonals(4)", "sliced(4)"])
def test_fetching_ahead_reads_no_value_past_the_last(storage, form):
    a, x = matrix(76, 50), vector(150).reshape(50, 3)
    kernel = Kernel("Z[i,j] = A[i,k] * X[k,j]", {"A": "csr"})
    knobs = f"restore={storage} jam=i:4 tile=j:3 prefetch=16 values={form}"
    np.testing.assert_array_equal(run(kernel, "i,k,j", knobs, A=a, X=x), a @ x)


@pytest.mark.sampled
@pytest.mark.parametrize("rows", [40, 4000])
@pytest.mark.parametrize("storage", STORAGES)
def test_an_explicit_zero_stays_an_entry(storage, rows):
    a, x = matrix(rows, rows), vector(rows)
    a.data[::7], x[::5] = 0, np.nan
    np.testing.assert_array_equal(run(SPMV, "i,k", storage, A=a, x=x), a @ x)
    degrees = Kernel("y[i] = sum[k](1 if A[i,k])", {"A": "csr"})
    np.testing.assert_array_equal(run(degrees, "i,k", storage, A=a), np.diff(a.indptr))


@pytest.mark.parametrize("storage", ["sliced(8)", "sliced(1)", "reordered", "diagonals(4)"])
def test_two_restored_matrices_each_keep_their_rows(storage):
    a, b, x = matrix(75, 75), matrix(75, 75, seed=1), vector(75)
    kernel = Kernel("y[i] = A[i,k] * x[k] + B[i,k] * x[k]", {"A": "csr", "B": "csr"})
    np.testing.assert_array_equal(run(kernel, "i,k", f"restore=A:B:{storage}", A=a, B=b, x=x), (a + b) @ x)


@pytest.mark.parametrize("form", ["f32", "table"])
def test_a_negative_zero_keeps_its_sign(form):
    a = sparse.csr_array(([0.0, -0.0, 2.0], [0, 1, 2], [0, 1, 2, 3]))
    kernel = Kernel("y[i] = min[k](1 / A[i,k] if A[i,k])", {"A": "csr"})
    assert run(kernel, "i,k", f"values={form}", A=a).tolist() == [np.inf, -np.inf, 0.5]


@pytest.mark.parametrize(
    ("form", "values", "unfit"),
    [
        ("constant", [0.3], 0.4),
        ("constant", [0.0], -0.0),
        ("i8", [-128, 127], 128),
        ("i8", [0, 1], -0.0),
        ("i16", [300, -7], 0.5),
        ("f32", [0.25, 1e10], 0.1),
    ],
)
@pytest.mark.parametrize(
    "storage", ["", "restore=sliced(8) tile=i:8 narrow", STORAGES[0], "restore=bsr(2,3)"]
)
def test_smaller_values_are_exact_or_refused(storage, form, values, unfit):
    a, x = matrix(40, 50), vector(50)
    a.data = np.resize(np.array(values, float), a.nnz)
    np.testing.assert_allclose(run(SPMV, "i,k", f"{storage} values={form}", A=a, x=x), a @ x, atol=1e-14)
    a.data[5] = unfit
    with pytest.raises(UnfitValues, match=form):
        run(SPMV, "i,k", f"{storage} values={form}", A=a, x=x)


@pytest.mark.parametrize("form", ["constant", "i8", "table"])
def test_an_intermediate_on_the_same_pattern_keeps_its_own_values(form):
    a, x = matrix(40, 40), vector(40) / 3
    a.data[:] = 2
    kernel = Kernel("S[i,k] = A[i,k] * x[k]; y[i] = S[i,k] + S[k,i]", {"A": "csr"})
    right = (a * x).sum(axis=0) + (a * x).sum(axis=1)
    np.testing.assert_allclose(run(kernel, "S.i,S.k,y.i,y.k", f"values={form}", A=a, x=x), right, atol=1e-13)


def test_a_table_holds_up_to_256_values():
    a, x = matrix(200, 50), vector(50)
    a.data = np.resize(np.arange(1, 256) / 7, a.nnz)
    np.testing.assert_allclose(run(SPMV, "i,k", f"{STORAGES[0]} values=table", A=a, x=x), a @ x, atol=1e-12)
    a.data[0] = np.pi
    with pytest.raises(UnfitValues):
        run(SPMV, "i,k", f"{STORAGES[0]} values=table", A=a, x=x)


@pytest.mark.parametrize(
    "storage", ["", "threads=2", STORAGES[0], f"{STORAGES[0]} values=f32", "restore=sliced(8) tile=i:8"]
)
def test_one_triangle_serves_a_symmetric_matrix(storage):
    a, x = matrix(61, 61), vector(61)
    np.testing.assert_array_equal(run(SPMV, "i,k", f"{storage} symmetric", A=a + a.T, x=x), (a + a.T) @ x)
    problem = problem_for(SPMV, {"A": a, "x": x})
    code = generate(problem, Schedule(candidate_for(SPMV, "i,k"), Knobs.parse("symmetric")), host()).compile()
    with pytest.raises(UnfitValues, match="not symmetric"):
        code.bind(Operands(problem, {"A": a, "x": x}))


MIRRORED = {
    "y[i] = A[i,k] * x[k]": lambda a, x, X: a @ x,
    "y[k] = x[i] * A[i,k] * x[k]": lambda a, x, X: x @ a * x,
    "C[i,j] = A[i,k] * X[k,j]": lambda a, x, X: a @ X,
    "C[j,i] = A[k,i] * X[k,j] if k != i": lambda a, x, X: (a @ X - a.diagonal()[:, None] * X).T,
    "C[i,k] = A[i,k] * x[k]": lambda a, x, X: a.toarray() * x,
    "t[] = A[i,k] * X[i,j] * X[k,j]": lambda a, x, X: (a @ X * X).sum(),
}


@pytest.mark.parametrize("seed", range(30))
def test_the_knobs_that_rest_on_values_go_with_the_others(seed):
    random, (expr, meaning) = np.random.default_rng(seed), list(MIRRORED.items())[seed % len(MIRRORED)]
    kernel, a = Kernel(expr, {"A": "csr"}), matrix(37, 37, seed)
    arrays = {"A": 2 * (a + a.T), "x": vector(37), "X": vector(37 * 5).reshape(37, 5)}
    operands, candidates = {name: arrays[name] for name in kernel.inputs}, orders(kernel, convert=True)
    problem, candidate = problem_for(kernel, operands), candidates[random.integers(len(candidates))]
    first = ["symmetric", f"values={random.choice(['i8', 'f32', 'table'])}"][: random.integers(1, 3)]
    knobs = draw_knobs(random, problem, candidate, first)
    executable = compile_checked(problem, candidate, knobs, tiny_caches=random.random() < 0.5)
    (result,) = results_of(executable, problem, operands)
    np.testing.assert_array_equal(result, meaning(*arrays.values()), f"{candidate} {knobs}")


@pytest.mark.parametrize("expr", ["y[k] = A[i,k] * b[i]", "y[k] = A[i,k] * b[i] / sum[k](A[i,k])"])
def test_threads_take_parts_of_an_output_too_large_to_copy(expr):
    kernel, a, b = Kernel(expr, {"A": "csr"}), matrix(75, 50), vector(75)
    problem, cpu = problem_for(kernel, {"A": a, "b": b}), replace(host(), caches=(64, 128, 256))
    code = generate(problem, Schedule(candidate_for(kernel, "i,k"), Knobs.parse("threads=3")), cpu)
    assert any("private" in buffer.name for buffer in code.program.buffers) == ("sum" in expr)
    result = code.compile(checked=True).bind(Operands(problem, {"A": a, "b": b}))()
    np.testing.assert_allclose(result, b / (a.sum(axis=1) if "sum" in expr else 1) @ a, atol=1e-12)
