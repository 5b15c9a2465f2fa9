"""Machine values, and the instructions on them that have no meaning of their own in a kernel."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from autotune.codegen.function import Function
from autotune.frozen import replace
from autotune.language.operators import predicate
from autotune.language.types import TYPES

# A complex number is two neighbouring floats, as in memory. The 16-bit floats are held as their bits.
_SCALARS = {
    "f64": "double",
    "f32": "float",
    "c128": "double",
    "c64": "float",
    "bool": "i1",
    "index": "i64",
    "f16": "i16",
    "bf16": "i16",
    **{f"u{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
}
HALVES = ("f16", "bf16")
PART_TYPES = {"c128": "f64", "c64": "f32"}
"""The type of a complex number's real and imaginary parts."""

Operand: TypeAlias = "Value | float"


def vector_type(scalar: str, count: int) -> str:
    return scalar if count == 1 else f"<{count} x {scalar}>"


def llvm_type(type: str, lanes: int = 1) -> str:
    return vector_type(_SCALARS.get(type, type), 2 * lanes if type in PART_TYPES else lanes)


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector in a function that is being written. Its Python operators append instructions.

    They act on each float of a complex number apart. A plain number beside a value takes its type and lanes.
    """

    function: Function = field(repr=False)
    name: str
    type: str
    lanes: int = 1
    number: complex | None = None
    """What every lane holds, if that is a constant."""
    scalar: Value | None = None
    """What every lane holds, if this was broadcast."""
    real: Value | None = None
    """What a complex value was converted from, if it is known to have no imaginary part."""

    @property
    def llvm(self) -> str:
        return llvm_type(self.type, self.lanes)

    @property
    def suffix(self) -> str:
        """The part of an intrinsic's name that gives its type."""
        flat = self.parts
        scalar = flat.type if flat.is_float else llvm_type(flat.type)
        return scalar if flat.lanes == 1 else f"v{flat.lanes}{scalar}"

    @property
    def is_float(self) -> bool:
        return _SCALARS.get(self.type) in ("double", "float")

    @property
    def parts(self) -> Value:
        """A complex vector seen as twice as many floats; any other as it is."""
        if self.type not in PART_TYPES:
            return self
        return Value(self.function, self.name, PART_TYPES[self.type], 2 * self.lanes)

    def __str__(self) -> str:
        return f"{self.llvm} {self.name}"

    def named(self, name: str, type: str | None = None, lanes: int | None = None) -> Value:
        """Another value, which has this one's type and lanes unless they are given."""
        return Value(self.function, name, type or self.type, lanes or self.lanes)

    def derived(self, instruction: str, type: str | None = None, lanes: int | None = None) -> Value:
        return self.named(self.function.value(instruction), type, lanes)

    def like(self, other: Operand | complex) -> Value:
        return other if isinstance(other, Value) else constant(self.function, other, self.type, self.lanes)

    def op(self, instruction: str, other: Operand) -> Value:
        return self.derived(f"{instruction} {self}, {self.like(other).name}")

    def __add__(self, other: Operand) -> Value:
        return self.op("fadd" if self.is_float else "add nsw" if self.type == "index" else "add", other)

    def __sub__(self, other: Operand) -> Value:
        # Even indices may wrap here: a bitmap whose top bit is set is a negative number.
        return self.op("fsub" if self.is_float else "sub", other)

    def __mul__(self, other: Operand) -> Value:
        # `contract` fuses it only with an addition that also has the flag.
        integer = "mul nsw" if self.type == "index" else "mul"
        return self.op("fmul contract" if self.is_float else integer, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.op("fdiv", other)

    def __neg__(self) -> Value:
        return self.derived(f"fneg {self}") if self.is_float else self.like(0) - self

    def __and__(self, other: Operand) -> Value:
        return self.op("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.op("or", other)

    def __invert__(self) -> Value:
        return self.op("xor", -1)

    def __lshift__(self, other: Operand) -> Value:
        return self.op("shl", other)

    def __rshift__(self, other: Operand) -> Value:
        """It shifts zeros in."""
        return self.op("lshr", other)

    def __abs__(self) -> Value:
        if self.is_float:
            return self.intrinsic("fabs")
        return self.named(self.function.call(self.llvm, f"llvm.abs.{self.suffix}", self, "i1 false"))

    def intrinsic(self, name: str, *others: Operand) -> Value:
        arguments = [self, *map(self.like, others)]
        return self.named(self.function.call(self.llvm, f"llvm.{name}.{self.suffix}", *arguments))

    def fma(self, factor: Operand, addend: Operand) -> Value:
        """Rounded once where the processor can, and else twice."""
        return self.intrinsic("fmuladd", factor, addend)

    def test(self, comparison: str, other: Operand) -> Value:
        is_unsigned = self.type == "bool" or self.type.startswith("u")
        kind = "float" if self.is_float else "unsigned" if is_unsigned else "signed"
        test = f"{'fcmp' if self.is_float else 'icmp'} {predicate(comparison, kind)}"
        return self.derived(f"{test} {self}, {self.like(other).name}", "bool")

    def is_nan(self) -> Value:
        return self.test("!=", self)

    def any_lane(self) -> Value:
        if self.lanes == 1:
            return self
        return self.named(self.function.call("i1", f"llvm.vector.reduce.or.{self.suffix}", self), lanes=1)

    def where(self, condition: Value, otherwise: Operand) -> Value:
        """This value where the condition holds."""
        if self.type in PART_TYPES and condition.lanes > 1:
            condition = condition.picked([lane // 2 for lane in range(2 * self.lanes)])
        return self.derived(f"select {condition}, {self}, {self.like(otherwise)}")

    def converted(self, instruction: str, type: str) -> Value:
        if (wanted := llvm_type(type, self.lanes)) == self.llvm:
            return self.named(self.name, type)
        return self.derived(f"{instruction} {self} to {wanted}", type)

    def picked(self, lanes: Sequence[int], other: Value | None = None) -> Value:
        """The lanes at these places, among this value's and then those of another that is as wide."""
        if self.type in PART_TYPES:
            halves = [2 * lane + half for lane in lanes for half in (0, 1)]
            return self.named(self.parts.picked(halves, other and other.parts).name, lanes=len(lanes))
        if len(lanes) == 1:
            source = other if other and lanes[0] >= self.lanes else self
            place = lanes[0] % self.lanes
            return (
                source if self.lanes == 1 else self.derived(f"extractelement {source}, i32 {place}", lanes=1)
            )
        if self.lanes == 1:
            pair = self.named("poison", lanes=2)
            for lane, scalar in enumerate(filter(None, (self, other))):
                pair = pair.derived(f"insertelement {pair}, {scalar}, i32 {lane}")
            return pair.picked(lanes)
        places = f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"
        return self.derived(
            f"shufflevector {self}, {other or self.named('poison')}, {places}", lanes=len(lanes)
        )

    def lane(self, number: int) -> Value:
        return self.picked([number])

    def broadcast(self, lanes: int) -> Value:
        if lanes == 1:
            return self
        if self.number is not None:
            return constant(self.function, self.number, self.type, lanes)
        return replace(self.picked([0] * lanes), scalar=self, real=self.real and self.real.broadcast(lanes))


def constant(function: Function, number: complex, type: str, lanes: int = 1) -> Value:
    if type == "index" and lanes == 1:
        return Value(function, str(int(number.real)), type, number=number)
    return replace(constants(function, [number] * lanes, type), number=number)


def constants(function: Function, numbers: Sequence[complex], type: str) -> Value:
    if type in HALVES:
        with np.errstate(over="ignore"):
            numbers = np.array(numbers, float).astype(TYPES[type].numpy).view(np.uint16).tolist()
    scalar = llvm_type(PART_TYPES.get(type, type))
    items = [part for n in numbers for part in ((n.real, n.imag) if type in PART_TYPES else (n.real,))]
    literals = {repr(item): item for item in items}
    spelled = {key: _literal(item, scalar) for key, item in literals.items()}
    vector = f"<{', '.join(f'{scalar} {spelled[repr(item)]}' for item in items)}>"
    return Value(function, vector if len(items) > 1 else spelled[repr(items[0])], type, len(numbers))


def _literal(number: float, scalar: str) -> str:
    if scalar not in ("double", "float"):
        return str(int(number))
    with np.errstate(over="ignore"):
        return "0x" + struct.pack(">d", np.float32(number) if scalar == "float" else number).hex()


def joined(values: Sequence[Value]) -> Value:
    """One vector of the lanes of a power of two of values, all as wide."""
    first = values[0]
    if len(values) == 1:
        return first
    if first.parts.lanes == 1:
        vector = first.named("poison", lanes=len(values))
        for lane, scalar in enumerate(values):
            vector = vector.derived(f"insertelement {vector}, {scalar}, i32 {lane}")
        return vector
    low, high = joined(values[: len(values) // 2]), joined(values[len(values) // 2 :])
    return low.picked(range(2 * low.lanes), high)


def by_lane(compute: Callable[..., Value], *arguments: Value) -> Value:
    return joined([compute(*(x.lane(lane) for x in arguments)) for lane in range(arguments[0].lanes)])
