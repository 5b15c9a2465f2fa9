"""Translates the `arith`, `math` and `complex` operations of a body, for a kernel that has one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from autotune.errors import KernelError
from autotune.frozen import replace
from autotune.language.conversions import computed_in, conversion_type
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    accesses,
    add,
    as_index,
    choose,
    joined,
    multiply,
    negate,
)
from autotune.language.operators import OPERATORS, RELATIONS, is_operation
from autotune.language.types import TYPES, ElementType
from autotune.mlir.reading.constants import rounded
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.types import kind_of, types_in
from autotune.mlir.reading.values import (
    OLD,
    ZERO,
    BodyValue,
    Comparison,
    is_nan,
    is_number,
    negation,
    number_extreme,
    pending_in,
)


def _call(operator: str, *arguments: Expression) -> Expression:
    return Call(operator, arguments)


_Rule = tuple[int, Callable[..., Expression]]
"""How many operands an operation takes, and what it makes of them."""

# Wrapping may come before or after these, so they can be done in a wider integer type.
_RING: dict[str, _Rule] = {
    "arith.addi arith.addf complex.add": (2, lambda a, b: add([a, b])),
    "arith.subi arith.subf complex.sub": (2, lambda a, b: add([a, negate(b)])),
    "arith.muli arith.mulf complex.mul": (2, lambda a, b: multiply([a, b])),
    "arith.negf complex.neg": (1, negate),
}
_OF_ROWS: dict[str, _Rule] = {
    form: (row.arity, partial(_call, row.name))
    for row in OPERATORS.values()
    for form in (row.mlir.float, row.mlir.complex, row.mlir.signed)
    if is_operation(form) and not row.gives_truth
}
_REWRITTEN: dict[str, _Rule] = {
    "arith.maximumf arith.maxsi": (2, lambda a, b: _extreme("max", a, b)),
    **{f"arith.{f}numf": (2, partial(number_extreme, f)) for f in ("min", "max")},
    "math.fpowi": (2, partial(_call, "**")),
    "math.tan complex.tan": (1, lambda a: _call("/", _call("sin", a), _call("cos", a))),
    "math.rsqrt complex.rsqrt": (1, lambda a: _call("/", Number(1), _call("sqrt", a))),
    "math.exp2": (1, partial(_call, "**", Number(2))),
    "math.log10": (1, lambda a: _call("/", _call("log", a), Number(math.log(10)))),
    "math.fma": (3, lambda a, b, c: add([multiply([a, b]), c])),
    "complex.create": (2, lambda a, b: add([a, multiply([Number(1j), b])])),
}
_RULES = _OF_ROWS | {name: rule for names, rule in (_RING | _REWRITTEN).items() for name in names.split()}
_RING_NAMES = " ".join(_RING).split()
_TO_REAL = [row.mlir.complex for row in OPERATORS.values() if row.gives_real]
_LOGIC = {"arith.andi": "and", "arith.muli": "and", "arith.ori": "or"}
_LOGIC |= dict.fromkeys(("arith.xori", "arith.addi", "arith.subi"), "!=")
_CASTS = [f"arith.{name}" for name in ("extf", "truncf", "extsi", "trunci", "sitofp", "fptosi", "index_cast")]
_UNSIGNED_CASTS = ("arith.extui", "arith.uitofp", "arith.index_castui")
_TO_FLOAT = ("arith.sitofp", "arith.uitofp")
_CHOOSING = ("arith.select", "sparse_tensor.yield", "sparse_tensor.select")
# In the order of the numbers that the generic form gives them.
_PREDICATES = {
    "arith.cmpf": "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
    "arith.cmpi": "eq ne slt sle sgt sge ult ule ugt uge",
    "complex.eq": "oeq",
    "complex.neq": "une",
}
_SYMBOLS = {relation: symbol for symbol, relation in RELATIONS.items()}


def arithmetic_for(steps: Sequence[Operation], tensor_types: Sequence[str]) -> ElementType:
    """The one dtype that serves for these operations. `tensor_types` has the output's first.

    A cast between integers and floating point does not count, since a load or a store may do it.
    """
    used = [type for s in steps if s.name in _RULES or s.name in _PREDICATES for type in types_in(s)]
    used += [type for s in steps if s.name in _CHOOSING for type in types_in(s)[-1:]]
    if not any(step.name in _TO_FLOAT for step in steps):
        used += [type for type in tensor_types[:1] if kind_of(type) == "float"]
    numbers = [TYPES[type] for type in used if type not in ("index", "bool")]
    numbers = numbers or [TYPES[type] for type in tensor_types if type != "bool"][:1]
    if rounded := [type for type in numbers if not type.exact]:
        is_double = any(type.name in ("f64", "c128") for type in rounded)
        if any(kind_of(type) == "complex" for type in (*used, *tensor_types)):
            return TYPES["c128" if is_double else "c64"]
        return TYPES["f64" if is_double else "f32"]
    return TYPES["bool" if not numbers else "i64" if TYPES["i64"] in numbers else "i32"]


def require_translatable(step: Operation) -> None:
    if step.name not in (*_RULES, *_LOGIC, *_PREDICATES, *_CASTS, *_UNSIGNED_CASTS, "arith.select"):
        raise step.refusal(f"{step.name} has no equivalent here. docs/mlir.md lists what a body may hold.")


@dataclass
class Scalars:
    dtype: ElementType
    is_sparse: Callable[[Expression], bool]
    unsigned_bytes: dict[str, bool] = field(default_factory=dict)
    """Whether each i8 tensor is read as unsigned. MLIR leaves that to the operations, and we to the type."""

    def apply(self, step: Operation, operands: Sequence[BodyValue]) -> BodyValue:
        name = step.name
        operands = [self._rounded(step, each) if each.pending == "rounding" else each for each in operands]
        if name in _CASTS or name in _UNSIGNED_CASTS:
            return self._cast(step, *counted_operands(step, operands, 1))
        if name in _PREDICATES:
            return self._compare(step, *counted_operands(step, operands, 2))
        if name == "arith.select":
            return self._select(step, *counted_operands(step, operands, 3))
        if name in _LOGIC and operands and operands[0].type == "bool":
            return self._logic(_LOGIC[name], *counted_operands(step, operands, 2))
        if name in _RULES and all(operand.type != "bool" for operand in operands):
            return self._arithmetic(step, counted_operands(step, operands, _RULES[name][0]))
        raise step.refusal(f"{name} has no equivalent here on the type that it is given.")

    def require_held_exactly(self, step: Operation, value: BodyValue) -> None:
        """Refuses a wide integer that passes through floating point on its way to anything but a cast."""
        if self.dtype.exact or kind_of(value.type) != "signed" or step.name in (*_CASTS, *_UNSIGNED_CASTS):
            return
        digits = np.finfo(self.dtype.numpy).nmant + 1
        match value.expression:
            case Access() if value.type == "index" or 8 * TYPES[value.type].size > digits:
                raise self._mixing(step, value.type)
            case Number(number) if abs(number) > 2**digits:
                raise self._mixing(step, value.type)

    def _mixing(self, step: Operation, type: str) -> KernelError:
        return step.refusal(f"The body computes in both {type} and {self.dtype}, but a kernel has one dtype.")

    def truth(self, value: BodyValue) -> Expression:
        """An i1 as a condition. A bare sparse access would ask whether it is stored."""
        return _call("!=", value.guarded, ZERO) if self.is_sparse(value.guarded) else value.guarded

    def _number(self, step: Operation, value: BodyValue, unsigned: bool = False) -> Expression:
        """The operand of a step whose result depends on all its bits, and on how they are read."""
        expression = value.guarded
        if value.pending:
            raise step.refusal(
                f"{step.name} takes an {value.type} after {value.pending}, but a kernel computes in one "
                f"type, here {self.dtype}, and converts only as it loads and stores."
            )
        if value.type == "i8" and isinstance(expression, Access):
            if self.unsigned_bytes.setdefault(expression.tensor, unsigned) != unsigned:
                raise step.refusal(f"{expression.tensor} is read both as signed and as unsigned.")
        elif unsigned and value.type != "bool" and not _is_never_negative(expression):
            raise step.refusal(
                f"{step.name} reads an {value.type} as unsigned. Only an i1, an i8 input or an index can be."
            )
        return expression

    def _arithmetic(self, step: Operation, operands: Sequence[BodyValue]) -> BodyValue:
        type, rule = operands[0].type, _RULES[step.name][1]
        on_indices = type == "index" or all(as_index(operand.guarded) for operand in operands)
        is_integer = kind_of(type) == "signed"
        if is_integer and not self.dtype.exact and not on_indices:
            raise self._mixing(step, type)
        if step.name in _RING_NAMES:
            if is_integer and step.name != "arith.muli" and operands[1].expression == ZERO:
                # Quantised operations subtract a zero point of 0, which would leave nothing absent.
                return operands[0]
            expression = rule(*(operand.guarded for operand in operands))
        else:
            expression = rule(*(self._number(step, operand) for operand in operands))
        if step.name in _TO_REAL or step.name == "complex.create":
            type = {"c64": "f32", "c128": "f64", "f32": "c64", "f64": "c128"}.get(type, type)
        overflows = is_integer and (step.name in _RING_NAMES or step.name == "math.absi")
        return BodyValue(
            expression, type, pending="wrapping" if overflows and self._is_narrow(type) else None
        )

    def _is_narrow(self, type: str) -> bool:
        return type != "index" and self.dtype.exact and TYPES[type].size < self.dtype.size

    def _is_coarse(self, type: str) -> bool:
        """Whether it is a float that lacks some values of the dtype."""
        return kind_of(type) == "float" and (self.dtype.exact or TYPES[type].size < self.dtype.real.size)

    def _rounded(self, step: Operation, value: BodyValue) -> BodyValue:
        """A float that the kernel has computed in its dtype, with only the digits of its own type."""
        if self.dtype.exact:
            raise self._mixing(step, value.type)
        expression = value.expression
        if not (isinstance(expression, Access) or conversion_type(expression)):
            expression = computed_in(self.dtype, expression)
        return replace(value, expression=computed_in(TYPES[value.type], expression), pending=None)

    def _logic(self, operator: str, left: BodyValue, right: BodyValue) -> BodyValue:
        if operator == "!=" and right.expression == Number(1):
            return BodyValue(negation(self.truth(left)), "bool")
        return BodyValue(_call(operator, self.truth(left), self.truth(right)), "bool")

    def _cast(self, step: Operation, operand: BodyValue) -> BodyValue:
        target = types_in(step)[-1]
        if target == "bool":
            raise step.refusal(f"{step.name} to i1 has no equivalent here. Compare with zero instead.")
        if self._is_coarse(operand.type) and not _is_as_loaded(operand):
            operand = self._rounded(step, operand)
        is_data = any(accesses(operand.guarded))
        if target == "index" and operand.type == "i64" and is_data and self.dtype.name == "i32":
            raise self._mixing(step, operand.type)
        narrows_index = operand.type == "index" != target and TYPES[target].size < (8 if is_data else 4)
        if step.name == "arith.trunci" or narrows_index:
            wraps = self._is_narrow(target) or not self.dtype.exact
            return BodyValue(
                operand.guarded, target, pending=operand.pending or ("wrapping" if wraps else None)
            )
        unsigned = step.name in _UNSIGNED_CASTS
        expression = self._number(step, operand, unsigned)
        if operand.type == "bool" and not unsigned:
            expression = negate(expression)
        if step.name == "arith.fptosi" and self.dtype.exact and isinstance(expression, Number):
            raise step.refusal("arith.fptosi of a constant has no equivalent here. Write the integer.")
        if self._is_coarse(target) and _loses_digits(operand.type, target):
            if isinstance(expression, Number):
                return BodyValue(Number(rounded(expression.value, target, self.dtype)), target)
            return BodyValue(expression, target, pending="rounding")
        truncates = step.name == "arith.fptosi" and not self.dtype.exact
        return BodyValue(expression, target, pending="truncation" if truncates else None)

    def _compare(self, step: Operation, first: BodyValue, second: BodyValue) -> BodyValue:
        predicate = _predicate(step)
        on_integers = step.name == "arith.cmpi"
        if on_integers and first.type == "bool" and predicate[0] == "s":
            raise step.refusal(f"arith.cmpi {predicate} on i1 has no equivalent here.")
        unsigned = on_integers and predicate[0] == "u"
        left, right = (self._number(step, operand, unsigned) for operand in (first, second))
        true_of_nan = not on_integers and predicate[0] == "u"
        nans = [is_nan(side) for side in (left, right) if not isinstance(side, Number)]
        if predicate in ("true", "false", "ord", "uno"):
            holds = joined("or", nans) if nans and predicate in ("ord", "uno") else ZERO
            return BodyValue(negation(holds) if predicate in ("true", "ord") else holds, "bool")
        symbol = _SYMBOLS[predicate[-2:]]
        if predicate == "one":
            cases = [_call("<", left, right), _call(">", left, right)]
        else:
            cases = [_call(symbol, left, right), *(nans if true_of_nan and symbol != "!=" else [])]
        return BodyValue(joined("or", cases), "bool", comparison=Comparison(symbol, left, right, true_of_nan))

    def _select(
        self, step: Operation, condition: BodyValue, first: BodyValue, second: BodyValue
    ) -> BodyValue:
        if condition.comparison:
            # The sparsifier cannot select by a comparison of sparse values, so none is skipped.
            condition = replace(condition, present=None)
        then, otherwise, holds = first.guarded, second.guarded, self.truth(condition)
        result = BodyValue(
            choose(holds, then, otherwise), first.type, pending=pending_in(step, [first, second])
        )
        if extreme := _selected_extreme(condition.comparison, then, otherwise, first.type):
            return replace(result, expression=extreme)
        if otherwise == ZERO:
            return replace(result, expression=Guard(then, holds))
        return replace(result, expression=Guard(otherwise, negation(holds))) if then == ZERO else result


def counted_operands(step: Operation, operands: Sequence[BodyValue], count: int) -> Sequence[BodyValue]:
    if len(operands) != count:
        raise step.refusal(f"{step.name} takes {count} operands, but is given {len(operands)}.")
    return operands


def _is_as_loaded(value: BodyValue) -> bool:
    """Whether it cannot have more digits than its type."""
    expression = value.expression
    is_leaf = isinstance(expression, Access | Number) or expression == OLD
    return is_leaf or conversion_type(expression) == TYPES[value.type]


def _loses_digits(source: str, target: str) -> bool:
    """For a cast to a float. Each has at least half its bits for digits."""
    return source == "index" or TYPES[source].size >= TYPES[target].size


def holds_of_zeros(step: Operation) -> bool:
    """For a comparison."""
    return _predicate(step).endswith(("eq", "le", "ge", "ord", "true"))


def _is_never_negative(expression: Expression) -> bool:
    index = as_index(expression)
    return index is not None and index.span({})[0] >= 0


def _predicate(step: Operation) -> str:
    known = _PREDICATES[step.name].split()
    written = str(next(iter(step.attributes.get("predicate") or step.items), "")).strip('"')
    for number, predicate in enumerate(known):
        if written in (predicate, str(number)) or len(known) == 1:
            return predicate
    raise step.refusal(f"{step.name} needs a predicate: one of {', '.join(known)}.")


def _extreme(operator: str, left: Expression, right: Expression) -> Expression:
    is_relu = operator == "max" and ZERO in (left, right)
    return _call("relu", right if left == ZERO else left) if is_relu else _call(operator, left, right)


def _selected_extreme(
    comparison: Comparison | None, then: Expression, otherwise: Expression, type: str
) -> Expression | None:
    """`select(a < b, a, b)` as a minimum, where that can treat NaN in the same way."""
    if not comparison or comparison.symbol in ("==", "!="):
        return None
    if {then, otherwise} != {comparison.left, comparison.right}:
        return None
    takes_least = comparison.symbol.startswith("<") == (then == comparison.left)
    extreme = _extreme("min" if takes_least else "max", then, otherwise)
    taken_for_nan, passed_over = (then, otherwise) if comparison.true_of_nan else (otherwise, then)
    if kind_of(type) != "float" or isinstance(passed_over, Number):
        return extreme
    return choose(is_number(passed_over), extreme, OLD) if taken_for_nan == OLD else None
