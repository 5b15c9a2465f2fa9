"""The operators and reductions, one row each, with the laws from which sparsity follows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.language.expression import Call, Expression, Reduction
from autotune.language.types import TYPES, ElementType

ALL = ("float", "complex", "signed", "unsigned", "bool")
NUMBERS = ("float", "complex", "signed", "unsigned")
ORDERED = ("float", "signed", "unsigned", "bool")
ROUNDED = ("float", "complex")


@dataclass(frozen=True)
class Operator:
    name: str
    numpy: Callable[..., Any]
    derivatives: tuple[str, ...]
    """By each argument in turn, as expressions of the arguments `a` and `b`."""
    kinds: tuple[str, ...] = ALL
    """The kinds of element type that it is defined for."""
    needs: tuple[int, ...] = ()
    """The arguments whose absence makes the result absent, whatever the others are."""
    gives_truth: bool = False
    takes_truth: bool = False
    gives_real: bool = False

    @property
    def arity(self) -> int:
        return len(self.derivatives)

    def keeps_zero(self, arguments: tuple[complex, ...]) -> bool:
        """Whether it gives zero here. The caller passes 0 for each argument that is absent."""
        with np.errstate(all="ignore"):
            return bool(self.numpy(*(np.asarray(argument) + 0.0 for argument in arguments)) == 0)


def _comparison(name: str, numpy: Callable[..., Any], kinds: tuple[str, ...] = ORDERED) -> Operator:
    return Operator(name, numpy, ("0", "0"), kinds, gives_truth=True)


def _conversion(type: ElementType) -> Operator:
    def converted(a: Any) -> Any:
        a = np.asarray(a if type.kind in ("complex", "bool") else np.real(a))
        # NumPy wraps only integers.
        return (a.astype(np.int64) if type.level == 1 and a.dtype.kind == "f" else a).astype(type.numpy)

    return Operator(type.name, converted, ("0" if type.exact else "1",))


OPERATORS = {
    operator.name: operator
    for operator in (
        Operator("+", np.add, ("1", "1")),
        Operator("*", np.multiply, ("b", "a"), needs=(0, 1)),
        Operator("/", np.divide, ("1 / b", "-a / b / b"), ROUNDED, needs=(0,)),
        Operator("**", np.power, ("b * a ** (b - 1) if b != 0", "a ** b * log(a) if a != 0"), NUMBERS),
        Operator("exp", np.exp, ("exp(a)",), ROUNDED),
        Operator("log", np.log, ("1 / a",), ROUNDED),
        Operator("sqrt", np.sqrt, ("0.5 / sqrt(a)",), ROUNDED),
        Operator("abs", np.abs, ("a / abs(a) if a != 0",), gives_real=True),
        Operator("tanh", np.tanh, ("1 - tanh(a) ** 2",), ROUNDED),
        Operator("sigmoid", lambda a: 1 / (1 + 1 / np.exp(a)), ("sigmoid(a) * sigmoid(-a)",), ROUNDED),
        Operator("relu", lambda a: np.maximum(a, np.zeros_like(a)), ("1 if a > 0",), ORDERED),
        Operator("sin", np.sin, ("cos(a)",), ROUNDED),
        Operator("cos", np.cos, ("-sin(a)",), ROUNDED),
        Operator("conj", np.conj, ("1",)),
        Operator("real", np.real, ("1",), gives_real=True),
        Operator("imag", np.imag, ("0",), gives_real=True),
        Operator(
            "min", np.minimum, ("1 - 0.5 * (a == b) if a <= b", "1 - 0.5 * (a == b) if b <= a"), ORDERED
        ),
        Operator(
            "max", np.maximum, ("1 - 0.5 * (a == b) if a >= b", "1 - 0.5 * (a == b) if b >= a"), ORDERED
        ),
        _comparison("<", np.less),
        _comparison("<=", np.less_equal),
        _comparison(">", np.greater),
        _comparison(">=", np.greater_equal),
        _comparison("==", np.equal, ALL),
        _comparison("!=", np.not_equal, ALL),
        Operator("and", np.logical_and, ("0", "0"), needs=(0, 1), gives_truth=True, takes_truth=True),
        Operator("or", np.logical_or, ("0", "0"), gives_truth=True, takes_truth=True),
        Operator("not", np.logical_not, ("0",), gives_truth=True, takes_truth=True),
        *map(_conversion, TYPES.values()),
    )
}


@dataclass(frozen=True)
class Reducer:
    name: str
    operator: str
    """The row of `OPERATORS` that combines two values."""
    start: float
    """The identity, where an infinity stands for the type's extreme value."""

    @property
    def skips_absent(self) -> bool:
        """Whether zero is the identity. Such a reduction over nothing but absent values is itself absent."""
        return self.start == 0

    def identity(self, type: ElementType) -> int | float:
        if not type.exact:
            return self.start
        if not math.isinf(self.start):
            return int(self.start)
        if type.kind == "bool":
            return int(self.start > 0)
        limits = np.iinfo(type.numpy)
        return int(limits.max if self.start > 0 else limits.min)


REDUCERS = {
    reducer.name: reducer
    for reducer in (
        Reducer("sum", "+", 0.0),
        Reducer("prod", "*", 1.0),
        Reducer("min", "min", math.inf),
        Reducer("max", "max", -math.inf),
        Reducer("any", "or", 0.0),
        Reducer("all", "and", 1.0),
    )
}


def operator_of(node: Expression) -> Operator | None:
    """That of a call, or the one that a reduction combines its values with."""
    if isinstance(node, Reduction):
        return OPERATORS[REDUCERS[node.reducer].operator]
    return OPERATORS[node.operator] if isinstance(node, Call) else None
