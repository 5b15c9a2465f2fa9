"""Spells MLIR: types, maps and the lines of one function."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from itertools import count

from autotune.frozen import frozen, replace
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.types import ElementType
from autotune.language.views import Slice
from autotune.mlir.names import ENCODING, scalar_type
from autotune.nests.loop import Extent

_OPERATORS = ("mod", "floordiv", "ceildiv")


@frozen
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
        alias = self.aliases.setdefault(encoding(tensor.format, tensor.slice), f"#format{len(self.aliases)}")
        return f"tensor<{shape}, {alias}>"


def encoding(format: Format, slice: Slice | None = None) -> str:
    dimensions, _, levels = str(format).partition(" -> ")
    # Seen level by level, a structured level is a whole dimension.
    levels = re.sub(r" floordiv \d+ : structured", " : structured", levels)
    if slice:
        windows = enumerate(slice.windows)
        dimensions = f"({', '.join(f'd{d} : #sparse_tensor<slice{window}>' for d, window in windows)})"
    return f"{ENCODING}<{{ map = {dimensions} -> {levels} }}>"


def by_level(format: Format, shape: Sequence[Extent]) -> tuple[Format, tuple[Extent, ...]]:
    """A blocked tensor, seen with a dimension for each level.

    MLIR renumbers the loops when it splits them for blocks, so only this form can be pinned.
    """
    if not format.blocked:
        return format, tuple(shape)
    levels, extents = [], []
    for depth, level in enumerate(format.levels):
        block = level.block if level.group else None
        levels.append(replace(level, dimension=depth, block=block, within_block=False))
        extent = shape[level.dimension]
        if level.block:
            extent = Extent(level.block) if level.within_block else extent.in_blocks(level.block)
        extents.append(extent)
    return replace(format, levels=tuple(levels)), tuple(extents)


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
