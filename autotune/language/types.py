"""The element types: those that arithmetic is done in, and narrower ones that only exist in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class ElementType:
    name: str
    numpy_name: str
    kind: Literal["float", "complex", "signed", "unsigned", "bool"]
    size: int
    """In bytes."""
    computes: bool = True
    """Whether it can be a kernel's `dtype`."""

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.numpy_name)

    @property
    def exact(self) -> bool:
        """Whether its arithmetic never rounds, and it has no infinity and no NaN."""
        return self.kind not in ("float", "complex")

    def __str__(self) -> str:
        return self.name


TYPES = {
    type.name: type
    for type in (
        ElementType("f64", "float64", "float", 8),
        ElementType("f32", "float32", "float", 4),
        ElementType("c128", "complex128", "complex", 16),
        ElementType("c64", "complex64", "complex", 8),
        ElementType("i64", "int64", "signed", 8),
        ElementType("i32", "int32", "signed", 4),
        ElementType("bool", "bool", "bool", 1),
        ElementType("f16", "float16", "float", 2, computes=False),
        ElementType("bf16", "bfloat16", "float", 2, computes=False),
        ElementType("i16", "int16", "signed", 2, computes=False),
        ElementType("i8", "int8", "signed", 1, computes=False),
        ElementType("u8", "uint8", "unsigned", 1, computes=False),
    )
}
