"""Which values an element type can hold. Rounding is allowed; losing a part of a number is not."""

from __future__ import annotations

import numpy as np

from autotune.errors import MisfitError
from autotune.language.types import TYPES
from autotune.native.arrays import Array as Array
from autotune.native.arrays import DType as DType

_NAMES = {type.numpy_name: type.name for type in TYPES.values()}


def is_numeric(dtype: DType) -> bool:
    return dtype.kind in "fciub" or dtype.name == "bfloat16"


def is_half(dtype: DType) -> bool:
    """Whether it is f16 or bf16, which SciPy cannot hold."""
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def for_scipy(values: Array) -> Array:
    """The same numbers, in a type that SciPy holds."""
    if is_half(values.dtype):
        return values.astype(np.float32)
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))


def converted(values: Array, dtype: DType) -> Array:
    return fitting(values, dtype).astype(dtype, copy=False)


def fitting(values: Array, dtype: DType) -> Array:
    """The same numbers, ready to be cast to `dtype`. Refuses any that the cast would do more than round."""
    if values.dtype == dtype:
        return values
    values = for_scipy(values)
    if values.dtype.kind == "c" and dtype.kind != "c":
        if values.imag.any():
            raise MisfitError(
                f"It is complex, but must fit {_name(dtype)}. Pass its real part, or start again in c128."
            )
        values = values.real
    if np.can_cast(values.dtype, dtype) or not values.size:
        return values
    if dtype.kind in "iub":
        _require_whole(values, dtype)
    else:
        for part in (values.real, values.imag) if values.dtype.kind == "c" else (values,):
            _require_finite_range(part, dtype)
    return values


def _require_whole(values: Array, dtype: DType) -> None:
    if dtype.kind == "b":
        _refuse_any(values, (values != 0) & (values != 1), "is neither 0 nor 1. Convert it with astype(bool)")
        return
    if values.dtype.kind == "f":
        whole = np.isfinite(values) & (np.trunc(values) == values)
        _refuse_any(
            values, ~whole, f"is no whole number, but its type is {_name(dtype)}. Round it, or use f64"
        )
    # Python's integers compare exactly, where NumPy would round the largest i64 up.
    for extreme in map(int, (values.min(), values.max())):
        if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
            raise MisfitError(
                f"It holds {extreme}, which is past the range of {_name(dtype)}. Use a wider type."
            )


def _require_finite_range(values: Array, dtype: DType) -> None:
    """An infinity is the user's own, but a finite value must not become one."""
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(np.array([values.min(), values.max()]).astype(dtype)).all():
            return
        overflows = np.isfinite(values) & ~np.isfinite(values.astype(dtype))
    wider = "c128" if dtype.kind == "c" else "f64"
    _refuse_any(values, overflows, f"is past the range of {_name(dtype)}. Use {wider}")


def _refuse_any(values: Array, wrong: Array, reason: str) -> None:
    if wrong.any():
        raise MisfitError(f"It holds {values[wrong].flat[0]}, which {reason}.")


def _name(dtype: DType) -> str:
    return _NAMES.get(dtype.name, dtype.name)
