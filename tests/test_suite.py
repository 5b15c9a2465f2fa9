"""The bundled kernels at small sizes, against NumPy."""

from random import Random

import numpy as np
import pytest
from cases.indexed import scatter
from cases.recurrences import incomplete_lu
from drawing_edges import largest_in_rows
from numpy.linalg import solve
from running import dense, run_checked
from scipy import signal, sparse
from test_mlir_support import as_operands, expected, random_arrays, small_problem

import autotune
from autotune import Kernel, load_kernel, orders
from autotune.compiler.schedule import Knobs
from autotune.kernel_files import kernel_files
from autotune.language.extents import infer_problem
from autotune.storage.inputs import inputs_for

SUITE = list(map(load_kernel, kernel_files("kernels")))
MOST_ORDERS = 12


def some_orders(kernel, most=MOST_ORDERS):
    candidates = orders(kernel, convert=True)
    assert candidates
    return Random(0).sample(candidates, min(most, len(candidates)))


def check(kernel, candidates, knobs=None):
    problem = small_problem(kernel)
    arrays = random_arrays(problem)
    for candidate in candidates:
        result = run_checked(problem.kernel, as_operands(kernel, arrays), candidate, knobs, problem)
        np.testing.assert_allclose(result, expected(problem, arrays), rtol=1e-12, err_msg=str(candidate))


def thinned(shape, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=shape) * (random.random(shape) < 0.3)


def attended(A, scores, values):
    weights = np.where(A != 0, np.exp(scores), 0)
    return weights @ values / np.maximum(weights.sum(1, keepdims=True), 1e-30)


def additive_attention(A, H, a, b):
    scores = (H @ a)[:, None] + H @ b
    return attended(A, np.maximum(scores, 0.2 * scores), H)


# The kernels that are more than a sum of real products, in NumPy.
MEANINGS = {
    "attention": lambda A, Q, K, V: attended(A, Q @ K.T, V),
    "attention-additive": additive_attention,
    "bfs": lambda A, q, v: (q @ A) & ~v,
    "cg": lambda A, p: (A @ p, p @ A @ p),
    "gnn-max": lambda A, B: np.where(A[:, :, None] != 0, B, -np.inf).max(1),
    "gnn-relu": lambda A, B, W, b: np.maximum(A @ B @ W + b, 0),
    "jacobi": lambda A, x, b, d: (b - (A - np.diag(np.diag(A))) @ x) / d,
    "pagerank": lambda A, r, d, v: 0.85 * (A != 0) @ (r / d) + 0.15 * v,
    "shortest-paths": lambda A, x: np.where(A != 0, A + x, np.inf).min(1),
    "spmm-i8": lambda A, B: A.astype(np.int32) @ B,
    "spmv-complex": lambda A, x: A @ x,
}


def edge_attention(Q, K, V, src, dst):
    weights = np.exp((Q[dst] * K[src]).sum(2))
    weights /= scatter(np.add, 0, Q.shape[:2], dst, weights)[dst]
    return scatter(np.add, 0, Q.shape, dst, weights[:, :, None] * V[src])


# Of those with index arrays and ranks. A sparse operand comes as a SciPy array.
INDEXED_MEANINGS = {
    "assembly": lambda K, dof: scatter(np.add, 0, (dof.max() + 1,) * 2, (dof[:, :, None], dof[:, None]), K),
    "attention-edges": edge_attention,
    "group-sums": lambda A, label: scatter(np.add, 0, (20, A.shape[1]), label, A.toarray()),
    "nearest-neighbours": lambda A, B: largest_in_rows(A @ B, 10).toarray(),
}


def swept(A, b, x):
    return solve(np.tril(A), b - np.triu(A, 1) @ x)


def incomplete_cholesky(A):
    F = incomplete_lu(np.tril(A) + np.tril(A, -1).T)
    return (np.tril(F, -1) + np.eye(len(A))) * np.sqrt(np.diag(F))


RECURRENCES = {
    "trsv": lambda A, b: solve(np.tril(A), b),
    "trsv-t": lambda A, b: solve(np.tril(A).T, b),
    "trsm": lambda A, B: solve(np.tril(A), B),
    "gauss-seidel": lambda A, b, x: (swept(A, b, x), b - A @ swept(A, b, x)),
    "symgs": lambda A, b, x: solve(np.triu(A), b - np.tril(A, -1) @ swept(A, b, x)),
    "ic0": incomplete_cholesky,
    "ilu0": incomplete_lu,
}
SUMS_OF_PRODUCTS = [k for k in SUITE if k.name not in MEANINGS | INDEXED_MEANINGS | RECURRENCES]


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_bundled_recurrence_on_a_matrix_with_no_diagonal(name):
    inputs = inputs_for(load_kernel(name), sparse.csr_array(thinned((13, 13)) * (1 - np.eye(13))))
    found = autotune.compile(inputs.problem.kernel, inputs.arrays)(**inputs.arrays)
    wanted = RECURRENCES[name](**{name: dense(array) for name, array in inputs.arrays.items()})
    np.testing.assert_allclose(dense(found), wanted, 1e-12, 1e-12)


@pytest.mark.parametrize("name", INDEXED_MEANINGS)
def test_a_bundled_kernel_with_index_arrays_or_ranks_on_a_matrix(name):
    matrix = sparse.csr_array(thinned((30, 30)))
    inputs = inputs_for(load_kernel(name), matrix)
    if name == "attention-edges":
        np.testing.assert_array_equal([inputs.arrays["dst"], inputs.arrays["src"]], matrix.nonzero())
    found = autotune.compile(inputs.problem.kernel, inputs.arrays)(**inputs.arrays)
    np.testing.assert_allclose(dense(found), INDEXED_MEANINGS[name](**inputs.arrays), 1e-4, 1e-4)


@pytest.mark.sampled
@pytest.mark.parametrize("kernel", SUMS_OF_PRODUCTS, ids=lambda kernel: kernel.name)
def test_a_bundled_kernel_matches_numpy(kernel):
    check(kernel, some_orders(kernel))


def drawn(random, shape, type):
    if type.exact:
        return random.integers(*((0, 2) if type.kind == "bool" else (-128, 128)), shape).astype(type.numpy)
    real, imaginary = random.uniform(-1, 1, (2, *shape))
    return (real + 1j * imaginary if type.kind == "complex" else real).astype(type.numpy)


@pytest.mark.parametrize("name", MEANINGS)
def test_a_bundled_kernel_in_the_wider_language_matches_numpy(name):
    kernel, random = load_kernel(name), np.random.default_rng(0)
    problem = infer_problem(kernel, {"A": (11, 11)}, fallback=11)
    arrays = {t: drawn(random, problem.shapes[t], kernel.type_of(t)) for t in kernel.inputs}
    arrays["A"] *= random.random((11, 11)) < 0.3
    arrays["A"][1] = 0
    operands, wanted = as_operands(kernel, arrays), MEANINGS[name](**arrays)
    tolerance = 1e-4 if kernel.dtype == "f32" else 1e-12
    for order in [*some_orders(kernel, 4), None]:
        found = autotune.compile(kernel, operands, order)(**operands)
        for result, right in zip(found, wanted, strict=True) if kernel.outputs[1:] else [(found, wanted)]:
            result = result.toarray() if sparse.issparse(result) else result
            np.testing.assert_allclose(result * 1, right * 1, tolerance, tolerance, err_msg=str(order))


def test_the_suite_is_described_and_leaves_a_choice():
    assert len(SUITE) >= 40
    assert all(kernel.description for kernel in SUITE)
    direct = [sum(not candidate.convert for candidate in orders(k)) for k in SUITE if not k.recurs]
    assert 2 * sum(count >= 3 for count in direct) >= len(direct)
    assert all(len(orders(kernel, convert=True)) > 1 for kernel in SUITE if kernel.recurs)


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv2d-strided", "conv2d-channels"])
def test_filter_loops(name):
    kernel = load_kernel(name)
    check(kernel, some_orders(kernel, 4), Knobs.parse("filter_loops"))


@pytest.mark.parametrize("knobs", ["", "filter_loops"])
@pytest.mark.parametrize("format", ["csr", "dcsc", "coo"])
def test_a_padded_convolution_over_a_strided_slice(format, knobs):
    views = {"I": [{"slice": [[1, 7, 2], [2, 5, 3]]}, {"pad": [[1, 1], [2, 0]]}]}
    kernel = Kernel("O[i,j] = I[i+p,j+q] * F[p,q]", {"I": format}, views=views)
    image, weights = thinned((16, 17)), np.arange(1.0, 7).reshape(3, 2)
    wanted = signal.correlate2d(np.pad(image[1:14:2, 2:15:3], [(1, 1), (2, 0)]), weights, "valid")
    operands = {"I": sparse.csr_array(image), "F": weights}
    for candidate in some_orders(kernel):
        result = run_checked(kernel, operands, candidate, Knobs.parse(knobs))
        np.testing.assert_allclose(result, wanted, atol=1e-12)


@pytest.mark.parametrize("shape", [(10, 7), (3, 2)])
def test_blocks_on_a_shape_that_is_no_multiple_of_them(shape):
    kernel = load_kernel("spmm-bsr")
    a, b = thinned(shape), thinned((shape[1], 5)) + 1
    for candidate in orders(kernel):
        result = run_checked(kernel, {"A": sparse.csr_array(a), "B": b}, candidate)
        np.testing.assert_allclose(result, a @ b, atol=1e-12)


@pytest.mark.parametrize("name", ["spmm", "spmm-at", "trace", "spgemm"])
def test_threads_give_the_same_bits_from_run_to_run(name):
    kernel = load_kernel(name)
    problem = small_problem(kernel)
    arrays = random_arrays(problem)
    first, *later = (
        run_checked(kernel, as_operands(kernel, arrays), orders(kernel)[0], Knobs.parse("threads=3"))
        for _ in range(3)
    )
    np.testing.assert_allclose(first, expected(problem, arrays), rtol=1e-12)
    assert all(result.tobytes() == first.tobytes() for result in later)
