"""What `casting=` and `order=` mean to `numpy.einsum`. A sparse operand counts as its `toarray()`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from autotune.dropin.promotion import promoted, stated_type
from autotune.dropin.traits import traits_of, usable
from autotune.errors import DataError, KernelError, located
from autotune.frozen import replace
from autotune.native.arrays import Array, DType
from autotune.storage.foreign import SparseArrays, is_sparse

_RULES = ("no", "equiv", "safe", "same_kind", "unsafe")
_ORDERS = ("C", "F", "A", "K")


def cast(given: Mapping[str, Any], stated: Any, out: Any, casting: Any) -> tuple[dict[str, Any], DType]:
    """The operands, cast where that may change their values, and the type to compute in."""
    if casting not in _RULES:
        raise KernelError(f"casting is {casting!r}. Choose from: {', '.join(_RULES)}.")
    operands, types = {}, {}
    for name, operand in {**given, **({} if out is None else {"out": out})}.items():
        with located(name):
            operands[name] = usable(operand)
        kind = traits_of(operands[name]).kind
        types[name] = operand.dtype if isinstance(operand, np.ndarray) else np.result_type(kind)
    dtype = promoted(*types.values()) if stated is None else stated_type(stated)
    casts = [(name, own, dtype) for name, own in types.items()]
    if out is not None:
        casts.append(("The result", dtype, types["out"]))
    for name, source, target in casts:
        if not np.can_cast(source, target, casting):
            raise DataError(
                f'{name} would be cast from {source} to {target}, which casting="{casting}" forbids. '
                "Give a looser rule, or another dtype."
            )
    lossy = {name: _as_type(operands[name], dtype) for name in given if not np.can_cast(types[name], dtype)}
    return {**given, **lossy}, dtype


def _as_type(operand: Any, dtype: DType) -> Any:
    if isinstance(operand, SparseArrays):
        return replace(operand, data=operand.data.astype(dtype))
    if not is_sparse(operand):
        return np.asarray(operand).astype(dtype)
    # SciPy's own astype sums duplicates in native code, and the indices have not been checked yet.
    copy = operand.tocoo() if operand.format in ("dok", "lil") else operand.copy()
    copy.data = copy.data.astype(dtype)
    return copy


def laid_out(result: Any, order: Any, subscripts: str, given: Sequence[Any]) -> Any:
    """A dense result in this order. Any other has none."""
    if not isinstance(order, str) or (order := order.upper()) not in _ORDERS:
        raise KernelError(f"order is {order!r}. Choose from: {', '.join(_ORDERS)}.")
    if not isinstance(result, np.ndarray) or result.ndim < 2 or order == "C":
        return result
    operands = [usable(operand) for operand in given]
    if order == "K":
        # How NumPy weighs the operands' strides is its own affair, so it is asked, on tiny arrays.
        layout = np.einsum(subscripts, *map(_miniature, operands))
        copy = np.empty_like(layout, result.dtype, shape=result.shape)
        copy[...] = result
        return copy
    return np.asfortranarray(result) if order == "F" or all(map(_is_column_major, operands)) else result


def _miniature(operand: Any) -> Array:
    """With the same order of axes in memory, and no extent above 2."""
    shape = [min(extent, 2) for extent in np.shape(operand)]
    if is_sparse(operand):
        return np.zeros(shape, order="F" if operand.format == "csc" else "C")
    return np.zeros_like(operand, float, shape=shape)


def _is_column_major(operand: Any) -> bool:
    return (_miniature(operand) if is_sparse(operand) else np.asarray(operand)).flags.f_contiguous
