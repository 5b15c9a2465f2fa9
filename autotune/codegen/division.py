"""`//` and `%`, which round the quotient down, as NumPy's do."""

from __future__ import annotations

from autotune.codegen.values import Value


def quotient(x: Value, divisor: Value) -> Value:
    if x.type == "index":
        return _index_quotient(x, divisor)
    return (_of_floats if x.is_float else _of_integers)(x, divisor)[0]


def remainder(x: Value, divisor: Value) -> Value:
    if x.type == "index":
        shift = _shift(divisor)
        return x - _index_quotient(x, divisor) * divisor if shift is None else x & (2**shift - 1)
    return (_of_floats if x.is_float else _of_integers)(x, divisor)[1]


def _index_quotient(x: Value, divisor: Value) -> Value:
    """An index is only ever divided by a positive number."""
    if (shift := _shift(divisor)) is not None:
        return x.op("ashr", shift)
    # LLVM rounds towards zero. For a negative x, the floor is ~(~x / divisor).
    sign = x.op("ashr", 63)
    return x.op("xor", sign).op("udiv", divisor).op("xor", sign)


def _shift(divisor: Value) -> int | None:
    size = 0 if divisor.number is None else int(divisor.number.real)
    return size.bit_length() - 1 if size.bit_count() == 1 else None


def _of_integers(x: Value, divisor: Value) -> tuple[Value, Value]:
    """Both are 0 for a divisor of 0. The processor would trap on that, and on the least integer over -1."""
    is_zero = divisor.test("==", 0)
    if x.type.startswith("u"):
        safe = x.like(1).where(is_zero, divisor)
        return x.like(0).where(is_zero, x.op("udiv", safe)), x.op("urem", safe)
    negates = divisor.test("==", -1)
    safe = x.like(1).where(is_zero | negates, divisor)
    whole, rest = _rounded_down(x.op("sdiv", safe), x.op("srem", safe), safe)
    return x.like(0).where(is_zero, (-x).where(negates, whole)), rest


def _of_floats(x: Value, divisor: Value) -> tuple[Value, Value]:
    """The remainder is exact, and the quotient follows from it."""
    truncated = x.op("frem", divisor)
    nearly, rest = _rounded_down((x - truncated) / divisor, truncated, divisor)
    whole, plain = nearly.intrinsic("floor"), x / divisor
    whole = (whole + 1).where((nearly - whole).test(">", 0.5), whole)
    whole = whole.where(nearly.test("!=", 0), x.like(0).intrinsic("copysign", plain))
    rest = rest.where(truncated.test("!=", 0), x.like(0).intrinsic("copysign", divisor))
    return plain.where(divisor.test("==", 0), whole), rest


def _rounded_down(whole: Value, rest: Value, divisor: Value) -> tuple[Value, Value]:
    """From a quotient that was rounded towards zero, and its remainder."""
    overshot = rest.test("!=", 0) & rest.test("<", 0).op("xor", divisor.test("<", 0))
    return (whole - 1).where(overshot, whole), (rest + divisor).where(overshot, rest)
