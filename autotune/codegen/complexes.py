"""Complex arithmetic. A vector keeps memory's layout, so that loads, stores and sums need no shuffle."""

from __future__ import annotations

import sys

from autotune.codegen import elementary
from autotune.codegen.values import PART_TYPES, Value, by_lane, constants
from autotune.frozen import replace

_COMPLEX_TYPES = {part: type for type, part in PART_TYPES.items()}


def split(z: Value) -> tuple[Value, Value]:
    """The real parts and the imaginary parts."""
    return z.parts.picked(range(0, 2 * z.lanes, 2)), z.parts.picked(range(1, 2 * z.lanes, 2))


def of_parts(real: Value, imaginary: Value) -> Value:
    mixed = real.picked([lane + half for lane in range(real.lanes) for half in (0, real.lanes)], imaginary)
    return real.named(mixed.name, _COMPLEX_TYPES[real.type])


def of_real(real: Value) -> Value:
    return replace(of_parts(real, real.like(0)), real=real)


def real_part(z: Value) -> Value:
    return of_real(split(z)[0])


def imaginary_part(z: Value) -> Value:
    return of_real(split(z)[1])


def conjugate(z: Value) -> Value:
    return z if z.real else z.named(_alternating(z.parts, -z.parts).name)


def multiply(x: Value, y: Value) -> Value:
    x, y = _simpler_first(x, y)
    straight = _doubled(x, 0) * y.parts
    if _is_real(x):
        return y.named(straight.name)
    crossed = _doubled(x, 1) * _swapped(y)
    # x86 has one instruction for this pattern.
    return y.named(
        _alternating(straight.op("fsub contract", crossed), straight.op("fadd contract", crossed)).name
    )


def multiply_add(x: Value, y: Value, total: Value) -> Value:
    """Two fused operations. The second waits for the first, so it pays only beside other totals."""
    x, y = _simpler_first(x, y)
    result = _doubled(x, 0).fma(y.parts, total.parts)
    if not _is_real(x):
        signs = constants(x.function, [-1, 1] * x.lanes, result.type)
        result = (_doubled(x, 1) * signs).fma(_swapped(y), result)
    return total.named(result.name)


def divide(x: Value, y: Value) -> Value:
    """Smith's method, as in NumPy, which squares nothing and so does not overflow early."""
    (a, b), (c, d) = split(x), split(y)
    wide = abs(c).test(">=", abs(d))
    larger, smaller = c.where(wide, d), d.where(wide, c)
    ratio = smaller / larger
    scale = ratio.like(1) / (larger + smaller * ratio)
    real = (a.where(wide, b) + b.where(wide, a) * ratio) * scale
    imaginary = (b - a * ratio).where(wide, b * ratio - a) * scale
    zero = c.test("==", 0) & d.test("==", 0)
    return of_parts((a / 0).where(zero, real), (b / 0).where(zero, imaginary))


def equal(x: Value, y: Value) -> Value:
    (a, b), (c, d) = split(x), split(y)
    return a.test("==", c) & b.test("==", d)


def magnitude(z: Value) -> Value:
    return of_real(elementary.from_libm("hypot", *split(z)))


def power(base: Value, exponent: Value) -> Value:
    """With NumPy's answers for a base or an exponent of zero."""
    zero = base.like(0)
    of_zero = zero.where(split(exponent)[0].test(">", 0), base.like(complex("nan+nanj")))
    general = of_zero.where(equal(base, zero), from_libm("cpow", base, exponent))
    return base.like(1).where(equal(exponent, zero), general)


def sigmoid(z: Value) -> Value:
    """Its exponential never overflows."""
    is_left = split(z)[0].test("<", 0)
    small = from_libm("cexp", z.where(is_left, -z))
    return divide(small.where(is_left, z.like(1)), small + z.like(1))


def from_libm(name: str, *arguments: Value) -> Value:
    """Always the `double` function, since only that has one calling convention on x86-64 and AArch64."""

    def call(*scalars: Value) -> Value:
        parts = [
            part for z in scalars for part in split(z if z.type == "c128" else z.converted("fpext", "c128"))
        ]
        function, pair = parts[0].function, "{double, double}"
        if sys.platform == "win32":
            # Windows passes a complex result and each argument by address, in that order.
            places = [function.allocate(pair) for _ in range(len(scalars) + 1)]
            for n, part in enumerate(parts):
                place = function.value(f"getelementptr double, ptr {places[1 + n // 2]}, i64 {n % 2}")
                function.do(f"store {part}, ptr {place}")
            function.call("void", name, *(f"ptr {place}" for place in places))
            result = function.value(f"load {pair}, ptr {places[0]}")
        else:
            result = function.call(pair, name, *parts)
        wide = of_parts(*(parts[0].derived(f"extractvalue {pair} {result}, {n}") for n in (0, 1)))
        return wide if scalars[0].type == "c128" else wide.converted("fptrunc", "c64")

    return by_lane(call, *arguments)


def _is_real(z: Value) -> bool:
    return z.real is not None or (z.number is not None and z.number.imag == 0)


def _simpler_first(x: Value, y: Value) -> tuple[Value, Value]:
    return (y, x) if (_is_real(y), bool(y.scalar)) > (_is_real(x), bool(x.scalar)) else (x, y)


def _doubled(z: Value, half: int) -> Value:
    """Each number's real (0) or imaginary (1) part, in both of its places."""
    if z.real and not half:
        return z.real.picked([place // 2 for place in range(2 * z.lanes)])
    if z.scalar:
        return z.scalar.parts.lane(half).broadcast(2 * z.lanes)
    return z.parts.picked([place // 2 * 2 + half for place in range(2 * z.lanes)])


def _swapped(z: Value) -> Value:
    return z.parts.picked([place ^ 1 for place in range(2 * z.lanes)])


def _alternating(even: Value, odd: Value) -> Value:
    return even.picked([place + even.lanes * (place % 2) for place in range(even.lanes)], odd)
