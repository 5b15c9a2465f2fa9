"""Turns guards and quotients into factors, as the nest tree's values have them."""

from __future__ import annotations

from collections.abc import Collection

from autotune.language.expression import (
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Reduction,
    Sum,
    grouped,
    multiply,
)
from autotune.language.grouping import is_elementwise
from autotune.language.operators import REDUCERS, gives_index
from autotune.nests.values import ZERO, divisor, when, without_guards


def flattened(node: Expression, output: Collection[str]) -> Expression:
    """`output` has the loops of the statement's result."""
    match node:
        case Guard(value, condition):
            return multiply([flattened(value, output), *map(when, _conjuncts(condition, output))])
        case Call("/", (numerator, denominator)):
            return multiply([flattened(numerator, output), divisor(flattened(denominator, output))])
        case Reduction(body=Guard(value, condition)) if gives_index(node):
            guards = multiply(map(when, _conjuncts(condition, output)))
            return node.with_children([Guard(flattened(value, output), guards)])
        case Reduction(reducer, _, body) if not gives_index(node) and not REDUCERS[reducer].skips_absent:
            return node.with_children([_seeing_zeros(body, output)])
        case Product((first, *rest)):
            later = (_later_factor(factor, node, output) for factor in rest)
            return multiply([flattened(first, output), *later])
    return node.with_children([flattened(child, output) for child in node.children])


def _later_factor(factor: Expression, product: Product, output: Collection[str]) -> Expression:
    """One that was written in parentheses stays a group, but for its guards, which may bound the loops."""
    flat = flattened(factor, output)
    is_quotient = isinstance(factor, Call) and factor.operator == "/"
    if isinstance(factor, Product) or (is_quotient and is_elementwise(product, output)):
        value, guards = without_guards(flat)
        return multiply([grouped(value), *guards])
    return flat


def _conjuncts(condition: Expression, output: Collection[str]) -> list[Expression]:
    if isinstance(condition, Call) and condition.operator == "and":
        return [part for argument in condition.arguments for part in _conjuncts(argument, output)]
    match condition:
        case Product((Number(1), Guard(Number(1), test))):
            return _conjuncts(test, output)
    return [flattened(condition, output)]


def _seeing_zeros(body: Expression, output: Collection[str]) -> Expression:
    """A body that is zero where it would be absent. Only a guard around the whole of it leaves points out."""
    value, conditions = (
        (body.value, _conjuncts(body.condition, output)) if isinstance(body, Guard) else (body, [])
    )
    return multiply([Sum((flattened(value, output), ZERO)), *map(when, conditions)])
