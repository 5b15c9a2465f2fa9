"""Faults that random kernels found, each cut down to a small case."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from running import dense, run_checked
from scipy import sparse

import autotune
from autotune import CompiledKernel, Kernel
from autotune.codegen import jit
from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import IllegalKnob
from autotune.compiler.schedule import Knobs, Schedule
from autotune.loops import ir
from autotune.loops.traversal import renamed
from autotune.measure.reference.statements import expected_result
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import problem_for


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(float)


def run(kernel, arrays, order, **knobs):
    operands = {name: sparse.coo_array(a) if name in kernel.formats else a for name, a in arrays.items()}
    return run_checked(kernel, operands, candidate_for(kernel, order), Knobs.from_dict(knobs))


def test_a_renamed_variable_keeps_its_lanes():
    def body(name):
        return tuple(ir.Let(ir.Var(name, "f64", n), ir.Var(name, "f64", n)) for n in (4, 2, 1))

    assert renamed(body("b"), {"b": ir.Var("c", "f64")}) == body("c")


def test_jamming_around_strips_of_several_widths():
    a, b = whole_numbers(4, 7), whole_numbers(4, 7) + 1
    kernel = Kernel("z[i] = A[i,k] * B[i,k]")
    result = run(kernel, {"A": a, "B": b}, "i,k", jam=("i", 2), vector_bits=256)
    np.testing.assert_array_equal(result, (a * b).sum(axis=1))


def test_a_sum_collects_the_partial_sums_of_a_tile_and_of_its_remainder():
    a, b = whole_numbers(9, 2), whole_numbers(9, 3)
    result = run(Kernel("t[] = A[j,i] * B[j,k]"), {"A": a, "B": b}, "j,i,k", tile=("j", 2), threads=2)
    assert result == np.einsum("ji,jk->", a, b)


def test_a_sum_that_tiling_repeats_has_partial_sums_each_time():
    a = whole_numbers(5)
    result = run(Kernel("z[j] = a[i]", sizes={"j": 9}), {"a": a}, "j,i", tile=("j", 8))
    np.testing.assert_array_equal(result, np.full(9, a.sum()))


def test_long_rows_in_the_remainder_of_a_tile():
    a, b = whole_numbers(3, 40), whole_numbers(9, 40)
    kernel = Kernel("t[] = A[i,k] * B[j,k]", {"A": "csr"})
    assert run(kernel, {"A": a, "B": b}, "i,j,k", tile=("j", 8)) == (a @ b.T).sum()


def test_a_loop_inside_an_unrolled_tile_is_not_vectorised_again():
    a, b = whole_numbers(4), whole_numbers(3)
    result = run(Kernel("z[j] = a[k] * b[j]"), {"a": a, "b": b}, "k,j", tile=("k", 16))
    np.testing.assert_array_equal(result, a.sum() * b)


def test_jamming_and_accumulators_name_their_copies_apart():
    a, b = whole_numbers(3, 11), whole_numbers(4, 11)
    kernel = Kernel("C[i,j] = A[i,k] * B[j,k]", {"A": "csr"})
    result = run(kernel, {"A": a, "B": b}, "i,j,k", jam=("j", 2), accumulators=2)
    np.testing.assert_array_equal(result, a @ b.T)


@pytest.mark.parametrize("first", ["dense", "compressed"])
def test_a_converted_output_has_no_repeats_though_its_format_allows_them(first):
    a = whole_numbers(4, 3, 5)
    kernel = Kernel("Z[i,j] = A[k,i,j]", {"Z": f"(a, b) -> (a : {first}, b : compressed(nonunique))"})
    np.testing.assert_array_equal(run(kernel, {"A": a}, "k,i,j"), a.sum(axis=0))


def test_a_temporary_needs_a_loop():
    kernel = Kernel("z[i] = a[0] * a[1] * a[i]")
    with pytest.raises(IllegalKnob, match="must have a loop"):
        run(kernel, {"a": whole_numbers(3)}, "i", temporary=(0, 1))


def test_a_module_in_a_reference_cycle_is_freed_once():
    for _ in range(5):
        cycle = [jit.optimise("define i32 @f() {\n ret i32 1\n}", host())]
        cycle.append(cycle)
        module = weakref.ref(cycle[0])
        del cycle
        gc.collect()
        assert module() is None


@pytest.mark.parametrize("expr", ["Z[i,j] = A[i,j]", "Z[j,i] = A[i,j]"])
@pytest.mark.parametrize("knobs", [{}, {"tile": ("i", 8)}, {"jam": ("i", 8)}])
def test_the_padding_of_a_slice_overwrites_nothing(expr, knobs):
    a = np.tril(whole_numbers(11, 11) + 4)
    result = run(Kernel(expr, formats={"A": "csr"}), {"A": a}, "i,j", restore="sliced(8)", **knobs)
    assert np.array_equal(result, a if expr.startswith("Z[i") else a.T)


def test_prefetching_in_a_vector_strip_reads_no_coordinate_past_the_last():
    a, x = whole_numbers(1, 16) + 4, whole_numbers(16)
    kernel = Kernel("y[i] = A[i,k] * x[k]", formats={"A": "csr"})
    assert np.array_equal(run(kernel, {"A": a, "x": x}, "i,k", prefetch=4), a @ x)


def test_loaded_code_can_call_the_compilers_runtime():
    text = """define i64 @f(i64 %high, i64 %divisor) {
        %wide = zext i64 %high to i128
        %shifted = shl i128 %wide, 64
        %by = zext i64 %divisor to i128
        %quotient = udiv i128 %shifted, %by
        %low = trunc i128 %quotient to i64
        ret i64 %low
    }"""
    library = jit.Library(jit.object_code(jit.optimise(text, host()), host()))
    divide = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 3)(library.address("f"))
    assert divide(3, 7) == (3 << 64) // 7


@pytest.mark.parametrize("order", ["i,p,j", "i,j,p"])
@pytest.mark.parametrize("guarded", ["j", "p"])
def test_a_guard_narrows_a_loop_whose_window_was_found_before(order, guarded):
    a, w = whole_numbers(12, 12), np.array([1.0, 2, 3])
    kernel = Kernel(f"R[i,j] = A[i,j+p] * w[p] if {guarded} > i", {"A": "csr"})
    i, j, p = np.indices((12, 10, 3))
    right = (a[i, j + p] * w[p] * ({"j": j, "p": p}[guarded] > i)).sum(axis=2)
    np.testing.assert_array_equal(run(kernel, {"A": a, "w": w}, order), right)


@pytest.mark.parametrize("format", ["csr", "(a, b) -> (a : dense, b : compressed(nonunique))"])
@pytest.mark.parametrize(
    ("expr", "knobs"),
    [
        ("y[i] = min[k](1 / A[i,k] if A[i,k] and B[i,k])", ["", "scatter=0", "scatter=2", "restore=dcsr"]),
        (
            "S[i,k] = A[i,k] * B[i,k]; y[i] = min[k](1 / S[i,k] if A[i,k])",
            ["", "store=S:row", "store=S:whole", "store=S:dense", "scatter=0"],
        ),
    ],
)
def test_a_negative_zero_is_handed_on_as_it_is(expr, knobs, format):
    a = sparse.csr_array(([-0.0, 2, 0.0, 4, -0.0], [0, 1, 1, 2, 2], [0, 2, 4, 5]))
    kernel, operands = (
        Kernel(expr, {"A": format, "B": "csr"}),
        {"A": a, "B": sparse.csr_array(np.ones((3, 3)))},
    )
    rows_first = candidate_for(kernel, kernel.loops)
    for each in knobs:
        assert run_checked(kernel, operands, rows_first, Knobs.parse(each)).tolist() == [
            -np.inf,
            0.25,
            -np.inf,
        ]


@pytest.mark.parametrize("storage", ["sliced(2)", "diagonals(2)", "bsr(2,2)"])
def test_a_dense_copy_has_the_negative_zeros(storage):
    a, kernel = (
        sparse.csr_array(([-0.0, 2, -0.0], [0, 1, 1], [0, 2, 3])),
        Kernel("C[i,k] = A[i,k]", {"A": "csr"}),
    )
    copy = run_checked(kernel, {"A": a}, candidate_for(kernel, "i,k"), Knobs.parse(f"restore={storage}"))
    assert copy.tobytes() == np.array([[-0.0, 2], [0, -0.0]]).tobytes()


def test_a_union_is_not_scattered_into_a_dense_loop():
    kernel = Kernel("C[i,j] = (A[i,k] + B[i,k]) * X[k,j]", {"A": "csr", "B": "csr"})
    a = sparse.eye_array(1000, format="csr")
    problem = problem_for(kernel, {"A": a, "B": a, "X": np.ones((1000, 2))})
    schedule = Schedule(candidate_for(kernel, "i,j,k"), Knobs.parse("scatter=0"))
    assert "for k in 0 .. 1000" not in CompiledKernel(problem, schedule).loops()


@pytest.mark.parametrize("order", ["l,i,k", "l,k,i"])
@pytest.mark.parametrize("reducer", ["prod", "min", "max"])
def test_a_reduction_over_an_operand_whose_last_level_is_dense(reducer, order):
    a, x = whole_numbers(3, 5) + 0.5, np.array([2.0, -1.0, 3.0])
    kernel = Kernel(f"y[] = {reducer}[k](A[l,i] * x[k])", {"A": "(a, b) -> (a : compressed, b : dense)"})
    expected = getattr(np, reducer)(a[:, :, None] * x, axis=2).sum()
    np.testing.assert_allclose(run(kernel, {"A": a, "x": x}, order), expected)


def test_a_block_that_is_not_stored_is_not_asked_for_its_entries():
    a, b = np.eye(4, 3) * [1, 2, 0], whole_numbers(4, 3)
    kernel = Kernel("y[i] = max[k](A[i,k] + B[i,k])", {"A": "csr"})
    np.testing.assert_array_equal(run(kernel, {"A": a, "B": b}, "i,k", restore="bsr(2,3)"), (a + b).max(1))


def test_the_entries_of_a_last_block_are_tested_in_vectors_of_64_bools():
    kernel, a = Kernel("z[j] = A[i,j] and i <= i", {"A": "csr"}, dtype="bool"), whole_numbers(5, 4) > 1
    operands = {"A": sparse.csr_array(a)}
    problem = problem_for(kernel, operands).with_dynamic(True)
    found = run_checked(
        kernel, operands, candidate_for(kernel, "i,j"), Knobs.parse("restore=bsr(2,3)"), problem
    )
    np.testing.assert_array_equal(found, a.any(0))


@pytest.mark.parametrize("dtype", ["c64", "c128"])
def test_a_complex_sigmoid_does_not_overflow(dtype):
    z = np.array([-800 + 1j, -215 + 3j, -1 + 1j, 2 - 1j, 800 + 1j])
    kernel = Kernel("y[i] = sigmoid(z[i])", dtype=dtype)
    found = run(kernel, {"z": z}, "i")
    np.testing.assert_allclose(found, (1 + np.tanh(z / 2)) / 2, atol=1e-6)
    assert not expected_result(problem_for(kernel, {"z": z}), {"z": z}).fault((found,))
    constant = autotune.evaluate("y[i] = z[i] + sigmoid(1j - 800) + sigmoid(1j + 800)", z=z, dtype=dtype)
    np.testing.assert_allclose(constant, z + 1, atol=1e-6)


@pytest.mark.parametrize(
    ("kernel", "operands", "expected"),
    [
        (
            Kernel("z[i] += x[i]", dtype="bool", types={"z": "f32"}),
            {"z": np.array([2, -3, 0], "f4"), "x": np.array([True, False, True])},
            np.array([3, -3, 1], "f4"),
        ),
        (
            Kernel("z[i] = min[k](x[k] if k < 0) if log(x[i]) > 3", dtype="f32", types={"z": "u8"}),
            {"x": np.array([0, 1, 30], "f4")},
            np.array([0, 0, 255], "u1"),
        ),
    ],
)
def test_the_check_accepts_a_right_result_that_is_stored_in_another_type(kernel, operands, expected):
    assert not expected_result(problem_for(kernel, operands), operands).fault((expected,))
    np.testing.assert_array_equal(run_checked(kernel, operands, autotune.orders(kernel)[0]), expected)


@pytest.mark.parametrize("factor", ["log(A[i])", "A[i] ** -1", "sqrt(A[i] - 1)", "(1 / A[i])"])
def test_the_check_accepts_what_numpy_gives_at_padding(factor):
    kernel = Kernel(f"y[i] = {factor} * A[i]", formats={"A": "(d0) -> (d0 : dense)"})
    operands = {"A": np.array([0.0, 3.0])}
    found = run_checked(kernel, operands, autotune.orders(kernel)[0])
    with np.errstate(all="ignore"):
        expected = eval(factor.replace("A[i]", "A"), vars(np), operands) * operands["A"]
    np.testing.assert_allclose(found, expected)
    assert not expected_result(problem_for(kernel, operands), operands).fault((expected,))


def test_planning_ends_where_a_split_is_offered_twice():
    a, c = np.arange(1.0, 20), np.random.default_rng(0).normal(size=(19, 19))
    terms = "sum[j](C[i,j] * (1 / A[j])) + sum[k](C[k,i] * -1 * A[k] * (1 / A[i]) * (1 / A[i]))"
    text = f"y[i] = {terms} + 0 if A[i]"
    found = autotune.evaluate(text, C=c, A=sparse.coo_array(a))
    np.testing.assert_allclose(found, c @ (1 / a) - a @ c / a**2)


def test_duplicates_that_cancel_are_false():
    a = sparse.coo_array((np.array([3, -3, 2], "i1"), ([0, 0, 1],)), shape=(3,))
    kernel, operands = Kernel("y[i] = a[i]", {"a": "sparse"}, dtype="bool", types={"a": "i8"}), {"a": a}
    found = autotune.compile(kernel, operands)(a=a)
    np.testing.assert_array_equal(found, a.toarray().astype(bool))
    assert not expected_result(problem_for(kernel, operands), operands).fault((found,))


@pytest.mark.parametrize("order", ["k,l,j", "k,j,l"])
@pytest.mark.parametrize("formats", [{"A": "csr"}, {"A": "csr", "Z": "sparse"}])
def test_a_sum_over_a_dynamic_loop_is_absent_in_a_call_where_that_is_empty(formats, order):
    a = sparse.csr_array([[np.inf, 0.0], [0.0, 2.0]])
    compiled = autotune.compile(
        Kernel("Z[k] = A[k,l] * B[j]", formats), {"A": a, "B": np.ones(3)}, order, dynamic=["j"]
    )
    for _ in range(2):
        found = compiled(A=a, B=np.ones(0))
        assert found.nnz == 0 if "Z" in formats else found.tolist() == [0, 0]
        assert dense(compiled(A=a, B=np.ones(2))).tolist() == [np.inf, 4]


def test_a_sparse_row_masks_nothing_outside_its_nest():
    text = "Y[k,m,l] = A[j,l,m] * A[j,l,m] * A[j,l,i] * B[j,k,i]; Z[m] += A[j,l,m] * Y[k,m,l]"
    by_l = "(d0, d1, d2) -> (d1 : compressed, d2 : compressed, d0 : compressed(nonordered))"
    kernel = Kernel(text, {"A": by_l, "B": "csf"}, types={"Y": "i16"})
    a, b = whole_numbers(3, 3, 3), whole_numbers(3, 3, 3).T
    operands = {"A": sparse.coo_array(a), "B": sparse.coo_array(b), "Z": np.zeros(3)}
    order = candidate_for(kernel, "Y.l,Y.m,Y.j,Y.k,Y.i,Z.l,Z.j,Z.m,Z.k")
    knobs = Knobs.parse("temporary=0:1 temporary=2:3 store=Y:row store=t1:row store=t2:fused")
    expected = np.einsum("jlm,kml->m", a, np.einsum("jlm,jlm,jli,jki->kml", a, a, a, b))
    np.testing.assert_array_equal(run_checked(kernel, operands, order, knobs), expected)
