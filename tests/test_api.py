"""compile, tune and pick, against NumPy and SciPy."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from drawing import draw
from scipy import sparse
from test_mlir_support import as_operands, expected, random_arrays, small_problem
from test_suite import SUMS_OF_PRODUCTS

import autotune
from autotune.compiler.schedule import Knobs, Schedule
from autotune.kernel_files import kernel_files, load_kernel
from autotune.lab.generator import generated_kernel
from autotune.runtime import tune as tuning
from autotune.storage.operands import problem_for

SPMM = autotune.load_kernel("spmm")
SPMV = autotune.load_kernel("spmv")
SPGEMM = autotune.load_kernel("spgemm")


def matrix(seed=0, shape=(40, 40), density=0.2):
    return sparse.random_array(shape, density=density, format="csr", rng=seed)


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


@pytest.fixture
def operands():
    return {"A": matrix(), "B": np.random.default_rng(1).random((40, 12))}


@pytest.mark.sampled
@pytest.mark.parametrize(
    "kernel", [*SUMS_OF_PRODUCTS, *map(generated_kernel, range(1, 41))], ids=lambda k: k.name
)
def test_the_predicted_schedules_are_right(kernel):
    problem = small_problem(kernel)
    arrays = random_arrays(problem)
    given, right = as_operands(kernel, arrays), expected(problem, arrays)
    f = autotune.compile(problem.kernel, given)
    for result in (f(**given), f.bind(**given)()):
        np.testing.assert_allclose(dense(result), right, rtol=1e-3 if kernel.dtype == "f32" else 1e-10)


def test_any_storage_of_the_same_shape_serves(operands):
    f, other = autotune.compile(SPMM, operands), matrix(5)
    unsorted = sparse.csr_array(
        (other.data[::-1], other.indices[::-1], other.nnz - other.indptr[::-1]), other.shape
    )
    wide = sparse.csr_array(
        (other.data, other.indices.astype(np.int64), other.indptr.astype(np.int64)), other.shape
    )
    b = operands["B"]
    for a in (
        other,
        other.tocsc(),
        other.tocoo(),
        other.todok(),
        sparse.csr_matrix(other),
        other.toarray(),
        unsorted,
        wide,
    ):
        np.testing.assert_allclose(f(A=a, B=b), a @ b)
    for odd in (
        np.asfortranarray(b),
        np.tile(b, 2)[:, ::2],
        b[::-1],
        b.astype(np.float32),
        b.tolist(),
        b > 0.5,
    ):
        np.testing.assert_allclose(f(A=other, B=odd), other @ np.asarray(odd))


def test_each_direct_call_gives_a_new_array(operands):
    f = autotune.compile(SPMM, operands)
    first = f(**operands)
    f(A=matrix(7), B=operands["B"])
    np.testing.assert_allclose(first, operands["A"] @ operands["B"])


def test_sparse_results_grow_and_shrink_from_call_to_call():
    f = autotune.compile(SPGEMM, {"A": matrix(), "B": matrix()})
    pairs = [(matrix(1, density=d), matrix(2, density=d)) for d in (0.02, 0.02, 0.5, 0, 0.1, 0.1)]
    for (a, b), result in zip(pairs, [f(A=a, B=b) for a, b in pairs]):
        result.check_format()
        assert result.nnz == (a @ b).nnz
        np.testing.assert_allclose(result.toarray(), (a @ b).toarray())


def test_out_may_be_strided_or_an_operand():
    a, x = matrix(), np.arange(40.0)
    f, right = autotune.compile(SPMV, {"A": a, "x": x}), a @ x
    for out in (np.empty(40), np.empty(80)[::2], x):
        assert f(A=a, x=x, out=out) is out
        np.testing.assert_allclose(out, right)


def test_a_bound_call_holds_sparse_operands_and_sees_dense_ones(operands):
    a, b = operands.values()
    call, before = autotune.compile(SPMM, operands).bind(**operands), a.copy()
    first = call()
    b *= 2
    a.indices[:] = 10**9
    assert call() is first
    np.testing.assert_allclose(first, before @ b)


@pytest.mark.parametrize("format", ["csr", "csc", "dcsr", "coo"])
def test_a_bound_sparse_result_follows_the_dense_operands(format):
    a, d = matrix(shape=(300, 300)), np.ones(300)
    scaled = autotune.Kernel("C[i,j] = A[i,j] * d[j]", {"A": format, "C": format})
    product = autotune.Kernel("C[i,j] = A[i,k] * d[k] * A[k,j]", {"A": "csr", "C": format})
    calls = [autotune.compile(kernel, {"A": a, "d": d}).bind(A=a, d=d) for kernel in (scaled, product)]
    for scale in (1, 2, 0, 3):
        d[:] = scale
        for call, right in zip(calls, (a, a @ a)):
            result = call()
            np.testing.assert_allclose(result.toarray(), scale * right.toarray())
            result.eliminate_zeros()


def test_calls_from_several_threads_do_not_share_scratch():
    kernel = autotune.load_kernel("gnn")
    sets = [
        {"A": matrix(n, (500, 500)), "B": np.full((500, 32), n + 1.0), "W": np.ones((32, 8))}
        for n in range(4)
    ]
    f = autotune.compile(kernel, sets[0])
    with ThreadPoolExecutor(4) as threads:
        for given, result in zip(sets * 20, threads.map(lambda given: f(**given), sets * 20)):
            np.testing.assert_allclose(result, given["A"] @ given["B"] @ given["W"])


def test_an_order_means_that_order_and_no_knobs(operands):
    f = pickle.loads(pickle.dumps(autotune.compile(SPMM, operands, order=("k", "i", "j"))))
    assert (f.order, f.convert, f.knobs) == (("k", "i", "j"), ("A",), {})
    np.testing.assert_allclose(f(**operands), operands["A"] @ operands["B"])


def damaged(**changes):
    a = matrix()
    for name, (place, value) in changes.items():
        getattr(a, name)[place] = value
    return a


@pytest.mark.parametrize(
    "mistake",
    [
        lambda f, o: f(A=o["A"]),
        lambda f, o: f(**o, D=1),
        lambda f, o: f(o["A"], o["B"]),
        lambda f, o: f.bind(o),
        lambda f, o: f(A=o["A"], B=o["B"][:, :5]),
        lambda f, o: f(A=o["A"], B=o["B"] * 1j),
        lambda f, o: f(A="A.mtx", B=o["B"]),
        lambda f, o: f(A=damaged(indices=(3, 40)), B=o["B"]),
        lambda f, o: f(A=damaged(indices=(3, -1)), B=o["B"]),
        lambda f, o: f(A=damaged(indptr=(-1, 10**6)), B=o["B"]),
        lambda f, o: f(**o, out=np.empty((40, 11))),
        lambda f, o: f(**o, out=np.empty((40, 12), np.float32)),
        lambda f, o: f(**o, out=np.broadcast_to(0.0, (40, 12))),
        lambda f, o: f.bind(A=o["A"], B=np.asfortranarray(o["B"])),
        lambda f, o: f.bind(A=o["A"], B=o["B"].astype(np.float32)),
        lambda f, o: f.bind(A=o["A"], B=o["B"].tolist()),
        lambda f, o: f.bind(**o, out=o["B"]),
        lambda f, o: autotune.compile("spmm", o),
        lambda f, o: autotune.compile(SPMM, [o["A"], o["B"]]),
        lambda f, o: autotune.compile(SPMM, o, order=("i", "k")),
        lambda f, o: autotune.compile(SPMM, o, threads=0),
        lambda f, o: autotune.compile(SPMM, {**o, "A": damaged(indices=(3, 10**9))}),
        lambda f, o: autotune.tune(SPMM, {**o, "A": damaged(indices=(3, 10**9))}),
        lambda f, o: autotune.tune(SPMM, o, budget=-1),
        lambda f, o: autotune.tune(SPMM, o, threads=1.5),
        lambda f, o: autotune.pick(SPMM, "best"),
        lambda f, o: autotune.pick(SPMM, "adaptive", {"A": o["A"], "B": o["B"][:5]}),
    ],
)
def test_every_mistake_is_an_autotune_error(mistake, operands):
    with pytest.raises(autotune.Error):
        mistake(autotune.compile(SPMM, operands), operands)


def test_pick_needs_no_data():
    assert autotune.pick(SPMM, "default").order == ("i", "k", "j")
    assert autotune.pick(autotune.load_kernel("spgemm-outer"), "default") is None
    assert autotune.pick(SPMM, "adaptive") in autotune.orders(SPMM)


@pytest.mark.parametrize(
    ("name", "threads"), [("spmv", 1), ("dsmm", 2), ("gnn", 1), ("spgemm", 2), ("conv2d", 1)]
)
def test_a_tuned_kernel_is_right(name, threads):
    problem = small_problem(autotune.load_kernel(name))
    arrays = random_arrays(problem)
    given = as_operands(problem.kernel, arrays)
    f = autotune.tune(problem.kernel, given, budget=1, threads=threads)
    for result in (f(**given), f.bind(**given)()):
        np.testing.assert_allclose(dense(result), expected(problem, arrays))


def test_the_winner_is_cached_by_data_threads_and_budget(operands, monkeypatch):
    searches, search = [], tuning._searched
    monkeypatch.setattr(tuning, "_searched", lambda *arguments: searches.append(1) or search(*arguments))
    winner = autotune.tune(SPMM, operands, budget=0.2).schedule
    assert autotune.tune(SPMM, {**operands, "B": -operands["B"]}, budget=0.1).schedule == winner
    assert len(searches) == 1
    autotune.tune(SPMM, operands, budget=0.3)
    autotune.tune(SPMM, operands, budget=0.1, threads=2)
    autotune.tune(SPMM, {**operands, "A": matrix(9)}, budget=0.1)
    assert len(searches) == 4


@pytest.mark.sampled
@pytest.mark.parametrize("seed", range(20_000, 20_060))
def test_prediction_copes_with_any_kernel(seed):
    case = draw(seed)
    if not autotune.orders(case.kernel) or problem_for(case.kernel, case.operands).extents != case.extents:
        pytest.skip("The draw has no order, or its operands allow larger extents.")
    bindable = {
        n: x if sparse.issparse(x) else np.array(x, case.kernel.arithmetic.numpy)
        for n, x in case.operands.items()
    }
    f = autotune.compile(case.kernel, case.operands)
    np.testing.assert_array_equal(dense(f.bind(**bindable)()), case.expected)
    np.testing.assert_array_equal(dense(f(**case.operands)), case.expected)
    assert autotune.pick(case.kernel, "adaptive-static") in autotune.orders(case.kernel)


@pytest.mark.parametrize("width", ["", ", crdWidth = 16"])
@pytest.mark.parametrize(
    "expr", ["C[i,j] = A[i,k] * A[k,j]", "C[i,j] = A[i,j] * 2", "C[i,j] = A[i,j] + A[j,i]"]
)
def test_a_bound_call_survives_edits_to_its_last_result(expr, width):
    encoding = f"#sparse_tensor.encoding<{{ map = (i, j) -> (i : dense, j : compressed){width} }}>"
    kernel, a = autotune.Kernel(expr, formats={"A": "csr", "C": encoding}), matrix()
    wanted = (a @ a if "k" in expr else a + a.T if "+" in expr else a * 2).toarray()
    call = autotune.compile(kernel, {"A": a}).bind(A=a)
    alias = sparse.csr_array(call())
    alias.data[::2] = 0
    alias.eliminate_zeros()
    assert np.allclose(call().toarray(), wanted)
    call().resize((40, 50))
    assert np.allclose(call().toarray(), wanted)


@pytest.mark.parametrize("format", ["csr", "bsr(2,2)"])
def test_a_kernel_with_no_loops_compiles(format):
    kernel, a = autotune.Kernel("t[] = A[0,1]", formats={"A": format}), matrix(density=1)
    assert autotune.compile(kernel, {"A": a}).bind(A=a)() == a[0, 1]


def test_a_finite_value_that_f32_cannot_hold_is_refused():
    a, x = matrix(), np.ones(40)
    compiled = autotune.compile(SPMV.replace(dtype="f32"), {"A": a, "x": x})
    for operands in ({"A": a * 1e300, "x": x}, {"A": (a * -1e300).tocoo(), "x": x}, {"A": a, "x": x * 1e39}):
        with pytest.raises(autotune.DataError, match="past the range of f32"):
            compiled(**operands)
    assert np.isinf(compiled(A=a, x=x * np.inf)).any()


def test_a_kernel_prints_as_the_call_that_makes_it():
    for kernel in map(load_kernel, kernel_files("kernels")):
        assert eval(repr(kernel), {"Kernel": autotune.Kernel}) == kernel


def test_a_streamed_matrix_gives_the_right_product():
    a = autotune.load_tensor("mesh:1e6")
    operands = {"A": a, "x": np.arange(a.shape[1], dtype=float)}
    schedule = Schedule(autotune.orders(SPMV)[0], Knobs.parse("restore=sliced(8) tile=i:8 stream=512"))
    compiled = autotune.CompiledKernel(problem_for(SPMV, operands), schedule)
    assert "prefetch A.values" in compiled.loops()
    assert np.allclose(compiled.bind(**operands)(), a @ operands["x"])
