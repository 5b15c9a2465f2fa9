"""The chain rule within one expression. For complex values it follows PyTorch: derivatives are conjugated."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cache, reduce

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
    conjuncts,
    joined,
    multiply,
    rewritten,
)
from autotune.language.operators import OPERATORS, gives_index, operator_of
from autotune.language.parser import parse_statements

ZERO, ONE = Number(0), Number(1)


@frozen
class Term:
    """The product of `factors` where all the `conditions` hold."""

    factors: tuple[Expression, ...] = ()
    conditions: tuple[Expression, ...] = ()

    def times(self, factor: Expression) -> Term:
        match factor:
            case Number(1):
                return self
            case Product(factors):
                return reduce(Term.times, factors, self)
            case Guard(value, condition):
                return self.times(value).where(condition)
            case Call("/", (numerator, divisor)) if numerator != ONE:
                return self.times(numerator).times(Call("/", (ONE, divisor)))
        return Term((*self.factors, factor), self.conditions)

    def where(self, *conditions: Expression) -> Term:
        parts = (part for condition in conditions for part in conjuncts(condition))
        return Term(self.factors, tuple(dict.fromkeys((*self.conditions, *parts))))

    @property
    def product(self) -> Expression:
        return multiply(self.factors or [ONE])

    @property
    def expression(self) -> Expression:
        return guarded(self.product, self.conditions)


def guarded(value: Expression, conditions: Sequence[Expression]) -> Expression:
    return Guard(value, joined("and", conditions)) if conditions else value


def unguarded(expression: Expression) -> tuple[Expression, tuple[Expression, ...]]:
    """The value and the conditions of the outermost guard, if there is one."""
    if isinstance(expression, Guard):
        return expression.value, conjuncts(expression.condition)
    return expression, ()


def summed(value: Expression, loops: Sequence[str]) -> Expression:
    return Reduction("sum", tuple(loops), value) if loops else value


def varies(expression: Expression, tensors: Collection[str]) -> bool:
    """Whether a gradient flows through the expression to any of these tensors. None flows into a truth."""
    match expression:
        case Access(tensor):
            return tensor in tensors
        case Stored() | Top():
            return False
        case Reduction() if gives_index(expression):
            return False
        case Guard(value):
            return varies(value, tensors)
        case Call() | Reduction() if (operator := operator_of(expression)) and operator.gives_truth:
            return False
        case Call() if (type := conversion_type(expression)) and type.exact:
            return False
    return any(varies(child, tensors) for child in expression.children)


@frozen
class ChainRule:
    tensors: Collection[str]
    """Those whose gradients are wanted."""
    is_complex: bool
    known: Mapping[Expression, Access] = field(default_factory=dict)
    """Values that have a name, and so need not be computed again."""

    def shares(self, expression: Expression, gradient: Term) -> Iterator[tuple[Access, Term]]:
        """Each access's share of the expression's gradient. No reduction in the expression may vary."""
        if not varies(expression, self.tensors):
            return
        match expression:
            case Access():
                yield expression, gradient
            case Guard(value, condition):
                yield from self.shares(value, gradient.where(condition))
            case Sum(terms):
                for term in terms:
                    yield from self.shares(term, gradient)
            case Product(factors):
                for n, factor in enumerate(factors):
                    others = multiply([*factors[:n], *factors[n + 1 :]])
                    yield from self.shares(factor, self.scaled(gradient, others))
            case Call(operator, arguments):
                for n, argument in enumerate(arguments):
                    derivative = _derivative(operator, n, arguments)
                    derivative = rewritten(derivative, lambda node: self.known.get(node, node))
                    if self.is_complex and operator in ("conj", "real", "imag", "abs"):
                        yield from self.shares(argument, _not_holomorphic(operator, gradient, derivative))
                    elif derivative != ZERO:
                        yield from self.shares(argument, self.scaled(gradient, derivative))
            case _:
                raise AssertionError(expression)

    def scaled(self, gradient: Term, derivative: Expression) -> Term:
        term = Term().times(derivative)
        factors = map(_conjugate, term.factors) if self.is_complex else term.factors
        return reduce(Term.times, factors, gradient.where(*term.conditions))


def _not_holomorphic(operator: str, gradient: Term, derivative: Expression) -> Term:
    if operator == "conj":
        return Term(tuple(map(_conjugate, gradient.factors)), gradient.conditions)
    real = Term((Call("real", (gradient.product,)),), gradient.conditions)
    return real.times(Number(1j) if operator == "imag" else derivative)


def _conjugate(value: Expression) -> Expression:
    match value:
        case Number(number):
            return Number(number.conjugate())
        case Call("conj", (argument,)):
            return argument
    return Call("conj", (value,))


def _derivative(operator: str, by: int, arguments: Sequence[Expression]) -> Expression:
    def filled_in(node: Expression) -> Expression:
        return arguments["ab".index(node.tensor)] if isinstance(node, Access) else _folded(node)

    return rewritten(_parsed(OPERATORS[operator].derivatives[by]), filled_in)


@cache
def _parsed(text: str) -> Expression:
    return parse_statements("derivative[] = " + re.sub(r"\b[ab]\b", r"\g<0>[]", text))[0].right


def _folded(node: Expression) -> Expression:
    """A constant exponent must stay a number, for `A ** 2` to be absent where `A` is."""
    numbers = [child.value for child in node.children if isinstance(child, Number)]
    match node:
        case Sum(terms) if len(numbers) == len(terms):
            return Number(sum(numbers))
        case Product(factors) if len(numbers) == len(factors):
            return Number(np.prod(numbers).item())
        case Call("!=", (Number(left), Number(right))):
            return Number(int(left != right))
        case Call("**", (base, Number(1))):
            return base
        case Guard(value, Number(holds)):
            return value if holds else ZERO
    return node
