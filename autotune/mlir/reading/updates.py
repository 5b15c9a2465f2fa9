"""Turns what a body yields at each point into the right side of a statement."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.expression import (
    MINUS_ONE,
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Reduction,
    Sum,
    accesses,
    add,
    choose,
    joined,
    multiply,
    negate,
    rewritten,
)
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.language.terms import by_reductions
from autotune.language.types import ElementType
from autotune.mlir.reading.values import (
    OLD,
    ZERO,
    is_nan,
    is_number,
    negation,
    number_extreme,
    reads_output,
)

_REDUCER_OF = {reducer.operator: name for name, reducer in REDUCERS.items() if not reducer.gives_index}


@frozen
class Update:
    """A body that combines `term` into the output wherever `condition` holds; with None, everywhere."""

    reducer: str
    term: Expression
    condition: Expression | None = None
    replaces_nan: bool = False
    """Whether a NaN in the output gives way to the term, as under `maxnumf`."""

    def over(
        self, loops: Sequence[str], start: Expression, dtype: ElementType, stored: Expression | None
    ) -> Expression:
        """The output once these loops have run, if it held `start`.

        A sparse output gets an entry where `stored` holds at some point. None stands for every element.
        """
        body = self.term if self.condition is None else Guard(self.term, self.condition)
        if self.reducer == "sum" and start == ZERO:
            return _summed(body, loops)
        total = self._from(start, body, tuple(loops), dtype)
        if stored is not None and isinstance(start, Number):
            return Guard(total, Reduction("any", tuple(loops), stored))
        return total

    def _from(
        self, start: Expression, body: Expression, loops: tuple[str, ...], dtype: ElementType
    ) -> Expression:
        if self.reducer == "sum":
            return add([start, _summed(body, loops)])
        reducer, total = REDUCERS[self.reducer], Reduction(self.reducer, loops, body)
        if start == Number(reducer.identity(dtype)):
            return total
        if reducer.operator == "*":
            return multiply([start, total])
        combined = Call(reducer.operator, (start, total))
        if not self.replaces_nan or isinstance(start, Number):
            return combined
        assert self.condition is not None
        return choose(
            joined("and", [is_nan(start), Reduction("any", loops, self.condition)]), total, combined
        )


def _summed(body: Expression, loops: Sequence[str]) -> Expression:
    """A term is summed unasked only over the loops that it uses."""
    uses_all = all(len(used) == len(loops) for used in by_reductions(body, loops))
    return body if uses_all else Reduction("sum", tuple(loops), body)


def update_of(result: Expression) -> Update | None:
    """None unless the result combines the output's old value with something else, just once."""
    if isinstance(result, Sum) and result.branches and result.branches[0] != OLD:
        term = result.branches[0]
        for reducer in ("min", "max"):
            if result == number_extreme(reducer, term, OLD):
                return Update(reducer, term, is_number(term), replaces_nan=True)
    if isinstance(result, Sum) and result.branches and OLD in (result.branches[0], result.branches[2]):
        then, condition, otherwise = result.branches
        inner = update_of(then if otherwise == OLD else otherwise)
        holds = condition if otherwise == OLD else negation(condition)
        if inner is None:
            return None
        return replace(inner, condition=joined("and", filter(None, [holds, inner.condition])))
    match result:
        case Sum() | Product() if (linear := _linear(result)) and linear[0] == 1 and linear[1]:
            return Update("sum", linear[1])
        case Product(factors) if factors.count(OLD) == 1:
            return Update("prod", multiply(factor for factor in factors if factor != OLD))
        case Call(operator, (left, right)) if operator in _REDUCER_OF and (left == OLD) != (right == OLD):
            return Update(_REDUCER_OF[operator], right if left == OLD else left)
    return None


def _linear(expression: Expression) -> tuple[int, Expression | None] | None:
    """How many times the expression adds the old value, and what else it adds."""
    match expression:
        case _ if expression == OLD:
            return 1, None
        case Sum(terms) if reads_output(expression):
            parts = [_linear(term) or (0, term) for term in terms]
            rest = [part for _, part in parts if part]
            return sum(count for count, _ in parts), add(rest) if rest else None
        case Product((sign, *factors)) if sign == MINUS_ONE and (inner := _linear(multiply(factors))):
            return -inner[0], inner[1] and negate(inner[1])
    return None


def only_adds(result: Expression) -> bool:
    update = update_of(result)
    return update is not None and update.reducer == "sum" and not reads_output(update.term)


def with_old_value(expression: Expression, old: Callable[[], Expression]) -> Expression:
    return rewritten(expression, lambda node: old() if node == OLD else node)


def _reads_value(condition: Expression) -> bool:
    """Whether a condition asks more of a sparse output than whether it stores an entry."""
    if isinstance(condition, Call) and OPERATORS[condition.operator].takes_truth:
        return any(map(_reads_value, condition.arguments))
    return condition != OLD and reads_output(condition)


def require_reduction(result: Expression, sparse: bool) -> Update:
    """`sparse` says that the output has a format, whose entries stay put while their values change."""
    update = update_of(result)
    reads_running_value = _reads_value if sparse else reads_output
    if update is None or reads_output(update.term) or reads_running_value(update.condition or ZERO):
        raise KernelError(
            "Under a reduction loop, the body must combine the output's old value with one other value "
            "exactly once: by +, *, min, max, and, or. A select must keep the old value where the other "
            "is NaN, or the result would depend on the order. Or use arith.minimumf or maximumf."
        )
    return update


def in_operand_order(expression: Expression, inputs: Sequence[Expression]) -> Expression:
    """To break a cycle MLIR tries its operands in turn, and our sorter goes from left to right."""

    def numbers(part: Expression) -> list[int]:
        return list(dict.fromkeys(inputs.index(access) for access in accesses(part) if access in inputs))

    if numbers(expression) == sorted(numbers(expression)):
        return expression
    parts = [in_operand_order(part, inputs) for part in expression.children]
    commutes = isinstance(expression, Product) or (isinstance(expression, Sum) and not expression.branches)
    return expression.with_children(sorted(parts, key=numbers) if commutes else parts)
