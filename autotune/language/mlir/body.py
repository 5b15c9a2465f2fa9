"""Turns a generic's body into what it adds to the output."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autotune.language.expression import Access, Expression, Number, Sum, accesses, add, multiply, negate
from autotune.language.mlir.constants import constant_of
from autotune.language.mlir.generic import Generic
from autotune.language.mlir.operations import Operation
from autotune.language.mlir.syntax import words

_ARITIES = {"arith.mulf": 2, "arith.addf": 2, "arith.subf": 2, "arith.negf": 1, "arith.constant": 0}
# A value may be used twice, so a short body can stand for a vast expression.
_MOST_LEAVES = 200


@dataclass(frozen=True)
class Value:
    """`outputs` times the output's old value, plus `rest`."""

    outputs: int
    rest: Expression | None
    leaves: int = 1


def evaluate(
    generic: Generic, inputs: Sequence[Expression], dtype: str, scalar: Callable[[str], Expression]
) -> Value:
    """`scalar` gives the expression for a value that the body takes from outside."""
    body = generic.body
    if len(body) < 2 or not body[0].name.startswith("^") or body[-1].name != "linalg.yield":
        raise generic.operation.refusal("The body must be one block that ends in linalg.yield.")
    arguments = [word for word in words(body[0].items) if word[0] == "%"]
    if len(set(arguments)) != len(arguments) or len(arguments) != len(inputs) + 1:
        raise body[0].refusal(f"The body must have one argument for each of the {len(inputs) + 1} operands.")
    values = dict(zip(arguments, [*(Value(0, input) for input in inputs), Value(1, None)]))

    def look_up(name: str, user: Operation) -> Value:
        if name in values:
            return values[name]
        if (producer := generic.operation.producer(name)) and producer.name == "arith.constant":
            return _constant(producer)
        if not producer and not _is_argument(name, generic.operation):
            raise user.refusal(f"{name} is not defined.")
        return Value(0, scalar(name))

    for step in body[1:-1]:
        if step.name not in _ARITIES:
            raise step.refusal(
                f"{step.name} has no equivalent here. A body may multiply, add, subtract and negate "
                "floating-point values, and hold constants."
            )
        if len(step.operands) != _ARITIES[step.name] or len(step.results) != 1 or step.results[0] in values:
            raise step.refusal(f"{step.name} takes {_ARITIES[step.name]} operands and defines one new value.")
        if step.signature[-1:] != [dtype]:
            raise step.refusal(f"{step.name} must have the type of the tensors' elements, {dtype}.")
        values[step.results[0]] = _apply(step, [look_up(name, step) for name in step.operands])
    if len(body[-1].operands) != 1:
        raise body[-1].refusal("linalg.yield must yield one value.")
    value = look_up(body[-1].operands[0], body[-1])
    return replace(value, rest=value.rest and _in_operand_order(value.rest, inputs))


def _in_operand_order(expression: Expression, inputs: Sequence[Expression]) -> Expression:
    """To break a cycle MLIR tries its operands in turn, and our sorter goes from left to right."""

    def numbers(part: Expression) -> list[int]:
        return list(dict.fromkeys(inputs.index(access) for access in accesses(part) if access in inputs))

    if isinstance(expression, Number | Access) or numbers(expression) == sorted(numbers(expression)):
        return expression
    parts, join = (expression.terms, add) if isinstance(expression, Sum) else (expression.factors, multiply)
    return join(sorted((_in_operand_order(part, inputs) for part in parts), key=numbers))


def _is_argument(name: str, operation: Operation) -> bool:
    """Of an enclosing function, loop or block, or one of several results."""
    if "#" in name:
        return True
    while parent := operation.parent:
        labels = [inner for inner in parent.body if inner.name.startswith("^")]
        headers = [item for owner in (parent, *labels) for item in owner.items]
        if name in words([item for item in headers if getattr(item, "bracket", "") != "{"]):
            return True
        operation = parent
    return False


def _constant(operation: Operation) -> Value:
    number = constant_of(operation)
    if number is None or not math.isfinite(number):
        raise operation.refusal("A constant must be one finite number.")
    return Value(0, Number(number))


def _negated(value: Value) -> Value:
    return Value(-value.outputs, value.rest and negate(value.rest), value.leaves + 1)


def _apply(step: Operation, operands: list[Value]) -> Value:
    if step.name == "arith.constant":
        return _constant(step)
    if (leaves := sum(operand.leaves for operand in operands)) > _MOST_LEAVES:
        raise step.refusal(f"Written out, the body has more than {_MOST_LEAVES} factors and terms.")
    if step.name == "arith.negf":
        return _negated(operands[0])
    left, right = operands[0], _negated(operands[1]) if step.name == "arith.subf" else operands[1]
    parts = [value.rest for value in (left, right) if value.rest]
    if step.name != "arith.mulf":
        return Value(left.outputs + right.outputs, add(parts) if parts else None, leaves)
    if left.outputs or right.outputs or len(parts) < 2:
        raise step.refusal(
            "The body multiplies the output's old value, but a kernel only adds to it. "
            "Pass that value as an input."
        )
    return Value(0, multiply(parts), leaves)
