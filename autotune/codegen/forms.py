"""The LLVM form of each row of `OPERATORS`, and of the operations that only indices have."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from autotune.codegen import complexes, elementary
from autotune.codegen.casts import cast
from autotune.codegen.values import HALVES, Value
from autotune.language.operators import REDUCERS
from autotune.loops import ir
from autotune.loops.ir import COMPARISONS, element

Emit = Callable[..., Value]
# Each multiplication rounds, so beyond this exponent libm is the more accurate.
_LARGEST_MULTIPLIED = 32


@dataclass(frozen=True)
class Form:
    """The code for each kind of type. `float` also serves the kinds that have none of their own."""

    float: Emit
    complex: Emit | None = None
    signed: Emit | None = None
    unsigned: Emit | None = None
    bool: Emit | None = None
    cost: str = "light"
    """For floats: "light", "heavy" for dozens of vector instructions, or "scalar" for a call in each lane."""


def apply(name: str, *arguments: Value) -> Value:
    form, type = FORMS[name], arguments[0].type
    if type in HALVES:
        # As in NumPy, each operation is done in f32, and rounded.
        result = apply(name, *(replace(cast(x, "f32"), number=x.number) for x in arguments))
        return result if result.type == "bool" else cast(result, type)
    emit: Emit = getattr(form, element(type).kind) or form.float
    return emit(*arguments)


def combine(reducer: str, total: Value, value: Value, flags: str = "contract") -> Value:
    """Only here does an addition fuse with a product, so that an elementwise result rounds as in NumPy."""
    if reducer == "sum" and total.is_float:
        return total.op(f"fadd {flags}", value)
    if reducer in ("any", "all"):
        return cast(apply(REDUCERS[reducer].operator, cast(total, "bool"), cast(value, "bool")), total.type)
    return apply(REDUCERS[reducer].operator, total, value)


def cost(expr: ir.Expr) -> str:
    """Of its outermost operation, in the terms of `Form.cost`."""
    if not isinstance(expr, ir.Unary | ir.Binary) or expr.op not in FORMS:
        return "light"
    if isinstance(expr, ir.Binary) and isinstance(expr.right, ir.Const) and _is_multiplied(expr.right.value):
        return "light"
    usual = FORMS[expr.op].cost
    return "scalar" if usual == "heavy" and element(ir.type_of(expr)).kind == "complex" else usual


def _same(x: Value) -> Value:
    return x


def _intrinsic(name: str) -> Emit:
    return lambda x, *others: x.intrinsic(name, *others)


def _libm(name: str) -> Emit:
    return partial(complexes.from_libm, name)


def _comparison(name: str) -> Form:
    def of_complex(x: Value, y: Value) -> Value:
        return complexes.equal(x, y) if name == "==" else ~complexes.equal(x, y)

    return Form(lambda x, y: x.test(name, y), of_complex)


def _extreme(intrinsic: str, x: Value, y: Value) -> Value:
    """It gives NaN if either is. As in NumPy, 0.0 and -0.0 count as equal, which saves instructions."""
    return x.named(x.function.call(x.llvm, f"llvm.{intrinsic}.{x.suffix}", y, x, flags="nsz "))


def _complex_sigmoid(z: Value) -> Value:
    return complexes.divide(z.like(1), complexes.from_libm("cexp", -z) + 1)


def _rounded_power(general: Emit, base: Value, exponent: Value) -> Value:
    number = exponent.number
    if number is None or not _is_multiplied(number):
        return general(base, exponent)
    power = _multiplied(base, abs(int(number.real)))
    return apply("/", base.like(1), power) if number.real < 0 else power


def _is_multiplied(exponent: complex) -> bool:
    return abs(exponent) <= _LARGEST_MULTIPLIED and exponent == int(exponent.real)


def _multiplied(base: Value, exponent: int) -> Value:
    if exponent < 2:
        return base if exponent else base.like(1)
    root = _multiplied(base, exponent // 2)
    square = apply("*", root, root)
    return apply("*", square, base) if exponent % 2 else square


def _integer_power(base: Value, exponent: Value) -> Value:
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
    function.branch(any_lane(bits.test("!=", 0)).name, loop, done)
    function.start(done)
    return power.where(exponent.test(">=", 0) | abs(base).test("==", 1), 0)


def any_lane(flags: Value) -> Value:
    if flags.lanes == 1:
        return flags
    return flags.named(flags.function.call("i1", f"llvm.vector.reduce.or.{flags.suffix}", flags), lanes=1)


def _quotient(x: Value, divisor: Value) -> Value:
    if (shift := _shift(divisor)) is not None:
        return x.op("ashr", shift)
    # LLVM rounds towards zero. For a negative x, the floor is ~(~x / divisor).
    sign = x.op("ashr", 63)
    return x.op("xor", sign).op("udiv", divisor).op("xor", sign)


def _remainder(x: Value, divisor: Value) -> Value:
    shift = _shift(divisor)
    return x - _quotient(x, divisor) * divisor if shift is None else x & (2**shift - 1)


def _shift(divisor: Value) -> int | None:
    size = 0 if divisor.number is None else int(divisor.number.real)
    return size.bit_length() - 1 if size.bit_count() == 1 else None


def _lowest_bit(x: Value) -> Value:
    return x.named(x.function.call(x.llvm, f"llvm.cttz.{x.suffix}", x, "i1 true"))


FORMS = {
    "+": Form(operator.add, bool=operator.or_),
    "-": Form(operator.sub),
    "*": Form(operator.mul, complexes.multiply, bool=operator.and_),
    "/": Form(operator.truediv, complexes.divide),
    "**": Form(
        partial(_rounded_power, _intrinsic("pow")),
        partial(_rounded_power, complexes.power),
        _integer_power,
        _integer_power,
        cost="scalar",
    ),
    "exp": Form(elementary.exp, _libm("cexp"), cost="heavy"),
    "log": Form(elementary.log, _libm("clog"), cost="heavy"),
    "sqrt": Form(_intrinsic("sqrt"), _libm("csqrt")),
    "abs": Form(abs, complexes.magnitude, unsigned=_same, bool=_same),
    "tanh": Form(elementary.tanh, _libm("ctanh"), cost="heavy"),
    "sigmoid": Form(elementary.sigmoid, _complex_sigmoid, cost="heavy"),
    "relu": Form(lambda x: apply("max", x, x.like(0))),
    "sin": Form(_intrinsic("sin"), _libm("csin"), cost="scalar"),
    "cos": Form(_intrinsic("cos"), _libm("ccos"), cost="scalar"),
    "conj": Form(_same, complexes.conjugate),
    "real": Form(_same, lambda z: complexes.of_real(complexes.split(z)[0])),
    "imag": Form(lambda x: x.like(0), lambda z: complexes.of_real(complexes.split(z)[1])),
    "min": Form(partial(_extreme, "minimum"), None, _intrinsic("smin"), _intrinsic("umin"), operator.and_),
    "max": Form(partial(_extreme, "maximum"), None, _intrinsic("smax"), _intrinsic("umax"), operator.or_),
    **{name: _comparison(name) for name in COMPARISONS},
    "and": Form(operator.and_),
    "or": Form(operator.or_),
    "not": Form(operator.invert),
    "//": Form(_quotient),
    "%": Form(_remainder),
    "&": Form(operator.and_),
    "|": Form(operator.or_),
    "<<": Form(operator.lshift),
    ">>": Form(operator.rshift),
    "bit": Form(lambda word, bit: (word >> bit & 1).test("!=", 0)),
    "lowest_bit": Form(_lowest_bit),
}
