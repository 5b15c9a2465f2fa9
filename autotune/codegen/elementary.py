"""Functions of f32 and f64.

Exponentials, logarithms, tanh and sigmoid are inline code without branches, so that they vectorise. Each is
within a few units in the last place everywhere, subnormal arguments and results included.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from fractions import Fraction

from autotune.codegen.values import Value, by_lane
from autotune.frozen import frozen

_LN2 = Fraction("0.693147180559945309417232121458176568")


@frozen
class _Format:
    integer: str
    """The type that has as many bits."""
    fraction_bits: int
    bias: int
    exp_degree: int
    """Where the Taylor series falls below the rounding error, for arguments up to ln(2) / 2."""
    log_terms: int

    @property
    def ln2(self) -> tuple[float, float]:
        """In two parts. The first is short enough that its product with any exponent is exact."""
        scale = 2 ** (self.fraction_bits - self.bias.bit_length() - 1)
        high = Fraction(round(_LN2 * scale), scale)
        return float(high), float(_LN2 - high)


_FORMATS = {"f64": _Format("i64", 52, 1023, 13, 10), "f32": _Format("i32", 23, 127, 7, 4)}


def exp(x: Value) -> Value:
    return _exp(x)[0]


def expm1(x: Value) -> Value:
    whole, excess, power = _exp(x)
    return x.where(x.test("==", 0), excess.where(power.test("==", 0), whole - 1))


def _exp(x: Value) -> tuple[Value, Value, Value]:
    """With the parts that `_reduced_exp` gives."""
    format = _FORMATS[x.type]
    # Past these the result is 0 or infinite anyway.
    lowest, highest = -(format.bias + format.fraction_bits + 2) * math.log(2), (format.bias + 2) * math.log(2)
    excess, power = _reduced_exp(_at_most(x.like(lowest).where(x.test("<", lowest), x), highest))
    # Two factors, since one power of two cannot reach the subnormals.
    both = power + 2 * format.bias
    half = both >> 1
    first, second = (_with_exponent(biased, x.type) for biased in (half, both - half))
    return excess.fma(first, first) * second, excess, power


def tanh(x: Value) -> Value:
    format = _FORMATS[x.type]
    # Past this the result rounds to 1.
    size = _at_most(abs(x), (format.fraction_bits + 4) * math.log(2) / 2)
    excess, power = _reduced_exp(size + size)
    scale = _with_exponent(power + format.bias, x.type)
    # exp(2x) - 1, without the cancellation of a subtraction.
    grown = excess.fma(scale, scale - 1)
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sigmoid(x: Value) -> Value:
    small = exp(-abs(x))
    return small.where(x.test("<", 0), 1) / (small + 1)


def log(x: Value) -> Value:
    power, f, s, tail = _reduced_log(x)
    high, low = _FORMATS[x.type].ln2
    return _within_domain(x, power.fma(high, f + s.fma(tail - f, power * low)))


def log2(x: Value) -> Value:
    """Exact for a power of two."""
    power, f, s, tail = _reduced_log(x)
    return _within_domain(x, s.fma(tail - f, f).fma(1 / math.log(2), power))


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected for what the rounding lost."""
    total = x + 1
    rough = log(total)
    corrected = (rough + (x - (total - 1)) / total).where(abs(rough).test("<", math.inf), rough)
    return x.where(total.test("==", 1), corrected)


def _reduced_log(x: Value) -> tuple[Value, Value, Value, Value]:
    """`power`, `f`, `s` and `tail`, such that log(x) = power * log(2) + f - s * (f - tail)."""
    format = _FORMATS[x.type]
    subnormal = x.test("<", 2.0 ** (1 - format.bias))
    normal = (x * 2.0**format.fraction_bits).where(subnormal, x)
    # Splits it into a power of two and a factor between sqrt(1/2) and sqrt(2).
    root = _bits(x.like(math.sqrt(0.5)))
    shifted = _bits(normal) + (_bits(x.like(1)) - root)
    factor = ((shifted & (2**format.fraction_bits - 1)) + root).converted("bitcast", x.type)
    biased = shifted >> format.fraction_bits
    biased = biased if biased.type == "i32" else biased.converted("trunc", "i32")
    offset = x.like(format.bias + format.fraction_bits).where(subnormal, format.bias)
    power = biased.converted("sitofp", x.type) - offset
    # log(1 + f) = 2 atanh(s) = f - s (f - tail), where the leading f carries no rounding error.
    f = factor - 1
    s = f / (f + 2)
    square = s * s
    tail = square * _polynomial(square, [2 / (2 * n + 3) for n in range(format.log_terms)])
    return power, f, s, tail


def _within_domain(x: Value, logarithm: Value) -> Value:
    special = x.like(-math.inf).where(x.test("==", 0), x.like(math.nan).where(x.test("<", 0), x))
    return logarithm.where(x.test(">", 0) & x.test("<", math.inf), special)


def minimum(x: Value, y: Value) -> Value:
    return _extreme("minimum", x, y)


def maximum(x: Value, y: Value) -> Value:
    return _extreme("maximum", x, y)


def from_libm(name: str, *arguments: Value) -> Value:
    """A call in each lane. `name` is that of the function for `double`."""
    if arguments[0].type == "f32":
        name = "_hypotf" if (name, sys.platform) == ("hypot", "win32") else f"{name}f"
    return by_lane(lambda x, *others: x.named(x.function.call(x.llvm, name, x, *others)), *arguments)


def _extreme(intrinsic: str, x: Value, y: Value) -> Value:
    """It gives NaN if either is. As in NumPy, 0.0 and -0.0 count as equal, which saves instructions."""
    return x.named(x.function.call(x.llvm, f"llvm.{intrinsic}.{x.suffix}", y, x, flags="nsz "))


def _reduced_exp(x: Value) -> tuple[Value, Value]:
    """A float `excess` and an integer `power`, such that exp(x) = (1 + excess) * 2 ** power."""
    format = _FORMATS[x.type]
    # Adding this rounds to a whole number, which is then in the low bits.
    rounder = x.like(1.5 * 2**format.fraction_bits)
    shifted = x.fma(1 / math.log(2), rounder)
    power, (high, low) = shifted - rounder, format.ln2
    rest = power.fma(-low, power.fma(-high, x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(2, format.exp_degree + 1)])
    return (rest * rest).fma(series, rest), _bits(shifted) - _bits(rounder)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest first. The even and the odd powers are summed apart, which halves the chain of dependences."""
    square = x * x

    def in_square(every_other: Sequence[float]) -> Value:
        total = x.like(every_other[-1])
        for coefficient in reversed(every_other[:-1]):
            total = total.fma(square, coefficient)
        return total

    return in_square(coefficients[1::2]).fma(x, in_square(coefficients[::2]))


def _at_most(x: Value, limit: float) -> Value:
    """NaN passes."""
    return x.like(limit).where(x.test(">", limit), x)


def _bits(x: Value) -> Value:
    return x.converted("bitcast", _FORMATS[x.type].integer)


def _with_exponent(biased: Value, type: str) -> Value:
    return (biased << _FORMATS[type].fraction_bits).converted("bitcast", type)
