"""Spells MLIR: types, maps and the lines of one function."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from autotune.language import Format
from autotune.language.index import Index
from autotune.language.types import ElementType
from autotune.language.views import Slice
from autotune.nests.loop import Extent

_SCALAR_TYPES = {"c128": "complex<f64>", "c64": "complex<f32>", "bool": "i1", "u8": "i8"}
_OPERATORS = ("mod", "floordiv", "ceildiv")


@dataclass(frozen=True)
class Tensor:
    value: str
    shape: tuple[Extent, ...]
    element: ElementType
    format: Format | None = None
    slice: Slice | None = None


class Function:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.aliases: dict[str, str] = {}
        self._numbers = count()

    def fresh(self) -> str:
        """A number, which no tensor's name can clash with."""
        return f"%{next(self._numbers)}"

    def define(self, operation: str, name: str = "") -> str:
        value = name or self.fresh()
        self.lines.append(f"{value} = {operation}")
        return value

    def type(self, tensor: Tensor) -> str:
        shape = "".join(f"{'?' if extent.symbol else extent}x" for extent in tensor.shape)
        shape += scalar_type(tensor.element)
        if tensor.format is None:
            return f"tensor<{shape}>"
        dimensions, _, levels = str(tensor.format).partition(" -> ")
        # Seen level by level, a structured level is a whole dimension.
        levels = re.sub(r" floordiv \d+ : structured", " : structured", levels)
        if tensor.slice:
            windows = enumerate(tensor.slice.windows)
            dimensions = f"({', '.join(f'd{d} : #sparse_tensor<slice{window}>' for d, window in windows)})"
        encoding = f"#sparse_tensor.encoding<{{ map = {dimensions} -> {levels} }}>"
        return f"tensor<{shape}, {self.aliases.setdefault(encoding, f'#format{len(self.aliases)}')}>"


def scalar_type(type: ElementType) -> str:
    return _SCALAR_TYPES.get(type.name, type.name)


def affine_map(loops: Iterable[str], subscripts: Sequence[Index]) -> str:
    names = {loop: f"{loop}$" if loop in _OPERATORS else loop for loop in loops}
    results = []
    for index in subscripts:
        parts = [names[str(loop)] + (f" * {stride}" if stride != 1 else "") for loop, stride in index.terms]
        results.append(" + ".join(parts + [str(index.constant)] * (bool(index.constant) or not parts)))
    return f"affine_map<({', '.join(names.values())}) -> ({', '.join(results)})>"


def listed(values: Iterable[str | int]) -> str:
    return json.dumps(list(values))


def comment(text: str) -> list[str]:
    """Whatever the text holds, it stays inside comments."""
    return ["// " + "".join(c if c.isprintable() else " " for c in line) for line in text.splitlines()]
