"""The tree of a kernel's right side."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from autotune.language.index import Index


@dataclass(frozen=True)
class Number:
    value: float

    def __str__(self) -> str:
        return repr(self.value).removesuffix(".0")


@dataclass(frozen=True)
class Access:
    tensor: str
    subscripts: tuple[Index, ...]

    @cached_property
    def loops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(loop for subscript in self.subscripts for loop in subscript.loops))

    def __str__(self) -> str:
        return f"{self.tensor}[{','.join(map(str, self.subscripts))}]"


@dataclass(frozen=True)
class Product:
    factors: tuple[Expression, ...]

    def __str__(self) -> str:
        negated = self.factors[0] == MINUS_ONE
        shown = (f"({f})" if isinstance(f, Sum) else str(f) for f in self.factors[negated:])
        return "-" * negated + " * ".join(shown)


@dataclass(frozen=True)
class Sum:
    """A difference is a sum whose term has the factor -1."""

    terms: tuple[Expression, ...]

    def __str__(self) -> str:
        return " + ".join(map(str, self.terms)).replace(" + -", " - ")


Expression = Number | Access | Product | Sum
MINUS_ONE = Number(-1.0)


def multiply(factors: Iterable[Expression]) -> Expression:
    flat = tuple(
        f for factor in factors for f in (factor.factors if isinstance(factor, Product) else [factor])
    )
    return flat[0] if len(flat) == 1 else Product(flat)


def add(terms: Iterable[Expression]) -> Expression:
    flat = tuple(t for term in terms for t in (term.terms if isinstance(term, Sum) else [term]))
    return flat[0] if len(flat) == 1 else Sum(flat)


def negate(expression: Expression) -> Expression:
    return Number(-expression.value) if isinstance(expression, Number) else multiply([MINUS_ONE, expression])


def accesses(expression: Expression) -> Iterator[Access]:
    """Every access, from left to right."""
    match expression:
        case Access():
            yield expression
        case Product(children) | Sum(children):
            for child in children:
                yield from accesses(child)


def count_terms(expression: Expression) -> int:
    """How many terms there are once the expression is multiplied out."""
    match expression:
        case Sum(terms):
            return sum(map(count_terms, terms))
        case Product(factors):
            total = 1
            for factor in factors:
                total *= count_terms(factor)
            return total
    return 1


def by_reductions(expression: Expression, reductions: Collection[str]) -> dict[frozenset[str], Expression]:
    """Splits a sum into parts whose terms use the same reduction loops, multiplying out only as needed."""
    parts: dict[frozenset[str], list[Expression]] = {}
    match expression:
        case Number():
            return {frozenset(): expression}
        case Access():
            return {frozenset(expression.loops).intersection(reductions): expression}
        case Sum(terms):
            for term in terms:
                for loops, part in by_reductions(term, reductions).items():
                    parts.setdefault(loops, []).append(part)
        case Product((first, *rest)):
            others = by_reductions(multiply(rest), reductions)
            for left_loops, left in by_reductions(first, reductions).items():
                for right_loops, right in others.items():
                    parts.setdefault(left_loops | right_loops, []).append(multiply([left, right]))
    if len(parts) == 1:
        return dict.fromkeys(parts, expression)
    return {loops: add(terms) for loops, terms in parts.items()}
