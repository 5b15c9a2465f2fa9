"""Under each tracer and transform, a call gives what PyTorch's own operators give, or is refused."""

import contextlib
import io
from functools import cache

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import DataError, Kernel

torch = pytest.importorskip("torch")

from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing._internal.two_tensor import TwoTensor  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from autotune.torch import Sparse, function  # noqa: E402

pytestmark = pytest.mark.filterwarnings(
    "ignore:Sparse", "ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning", "ignore:Dynamo does not"
)

SPMV = "y[i] = A[i,k] * x[k]"
D = torch.tensor([[0.0, 1, 2], [3, 4, 0], [5, 0, 6]], dtype=torch.float64)
SAMPLE, X = torch.ones(3, dtype=torch.float64), torch.tensor([2.0, -3, 5], dtype=torch.float64)
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def one_thread_and_no_graphs():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.compiler.reset()
    yield
    torch.set_num_threads(before)


class Module(torch.nn.Module):
    def __init__(self, f):
        super().__init__()
        self.f = f

    def forward(self, x):
        return self.f(x)


def compiled(f, **options):
    return torch.compile(f, backend="aot_eager", **{"fullgraph": True, **options})


def saved_and_loaded(traced):
    torch.jit.save(traced, file := io.BytesIO())
    return torch.jit.load(io.BytesIO(file.getvalue()))


def fx(f, mode, **options):
    return make_fx(lambda x: f(x), tracing_mode=mode, _allow_non_fake_inputs=True, **options)(SAMPLE)


def tangent_of(f, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(SAMPLE, x))).tangent


def within(context, f):
    def run(x):
        with context():
            return f(x)

    return run


# Each takes a function of a vector, and gives one that must equal it.
TRACERS = {
    "jit.trace": lambda f: torch.jit.trace(f, SAMPLE),
    "jit.save": lambda f: saved_and_loaded(torch.jit.trace(f, SAMPLE)),
    "make_fx real": lambda f: fx(f, "real"),
    "make_fx fake": lambda f: fx(f, "fake"),
    "make_fx symbolic": lambda f: fx(f, "symbolic"),
    "make_fx pre_dispatch": lambda f: fx(f, "real", pre_dispatch=True),
    "functionalize": torch.func.functionalize,
    "make_fx functionalize": lambda f: fx(torch.func.functionalize(f), "real"),
    "export": lambda f: torch.export.export(Module(f), (SAMPLE,)).module(),
}
# Each takes a function of a vector, and applies it to a vector.
TRANSFORMS = {
    "dual": tangent_of,
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x,)),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "linearize": lambda f, x: torch.func.linearize(f, x),
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "vmap": lambda f, x: torch.func.vmap(f)(torch.stack([x, x])),
    "functionalize vmap": lambda f, x: torch.func.vmap(torch.func.functionalize(f))(torch.stack([x, x])),
    "subclass": lambda f, x: f(TwoTensor(x, 2 * x)),
    "meta": lambda f, x: f(x.to("meta")),
    "fake": lambda f, x: f(FakeTensorMode().from_tensor(x)),
    "nested": lambda f, x: f(torch.nested.nested_tensor([x, x[1:]], layout=torch.jagged)),
}


def product(layout=torch.sparse_csr):
    spmv, a = function(SPMV), Sparse.of(D.to_sparse(layout=layout))
    return lambda x: spmv(A=a, x=x)


def adding():
    add, a = function("y[i] += s[] * A[i,k] * x[k]"), Sparse.of(D.to_sparse())

    def run(x):
        y = x * 1
        add(y=y[:], A=a.with_values(a.values * x[0]), x=x, s=0.5)
        return y

    return run


def added(x):
    return x + 0.5 * x[0] * (D @ x)


def require_same_with_gradient(f, in_torch):
    x = X.clone().requires_grad_()
    assert_close(f(X), in_torch(X))
    assert_close(*(torch.autograd.grad(g(x), x, X) for g in (f, in_torch)))


@pytest.mark.parametrize("tracer", [*TRACERS, "compile", "strict export"])
def test_a_traced_function_follows_its_input(tracer):
    trace = {
        **TRACERS,
        "compile": compiled,
        "strict export": lambda f: torch.export.export(Module(f), (SAMPLE,), strict=True).module(),
    }[tracer]
    require_same_with_gradient(trace(product()), lambda x: D @ x)
    if "functionalize" in tracer:
        # PyTorch has no derivative for the copy that it makes of any copy_.
        assert_close(trace(adding())(X), added(X))
    else:
        require_same_with_gradient(trace(adding()), added)


@pytest.mark.parametrize("tracer", ["compile", "jit.trace", "make_fx real", "export"])
def test_an_unused_output_adds_nothing_to_a_gradient(tracer):
    both = function("y[i] = 2 * x[i]; z[i] = sqrt(x[i]) * w[i]")
    f = {**TRACERS, "compile": compiled}[tracer](lambda x: both(x=x, w=x.sqrt())[0])
    x = torch.zeros_like(X, requires_grad=True)
    assert_close(torch.autograd.grad(f(x), x, X)[0], 2 * X)


def test_a_whole_graph_says_why_it_cannot_take_a_sparse_tensor():
    spmv, a = function(SPMV), D.to_sparse_csr()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="Call it outside"):
        compiled(lambda x: spmv(A=Sparse.of(a), x=x))(X)


def test_a_traced_graph_takes_other_matrices():
    spmv = function("y[k] = A[i,k] * x[i]")

    def f(indices, values, x):
        return spmv(A=Sparse("coo", (x.shape[0], 2 * x.shape[0]), indices, values), x=x) * 2

    def operands(n):
        dense = torch.arange(2.0 * n * n).reshape(n, 2 * n) % 3
        return dense, (*Sparse.of(dense.to_sparse()).indices, dense[dense != 0], torch.arange(1.0 * n))

    sample, (dense, other) = operands(3)[1], operands(5)
    assert_close(make_fx(f, tracing_mode="symbolic")(*sample)(*other), 2 * other[-1] @ dense)
    with pytest.raises(DataError, match="shape holds a tensor"):
        torch.jit.trace(f, sample)


def test_a_backward_pass_is_traced_with_its_forward_pass():
    f = product()

    def gradient(x, create_graph=False):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(f(x).square().sum(), x, create_graph=create_graph)[0]

    assert_close(fx(gradient, "real")(X), 2 * D.T @ D @ X)
    with pytest.raises(DataError, match="create_graph"):
        fx(lambda x: gradient(x, True), "real")


def test_a_traced_graph_has_second_derivatives():
    square, a = function("y[i] = A[i,k] * x[k] * x[k]"), Sparse.of(D.to_sparse_csr())
    assert torch.autograd.gradgradcheck(fx(lambda x: square(A=a, x=x), "real"), X.clone().requires_grad_())


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_function_refuses_other_transforms(transform):
    f = product()
    with pytest.raises(DataError):
        TRANSFORMS[transform](f, X)
    assert_close(f(X), D @ X)


@pytest.mark.parametrize("transform", ["dual", "jvp", "vmap", "grad"])
def test_tracing_does_not_hide_a_transform(transform):
    f, apply = product(), TRANSFORMS[transform]
    with pytest.raises(DataError):
        compiled(lambda x: apply(f, x), fullgraph=False)(X)
    if transform in ("dual", "jvp"):
        with pytest.raises(DataError, match="forward mode"):
            apply(fx(f, "real"), X)


@pytest.mark.parametrize("how", ["dual", "vmap", "batched", "make_fx", "subclass"])
@pytest.mark.parametrize("formats", [{}, {"C": "coo"}], ids=["dense", "sparse"])
def test_a_backward_pass_alone_refuses_them_too(how, formats):
    x = X.clone().requires_grad_()
    result = function(Kernel("C[i,k] = A[i,k] * x[k]", formats))(A=D.to_sparse(), x=x)

    def backward(seed, **options):
        return torch.autograd.grad(result, x, seed.unsqueeze(-1) * D, **options)[0]

    with pytest.raises(DataError):
        if how == "batched":
            backward(D, is_grads_batched=True)
        elif how == "make_fx":
            fx(backward, "real")
        else:
            TRANSFORMS[how](backward, X)


@pytest.mark.parametrize("tracer", TRACERS)
def test_sparse_tensors_cannot_be_traced(tracer):
    a, spmv, scale = D.to_sparse(), function(SPMV), function(Kernel("C[i,k] = A[i,k] * x[k]", {"C": "csr"}))
    parts = Sparse.of(a)
    for f in (lambda x: spmv(A=a, x=x), lambda x: scale(A=parts, x=x).values()):
        with pytest.raises(DataError, match="must be a Sparse"):
            TRACERS[tracer](f)(X)


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "wrap",
    [
        lambda f: within(lambda: FlopCounterMode(display=False), f),
        lambda f: within(forward_ad.dual_level, f),
        lambda f: within(lambda: torch.device("meta"), f),
        lambda f: within(lambda: torch.autocast("cpu"), f),
        lambda f: lambda x: f(x.as_subclass(Tagged)).as_subclass(torch.Tensor),
        lambda f: lambda x: checkpoint(f, x, use_reentrant=False),
    ],
    ids=["counting", "no tangent", "default device", "autocast", "tagged", "checkpoint"],
)
def test_what_leaves_the_values_alone_is_no_obstacle(wrap):
    require_same_with_gradient(wrap(adding()), added)


def test_inference_mode_leaves_nothing_that_spoils_training():
    f = adding()
    with torch.inference_mode():
        assert_close(f(X.clone()), added(X))
    require_same_with_gradient(f, added)


def test_fake_tensors_get_a_shape_and_a_type():
    with FakeTensorMode():
        a = Sparse("coo", (7, 3), torch.empty(2, 5, dtype=torch.int64), torch.empty(5))
        result = function(SPMV)(A=a, x=torch.empty(3, dtype=torch.float64))
    assert (result.shape, result.dtype) == ((7,), torch.float64)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
def test_compile_takes_the_parts_of_a_sparse_tensor(layout):
    spmv, a = function(SPMV), D.to_sparse(layout=layout).requires_grad_()
    outside = compiled(lambda parts, x: spmv(A=parts, x=x))
    inside = compiled(lambda a, x: spmv(A=Sparse.of(a), x=x), fullgraph=False)
    for result in (outside(Sparse.of(a), X), inside(a, X)):
        assert_close(result, D @ X)
        assert_close(torch.autograd.grad(result.sum(), a)[0].to_dense(), (D != 0) * X)


def test_the_parts_of_a_sparse_tensor_share_its_memory_and_its_version():
    a, x = D.to_sparse_csr().requires_grad_(), X.clone().requires_grad_()
    parts = Sparse.of(a)
    result = function(SPMV)(A=parts, x=x)
    with torch.no_grad():
        a.mul_(2)
    assert_close(parts.values, 2 * D[D != 0])
    with pytest.raises(RuntimeError, match="inplace"):
        result.sum().backward()


@pytest.mark.parametrize(
    "numbers", [[0.1, 0.7, 1e-3, -2.5, 1 / 3], [2, 3, 4, -5, 2**40]], ids=["float", "int"]
)
def test_compile_keeps_one_graph_for_a_number_that_changes(numbers):
    scale = function("y[i] = s[] * x[i]")
    f = compiled(lambda x, s: scale(x=x, s=s))
    for count, number in enumerate(numbers):
        # The first graph has the number as a constant.
        with torch.compiler.set_stance("fail_on_recompile") if count > 1 else contextlib.nullcontext():
            assert torch.equal(f(X, number), number * X)


def operator_arguments(f, **operands):
    """What a function hands to its operator."""
    found = []

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, operator, types, arguments=(), options=None):
            if operator is torch.ops.autotune.forward.default:
                found.append(arguments)
            return operator(*arguments, **options or {})

    with Recording():
        make_fx(lambda: f(**operands))()
    return found[0]


@pytest.mark.parametrize(
    ("expr", "a", "x"),
    [
        (SPMV, lambda: D.to_sparse_csr(), X),
        ("C[k,i] = A[i,k] * x[k]; s[] = C[k,i]", lambda: D.T.float(), X.bfloat16()),
        ("y[i] = conj(A[i,k]) * x[k]", lambda: (D * 1j)[:2].to_sparse(), X),
        ("y[i] = (A[i,k] > 1) * x[k]", lambda: D[:0].to_sparse_csc(), X),
    ],
    ids=["csr", "dense", "complex", "empty"],
)
def test_the_operators_pass_opcheck(expr, a, x):
    a = a() if a().layout == torch.strided else Sparse.of(a())
    described, layouts, values, *pattern = operator_arguments(
        function(Kernel(expr, dtype="c128" if "conj" in expr else "f64")), A=a, x=x
    )
    values = [tensor.detach().requires_grad_() for tensor in values]
    torch.library.opcheck(torch.ops.autotune.forward, (described, layouts, values, *pattern))
    arguments = described, layouts, [tensor.detach() for tensor in values], *pattern
    torch.library.opcheck(
        torch.ops.autotune.backward, (*arguments, torch.ops.autotune.forward(*arguments), [0, 1])
    )


@cache
def calls_that_give_arrays():
    """Each multiplies D by a tensor."""
    a, y = sparse.csr_array(D.numpy()), np.zeros(3)
    f = autotune.compile(Kernel(SPMV), {"A": a, "x": y})
    partly_bound, op = f.bind(A=a), autotune.operator(a)
    return {
        "evaluate": lambda x: autotune.evaluate(SPMV, A=a, x=x),
        "einsum": lambda x: autotune.einsum("ik,k", a, x),
        "compiled": lambda x: f(A=a, x=x),
        "partly bound": lambda x: partly_bound(x=x),
        "bind": lambda x: f.bind(A=a, x=x)(),
        "operator": lambda x: op @ x,
        "from the left": lambda x: op.T.__rmatmul__(x),
        "matvec": op.matvec,
        "rmatvec": op.T.rmatvec,
        "matmat": lambda x: op.matmat(x.unsqueeze(-1))[:, 0],
        "rmatmat": lambda x: op.T.rmatmat(x.unsqueeze(-1))[:, 0],
    }


@pytest.mark.parametrize("how", [*TRACERS, *TRANSFORMS, "compile"])
def test_the_calls_that_give_arrays_refuse_them_all(how):
    tracers = {**TRACERS, "compile": lambda f: compiled(f, fullgraph=False)}
    calls = calls_that_give_arrays()
    # torch.compile takes seconds to find its way to each refusal.
    for call in [calls["partly bound"]] if how == "compile" else calls.values():

        def f(x, call=call):
            return x + torch.from_numpy(call(x))

        for _ in range(2):
            assert_close(f(X), X + D @ X)
        with pytest.raises(DataError):
            tracers[how](f)(X) if how in tracers else TRANSFORMS[how](f, X)


def test_they_run_where_compiling_is_disabled():
    call = torch.compiler.disable(calls_that_give_arrays()["evaluate"])
    f = compiled(lambda x: x + torch.from_numpy(call(x)), fullgraph=False)
    assert_close((f(SAMPLE), f(X)), (SAMPLE + D @ SAMPLE, X + D @ X))


@pytest.mark.parametrize("how", ["jit.trace", "make_fx real", "dual"])
@pytest.mark.parametrize("role", ["x", "out", "y"])
def test_a_call_whose_tensors_were_bound_earlier_refuses_them_too(how, role):
    held, kernel = SAMPLE.clone(), Kernel("y[i] += 2 * x[i]" if role == "y" else "y[i] = 2 * x[i]")
    arrays = {name: np.ones(3) for name in kernel.inputs}
    call = autotune.compile(kernel, arrays).bind(**arrays | {role: held})

    def f(x):
        held.copy_(x)
        return torch.as_tensor(call())

    with pytest.raises(DataError):
        TRACERS[how](f) if how in TRACERS else tangent_of(f, X)
