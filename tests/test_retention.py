"""What calls leave behind in the process, counted in bytes."""

import gc
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import memory
from autotune.execution import binding

ROWS, WIDTHS = 4000, range(24, 30)
SCRATCH_BYTES = ROWS * WIDTHS[-1] * 8
CHAIN = "T[k,j] = A[k,l] * X[l,j]; Y[i,j] = A[i,k] * T[k,j]"
A = sparse.random_array((ROWS, ROWS), density=8 / ROWS, format="csr", rng=0)


@pytest.fixture(autouse=True)
def small_bound(monkeypatch):
    monkeypatch.setattr(memory, "KEPT_SCRATCH_BYTES", SCRATCH_BYTES)


@pytest.fixture
def allocations(monkeypatch):
    """The scratch arrays that were made, but for single flags, which look the same for every call."""
    made, zeros = [], binding.zeros

    def recorded(size, *others):
        if size > 1:
            made.append((size, *others))
        return zeros(size, *others)

    monkeypatch.setattr(binding, "zeros", recorded)
    return made


def array_bytes():
    gc.collect()
    of_numpy = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
    return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([of_numpy]).traces)


def by_einsum(X):
    return lambda: autotune.einsum("ij,jk,kl", A, A, X)


def by_evaluate(X):
    return lambda: autotune.evaluate(CHAIN, A=A, X=X)


def by_compiled_kernel(X):
    f = autotune.compile(autotune.Kernel(CHAIN), {"A": A, "X": X})
    return lambda: f(A=A, X=X)


def by_bound_call(X):
    call = autotune.compile(autotune.Kernel(CHAIN), {"A": A, "X": X}).bind(A=A)
    return lambda: call(X=X)


def by_pytorch(X):
    torch = pytest.importorskip("torch")
    from autotune.torch import function

    parts = map(torch.from_numpy, (A.indptr, A.indices, A.data))
    f, matrix = function(CHAIN), torch.sparse_csr_tensor(*parts, A.shape, check_invariants=True)
    return lambda: f(A=matrix, X=torch.from_numpy(X)).numpy()


@pytest.mark.parametrize("front_end", [by_einsum, by_evaluate, by_compiled_kernel, by_bound_call, by_pytorch])
def test_scratch_arrays_are_let_go(front_end):
    blocks = [np.full((ROWS, width), float(width)) for width in WIDTHS]
    calls = list(map(front_end, blocks))
    # Planning is slow while allocations are traced, so it is done first, and its scratch is dropped.
    for call in calls:
        call()
    with pytest.raises(autotune.LimitError):
        memory.require_memory(2**70, "This")
    tracemalloc.start()
    try:
        for call, X in zip(calls, blocks):
            assert np.allclose(call(), A @ (A @ X))
        assert array_bytes() < 2.5 * SCRATCH_BYTES
    finally:
        tracemalloc.stop()


def test_a_repeated_call_keeps_its_scratch_past_the_bound(allocations):
    large = by_evaluate(np.ones((ROWS, 4 * WIDTHS[-1])))
    large()
    first = list(allocations)
    for width in (2, 3):
        by_evaluate(np.ones((ROWS, width)))()
        large()
    assert first and all(allocations.count(made) == 1 for made in first)


def test_two_calls_in_turn_keep_their_scratch_past_the_bound(allocations):
    calls = [by_evaluate(np.ones((ROWS, width))) for width in (200, 208)]
    for call in 3 * calls:
        call()
    assert len(allocations) == len(set(allocations)) >= 2


def test_kept_scratch_is_given_up_before_work_is_refused(allocations, monkeypatch):
    call = by_evaluate(np.ones((ROWS, 7)))
    call()
    first = len(allocations)
    monkeypatch.setattr(memory, "available_bytes", iter([0, 2**30]).__next__)
    memory.require_memory(2**30, "This")
    call()
    assert len(allocations) == 2 * first > 0
