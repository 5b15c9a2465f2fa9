"""The bundled kernels at small sizes, against NumPy."""

from random import Random

import numpy as np
import pytest
from running import run_checked
from scipy import signal, sparse
from test_mlir_support import as_operands, expected, random_arrays, small_problem

from autotune import Kernel, load_kernel, orders
from autotune.compiler.schedule import Knobs
from autotune.language.files import load_kernels

SUITE = load_kernels("kernels")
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


@pytest.mark.parametrize("kernel", SUITE, ids=lambda kernel: kernel.name)
def test_a_bundled_kernel_matches_numpy(kernel):
    check(kernel, some_orders(kernel))


def test_the_suite_is_described_and_leaves_a_choice():
    assert len(SUITE) >= 40
    assert all(kernel.description for kernel in SUITE)
    direct = [sum(not candidate.convert for candidate in orders(kernel)) for kernel in SUITE]
    assert 2 * sum(count >= 3 for count in direct) >= len(SUITE)


@pytest.mark.parametrize("name", ["conv1d", "conv2d", "conv2d-strided", "conv2d-channels"])
def test_filter_loops(name):
    kernel = load_kernel(name)
    check(kernel, some_orders(kernel, 4), Knobs(filter_loops=True))


@pytest.mark.parametrize("filter_loops", [False, True])
@pytest.mark.parametrize("format", ["csr", "dcsc", "coo"])
def test_a_padded_convolution_over_a_strided_slice(format, filter_loops):
    views = {"I": [{"slice": [[1, 7, 2], [2, 5, 3]]}, {"pad": [[1, 1], [2, 0]]}]}
    kernel = Kernel("O[i,j] = I[i+p,j+q] * F[p,q]", {"I": format}, views=views)
    image, weights = thinned((16, 17)), np.arange(1.0, 7).reshape(3, 2)
    wanted = signal.correlate2d(np.pad(image[1:14:2, 2:15:3], [(1, 1), (2, 0)]), weights, "valid")
    operands = {"I": sparse.csr_array(image), "F": weights}
    for candidate in some_orders(kernel):
        result = run_checked(kernel, operands, candidate, Knobs(filter_loops=filter_loops))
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
        run_checked(kernel, as_operands(kernel, arrays), orders(kernel)[0], Knobs(threads=3))
        for _ in range(3)
    )
    np.testing.assert_allclose(first, expected(problem, arrays), rtol=1e-12)
    assert all(result.tobytes() == first.tobytes() for result in later)
