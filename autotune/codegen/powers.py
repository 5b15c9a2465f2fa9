"""`**`, by repeated multiplication where the exponent allows."""

from __future__ import annotations

from autotune.codegen import complexes
from autotune.codegen.values import PART_TYPES, Value
from autotune.language.operators import is_multiplied


def rounded(base: Value, exponent: Value) -> Value:
    number, is_complex = exponent.number, base.type in PART_TYPES
    if number is None or not is_multiplied(number):
        return complexes.power(base, exponent) if is_complex else base.intrinsic("pow", exponent)
    power = _multiplied(base, abs(int(number.real)))
    if number.real >= 0:
        return power
    return complexes.divide(base.like(1), power) if is_complex else base.like(1) / power


def exact(base: Value, exponent: Value) -> Value:
    """NumPy refuses a negative exponent. Here it gives the fraction rounded towards zero."""
    if exponent.number is not None and exponent.number.real >= 0:
        return _multiplied(base, int(exponent.number.real))
    function = base.function
    starts = base.like(1), base, exponent
    cells = [function.allocate(base.llvm) for _ in starts]
    loop, done = function.labels("power", "powered")

    def keep(values: tuple[Value, ...]) -> None:
        for value, cell in zip(values, cells):
            function.do(f"store {value}, ptr {cell}")

    keep(starts)
    function.jump(loop)
    function.start(loop)
    power, square, bits = (base.derived(f"load {base.llvm}, ptr {cell}") for cell in cells)
    power, bits = (power * square).where((bits & 1).test("!=", 0), power), bits >> 1
    keep((power, square * square, bits))
    function.branch(bits.test("!=", 0).any_lane().name, loop, done)
    function.start(done)
    return power.where(exponent.test(">=", 0) | abs(base).test("==", 1), 0)


def _multiplied(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base.like(1)
    multiply = complexes.multiply if base.type in PART_TYPES else Value.__mul__
    root = _multiplied(base, exponent // 2)
    square = multiply(root, root)
    return multiply(square, base) if exponent % 2 else square
