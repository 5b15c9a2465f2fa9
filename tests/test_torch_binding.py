"""Binding operands to a PyTorch function, saved intermediates, and `Sparse` as part of a model."""

import io
import pickle

import pytest

from autotune import DataError

torch = pytest.importorskip("torch")

from test_gradients import ATTENTION, one_thread  # noqa: E402, F401

from autotune.storage import index_arrays  # noqa: E402
from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
MESSAGES = "H[dst[e],j] = X[src[e],j] * X[dst[e],j]"
PRODUCT = "C[i,j] = A[i,k] * B[k,j]"


def graph(nodes=3000, edges=20_000):
    return *torch.randint(nodes, (2, edges)), torch.randn(nodes, 16, dtype=torch.float64, requires_grad=True)


def messages(src, dst, x):
    return torch.zeros_like(x).index_add(0, dst, x[src] * x[dst])


def with_gradient(result, *leaves):
    return result, torch.autograd.grad(result.square().sum(), leaves)


def test_a_bound_graph_is_grouped_once_and_is_a_copy(monkeypatch):
    (src, dst, x), groupings, group = graph(), [], index_arrays.group_by_value
    monkeypatch.setattr(index_arrays, "group_by_value", lambda *given: groupings.append(1) or group(*given))
    layer, expected = function(MESSAGES).bind(src=src, dst=dst), with_gradient(messages(src, dst, x), x)
    src.fill_(10**9)
    for _ in range(4):
        torch.testing.assert_close(with_gradient(layer(X=x), x), expected)
    assert len(groupings) <= 2


def test_a_bound_function_can_be_pickled_and_compiled():
    src, dst, x = graph(20, 50)
    layer = pickle.loads(pickle.dumps(function(MESSAGES).bind(src=src).bind(dst=dst)))
    compiled = torch.compile(lambda x: layer(X=x), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(with_gradient(compiled(x), x), with_gradient(messages(src, dst, x), x))


def test_binding_checks_its_operands():
    src, dst, x = graph(20, 50)
    with pytest.raises(DataError, match=r"src: The index at \[0\] is -1"):
        function(MESSAGES).bind(src=torch.tensor([-1]))
    with pytest.raises(DataError, match="out of range"):
        function(MESSAGES).bind(src=src + 20, dst=dst)(X=x)
    with pytest.raises(DataError, match="src is bound already"):
        function(MESSAGES).bind(src=src)(X=x, src=src, dst=dst)


def test_the_values_of_a_bound_matrix_can_be_learned():
    matrix, b = Sparse.of((torch.rand(30, 20) < 0.2).float().to_sparse_csr()), torch.randn(20, 4)
    weights = torch.nn.Parameter(torch.randn(len(matrix.values)))
    layer = function(PRODUCT).bind(A=matrix.with_values(weights))
    rows = torch.repeat_interleave(matrix.indices[0].diff())
    for _ in range(3):
        expected = torch.zeros(30, 4).index_add(0, rows, weights[:, None] * b[matrix.indices[1]])
        found = with_gradient(layer(B=b), weights)
        torch.testing.assert_close(found, with_gradient(expected, weights))
        weights.data -= 0.01 * found[1][0]


@pytest.mark.parametrize("bound", [False, True])
def test_attention_saves_its_weights_and_keeps_its_second_derivative(bound):
    mask = (torch.rand(60, 60) < 0.2) | torch.eye(60, dtype=torch.bool)
    q, k, v = leaves = [torch.randn(60, 16, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    operands, layer, saved = {"A": mask.double().to_sparse_csr()}, function(ATTENTION), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        found = layer.bind(**operands)(Q=q, K=k, V=v) if bound else layer(Q=q, K=k, V=v, **operands)
    assert sum(t.is_floating_point() and t.shape == (mask.sum(),) for t in saved) >= 1

    def derivatives(out):
        first = torch.autograd.grad(out.square().sum(), leaves, retain_graph=True)
        if not bound:
            return first
        (by_v,) = torch.autograd.grad(out.square().sum(), v, create_graph=True)
        return first, torch.autograd.grad(by_v.square().sum(), v)

    expected = (q @ k.T).masked_fill(~mask, -torch.inf).softmax(1) @ v
    torch.testing.assert_close(derivatives(found), derivatives(expected))


def test_a_sparse_needs_no_values_and_loads_by_default():
    pattern, b, file = (
        Sparse("coo", (2, 3), (torch.tensor([[0, 0, 1], [2, 2, 0]]),)),
        torch.randn(3, 2),
        io.BytesIO(),
    )
    torch.save({"graph": pattern.to("cpu")}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()))["graph"]
    torch.testing.assert_close(function(PRODUCT)(A=loaded, B=b), torch.stack([2 * b[2], b[0]]))


def test_to_converts_the_values_alone():
    matrix = Sparse.of(torch.eye(3).to_sparse_csr()).to(torch.float64)
    assert [t.dtype for t in (*matrix.indices, matrix.values)] == [torch.int64, torch.int64, torch.float64]
