"""SciPy's compiled loops, without the checks and allocations of its operators."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy
from scipy import sparse
from scipy.sparse import _sparsetools

from autotune.native.arrays import Array
from peers.native import Call, Product, with_32_bit_indices


def code_path() -> str:
    return f"SciPy {scipy.__version__} runs the same code on every processor"


def times_dense(matrix: Any, dense: Array, out: Array) -> Call:
    product = _sparsetools.csr_matvec if dense.ndim == 1 else _sparsetools.csr_matvecs
    arguments = (*matrix.shape, *dense.shape[1:], *_arrays(matrix), dense.ravel(), out.ravel())

    def call() -> Array:
        out.fill(0)
        product(*arguments)
        return out

    return call


def product_from_scratch(left: Any, right: Any) -> Product:
    def call() -> Any:
        product = left @ right
        product.sort_indices()
        return product

    return Product(call)


def product_on_known_structure(left: Any, right: Any) -> Product:
    """It saves the counting pass, but writes the columns again."""
    shape, factors = (left.shape[0], right.shape[1]), [_arrays(with_32_bit_indices(m)) for m in (left, right)]
    room = _sparsetools.csr_matmat_maxnnz(*shape, *factors[0][:2], *factors[1][:2])
    result = np.zeros(shape[0] + 1, np.int32), np.zeros(room, np.int32), np.zeros(room)
    return Product(
        lambda: _sparsetools.csr_matmat(*shape, *factors[0], *factors[1], *result),
        lambda _: sparse.csr_array(result[::-1], shape, copy=True),
    )


def _arrays(matrix: Any) -> tuple[Array, Array, Array]:
    return matrix.indptr, matrix.indices, matrix.data
