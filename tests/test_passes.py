"""The passes keep the meaning of loops, for every reducer and type, and with extents read at run time."""

from dataclasses import replace

import numpy as np
import pytest
from handbuilt import compiled, optimised
from scipy import sparse

from autotune.codegen import growth, jit
from autotune.codegen.cpu import host
from autotune.codegen.module import emit
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.language.types import TYPES
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.builder import Builder
from autotune.loops.traversal import all_expressions, walk
from autotune.native.arrays import was_allocated_here, zeros

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
LENGTHS = [0, 1, 2, 3, 5, 8, 9, 15, 16, 23, 40]
PATTERN = np.array([np.random.default_rng(n).permutation(40) < n for n in LENGTHS])
CASES = [
    (type, reducer)
    for type, element in TYPES.items()
    for reducer, row in REDUCERS.items()
    if not element.is_narrow
    and not reducer.startswith("arg")
    and element.kind in OPERATORS[row.operator].kinds
    and (reducer not in ("any", "all") or type in ("bool", "f32"))
]


def values(type, reducer, *shape):
    """Their sums and products are exact in any order."""
    rng, element = np.random.default_rng(shape), TYPES[type]
    pool = {"sum": [-2, -1, 0, 1, 3], "prod": [-1, 1, 1, 1, 1, 2], "any": [0, 0, 0, 1], "all": [1] * 30 + [0]}
    chosen = rng.choice(pool.get(reducer, range(-9, 9)), shape)
    if element.kind == "complex":
        chosen = chosen * rng.choice([1, 1j], shape)
    if element.kind == "float" and reducer in ("min", "max"):
        chosen = np.where(rng.random(shape) < 0.01, np.nan, chosen)
    return chosen.astype(element.numpy)


def reduced(reducer, terms, where):
    element = next(type for type in TYPES.values() if not type.is_narrow and type.numpy == terms.dtype)
    ufunc = OPERATORS[REDUCERS[reducer].operator].numpy
    return ufunc.reduce(terms, 1, where=where, initial=REDUCERS[reducer].identity(element)).astype(
        terms.dtype
    )


class Csr:
    def __init__(self, builder, type):
        self.builder = builder
        self.pos, self.crd = (builder.buffer(name, "uint32", "input") for name in ("pos", "crd"))
        self.values = builder.buffer("A", type, "input")

    def row(self, i, marks=()):
        begin, end, size = (ir.Load(self.pos, a.expr(at)) for at in (i, a.add(i, 1), len(PATTERN)))
        return self.builder.loop("p", begin, end, loop="k", level_size=size, **dict(marks))

    @staticmethod
    def arrays(dense):
        stored = sparse.csr_array(PATTERN)
        return {"pos": stored.indptr.astype("u4"), "crd": stored.indices.astype("u4"), "A": dense[PATTERN]}


def product(type, reducer, order, row_marks=(), **marks):
    """C[i,j] = reducer[k](A[i,k] * B[k,j] if A[i,k]), where j has an extent read at run time."""
    builder = Builder()
    matrix, n = Csr(builder, type), builder.extent("n")
    b, c = builder.buffer("B", type, "input"), builder.buffer("C", type, "output")

    def term(p, j):
        k = ir.Load(matrix.crd, p)
        return a.multiply(ir.Load(matrix.values, p), ir.Load(b, a.add(a.multiply(k, n), j)))

    with builder.stage("product"), builder.loop("i", 0, len(PATTERN), loop="i") as i:
        with builder.loop("j", 0, n, loop="j", **marks) as j:
            total = builder.declare("total", a.identity(reducer, type))
            if order == "ijk":
                with matrix.row(i, row_marks) as p:
                    builder.assign(total, term(p, j), reducer)
            builder.store(c, a.add(a.multiply(i, n), j), total)
        if order == "ikj":
            with matrix.row(i, row_marks) as p, builder.loop("j", 0, n, loop="j") as j:
                builder.store(c, a.add(a.multiply(i, n), j), term(p, j), reducer)
    return builder.program()


def check_product(run, type, reducer, widths):
    dense = values(type, reducer, *PATTERN.shape)
    for n in widths:
        b, c = values(type, reducer, 40, n), np.ones((len(PATTERN), n), TYPES[type].numpy)
        run(n, **Csr.arrays(dense), B=b, C=c)
        np.testing.assert_array_equal(c, reduced(reducer, dense[:, :, None] * b, PATTERN[:, :, None]))


@pytest.mark.sampled
@pytest.mark.parametrize(("type", "reducer"), CASES)
def test_a_sparse_product_in_every_semiring(type, reducer):
    for order, marks, row_marks in [
        ("ikj", {}, {}),
        ("ijk", {"tile": 12}, {"prefetch": 2}),
        ("ijk", {"jam": 2}, {"accumulators": 3, "stream": 8}),
    ]:
        check_product(
            compiled(product(type, reducer, order, row_marks, **marks)), type, reducer, [0, 1, 23, 191]
        )


@pytest.mark.parametrize("bits", [128, 512])
@pytest.mark.parametrize("type", ["c128", "c64", "f32"])
def test_other_widths_of_vector(type, bits):
    run = compiled(product(type, "sum", "ijk", tile=35), vector_bits=bits)
    check_product(run, type, "sum", [1, 34, 35, 69])


@pytest.mark.parametrize(("type", "reducer"), CASES)
def test_a_dense_reduction_under_a_mask_and_a_bound(type, reducer):
    """y[i] = reducer[k](X[i,k] if M[i,k] and 5 * i <= k), where the last rows' loops start past their end."""
    builder = Builder()
    x, m = builder.buffer("X", type, "input"), builder.buffer("M", "bool", "input")
    y = builder.buffer("y", type, "output")
    with builder.stage("reduce"), builder.loop("i", 0, len(PATTERN), loop="i") as i:
        total = builder.declare("total", a.identity(reducer, type))
        with builder.loop("k", a.multiply(i, 5), 40, loop="k") as k:
            at = a.add(a.multiply(i, 40), k)
            builder.assign(
                total, a.select(ir.Load(m, at), ir.Load(x, at), a.identity(reducer, type)), reducer
            )
        builder.store(y, i, total)
    dense, mask = values(type, reducer, *PATTERN.shape), PATTERN[::-1].copy()
    found = np.ones(len(mask), dense.dtype)
    compiled(builder.program())(X=dense, M=mask, y=found)
    rows, columns = np.indices(mask.shape)
    np.testing.assert_array_equal(found, reduced(reducer, dense, mask & (5 * rows <= columns)))


@pytest.mark.parametrize(("memory", "type"), [("f16", "f32"), ("bf16", "f64"), ("i8", "i32"), ("u8", "i64")])
def test_an_update_in_memory_is_done_in_the_type_of_the_arithmetic(memory, type):
    builder = Builder()
    x, y = builder.buffer("x", type, "input"), builder.buffer("y", memory, "output")
    with builder.stage("update"), builder.loop("i", 0, 23, loop="i", tile=23) as i:
        builder.store(y, i, ir.Load(x, i), "max")
    given, found = (np.arange(23) * 5).astype(TYPES[type].numpy), np.arange(23)[::-1].astype(y.numpy)
    expected = np.maximum(found.astype(given.dtype), given)
    compiled(builder.program())(x=given, y=found)
    np.testing.assert_array_equal(found.astype(given.dtype), expected)


@pytest.mark.parametrize("type", ["f64", "f32"])
def test_a_softmax_over_sparse_rows_runs_in_vectors_and_in_place(type):
    builder = Builder()
    matrix, shift = Csr(builder, type), builder.buffer("shift", type, "input")
    e, z = builder.buffer("E", type, "output"), builder.buffer("z", type, "output")
    with builder.stage("softmax"), builder.loop("i", 0, len(PATTERN), loop="i") as i:
        total = builder.declare("total", a.number(0, type))
        with matrix.row(i) as p:
            power = builder.let(
                "e", a.apply("exp", a.add(ir.Load(e, p), ir.Load(shift, ir.Load(matrix.crd, p))))
            )
            builder.store(e, p, power)
            builder.assign(total, power, "sum")
        builder.store(z, i, total)
    body = optimised(builder.program()).stages[0].body
    assert all(ir.lanes_of(x) > 1 for x in all_expressions(body) if isinstance(x, ir.Unary))
    scores, shifts = values(type, "sum", *PATTERN.shape), values(type, "sum", 40)
    found, sums = scores[PATTERN], np.ones(len(PATTERN), scores.dtype)
    compiled(builder.program())(**Csr.arrays(scores), shift=shifts, E=found, z=sums)
    np.testing.assert_allclose(found, np.exp(scores + shifts)[PATTERN], rtol=1e-6)
    np.testing.assert_allclose(sums, np.exp(scores + shifts).sum(1, where=PATTERN), rtol=1e-6)


def one_loop(fill, **arrays):
    builder = Builder()
    x, y = builder.buffer("x", "f64", "input"), builder.buffer("y", "f64", "output")
    with builder.stage("loop"):
        fill(builder, x, y)
    compiled(builder.program())(**arrays)
    return arrays["y"]


def test_a_recurrence_through_memory_stays_in_order():
    def fill(builder, x, y):
        with builder.loop("i", 1, 50, loop="i") as i:
            builder.store(y, i, a.add(ir.Load(y, a.add(i, -1)), ir.Load(x, i)))

    assert one_loop(fill, x=np.ones(50), y=np.zeros(50)).tolist() == list(range(50))


def test_a_total_is_whole_wherever_it_is_read():
    def fill(builder, x, y):
        total = builder.declare("total", a.number(0, "f64"))
        with builder.loop("i", 0, 3, loop="i", jam=2) as i:
            with builder.loop("k", 0, 50, loop="k") as k:
                builder.assign(total, ir.Load(x, k), "sum")
            builder.store(y, i, total)

    assert one_loop(fill, x=np.ones(50), y=np.zeros(3)).tolist() == [50, 100, 150]


def test_a_test_of_an_index_still_guards_a_load_in_vector_code():
    def fill(builder, x, y):
        with builder.loop("i", 0, 50, loop="i") as i:
            builder.store(y, i, a.all_of(a.less(i, 21), a.less(0, ir.Load(x, i))))

    assert one_loop(fill, x=np.ones(21), y=np.zeros(50)).tolist() == [1] * 21 + [0] * 29


def test_code_stays_bounded_however_wide_the_strips():
    builder = Builder()
    x, y = builder.buffer("x", "f64", "input"), builder.buffer("y", "f64", "output")
    n, m = builder.extent("n"), builder.extent("m")
    with (
        builder.stage("transpose"),
        builder.loop("i", 0, n, loop="i", jam=1024) as i,
        builder.loop("j", 0, m, loop="j", tile=1024) as j,
    ):
        builder.store(y, a.add(a.multiply(i, m), j), ir.Load(x, a.add(a.multiply(j, n), i)))
    assert growth.instructions(optimised(builder.program()).stages[0].body) < 10_000
    rows = product("f64", "sum", "ijk", {"accumulators": 16}, tile=1024)
    (outer,) = rows.stages[0].body
    rows = replace(rows, stages=(ir.Stage("jammed", (replace(outer, jam=1024),)),))
    unrolled = optimised(rows)
    assert growth.instructions(unrolled.stages[0].body) < 10_000
    given, found = np.arange(3300.0).reshape(1100, 3), np.zeros((3, 1100))
    compiled(builder.program(), checked=False)(3, 1100, x=given, y=found)
    np.testing.assert_array_equal(found, given.T)


@pytest.mark.parametrize("offset", [0, 8, 32])
def test_stores_past_the_caches_at_any_alignment(offset):
    program = product("f64", "sum", "ijk", tile=8)
    run, dense = compiled(program, nontemporal=True), values("f64", "sum", *PATTERN.shape)
    for n in (16, 13):
        b, c = values("f64", "sum", 40, n), zeros((len(PATTERN), n), "d", offset=offset)
        run(n, **Csr.arrays(dense), B=b, C=c)
        np.testing.assert_array_equal(c, (dense * PATTERN) @ b)
    text = emit(optimised(program, 256, nontemporal=True), host(), 256)
    assert "!nontemporal" in str(jit.optimise(text, host()))
    updating = optimised(product("f64", "sum", "ikj"), 256, nontemporal=True)
    assert "!nontemporal" not in str(jit.optimise(emit(updating, host(), 256), host()))


def test_prefetching_covers_a_row_that_an_inner_loop_reads():
    program = product("f64", "sum", "ikj", {"prefetch": 5})
    fetched = {s.buffer.name for s in walk(optimised(program).stages[0].body) if isinstance(s, ir.Prefetch)}
    assert fetched == {"B"}
    check_product(compiled(program), "f64", "sum", [1, 37])


@pytest.mark.parametrize("type", ["f64", "f32", "c64"])
def test_zeros_as_a_mask_hide_infinities_and_set_no_flag(type):
    builder = Builder()
    x, w = builder.buffer("x", type, "input"), builder.buffer("w", type, "input")
    y, flags = builder.buffer("y", type, "output"), builder.buffer("flags", "bool", "output")
    with builder.stage("masked"), builder.loop("i", 0, len(PATTERN), loop="i", tile=8) as i:
        total, touched = builder.declare("total", a.number(0, type)), builder.declare("touched", ir.FALSE)
        with builder.loop("k", 0, 40) as k:
            weight = builder.let("weight", ir.Load(w, a.add(a.multiply(k, len(PATTERN)), i)))
            stored = a.cast(weight, "bool")
            other = ir.Load(x, a.add(a.multiply(k, len(PATTERN)), i))
            builder.assign(total, a.select(stored, a.multiply(weight, other)), "sum")
            builder.assign(touched, stored, "any")
        builder.store(y, i, total)
        builder.store(flags, i, touched)
    weights = (PATTERN.T * 3).astype(y.numpy, order="C")
    others = np.where(weights, 2, np.inf).astype(y.numpy)
    found, seen = np.ones(len(PATTERN), y.numpy), np.ones(len(PATTERN), bool)
    compiled(builder.program())(x=others, w=weights, y=found, flags=seen)
    assert found.tolist() == [6 * n for n in LENGTHS]
    assert seen.tolist() == [n > 0 for n in LENGTHS]


def test_large_arrays_are_aligned_zero_and_apart_within_a_page():
    arrays = [zeros(2**18 + n, "d", offset=8) for n in range(4)]
    assert all(x.ctypes.data % 64 == 8 and not x.any() for x in arrays)
    assert was_allocated_here(zeros(2**18, "d"))
    assert len({x.ctypes.data % 4096 for x in arrays}) == len(arrays)
