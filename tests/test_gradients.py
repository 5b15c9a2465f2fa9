"""Derived gradients, against finite differences and against PyTorch's own for the dense formula."""

import pytest

from autotune import Kernel, KernelError

torch = pytest.importorskip("torch")

from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

ATTENTION = """
S[i,k] = sum[j](Q[i,j] * K[k,j]) if A[i,k]
m[i]   = max[k](S[i,k] if A[i,k])
E[i,k] = exp(S[i,k] - m[i]) if A[i,k]
z[i]   = E[i,k]
O[i,j] = E[i,k] * V[k,j] / z[i]
"""
SUBSTITUTION = "y[i] = (b[i] - sum[k](A[i,k] * y[k] if k < i)) / d[i]"
EDGE_ATTENTION = """
S[e,h] = sum[j](Q[dst[e],h,j] * K[src[e],h,j])
m[dst[e],h] = max[e](S[e,h])
E[e,h] = exp(S[e,h] - m[dst[e],h])
z[dst[e],h] = E[e,h]
O[dst[e],h,j] = E[e,h] * V[src[e],h,j] / z[dst[e],h]
"""


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(before)


def random_operand(spelling, dtype):
    """From "4 5", "csr 4 5", or "below 4 9" for nine indices. A sparse one has an empty first row."""
    layout, *extents = spelling.split() if spelling[:1].isalpha() else ("dense", *spelling.split())
    if layout == "below":
        bound, *shape = map(int, extents)
        return torch.randint(bound, shape)
    if layout == "real":
        layout, dtype = "dense", torch.float64
    values = torch.rand([int(n) for n in extents], dtype=dtype) + 0.3
    if layout == "dense":
        return values
    values = values * (torch.rand(values.shape) < 0.6)
    values[0] = 0
    return Sparse.of(values.to_sparse(layout=getattr(torch, f"sparse_{layout}")))


def of_values(layer, operands):
    """The layer as a function of dense tensors, and copies of those that require gradients."""

    def call(*values):
        given = {
            name: old.with_values(new) if isinstance(old, Sparse) else new.clone()
            for (name, old), new in zip(operands.items(), values)
        }
        results = layer(**given)
        results = results if isinstance(results, tuple) else (results,)
        return tuple(x if x.layout == torch.strided else x.values() for x in results)

    values = [x.values if isinstance(x, Sparse) else x for x in operands.values()]
    return call, [tensor.clone().requires_grad_(tensor.dtype != torch.int64) for tensor in values]


def case(name, expr, operands, **arguments):
    return pytest.param(expr, operands, arguments, id=name)


A, VECTORS, EDGES = "csr 4 5", {"x": "5", "b": "4"}, {"src": "below 5 9", "dst": "below 3 9"}
CASES = [
    case("spmm", "C[i,j] = A[i,k] * B[k,j] + b[j]", {"A": A, "B": "5 3", "b": "3"}),
    case("csc", "y[i] = (b[i] - A[i,k] * x[k]) / b[i]", {"A": "csc 4 5", **VECTORS}),
    case("mttkrp", "Z[i,j] = T[i,k,l] * B[k,j] * C[l,j]", {"T": "coo 3 4 2", "B": "4 2", "C": "2 2"}),
    case("attention", ATTENTION, {"A": A, "Q": "4 2", "K": "5 2", "V": "5 3"}),
    case(
        "sddmm",
        "C[i,k] = A[i,k] * U[i,j] * V[k,j]",
        {"A": "coo 4 5", "U": "4 2", "V": "5 2"},
        formats={"C": "csr"},
    ),
    case("spgemm", "C[i,j] = A[i,k] * B[k,j]; t[] = tanh(C[i,j])", {"A": A, "B": "csr 5 4"}),
    case("union", "C[i,k] = A[i,k] + B[i,k] ** 2", {"A": A, "B": A}, formats={"C": "coo"}),
    case("twice", "y[j] = A[i,j] * A[i,k] * x[k]", {"A": A, "x": "5"}),
    case(
        "functions",
        "y[i] = exp(a[i]) * log(b[i]) + sqrt(a[i]) * sin(b[i]) + cos(a[i]) / tanh(b[i]) + a[i] ** b[i];"
        "z[i] = sigmoid(a[i]) * abs(b[i] - 0.8) + relu(a[i] - 0.8) + min(a[i], b[i]) * max(a[i], 0.8) * i"
        " + conj(a[i]) * real(b[i]) + imag(a[i]) + 2 ** a[i] + b[i] ** 0",
        {"a": "6", "b": "6"},
    ),
    case(
        "small functions",
        "y[i] = log1p(a[i]) * expm1(b[i]) + log2(a[i]) * erf(b[i]) + leaky_relu(a[i] - 0.8, b[i])"
        " + 3 * a[i] % b[i] + a[i] * (sign(b[i]) + floor(b[i]) + ceil(b[i]) + round(b[i]) + a[i] // b[i])",
        {"a": "6", "b": "6"},
    ),
    case("substitution", SUBSTITUTION, {"A": "csr 5 5", "b": "5", "d": "5"}),
    case(
        "backward on a block",
        "Y[i,j] = B[i,j] - sum[k](conj(A[k,i]) * Y[k,j] if k > i); t[] = Y[i,j] ** 2",
        {"A": "csc 5 5", "B": "5 3"},
    ),
    case(
        "sweep",
        "y[i] = (b[i] - sum[k](A[i,k] * y[k] if k < i) - sum[k](A[i,k] * x[k] if k > i)) / A[i,i];"
        "r[i] = b[i] - A[i,k] * y[k]",
        {"A": "5 5", "b": "5", "x": "5"},
        outputs=["y", "r"],
    ),
    case("shifted", "d[i] = x[i+1] * x[i]; t[] = tanh(d[i] * d[i+2])", {"x": "7"}),
    case("absent", "y[i] = exp(A[i,k] * x[k]) + sqrt(A[i,k] * x[k])", {"A": A, "x": "5"}),
    case(
        "guards", "y[i] = (log(x[k] - 0.8) if x[k] > 0.8 else b[i]) if A[i,k] and k != i", {"A": A, **VECTORS}
    ),
    case("nested", "y[i] = relu(sum[k](A[i,k] * x[k] + b[i]) - 5) * any[k](A[i,k])", {"A": A, **VECTORS}),
    case("shadowed", "P[i,k] = A[i,k] / sum[k](A[i,k])", {"A": A}, formats={"P": "csr"}),
    case("max", "y[i] = max[k](sin(A[i,k] * x[k])) + min[k](b[i] - x[k])", {"A": A, **VECTORS}),
    case("min", "y[i] = exp(-min[k](A[i,k] + x[k] if A[i,k]))", {"A": A, "x": "5"}),
    case("prod", "y[i] = prod[k](A[i,k] * x[k] if A[i,k]) + prod[k](A[i,k] + b[i])", {"A": A, **VECTORS}),
    case("broadcast", "Y[i,j] = x[k] + b[i]", VECTORS, sizes={"j": 2}),
    case("diagonal", "y[i] = A[i,i] * B[i,i] + A[2,i] * B[i,1]", {"A": "csr 4 4", "B": "4 4"}),
    case("conv", "O[i,j] = tanh(sum[p,q](I[2*i+p,j+q] * F[p,q]))", {"I": "csr 6 4", "F": "2 2"}),
    case("shifted", "s[i] = x[i] ** 2; y[i] = s[i+1] * x[4-i]", {"x": "5"}),
    case(
        "views",
        "y[i] = A[i,k] * x[k]",
        {"A": "csr 6 4", "x": "2 3"},
        views={
            "A": [{"slice": [[1, 2, 2], [0, 3, 1]]}, {"pad": [[1, 1], [1, 2]]}],
            "x": {"reshape": {"from": [2, 3], "to": [6]}},
        },
    ),
    case("blocks", "y[i] = A[i,k] * x[k]", {"A": A, "x": "5"}, formats={"A": "bsr(2,2)"}),
    case("adds", "y[i] += A[i,k] * x[k]; t[] = y[i] ** 2", {"A": A, "x": "5", "y": "4"}),
    case("gather", "Y[e,j] = X[src[e],j] * X[dst[e],j]", {"X": "5 2", **EDGES}),
    case("scatter", "H[dst[e],j] = tanh(X[src[e],j] * w[e])", {"X": "5 2", "w": "9", **EDGES}),
    case("stated", "h[dst[e]] = x[src[e]] ** 2", {"x": "5", **EDGES}, sizes={"dst": 6}),
    case("meeting", "H[dst[e],j] = relu(max[e](X[src[e],j] * w[e]))", {"X": "5 2", "w": "9", **EDGES}),
    case("meeting product", "h[dst[e]] = prod[e](x[src[e]]) * b[dst[e]]", {**VECTORS, **EDGES}),
    case("edge attention", EDGE_ATTENTION, {"Q": "4 2 2", "K": "5 2 2", "V": "5 2 3", **EDGES}),
    case(
        "rows", "Y[r,k] = A[rows[r],k] * x[k]", {"A": A, "x": "5", "rows": "below 4 6"}, formats={"Y": "csr"}
    ),
    case("groups", "M[label[i],k] = A[i,k]", {"A": A, "label": "below 3 4"}),
    case(
        "assembly",
        "G[dof[e,a],dof[e,b]] = K[e,a,b]",
        {"K": "3 2 2", "dof": "below 5 3 2"},
        formats={"G": "csr"},
    ),
    case("top", "T[i,k] = A[i,k] * x[k] if top[k](A[i,k], 2)", {"A": A, "x": "5"}, formats={"T": "csr"}),
    case(
        "shadowed gather",
        "y[e] = x[src[e]] ** 2 if w[e] < max[e](w[e])",
        {"x": "5", "w": "9", "src": "below 5 9"},
    ),
    case(
        "two extents",
        "y[] = prod[e](X[dst[e],e] + B[dst[e],dst[e]])",
        {"X": "6 9", "B": "3 5", "dst": "below 3 9"},
    ),
    case(
        "scattered minima",
        "h[dst[e]] = min[j](X[src[e],j]) ; g[dst[e]] = prod[j](X[src[e],j])",
        {"X": "5 2", **EDGES},
    ),
    case("argmax", "y[i] = b[i] * argmax[k](A[i,k] * x[k])", {"A": A, **VECTORS}),
    case(
        "complex",
        "y[i] = exp(A[i,k] * conj(x[k])) / b[i] + 2j * abs(b[i]) * r[i] + real(b[i]) * imag(b[i] ** 2);"
        "p[] = prod[k](x[k])",
        {"A": A, **VECTORS, "r": "real 4"},
        dtype="c128",
    ),
]


def prepared(expr, spellings, arguments):
    dtype = torch.complex128 if "dtype" in arguments else torch.float64
    operands = {name: random_operand(spelling, dtype) for name, spelling in spellings.items()}
    return of_values(function(Kernel(expr, **arguments)), operands)


@pytest.mark.parametrize(("expr", "operands", "arguments"), CASES)
def test_gradients_match_finite_differences(expr, operands, arguments):
    assert torch.autograd.gradcheck(*prepared(expr, operands, arguments), check_undefined_grad=False)


@pytest.mark.parametrize(
    ("expr", "operands", "arguments"),
    [c for c in CASES if c.id in ("csc", "shifted", "scatter")],
)
def test_second_derivatives_match_finite_differences(expr, operands, arguments):
    assert torch.autograd.gradgradcheck(*prepared(expr, operands, arguments), check_undefined_grad=False)


def test_an_output_may_go_unused():
    assert torch.autograd.gradcheck(*prepared("y[i] = x[i] * b[i]; t[] = x[i]", {"x": "3", "b": "3"}, {}))


def test_a_product_with_zeros_has_both_derivatives():
    x = torch.tensor([[2, 3, 4], [0, 3, 4], [0, 0, 4], [0, 0, 0]], dtype=torch.float64, requires_grad=True)
    layer = function("y[i] = prod[k](x[i,k])")
    assert torch.autograd.gradcheck(lambda x: layer(x=x), x)
    assert torch.autograd.gradgradcheck(lambda x: layer(x=x), x)


def test_ties_share_the_gradient_as_in_pytorch_and_absent_zeros_count():
    dense = torch.tensor([[2.0, 2, 1], [-1, 0, 0], [3, 0, 3]], requires_grad=True)
    matrix = Sparse("coo", (3, 3), torch.tensor([[0, 0, 0, 1, 1, 2, 2], [0, 1, 2, 0, 1, 0, 2]]), None)
    values = dense.detach()[tuple(matrix.indices)].requires_grad_()
    x, own_x = (torch.tensor([2.0, 1, 3], requires_grad=True) for _ in range(2))
    function("y[i] = max(max[k](A[i,k]), x[i] - 1 + (i < 2))")(
        A=matrix.with_values(values), x=own_x
    ).sum().backward()
    torch.maximum(dense.amax(1), x - torch.tensor([0, 0, 1])).sum().backward()
    torch.testing.assert_close(values.grad, dense.grad[tuple(matrix.indices)])
    torch.testing.assert_close(own_x.grad, x.grad)
    tied = torch.tensor([0.0, 0.0], requires_grad=True)
    row = Sparse("coo", (1, 4), torch.tensor([[0, 0], [0, 2]]), tied)
    function("y[i] = max[k](A[i,k])")(A=row).backward(torch.ones(1))
    assert tied.grad.tolist() == [0.25, 0.25]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_scattered_maximum_that_is_rounded_finds_its_winner(dtype):
    x = torch.tensor([1.01, 3.03, 2.02], dtype=dtype, requires_grad=True)
    w, dst = torch.tensor([1.3, 1.7, 1.1], dtype=dtype), torch.tensor([0, 0, 1])
    function("h[dst[e]] = max[e](x[e] * w[e])")(x=x, w=w, dst=dst).sum().backward()
    torch.testing.assert_close(x.grad, w * torch.tensor([0, 1, 1]))


def test_the_backward_pass_of_attention_follows_the_entries():
    n = 200_000
    rows = torch.tensor([5, 5, 5, n - 1, n - 1])
    columns = torch.tensor([0, 7, n - 1, 7, 9])
    q, k, v = (torch.randn(n, 2, requires_grad=True) for _ in range(3))
    graph = Sparse("coo", (n, n), torch.stack([rows, columns]), torch.ones(5))
    found = torch.autograd.grad(function(ATTENTION)(A=graph, Q=q, K=k, V=v).square().sum(), (q, k, v))
    weights = (q[rows] * k[columns]).sum(1).exp()
    weights = weights / torch.zeros(n).index_add(0, rows, weights)[rows]
    loss = torch.zeros(n, 2).index_add(0, rows, weights[:, None] * v[columns]).square().sum()
    torch.testing.assert_close(found, torch.autograd.grad(loss, (q, k, v)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("bound", [False, True])
def test_a_triangular_solve_has_the_gradients_of_pytorchs(dtype, bound):
    full = torch.rand(40, 40, dtype=dtype) * (torch.rand(40, 40) < 0.2) + 3 * torch.eye(40)
    matrix, weights = Sparse.of(full.to_sparse_csr()), torch.rand(40, 3, dtype=dtype)
    values, B = matrix.values.clone().requires_grad_(), torch.rand(40, 3, dtype=dtype, requires_grad=True)
    solve = function("Y[i,j] = (B[i,j] - sum[k](A[i,k] * Y[k,j] if k < i)) / A[i,i]")
    found = solve.bind(A=matrix)(B=B) if bound else solve(A=matrix.with_values(values), B=B)
    dense = torch.zeros_like(full).masked_scatter(full != 0, values)
    expected = torch.linalg.solve_triangular(dense, B, upper=False)
    torch.testing.assert_close(found, expected)
    wanted = [B] if bound else [B, values]
    torch.testing.assert_close(*(torch.autograd.grad(Y, wanted, weights) for Y in (found, expected)))


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        ("y[i] = b[i] + sum[k](A[i,k] * tanh(y[k]) if k < i)", "only one that is linear"),
        ("y[i] = max(b[i], max[k](y[k] + A[i,k] if A[i,k] and k < i))", "recurrence.* has no gradient"),
        (
            "F[i,j] = (A[i,j] * b[i] - sum[k](F[i,k] * F[k,j] if k < i and k < j)) if A[i,j]",
            "output is sparse",
        ),
    ],
)
def test_a_recurrence_with_no_gradient_is_refused_by_name_only_if_one_is_needed(expr, reason):
    layer, A, b = function(expr), random_operand("csr 5 5", torch.float64), torch.rand(5, dtype=torch.float64)
    assert layer(A=A, b=b).shape[0] == 5
    with pytest.raises(KernelError, match=reason):
        layer(A=A, b=b.requires_grad_()).to_dense().sum().backward()
