"""Index arrays and ranks, against NumPy."""

import pickle
import tracemalloc
from itertools import combinations

import commandline
import numpy as np
import pytest
from cases.indexed import CASES
from running import dense, run_checked
from scipy import sparse

import autotune
from autotune import DataError, Kernel, KernelError
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs
from autotune.ordering.admissible import joined
from autotune.ordering.candidates import sample

MOST_ORDERS = 24
MESSAGES = "H[dst[e],j] = X[src[e],j]"
ASSEMBLY = "G[dof[e,a],dof[e,b]] = K[e,a,b]"
SRC, DST, X = np.array([2, 0, 2, 1]), np.array([1, 1, 1, 0]), np.arange(6.0).reshape(3, 2)
RECEIVED = np.array([X[1], X[0] + 2 * X[2]])

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])


def prepared(case):
    _, arguments, operands, (expected,) = case
    kernel = Kernel(**arguments)
    return (
        kernel,
        {n: sparse.coo_array(x) if n in kernel.formats else x for n, x in operands.items()},
        expected,
    )


def every_order(kernel):
    """In a program, each order of each statement comes once beside walks, and once beside groupings."""
    if not kernel.is_program:
        return autotune.orders(kernel, convert=True)
    own, found = [autotune.orders(statement, convert=True) for statement in kernel.statements], []
    for converts in ((), ("dst",)):
        others = [next(c for c in orders if c.convert == converts) for orders in own]
        for n, orders in enumerate(own):
            found += (joined(kernel, [*others[:n], order, *others[n + 1 :]]) for order in orders)
    return list(dict.fromkeys(found))


@each_case
def test_a_case_in_every_order(case, pytestconfig):
    """Where there are many, a sample of them, unless --draws is raised."""
    kernel, operands, expected = prepared(case)
    candidates = every_order(kernel)
    for candidate in (
        candidates if pytestconfig.getoption("draws") > 200 else sample(candidates, [], MOST_ORDERS)
    ):
        found = run_checked(kernel, operands, candidate)
        np.testing.assert_allclose(found, expected, 1e-12, 1e-12, err_msg=str(candidate))


@each_case
def test_a_case_through_the_default_calls(case):
    kernel, operands, expected = prepared(case)
    compiled = autotune.compile(kernel, operands)
    bound = pickle.loads(pickle.dumps(compiled.bind(**operands)))
    evaluated = autotune.evaluate(kernel.expr, sizes=case[1].get("sizes"), **operands)
    for found in (compiled(**operands), bound(), evaluated):
        np.testing.assert_allclose(dense(found), expected, 1e-12, 1e-12)


def test_walking_and_grouping_are_candidates_of_one_kernel():
    conversions = {candidate.convert for candidate in autotune.orders(Kernel(MESSAGES))}
    assert conversions == {(), ("dst",), ("src",)}


def test_the_extent_of_a_scatter():
    operands = {"X": X, "src": SRC, "dst": DST}
    assert autotune.evaluate(MESSAGES, **operands).shape == (2, 2)
    assert autotune.evaluate(MESSAGES, sizes={"dst": 5}, **operands).shape == (5, 2)
    assert autotune.evaluate(f"{MESSAGES} * X[dst[e],j]", **operands).shape == (3, 2)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u4", "i4", "u8", ">i8"])
def test_any_integers_serve(dtype):
    src = np.repeat(SRC.astype(dtype), 2)[::2]
    np.testing.assert_array_equal(autotune.evaluate(MESSAGES, X=X, src=src, dst=DST.astype(dtype)), RECEIVED)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"src": [2, 0, 3, 1]}, r"src: The index at \[2\] is 3, which is out of range"),
        ({"src": [2, -1, 0, 1]}, r"src: The index at \[1\] is -1, which is below zero"),
        ({"dst": [0, 0, 0, 2**32]}, r"dst: The index at \[3\] is 4294967296"),
        ({"dst": [0, 1, 0.5, 0]}, "dst: .*must hold integers"),
    ],
)
@pytest.mark.parametrize("order", ["e,j", "dst,e,j"])
def test_a_bad_index_is_refused_with_its_place(order, wrong, message):
    operands = {"X": X, "src": SRC.copy(), "dst": DST.copy()}
    compiled = autotune.compile(Kernel(MESSAGES), operands, order)
    for _ in range(3):
        compiled(**operands)
    for call in (compiled, compiled.bind):
        with pytest.raises(DataError, match=message):
            call(**operands | {name: np.array(values) for name, values in wrong.items()})


def test_an_index_that_is_spoilt_in_place_is_refused_unless_it_was_bound():
    operands = {"X": X, "src": SRC.copy(), "dst": DST}
    compiled = autotune.compile(Kernel(MESSAGES), operands)
    bound = compiled.bind(src=operands["src"], dst=DST)
    for _ in range(3):
        compiled(**operands)
    operands["src"][0] = 10**9
    with pytest.raises(DataError, match="1000000000"):
        compiled(**operands)
    np.testing.assert_array_equal(bound(X=X), RECEIVED)


@pytest.mark.parametrize("order", ["e,j", "j,e", "dst,e,j", "src,e,j"])
def test_threads_give_the_same_bits_in_each_run(order):
    random = np.random.default_rng(0)
    src, dst, x = (
        random.integers(50, size=40_000),
        random.integers(3, size=40_000),
        random.normal(size=(50, 4)),
    )
    operands = {"X": x, "src": src, "dst": dst}
    bound = autotune.compile(Kernel(MESSAGES), operands, order, threads=3).bind(**operands)
    first = bound().copy()
    np.testing.assert_allclose(first, [x[src[dst == n]].sum(0) for n in range(3)], 1e-10)
    assert all(bound().tobytes() == first.tobytes() for _ in range(20))


@pytest.mark.parametrize("order", ["rows,k,r,j", "rows,j,k,r", "r,k,j", "k,rows,r,j"])
def test_a_row_that_is_not_selected_cannot_spoil_a_result(order):
    kernel = Kernel("Z[k,j] = A[rows[r],k] * w[r] * B[rows[r],j]")
    a = np.array([[1, 2], [np.nan, np.inf], [3, 4]])
    operands = {"A": a, "B": a, "w": np.array([2.0, 3]), "rows": np.array([2, 0])}
    temporaries = (f"temporary={m}:{n}" for m, n in combinations(range(5), 2))
    for knobs in ("", "factor", *temporaries):
        try:
            found = run_checked(
                kernel,
                operands,
                autotune.compile(kernel, operands, order).schedule.candidate,
                Knobs.parse(knobs),
            )
        except IllegalKnob:
            continue
        np.testing.assert_array_equal(found, a[[2, 0]].T * [2, 3] @ a[[2, 0]], knobs)


def test_a_row_that_is_not_selected_adds_no_entry():
    kernel = Kernel("Z[k] = A[rows[r],k]", {"A": "csr", "Z": "(d0) -> (d0 : compressed)"})
    operands = {"A": sparse.csr_array([[1, 0], [0, np.nan], [3, 0]]), "rows": np.array([2, 0])}
    for candidate in autotune.orders(kernel, convert=True):
        assert autotune.compile(kernel, operands, candidate)(**operands).data.tolist() == [4]


@pytest.mark.parametrize("operator", ["//", "%", "/"])
def test_a_quotient_of_an_absent_intermediate_is_absent(operator):
    operands = {"A": sparse.csr_array([[7.0, 0, 0], [0, 0, 0]]), "c": np.array([2, 0, np.nan])}
    found = autotune.evaluate(f"t[k] = A[i,k]; y[k] = t[k] {operator} c[k]", **operands)
    assert found.tolist() == [{"//": 3, "%": 1, "/": 3.5}[operator], 0, 0]


@pytest.mark.parametrize("count", [1, 2, 10, 32, 33, 200])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_top_breaks_ties_by_the_lower_index(count, dtype):
    random = np.random.default_rng(count)
    a = (random.integers(-9, 9, (30, 150)) * (random.random((30, 150)) < random.random((30, 1)))).astype(
        dtype
    )
    ranks = np.argsort(np.argsort(np.where(a, -a, np.inf), 1, kind="stable"), 1)
    found = autotune.evaluate(f"T[i,k] = A[i,k] if top[k](A[i,k], {count})", A=sparse.csr_array(a))
    np.testing.assert_array_equal(found.toarray(), a * (ranks < count))


@pytest.mark.parametrize(
    "condition",
    ["S[i,j] > 1.5", "top[j](S[i,j], 3)", "top[j](S[i,j] if i != j, 3)", "top[j](S[i,j] / (j + 1), 3)"],
)
def test_a_filter_keeps_one_row_of_a_product(condition):
    a = sparse.random_array((3000, 300), density=0.03, rng=0, format="csr")
    text, operands = f"S[i,j] = A[i,k] * B[k,j]; T[i,j] = S[i,j] if {condition}", {"A": a, "B": a.T.tocsr()}
    compiled, whole = autotune.compile(Kernel(text, dict.fromkeys("ABT", "csr")), operands), a @ a.T
    compiled(**operands)
    tracemalloc.start()
    try:
        found, peak = compiled(**operands), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0 < found.nnz <= 9000 and abs(found - whole * (found != 0)).max() < 1e-12
    assert peak < whole.data.nbytes / 4


@pytest.mark.parametrize("reducer", ["argmax", "argmin"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, sparse.csc_array])
def test_a_place_is_numpys_with_ties_zeros_and_nans(reducer, form):
    a = np.array([[0, 0, 0, 0], [-1, 0, -1, 0], [2, 2, 0, 1], [1, np.nan, 5, np.nan], [-np.inf] * 4])
    found = autotune.evaluate(f"a[i] = {reducer}[k](A[i,k])", A=form(a))
    assert found.dtype == np.int64
    np.testing.assert_array_equal(found, getattr(a, reducer)(1))


@pytest.mark.parametrize("condition", ["w[k]", "w[k] * w[k]", "w[k] > 0.1", "abs(w[k]) and w[k] < 1"])
@pytest.mark.parametrize("text", ["a[i] = {}", "a[i] = b[i] + {}", "a[i] = b[i] + (1 if {} == 2) * 2"])
def test_a_fraction_is_true_in_the_guard_of_an_argmax(text, condition):
    operands = {"X": np.array([[1.0, 9, 3, 2]] * 2), "w": np.array([0.5, 0, 0.25, 0.75])}
    operands |= {"b": np.zeros(2)} if "b[" in text else {}
    found = autotune.evaluate(text.format(f"argmax[k](X[i,k] if {condition})"), **operands)
    np.testing.assert_array_equal(found, [2, 2])


@pytest.mark.parametrize("knobs", ["", "threads=3", "prefetch=16", "prefetch=6 threads=3"])
def test_selected_rows_of_any_length_are_copied_whole(knobs):
    random = np.random.default_rng(0)
    a = sparse.csr_array(np.tril(random.normal(size=(40, 40)), -1))
    rows = np.concatenate([random.integers(40, size=3000), [39, 0, 39]])
    kernel, operands = Kernel("Y[r,k] = 2 * A[rows[r],k]", {"A": "csr", "Y": "csr"}), {"A": a, "rows": rows}
    found = run_checked(kernel, operands, autotune.orders(kernel)[0], Knobs.parse(knobs))
    np.testing.assert_array_equal(found, 2 * a[rows].toarray())


def assembled(dof, k, size):
    places = np.repeat(dof, dof.shape[1], 1).ravel(), np.tile(dof, dof.shape[1]).ravel()
    return sparse.coo_array((k.ravel(), places), (size, size)).tocsr()


@pytest.mark.sampled
@pytest.mark.parametrize("knobs", ["inspect", "inspect threads=3"])
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_an_inspected_assembly_in_every_order(format, knobs):
    random = np.random.default_rng(0)
    dof, k = random.integers(9, size=(20, 3)), random.normal(size=(20, 3, 3))
    kernel = Kernel(ASSEMBLY, {"G": format}, sizes={"dof": 11})
    for candidate in autotune.orders(kernel, convert=True):
        if "G" in candidate.convert and candidate.order[0] in "eab":
            found = run_checked(kernel, {"K": k, "dof": dof}, candidate, Knobs.parse(knobs))
            np.testing.assert_allclose(found, assembled(dof, k, 11).toarray(), err_msg=str(candidate))


def test_an_assembly_that_cannot_be_inspected_is_grouped_and_not_sorted(tmp_path):
    exported = commandline.autotune("export", "assembly", "--predict", "-o", tmp_path / "assembly.ll")
    assert "(converts dof)" in exported.stdout


@pytest.mark.parametrize("elements", [0, 3000])
def test_a_bound_assembly_keeps_the_entries_that_were_zero_at_first(elements):
    random = np.random.default_rng(0)
    dof, k = np.arange(3000)[:, None] + [0, 1, 50, 51], random.normal(size=(3000, 4, 4))
    kernel = Kernel(ASSEMBLY, {"G": "csr"}, sizes={"dof": 3100})
    compiled = autotune.compile(kernel, {"K": k, "dof": dof}, dynamic=["e"])
    assert "G.structure.places" in compiled.loops()
    dof, k = dof[:elements], k[:elements]
    call = compiled.bind(dof=dof)
    for values in (0 * k, k, 2 * k):
        found, right = call(K=values), assembled(dof, values, 3100)
        np.testing.assert_array_equal(found.indptr, right.indptr)
        np.testing.assert_array_equal(found.indices, right.indices)
        np.testing.assert_allclose(found.data, right.data)
        found.indices[:] = 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[e] = x[p[e+1]]", "bare"),
        ("y[e] = x[p[q[e]]]", "bare"),
        ("p[e] = x[e]; y[e] = x[p[e]]", "input"),
        ("y[i] = x[i] if top[i](x[i], 0)", "top"),
    ],
)
def test_what_the_language_lacks_is_refused(text, message):
    with pytest.raises(KernelError, match=message):
        Kernel(text)
