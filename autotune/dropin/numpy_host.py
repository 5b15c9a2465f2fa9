"""NumPy's answers to the questions by which a statement's type is inferred."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from autotune.dropin.promotion import promoted, type_for
from autotune.frozen import frozen
from autotune.language.operators import Operator
from autotune.language.promotion import NUMBER_TYPES, Host, ValueType, Weight
from autotune.language.types import TYPES, ElementType, widest

_ZEROS = {type.level: number() for number, type in NUMBER_TYPES.items()}


@frozen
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


def value_type(kind: Any) -> ValueType:
    """Of an operand with this dtype, or of a Python number."""
    if isinstance(kind, np.dtype):
        return ValueType(type_for(kind), Weight.ARRAY)
    return ValueType(NUMBER_TYPES[type(kind)], Weight.NUMBER)
