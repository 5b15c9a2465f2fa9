"""The operators and reductions, one row each: laws, derivatives, cost, and forms in LLVM and MLIR.

To add a function, add its row here, and its definition to `measure/reference/operations.py`, which checks
the compiler and so shares nothing with it. The parser, the gradients and MLIR's reader follow the row.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias, TypeGuard, TypeVar, get_args

import numpy as np

from autotune.frozen import frozen
from autotune.language.expression import Call, Expression, Reduction, Top
from autotune.language.types import TYPES, ElementType

ALL = ("float", "complex", "signed", "unsigned", "bool")
NUMBERS = ("float", "complex", "signed", "unsigned")
ORDERED = ("float", "signed", "unsigned", "bool")
ROUNDED = ("float", "complex")
REAL, FLOAT = ("float", "signed", "unsigned"), ("float",)
RELATIONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}

Form: TypeAlias = "str | int | float | tuple[Form, ...]"
"""How a target computes an operator: one of its operations, which has a dot in its name, or a formula.

A formula is an argument, "a" or "b"; a number; or an operator with its operands, as in ("max", "a", 0).
"""
Cost = Literal["light", "heavy", "scalar"]
"""An instruction or a few; dozens of vector instructions; or a call in each lane."""
T = TypeVar("T")
# Each multiplication rounds, so beyond this exponent libm is the more accurate.
_LARGEST_MULTIPLIED = 32


class Forms(NamedTuple):
    """For each kind of type. A kind that has none takes that of the wider kind which it is a case of."""

    float: Form | None = None
    complex: Form | None = None
    signed: Form | None = None
    unsigned: Form | None = None
    bool: Form | None = None

    def of(self, kind: str) -> Form | None:
        form = getattr(self, kind)
        return self.of(_WIDER[kind]) if form is None and kind in _WIDER else form


_NO_FORMS = Forms()
_WIDER = {"bool": "unsigned", "unsigned": "signed", "signed": "float", "complex": "float"}


def is_operation(form: Form | None) -> TypeGuard[str]:
    return isinstance(form, str) and "." in form


def expand(formula: Form, arguments: Sequence[T], apply: Callable[..., T], constant: Callable[[Any], T]) -> T:
    """Writes a formula with a target's own `apply` and `constant`. Equal parts are written once."""

    @cache
    def value(part: Form) -> T:
        if isinstance(part, tuple):
            return apply(part[0], *map(value, part[1:]))
        return arguments["ab".index(part)] if isinstance(part, str) else constant(part)

    return value(formula)


def predicate(comparison: str, kind: str) -> str:
    """As both LLVM and MLIR spell it."""
    relation = RELATIONS[comparison]
    if kind == "float":
        # As in NumPy, only != holds of a NaN.
        return ("u" if comparison == "!=" else "o") + relation
    return relation if comparison in ("==", "!=") else ("s" if kind == "signed" else "u") + relation


@frozen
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
    nan_if_negative: bool = False
    """Whether a negative argument may give NaN. Generated inputs are then positive."""
    cost: Cost = "light"
    """For floats. `cost_of` gives that of a particular use."""
    llvm: Forms = _NO_FORMS
    """An operation is `llvm.NAME` for an intrinsic, `libm.NAME` for a C function, or a function that writes
    the code: see `codegen/forms.py`. A conversion has none."""
    mlir: Forms = _NO_FORMS
    """For writing, which refuses a row that has none. Those on floats, complex numbers and signed integers
    are also read as this row."""
    sparsifier_follows: bool = False
    """Whether MLIR's sparsifier knows that the operation on floats keeps zero."""

    @property
    def arity(self) -> int:
        return len(self.derivatives)

    def keeps_zero(self, arguments: tuple[complex, ...]) -> bool:
        """Whether it gives zero here. The caller passes 0 for each argument that is absent."""
        with np.errstate(all="ignore"):
            return bool(self.numpy(*(np.asarray(argument) + 0.0 for argument in arguments)) == 0)


def _comparison(name: str, numpy: Callable[..., Any], llvm: Form | None = None, mlir: str = "") -> Operator:
    """Only those that are given forms for complex numbers are defined for them."""
    floats, signed, unsigned = (predicate(name, kind) for kind in ("float", "signed", "unsigned"))
    return Operator(
        name,
        numpy,
        ("0", "0"),
        ALL if llvm else ORDERED,
        gives_truth=True,
        llvm=Forms(f"test.{name}", llvm),
        mlir=Forms(f"arith.cmpf {floats},", mlir, f"arith.cmpi {signed},", f"arith.cmpi {unsigned},"),
    )


def _conversion(type: ElementType) -> Operator:
    def converted(a: Any) -> Any:
        a = np.asarray(a if type.kind in ("complex", "bool") else np.real(a))
        # NumPy wraps only integers.
        return (a.astype(np.int64) if type.level == 1 and a.dtype.kind == "f" else a).astype(type.numpy)

    return Operator(type.name, converted, ("0" if type.exact else "1",))


def _sigmoid(a: Any) -> Any:
    """Its exponential never overflows."""
    is_left = np.real(a) < 0
    small = np.exp(np.where(is_left, a, -a))
    return np.where(is_left, small, np.ones_like(small)) / (1 + small)


def _rounding(name: str, numpy: Callable[..., Any], llvm: str, mlir: str) -> Operator:
    return Operator(name, numpy, ("0",), ORDERED, llvm=Forms(llvm, signed="a"), mlir=Forms(mlir, signed="a"))


def _erf(a: Any) -> Any:
    """In the types of SciPy's, which takes long to import."""
    return np.vectorize(math.erf, otypes=[np.float32 if a.dtype == np.float32 else np.float64])(a)


_NOT_POSITIVE: Form = ("select", ("<", "a", 0), -1, ("select", ("==", "a", 0), 0, "a"))
_SIGN = Forms(("select", (">", "a", 0), 1, _NOT_POSITIVE), unsigned=("min", "a", 1))
_LEAKY_RELU = Forms(("select", (">", "a", 0), "a", ("*", "a", "b")))
_IS_NAN = Forms(("!=", "a", "a"))

# fmt: off
_ROWS = (
    Operator("+", np.add, ("1", "1"),
             llvm=Forms("operator.add", bool="operator.or_"),
             mlir=Forms("arith.addf", "complex.add", "arith.addi", bool="arith.ori")),
    Operator("*", np.multiply, ("b", "a"), needs=(0, 1),
             llvm=Forms("operator.mul", "complexes.multiply", bool="operator.and_"),
             mlir=Forms("arith.mulf", "complex.mul", "arith.muli", bool="arith.andi")),
    Operator("/", np.divide, ("1 / b", "-a / b / b"), ROUNDED, needs=(0,),
             llvm=Forms("operator.truediv", "complexes.divide"),
             mlir=Forms("arith.divf", "complex.div")),
    Operator("**", np.power, ("b * a ** (b - 1) if b != 0", "a ** b * log(a) if a != 0"), NUMBERS,
             nan_if_negative=True, cost="scalar",
             llvm=Forms("powers.rounded", signed="powers.exact"),
             mlir=Forms("math.powf", "complex.pow")),
    Operator("//", np.floor_divide, ("0", "0"), REAL, needs=(0,), cost="scalar",
             llvm=Forms("division.quotient")),
    Operator("%", np.remainder, ("1", "-(a // b)"), REAL, needs=(0,), cost="scalar",
             llvm=Forms("division.remainder")),
    Operator("exp", np.exp, ("exp(a)",), ROUNDED, cost="heavy",
             llvm=Forms("elementary.exp", "libm.cexp"),
             mlir=Forms("math.exp", "complex.exp")),
    Operator("log", np.log, ("1 / a",), ROUNDED, nan_if_negative=True, cost="heavy",
             llvm=Forms("elementary.log", "libm.clog"),
             mlir=Forms("math.log", "complex.log")),
    Operator("expm1", np.expm1, ("exp(a)",), FLOAT, cost="heavy",
             llvm=Forms("elementary.expm1"),
             mlir=Forms("math.expm1")),
    Operator("log1p", np.log1p, ("1 / (1 + a)",), FLOAT, nan_if_negative=True, cost="heavy",
             llvm=Forms("elementary.log1p"),
             mlir=Forms("math.log1p")),
    Operator("log2", np.log2, (f"{1 / math.log(2)} / a",), FLOAT, nan_if_negative=True, cost="heavy",
             llvm=Forms("elementary.log2"),
             mlir=Forms("math.log2")),
    Operator("erf", _erf, (f"{2 / math.sqrt(math.pi)} * exp(-a * a)",), FLOAT, cost="scalar",
             llvm=Forms("libm.erf"),
             mlir=Forms("math.erf")),
    Operator("sqrt", np.sqrt, ("0.5 / sqrt(a)",), ROUNDED, nan_if_negative=True,
             llvm=Forms("llvm.sqrt", "libm.csqrt"),
             mlir=Forms("math.sqrt", "complex.sqrt"), sparsifier_follows=True),
    Operator("abs", np.abs, ("a / abs(a) if a != 0",), gives_real=True,
             llvm=Forms("operator.abs", "complexes.magnitude", unsigned="a"),
             mlir=Forms("math.absf", "complex.abs", "math.absi", unsigned="a"), sparsifier_follows=True),
    Operator("tanh", np.tanh, ("1 - tanh(a) ** 2",), ROUNDED, cost="heavy",
             llvm=Forms("elementary.tanh", "libm.ctanh"),
             mlir=Forms("math.tanh", "complex.tanh"), sparsifier_follows=True),
    Operator("sigmoid", _sigmoid, ("sigmoid(a) * sigmoid(-a)",), ROUNDED,
             cost="heavy",
             llvm=Forms("elementary.sigmoid", "complexes.sigmoid"),
             mlir=Forms(("/", 1, ("+", 1, ("exp", ("negate", "a")))))),
    Operator("relu", lambda a: np.maximum(a, np.zeros_like(a)), ("1 if a > 0",), ORDERED,
             llvm=Forms(("max", "a", 0)),
             mlir=Forms(("max", "a", 0))),
    Operator("leaky_relu", lambda a, b: np.where(a > 0, a, a * b), ("1 if a > 0 else b", "a if a <= 0"), REAL,
             needs=(0,), llvm=_LEAKY_RELU, mlir=_LEAKY_RELU),
    Operator("sign", lambda a: a if a.dtype == bool else np.sign(a), ("0",), ORDERED, llvm=_SIGN, mlir=_SIGN),
    _rounding("floor", np.floor, "llvm.floor", "math.floor"),
    _rounding("ceil", np.ceil, "llvm.ceil", "math.ceil"),
    _rounding("round", np.round, "llvm.rint", "math.roundeven"),
    Operator("isnan", np.isnan, ("0",), gives_truth=True, llvm=_IS_NAN, mlir=_IS_NAN),
    Operator("sin", np.sin, ("cos(a)",), ROUNDED, cost="scalar",
             llvm=Forms("llvm.sin", "libm.csin"),
             mlir=Forms("math.sin", "complex.sin"), sparsifier_follows=True),
    Operator("cos", np.cos, ("-sin(a)",), ROUNDED, cost="scalar",
             llvm=Forms("llvm.cos", "libm.ccos"),
             mlir=Forms("math.cos", "complex.cos")),
    Operator("conj", np.conj, ("1",),
             llvm=Forms("a", "complexes.conjugate"),
             mlir=Forms("a", "complex.conj")),
    Operator("real", np.real, ("1",), gives_real=True,
             llvm=Forms("a", "complexes.real_part"),
             mlir=Forms("a", "complex.re")),
    Operator("imag", np.imag, ("0",), gives_real=True,
             llvm=Forms(0, "complexes.imaginary_part"),
             mlir=Forms(0, "complex.im")),
    Operator("min", np.minimum, ("1 - 0.5 * (a == b) if a <= b", "1 - 0.5 * (a == b) if b <= a"), ORDERED,
             llvm=Forms("elementary.minimum", None, "llvm.smin", "llvm.umin", "operator.and_"),
             mlir=Forms("arith.minimumf", None, "arith.minsi", "arith.minui", "arith.andi")),
    Operator("max", np.maximum, ("1 - 0.5 * (a == b) if a >= b", "1 - 0.5 * (a == b) if b >= a"), ORDERED,
             llvm=Forms("elementary.maximum", None, "llvm.smax", "llvm.umax", "operator.or_"),
             mlir=Forms("arith.maximumf", None, "arith.maxsi", "arith.maxui", "arith.ori")),
    _comparison("<", np.less),
    _comparison("<=", np.less_equal),
    _comparison(">", np.greater),
    _comparison(">=", np.greater_equal),
    _comparison("==", np.equal, "complexes.equal", "complex.eq"),
    _comparison("!=", np.not_equal, ("not", ("==", "a", "b")), "complex.neq"),
    Operator("and", np.logical_and, ("0", "0"), needs=(0, 1), gives_truth=True, takes_truth=True,
             llvm=Forms("operator.and_"),
             mlir=Forms(bool="arith.andi")),
    Operator("or", np.logical_or, ("0", "0"), gives_truth=True, takes_truth=True,
             llvm=Forms("operator.or_"),
             mlir=Forms(bool="arith.ori")),
    Operator("not", np.logical_not, ("0",), gives_truth=True, takes_truth=True,
             llvm=Forms("operator.invert"),
             mlir=Forms(bool=("xor", "a", 1))),
    *map(_conversion, TYPES.values()),
)
# fmt: on
OPERATORS = {row.name: row for row in _ROWS}


def is_multiplied(exponent: complex) -> bool:
    """Whether this power of a float is computed by repeated multiplication."""
    return abs(exponent) <= _LARGEST_MULTIPLIED and exponent == int(exponent.real)


def dearest(costs: Iterable[Cost]) -> Cost:
    return max(costs, key=get_args(Cost).index, default="light")


def cost_of(name: str, kind: str, last: complex | None) -> Cost:
    """Of an operation on this kind of type. `last` is its last argument, if that is a constant."""
    if name not in OPERATORS or (name == "**" and last is not None and is_multiplied(last)):
        return "light"
    usual = OPERATORS[name].cost
    return "scalar" if usual == "heavy" and kind == "complex" else usual


@frozen
class Reducer:
    name: str
    operator: str
    """The row of `OPERATORS` that combines two values."""
    start: float
    """The identity, where an infinity stands for the type's extreme value."""
    gives_index: bool = False
    """Whether it gives the point at which the operator finds its result, and not that result."""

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
        Reducer("argmin", "min", -1.0, gives_index=True),
        Reducer("argmax", "max", -1.0, gives_index=True),
    )
}


def operator_of(node: Expression) -> Operator | None:
    """That of a call, or the one that a reduction combines its values with, or `top` compares them with."""
    if isinstance(node, Top):
        return OPERATORS[">"]
    if isinstance(node, Reduction):
        return OPERATORS[REDUCERS[node.reducer].operator]
    return OPERATORS[node.operator] if isinstance(node, Call) else None


def gives_index(node: Expression) -> TypeGuard[Reduction]:
    """Whether it is an `argmax` or an `argmin`."""
    return isinstance(node, Reduction) and REDUCERS[node.reducer].gives_index
