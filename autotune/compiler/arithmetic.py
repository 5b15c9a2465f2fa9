"""Constructors for IR expressions, which fold constants as they go."""

import operator
from collections.abc import Callable
from functools import reduce

from autotune.compiler.ir import COMPARISONS, FALSE, TRUE, ZERO, Binary, Const, Expr, Select, Unary

Operand = Expr | int
_FOLDS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1, ">>": 0}


def expr(value: Operand) -> Expr:
    return Const(value) if isinstance(value, int) else value


def constant(value: Expr) -> int | None:
    return int(value.value) if isinstance(value, Const) and value.kind == "int" else None


def binary(op: str, first: Operand, second: Operand) -> Expr:
    left, right = expr(first), expr(second)
    a, b = constant(left), constant(right)
    if a is not None and b is not None and op in _FOLDS:
        return Const(int(_FOLDS[op](a, b)), "bool" if op in COMPARISONS else "int")
    if isinstance(right, Const) and right.value == _RIGHT_IDENTITIES.get(op):
        return left
    if isinstance(left, Const) and op in ("+", "*") and left.value == _RIGHT_IDENTITIES[op]:
        return right
    if op == "*" and 0 in (a, b):
        return Const(0)
    if op == "+" and b is not None and b < 0:
        return Binary("-", left, Const(-b))
    return Binary(op, left, right)


def add(*terms: Operand) -> Expr:
    return expr(reduce(lambda left, right: binary("+", left, right), terms))


def subtract(left: Operand, right: Operand) -> Expr:
    return binary("-", left, right)


def multiply(left: Operand, right: Operand) -> Expr:
    return binary("*", left, right)


def divide(left: Operand, right: int) -> Expr:
    return binary("//", left, right)


def minimum(*values: Operand) -> Expr:
    return expr(reduce(lambda left, right: binary("min", left, right), values))


def maximum(left: Operand, right: Operand) -> Expr:
    return binary("max", left, right)


def less(left: Operand, right: Operand) -> Expr:
    return binary("<", left, right)


def at_most(left: Operand, right: Operand) -> Expr:
    return binary("<=", left, right)


def equal(left: Operand, right: Operand) -> Expr:
    return TRUE if left == right else binary("==", left, right)


def negation(condition: Expr) -> Expr:
    return FALSE if condition == TRUE else TRUE if condition == FALSE else Unary("not", condition)


def all_of(*conditions: Expr) -> Expr:
    return _chain("and", conditions, TRUE, FALSE)


def any_of(*conditions: Expr) -> Expr:
    return _chain("or", conditions, FALSE, TRUE)


def _chain(op: str, conditions: tuple[Expr, ...], neutral: Expr, deciding: Expr) -> Expr:
    if deciding in conditions:
        return deciding
    kept = [condition for condition in dict.fromkeys(conditions) if condition != neutral]
    return reduce(lambda left, right: Binary(op, left, right), kept) if kept else neutral


def select(condition: Expr, then: Operand, otherwise: Operand = ZERO) -> Expr:
    if isinstance(condition, Const):
        return expr(then if condition.value else otherwise)
    return Select(condition, expr(then), expr(otherwise))


def as_int(condition: Expr) -> Expr:
    return Const(condition.value) if isinstance(condition, Const) else Unary("as_int", condition)
