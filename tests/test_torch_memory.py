"""Tensors that are written, or bound and then moved, and the invariants of sparse results."""

import pickle
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import DataError, Kernel

torch = pytest.importorskip("torch")

from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

D = torch.tensor([[0.0, 1, 2], [3, 4, 0], [5, 0, 6]], dtype=torch.complex128)
A, X = sparse.csr_array(D.numpy()), np.array([1j, 2, 3 - 1j])
PRODUCT = torch.from_numpy(A @ X)
SETS, ADDS = "y[i] = A[i,k] * x[k]", "y[i] += A[i,k] * x[k]"
assert_close = torch.testing.assert_close


@cache
def compiled(expr, **arguments):
    kernel = Kernel(expr, {"A": "csr"}, dtype="c128", **arguments)
    return autotune.compile(kernel, {name: {"A": A, "s": 1.0}.get(name, X) for name in kernel.inputs})


def bound(expr, free, **operands):
    call = compiled(expr).bind(A=A, **operands)
    return lambda: call(**free)


# Each takes zeros, and gives a call that writes A @ X to them, or adds it.
WRITERS = {
    "evaluate out": lambda y: lambda: autotune.evaluate(SETS, A=A, x=X, out=y),
    "evaluate +=": lambda y: lambda: autotune.evaluate(ADDS, A=A, x=X, y=y),
    "einsum out": lambda y: lambda: autotune.einsum("ik,k", A, X, out=y),
    "passed out": lambda y: bound(SETS, {"x": X, "out": y}),
    "passed +=": lambda y: bound(ADDS, {"x": X, "y": y}),
    "passed in place of a bound out": lambda y: bound(SETS, {"out": y}, x=X, out=zeros()),
    "partly bound out": lambda y: bound(SETS, {"x": X}, out=y),
    "partly bound +=": lambda y: bound(ADDS, {"x": X}, y=y),
    "bound out": lambda y: bound(SETS, {}, x=X, out=y),
    "bound +=": lambda y: bound(ADDS, {}, x=X, y=y),
    "one of two": lambda y: (
        lambda: compiled(f"{SETS}; s[] = y[i]", outputs=("y", "s"))(A=A, x=X, out=(y, None))[0]
    ),
}


def zeros():
    return torch.zeros(3, dtype=torch.complex128)


@pytest.mark.parametrize("writer", WRITERS)
def test_autograd_sees_every_write(writer):
    y, w = zeros(), zeros().requires_grad_()
    write = WRITERS[writer](y)
    for _ in range(3):
        loss = (w * y.zero_()).sum().real
        assert write() is y
        assert_close(y, PRODUCT)
        with pytest.raises(RuntimeError, match="inplace"):
            loss.backward()


def inference_zeros():
    with torch.inference_mode():
        return zeros()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: zeros().conj(), "conjugate view"),
        (lambda: torch._neg_view(zeros()), "negative view"),
        (lambda: zeros()[:1].expand(3), "share one place|C-contiguous"),
        (lambda: zeros().requires_grad_(), "requires a gradient"),
        (inference_zeros, "inference mode"),
    ],
    ids=["conjugate", "negative", "expanded", "leaf", "inference"],
)
def test_a_write_that_would_be_lost_or_that_torch_forbids_is_refused(writer, make, cause):
    y = make()
    with pytest.raises(DataError, match=cause):
        WRITERS[writer](y)()
    assert not y.any()


def test_inference_mode_may_write_its_own_tensors():
    with torch.inference_mode():
        assert_close(WRITERS["bound +="](zeros())(), PRODUCT)


@pytest.mark.parametrize("view", [torch.conj, torch._neg_view])
def test_lazy_views_are_read_rightly_and_a_function_adds_to_them(view):
    x, y = view(torch.from_numpy(X)), view(zeros())
    assert_close(torch.from_numpy(autotune.evaluate(SETS, A=A, x=x)), D @ x)
    assert function(ADDS)(A=Sparse.of(D.to_sparse()), x=x, y=y) is y
    assert_close(y, D @ x)
    with pytest.raises(DataError, match=r"x: It is a \w+ view"):
        compiled(SETS).bind(A=A, x=x)


MOVES = {
    "share_memory_": lambda x: x.share_memory_(),
    "set_": lambda x: x.set_(x.clone()),
    "data": lambda x: setattr(x, "data", x.clone()),
    "swap_tensors": lambda x: torch.utils.swap_tensors(x, x.clone()),
    "copy on write": lambda x: [x._lazy_clone(), x.mul_(1)],
    "grown": lambda x: x.resize_(10_000).resize_(3),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("free", [{}, {"s": 1.0}], ids=["all bound", "partly bound"])
def test_a_bound_call_follows_tensors_that_move(move, free):
    x, y, out = torch.tensor(X), zeros(), zeros()
    f = compiled("y[i] += s[] * A[i,k] * x[k]; z[i] = 2 * x[i]", outputs=("y", "z"))
    call = f.bind(A=A, x=x, y=y, out=(None, out), **{} if free else {"s": 1.0})
    for tensor in (x, y, out):
        call(**free), call(**free)
        MOVES[move](tensor)
        x.add_(1), y.zero_()
        assert_close(pickle.loads(pickle.dumps(call))(**free), (D @ x, 2 * x))
        call(**free)
        assert_close((y, out), (D @ x, 2 * x))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.resize_(2), r"x was bound with the shape \(3,\)"),
        (lambda x: x.resize_(10**6), "x was bound with the shape"),
        (lambda x: x.untyped_storage().resize_(16), "x: Its storage does not hold"),
        (lambda x: x.set_(), "x was bound with the shape"),
        (lambda x: x.set_(zeros()[:1].expand(3)), "would have to copy x"),
        (lambda x: setattr(x, "data", torch.ones(3)), "would have to copy x"),
        (lambda x: x.requires_grad_(), "x: It requires a gradient"),
        (lambda x: x.untyped_storage().resize_(0), "x: Its storage does not hold"),
    ],
)
def test_a_bound_tensor_that_no_longer_fits_is_refused_until_it_does(change, cause):
    x = zeros()
    call = compiled(SETS).bind(A=A, x=x)
    change(x)
    for _ in range(2):
        with pytest.raises(DataError, match=cause):
            call()
    x.requires_grad_(False).data = torch.tensor(X)
    assert_close(torch.from_numpy(call()), PRODUCT)


def test_reading_a_tensor_leaves_it_resizable():
    a, x = D.to_sparse_csr(), torch.tensor(X)
    for call in (function(SETS), compiled(SETS), compiled(SETS).bind):
        call(A=a, x=x)
    assert_close(a.add_(torch.ones_like(D).to_sparse_csr()).to_dense(), D + 1)
    assert x.resize_(1000).shape == (1000,)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8], ids=str)
@pytest.mark.parametrize("how", ["tensor", "parts", "made dense"])
def test_duplicates_in_a_narrow_tensor_add_up_in_the_arithmetic(dtype, how):
    indices, x = torch.tensor([[1] * 600 + [0], [0] * 600 + [1]]), torch.tensor([1.0, 2])
    a = torch.sparse_coo_tensor(indices, torch.ones(601, dtype=dtype), check_invariants=True)
    a.requires_grad_(dtype.is_floating_point)
    spmv = function(Kernel(SETS, {"A": "dense"}) if how == "made dense" else SETS)
    result = spmv(A=Sparse.of(a) if how == "parts" else a, x=x)
    assert result.tolist() == [2, 600]
    if a.requires_grad:
        assert torch.autograd.grad(result, a, x + 2)[0].to_dense().tolist() == [[0, 6], [4, 0]]


def test_a_tensor_with_no_storage_is_refused():
    x = torch.ones(5)[2:]
    x.untyped_storage().resize_(0)
    for call in (function("s[] = x[i]"), lambda x: autotune.einsum("i->", x)):
        with pytest.raises(DataError, match="freed"):
            call(x=x)


@pytest.mark.parametrize("role", ["x", "out"])
@pytest.mark.parametrize("view", [np.asarray, lambda x: np.lib.stride_tricks.as_strided(x.numpy()[1:])[::1]])
def test_an_array_made_from_a_tensor_that_moved_is_refused(role, view):
    tensor, f = torch.zeros(4, dtype=torch.complex128), compiled(SETS)
    operands = {"A": A, "x": X, role: view(tensor)[:3]}
    call = f.bind(**operands)
    assert_close(call(), A @ operands["x"])
    tensor.share_memory_()
    for use in (call, lambda: call.update(A=A), lambda: pickle.dumps(call), lambda: f.bind(**operands)):
        with pytest.raises(DataError, match=f"{role} was made from a tensor whose storage has moved"):
            use()


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_csr, torch.sparse_coo], ids=str)
def test_a_bound_matrix_is_a_copy(layout):
    a = D.clone() if layout == torch.strided else D.to_sparse(layout=layout)
    call, op = compiled(SETS).bind(A=a), autotune.operator(a)
    (a if layout == torch.strided else a.values()).share_memory_().zero_()
    assert_close((call(x=X), op @ X), (A @ X, A @ X))


@pytest.mark.parametrize(
    "format",
    [
        "csr",
        "csc",
        "coo",
        "dcsr",
        "(a, b) -> (b : compressed, a : compressed)",
        "(a, b) -> (b : compressed(nonunique), a : singleton)",
        "(a, b) -> (a : dense, b : compressed(nonunique))",
        "(a, b, c) -> (c : compressed, a : compressed, b : compressed)",
        "(a, b, c) -> (b : compressed(nonunique), c : singleton(nonunique), a : singleton)",
    ],
)
def test_a_sparse_result_keeps_the_invariants_of_its_layout(format):
    subscripts, shape = ("i,j,k", (4, 4, 4)) if "c)" in format.split("->")[0] else ("i,j", (4, 4))
    random = torch.Generator().manual_seed(0)
    indices = torch.randint(4, (len(shape), 20), generator=random)
    values, seed = (torch.rand(size, generator=random, dtype=torch.float64) for size in (20, shape))
    values.requires_grad_()
    for formats in ({"C": format}, {"A": format, "C": format}):
        double = function(Kernel(f"C[{subscripts}] = 2 * A[{subscripts}]", formats))
        result = double(A=Sparse("coo", shape, indices, values))
        layout, _, parts, stored = Sparse.of(result.detach())
        if layout == "coo":
            assert result.is_coalesced()
            torch.sparse_coo_tensor(*parts, stored, shape, is_coalesced=True, check_invariants=True)
        else:
            torch.sparse_compressed_tensor(*parts, stored, shape, layout=result.layout, check_invariants=True)
        expected = torch.zeros_like(seed).index_put(tuple(indices), 2 * values, accumulate=True)
        assert_close(result.to_dense(), expected)
        assert_close(torch.autograd.grad(result.to_dense(), values, seed)[0], 2 * seed[tuple(indices)])


def test_transposing_a_result_in_place_leaves_its_gradient_right():
    upper, x = D.triu(), torch.tensor(X, requires_grad=True)
    result = function(Kernel("C[i,k] = A[i,k] * x[k]", {"C": "coo"}, dtype="c128"))(A=upper.to_sparse(), x=x)
    assert_close(torch.autograd.grad(result.t_(), x, D.T.to_sparse())[0], (upper * D).sum(0))
