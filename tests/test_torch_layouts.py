"""Gradients that pass through PyTorch's sparse tensors equal those of the same dense computation."""

import weakref

import pytest

from autotune import DataError, Kernel

torch = pytest.importorskip("torch")

from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
each_layout = pytest.mark.parametrize("layout", ["csr", "csc", "coo"])

D = torch.tensor([[0.0, 1, 2], [3, 4, 0], [5, 0, 6]], dtype=torch.float64) / 4
X = torch.tensor([0.5, -1, 2], dtype=torch.float64)
SPMV = "y[i] = A[i,k] * x[k]"
spmv = function(SPMV)
assert_close = torch.testing.assert_close


def stored(layout):
    return D.to_sparse(layout=getattr(torch, f"sparse_{layout}"))


def scaled(layout, x):
    kernel = Kernel("S[i,k] = A[i,k] * x[k]", {"S": layout})
    return function(kernel)(A=stored(layout), x=x)


def derivatives(f, orders=2):
    x = X.clone().requires_grad_()
    found = [f(x)]
    for _ in range(orders):
        found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=True)
    return found


@each_layout
@pytest.mark.parametrize("given", [lambda s: s, Sparse.of], ids=["tensor", "parts"])
def test_a_result_that_is_used_twice_has_higher_derivatives(layout, given):
    def f(x):
        s = scaled(layout, x)
        _unused = spmv(A=s, x=x)
        return spmv(A=given(s), x=spmv(A=given(s), x=x)) + Sparse.of(s).values.square().sum()

    assert_close(derivatives(f, 3), derivatives(lambda x: (D * x) @ (D * x) @ x + (D * x).square().sum(), 3))


@each_layout
@pytest.mark.parametrize("how", ["tensor", "parts", "made dense"])
def test_a_leaf_that_is_used_twice_has_second_derivatives(layout, how):
    layer = function(Kernel(SPMV, {"A": "dense"})) if how == "made dense" else spmv

    def ours(a, x):
        return layer(A=Sparse.of(a) if how == "parts" else a, x=x)

    def second(a, product):
        x = X.clone().requires_grad_()
        (first,) = torch.autograd.grad(product(a, product(a, x)).square().sum(), a, create_graph=True)
        assert first.layout == a.layout
        values = Sparse.of(first).values if a.layout != torch.strided else first * (D != 0)
        da, dx = torch.autograd.grad(values.square().sum(), (a, x))
        return da.to_dense() * (D != 0), dx

    assert_close(second(stored(layout).requires_grad_(), ours), second(D.clone().requires_grad_(), torch.mv))


@each_layout
def test_a_constant_gradient_is_no_obstacle_to_create_graph(layout):
    def f(x):
        return (spmv(A=scaled(layout, x * x), x=X) + scaled(layout, x).to_dense().sum(1)).sum()

    x = X.clone().requires_grad_()
    (first,) = torch.autograd.grad(f(x), x, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), x)[0], 2 * D.sum(0) * X)


def test_operations_of_pytorch_that_lose_terms_are_refused():
    indices = torch.arange(3).expand(2, 3)

    def diagonal(x):
        return torch.sparse_coo_tensor(indices, x, check_invariants=True)

    for made in (diagonal, lambda x: 2 * diagonal(x).t()):
        with pytest.raises(DataError, match="Pass the operand as Sparse"):
            derivatives(lambda x, made=made: spmv(A=made(x), x=x))
    for layout in ("csr", "csc"):
        with pytest.raises(DataError, match=r"Use Sparse.of\(result\).values"):
            derivatives(lambda x, layout=layout: scaled(layout, x).values())
    # A penalty on the gradient of x goes through the constructor only once.
    w, x = X.clone().requires_grad_(), X.clone().requires_grad_()
    (first,) = torch.autograd.grad(spmv(A=diagonal(w), x=x).square().sum(), x, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), w)[0], 4 * X * X)


@each_layout
@pytest.mark.parametrize("how", ["tensor", "parts", "made dense"])
def test_a_parameter_gathers_the_gradients_of_several_steps(layout, how):
    a = torch.nn.Parameter(stored(layout))
    layer = function(Kernel(SPMV, {"A": "dense"})) if how == "made dense" else spmv
    operand = Sparse.of(a) if how == "parts" else a
    for _ in range(2):
        (layer(A=operand, x=X) + layer(A=operand, x=X)).sum().backward()
    assert_close(a.grad.to_dense(), 4 * (D != 0) * X)


def test_a_blocked_tensor_can_have_no_gradient():
    for layer in (spmv, function(Kernel(SPMV, {"A": "dense"}))):
        with pytest.raises(DataError, match="A: Its layout is"):
            layer(A=D.to_sparse_bsr((1, 1)).requires_grad_(), x=X)


def test_parts_that_are_made_once_follow_an_optimiser():
    a, dense = torch.nn.Parameter(stored("csr")), torch.nn.Parameter(D.clone())
    parts, optimiser = Sparse.of(a), torch.optim.SGD([a, dense], lr=0.01)
    for _ in range(3):
        optimiser.zero_grad()
        (spmv(A=parts, x=X).square().sum() + ((dense * (D != 0)) @ X).square().sum()).backward()
        optimiser.step()
    assert_close(a.to_dense(), dense)


@each_layout
def test_an_unused_output_adds_nothing_through_a_sparse_tensor(layout):
    x = torch.zeros_like(X, requires_grad=True)
    y, _ = function("y[k] = 2 * x[k]; z[i] = A[i,k]")(A=scaled(layout, x.sqrt()), x=x)
    assert_close(torch.autograd.grad(y, x, X)[0], 2 * X)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: stored("coo"), lambda a: a.mul_(2)),
        (lambda: stored("coo"), lambda a: a.t_()),
        (lambda: stored("coo").t(), lambda a: a.neg_()),
        (lambda: stored("csr"), lambda a: a.add_(torch.ones_like(D).to_sparse_csr())),
        (lambda: stored("csc"), lambda a: a.zero_()),
    ],
    ids=["replaced", "transposed", "not coalesced", "grown", "emptied"],
)
def test_parts_that_cannot_follow_their_tensor_are_refused(make, change):
    parts = Sparse.of(a := make())
    change(a)
    with pytest.raises(DataError, match=r"A: .* Call Sparse\.of again"):
        spmv(A=parts, x=X)
    assert_close(spmv(A=Sparse.of(a), x=X), a.to_dense() @ X)


@each_layout
def test_a_tensor_is_freed_with_its_parts(layout):
    a = stored(layout).requires_grad_()
    spmv(A=Sparse.of(a), x=X).sum().backward()
    alive = weakref.ref(a)
    del a
    assert alive() is None
