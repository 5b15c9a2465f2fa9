"""`autotune.torch.function` as its users call it. The derivatives themselves are in test_gradients.py."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from processes import forget

from autotune import DataError, Kernel, KernelError

torch = pytest.importorskip("torch")

from autotune.runtime import payback  # noqa: E402
from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

ROOT = Path(__file__).parents[1]
SPMM = "C[i,j] = A[i,k] * B[k,j]"
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def matrix(rows, columns):
    return torch.randn(rows, columns) * (torch.rand(rows, columns) < 0.4)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
def test_a_sparse_tensor_gets_its_gradient_on_its_own_pattern(layout):
    dense, b, seed = matrix(5, 6), torch.randn(3, 6).T.requires_grad_(), torch.randn(5, 3)
    a = dense.to_sparse(layout=layout).requires_grad_()
    result = function(SPMM)(A=a, B=b)
    da, db = torch.autograd.grad(result, (a, b), seed)
    assert_close(result, dense @ b)
    assert da.layout == layout
    assert_close(da.to_dense(), (seed @ b.T) * (dense != 0))
    assert_close(db, dense.T @ seed)


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_entries_in_any_order_and_duplicates_each_get_their_own_gradient(layout):
    rows, columns = torch.tensor([0, 0, 0, 2, 2]), torch.tensor([3, 1, 3, 2, 0])
    indices = torch.stack([rows, columns]) if layout == "coo" else (torch.tensor([0, 3, 3, 5]), columns)
    values, b, seed = (
        torch.randn(5, requires_grad=True),
        torch.randn(4, 3, requires_grad=True),
        torch.randn(3, 3),
    )
    function(SPMM)(A=Sparse(layout, (3, 4), indices, values), B=b).backward(seed)
    assert_close(values.grad, (seed[rows] * b[columns]).sum(1))


def test_a_sparse_result_takes_a_gradient_of_any_pattern():
    dense, x = matrix(5, 6), torch.randn(6, requires_grad=True)
    layer = function(Kernel("C[i,k] = A[i,k] * x[k]", formats={"C": "csr"}, dtype="f32"))
    result = layer(A=dense.to_sparse_csr(), x=x)
    assert result.layout == torch.sparse_csr
    assert_close(result.to_dense(), dense * x)
    seed = matrix(5, 6)
    (found,) = torch.autograd.grad(result, x, seed.to_sparse_csr(), retain_graph=True)
    assert_close(found, (dense * seed).sum(0))
    b = torch.randn(6, 3)
    (found,) = torch.autograd.grad(function(SPMM)(A=result, B=b).sum(), x)
    assert_close(found, dense.sum(0) * b.sum(1))


def test_batches_of_other_shapes_compile_nothing_and_other_threads_do(plans):
    layer = function("t[j] = A[i,k] * B[k,j] + C[i,j]")

    def check(rows, columns):
        dense, b, c = matrix(rows, columns), torch.randn(columns, 3), torch.randn(rows, 3, requires_grad=True)
        result = layer(A=dense.to_sparse_csr(), B=b, C=c)
        assert_close(result, (dense @ b + c).sum(0))
        assert_close(torch.autograd.grad(result, c, torch.arange(3.0))[0], torch.arange(3.0).expand(rows, 3))

    for shape in [(5, 6), (9, 4), (1, 1), (0, 3), (30, 20)]:
        check(*shape)
    assert [plan.threads for plan in plans] == [1, 1]
    torch.set_num_threads(2)
    check(7, 7)
    assert [plan.threads for plan in plans] == [1, 1, 2, 2]


def test_dense_extents_that_keep_changing_become_dynamic(plans):
    layer = function("y[i] = 2 * x[i]")
    for length in range(1, 12):
        assert_close(layer(x=torch.ones(length)), torch.full([length], 2.0))
    assert len(plans) == 2


def test_a_new_process_plans_neither_pass_again(plans):
    dense, b = matrix(5, 6), torch.randn(6, 3, requires_grad=True)
    for _ in range(2):
        result = function(SPMM)(A=dense.to_sparse_csr(), B=b)
        assert_close(torch.autograd.grad(result.sum(), b)[0], dense.T @ torch.ones(5, 3))
        forget()
    assert len(plans) == 2


def test_a_steady_width_gets_its_own_code_in_both_passes(plans, monkeypatch):
    monkeypatch.setattr(payback, "_COST_OF_PLANNING", 10_000)
    dense, layer = matrix(5, 6), function(SPMM)
    for width in [2, *[3] * 9]:
        b = torch.randn(6, width, requires_grad=True)
        assert_close(result := layer(A=dense.to_sparse_csr(), B=b), dense @ b)
        assert_close(torch.autograd.grad(result.sum(), b)[0], dense.T @ torch.ones(5, width))
    assert [len(plan.problem.dynamic) for plan in plans] == [2, 2, 3, 3, 2, 2]


def test_only_the_gradients_that_are_needed_are_derived():
    a, b = matrix(3, 3).to_sparse_csr(), torch.ones(3, 2, requires_grad=True)
    backward = function(SPMM).backward_kernel(A=a, B=b)
    assert (backward.outputs, set(backward.inputs)) == (("dB",), {"A", "dC"})
    assert function("y[i] = B[i,j] > 0").backward_kernel(B=b) is None


def test_text_takes_its_type_from_the_operands_and_a_kernel_keeps_its_own():
    x = torch.tensor([1.0, 2.0], dtype=torch.bfloat16, requires_grad=True)
    result = function("y[i] = s[] * x[i]")(x=x, s=1.5)
    result.sum().backward()
    assert_close((result, x.grad), (1.5 * x, torch.full_like(x, 1.5)))
    assert_close(
        function(Kernel("y[i] = x[i] / 4"))(x=torch.tensor([1, 2])), torch.tensor([0.25, 0.5]).double()
    )
    assert_close(function("t[] = x[i]")(x=torch.tensor([2**60, 1])), torch.tensor(2**60 + 1))


@pytest.mark.parametrize("number", [np.float64(0.5), np.float32(0.5), np.int64(3)], ids=repr)
def test_a_number_of_numpy_is_one_of_python(number):
    scale, x = function("y[i] = s[] * x[i]"), torch.tensor([1.0, 2.0])
    assert_close(scale(x=x, s=number), x * number)
    assert_close(torch.compile(lambda x: scale(x=x, s=number), backend="eager")(x), x * number)


def test_a_backward_pass_in_inference_mode_leaves_nothing_that_spoils_the_next():
    layer, x = function("y[i] = x[i+1] * w[i]"), torch.ones(3, requires_grad=True)
    w = torch.tensor([2.0, 3.0])
    y = layer(x=x, w=w)
    with torch.inference_mode():
        torch.autograd.grad(y, x, torch.ones(2))
    (first,) = torch.autograd.grad(layer(x=x, w=w).square().sum(), x, create_graph=True)
    assert torch.autograd.grad(first.sum(), x)[0].tolist() == [0, 8, 18]


def test_adding_is_in_place_and_autograd_knows():
    layer, y = pickle.loads(pickle.dumps(function("y[i] += x[i] * x[i]"))), torch.ones(2)
    assert layer(y=y, x=torch.tensor([2.0, 3.0])) is y
    assert y.tolist() == [5, 10]
    with pytest.raises(RuntimeError, match="leaf"):
        layer(y=y.requires_grad_(), x=torch.ones(2))


def test_an_operand_that_changed_before_the_backward_pass_is_noticed():
    a, b = Sparse.of(matrix(3, 3).to_sparse_csr()), torch.ones(3, 3, requires_grad=True)
    result = function(SPMM)(A=a, B=b)
    a.values.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_torch_compile_captures_one_graph_for_all_shapes():
    layer = function(SPMM)

    def loss(a, weights, b):
        return layer(A=a.with_values(weights.exp()), B=b).square().sum()

    traced = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, shape in enumerate([(7, 6), (9, 11)]):
        dense = matrix(*shape)
        a, b = Sparse.of(dense.to_sparse_csr()), torch.randn(shape[1], 3, requires_grad=True)
        weights = a.values.clone().requires_grad_()
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            found = traced(a, weights, b)
        expected = (torch.zeros(shape).masked_scatter(dense != 0, weights.exp()) @ b).square().sum()
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(value, (weights, b)) for value in (found, expected)))


def test_torch_compile_takes_dense_operands_and_steps_around_sparse_tensors():
    layer, scale = function(SPMM), function("y[i] = 2 * x[i]")
    dense, b, x = matrix(5, 6), torch.randn(6, 3, requires_grad=True), torch.ones(3, requires_grad=True)
    torch.compile(lambda x: scale(x=x).sum(), fullgraph=True, backend="aot_eager")(x).backward()
    assert x.grad.tolist() == [2, 2, 2]
    found = torch.compile(lambda a, b: layer(A=a, B=b + 1).sum(), backend="aot_eager")(
        dense.to_sparse_csr(), b
    )
    assert_close(torch.autograd.grad(found, b)[0], dense.T @ torch.ones(5, 3))


def edges(*columns):
    return torch.tensor([[0] * len(columns), columns])


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        (lambda: [[1.0]], "A: It must be a torch.Tensor, not a list"),
        (lambda: torch.ones(3), "A: It must have rank 2"),
        (lambda: torch.ones(2, 3, device="meta"), "A: It is on the device meta"),
        (lambda: torch.ones(2, 4).to_sparse(), "The sizes clash"),
        (lambda: torch.ones(2, 3).to_sparse(1), "A: It has dense or batch dimensions"),
        (lambda: torch.ones(2, 3).to_sparse_bsr((1, 1)), "A: Its layout is torch.sparse_bsr"),
        (lambda: torch.ones(2, 3, requires_grad=True), "its zeros would get no gradient"),
        (lambda: torch.full((2, 3), 1j).to_sparse(), "A: It is complex"),
        (lambda: Sparse("coo", (2, 3), edges(0, 1), torch.ones(3)), "A: It has 2 entries"),
        (lambda: Sparse("coo", (2, 3), edges(0, 3), torch.ones(2)), "A: "),
        (lambda: Sparse("coo", (2, 3), edges(0, 1).float(), torch.ones(2)), "A: "),
        (lambda: Sparse("coo", 2, edges(0), torch.ones(1)), "A: Its shape is 2"),
        (lambda: Sparse("coo", (2, 3.0), edges(0), torch.ones(1)), "A: Its shape is"),
        (lambda: Sparse("coo", (2, -3), edges(0), torch.ones(1)), "A: "),
        (lambda: Sparse("coo", (2, 3), None, torch.ones(1)), "A: Its indices"),
        (lambda: 2**70, "A: It is an integer that does not fit"),
        (lambda: Sparse("ell", (2, 3), edges(0), torch.ones(1)), 'A: Its layout is "ell"'),
    ],
)
def test_a_bad_operand_is_named(operand, message):
    with pytest.raises(DataError, match=message):
        function(Kernel(SPMM, formats={"A": "csr"}))(A=operand(), B=torch.ones(3, 2))


def test_bad_calls_are_explained():
    x = torch.ones(2, 2)
    with pytest.raises(DataError, match="by name"):
        function(SPMM)(x, x)
    with pytest.raises(DataError, match="B is missing"):
        function(SPMM)(A=x)
    with pytest.raises(DataError, match="cannot hold a sum"):
        function("Y[i,j] += X[i,j]")(X=x, Y=x.long())
    with pytest.raises(KernelError, match="takes a Kernel"):
        function(3)
