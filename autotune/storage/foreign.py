"""Operands from PyTorch and pydata/sparse, seen as NumPy arrays. Neither package is imported here."""

from __future__ import annotations

import math
import sys
from typing import Any

from scipy import sparse

from autotune.errors import DataError
from autotune.frozen import frozen
from autotune.storage.tensor_memory import (
    active_tracer,
    is_tensor,
    require_plain,
    shared_array,
)
from autotune.storage.values import Array


@frozen
class SparseArrays:
    """Another library's sparse tensor, unchecked and uncopied, under the names that SciPy gives its parts."""

    format: str
    """"coo", "csr", "csc", "bsr", or "gcxs", whose rows and columns each stand for several dimensions."""
    shape: tuple[int, ...]
    data: Array
    coords: tuple[Array, ...] = ()
    indptr: Array | None = None
    indices: Array | None = None
    compressed_axes: tuple[int, ...] = ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def other_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.ndim) if axis not in self.compressed_axes)


def adopted(operand: Any) -> Any:
    """A NumPy array or `SparseArrays` that shares a foreign operand's memory. Others come back unchanged."""
    if is_tensor(operand):
        return _from_torch(operand)
    # Whoever holds such an operand has imported its package already.
    if isinstance(operand, getattr(sys.modules.get("sparse"), "SparseArray", ())):
        array: Any = operand
        listed = array if hasattr(array, "indptr") else array.asformat("coo")
        names = ("shape", "data", "fill_value", "coords", "indptr", "indices", "compressed_axes")
        return from_pydata({name: getattr(listed, name) for name in names if hasattr(listed, name)})
    return operand


def is_sparse(operand: Any) -> bool:
    return sparse.issparse(operand) or isinstance(adopted(operand), SparseArrays)


def from_pydata(parts: Any) -> SparseArrays:
    """`parts` has the attributes of a COO or GCXS array by name, as the file of `sparse.save_npz` does."""
    if parts["fill_value"] != 0:
        raise DataError(
            f"Its absent entries stand for {parts['fill_value']}, and here they are zero. "
            "Give it the fill value 0, or make it dense."
        )
    shape, values = tuple(map(int, parts["shape"])), parts["data"]
    if "coords" in parts:
        return SparseArrays("coo", shape, values, coords=tuple(parts["coords"]))
    if len(shape) == 1:
        return SparseArrays("coo", shape, values, coords=(parts["indices"],))
    axes = tuple(map(int, parts["compressed_axes"] if shape else ()))
    if not 0 < len(axes) == len(set(axes) & set(range(len(shape)))) < len(shape):
        raise DataError(f"Its compressed axes, {axes}, do not suit its shape, {shape}.")
    if math.prod(shape) >= 2**63 and len(shape) > 2:
        raise DataError("Its shape is too large for the compressed form. Convert it to COO.")
    format = "gcxs" if len(shape) > 2 else "csr" if axes == (0,) else "csc"
    return SparseArrays(format, shape, values, (), parts["indptr"], parts["indices"], axes)


def _from_torch(tensor: Any) -> Array | SparseArrays:
    if tracer := active_tracer():
        raise DataError(
            f"It is a tensor, and {tracer} cannot follow this call. "
            "Use autotune.torch.function, or make the call outside it."
        )
    require_plain(tensor)
    if tensor.requires_grad:
        raise DataError(
            "It requires a gradient, which this call would lose. "
            "Use autotune.torch.function, or pass its detach()."
        )
    layout = str(tensor.layout).removeprefix("torch.")
    if layout == "strided":
        return shared_array(tensor)
    if layout not in ("sparse_coo", "sparse_csr", "sparse_csc", "sparse_bsr"):
        raise DataError(f"Its layout, {layout}, is not supported. Pass its to_sparse_coo() or to_dense().")
    shape, format = tuple(tensor.shape), layout.removeprefix("sparse_")
    if tensor.sparse_dim() != len(shape):
        raise DataError(
            "It has dense or batch dimensions beside its sparse ones, which is not supported. "
            "Pass a COO tensor whose dimensions are all sparse, or its to_dense()."
        )
    if format == "coo":
        # The public accessors refuse a tensor that is not coalesced.
        return SparseArrays(
            format, shape, shared_array(tensor._values()), tuple(shared_array(tensor._indices()))
        )
    positions, coordinates = (
        (tensor.ccol_indices(), tensor.row_indices())
        if format == "csc"
        else (tensor.crow_indices(), tensor.col_indices())
    )
    return SparseArrays(
        format, shape, shared_array(tensor.values()), (), shared_array(positions), shared_array(coordinates)
    )
