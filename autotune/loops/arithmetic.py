"""Constructors for IR expressions, which fold constants as they go."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce

from autotune.language.operators import OPERATORS, REDUCERS
from autotune.loops.ir import (
    COMPARISONS,
    FALSE,
    TRUE,
    Binary,
    Cast,
    Const,
    Expr,
    Select,
    Unary,
    Var,
    element,
    type_of,
)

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
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "<<": operator.lshift,
    ">>": lambda left, right: left % 2**64 >> right,
    "bit": lambda left, right: left >> right & 1,
}
_RIGHT_IDENTITIES = {"+": 0, "-": 0, "*": 1, "//": 1, ">>": 0}


def expr(value: Operand, type: str = "index") -> Expr:
    """`type` is that which a plain number takes."""
    return number(value, type) if isinstance(value, int) else value


def _alike(first: Operand, second: Operand) -> tuple[Expr, Expr]:
    """A plain number takes the type of the other side."""
    if isinstance(first, int):
        first = number(first, "index" if isinstance(second, int) else type_of(second))
    return first, number(second, type_of(first)) if isinstance(second, int) else second


def number(value: complex, type: str) -> Const:
    """Whole numbers wrap into an integer type, where an infinity stands for the extreme value."""
    target = element(type)
    if target.kind == "bool":
        return TRUE if value else FALSE
    if target.kind == "complex":
        return Const(complex(value), type)
    if target.kind == "float":
        return Const(float(value.real), type)
    count = 1 << 8 * target.size
    least = -count // 2 if target.kind == "signed" else 0
    if abs(value.real) == math.inf:
        return Const(least + count - 1 if value.real > 0 else least, type)
    return Const((int(value.real) - least) % count + least, type)


def identity(reducer: str, type: str) -> Const:
    return number(REDUCERS[reducer].identity(element(type)), type)


def constant(value: Expr) -> int | None:
    return int(value.value.real) if isinstance(value, Const) and value.type == "index" else None


def evaluate(size: Expr, values: Mapping[str, int]) -> int:
    """An index expression that loads nothing, given the values of its variables by name."""
    match size:
        case Const(value):
            return int(value.real)
        case Var(name):
            return values[name]
        case Binary(op, left, right):
            fold = _FOLDS[{"and": "&", "or": "|"}.get(op, op)]
            return int(fold(evaluate(left, values), evaluate(right, values)))
        case Select(condition, then, otherwise):
            return evaluate(then if evaluate(condition, values) else otherwise, values)
    raise ValueError(f"{size} is not a size.")


def cast(value: Expr, type: str) -> Expr:
    """As NumPy's `astype`. A float that an integer type cannot hold gives some unspecified integer."""
    if type_of(value) == type:
        return value
    if isinstance(value, Const) and element(value.type).exact:
        return number(value.value, type)
    return Cast(value, type)


def apply(name: str, *arguments: Operand) -> Expr:
    """A row of `OPERATORS`, on arguments of one type."""
    if OPERATORS[name].takes_truth:
        truths = [cast(expr(argument), "bool") for argument in arguments]
        return negation(*truths) if name == "not" else (all_of if name == "and" else any_of)(*truths)
    return binary(name, *arguments) if len(arguments) == 2 else Unary(name, expr(arguments[0]))


def combined(reducer: str, *values: Expr) -> Expr:
    """The values, of one type, combined by a row of `REDUCERS`."""
    name, type = REDUCERS[reducer].operator, type_of(values[0])
    return reduce(lambda left, right: cast(apply(name, left, right), type), values)


def binary(op: str, first: Operand, second: Operand) -> Expr:
    left, right = _alike(first, second)
    a, b = constant(left), constant(right)
    if a is not None and b is not None and op in _FOLDS:
        return number(_FOLDS[op](a, b), "bool" if op in (*COMPARISONS, "bit") else "index")
    if not (isinstance(left, Const) or isinstance(right, Const)):
        return Binary(op, left, right)
    # Adding 0.0 is not idle: it turns -0.0 into 0.0.
    neutral = _RIGHT_IDENTITIES.get(op) if op == "*" or element(type_of(left)).exact else None
    if isinstance(right, Const) and right.value == neutral:
        return left
    if isinstance(left, Const) and op in ("+", "*") and left.value == neutral:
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


def divide(left: Operand, right: Operand) -> Expr:
    """Of indices, by a positive divisor. It rounds down."""
    return binary("//", left, right)


def rounded_up(count: Expr, size: int) -> Expr:
    """How many groups of this size it takes to hold `count` things."""
    return divide(add(count, size - 1), size)


def minimum(*values: Operand) -> Expr:
    return expr(reduce(lambda left, right: binary("min", left, right), values))


def maximum(left: Operand, right: Operand) -> Expr:
    return binary("max", left, right)


def less(left: Operand, right: Operand) -> Expr:
    return binary("<", left, right)


def at_most(left: Operand, right: Operand) -> Expr:
    return binary("<=", left, right)


def equal(left: Operand, right: Operand) -> Expr:
    same = left == right and element(type_of(expr(left))).exact
    return TRUE if same else binary("==", left, right)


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


def select(condition: Expr, then: Operand, otherwise: Operand = 0) -> Expr:
    """Both sides are evaluated."""
    first, second = _alike(then, otherwise)
    if isinstance(condition, Const):
        return first if condition.value else second
    return Select(condition, first, second)


def as_int(condition: Expr) -> Expr:
    return cast(condition, "index")
