"""Reads the names of element types, and checks that an expression has a meaning in its type."""

from __future__ import annotations

import numpy as np

from autotune.errors import KernelError, suggestion
from autotune.language.conversions import conversion_type, ranked_in, typed_nodes
from autotune.language.expression import (
    MINUS_ONE,
    Call,
    Expression,
    Number,
    Product,
    Reduction,
    Sum,
    Top,
    compared_indices,
    multiply,
    negate,
)
from autotune.language.operators import OPERATORS, REDUCERS, Operator, gives_index
from autotune.language.statement import Assignment
from autotune.language.types import TYPES, ElementType

_SPELLINGS = {
    **TYPES,
    **{type.numpy_name: type for type in TYPES.values()},
    "float": TYPES["f64"],
    "complex": TYPES["c128"],
    "int": TYPES["i64"],
}


def element_type(spelling: object, what: str = "type") -> ElementType:
    """From its name, here or in NumPy, or from a dtype or a Python type."""
    name = str(getattr(spelling, "__name__", spelling)).strip().lower().removeprefix("torch.")
    if name not in _SPELLINGS:
        raise KernelError(f'Unknown {what} "{spelling}". {suggestion(name, TYPES)}')
    return _SPELLINGS[name]


def typed(statement: Assignment, type: ElementType) -> Assignment:
    """The statement as it is computed in this type. Raises if it uses what a type does not have."""
    right = _with_numbers_of(type, statement.right)
    _check(right, type)
    summing = [type] if statement.summed_loops or statement.sums_what_meets else []
    summing += [own for node, own in typed_nodes(right, type) if accumulates(node)]
    if half := next((own for own in summing if own.is_half), None):
        raise KernelError(
            f"A sum or a product over a loop would lose most of its terms in {half}. "
            f'Compute in "{half.for_sums}", and give "{half}" to the tensors in [types].'
        )
    return Assignment(statement.output, right, statement.adds)


def accumulates(node: Expression) -> bool:
    return isinstance(node, Reduction) and node.reducer in ("sum", "prod")


def has_number(type: ElementType, value: complex) -> bool:
    """Whether an exact type has this value."""
    least, greatest = _span(type)
    return not isinstance(value, complex) and least <= value <= greatest and value % 1 == 0


def _span(type: ElementType) -> tuple[int, int]:
    return (0, 1) if type.kind == "bool" else (np.iinfo(type.numpy).min, np.iinfo(type.numpy).max)


def _with_numbers_of(type: ElementType, node: Expression) -> Expression:
    inner = conversion_type(node) or type
    node = node.with_children([_with_numbers_of(inner, child) for child in node.children])
    match node:
        case Number(int(value)) if not type.exact:
            return Number(float(value))
        case Number(float(value)) if type.exact and has_number(TYPES["i64"], value):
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
        case Top(_, value):
            _check_operator(OPERATORS[">"], "top", ranked_in(value, type))
        case Reduction(reducer, _, body) if gives_index(node):
            _check_operator(OPERATORS[">"], reducer, ranked_in(body, type))
        case Reduction(reducer):
            _check_operator(OPERATORS[REDUCERS[reducer].operator], reducer, type)
    for child in node.children:
        # A difference is held as a sum with a negative term or factor, which an unsigned type can wrap.
        subtracts = isinstance(node, Sum | Product) and isinstance(child, Number) and child.value.real < 0
        _check(
            negate(child) if subtracts and type.kind == "unsigned" else child, conversion_type(node) or type
        )


def _check_operator(operator: Operator, written: str, type: ElementType) -> None:
    if type.kind not in operator.kinds:
        fitting = ", ".join(
            name for name, own in TYPES.items() if not own.is_narrow and own.kind in operator.kinds
        )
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
    elif type.exact and not has_number(type, value):
        least, greatest = _span(type)
        raise KernelError(
            f"{number} is no value of the dtype {type}, which has the whole numbers from {least} to "
            f"{greatest}. Compute in a type that has it."
        )
