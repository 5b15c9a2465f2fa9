"""Compiled kernels that release 0.1 pickled. They are never rewritten."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

FOLDER = Path(__file__).parent / "stored" / "1" / "compiled"
SPMV, SPMM = {"A": (24, 18), "x": (18,)}, {"A": (24, 18), "B": (18, 16)}
GNN, SPGEMM = {**SPMM, "W": (16, 5)}, {"A": (24, 18), "B": (18, 20)}


def spmv(A, x):
    return A @ x


def spmm(A, B):
    return A @ B


def gnn(A, B, W):
    return A @ B @ W


def convolution(I, F):  # noqa: E741 (the kernel's name for the image)
    seen = np.pad(I[0:12:2, 1:15:2], 1)
    return sum(F[p, q] * seen[p : p + 6, q : q + 7] for p in range(3) for q in range(3))


# The operands' shapes, the kernel in NumPy, and the schedule as it printed.
KERNELS = {
    "compiled": (SPMM, spmm, None),
    "tuned": (SPMV, spmv, None),
    "tiled": (SPMM, spmm, "i,k,j tile=j:8 vector_bits=256 prefetch=8"),
    "jammed": (SPMM, spmm, "i,j,k jam=j:4"),
    "idle-knobs": (SPMM, spmm, None),
    "threads": (SPMV, spmv, "i,k accumulators=2 stream=512 threads=2"),
    "panels": (SPMM, lambda A, B: (A @ B).T, "i,k,j tile=j:16 repack=C panel=8"),
    "sliced": (SPMV, spmv, "i,k restore=sliced(8) narrow"),
    "blocks": (SPMV, spmv, None),
    "converted": (SPMV, spmv, None),
    "factored": (GNN, gnn, "i,j,k,l factor"),
    "temporary": (GNN, gnn, "i,k,j,l temporary=1:2"),
    "inspected": (SPGEMM, spmm, "i,k,j inspect"),
    "bsr-f32": (SPMM, spmm, None),
    "coo-widths": (SPMV, spmv, "i,k"),
    "csf": (
        {"T": (5, 6, 7), "B": (6, 4), "C": (7, 4)},
        lambda T, B, C: np.einsum("ikl,kj,lj->ij", T, B, C),
        None,
    ),
    "sum-of-terms": ({**SPMV, "b": (24,)}, lambda A, x, b: b - 2.5 * (A @ x), "i,k"),
    "slice-and-pad": ({"I": (12, 16), "F": (3, 3)}, convolution, None),
    "filter-loops": ({"x": (20,), "w": (3,)}, lambda x, w: np.correlate(x, w), "i,p filter_loops"),
    "reshape": ({"A": (6, 4), "x": (24,)}, lambda A, x: A.reshape(24) @ x, "k"),
}


def operands_for(kernel, shapes, seed):
    """Small whole numbers, whose sums are exact in every type. Returns them as given, and all dense."""
    random = np.random.default_rng(seed)
    dense = {name: random.integers(-4, 5, shape).astype(kernel.numpy_dtype) for name, shape in shapes.items()}
    for name in kernel.sparse_inputs:
        dense[name] *= random.random(shapes[name]) < 0.4
    return {name: sparse.coo_array(x) if name in kernel.formats else x for name, x in dense.items()}, dense


def test_every_file_is_listed():
    assert {path.stem for path in FOLDER.iterdir()} == KERNELS.keys()


@pytest.mark.parametrize("name", KERNELS)
def test_a_pickled_kernel_loads_and_computes(name):
    shapes, in_numpy, schedule = KERNELS[name]
    loaded = pickle.loads((FOLDER / f"{name}.pickle").read_bytes())
    given, dense = operands_for(loaded.kernel, shapes, seed=1)
    for result in (loaded(**given), loaded.bind(**given)(), pickle.loads(pickle.dumps(loaded))(**given)):
        np.testing.assert_array_equal(
            result.toarray() if sparse.issparse(result) else result, in_numpy(**dense)
        )
    assert schedule in (None, str(loaded.schedule))
