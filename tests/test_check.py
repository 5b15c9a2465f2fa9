"""The check can fail. With `--at-scale`, every bundled kernel is tried at a million entries."""

import functools
import math
import pickle

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune.codegen.cpu import host
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Schedule
from autotune.kernel_files import kernel_files, load_kernel
from autotune.measure.reference.check import check_for
from autotune.measure.reference.statements import expected_result
from autotune.storage.inputs import inputs_for, matrix_rank
from autotune.storage.operands import Operands, problem_for

SUITE = {kernel.name: kernel for kernel in map(load_kernel, kernel_files("kernels"))}
# The sums of the first three take in the whole matrix, so it is their check that size could weaken.
ALWAYS_AT_SCALE = ["trace", "gnn-grad", "triangles", "spmv", "spmv-t", "spmm"]


@functools.cache
def sample(rank, entries):
    if rank == 2:
        return autotune.load_tensor(f"mesh:{entries}")
    side = math.ceil((4 * entries) ** (1 / rank))
    places = np.random.default_rng(0).choice(side**rank, entries, replace=False)
    return sparse.coo_array((np.ones(entries), np.unravel_index(places, [side] * rank)), shape=[side] * rank)


def inputs_with(kernel, entries):
    """A kernel that takes no matrix, such as one with a sparse filter, keeps its own sizes."""
    if kernel.matrix is None:
        return inputs_for(kernel)
    return inputs_for(kernel, sample(matrix_rank(kernel), entries))


def results(expected, change=lambda values: values):
    """What right code would return, with its values changed."""
    return tuple(
        np.asarray(change(output.values))
        if output.coordinates is None
        else sparse.coo_array((change(output.values), output.coordinates), shape=output.shape)
        for output in expected.outputs
    )


def without_rows(tensor, count=1):
    entries = tensor.tocoo()
    kept = ~np.isin(entries.coords[0], entries.coords[0][entries.nnz // 2] + np.arange(count))
    return sparse.coo_array((entries.data[kept], tuple(c[kept] for c in entries.coords)), shape=entries.shape)


def assert_wrong_results_are_caught(kernel, entries):
    inputs = inputs_with(kernel, entries)
    check = check_for(Operands(inputs.problem, inputs.arrays))
    assert check.unchecked == 0
    assert check.expected.fault(results(check.expected)) == ""
    assert check.expected.fault(results(check.expected, np.zeros_like))
    assert check.expected.fault(results(check.expected, np.negative))
    name = kernel.matrix or kernel.sparse_inputs[0]
    if name in kernel.index_arrays:
        spoilt = check.arrays[name].copy()
        spoilt.flat[spoilt.size // 2] = 0
    else:
        # A search may never visit one row, or reach its neighbours by others.
        spoilt = without_rows(check.arrays[name], 200 if kernel.dtype == "bool" else 1)
    assert check.expected.fault(results(expected_result(inputs.problem, {**check.arrays, name: spoilt})))


def in_both_types(test):
    """A kernel of integers or of complex numbers is tried in its own type."""
    kernels = [
        k.replace(dtype=d)
        for k in SUITE.values()
        for d in (["f32", "f64"] if k.dtype[0] == "f" else [k.dtype])
    ]
    return pytest.mark.parametrize("kernel", kernels, ids=lambda kernel: f"{kernel.name}-{kernel.dtype}")(
        test
    )


@pytest.mark.sampled
@in_both_types
def test_a_zeroed_a_negated_and_an_incomplete_result_are_caught(kernel, request):
    at_scale = kernel.name in ALWAYS_AT_SCALE or request.config.getoption("at_scale")
    assert_wrong_results_are_caught(kernel, 10**6 if at_scale else 10**4)


@pytest.mark.parametrize(
    "expr",
    [
        "t[] = 0.1 * A[i,k] * U[i,j] * V[k,j]",
        "t[] = log(sum[k](A[i,k] * x[k]) + c[i])",
        "y[i] = A[i,k] * x[k] if not v[i]",
        "y[i] = A[i,k] * x[k] if A[i,k] < 0.75",
    ],
)
def test_it_finds_values_that_suit_the_kernel(expr):
    kernel = autotune.Kernel(expr, {"A": "csr"}, {"j": 32} if "j" in expr else {}, dtype="f32")
    inputs = inputs_with(kernel, 10**5)
    check = check_for(inputs.operands())
    assert check.unchecked == 0
    for change in (np.zeros_like, np.negative, lambda values: 1.5 * values):
        assert check.expected.fault(results(check.expected, change))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
@pytest.mark.parametrize("name", ["trace", "spgemm", "spmm-2to4", "spmm-bsr"])
def test_right_code_passes_and_code_for_another_kernel_fails(name, dtype):
    kernel = SUITE[name].replace(dtype=dtype)
    inputs = (
        inputs_with(kernel, 400_000)
        if name == "trace"
        else inputs_for(kernel.replace(sizes={"i": 64, "k": 32, "j": 8}))
    )
    check = pickle.loads(pickle.dumps(check_for(inputs.operands())))

    def fault(kernel):
        schedule = Schedule(autotune.pick(kernel, "default"))
        return check.fault(LlvmBackend().build(problem_for(kernel, inputs.arrays), schedule, host()))

    assert fault(kernel) == ""
    assert "should be" in fault(kernel.replace(expr=f"{kernel.expr} * 1.0001"))


def test_the_users_values_are_left_alone():
    a, y = sparse.csr_array([[np.nan, 0], [1e300, 2]]), np.array([5.0, 6.0])
    arrays = {"A": a, "x": np.array([np.inf, 1e300]), "y": y}
    problem = problem_for(autotune.Kernel("y[i] += A[i,k] * x[k]", {"A": "csr"}), arrays)
    check = check_for(Operands(problem, arrays, copy=False))
    assert (check.unchecked, check.expected.coarseness) == (0, 0)
    np.testing.assert_array_equal(check.arrays["A"].indices, a.indices)
    np.testing.assert_array_equal([*a.data, *y], [np.nan, 1e300, 2, 5, 6])
