"""Reads the names of element types, and checks that an expression has a meaning in its type."""

from __future__ import annotations

import math

import numpy as np

from autotune.errors import KernelError, suggestion
from autotune.language.expression import (
    MINUS_ONE,
    Call,
    Expression,
    Number,
    Product,
    Reduction,
    compared_indices,
    multiply,
    negate,
    rewritten,
)
from autotune.language.operators import OPERATORS, REDUCERS, Operator
from autotune.language.types import TYPES, ElementType

_SPELLINGS = {
    **TYPES,
    **{type.numpy_name: type for type in TYPES.values()},
    "float": TYPES["f64"],
    "complex": TYPES["c128"],
    "int": TYPES["i64"],
}
_ARITHMETIC = [name for name, type in TYPES.items() if type.computes]


def element_type(spelling: object, what: str = "type") -> ElementType:
    """From its name, here or in NumPy, or from a dtype or a Python type."""
    name = str(getattr(spelling, "__name__", spelling)).strip().lower().removeprefix("torch.")
    if name not in _SPELLINGS:
        known = _ARITHMETIC if what == "dtype" else TYPES
        raise KernelError(f'Unknown {what} "{spelling}". {suggestion(name, known)}')
    return _SPELLINGS[name]


def arithmetic_type(spelling: object) -> ElementType:
    type = element_type(spelling, "dtype")
    if not type.computes:
        wider = "f32" if type.kind == "float" else "i32"
        raise KernelError(
            f'Unknown dtype "{spelling}": {type} exists only in memory. '
            f'Compute in "{wider}", and give "{type}" to the tensors in [types].'
        )
    return type


def typed(expression: Expression, type: ElementType) -> Expression:
    """The expression as it is computed in this type. Raises if it uses what the type does not have."""
    if type.exact:
        expression = rewritten(expression, _with_exact_numbers)
    _check(expression, type)
    return expression


def _with_exact_numbers(node: Expression) -> Expression:
    match node:
        case Number(float(value)) if value.is_integer():
            return Number(int(value))
        case Product((sign, Number(int(value)) as number, *rest)) if sign == MINUS_ONE and value > 0:
            # The least integer has no opposite.
            return multiply([negate(number), *rest])
    return node


def _check(node: Expression, type: ElementType) -> None:
    if compared_indices(node):
        return
    match node:
        case Number():
            _check_number(node, type)
        case Call(operator, arguments):
            _check_operator(OPERATORS[operator], operator, type)
            exponent = arguments[-1]
            if operator == "**" and type.exact and isinstance(exponent, Number) and exponent.value.real < 0:
                raise KernelError(f"{node} has a negative exponent, which has no meaning in {type}.")
        case Reduction(reducer):
            _check_operator(OPERATORS[REDUCERS[reducer].operator], reducer, type)
    for child in node.children:
        _check(child, type)


def _check_operator(operator: Operator, written: str, type: ElementType) -> None:
    if type.kind not in operator.kinds:
        fitting = ", ".join(name for name in _ARITHMETIC if TYPES[name].kind in operator.kinds)
        raise KernelError(f'"{written}" is not defined for the dtype {type}. Use one of {fitting}.')


def _check_number(number: Number, type: ElementType) -> None:
    value = number.value
    if isinstance(value, complex):
        if type.kind != "complex":
            raise KernelError(f'{number} is complex, but the dtype is {type}. Use "c128" or "c64".')
    elif type.kind == "bool":
        if value < 0:
            raise KernelError('"-" is not defined for the dtype bool. Write a and not b, or a != b.')
        if value not in (0, 1):
            raise KernelError(f"{number} is no value of the dtype bool, which has only 0 and 1.")
    elif type.exact:
        span = np.iinfo(type.numpy)
        if math.isinf(value) or value % 1 or not span.min <= value <= span.max:
            raise KernelError(
                f"{number} is no value of the dtype {type}, "
                f"which has the whole numbers from {span.min} to {span.max}."
            )
