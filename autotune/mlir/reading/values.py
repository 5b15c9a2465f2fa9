"""What a value in a generic's body stands for, in the kernel language."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from autotune.frozen import frozen
from autotune.language.expression import Call, Expression, Guard, Number, choose, joined, walk
from autotune.mlir.reading.operations import Operation

ZERO = Number(0)
Pending = Literal["wrapping", "truncation", "rounding"] | None


@frozen
class OldValue(Expression):
    """What the output's element holds when the body starts."""

    def __str__(self) -> str:
        return "the output's old value"


OLD = OldValue()


@frozen
class Comparison:
    symbol: str
    left: Expression
    right: Expression
    true_of_nan: bool


@frozen
class BodyValue:
    expression: Expression
    type: str
    """A name in `TYPES`, or "index"."""
    present: Expression | None = None
    """The condition under which a `sparse_tensor` operation gives a value. None if it always does."""
    pending: Pending = None
    """What `type` does to the value, and the kernel's wider dtype does not. Storing in the output does it."""
    comparison: Comparison | None = None
    """What it compares, if it is the result of a comparison."""

    is_guarded: bool = False
    """Whether `expression` is itself absent wherever `present` fails."""

    @property
    def guarded(self) -> Expression:
        return (
            self.expression
            if self.present is None or self.is_guarded
            else Guard(self.expression, self.present)
        )


def pending_in(step: Operation, choices: Iterable[BodyValue]) -> Pending:
    """What is pending on a choice among these values. Each conversion leaves a finished value as it is."""
    pending = {choice.pending for choice in choices} - {None}
    if len(pending) > 1:
        raise step.refusal(f"{step.name} chooses between a wrapped and a truncated value.")
    return next(iter(pending), None)


def reads_output(expression: Expression) -> bool:
    return OLD in walk(expression)


def negation(condition: Expression) -> Expression:
    return Call("not", (condition,))


def is_nan(value: Expression) -> Expression:
    return Call("!=", (value, value))


def is_number(value: Expression) -> Expression:
    return Call("==", (value, value))


def number_extreme(operator: str, left: Expression, right: Expression) -> Expression:
    """As `minnumf` and `maxnumf`, which pass over a NaN. The old value or a constant comes second."""
    if left == OLD or (isinstance(left, Number) and right != OLD):
        left, right = right, left
    wins: Expression = Call(">" if operator == "max" else "<", (left, right))
    if right == ZERO:
        return Guard(left, wins)
    return choose(wins if isinstance(right, Number) else joined("or", [wins, is_nan(right)]), left, right)


def all_of(conditions: Iterable[Expression | None]) -> Expression | None:
    """None stands for a condition that always holds, here and in `any_of`."""
    stated = [condition for condition in conditions if condition is not None]
    return joined("and", stated) if stated else None


def any_of(conditions: Iterable[Expression | None]) -> Expression | None:
    listed = list(conditions)
    stated = [condition for condition in listed if condition is not None]
    return joined("or", stated) if len(stated) == len(listed) else None
