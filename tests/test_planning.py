"""What `compile` predicts and `tune` searches. Results are compared with SciPy's; no time is asserted."""

import pickle
import re
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import Kernel
from autotune.codegen.cpu import host
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs
from autotune.language import formats
from autotune.loops.printer import program_text
from autotune.nests import walking
from autotune.nests.plain import plain_tree
from autotune.planning import adaptive, sampling
from autotune.planning.planners import planner_for
from autotune.planning.predicted_cost import PredictedCost
from autotune.runtime import tune
from autotune.runtime.compiling import choice_for
from autotune.storage.operands import Operands, problem_for
from autotune.storage.unpack import to_entries

N = 3000
CSR = {"A": "csr"}
CPU = replace(host(), vector_bits=256, caches=(2**15, 2**19, 2**25))


@pytest.fixture(autouse=True)
def planned_for_one_cpu(monkeypatch):
    """Near ties fall differently on each CPU."""
    monkeypatch.setattr(adaptive, "host", lambda: CPU)


def matrix(rows, columns, per_row, seed=0):
    return sparse.random_array((rows, columns), density=per_row / columns, format="csr", rng=seed)


A, B, P = matrix(N, N, 6), matrix(N, N, 6, 1), matrix(N, N // 4, 4, 2)
x, X = np.random.default_rng(0).random(N), np.random.default_rng(1).random((N, 16))


def dense(result):
    return result.toarray() if sparse.issparse(result) else result


def compiled_and_right(kernel, operands, expected):
    compiled = autotune.compile(kernel, operands)
    np.testing.assert_allclose(dense(compiled.bind(**operands)()), dense(expected), atol=1e-10)
    np.testing.assert_allclose(dense(compiled(**operands)), dense(expected), atol=1e-10)
    return compiled


def generated(compiled, operands):
    return generate(problem_for(compiled.kernel, operands), compiled.schedule, host())


@pytest.mark.parametrize(
    ("expr", "operands", "expected", "temporaries"),
    [
        ("y[i] = A[i,j] * A[j,k] * A[k,l] * x[l]", {"x": x}, A @ (A @ (A @ x)), {(2, 3), (1, 2, 3)}),
        ("y[l] = x[i] * A[i,j] * A[j,k] * A[k,l]", {"x": x}, x @ A @ A @ A, {(0, 1), (0, 1, 2)}),
        ("y[j] = A[i,j] * A[i,k] * x[k]", {"x": x}, A.T @ (A @ x), {(1, 2)}),
        ("y[i] = x[i] - A[i,k] * A[k,l] * x[l]", {"x": x}, x - A @ (A @ x), {(2, 3)}),
        ("y[i] = tanh(sum[k,l](A[i,k] * A[k,l] * x[l]))", {"x": x}, np.tanh(A @ (A @ x)), {(1, 2)}),
        ("z[i] = 2 * x[i]; y[i] = A[i,k] * A[k,l] * z[l]", {"x": x}, A @ (A @ (2 * x)), {(2, 3)}),
    ],
)
def test_a_product_is_split_into_products_with_a_vector(expr, operands, expected, temporaries):
    compiled = compiled_and_right(Kernel(expr, CSR), {"A": A, **operands}, expected)
    for schedule in (compiled.schedule, compiled.direct_schedule):
        assert {knob.value for knob in schedule.knobs if knob.name == "temporary"} == temporaries


def test_a_loop_of_one_operand_is_summed_first():
    kernel, operands = Kernel("Z[j,k] = x[k] * b[j] * A[i,k]", CSR), {"A": A, "x": x, "b": x[:64]}
    assert compiled_and_right(kernel, operands, np.outer(x[:64], x * A.sum(axis=0))).knobs["temporary"] == (
        0,
        2,
    )


def test_the_dense_step_of_a_projection_is_jammed():
    kernel = Kernel("G[a,b] = X[i,a] * A[i,k] * X[k,b]", CSR)
    assert {"temporary", "jam"} <= compiled_and_right(kernel, {"A": A, "X": X}, X.T @ (A @ X)).knobs.keys()


def test_a_galerkin_product_goes_through_a_sparse_temporary():
    kernel = Kernel("C[a,b] = P[i,a] * A[i,k] * P[k,b]", dict.fromkeys("PAC", "csr"))
    line = sparse.diags_array([1.0, 2.0, 1.0], offsets=[-1, 0, 1], shape=(21, 21))
    smoothed = line @ sparse.kron(sparse.eye_array(7), np.ones((3, 1)))
    a, p = (sparse.csr_array(sparse.kron(sparse.kron(m, m), m, "csr")) for m in (line, smoothed))
    a.eliminate_zeros()
    p.eliminate_zeros()
    operands = {"A": a, "P": p}
    tree = generated(compiled_and_right(kernel, operands, p.T @ a @ p), operands).tree
    assert {t.tensor for t in walking.writes(*tree.nests) if t.storage.format} == {"t1", "C"}


def test_a_long_chain_is_planned_from_few_trees(monkeypatch):
    priced, price = [], PredictedCost._priced
    monkeypatch.setattr(PredictedCost, "_priced", lambda *given: priced.append(1) or price(*given))
    loops, small = "abcdefghijklmnop", matrix(8, 8, 3)
    kernel = Kernel(f"y[a] = {' * '.join(f'A[{i},{k}]' for i, k in pairwise(loops))} * x[p]", CSR)
    compiled_and_right(kernel, {"A": small, "x": x[:8]}, np.linalg.matrix_power(small.toarray(), 15) @ x[:8])
    assert len(priced) < 250


@pytest.mark.parametrize(
    ("expr", "others"),
    [
        ("y[i] = x[i] - A[i,k] * x[k]", {}),
        ("q[i] = A[i,k] * x[k]; d[] = q[i] * x[i]", {}),
        ("y[i] = min[k](A[i,k] + x[k] if A[i,k])", {}),
        ("y[i] = A[i,k] * B[k,l] * x[l]", {"B": B}),
    ],
)
def test_slices_help_inside_larger_expressions(expr, others):
    operands = {"A": A, "x": x, **others}
    compiled = autotune.compile(Kernel(expr), operands)
    assert re.fullmatch(("A:B:" if others else "") + r"sliced\(\d+\)", compiled.knobs["restore"])
    assert generated(compiled, operands).idle == ()
    assert Knobs.parse(str(compiled.schedule.knobs)) == compiled.schedule.knobs
    assert pickle.loads(pickle.dumps(compiled)).schedule == compiled.schedule
    np.testing.assert_allclose(compiled.bind(**operands)(), compiled(**operands))


@pytest.mark.parametrize("shape", [(0, 0), (0, 5), (5, 0)])
def test_a_sparse_intermediate_may_have_no_rows_or_no_columns(shape):
    y = autotune.evaluate("T[i,j] = A[i,j] + (i == j); y[i] = T[i,j]", A=sparse.csr_array(shape))
    np.testing.assert_array_equal(y, np.zeros(shape[0]))


def test_attention_on_a_large_graph_is_fused():
    kernel = Kernel("S[i,k] = exp(sum[d](X[i,d] * X[k,d])) if A[i,k]; O[i,j] = S[i,k] * X[k,j]", CSR)
    a, features = matrix(100_000, 100_000, 6), np.random.default_rng(0).random((100_000, 16))
    operands, weights = {"A": a, "X": features}, a.tocoo(copy=True)
    weights.data = np.exp((features[weights.row] * features[weights.col]).sum(axis=1))
    compiled = compiled_and_right(kernel, operands, weights @ features)
    assert len(generated(compiled, operands).tree.nests) == 1


@pytest.mark.parametrize("per_row", [6, 40])
def test_the_exponentials_of_a_sparse_row_run_in_vectors(per_row):
    kernel = Kernel("S[i,k] = exp(sum[d](X[i,d] * X[k,d])) if A[i,k]; O[i,j] = S[i,k] * X[k,j]", CSR)
    operands = {"A": (a := matrix(N, N, per_row)), "X": X}
    compiled = compiled_and_right(kernel, operands, (a != 0).multiply(np.exp(X @ X.T)) @ X)
    widths = re.findall(r"exp(?: :(\d+))? = exp", program_text(generated(compiled, operands).program))
    assert widths
    assert all(widths)


@pytest.mark.parametrize(("dtype", "size"), [("c128", 16), ("f64", 8), ("i32", 4)])
def test_a_tile_is_whole_vectors_that_fit_in_the_registers_in_any_type(dtype, size):
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", CSR, {"j": 128}, dtype=dtype)
    width = autotune.compile(kernel, {"A": (matrix(500, 100, 20) != 0).astype("i4")}).knobs["tile"][1]
    assert 8 * size * width / CPU.vector_bits in range(1, CPU.vector_registers // 2 + 1)


@pytest.mark.parametrize("rows", [2, 4])
def test_the_tiles_of_all_the_rows_of_a_block_fit_in_the_registers(rows):
    wide = np.random.default_rng(2).random((N, 128))
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": f"bsr({rows},{rows})"})
    width = compiled_and_right(kernel, {"A": A, "B": wide}, A @ wide).knobs["tile"][1]
    assert rows * 64 * width <= CPU.vector_bits * CPU.vector_registers


def test_a_layer_with_half_its_weights_shares_their_columns():
    W = sparse.random_array((200, 2000), density=0.5, format="csr", rng=0)
    X = np.random.default_rng(0).random((32, 2000))
    compiled = autotune.compile(Kernel("Y[b,o] = X[b,i] * W[o,i]"), {"W": W, "X": X})
    np.testing.assert_allclose(compiled.bind(W=W)(X=X), X @ W.T)
    assert compiled.knobs["restore"] == "columns(4)"


@pytest.mark.parametrize("divisor", ["", "/ A[i,i]"])
def test_a_sweep_of_short_chained_rows_runs_in_wavefronts(divisor):
    line = sparse.diags_array([-1.0, 4.0], offsets=[-1, 0], shape=(90, 90))
    lower = sparse.kronsum(line, line, format="csr")
    kernel = autotune.Kernel(f"x[i] = (b[i] - sum[k](A[i,k] * x[k] if k < i)) {divisor}", {"A": "csr"})
    assert "wavefronts" in autotune.compile(kernel, {"A": lower, "b": np.ones(90**2)}).knobs


def test_a_sweep_past_the_caches_fetches_its_wavefronts_ahead():
    line = sparse.diags_array([-1.0, 2.0], offsets=[-1, 0], shape=(700, 700))
    A, b = sparse.kronsum(line, line, format="csr"), np.ones(700**2)
    compiled = autotune.compile(
        Kernel("y[i] = (b[i] - sum[k](A[i,k] * y[k] if k < i)) / A[i,i]"), {"A": A, "b": b}
    )
    np.testing.assert_allclose(A @ compiled.bind(A=A)(b=b), b)
    assert {"wavefronts", "stream"} <= compiled.knobs.keys()


def test_a_direct_call_converts_only_where_that_pays_at_once():
    a = matrix(500, 20_000, 40)
    gram = compiled_and_right(Kernel("S[i,j] = A[i,k] * A[j,k]", {"A": "csr", "S": "csr"}), {"A": a}, a @ a.T)
    assert gram.direct_schedule.candidate.convert == ("A",)
    transposed = compiled_and_right(Kernel("y[k] = A[i,k] * x[i]", CSR), {"A": A, "x": x}, x @ A)
    assert transposed.direct_schedule.candidate.convert == ()


@pytest.mark.parametrize(
    ("given", "format"),
    [(A, formats.CSR), (A.tocsc(), formats.CSC), (A.tobsr((2, 2)), formats.bsr(2, 2))],
)
def test_a_sparse_operand_with_no_format_keeps_its_own(given, format):
    kernel, operands = Kernel("y[i] = A[i,k] * x[k]"), {"A": given, "x": x}
    assert compiled_and_right(kernel, operands, A @ x).kernel.formats == {"A": format}
    assert set(autotune.pick(kernel, operands=operands).order) == set(
        kernel.replace(formats={"A": format}).loops
    )
    np.testing.assert_allclose(autotune.compile(kernel, operands, order="i,k")(**operands), A @ x)
    assert autotune.compile(kernel.replace(formats={"A": "dense"}), operands).kernel.formats == {}


@pytest.mark.parametrize("entries", [3, 3000])
def test_no_schedule_is_predicted_that_does_not_fit_in_memory(entries):
    rows, columns = np.random.default_rng(0).integers(0, max(2, entries // 3), (2, entries))
    small = sparse.coo_array((np.ones(entries), (rows, columns)), shape=(1024, 1024))
    huge = sparse.coo_array((small.data, (rows << 30, columns << 30)), shape=(2**40, 2**40))
    kernel, operands = (
        Kernel("C[i,j] = A[i,k] * B[k,j]", dict.fromkeys("ABC", "dcsr")),
        {"A": huge, "B": huge},
    )
    compiled = autotune.compile(kernel, operands)
    for result in (compiled(**operands).tocoo(), compiled.bind(**operands)().tocoo()):
        shrunk = sparse.coo_array((result.data, (result.row >> 30, result.col >> 30)), shape=small.shape)
        np.testing.assert_allclose(shrunk.toarray(), (small @ small).toarray())


def test_a_reshaped_vector_is_walked_along_its_storage():
    shape = (200, 32, 33)
    views = {"T": [{"reshape": {"from": [200 * 32 * 33], "to": list(shape)}}]}
    kernel = Kernel("Z[k,j] = T[i,k,l] * b[i,j] * c[l,j]", {"T": "sparse"}, views=views)
    t = sparse.random_array((200 * 32 * 33,), density=0.05, rng=0)
    operands = {"T": t, "b": X[:200], "c": X[:33]}
    expected = np.einsum("ikl,ij,lj->kj", t.toarray().reshape(shape), X[:200], X[:33])
    for order in (
        compiled_and_right(kernel, operands, expected).order,
        autotune.pick(kernel, operands=operands).order,
    ):
        assert order.index("l") > max(order.index("i"), order.index("k"))


def test_an_operand_that_cannot_be_converted_still_gets_a_temporary():
    kernel = Kernel("Z[i,l] = A[k,i] * B[k,j] * W[j,l]", {"A": "(a,b)->(a:batch,b:compressed)"})
    assert "temporary" in compiled_and_right(kernel, {"A": A, "B": X, "W": X[:16]}, A.T @ X @ X[:16]).knobs


def test_a_pinned_order_is_kept_and_dynamic_extents_follow_the_kernel():
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", CSR, pinned=["j", "i", "k"], dynamic=["i"])
    compiled = autotune.compile(kernel, {"A": A, "B": X})
    assert compiled.order == compiled.direct_schedule.candidate.order == ("j", "i", "k")
    np.testing.assert_allclose(compiled(A=A[:101], B=X), A[:101] @ X)


def test_a_sparse_intermediate_has_estimated_entries():
    kernel = Kernel("T[i,j] = A[i,k] * A[k,j]; y[i] = T[i,j] * x[j]", CSR)
    problem, choice = problem_for(kernel, operands := {"A": A, "x": x}), choice_for(kernel, operands)
    tree = plain_tree(problem, ("T.i", "T.k", "T.j", "y.i", "y.j"))
    statistics = planner_for(problem, choice).predicted_cost.counter.statistics(tree)
    assert statistics["T"].entries == pytest.approx((A @ A).nnz, rel=0.2)


@pytest.mark.parametrize("given", [A, A.tocoo()])
@pytest.mark.parametrize(
    ("expr", "columns"), [("y[i] = A[i,k] * x[k]", N), ("d[] = x[i] * A[i,k] * x[k]", None)]
)
def test_a_sample_keeps_whole_rows(monkeypatch, given, expr, columns):
    monkeypatch.setattr(sampling, "ENTRIES", A.nnz // 5)
    operands = {"A": given, "x": x}
    sample = sampling.row_sample(Operands(problem_for(Kernel(expr, CSR), operands), operands))
    cut = to_entries(sample.operands.sources["A"]).to_scipy()
    assert cut.shape == (N // 5, columns or N // 5) and sample.scale == 5
    assert np.isin(cut.sum(axis=1).round(9), A.sum(axis=1).round(9)).all()


def test_a_samples_winner_is_never_returned_if_it_is_wrong_on_the_whole(monkeypatch):
    class WrongOnTheWhole(tune.Harness):
        def __init__(self, operands, *rest):
            super().__init__(operands, *rest)
            self.is_whole = operands.sources["A"].shape == A.shape

        def check(self, trial):
            if self.is_whole:
                trial.status, trial.detail = "wrong", "It differs in the last row."
            return super().check(trial)

    monkeypatch.setattr(sampling, "ENTRIES", A.nnz // 5)
    monkeypatch.setattr(tune, "Harness", WrongOnTheWhole)
    # However slow the machine, the finalists race on the whole.
    monkeypatch.setattr(tune, "_affordable", lambda harness, schedules, seconds: [*schedules] * 2)
    with pytest.raises(autotune.Error, match=r"No schedule ran to a right result.*last row"):
        autotune.tune(Kernel("y[i] = A[i,k] * x[k]"), {"A": A, "x": x}, budget=0.1)


def test_a_program_is_tuned_on_a_sample(monkeypatch):
    monkeypatch.setattr(sampling, "ENTRIES", A.nnz // 5)
    kernel, operands = Kernel("q[i] = A[i,k] * x[k]; d[] = q[i] * x[i]", outputs=["q", "d"]), {"A": A, "x": x}
    tuned = autotune.tune(kernel, operands, budget=3, dynamic=True)
    assert generated(tuned, operands).idle == ()
    for q, d in (tuned.bind(**operands)(), tuned(**operands)):
        np.testing.assert_allclose(q, A @ x)
        np.testing.assert_allclose(d, x @ A @ x)
    np.testing.assert_allclose(tuned(A=A[:50, :50], x=x[:50])[0], A[:50, :50] @ x[:50])
