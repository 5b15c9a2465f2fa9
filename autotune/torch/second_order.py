"""Refuses `create_graph` where PyTorch's own sparse operators would silently cut a gradient's history."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import Node

from autotune.errors import DataError

_LOSS = "which would lose terms of the second derivative"


def require_history_kept(node: Node) -> None:
    """Checks a node that is about to get a sparse gradient, and those to which it passes one on."""

    def check(given: Sequence[Tensor | None], received: Sequence[Tensor | None]) -> None:
        handle.remove()
        if not any(gradient is not None and gradient.requires_grad for gradient in received):
            return
        for gradient, (following, _) in zip(given, node.next_functions):
            if gradient is None or following is None:
                continue
            if not gradient.requires_grad:
                raise DataError(
                    f"With create_graph, a sparse operand's gradient goes through PyTorch's {node.name()}, "
                    f"{_LOSS}. Pass the operand as Sparse(layout, shape, indices, values)."
                )
            if gradient.layout != torch.strided:
                require_history_kept(following)

    if node.next_functions:
        handle = node.register_hook(check)


def require_not_from_values(gradient: Tensor, positions: Tensor) -> None:
    """The gradient that `values()` gives a CSR or CSC tensor has that tensor's positions, and no history."""
    if gradient.requires_grad or gradient.layout not in (torch.sparse_csr, torch.sparse_csc):
        return
    own = gradient.crow_indices() if gradient.layout == torch.sparse_csr else gradient.ccol_indices()
    if own.data_ptr() == positions.data_ptr():
        raise DataError(
            f"With create_graph, a CSR or CSC result's gradient comes through PyTorch's values(), {_LOSS}. "
            "Use Sparse.of(result).values."
        )
