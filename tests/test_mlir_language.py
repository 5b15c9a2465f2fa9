"""The whole language as MLIR: written, compiled by mlir-opt and run, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from cases.programs import CASES, A, B, H, Q, V, b, has, x, z
from scipy import sparse
from test_mlir_export import REPEATED_ROWS, SCALED_SUMS, WITH_DUPLICATES
from test_mlir_support import needs_mlir

import autotune
from autotune import Kernel, KernelError
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Schedule
from autotune.language.extents import infer_problem
from autotune.measure.backend import Unbuildable
from autotune.mlir.reading.reader import read_mlir
from autotune.mlir.running.backend import MlirBackend
from autotune.mlir.tools import find_mlir_opt
from autotune.mlir.writing.writer import write_mlir
from autotune.storage.operands import Operands, problem_for

CSR, ALL_CSR = {"A": "csr"}, dict.fromkeys("ABC", "csr")
WHOLE = np.round(9 * A).astype("i4")
HALVES = A.astype("f2"), x.astype(ml_dtypes.bfloat16)
OTHERS = [
    (
        "a maximum in every order",
        {"expr": "C[i,j] = max[k](V[k,j] if A[i,k])", "formats": CSR},
        {"A": A, "V": V},
        [np.where(has[:, :, None], V, -np.inf).max(1)],
    ),
    (
        "a minimum over loops on both sides of a parallel one",
        {"expr": "y[k] = min[i,j](A[i,k] * V[i,j] if A[i,k] and V[i,j] > -1)", "formats": CSR},
        {"A": A, "V": V},
        [np.where(has[:, :, None] & (V[:, None] > -1), A[:, :, None] * V[:, None], np.inf).min((0, 2))],
    ),
    (
        "a product of the stored entries",
        {"expr": "y[i] = prod[k](A[i,k] if A[i,k])", "formats": CSR},
        {"A": A},
        [np.where(has, A, 1).prod(1)],
    ),
    (
        "an integer maximum sees absent entries",
        {"expr": "y[i] = max[k](-A[i,k] ** 2) + i", "formats": CSR, "dtype": "i32"},
        {"A": WHOLE},
        [(-(WHOLE**2)).max(1) + np.arange(6)],
    ),
    (
        "a mask, a comparison and a choice",
        {
            "expr": "y[i] = (sigmoid(x[k]) if A[i,k] > 0 else cos(A[i,k])) if not B[i,k]",
            "formats": {"A": "csr", "B": "dcsr"},
        },
        {"A": A, "B": B, "x": x},
        [(np.where(A > 0, 1 / (1 + np.exp(-x)), np.cos(A)) * (B == 0)).sum(1)],
    ),
    (
        "three sparse operands under a minimum",
        {
            "expr": "y[i] = min[k](A[i,k] + B[i,k] * v[k] if A[i,k] or B[i,k])",
            "formats": {"A": "csr", "B": "csr", "v": "sparse"},
        },
        {"A": A, "B": B, "v": B[0]},
        [np.where(has | (B != 0), A + B * B[0], np.inf).min(1)],
    ),
    (
        "a mean whose empty row gives zero",
        {"expr": "s[i] = A[i,k]; n[i] = 1 if A[i,k]; y[i] = s[i] / n[i]", "formats": CSR},
        {"A": A},
        [A.sum(1) / np.maximum(has.sum(1), 1)],
    ),
    (
        "half types in memory",
        {"expr": "y[i] = A[i,k] * x[k]", "formats": CSR, "types": {"A": "f16", "x": "bf16", "y": "bf16"}},
        {"A": HALVES[0], "x": HALVES[1]},
        [(HALVES[0].astype("f8") @ HALVES[1].astype("f8")).astype(ml_dtypes.bfloat16)],
    ),
    (
        "unsigned bytes",
        {"expr": "y[i] = A[i,k] * x[k]", "formats": CSR, "dtype": "f32", "types": {"A": "u8", "x": "i16"}},
        {"A": (has * 200).astype("u1"), "x": WHOLE[0].astype("i2")},
        [has * 200.0 @ WHOLE[0]],
    ),
    (
        "complex functions of a real matrix",
        {
            "expr": "y[i] = A[i,k] * exp(2j * z[k]) / abs(z[i]) - imag(H[i,k])",
            "formats": {"A": "csr", "H": "csr"},
            "dtype": "c128",
            "types": {"A": "f64"},
        },
        {"A": A, "H": H, "z": z},
        [A @ np.exp(2j * z) / abs(z) - H.imag.sum(1)],
    ),
    (
        "a sparse output that is read again, and a +=",
        {
            "expr": "C[i,k] = A[i,k] * Q[i,j] * V[k,j]; y[k] += C[i,k] * x[i]",
            "formats": {"A": "csr", "C": "csr"},
            "outputs": ["C", "y"],
        },
        {"A": A, "Q": Q, "V": V, "x": x, "y": b},
        [A * (Q @ V.T), b + x @ (A * (Q @ V.T))],
    ),
    (
        "an absent element of a dense intermediate stops an infinity, and a zero does not",
        {"expr": "s[i] = A[i,k] * w[k]; t[i] = 2 * s[i]; y[i] = t[i] * v[i]", "formats": CSR},
        {"A": A, "w": np.zeros(6), "v": np.full(6, np.inf)},
        [np.where(has.any(1), np.nan, 0)],
    ),
    (
        "the maximum of an empty row is absent too",
        {"expr": "y[i] = max[k](A[i,k] ** 2) * v[i]", "formats": CSR},
        {"A": A, "v": np.full(6, np.inf)},
        [np.where(has.any(1), np.inf, 0)],
    ),
    (
        "a function that is zero without an entry is absent there",
        {"expr": "C[i,k] = log(1 + A[i,k] ** 2) * v[k]", "formats": CSR},
        {"A": A, "v": np.full(6, np.inf)},
        [np.where(has, np.inf, 0)],
    ),
    (
        "a diagonal is absent elsewhere",
        {"expr": "C[i,k] = (i == k) * v[i] * v[k]"},
        {"v": np.full(6, np.inf)},
        [np.diag(np.full(6, np.inf))],
    ),
    (
        "a diagonal is added to a matrix",
        {"expr": "C[i,k] = (A[i,k] ** 2 + (i == k)) * v[k]", "formats": CSR},
        {"A": A, "v": np.full(6, np.inf)},
        [np.where(has | np.eye(*has.shape, dtype=bool), np.inf, 0)],
    ),
    (
        "an intermediate is not built in nonunique levels",
        {"expr": SCALED_SUMS, "formats": {"A": "coo", "T": REPEATED_ROWS}},
        {"A": A, "x": x},
        [x @ A],
    ),
    (
        "small functions",
        {
            "expr": "C[i,k] = sign(A[i,k]) * log1p(abs(A[i,k])) + expm1(floor(A[i,k])) + isnan(A[i,k])"
            " + leaky_relu(A[i,k], 0.2) * round(A[i,k]) + log2(3 + ceil(A[i,k]) ** 2)",
            "formats": CSR,
        },
        {"A": A},
        [
            np.sign(A) * np.log1p(abs(A))
            + np.expm1(np.floor(A))
            + np.where(A > 0, A, 0.2 * A) * np.round(A)
            + np.log2(3 + np.ceil(A) ** 2)
        ],
    ),
    (
        "an element-wise statement is not fused into its reader",
        {"expr": "T[k,j] = tanh(V[k,j]); C[i,j] = A[i,k] * T[k,j]", "formats": CSR},
        {"A": A, "V": V},
        [A @ np.tanh(V)],
    ),
]


def operands_for(kernel, arrays):
    return {
        name: sparse.coo_array(a) if name in kernel.formats and a.dtype != "f2" else a.copy()
        for name, a in arrays.items()
    }


def results_of(problem, operands, candidate):
    built = MlirBackend().build(problem, Schedule(candidate), host())
    runner = built.bind(Operands(problem, operands))
    runner.poison()
    runner.repeat(1)
    return result if isinstance(result := runner.result(), tuple) else (result,)


@needs_mlir
@pytest.mark.parametrize(
    ("title", "fields", "arrays", "expected"),
    [*CASES, *OTHERS],
    ids=lambda title: title if isinstance(title, str) else "",
)
def test_mlir_computes_what_numpy_does(title, fields, arrays, expected):
    kernel = Kernel(**fields)
    problem, candidates = problem_for(kernel, arrays), autotune.orders(kernel, convert=not kernel.is_program)
    ran = 0
    for candidate in dict.fromkeys(candidates[number * (len(candidates) - 1) // 2] for number in range(3)):
        try:
            results = results_of(problem, operands_for(kernel, arrays), candidate)
        except Unbuildable as error:
            assert error.reason.endswith("Choose another order.")
            continue
        ran += 1
        for result, right in zip(results, expected, strict=True):
            found = result.toarray() if sparse.issparse(result) else result
            if found.dtype.kind in "fc":
                np.testing.assert_allclose(found, right, atol=1e-12, err_msg=str(candidate))
            else:
                assert found.tolist() == right.tolist(), candidate
    assert ran


@needs_mlir
@pytest.mark.parametrize(
    ("expr", "stored"),
    [
        ("C[i,k] = A[i,k] if k < i", np.tril(has, -1)),
        ("C[i,k] = A[i,k] if A[i,k] > 0.5", A > 0.5),
        ("C[i,k] = relu(A[i,k])", has),
        ("C[i,k] = exp(A[i,k] * x[k] - B[i,k]) - 1", has | (B != 0)),
        ("C[i,k] = x[k] if A[i,k] or B[i,k]", has | (B != 0)),
        ("C[i,k] = A[i,j] * B[j,k] if x[k] > 0", (has @ (B != 0)) & (x > 0)),
    ],
)
def test_a_sparse_output_has_just_the_entries_that_its_guards_leave(expr, stored):
    kernel = Kernel(expr, {name: "csr" for name in "ABC" if f"{name}[" in expr})
    arrays = {name: array for name, array in {"A": A, "B": B, "x": x}.items() if name in kernel.inputs}
    (result,) = results_of(
        problem_for(kernel, arrays), operands_for(kernel, arrays), autotune.orders(kernel)[0]
    )
    assert set(zip(*result.tocoo().coords)) == set(zip(*np.nonzero(stored)))


@needs_mlir
@pytest.mark.parametrize("format", [WITH_DUPLICATES, REPEATED_ROWS])
@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (SCALED_SUMS, x @ A),
        ("y[i] = A[i,k] * A[i,k] * x[k]", A * A @ x),
        ("y[i] = x[k] if A[i,k] > 0.5", (A > 0.5) @ x),
        ("y[i] = max[k](A[i,k] * x[k])", (A * x).max(1)),
    ],
)
def test_duplicates_add_up_before_mlir_sees_them(expr, expected, format):
    kernel, (rows, columns) = Kernel(expr, {"A": format}), np.nonzero(A)
    halves = sparse.coo_array((np.repeat(A[has] / 2, 2), (rows.repeat(2), columns.repeat(2))), A.shape)
    operands = {"A": halves, "x": x}
    (result,) = results_of(problem_for(kernel, operands), operands, autotune.orders(kernel)[0])
    np.testing.assert_allclose(result, expected)


@needs_mlir
def test_dynamic_extents_are_question_marks_and_serve_other_shapes():
    kernel = Kernel("T[k,j] = relu(V[k,j]); C[i,j] = A[i,k] * T[k,j]", CSR, {"j": 5})
    problem = infer_problem(kernel, {}, 3).with_dynamic(["i", "k"])
    candidate = autotune.orders(kernel)[0]
    text = write_mlir(problem, candidate)
    assert "tensor<?x?xf64, #" in text and "tensor<?x5xf64>" in text and "<3x" not in text
    assert "llvm.func @kernel" in find_mlir_opt().run(text, "--sparsifier").stdout
    operands = Operands(problem, {"A": sparse.csr_array(A[:4]), "V": V})
    result = MlirBackend().build(problem, Schedule(candidate), host()).bind(operands).result()
    np.testing.assert_allclose(result, A[:4] @ np.maximum(V, 0))


@needs_mlir
def test_a_build_picks_an_order_for_each_statement():
    kernel = Kernel("T[i,j] = A[i,k] * V[k,j]; y[i] = max[k,j](T[k,j] if A[i,k])", CSR)
    picked = MlirBackend().own_pick(infer_problem(kernel, {}, 6))
    assert picked.order[:3] == ("T.i", "T.k", "T.j")
    assert picked in autotune.orders(kernel, convert=True)


@pytest.mark.parametrize(
    "kernel",
    [
        Kernel("C[i,j] = A[i,k] * B[k,j]", CSR, dtype="i32", types={"A": "i8", "B": "i8"}),
        Kernel("y[i] = A[i,k] * x[k]", CSR, dtype="c64"),
    ],
    ids=lambda kernel: kernel.dtype,
)
def test_types_and_dynamic_extents_read_back(kernel):
    text = write_mlir(infer_problem(kernel, {}, 4).with_dynamic(True), autotune.orders(kernel)[0])
    found = read_mlir(text, "export")
    assert (found, found.dynamic) == (kernel, set(kernel.variables))


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (Kernel("C[i,k] = A[i,k] if not B[i,k]", ALL_CSR), 'entries of C where "not B'),
        (Kernel("y[i] = A[i,k] ** x[k]", CSR, dtype="i32"), "integer to a power"),
    ],
)
def test_what_mlir_cannot_express_is_refused_with_its_cause(kernel, cause):
    with pytest.raises(KernelError, match=cause):
        write_mlir(infer_problem(kernel, {}, 4), autotune.orders(kernel)[0])
