"""Sparse operands as plain tensors, and the ways between them, PyTorch's layouts and NumPy."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from autotune.errors import DataError
from autotune.language.types import TYPES
from autotune.levels.packing import starts_of_runs
from autotune.storage.entries import sort_order
from autotune.storage.foreign import SparseArrays, adopted

_LAYOUTS = {torch.sparse_csr: "csr", torch.sparse_csc: "csc", torch.sparse_coo: "coo"}
INDEX_TENSORS = {"csr": 2, "csc": 2, "coo": 1}


class Sparse(NamedTuple):
    """A sparse operand made of plain tensors, which `torch.compile` can trace.

    `indices` holds the positions and the coordinates for "csr" and "csc", and for "coo" one tensor with a row
    for each dimension. Entries may come in any order, and duplicates add up.
    """

    layout: str
    shape: tuple[int, ...]
    indices: tuple[Tensor, ...]
    values: Tensor

    @staticmethod
    def of(tensor: Tensor) -> Sparse:
        """Shares the memory of a sparse tensor, and passes gradients on to it."""
        layout = _LAYOUTS.get(tensor.layout)
        if layout is None:
            raise DataError(f"Its layout is {tensor.layout}, not CSR, CSC or COO. Pass its to_sparse_coo().")
        if tensor.sparse_dim() != tensor.dim():
            raise DataError(
                "It has dense or batch dimensions beside its sparse ones. "
                "Pass a COO tensor whose dimensions are all sparse, or its to_dense()."
            )
        indices: tuple[Tensor, ...]
        if layout == "coo":
            tensor = tensor.coalesce()
            indices = (tensor.indices(),)
        elif layout == "csr":
            indices = tensor.crow_indices(), tensor.col_indices()
        else:
            indices = tensor.ccol_indices(), tensor.row_indices()
        return Sparse(layout, tuple(tensor.shape), indices, tensor.values())

    def with_values(self, values: Tensor) -> Sparse:
        """The same pattern, with a value for each entry."""
        return Sparse(self.layout, self.shape, self.indices, values)


Operand = Tensor | Sparse


def values_of(operand: Operand) -> Tensor:
    return operand.values if isinstance(operand, Sparse) else operand


def to_arrays(operand: Operand) -> Any:
    """Shares the memory. The kernel's call checks the indices."""
    if not isinstance(operand, Sparse):
        return _array(operand)
    layout, shape, indices, values = operand
    if layout == "coo":
        return SparseArrays(layout, shape, _array(values), tuple(_array(indices[0])))
    return SparseArrays(layout, shape, _array(values), (), _array(indices[0]), _array(indices[1]))


def from_arrays(result: Any) -> Operand:
    if not hasattr(result, "nnz"):
        return _tensor(np.asarray(result))
    if result.format in ("csr", "csc") and result.ndim == 2:
        indices = [result.indptr, result.indices]
    else:
        result = result.tocoo()
        indices = [np.array(result.coords, np.int64)]
    return Sparse(result.format, result.shape, tuple(map(torch.from_numpy, indices)), _tensor(result.data))


def _array(tensor: Tensor) -> Any:
    try:
        return tensor.numpy(force=True)
    except TypeError:
        return adopted(tensor.detach())


def _tensor(array: Any) -> Tensor:
    if array.dtype.kind == "V" and array.dtype == TYPES["bf16"].numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def values_at(source: Operand, pattern: Sparse) -> Tensor:
    """For each entry of `pattern`, the value of `source`, which has no duplicates."""
    if not isinstance(source, Sparse):
        return source[tuple(torch.from_numpy(column.astype(np.int64)) for column in _coordinates(pattern))]
    if source.layout == pattern.layout and all(
        np.array_equal(_array(own), _array(other)) for own, other in zip(source.indices, pattern.indices)
    ):
        return source.values
    own, other = _coordinates(source), _coordinates(pattern)
    if all(map(np.array_equal, own, other)):
        return source.values
    columns, count = tuple(map(np.concatenate, zip(own, other))), len(source.values)
    order = sort_order(columns, pattern.shape)
    order = np.arange(len(columns[0])) if order is None else order
    points = np.empty(len(order), np.int64)
    points[order] = np.cumsum(starts_of_runs([column[order] for column in columns], len(order))) - 1
    places = np.full(len(order), count)
    places[points[:count]] = np.arange(count)
    return torch.cat([source.values, source.values.new_zeros(1)])[torch.from_numpy(places[points[count:]])]


def _coordinates(operand: Sparse) -> tuple[Any, ...]:
    if operand.layout == "coo":
        return tuple(_array(operand.indices[0]))
    positions, inner = map(_array, operand.indices)
    outer = np.repeat(np.arange(len(positions) - 1), np.diff(positions))
    return (outer, inner) if operand.layout == "csr" else (inner, outer)


def to_torch(operand: Operand) -> Tensor:
    return _Assembly.apply(operand.values, operand) if isinstance(operand, Sparse) else operand


class _Assembly(torch.autograd.Function):
    """Makes a sparse tensor. The backward pass of PyTorch's own constructors goes through a dense one."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, parts: Sparse) -> Tensor:
        ctx.pattern = parts.with_values(torch.empty(0))
        arguments: tuple[Any, ...] = (*parts.indices, values, parts.shape)
        if parts.layout == "coo":
            return torch.sparse_coo_tensor(*arguments, is_coalesced=True, check_invariants=False)
        make = torch.sparse_csr_tensor if parts.layout == "csr" else torch.sparse_csc_tensor
        return make(*arguments, check_invariants=False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        return values_at(
            gradient if gradient.layout == torch.strided else Sparse.of(gradient), ctx.pattern
        ), None
