"""Stored kernels, bound calls, operators and PyTorch functions. They are never rewritten.

1a33184 pickled those of version 2. A later version's folder has some of the same objects.
"""

import pickle
import pickletools
import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import pickles

FOLDER = Path(__file__).parent / "stored" / "2"

# The pickles hold these operands, so they must not change. Sums of small whole numbers are exact.
N = 24
ROW, COLUMN = np.indices((N, N))
D = (1.0 + (3 * ROW + COLUMN) % 5) * ((abs(ROW - COLUMN) < 2) | ((5 * ROW + COLUMN) % 13 == 0))
A, SYMMETRIC, ONES = map(sparse.csr_array, (D, D + D.T, (D != 0) * 1.0))
UNTIDY = sparse.coo_array((np.tile(A.data[::-1] / 2, 2), np.tile(A.tocoo().coords, 2)[:, ::-1]), A.shape)
x, B = np.arange(N) % 7 - 3.0, (ROW + 2 * COLUMN)[:, :16] % 9 - 4.0

# The operands, and the result in NumPy. Each is stored as a kernel, and as a compiled one.
KERNELS = {
    "spmm": ({"A": A, "B": B}, D @ B),
    "program": ({"A": A, "x": x}, (D @ x, (D @ x) @ (D @ x))),
    "guard": ({"A": A, "x": x}, np.where(D != 0, D + x, np.inf).min(1)),
    "functions": ({"A": A, "B": B.astype("f4")}, np.maximum(D @ B, 0) * 0.5 + abs(B)),
    "types": ({"A": A.astype("i1"), "x": x.astype("f2")}, D @ x),
    "complex": ({"A": A * 1j, "x": x + 0j}, -1j * D @ x),
    "sparse-result": ({"A": A}, D @ D),
    "adds": ({"A": A, "x": x, "y": np.ones(N)}, 1 + D @ x),
    "views": ({"x": x, "w": x[:3]}, np.correlate(np.pad(x, 1), x[:3])),
    "dynamic": ({"A": A[:5, :9], "B": B[:9]}, D[:5, :9] @ B[:9]),
}
# The bound matrix, and the operand that the call takes.
BOUND = {
    **dict.fromkeys(("plain", "converted", "dcsr", "bsr", "sliced", "diagonals", "columns"), (A, {"x": x})),
    **dict.fromkeys(("tiles", "threads", "values-i8", "values-table", "updated"), (A, {"x": x})),
    "reordered": (A, {"B": B}),
    "tiled": (A, {"B": B}),
    "values-constant": (ONES, {"x": x}),
    "symmetric": (SYMMETRIC, {"x": x}),
    "from-csc": (A.tocsc(), {"x": x}),
    "from-bsr": (A.tobsr((2, 3)), {"x": x}),
    "from-untidy-coo": (UNTIDY, {"x": x}),
}
# The matrix whose `data` updates it, and the operator's own.
OPERATORS = {
    **dict.fromkeys(("unused", "before-switch", "after-switch", "tuned", "updated"), (A, D)),
    "csc-f32": (A.tocsc().astype("f4"), D),
    "untidy-coo": (UNTIDY, D),
    "transpose": (None, D.T),
    "adjoint": (None, -1j * D.T),
}


def loaded(kind, name):
    """As version 2 stored it, as this version stores it again, and as any later version stored it."""
    stored = (FOLDER / kind / f"{name}.pickle").read_bytes()
    again = pickle.dumps(pickle.loads(stored), protocol=3)
    names = {name for operation, name, _ in pickletools.genops(again) if operation.name == "GLOBAL"}
    assert {name for name in names if name.startswith("autotune")} == {"autotune.pickles load"}
    later = [path.read_bytes() for path in FOLDER.parent.glob(f"[3-9]/{kind}/{name}.pickle")]
    return [pickle.loads(each) for each in (stored, again, *later)]


def require_equal(found, expected):
    for one, other in zip(found, expected, strict=True) if type(expected) is tuple else [(found, expected)]:
        np.testing.assert_array_equal(one.toarray() if sparse.issparse(one) else one, other)


def copies(operands):
    return {name: operand.copy() for name, operand in operands.items()}


def test_every_kind_is_stored_in_the_current_version():
    stored = [path.read_bytes() for path in FOLDER.parent.glob(f"{pickles.VERSION}/*/*.pickle")]
    assert set(pickles._MAKERS) <= {
        text for _, text, _ in chain.from_iterable(map(pickletools.genops, stored)) if isinstance(text, str)
    }


@pytest.mark.parametrize("name", ["kernels/views", "compiled/spmm", "bound/plain"])
def test_a_pickle_opens_in_a_process_that_has_not_imported_autotune(name):
    command = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer))"]
    stored = (FOLDER / f"{name}.pickle").read_bytes()
    printed = subprocess.check_output(command, input=stored, cwd=Path(autotune.__file__).parents[1])
    assert printed.decode().strip() == repr(pickle.loads(stored))


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_keeps_its_key_and_computes(name):
    operands, expected = KERNELS[name]
    kernel, *others = loaded("kernels", name)
    key = (FOLDER / "kernels" / f"{name}.key").read_text()
    assert {each.key for each in (kernel, kernel.replace(), *others)} == {key}
    require_equal(autotune.compile(kernel, operands)(**copies(operands)), expected)


@pytest.mark.parametrize("name", KERNELS)
def test_a_compiled_kernel_computes(name):
    operands, expected = KERNELS[name]
    for compiled in loaded("compiled", name):
        require_equal(compiled(**copies(operands)), expected)
        require_equal(compiled.bind(**copies(operands))(), expected)


def test_a_program_whose_statement_reads_no_tensor_opens():
    for kernel in loaded("kernels", "constant-statement"):
        require_equal(autotune.compile(kernel, {"x": x})(x=x), 2 * x)


def test_a_compiled_kernel_computes_without_the_knobs_that_no_longer_apply():
    for compiled in loaded("compiled", "difference"):
        require_equal(compiled.bind(A=A, B=3 * A)(), -2 * D.sum(1))
        assert "restore" not in compiled.knobs and "narrow" in compiled.knobs


def test_a_kernel_whose_sum_has_been_corrected_computes_the_new_one():
    operands = {"X": A, "m": x}
    for kernel, compiled in loaded("kernels", "centred-with-compiled"):
        for call in (compiled, autotune.compile(kernel, operands)):
            require_equal(call(**operands), ((D - x) ** 2).sum(0))


@pytest.mark.parametrize("name", BOUND)
def test_a_bound_call_computes_and_takes_new_values(name):
    matrix, free = BOUND[name]
    (dense,), other = free.values(), matrix.copy()
    other.data += np.arange(other.data.size).reshape(other.data.shape) % 3
    for call in loaded("bound", name):
        require_equal(call(**free), matrix @ dense)
        call.update(A=other.data)
        require_equal(call(**free), other @ dense)


def test_calls_with_every_operand_bound_compute():
    for call in loaded("bound", "whole-with-out"):
        require_equal(call(), D @ x)
    for call in loaded("bound", "whole-adds"):
        require_equal(call(), 1 + D @ x)
        require_equal(call(), 1 + 2 * D @ x)
    for call in loaded("bound", "whole-inspected"):
        require_equal(call(), D @ D)


def test_a_call_whose_two_matrices_were_both_sliced_computes():
    for call in loaded("bound", "two-matrices"):
        require_equal(call(), (2 * D + D.T) @ x)


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_multiplies_and_takes_new_values(name):
    matrix, dense = OPERATORS[name]
    for op in loaded("operators", name):
        require_equal((op @ x, op @ B, op.H @ x), (dense @ x, dense @ B, dense.conj().T @ x))
        if matrix is not None:
            op.update(2 * matrix.data)
            require_equal(op @ x, 2 * dense @ x)


def test_an_accelerated_array_and_its_transpose_multiply_and_take_new_values():
    X, transpose = pickle.loads((FOLDER.parent / "3" / "operators" / "accelerated.pickle").read_bytes())
    require_equal((X @ x, transpose @ B), (D @ x, D.T @ B))
    X.update(2 * A.data)
    require_equal((X @ x, transpose @ B, X), (2 * D @ x, 2 * D.T @ B, 2 * D))


def test_a_solver_solves_and_takes_new_values():
    solve, factored, transpose = (
        pickle.loads((FOLDER.parent / "3" / "solvers" / f"{name}.pickle").read_bytes())
        for name in ("triangular", "ic0", "ilu0-transpose")
    )
    # A tridiagonal matrix has no fill, so its incomplete factors are complete.
    band = np.triu(np.tril(D + D.T, 1), -1) + 20 * np.eye(N)
    np.testing.assert_allclose([np.tril(D) @ (solve @ x), band @ (factored @ x)], [x, x], atol=1e-9)
    np.testing.assert_allclose((band + np.eye(N, k=1)).T @ (transpose @ x), x, atol=1e-9)
    solve.update(2 * A.data), factored.update(2 * sparse.csr_array(band).data)
    np.testing.assert_allclose([np.tril(D) @ (solve @ x), band @ (factored @ x)], [x / 2] * 2, atol=1e-9)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize(
    ("name", "in_torch", "dtype"),
    [
        ("text", lambda a, b: a @ b, "float32"),
        ("used", lambda a, b: (a @ b).relu() * 0.5, "float32"),
        ("kernel", lambda a, b: a @ b, "float64"),
        ("sparse-result", lambda a, b: a * (b * b).sum(1), "float32"),
        ("adds", lambda a, b: 1 + a @ b, "float32"),
    ],
)
def test_a_torch_function_computes_and_differentiates(name, in_torch, dtype):
    torch = pytest.importorskip("torch")
    a, b = torch.tensor(D).float(), torch.tensor(B).float().requires_grad_()
    expected = in_torch(a, b).to(getattr(torch, dtype))
    (gradient,) = torch.autograd.grad(expected.sum(), b)
    matrix = pickle.loads((FOLDER / "torch" / "sparse-operand.pickle").read_bytes())
    for function in loaded("torch", name):
        found = function(A=matrix, B=b, **{"C": torch.ones(B.shape)} if name == "adds" else {}).to_dense()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(torch.autograd.grad(found.sum(), b)[0], gradient)


def test_a_bound_torch_function_computes():
    torch = pytest.importorskip("torch")
    layer = pickle.loads((FOLDER.parent / "3" / "torch" / "bound.pickle").read_bytes())
    require_equal(layer(B=torch.tensor(B)).numpy(), D @ B)
