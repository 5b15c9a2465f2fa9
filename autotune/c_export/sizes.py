"""The lengths of arrays, as numbers or as C expressions."""

from __future__ import annotations

from typing import Any

from autotune.frozen import frozen


@frozen
class Unknown:
    """`each * text + extra`. It does the sums that the level kinds do on whole numbers."""

    text: str
    each: int = 1
    extra: int = 0

    def __add__(self, number: int) -> Unknown:
        return Unknown(self.text, self.each, self.extra + number)

    def __mul__(self, other: Size) -> Unknown:
        if isinstance(other, Unknown):
            return Unknown(f"{factor(self)} * {factor(other)}")
        return Unknown(self.text, self.each * other, self.extra * other)

    __rmul__ = __mul__

    def __floordiv__(self, number: int) -> Unknown:
        if self.each % number == 0:
            return Unknown(self.text, self.each // number, self.extra // number)
        return Unknown(f"({factor(self)} / {number})")

    def __str__(self) -> str:
        scaled = f"{self.each} * {self.text}" if self.each != 1 else self.text
        return f"{scaled} + {self.extra}" if self.extra else scaled


Size = Any
"""An `int` or an `Unknown`."""


def factor(size: Size) -> str:
    return f"({size})" if isinstance(size, Unknown) and size.extra else str(size)
