"""The language's operators on arrays, each with the error that it adds to those of its arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from scipy import special

from autotune.frozen import replace
from autotune.measure.reference.values import (
    NO_ERROR,
    TRUTH,
    Exactness,
    Numbers,
    Precision,
    common_exactness,
    finite_magnitude,
    known,
    magnitude,
)
from autotune.native.arrays import Array

_ULPS = 8
"""What an implementation of an elementary function may be off by."""
# An argument that is off by more, relative to the distance to a pole, may be past the pole.
_MOST_DOUBT = 0.25


def _sigmoid(values: Array) -> Array:
    if values.dtype.kind != "c":
        return special.expit(values)
    return np.where(values.real < 0, np.exp(values) / (1 + np.exp(values)), 1 / (1 + np.exp(-values)))


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind != "i" or not (exponent < 0).any():
        return base**exponent
    # A negative power is a fraction, which rounds towards zero, unless the base is 1 or -1.
    whole = base ** np.where(exponent < 0, exponent & 1, exponent)
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, whole)


COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
LOGICAL: dict[str, Callable[..., Any]] = {
    "and": lambda a, b: (a != 0) & (b != 0),
    "or": lambda a, b: (a != 0) | (b != 0),
    "not": lambda a: a == 0,
}
_SELECTING: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "relu": lambda a: np.maximum(a, 0),
    "conj": np.conj,
    "real": np.real,
    "imag": np.imag,
    "min": np.minimum,
    "max": np.maximum,
}
STEPS: dict[str, Callable[..., Any]] = {
    "sign": lambda a: a if a.dtype == bool else np.sign(a),
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.round,
    "isnan": np.isnan,
    "//": np.floor_divide,
}
"""These give whole numbers, and are flat between their jumps."""
ROUNDING: dict[str, Callable[..., Any]] = {
    "/": operator.truediv,
    "**": _power,
    "exp": np.exp,
    "log": np.log,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "log2": np.log2,
    "erf": special.erf,
    "leaky_relu": lambda a, slope: np.where(a > 0, a, a * slope),
    "%": np.remainder,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
    "sin": np.sin,
    "cos": np.cos,
}
FUNCTIONS = COMPARISONS | LOGICAL | _SELECTING | STEPS | ROUNDING


def added(terms: Sequence[Numbers], precision: Precision) -> Numbers:
    values = np.asarray(reduce(np.add, (term.values for term in terms)))
    if precision.type.exact:
        return Numbers(precision.cast(values))
    count = sum(term.exactness.terms for term in terms)
    magnitudes = reduce(np.add, (finite_magnitude(term.values) for term in terms))
    errors = reduce(np.add, (term.errors for term in terms), precision.rounding(values, magnitudes, 0, count))
    grain, reach = min(term.exactness.grain for term in terms), sum(term.exactness.reach for term in terms)
    return Numbers(values, errors, precision.exactness(grain, reach, count))


def multiplied(factors: Sequence[Numbers], precision: Precision) -> Numbers:
    values = np.asarray(reduce(np.multiply, (factor.values for factor in factors)))
    if precision.type.exact:
        return Numbers(precision.cast(values))
    magnitudes, errors = magnitude(factors[0].values), factors[0].errors
    for factor in factors[1:]:
        size = magnitude(factor.values)
        magnitudes, errors = magnitudes * size, errors * (size + factor.errors) + magnitudes * factor.errors
    grain, reach, terms = (math.prod(each) for each in zip(*(vars(f.exactness).values() for f in factors)))
    errors = known(errors) + precision.rounding(values, magnitudes, len(factors) - 1)
    return Numbers(values, errors, precision.exactness(grain, reach, terms))


def truth(numbers: Numbers, precision: Precision) -> Numbers:
    """1 where the number is not zero. The error is infinite where rounding could decide that."""
    values, errors, _ = numbers.finished()
    return Numbers((values != 0).astype(precision.wide), _doubt(values, errors), TRUTH)


def called(name: str, arguments: Sequence[Numbers], precision: Precision) -> Numbers:
    arguments = [argument.finished() for argument in arguments]
    values = np.asarray(FUNCTIONS[name](*(argument.values for argument in arguments)))
    if precision.type.exact:
        return Numbers(precision.cast(values))
    values = values.astype(precision.wide, copy=False)
    if name in LOGICAL:
        return Numbers(values, reduce(np.add, (_doubt(a.values, a.errors) for a in arguments)), TRUTH)
    if name in COMPARISONS:
        left, right = arguments
        return Numbers(values, _doubt(left.values - right.values, left.errors + right.errors), TRUTH)
    if name in STEPS:
        errors = precision.rounding(values, finite_magnitude(values), 4) if name == "//" else NO_ERROR
        return Numbers(values, np.where(_may_jump(name, arguments, values), np.inf, errors))
    if name in ROUNDING or (name == "abs" and precision.type.kind == "complex"):
        return Numbers(values, _function_errors(name, arguments, values, precision))
    exactness = replace(common_exactness(argument.exactness for argument in arguments), terms=1)
    return Numbers(values, _selected_errors(name, arguments, values), exactness)


def converted(numbers: Numbers, source: Precision, target: Precision) -> Numbers:
    """As a store or a load converts them."""
    if source == target:
        return numbers
    values, errors, exactness = numbers.finished()
    cast = target.cast(values)
    if source.type.exact:
        return target.given(cast)._replace(errors=errors)
    if target.type.kind == "bool":
        return Numbers(cast, _doubt(values, errors))
    if target.type.exact:
        lowest, highest = np.trunc(values.real - errors), np.trunc(values.real + errors)
        return Numbers(cast, np.where((lowest == cast) & (highest == cast), 0.0, np.inf))
    if exactness.grain and np.array_equal(cast, values):
        return Numbers(cast, errors, exactness)
    sizes = finite_magnitude(values)
    errors = errors + (sizes + (sizes + errors > 0) * target.smallest) * target.epsilon * 2
    return Numbers(cast, np.where(sizes + errors < target.largest, errors, np.inf), Exactness())


def _doubt(values: Array, errors: Array) -> Array:
    """Infinite where the sign of the value is not certain, and zero elsewhere."""
    if not errors.any():
        return NO_ERROR
    return np.where((errors > 0) & ~(np.abs(values) > 2 * errors), np.inf, 0.0)


def _may_jump(name: str, arguments: Sequence[Numbers], values: Array) -> Array:
    """Where the arguments' errors leave open which step they are on."""
    jumps = reduce(np.logical_or, (np.isinf(argument.errors) for argument in arguments))
    for signs in product((2, -2), repeat=len(arguments)):
        moved = (a.values + sign * np.maximum(a.errors, _least_move(a)) for sign, a in zip(signs, arguments))
        other = FUNCTIONS[name](*moved)
        jumps = jumps | ((other != values) & ~np.isnan(values))
    return np.asarray(jumps)


def _least_move(argument: Numbers) -> Array:
    """One that the reference's own arithmetic can make, where the argument has an error."""
    return (argument.errors > 0) * finite_magnitude(argument.values) * 2.0**-51


def _selected_errors(name: str, arguments: Sequence[Numbers], values: Array) -> Array:
    """An argument that is clearly not chosen adds no error."""
    errors = reduce(np.maximum, (argument.errors for argument in arguments))
    if name == "relu":
        return np.where(arguments[0].values < -2 * errors, 0.0, errors)
    if name in ("min", "max"):
        left, right = arguments
        chosen = np.where(values == left.values, left.errors, right.errors)
        return np.where(np.abs(left.values - right.values) > 2 * errors, chosen, errors)
    return errors


def _function_errors(name: str, arguments: Sequence[Numbers], values: Array, precision: Precision) -> Array:
    """The function's own error, and how far it moves when each argument moves by its error."""
    exact, is_complex = [argument.values for argument in arguments], precision.type.kind == "complex"
    sizes = magnitude(values)
    errors = precision.epsilon * _ULPS * _scale(name, exact, sizes) + precision.smallest * 4
    for number, argument in enumerate(arguments):
        if not argument.errors.any():
            continue
        step = argument.errors + _least_move(argument)
        moved = (
            FUNCTIONS[name](*exact[:number], argument.values + direction * step, *exact[number + 1 :])
            for direction in ((1, -1, 1j, -1j) if is_complex else (1, -1))
        )
        errors = errors + 2 * reduce(np.maximum, (magnitude(each - values) for each in moved))
    doubtful = _is_doubtful(name, arguments, is_complex) | ~(sizes < precision.largest / 4)
    return np.where(doubtful, np.inf, known(errors))


def _scale(name: str, arguments: Sequence[Array], sizes: Array) -> Array:
    """What the function's own error is relative to."""
    if name == "**":
        base, exponent = arguments
        return sizes * (1 + np.abs(exponent) * (1 + finite_magnitude(np.log(np.abs(base)))))
    if arguments[0].dtype.kind != "c" or name in ("/", "abs", "exp", "sqrt"):
        return sizes
    # The usual formulas for these cancel near a zero and near a pole.
    return 1 + sizes * (1 + sizes * (name in ("tanh", "sigmoid")))


def _is_doubtful(name: str, arguments: Sequence[Numbers], is_complex: bool) -> Array:
    """Where an argument is near a pole or a branch cut, or too vague for its ends to bound the result."""
    values, errors, _ = arguments[-1] if name == "/" else arguments[0]
    doubtful = reduce(np.logical_or, (np.isinf(argument.errors) for argument in arguments))
    if name == "%":
        return _may_jump("//", arguments, np.floor_divide(values, arguments[1].values))
    values = values + 1 if name == "log1p" else values
    has_pole = np.asarray(name in ("/", "log", "log1p", "log2", "sqrt"))
    if name == "**":
        exponent = arguments[1]
        has_pole = (exponent.values != np.abs(np.rint(exponent.values.real))) | (exponent.errors > 0)
    if name != "sqrt":
        doubtful = doubtful | (has_pole & (errors > _MOST_DOUBT * np.abs(values)))
    if name in ("sin", "cos") or (is_complex and name in ("exp", "tanh", "sigmoid")):
        doubtful = doubtful | (errors > _MOST_DOUBT)
    if is_complex:
        # On a cut the sign of a zero decides, and the parts of an infinity are anyone's guess.
        on_cut = (name != "/") & has_pole & (values.real <= 0) & (np.abs(values.imag) <= errors)
        doubtful = reduce(np.logical_or, (~np.isfinite(a.values) for a in arguments), doubtful | on_cut)
    return np.asarray(doubtful)
