"""NumPy's promotion of types, in terms of the element types that kernels have."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from autotune.errors import DataError, KernelError
from autotune.language.types import TYPES, ElementType
from autotune.native.arrays import DType

_BY_NUMPY_NAME = {type.numpy_name: type for type in TYPES.values()}


def promoted(*kinds: Any) -> DType:
    """Each is a dtype or a Python number, which yields to the others as it does in NumPy."""
    try:
        return np.result_type(*kinds).newbyteorder("=")
    except TypeError:
        listed = ", ".join(str(kind) for kind in kinds if isinstance(kind, np.dtype))
        raise DataError(f"The types {listed} have no common type. Give one with dtype=.") from None


def stated_type(stated: Any) -> DType:
    try:
        return TYPES[stated].numpy if isinstance(stated, str) and stated in TYPES else np.dtype(stated)
    except TypeError:
        raise KernelError(f'Unknown dtype "{stated}". Choose from: {", ".join(TYPES)}.') from None


@cache
def has_type(dtype: DType) -> bool:
    return dtype.name in _BY_NUMPY_NAME


def type_for(dtype: DType) -> ElementType:
    if not has_type(dtype):
        raise DataError(
            f"Kernels have no type for {dtype}. Convert it to one of {', '.join(_BY_NUMPY_NAME)}."
        )
    return _BY_NUMPY_NAME[dtype.name]


def arithmetic_of_products(result: ElementType) -> ElementType:
    """For a sum of products. Integers wrap to the same result from 32 bits as from fewer."""
    return TYPES["i32" if result.exact else "f32"] if result.is_narrow else result
