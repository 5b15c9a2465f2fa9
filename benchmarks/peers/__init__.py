"""SciPy, MKL, AOCL-Sparse and GraphBLAS, each by its quickest route.

Outputs are allocated, and matrices inspected, beforehand. A name's first word is its library.
"""

from __future__ import annotations

from typing import Any

from autotune.native.arrays import Array, zeros
from peers import aocl, graph_blas, mkl, scipy_loops
from peers.native import Call, Product, with_32_bit_indices

LIBRARIES = ("SciPy", "MKL", "AOCL", "GraphBLAS")


def code_paths() -> str:
    """Which code each library runs on this processor. Meaningful after their first calls."""
    return "; ".join(library.code_path() for library in (scipy_loops, mkl, aocl))


def times_dense(matrix: Any, dense: Array) -> dict[str, Call]:
    """A CSR matrix times a vector or a row-major matrix."""
    matrix = with_32_bit_indices(matrix.astype(dense.dtype))
    out = zeros((matrix.shape[0], *dense.shape[1:]), dense.dtype)
    calls = {"SciPy": scipy_loops.times_dense(matrix, dense, out)}
    for name, library in (("MKL", mkl), ("AOCL", aocl)):
        calls[name] = library.times_dense(matrix, dense, out, inspect=True)
        calls[f"{name} uninspected"] = library.times_dense(matrix, dense, out, inspect=False)
    return calls


def product_from_scratch(left: Any, right: Any) -> dict[str, Product]:
    """Each call allocates the product of two CSR matrices, finds its structure, and sorts its rows."""
    return {
        "SciPy": scipy_loops.product_from_scratch(left, right),
        "MKL": mkl.product_from_scratch(left, right),
        "AOCL": aocl.product_from_scratch(left, right),
        "GraphBLAS": graph_blas.product_from_scratch(left, right),
    }


def product_on_known_structure(left: Any, right: Any) -> dict[str, Product]:
    """Each call does the least that its library allows once it has formed the product. None sorts."""
    return {
        "SciPy": scipy_loops.product_on_known_structure(left, right),
        "MKL": mkl.product_on_known_structure(left, right),
        "AOCL": aocl.product_on_known_structure(left, right),
    }
