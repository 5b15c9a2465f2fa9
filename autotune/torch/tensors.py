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
from autotune.torch import csc
from autotune.torch.eager import break_graph, require_eager_gradients, untraced
from autotune.torch.second_order import require_history_kept, require_not_from_values
from autotune.torch.sharing import remember_source

_LAYOUTS = {torch.sparse_csr: "csr", torch.sparse_csc: "csc", torch.sparse_coo: "coo"}
INDEX_TENSORS = {"csr": 2, "csc": 2, "coo": 1}
_WIDE_FLOATS = torch.float32, torch.float64, torch.complex64, torch.complex128
_NO_VALUES = torch.empty(0, device="cpu")


# Pickles name this class, since `torch.load` must be told to trust it. So it keeps its place and its fields.
class Sparse(NamedTuple):
    """A sparse operand made of plain tensors, which `torch.compile` can trace.

    `indices` holds the positions and the coordinates for "csr" and "csc", and for "coo" one tensor with a row
    for each dimension. Entries may come in any order, and duplicates add up. With no values, each is 1.
    """

    layout: str
    shape: tuple[int, ...]
    indices: tuple[Tensor, ...]
    values: Tensor = None  # type: ignore[assignment]

    @staticmethod
    def of(tensor: Tensor) -> Sparse:
        """Shares the memory of a sparse tensor, and passes gradients on to it."""
        break_graph("torch.compile cannot trace Sparse.of. Call it outside, and pass the Sparse in.")
        return untraced(_standalone_parts_of)(tensor)

    def with_values(self, values: Tensor) -> Sparse:
        """The same pattern, with a value for each entry."""
        return Sparse(self.layout, self.shape, self.indices, values)

    def to(self, *arguments: Any, **options: Any) -> Sparse:
        """As `Tensor.to`, for the values. The indices follow them to their device, and keep their type."""
        indices = (self.indices,) if isinstance(self.indices, Tensor) else self.indices
        values = indices[0].new_empty(0) if self.values is None else self.values
        moved = values.to(*arguments, **options)
        indices = tuple(tensor.to(moved.device) for tensor in indices)
        return Sparse(self.layout, self.shape, indices, self.values if self.values is None else moved)


torch.serialization.add_safe_globals([Sparse])

Operand = Tensor | Sparse


def parts_of(tensor: Tensor) -> Sparse:
    """They share the memory of the sparse tensor, unless it must be coalesced."""
    layout = _LAYOUTS.get(tensor.layout)
    if layout is None:
        raise DataError(
            f"Its layout is {tensor.layout}, not CSR, CSC or COO. Pass its to_sparse_coo(), "
            "and make that the tensor which requires a gradient, if any does."
        )
    if tensor.sparse_dim() != tensor.dim():
        raise DataError(
            "It has dense or batch dimensions beside its sparse ones. "
            "Pass a COO tensor whose dimensions are all sparse, or its to_dense()."
        )
    indices: tuple[Tensor, ...]
    if layout == "coo":
        tensor = tensor if _has_narrow_duplicates(tensor) else tensor.coalesce()
        indices = (tensor.indices() if tensor.is_coalesced() else tensor._indices(),)
    elif layout == "csr":
        indices = tensor.crow_indices(), tensor.col_indices()
    else:
        indices = tensor.ccol_indices(), tensor.row_indices()
    pattern = Sparse(layout, tuple(tensor.shape), indices, _NO_VALUES)
    has_duplicates = _has_narrow_duplicates(tensor)
    # A tracer would record the detaching in _Values.
    if not (tensor.requires_grad and torch.is_grad_enabled()) or (active_tracer() and not has_duplicates):
        return pattern.with_values(tensor._values() if has_duplicates else tensor.values())
    values = _Values.apply(tensor, pattern, has_duplicates)
    if layout == "csc":
        values.grad_fn.readers = csc.Readers.joined_by(values.grad_fn)
    return pattern.with_values(values)


def densified(tensor: Tensor) -> Tensor:
    """For a kernel that states its own type, and so may be given a wider one."""
    if _has_narrow_duplicates(tensor) and tensor.dtype != torch.bool:
        tensor = tensor.float() if tensor.is_floating_point() else tensor.long()
    if tensor.requires_grad and torch.is_grad_enabled() and 0 < tensor.sparse_dim() == tensor.dim():
        # So its gradient takes the same way as any sparse operand's, or its layout is refused.
        tensor = to_torch(parts_of(tensor))
    return tensor.to_dense()


def _has_narrow_duplicates(tensor: Tensor) -> bool:
    """PyTorch would sum them in the tensor's own type, where an integer wraps and a 16-bit float stalls."""
    return tensor.is_sparse and not tensor.is_coalesced() and tensor.dtype not in _WIDE_FLOATS


class _Values(torch.autograd.Function):
    """A sparse tensor's values.

    The backward pass of `values()` runs only once, refuses duplicates, and in CSR and CSC has no derivative.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, pattern: Sparse, has_duplicates: bool) -> Tensor:
        ctx.pattern, ctx.has_duplicates = pattern, has_duplicates
        ctx.set_materialize_grads(False)
        return (tensor._values() if has_duplicates else tensor.values()).detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        return untraced(_gradient_of_tensor)(ctx, gradients[0]), None, None


def _gradient_of_tensor(ctx: Any, gradient: Tensor | None) -> Tensor | None:
    layout, shape, indices, _ = ctx.pattern
    if layout == "csc":
        gradient = ctx.readers.total(ctx, gradient)
    if gradient is None:
        return None
    if ctx.has_duplicates:
        # Each duplicate has the whole gradient of its element, so one of them is taken.
        distinct, elements = indices[0].unique(dim=1, return_inverse=True)
        entries = elements.new_empty(distinct.shape[1]).scatter_(0, elements, torch.arange(len(elements)))
        indices, gradient = (distinct,), gradient[entries]
    if torch.is_grad_enabled():
        require_history_kept(ctx.next_functions[0][0])
        # Shared positions would make it look like the gradient from values().
        indices = (indices[0].clone(), *indices[1:])
    parts = Sparse(layout, shape, indices, gradient.resolve_conj().contiguous())
    if layout == "csc" and csc.is_stored(ctx):
        return to_torch(
            Sparse("coo", shape, (torch.from_numpy(np.stack(_coordinates(parts))),), parts.values)
        )
    return to_torch(parts, is_sorted=True)


def _standalone_parts_of(tensor: Tensor) -> Sparse:
    """`torch.compile` fails on a view of a sparse tensor. Other tracers would record the detaching."""
    if not isinstance(tensor, Tensor):
        raise DataError(f"Sparse.of takes a sparse torch.Tensor, not a {type(tensor).__name__}.")
    layout, shape, indices, values = parts = parts_of(tensor)
    if active_tracer():
        return parts
    values = values if values.grad_fn else values.detach()
    remember_source(values, tensor)
    return Sparse(layout, shape, tuple(part.detach() for part in indices), values)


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


def to_torch(operand: Operand, is_sorted: bool = False) -> Tensor:
    """`is_sorted` spares the check of COO indices that are known to be."""
    if not isinstance(operand, Sparse):
        return operand
    if operand.values.requires_grad and torch.is_grad_enabled():
        return _Assembly.apply(operand.values, operand, is_sorted)
    return _assembled(operand, is_sorted)


def _assembled(parts: Sparse, is_sorted: bool) -> Tensor:
    layout, shape, indices, values = parts
    settings: dict[str, Any] = {"size": shape, "device": "cpu", "check_invariants": False}
    if layout != "coo":
        make = torch.sparse_csr_tensor if layout == "csr" else torch.sparse_csc_tensor
        return make(indices[0], indices[1], values, **settings)
    is_sorted = is_sorted or _is_sorted(parts)
    return torch.sparse_coo_tensor(indices[0], values, is_coalesced=is_sorted, **settings).coalesce()


class _Assembly(torch.autograd.Function):
    """Makes a sparse tensor of distinct entries. The backward pass of PyTorch's constructors is dense."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, parts: Sparse, is_sorted: bool) -> Tensor:
        ctx.pattern = pattern_of(parts)
        ctx.set_materialize_grads(False)
        if parts.layout == "coo":
            # The backward pass needs these indices, which transposing the result in place would swap.
            parts = parts._replace(indices=(parts.indices[0].clone(),))
        return _assembled(parts, is_sorted)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, None, None]:
        return untraced(_gradient_of_values)(gradients[0], ctx.pattern), None, None


def _gradient_of_values(gradient: Tensor | None, pattern: Sparse) -> Tensor | None:
    if gradient is None:
        return None
    require_eager_gradients([gradient])
    if gradient.layout == torch.strided:
        return values_at(gradient, pattern)
    if torch.is_grad_enabled():
        require_not_from_values(gradient, pattern.indices[0])
    return values_at(parts_of(gradient.coalesce() if gradient.is_sparse else gradient), pattern)


def _is_sorted(operand: Sparse) -> bool:
    return sort_order(_coordinates(operand), operand.shape) is None
