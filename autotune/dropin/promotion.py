"""NumPy's promotion of types, in terms of the element types that kernels have."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.errors import DataError, KernelError
from autotune.language.operators import Operator
from autotune.language.promotion import NUMBER_TYPES, Host, ValueType, Weight
from autotune.language.types import TYPES, ElementType, widest
from autotune.native.arrays import DType

_BY_NUMPY_NAME = {type.numpy_name: type for type in TYPES.values()}
_ZEROS = {type.level: number() for number, type in NUMBER_TYPES.items()}


@dataclass(frozen=True)
class NumPyHost(Host):
    sparse_results: Collection[str] = ()
    rounds_halves = True

    def promoted(self, values: Collection[ValueType]) -> ElementType:
        arrays = [value.type.numpy for value in values if value.weight > Weight.NUMBER]
        common = type_for(promoted(*arrays)) if arrays else TYPES["bool"]
        highest = widest(value.type for value in values)
        if highest.level <= common.level:
            return common
        return type_for(promoted(common.for_sums.numpy, _ZEROS[highest.level]))

    def result_of(self, operator: Operator, type: ElementType) -> ElementType:
        return type_for(np.asarray(operator.numpy(*[np.ones(1, type.numpy)] * operator.arity)).dtype)

    def stored_as(self, tensor: str, type: ElementType) -> ElementType:
        """SciPy has no 16-bit floats."""
        return TYPES["f32"] if type.is_half and tensor in self.sparse_results else type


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


def type_for(dtype: DType) -> ElementType:
    if dtype.name not in _BY_NUMPY_NAME:
        raise DataError(
            f"Kernels have no type for {dtype}. Convert it to one of {', '.join(_BY_NUMPY_NAME)}."
        )
    return _BY_NUMPY_NAME[dtype.name]


def value_type(kind: Any) -> ValueType:
    """Of an operand with this dtype, or of a Python number."""
    if isinstance(kind, np.dtype):
        return ValueType(type_for(kind), Weight.ARRAY)
    return ValueType(NUMBER_TYPES[type(kind)], Weight.NUMBER)


def arithmetic_of_products(result: ElementType) -> ElementType:
    """For a sum of products. Integers wrap to the same result from 32 bits as from fewer."""
    return TYPES["i32" if result.exact else "f32"] if result.is_narrow else result
