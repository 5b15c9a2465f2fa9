"""The language's operators and conversions as MLIR's operations on scalars."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from autotune.errors import KernelError
from autotune.frozen import frozen
from autotune.language.index import Index
from autotune.language.operators import OPERATORS, Forms, expand, is_operation
from autotune.language.types import TYPES, ElementType
from autotune.mlir.names import scalar_type
from autotune.mlir.writing.text import Function

BOOL = TYPES["bool"]
_WITHOUT_ROW = {
    "-": Forms("arith.subf", "complex.sub", "arith.subi"),
    "negate": Forms("arith.negf", "complex.neg"),
    "xor": Forms(bool="arith.xori"),
}


@frozen
class Scalar:
    name: str
    type: ElementType

    def __str__(self) -> str:
        return f"{self.name} : {scalar_type(self.type)}"


class Scalars:
    """Appends operations to a function. Each method gives the result of the last."""

    def __init__(self, function: Function) -> None:
        self._function = function

    def constant(self, number: complex, type: ElementType) -> Scalar:
        if type.kind == "bool":
            return Scalar(self._function.define(f"arith.constant {'true' if number else 'false'}"), type)
        if type.kind == "complex":
            part = type.real
            parts = ", ".join(f"{_literal(n, part)} : {part}" for n in (number.real, number.imag))
            return self._define(f"complex.constant [{parts}]", type)
        return self._define(f"arith.constant {_literal(number.real, type)}", type)

    def select(self, condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
        return self._define(f"arith.select {condition.name}, {then.name}, {otherwise.name}", then.type)

    def apply(self, operator: str, *arguments: Scalar) -> Scalar:
        """On arguments of one type."""
        if operator == "select":
            return self.select(*arguments)
        row, type = OPERATORS.get(operator), arguments[0].type
        if operator == "**" and type.exact:
            raise KernelError(
                "MLIR's sparsifier cannot raise an integer to a power that is no constant. "
                "Use a floating-point dtype."
            )
        form = (row.mlir if row else _WITHOUT_ROW[operator]).of(type.kind)
        if form is None:
            raise KernelError(f'MLIR has no operation for "{operator}". Export it as .o or .ll instead.')
        if not is_operation(form):
            return expand(form, arguments, self.apply, partial(self.constant, type=type))
        if row and row.gives_real and type.kind == "complex":
            return self.cast(self._part(form, arguments[0]), type)
        result = self._define(f"{form} {', '.join(argument.name for argument in arguments)}", type)
        return Scalar(result.name, BOOL) if row and row.gives_truth else result

    def whole_power(self, base: Scalar, exponent: int) -> Scalar:
        """By squaring, for an exponent of at least 0."""
        if exponent < 2:
            return base if exponent else self.constant(1, base.type)
        power = self.whole_power(self.apply("*", base, base), exponent // 2)
        return self.apply("*", power, base) if exponent % 2 else power

    def cast(self, value: Scalar, type: ElementType) -> Scalar:
        """As NumPy's astype does."""
        source = value.type
        if source == type:
            return value
        if type.kind == "bool":
            return self.apply("!=", value, self.constant(0, source))
        if type.kind == "complex":
            part, whole = type.real, source.kind == "complex"
            imaginary = self._part("complex.im", value) if whole else self.constant(0, part)
            parts = ", ".join(self.cast(each, part).name for each in (value, imaginary))
            return self._define(f"complex.create {parts}", type)
        if source.kind == "complex":
            return self.cast(self._part("complex.re", value), type)
        if between := _step_between(source, type):
            return self.cast(self.cast(value, between), type)
        if scalar_type(source) == scalar_type(type):
            return Scalar(value.name, type)
        operation = f"arith.{_conversion(source, type)} {value} to {scalar_type(type)}"
        return Scalar(self._function.define(operation), type)

    def index(self, index: Index, loops: dict[str, str]) -> Scalar:
        """`loops` has each loop's `linalg.index`."""
        wide = TYPES["i64"]
        parts = [self.constant(index.constant, wide)] if index.constant or not index.terms else []
        for loop, stride in index.terms:
            part = Scalar(self._function.define(f"arith.index_cast {loops[str(loop)]} : index to i64"), wide)
            parts.append(part if stride == 1 else self.apply("*", part, self.constant(stride, wide)))
        return reduce(lambda total, part: self.apply("+", total, part), parts)

    def _part(self, operation: str, value: Scalar) -> Scalar:
        return Scalar(self._function.define(f"{operation} {value}"), value.type.real)

    def _define(self, operation: str, type: ElementType) -> Scalar:
        return Scalar(self._function.define(f"{operation} : {scalar_type(type)}"), type)


def is_plain_cast(source: ElementType, target: ElementType) -> bool:
    """Whether the cast takes only operations that the sparsifier knows to keep zero."""
    return source == target or not ("complex" in (source.kind, target.kind) or target.kind == "bool")


def _literal(number: float, type: ElementType) -> str:
    if type.exact:
        half = 2 ** (8 * type.size - 1)
        return str((int(number) + half) % (2 * half) - half)
    with np.errstate(over="ignore"):
        rounded = np.array(float(number), type.numpy)
    if math.isfinite(rounded):
        return np.format_float_scientific(float(number), trim="0")
    return f"0x{int(rounded.view(f'u{type.size}')):X}"


def _step_between(source: ElementType, target: ElementType) -> ElementType | None:
    """The type to go through, where one operation cannot convert as NumPy does."""
    if "bf16" in (source.name, target.name) and "f32" not in (source.name, target.name):
        return TYPES["f32"]
    is_narrow = target.size < 4 or target.name == "u32"
    return TYPES["i64"] if source.kind == "float" and target.exact and is_narrow else None


def _conversion(source: ElementType, target: ElementType) -> str:
    signed = source.kind == "signed"
    if source.kind == "float" and target.exact:
        return "fptosi" if target.kind == "signed" else "fptoui"
    if source.kind == "float":
        return "extf" if target.size > source.size else "truncf"
    if not target.exact:
        return "sitofp" if signed else "uitofp"
    return "trunci" if target.size < source.size else "extsi" if signed else "extui"
