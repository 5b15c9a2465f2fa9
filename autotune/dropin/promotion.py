"""NumPy's promotion of types, in terms of the element types that kernels have."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.errors import DataError
from autotune.language.types import TYPES
from autotune.native.arrays import DType

_NAMES = {type.numpy_name: type.name for type in TYPES.values()}
_WIDER = {"uint16": "i32", "uint32": "i64", "uint64": "i64"}


def promoted(*kinds: Any) -> DType:
    """Each is a dtype or a Python number, which yields to the others as it does in NumPy."""
    try:
        return np.result_type(*kinds).newbyteorder("=")
    except TypeError:
        listed = ", ".join(str(kind) for kind in kinds if isinstance(kind, np.dtype))
        raise DataError(f"The types {listed} have no common type. Give one with dtype=.") from None


def type_in_memory(dtype: DType) -> str:
    """The element type that is this dtype, or else the narrowest that has its values."""
    if (name := _NAMES.get(dtype.name) or _WIDER.get(dtype.name)) is None:
        raise DataError(f"Kernels have no type for {dtype}. Convert it to one of {', '.join(_NAMES)}.")
    return name


def arithmetic_for(dtype: DType) -> str:
    """The type in which a result of this dtype is computed."""
    type = TYPES[type_in_memory(dtype)]
    return type.name if type.computes else "f32" if type.kind == "float" else "i32"
