"""Writes an operator by its row's LLVM form, and the operations that only the loop IR has."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache, partial

from autotune.codegen import complexes, division, elementary, powers
from autotune.codegen.casts import cast
from autotune.codegen.values import HALVES, PART_TYPES, Value
from autotune.frozen import replace
from autotune.language.operators import OPERATORS, REDUCERS, Cost, cost_of, expand, is_operation
from autotune.loops import ir
from autotune.loops.ir import element

Emit = Callable[..., Value]
_MODULES = {m.__name__.rpartition(".")[2]: m for m in (operator, elementary, complexes, powers, division)}
"""Those whose functions a form may name. Python's `operator` reaches the operators of `Value`."""


def apply(name: str, *arguments: Value) -> Value:
    first = arguments[0]
    if first.type in HALVES:
        # As in NumPy, each operation is done in f32, and rounded.
        result = apply(name, *(replace(cast(x, "f32"), number=x.number) for x in arguments))
        return result if result.type == "bool" else cast(result, first.type)
    if name in _WITHOUT_ROW:
        return _WITHOUT_ROW[name](*arguments)
    form = OPERATORS[name].llvm.of(element(first.type).kind)
    assert form is not None
    return _operation(form)(*arguments) if is_operation(form) else expand(form, arguments, apply, first.like)


def combine(reducer: str, total: Value, value: Value, flags: str = "contract") -> Value:
    """Only here does an addition fuse with a product, so that an elementwise result rounds as in NumPy."""
    if reducer == "sum" and total.is_float:
        return total.op(f"fadd {flags}", value)
    if reducer in ("any", "all"):
        return cast(apply(REDUCERS[reducer].operator, cast(total, "bool"), cast(value, "bool")), total.type)
    return apply(REDUCERS[reducer].operator, total, value)


def cost(expr: ir.Expr) -> Cost:
    """Of its outermost operation."""
    if not isinstance(expr, ir.Unary | ir.Binary) or ir.type_of(expr) == "index":
        return "light"
    last = expr.right if isinstance(expr, ir.Binary) else None
    constant = last.value if isinstance(last, ir.Const) else None
    return cost_of(expr.op, element(ir.type_of(expr)).kind, constant)


@cache
def _operation(form: str) -> Emit:
    match form.split("."):
        case "llvm", name:
            return lambda x, *others: x.intrinsic(name, *others)
        case "libm", name:
            return partial(_from_libm, name)
        case "test", comparison:
            return lambda x, y: x.test(comparison, y)
    module, function = form.split(".")
    return getattr(_MODULES[module], function)


def _from_libm(name: str, *arguments: Value) -> Value:
    return (complexes if arguments[0].type in PART_TYPES else elementary).from_libm(name, *arguments)


def _lowest_bit(x: Value) -> Value:
    return x.named(x.function.call(x.llvm, f"llvm.cttz.{x.suffix}", x, "i1 true"))


_WITHOUT_ROW: dict[str, Emit] = {
    "-": operator.sub,
    "negate": operator.neg,
    "select": lambda condition, then, otherwise: then.where(condition, otherwise),
    "&": operator.and_,
    "|": operator.or_,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "bit": lambda word, bit: (word >> bit & 1).test("!=", 0),
    "lowest_bit": _lowest_bit,
}
