"""The element types, in which tensors are stored and arithmetic is done."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from autotune.frozen import cached_property, frozen

_LEVELS = {"bool": 0, "unsigned": 1, "signed": 1, "float": 2, "complex": 3}


@frozen
class ElementType:
    name: str
    numpy_name: str
    kind: Literal["float", "complex", "signed", "unsigned", "bool"]
    size: int
    """In bytes."""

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

    @property
    def is_narrow(self) -> bool:
        """Whether it has numbers of 8 or 16 bits, which mostly serve to save memory."""
        return self.size < 4 and self.kind != "bool"

    @property
    def is_half(self) -> bool:
        return self.kind == "float" and self.size == 2

    @property
    def level(self) -> int:
        """Its place among bool, the integers, the floats and the complex numbers."""
        return _LEVELS[self.kind]

    @property
    def real(self) -> ElementType:
        """That of its real part."""
        return TYPES[f"f{4 * self.size}"] if self.kind == "complex" else self

    @property
    def for_sums(self) -> ElementType:
        """A sum of 16-bit floats would stop growing after a few hundred terms."""
        return TYPES["f32"] if self.is_half else self

    def holds(self, other: ElementType) -> bool:
        """Whether it has every value of the other type."""
        if self.level < other.level or (self.kind, other.kind) == ("unsigned", "signed"):
            return False
        return other.kind == "bool" or self.real == other.real or self.real.size > other.real.size

    def __str__(self) -> str:
        return self.name


def widest(types: Iterable[ElementType]) -> ElementType:
    """Of those of the highest level."""
    return max(types, key=lambda type: (type.level, type.size, type.name))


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
        ElementType("f16", "float16", "float", 2),
        ElementType("bf16", "bfloat16", "float", 2),
        ElementType("i16", "int16", "signed", 2),
        ElementType("i8", "int8", "signed", 1),
        ElementType("u64", "uint64", "unsigned", 8),
        ElementType("u32", "uint32", "unsigned", 4),
        ElementType("u16", "uint16", "unsigned", 2),
        ElementType("u8", "uint8", "unsigned", 1),
    )
}
