"""What the reference reads off an expression: its terms, and where it is absent."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import reduce
from itertools import product

import numpy as np

from autotune.frozen import frozen
from autotune.language.conversions import conversion_type
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    compared_indices,
)
from autotune.language.index import Index
from autotune.measure.reference.operations import FUNCTIONS

ONE = Number(1)
_ABSENT = Guard(Number(0), Number(0))
Listing = Callable[[Access], Collection[str]]
"""The loops that an access lists: all for a sparse operand, and none for a dense one."""


@frozen
class Holds(Expression):
    """1 where the condition holds, and absent elsewhere."""

    condition: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.condition,)


@frozen
class Exists(Expression):
    """1 where the value is present, and absent elsewhere."""

    value: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.value,)


def diagonal(condition: Expression) -> Index | None:
    """For the like of `i == j + 1`: the function of two loops that is zero where it holds."""
    if isinstance(condition, Call) and condition.operator == "==" and (sides := compared_indices(condition)):
        difference = sides[0] + sides[1] * -1
        return difference if len(difference.terms) == len(condition.free_loops) == 2 else None
    return None


def conditions(condition: Expression) -> list[Expression]:
    """The parts that must all hold, each as a factor."""
    if isinstance(condition, Call) and condition.operator == "and":
        return [part for argument in condition.arguments for part in conditions(argument)]
    return [condition if isinstance(condition, Stored) else Holds(condition)]


def multiplied_out(expression: Expression) -> list[list[Expression]]:
    """The terms, each as its factors. A guard's condition and a divisor are factors of each term."""
    match expression:
        case Sum(terms):
            return [term for part in terms for term in multiplied_out(part)]
        case Product(factors):
            return [[f for part in choice for f in part] for choice in product(*map(multiplied_out, factors))]
        case Guard(value, condition):
            return [[*term, *conditions(condition)] for term in multiplied_out(value)]
        case Call("/", (numerator, divisor)):
            return [[*term, Call("/", (ONE, divisor))] for term in multiplied_out(numerator)]
    return [[expression]]


def with_explicit_sums(right: Expression, output: Collection[str]) -> Expression:
    """The right side of a statement, with each term summed over those of its loops that the output lacks."""
    if right.free_loops <= set(output):
        return right
    terms = (Product(tuple(factors)) for factors in multiplied_out(right))
    return Sum(tuple(Reduction("sum", tuple(sorted(term.free_loops - set(output))), term) for term in terms))


def where_empty(right: Expression) -> tuple[str, Expression] | None:
    """For a `min` or `max`, perhaps guarded: which, and a value that is present where it has no point."""
    match right:
        case Guard(value, condition) if found := where_empty(value):
            return found[0], Guard(found[1], condition)
        case Reduction("min" | "max" as reducer, loops, body):
            points = Guard(ONE, body.condition) if isinstance(body, Guard) else ONE
            return reducer, Guard(ONE, Call("not", (Reduction("any", loops, points),)))
    return None


def needed_arguments(call: Call) -> tuple[Expression, ...]:
    """The call is absent if any of these is."""
    if call.operator in ("/", "//", "%", "leaky_relu"):
        return call.arguments[:1]
    return call.arguments if call.operator == "and" else ()


def sparse_arguments(call: Call) -> tuple[Expression, ...]:
    """The call is absent if there are such arguments, and all of them are."""
    if conversion_type(call):
        return tuple(a for a in call.arguments if not isinstance(a, Number))
    samples = [np.asarray((a.value if isinstance(a, Number) else 0) + 0.0) for a in call.arguments]
    keeps_zero = FUNCTIONS[call.operator](*samples) == 0
    return tuple(a for a in call.arguments if keeps_zero and not isinstance(a, Number))


def listed_loops(expression: Expression, listing: Listing) -> frozenset[str]:
    """The loops along which the expression is present at the entries of sparse operands only."""
    needed = expression.children
    either: tuple[Expression, ...] = ()
    match expression:
        case Access():
            return frozenset(listing(expression))
        case Holds(condition) if diagonal(condition):
            return condition.free_loops
        case Reduction(reducer, loops, body):
            return listed_loops(body, listing).difference(loops) if reducer in ("sum", "any") else frozenset()
        case Sum(terms):
            needed, either = (), terms
        case Call():
            needed, either = needed_arguments(expression), sparse_arguments(expression)
    found = [listed_loops(child, listing) for child in needed]
    if either:
        found.append(frozenset.intersection(*(listed_loops(child, listing) for child in either)))
    return frozenset[str]().union(*found)


def split_at_entries(expression: Expression, listing: Listing) -> tuple[Expression, Expression] | None:
    """For the like of `exp(A[i,k] - m[i])`: where it has entries, and its simpler form elsewhere."""
    entries: list[Expression] = []

    def elsewhere(node: Expression) -> Expression:
        access = node.access if isinstance(node, Stored) else node
        if isinstance(access, Access) and set(listing(access)) == expression.free_loops:
            entries.append(Stored(access))
            return _ABSENT
        if isinstance(node, Holds):
            return Holds(elsewhere(node.condition))
        if isinstance(node, Reduction | Stored | Top):
            return node
        return node.with_children([elsewhere(child) for child in node.children])

    if listed_loops(expression, listing) == expression.free_loops:
        return None
    background = elsewhere(expression)
    if background.free_loops == expression.free_loops:
        return None
    return reduce(lambda left, right: Call("or", (left, right)), dict.fromkeys(entries)), background
