"""SuiteSparse:GraphBLAS, through python-graphblas. Its matrices are made beforehand."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from autotune.native.arrays import Array
from peers.native import Call, Product


@cache
def _library() -> Any:
    import graphblas

    graphblas.ss.config["nthreads"] = int(os.environ.get("OMP_NUM_THREADS", "1"))
    return graphblas


def _matrix(matrix: Any) -> Any:
    return _library().io.from_scipy_sparse(matrix)


def _to_scipy(matrix: Any) -> Any:
    return _library().io.to_scipy_sparse(matrix)


def times_dense(matrix: Any, dense: Array, semiring: str) -> tuple[Call, Any]:
    """A call that writes into an existing result, and that result."""
    graphblas = _library()
    operator = getattr(graphblas.semiring, semiring)
    if dense.ndim == 1:
        expression = _matrix(matrix).mxv(graphblas.Vector.from_dense(dense), operator)
    else:
        expression = _matrix(matrix).mxm(graphblas.Matrix.from_dense(dense), operator)
    result = expression.new()

    def call() -> None:
        result.update(expression)
        result.wait()

    return call, result


def product_from_scratch(left: Any, right: Any) -> Product:
    expression = _matrix(left).mxm(_matrix(right))
    # Waiting sorts the rows.
    return Product(lambda: expression.new().wait(), _to_scipy)


def masked_products(left: Any, right: Any, mask: Any) -> dict[str, Product]:
    """The product at the mask's entries, by each of its two methods: sums of rows, and dot products."""
    first, structure = _matrix(left), _matrix(mask).S
    methods = {"saxpy": first.mxm(_matrix(right)), "dot": first.mxm(_matrix(right.T.tocsr()).T)}
    return {
        f"GraphBLAS {method}": Product(
            lambda e=expression, m=method: e.new(mask=structure, axb_method=m).wait(), _to_scipy
        )
        for method, expression in methods.items()
    }


def triangle_counts(lower: Any) -> dict[str, Call]:
    """As LAGraph counts them: from the lower triangle's pattern, with no multiplications."""
    graphblas, first = _library(), _matrix(lower)
    pairs = graphblas.semiring.plus_pair["INT64"]
    methods = {"saxpy": first.mxm(first, pairs), "dot": first.mxm(_matrix(lower.T.tocsr()).T, pairs)}

    def count(method: str) -> int:
        return methods[method].new(mask=first.S, axb_method=method).reduce_scalar().get(0)

    return {f"GraphBLAS {method}": lambda method=method: count(method) for method in methods}
