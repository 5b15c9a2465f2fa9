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
from autotune.storage.foreign import SparseArrays
from autotune.storage.tensor_memory import active_tracer, shared_array
from autotune.torch.eager import require_eager_gradients, untraced

_LAYOUTS = {torch.sparse_csr: "csr", torch.sparse_csc: "csc", torch.sparse_coo: "coo"}
INDEX_TENSORS = {"csr": 2, "csc": 2, "coo": 1}
_WIDE_FLOATS = torch.float32, torch.float64, torch.complex64, torch.complex128
_NO_VALUES = torch.empty(0, device="cpu")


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
        return untraced(_standalone_parts_of)(tensor)

    def with_values(self, values: Tensor) -> Sparse:
        """The same pattern, with a value for each entry."""
        return Sparse(self.layout, self.shape, self.indices, values)


Operand = Tensor | Sparse


def parts_of(tensor: Tensor) -> Sparse:
    """They are views of the sparse tensor."""
    layout = _LAYOUTS.get(tensor.layout)
    if layout is None:
        raise DataError(f"Its layout is {tensor.layout}, not CSR, CSC or COO. Pass its to_sparse_coo().")
    if tensor.sparse_dim() != tensor.dim():
        raise DataError(
            "It has dense or batch dimensions beside its sparse ones. "
            "Pass a COO tensor whose dimensions are all sparse, or its to_dense()."
        )
    indices: tuple[Tensor, ...]
    if _has_narrow_duplicates(tensor):
        return Sparse(layout, tuple(tensor.shape), (tensor._indices(),), _RepeatedValues.apply(tensor))
    if layout == "coo":
        tensor = tensor.coalesce()
        indices = (tensor.indices(),)
    elif layout == "csr":
        indices = tensor.crow_indices(), tensor.col_indices()
    else:
        indices = tensor.ccol_indices(), tensor.row_indices()
    return Sparse(layout, tuple(tensor.shape), indices, tensor.values())


def densified(tensor: Tensor) -> Tensor:
    """For a kernel that states its own type, and so may be given a wider one."""
    if _has_narrow_duplicates(tensor) and tensor.dtype != torch.bool:
        tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
    return tensor.to_dense()


def _has_narrow_duplicates(tensor: Tensor) -> bool:
    """PyTorch would sum them in the tensor's own type, where an integer wraps and a 16-bit float stalls."""
    return tensor.is_sparse and not tensor.is_coalesced() and tensor.dtype not in _WIDE_FLOATS


class _RepeatedValues(torch.autograd.Function):
    """The values of a COO tensor that is not coalesced, for which PyTorch has no derivative."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.save_for_backward(tensor)
        return tensor._values()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        """Each duplicate has the whole gradient of its element, so one of them is taken."""
        (tensor,) = ctx.saved_tensors
        indices, elements = tensor._indices().unique(dim=1, return_inverse=True)
        entries = elements.new_empty(indices.shape[1]).scatter_(0, elements, torch.arange(len(elements)))
        return to_torch(Sparse("coo", tuple(tensor.shape), (indices,), gradients[0][entries]))


def _standalone_parts_of(tensor: Tensor) -> Sparse:
    """`torch.compile` fails on a view of a sparse tensor. Other tracers would record the detaching."""
    if not isinstance(tensor, Tensor):
        raise DataError(f"Sparse.of takes a sparse torch.Tensor, not a {type(tensor).__name__}.")
    layout, shape, indices, values = parts = parts_of(tensor)
    if active_tracer():
        return parts
    return Sparse(layout, shape, tuple(part.detach() for part in indices), _Alias.apply(values))


class _Alias(torch.autograd.Function):
    """Shares a tensor's memory, version counter and gradient, without being a view of it."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0]


def values_of(operand: Operand) -> Tensor:
    return operand.values if isinstance(operand, Sparse) else operand


def pattern_of(operand: Operand) -> Sparse | None:
    return operand.with_values(_NO_VALUES) if isinstance(operand, Sparse) else None


def to_arrays(operand: Operand) -> Any:
    """Shares the memory. The kernel's call checks the indices."""
    if not isinstance(operand, Sparse):
        return shared_array(operand)
    layout, shape, indices, values = operand
    if layout == "coo":
        return SparseArrays(layout, shape, shared_array(values), tuple(shared_array(indices[0])))
    return SparseArrays(
        layout, shape, shared_array(values), (), shared_array(indices[0]), shared_array(indices[1])
    )


def from_arrays(result: Any) -> Operand:
    if not hasattr(result, "nnz"):
        return _tensor(np.asarray(result))
    if result.format in ("csr", "csc") and result.ndim == 2:
        indices = [result.indptr, result.indices]
    else:
        result = result.tocoo()
        indices = [np.array(result.coords, np.int64)]
    return Sparse(result.format, result.shape, tuple(map(torch.from_numpy, indices)), _tensor(result.data))


def _tensor(array: Any) -> Tensor:
    if array.dtype.kind == "V" and array.dtype == TYPES["bf16"].numpy:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def values_at(source: Operand, pattern: Sparse) -> Tensor:
    """For each entry of `pattern`, the value of `source`, which has no duplicates."""
    if not isinstance(source, Sparse):
        return source[tuple(torch.from_numpy(column.astype(np.int64)) for column in _coordinates(pattern))]
    if source.layout == pattern.layout and all(
        np.array_equal(shared_array(own), shared_array(other))
        for own, other in zip(source.indices, pattern.indices)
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
        return tuple(shared_array(operand.indices[0]))
    positions, inner = map(shared_array, operand.indices)
    outer = np.repeat(np.arange(len(positions) - 1), np.diff(positions))
    return (outer, inner) if operand.layout == "csr" else (inner, outer)


def to_torch(operand: Operand) -> Tensor:
    return _Assembly.apply(operand.values, operand) if isinstance(operand, Sparse) else operand


class _Assembly(torch.autograd.Function):
    """Makes a sparse tensor of distinct entries. The backward pass of PyTorch's constructors is dense."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, parts: Sparse) -> Tensor:
        ctx.pattern = pattern_of(parts)
        settings: dict[str, Any] = {"size": parts.shape, "device": "cpu", "check_invariants": False}
        if parts.layout != "coo":
            make = torch.sparse_csr_tensor if parts.layout == "csr" else torch.sparse_csc_tensor
            return make(parts.indices[0], parts.indices[1], values, **settings)
        # The backward pass needs these indices, which transposing the result in place would swap.
        indices = parts.indices[0].clone() if ctx.needs_input_grad[0] else parts.indices[0]
        return torch.sparse_coo_tensor(indices, values, is_coalesced=_is_sorted(parts), **settings).coalesce()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return untraced(_gradient_of_values)(gradients[0], ctx.pattern), None


def _gradient_of_values(gradient: Tensor, pattern: Sparse) -> Tensor:
    require_eager_gradients([gradient])
    return values_at(gradient if gradient.layout == torch.strided else parts_of(gradient), pattern)


def _is_sorted(operand: Sparse) -> bool:
    return sort_order(_coordinates(operand), operand.shape) is None
