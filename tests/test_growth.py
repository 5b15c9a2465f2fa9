"""A program's cost grows no faster than that of its statements, run one by one."""

import math
from functools import cache, partial

import pytest
from counting import count_steps, steps_of
from drawing_sparse_programs import Statement, draw_program, operands_of_size
from scipy import sparse

import autotune

SIZES, LARGER_SIZES = (1000, 4000), (4000, 8000)
LINEAR = 1.3
"""The greatest order of growth that counts as linear."""
inputs_of_size = cache(operands_of_size)


@pytest.fixture(autouse=True)
def counting(monkeypatch):
    count_steps(monkeypatch)


def evaluated(text, outputs, operands):
    return partial(autotune.evaluate, text, outputs=outputs, **operands)


def compiled(text, outputs, operands, order=None):
    kernel = kernel_for(text, outputs, operands)
    return partial(autotune.compile(kernel, operands, order), **operands)


def bound(text, outputs, operands):
    return autotune.compile(kernel_for(text, outputs, operands), operands).bind(**operands)


def kernel_for(text, outputs, operands):
    matrices = [name for name in outputs if f"{name}[i,j] =" in text]
    matrices += [name for name, operand in operands.items() if sparse.issparse(operand)]
    return autotune.Kernel(text, dict.fromkeys(matrices, "csr"), outputs=outputs)


def growth(front_end, statements, outputs, values):
    """The power of the size by which the steps grow. The results must be the `values`, which are by size."""
    text = "; ".join(map(str, statements))
    inputs = {name for s in statements for name in s.tensors.values()} - {s.name for s in statements}
    steps = {}
    for n, known in values.items():
        steps[n], results = steps_of(front_end(text, outputs, {name: known[name] for name in sorted(inputs)}))
        for name, result in zip(outputs, results if outputs[1:] else [results], strict=True):
            assert abs(result - known[name]).max() <= 1e-9 * abs(known[name]).max(), text
    return order_of(steps)


def order_of(steps):
    small, large = sorted(steps)
    return math.log(steps[large] / steps[small], large / small)


def values_of(statements, sizes=SIZES):
    values = {n: dict(inputs_of_size(n)) for n in sizes}
    for known in values.values():
        for statement in statements:
            known[statement.name] = statement.value(known)
    return values


@pytest.mark.parametrize("front_end", [evaluated, compiled, bound])
def test_a_program_grows_as_its_statements_do(front_end, program_seed):
    statements, outputs = draw_program(f"{front_end.__name__} {program_seed}")
    if growth(front_end, statements, outputs, values_of(statements)) > LINEAR:
        # A change of plan between two sizes may cost a constant factor, so other sizes decide.
        values = values_of(statements, LARGER_SIZES)
        alone = max(growth(front_end, [s], [s.name], values) for s in statements)
        assert growth(front_end, statements, outputs, values) < LINEAR * alone, list(map(str, statements))


def statement(name, subscripts, form, transposed="", **tensors):
    return Statement(name, subscripts, form, tensors, frozenset(transposed))


UNION = statement("T", "[i,j]", "M[i,j] + N[i,j]", M="A", N="B")
SHORT_CUT = "P[i,j] if min[k](M[i,k] + N[k,j] if M[i,k] and N[k,j]) > 2"
MIN_PLUS = "min[k](M[i,k] + N[k,j] if M[i,k] and N[k,j]) if any[k](M[i,k] and N[k,j])"


@pytest.mark.parametrize(
    ("last", "order"),
    [
        (statement("Z", "[i]", "sum[k](exp(-M[i,k]))", M="T"), "ik"),
        (statement("Z", "[i]", "sum[k](exp(-M[i,k]))", "M", M="T"), "ki"),
        (statement("Z", "[i,j]", SHORT_CUT, M="A", N="B", P="T"), "ikj"),
        (statement("Z", "[i,j]", MIN_PLUS, M="A", N="T"), "ikj"),
        (statement("Z", "[i,j]", "tanh(sum[f](U[i,f] * V[j,f])) * M[i,j]", M="T", U="X", V="X"), "ifj"),
    ],
    ids=str,
)
def test_a_sparse_intermediate_serves_as_an_input_does(last, order):
    """In a given order, so that the cost model cannot avoid the case."""
    in_order = partial(compiled, order=["T.i", "T.j", *(f"Z.{loop}" for loop in order)])
    assert growth(in_order, [UNION, last], ["Z"], values_of([UNION, last])) < LINEAR


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    threads = module.get_num_threads()
    module.set_num_threads(1)
    yield module
    module.set_num_threads(threads)


def test_a_sum_of_two_matrices_with_one_pattern_stays_sparse():
    scaled = statement("T", "[i,j]", "M[i,j] / sum[k](M[i,k])", M="A")
    form = "tanh(sum[f](U[i,f] * V[j,f])) * (M[i,j] + N[i,j])"
    statements = [scaled, statement("Z", "[i,j]", form, M="T", N="A", U="X", V="X")]
    assert growth(evaluated, statements, ["T", "Z"], values_of(statements)) < LINEAR


def test_a_union_with_a_product_that_seems_nearly_empty_stays_sparse():
    product = statement("T", "[i,j]", "max[k](M[i,k] * N[k,j])", M="A", N="A")
    statements = [product, statement("Z", "[i,j]", "max(M[i,j], N[i,j])", "MN", M="T", N="A")]
    assert growth(compiled, statements, ["Z"], values_of(statements, LARGER_SIZES)) < LINEAR


def test_torch_gradients_of_a_semiring_product_follow_the_entries(torch):
    from autotune.torch import function

    product = function("C[i,j] = max[k](A[i,k] * B[k,j])")

    def steps(n):
        A, B = (torch.tensor(operands_of_size(n)[name].toarray()).to_sparse_csr() for name in "AB")
        C = product(A=A.requires_grad_(), B=B.requires_grad_())
        count, (dA, dB) = steps_of(lambda: torch.autograd.grad(C, (A, B), C.detach(), retain_graph=True))
        # Half the sum of the squares of C is of degree 2 in each operand, so Euler's theorem applies.
        for operand, gradient in ((A, dA), (B, dB)):
            assert torch.isclose(operand.values() @ gradient.values(), C.values() @ C.values())
        return count

    # The plan for the small operands must not be kept for the large ones.
    assert order_of({n: steps(n) for n in (250, 1000)}) < LINEAR
