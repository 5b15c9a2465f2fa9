"""The rewrites with which MLIR's sparsifier starts. An operation that they replace loses its pinned order."""

FUSING_PASSES = (
    "func.func(linalg-generalize-named-ops,linalg-fuse-elementwise-ops),pre-sparsification-rewrite,"
    # This finds no loop to vectorise. It loads the dialect without which a sparse_tensor.print crashes.
    "sparse-vectorization{vl=1}"
)
