"""Spells MLIR: types, maps and the lines of one function."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from autotune.language import Format
from autotune.language.expression import MINUS_ONE, Access, Expression, Number, Product, Sum, multiply
from autotune.language.index import Index
from autotune.language.views import Shape, Slice

_OPERATORS = ("mod", "floordiv", "ceildiv")


@dataclass(frozen=True)
class Tensor:
    value: str
    shape: Shape
    format: Format | None = None
    slice: Slice | None = None


class Function:
    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.lines: list[str] = []
        self.aliases: dict[str, str] = {}
        self._numbers = count()

    def fresh(self) -> str:
        """A number, which no tensor's name can clash with."""
        return f"%{next(self._numbers)}"

    def define(self, operation: str) -> str:
        value = self.fresh()
        self.lines.append(f"{value} = {operation}")
        return value

    def type(self, tensor: Tensor) -> str:
        shape = "".join(f"{extent}x" for extent in tensor.shape) + self.dtype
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

    def constant(self, number: float) -> str:
        return self.define(f"arith.constant {np.format_float_scientific(number, trim='0')} : {self.dtype}")

    def arithmetic(self, operation: str, *operands: str) -> str:
        return self.define(f"arith.{operation} {', '.join(operands)} : {self.dtype}")

    def expression(self, expression: Expression, elements: dict[Access, str]) -> str:
        match expression:
            case Number(number):
                return self.constant(number)
            case Access():
                return elements[expression]
        if (positive := _without_sign(expression)) is not expression:
            return self.arithmetic("negf", self.expression(positive, elements))
        first, *rest = expression.terms if isinstance(expression, Sum) else expression.factors
        value = self.expression(first, elements)
        for part in rest:
            if isinstance(expression, Product):
                value = self.arithmetic("mulf", value, self.expression(part, elements))
            else:
                positive = _without_sign(part)
                operation = "addf" if positive is part else "subf"
                value = self.arithmetic(operation, value, self.expression(positive, elements))
        return value


def _without_sign(expression: Expression) -> Expression:
    negated = isinstance(expression, Product) and expression.factors[0] == MINUS_ONE
    return multiply(expression.factors[1:]) if isinstance(expression, Product) and negated else expression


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
