"""Binding some operands, new values, several outputs and dynamic extents, against NumPy and SciPy."""

import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.formats import n_out_of_m
from autotune.native import indexing
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import problem_for

SPMV = autotune.load_kernel("spmv")
RANDOM = np.random.default_rng(0)


def matrix(seed=0, shape=(40, 30), density=0.2):
    return sparse.random_array(shape, density=density, format="csr", rng=seed)


def compiled(kernel, operands, order="i,k", knobs="", dynamic=()):
    problem = problem_for(kernel, operands).with_dynamic(dynamic)
    return autotune.CompiledKernel(problem, Schedule(candidate_for(kernel, order), Knobs.parse(knobs)))


def spmv(knobs="", order="i,k", dynamic=()):
    return compiled(SPMV, {"A": matrix(), "x": np.ones(30)}, order, knobs, dynamic)


def untidy(format):
    """In no order, with duplicates and an explicit zero."""
    random = np.random.default_rng(1)
    rows, columns, values = random.integers(0, 40, 400), random.integers(0, 30, 400), random.random(400)
    values[7] = 0
    if format == "coo":
        return sparse.coo_array((values, (rows, columns)), shape=(40, 30))
    positions = np.searchsorted(np.sort(rows), np.arange(41))
    return sparse.csr_array((values, columns, positions), shape=(40, 30))


MATRICES = {
    "csr": matrix,
    "csc": lambda: matrix().tocsc(),
    "bsr": lambda: matrix().tobsr((2, 3)),
    "untidy-coo": lambda: untidy("coo"),
    "untidy-csr": lambda: untidy("csr"),
}


def test_the_free_operands_are_passed_in_each_call():
    a = matrix()
    call, before = spmv("restore=sliced(8)").bind(A=a), a.copy()
    a.indices[:] = 10**9
    x = RANDOM.random(30)
    readonly = np.broadcast_to(x, (30,))
    vectors = [x, 2 * x, np.repeat(x, 2)[::2], x.astype(np.float32), x.tolist(), readonly, x > 0.5, x]
    for vector, result in zip(vectors, [call(x=vector) for vector in vectors]):
        np.testing.assert_allclose(result, before @ np.asarray(vector))
    for out in (np.empty(40), np.empty(80)[::2], np.empty(40)):
        assert call(x=x, out=out) is out
        np.testing.assert_allclose(out, before @ x)


def test_a_dense_operand_can_be_the_bound_one():
    x = np.ones(30)
    call = spmv().bind(x=x)
    for a in (matrix(1), matrix(2), untidy("csr"), matrix(3).tocsc(), matrix(4)):
        x += 1
        np.testing.assert_allclose(call(A=a), a @ x)


def test_a_repeated_call_may_write_over_its_operand():
    a, x = matrix(shape=(30, 30)), RANDOM.random(30)
    call = compiled(SPMV, {"A": a, "x": x}).bind(A=a)
    for _ in range(3):
        right = a @ x
        np.testing.assert_allclose(call(x=x, out=x), right)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda f, call, x: call(),
        lambda f, call, x: call(x),
        lambda f, call, x: call(z=x),
        lambda f, call, x: call(x=x, A=matrix()),
        lambda f, call, x: call(x=x[1:]),
        lambda f, call, x: call(x=x * 1j),
        lambda f, call, x: call(x=None),
        lambda f, call, x: call(x=x, out=np.empty(39)),
        lambda f, call, x: call(x=x, out=np.broadcast_to(0.0, (40,))),
        lambda f, call, x: call.update(A=matrix(1)),
        lambda f, call, x: call.update(A=matrix().data[1:]),
        lambda f, call, x: call.update(A=matrix().toarray()),
        lambda f, call, x: call.update(A=matrix() * 1j),
        lambda f, call, x: call.update(A=matrix().T),
        lambda f, call, x: call.update(x=x),
        lambda f, call, x: call.update(A=2 * matrix(), B=x),
        lambda f, call, x: call.update(matrix()),
        lambda f, call, x: f.bind(A=matrix(shape=(41, 30))),
        lambda f, call, x: f.bind(A=matrix().todia()).update(A=matrix().data),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(mistake):
    f, x = spmv(), np.ones(30)
    call = f.bind(A=matrix())
    call(x=x)
    with pytest.raises(autotune.DataError):
        mistake(f, call, x)
    np.testing.assert_allclose(call(x=x), matrix() @ x)


@pytest.mark.parametrize("part", ["indices", "indptr"])
@pytest.mark.parametrize("value", [-1, 30, 10**6])
@pytest.mark.parametrize("work_of_loading", [0, 2**62], ids=["natively", "in NumPy"])
def test_a_repeated_direct_call_still_checks_indices(part, value, work_of_loading, monkeypatch):
    monkeypatch.setattr(indexing, "_WORK_OF_LOADING", work_of_loading)
    f, a, x = spmv(), matrix(), np.ones(30)
    f(A=a, x=x), f(A=a, x=x)
    getattr(a, part)[-1] = value
    with pytest.raises(autotune.DataError):
        f(A=a, x=x)


@pytest.mark.parametrize("kind", MATRICES)
@pytest.mark.parametrize(
    ("order", "knobs"),
    [
        ("i,k", ""),
        ("k,i", ""),
        ("i,k", "restore=sliced(8) narrow"),
        ("i,k", "restore=bsr(4,4)"),
        ("i,k", "restore=dcsr threads=2"),
    ],
)
def test_new_values_reach_every_format(kind, order, knobs):
    f, a, x = spmv(knobs, order), MATRICES[kind](), RANDOM.random(30)
    whole, partial = f.bind(A=a, x=x), f.bind(A=a)
    first = whole()
    for spelled in (lambda b: b, lambda b: b.data, lambda b: b.tocoo(), lambda b: b.copy().tocoo().tocsc()):
        b = a.copy()
        b.data = RANDOM.normal(size=a.data.shape) * (RANDOM.random(a.data.shape) < 0.8)
        right = b.toarray() @ x
        for call in (whole, partial):
            call.update(A=spelled(b))
        assert whole() is first
        for result in (first, partial(x=x), pickle.loads(pickle.dumps(partial))(x=x)):
            np.testing.assert_allclose(result, right, atol=1e-12)


def test_new_values_may_move_what_a_format_stores():
    """Two of every four values are stored, and the values say which."""
    kernel = autotune.Kernel("y[i] = A[i,k] * x[k]", {"A": n_out_of_m(2, 4)})
    a, x = sparse.csr_array(np.ones((2, 8))), np.arange(8.0)
    a.data[:] = np.tile([1, 2, 0, 0], 4)
    call = compiled(kernel, {"A": a, "x": x}, "i,k.o,k.i").bind(A=a, x=x)
    for values in ([0, 0, 3, 4], [5, 0, 0, 6]):
        a.data[:] = np.tile(values, 4)
        call.update(A=a.data)
        np.testing.assert_allclose(call(), a @ x)


@pytest.mark.parametrize("knobs", ["values=constant", "restore=sliced(4) values=f32", "symmetric"])
def test_code_for_special_values_gives_way_to_others(knobs):
    special, x = sparse.csr_array((matrix(shape=(30, 30)) + matrix(shape=(30, 30)).T > 0) * 2.0), np.ones(30)
    other = special.copy()
    other.data = RANDOM.random(other.nnz)
    f = compiled(SPMV, {"A": special, "x": x}, "i,k", knobs)
    whole, partial = f.bind(A=special, x=x), f.bind(A=special)
    for a in (special, other, 3 * special):
        if a is not special:
            whole.update(A=a), partial.update(A=a.data)
        for result in (whole(), partial(x=x), f.bind(A=a, x=x)(), f(A=a, x=x)):
            np.testing.assert_allclose(result, a @ x)


def test_new_values_reach_an_operand_that_the_kernel_makes_dense():
    a, x = matrix(), np.ones(30)
    call = compiled(SPMV.replace(formats={"A": "dense"}), {"A": a, "x": x}).bind(A=a)
    call(x=x)
    call.update(A=3 * a)
    np.testing.assert_allclose(call(x=x), 3 * a @ x)


@pytest.mark.parametrize("knobs", ["", "inspect"])
def test_a_partly_bound_call_gives_new_sparse_results(knobs):
    kernel = autotune.Kernel("C[i,j] = A[i,k] * d[k] * A[k,j]", {"A": "csr", "C": "csr"})
    a, d = matrix(shape=(30, 30)), np.ones(30)
    call = compiled(kernel, {"A": a, "d": d}, "i,k,j", knobs).bind(A=a)
    results = [call(d=scale * d) for scale in (1, 2)]
    call.update(A=2 * a)
    for scale, result in zip((1, 2, 4), [*results, call(d=d)]):
        np.testing.assert_allclose(result.toarray(), scale * (a @ a).toarray())


def test_several_outputs_and_adding_in_place():
    kernel = autotune.Kernel(
        "q[i] = A[i,k] * x[k]; y[i] += alpha[] * q[i]", {"A": "csr"}, outputs=["q", "y"], types={"x": "f32"}
    )
    a, x, y = matrix(), np.ones(30, np.float32), np.zeros(40)
    f = compiled(kernel, {"A": a, "x": x, "y": y, "alpha": 2.0}, "i,k;i")
    out, partial, whole = np.empty(40), f.bind(A=a), f.bind(A=a, x=x, y=y, alpha=2.0)
    calls = [
        lambda: f(A=a, x=x, y=y, alpha=2.0),
        lambda: partial(x=x, y=y, alpha=2),
        lambda: partial(x=x, y=y, alpha=2, out=(out, None)),
        whole,
    ]
    for count, call in enumerate(calls + calls, start=1):
        q, total = call()
        assert total is y
        np.testing.assert_allclose(q, a @ x)
        np.testing.assert_allclose(y, 2 * count * (a @ x))
    np.testing.assert_allclose(out, a @ x)
    for wrong in (out, (out,), (out, out), (y, None)):
        with pytest.raises(autotune.DataError):
            partial(x=x, y=y, alpha=2, out=wrong)


def test_a_repeated_call_may_add_to_its_own_operand():
    a, x = matrix(shape=(30, 30)), np.ones(30)
    kernel = autotune.Kernel("y[i] += A[i,k] * x[k]", {"A": "csr"})
    call = compiled(kernel, {"A": a, "x": x, "y": x}).bind(A=a)
    call(x=x, y=np.zeros(30))
    for _ in range(2):
        right = x + a @ x
        np.testing.assert_allclose(call(x=x, y=x), right)


@pytest.mark.parametrize("knobs", ["", "narrow", "restore=sliced(8) narrow"])
def test_dynamic_extents_may_outgrow_narrow_indices(knobs):
    f = spmv(knobs, dynamic=True)
    for shape in [(5, 7), (20, 70_000), (0, 3), (20, 90_000), (5, 7)]:
        a, x = matrix(shape=shape, density=min(0.5, 50 / shape[1])), RANDOM.random(shape[1])
        for result in (f(A=a, x=x), f.bind(A=a)(x=x), f.bind(A=a, x=x)()):
            np.testing.assert_allclose(result, a @ x)
    with pytest.raises(autotune.DataError, match="clash"):
        f(A=matrix(), x=np.ones(31))


def test_threads_may_share_a_partly_bound_call():
    a = matrix(shape=(2000, 2000), density=0.01)
    vectors = list(RANDOM.random((200, 2000)))
    call = compiled(SPMV, {"A": a, "x": vectors[0]}).bind(A=a)
    with ThreadPoolExecutor(4) as threads:
        for x, result in zip(vectors, threads.map(lambda x: call(x=x), vectors)):
            np.testing.assert_allclose(result, a @ x)


def test_operands_from_torch():
    torch = pytest.importorskip("torch")
    a, x, out = matrix(), torch.ones(30, dtype=torch.float64), torch.empty(40, dtype=torch.float64)
    given = torch.sparse_coo_tensor(np.array(a.tocoo().coords), a.data, a.shape, check_invariants=True)
    call = spmv().bind(A=given, x=x)
    x *= 2
    call.update(A=given * 3)
    np.testing.assert_allclose(call(), 3 * a @ x.numpy())
    assert spmv()(A=given, x=x, out=out) is out
    np.testing.assert_allclose(out.numpy(), a @ x.numpy())


@pytest.mark.parametrize(
    ("expr", "order", "in_numpy"),
    [
        ("y[i] = A[i,k] * x[k]", "i,k", lambda a, x: a @ x),
        ("y[i] = A[i,k] * A[i,k] * x[k]", "i,k", lambda a, x: a**2 @ x),
        ("y[i] = relu(A[i,k] - 0.5) * x[k]", "i,k", lambda a, x: np.maximum(a - 0.5, 0) @ x),
        ("y[k] = A[i,k] * x[k]", "i,k", lambda a, x: a.sum(axis=0) * x),
    ],
)
def test_repeated_direct_calls_sum_duplicates(expr, order, in_numpy):
    x = RANDOM.random(30)
    f = compiled(autotune.Kernel(expr, {"A": "csr"}), {"A": matrix(), "x": x}, order)
    for a in (matrix(), untidy("csr"), untidy("csr")):
        np.testing.assert_allclose(f(A=a, x=x), in_numpy(a.toarray(), x))


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_repeated_sums_each_keep_their_own_result(format):
    kernel = autotune.Kernel("C[i,j] = A[i,j] + B[i,j]", dict.fromkeys("ABC", format))
    f = compiled(kernel, {"A": matrix(), "B": matrix()}, "i,j" if format == "csr" else "j,i")
    densities = (0.2, 0.2, 0.22, 0.9, 0.1, 0, 0, 0.3)
    pairs = [[matrix(seed, density=d).asformat(format) for seed in (1, 2)] for d in densities]
    for (a, b), total in zip(pairs, [f(A=a, B=b) for a, b in pairs]):
        total.check_format()
        assert (total.format, total.nnz) == (format, (a + b).nnz)
        np.testing.assert_array_equal(total.toarray(), (a + b).toarray())


@pytest.mark.parametrize(
    ("expr", "formats", "knobs", "in_numpy"),
    [
        ("C[i,j] = A[i,j] * x[j]", {"C": "csr"}, "", lambda a, b, x: a * x),
        ("C[i,j] = A[i,j] * x[j] + B[i,j]", {"C": "coo"}, "", lambda a, b, x: a * x + b),
        ("C[i,j] = A[i,j] * x[j] + B[i,j]", {"C": "dcsr"}, "", lambda a, b, x: a * x + b),
        ("C[i,j] = A[i,j] * x[j] + B[i,j]", {"C": "csr"}, "threads=2", lambda a, b, x: a * x + b),
        (
            "T[i,j] = A[i,j] * x[j] + B[i,j]; C[i,j] = T[i,k] * T[k,j]",
            {"T": "csr", "C": "csr"},
            "",
            lambda a, b, x: (a * x + b) @ (a * x + b),
        ),
    ],
)
def test_repeated_calls_keep_no_operand_and_give_new_sparse_results(expr, formats, knobs, in_numpy):
    a, names = matrix(shape=(30, 30)), [name for name in "AB" if name in expr]
    kernel = autotune.Kernel(expr, dict.fromkeys(names, "csr") | formats)
    order = "i,j;i,k,j" if kernel.is_program else "i,j"
    call = compiled(kernel, dict.fromkeys(names, a) | {"x": np.ones(30)}, order, knobs).bind(A=a)
    results = []
    for seed, density in enumerate((0.1, 0.1, 0.1, 0.9, 0, 0.3)):
        b, x = matrix(seed, (30, 30), density), RANDOM.random(30)
        results.append((call(x=x, **dict.fromkeys(names[1:], b)), in_numpy(a.toarray(), b.toarray(), x)))
        passed = weakref.ref(x), weakref.ref(b.data)
        del b, x
        assert not any(reference() is not None for reference in passed)
    for result, right in results:
        np.testing.assert_allclose(result.toarray(), right)


@pytest.mark.parametrize("format", ["csr", "dcsr"])
def test_a_result_that_is_too_large_is_refused_in_every_call(format, monkeypatch):
    a, kernel = matrix(shape=(30, 30)), autotune.Kernel("C[i,j] = A[i,k] * A[k,j]", {"A": "csr", "C": format})
    monkeypatch.setattr(autotune.limits, "MAX_ENTRIES", a.nnz)
    call = compiled(kernel, {"A": a}, "i,k,j").bind(A=a)
    for _ in range(2):
        with pytest.raises(autotune.LimitError):
            call()


def test_values_that_only_a_re_stored_form_has_are_not_lost():
    a, x = matrix(), RANDOM.random(30)
    call = spmv("restore=sliced(8)").bind(A=a)
    call(x=x)
    for scale in (2, 3, 4):
        call.update(A=scale * a.data)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(call))(x=x), 4 * a @ x)


@pytest.mark.parametrize("role", ["x", "out"])
def test_a_bound_array_cannot_be_resized_under_the_call(role):
    owner = np.ones(50)
    operands = {"A": matrix(), "x": np.ones(30), role: owner[: 30 if role == "x" else 40]}
    call = spmv().bind(**operands)
    with pytest.raises(ValueError, match="cannot resize"):
        owner.resize(10**6, refcheck=False)
    np.testing.assert_allclose(call(), matrix() @ np.ones(30))
    del call, operands
    owner.resize(10**6, refcheck=False)


@pytest.mark.parametrize("kind", ["strided", "an operand too"])
def test_a_bound_target_that_is_copied_is_read_in_each_call(kind):
    a, x = matrix(shape=(30, 30)), np.ones(30)
    y = np.zeros(60)[::2] if kind == "strided" else x
    kernel = autotune.Kernel("y[i] += A[i,k] * x[k]", {"A": "csr"})
    call = compiled(kernel, {"A": a, "x": x, "y": y}).bind(A=a, x=x, y=y)
    for start in (2, 3):
        y[:] = start
        right = y + a @ x
        np.testing.assert_allclose(call(), right)


@pytest.mark.parametrize("format", ["csr", "dcsr"])
def test_a_result_follows_the_pattern_of_an_intermediate_that_values_decide(format):
    kernel = autotune.Kernel(
        "T[i,j] = X[i,j] if X[i,j] > 0; C[i,j] = T[i,k] * A[k,j]; P[i,j] = 2 * T[i,j]; y[i] = C[i,j]",
        formats={"T": format, "P": format, "C": "csr"},
        outputs=["C", "P", "y"],
    )
    X, A = np.zeros((6, 6)), sparse.csr_array(np.tri(6))
    call = autotune.compile(kernel, {"X": X, "A": A}).bind(X=X, A=A)
    # The entries grow in number, move, and shrink.
    for values in (np.eye(6), np.tri(6), np.tri(6).T, -np.eye(6), np.ones((6, 6))):
        X[...] = values
        C, P, _ = call()
        assert P.data.size == np.count_nonzero(X > 0)
        np.testing.assert_array_equal(P.toarray(), 2 * np.maximum(X, 0))
        np.testing.assert_array_equal(C.toarray(), np.maximum(X, 0) @ A)
