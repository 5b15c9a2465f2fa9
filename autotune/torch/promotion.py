"""PyTorch's promotion of types, in terms of the element types that kernels have."""

from __future__ import annotations

from collections.abc import Collection
from functools import reduce

import torch

from autotune.errors import DataError
from autotune.frozen import frozen
from autotune.language.operators import Operator
from autotune.language.promotion import Host, ValueType, Weight
from autotune.language.types import TYPES, ElementType, widest

_TYPES = {getattr(torch, type.numpy_name): type for type in TYPES.values()}
_DTYPES = {type: dtype for dtype, type in _TYPES.items()}


@frozen
class TorchHost(Host):
    default_float: ElementType
    rounds_halves = False

    def promoted(self, values: Collection[ValueType]) -> ElementType:
        """A scalar or a Python number widens the result only if it is of a higher level."""
        common = TYPES["bool"]
        for weight in sorted({value.weight for value in values}, reverse=True):
            types = [value.type for value in values if value.weight == weight]
            own = self._of_number(widest(types)) if weight == Weight.NUMBER else reduce(_common, types)
            if own.level > common.level:
                # A float that becomes complex keeps its precision.
                common = own if common.exact else _common(common, TYPES["c64"])
        return common

    def result_of(self, operator: Operator, type: ElementType) -> ElementType:
        if type.kind in operator.kinds:
            return type
        return TYPES["i64"] if "signed" in operator.kinds else self.default_float

    def _of_number(self, type: ElementType) -> ElementType:
        if type.exact:
            return type
        return self.default_float if type.kind == "float" else _common(self.default_float, TYPES["c64"])


def type_for(dtype: torch.dtype, what: str) -> ElementType:
    if dtype not in _TYPES:
        raise DataError(f"{what} has the type {dtype}, which no kernel reads. Convert it with to().")
    return _TYPES[dtype]


def _common(first: ElementType, second: ElementType) -> ElementType:
    try:
        return _TYPES[torch.promote_types(_DTYPES[first], _DTYPES[second])]
    except RuntimeError:
        raise DataError(
            f"PyTorch has no common type for {_DTYPES[first]} and {_DTYPES[second]}. Convert one with to()."
        ) from None
