"""The tree of a statement's right side. Printing a tree gives text that parses back to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from enum import IntEnum, auto
from functools import reduce
from typing import TypeGuard

from autotune.frozen import cached_property, frozen, replace
from autotune.language.index import Index, Lookup

MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
"""Each comparison, and the one that holds with its sides swapped."""
NEGATED = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
COMPARISONS = tuple(MIRRORED)


class Precedence(IntEnum):
    """How tightly a form binds, as in Python."""

    GUARD = auto()
    OR = auto()
    AND = auto()
    NOT = auto()
    COMPARISON = auto()
    SUM = auto()
    PRODUCT = auto()
    SIGNED = auto()
    POWER = auto()
    ATOM = auto()


# For each infix operator: its own precedence, and the least that its left and right arguments may have.
_INFIX = {
    "or": (Precedence.OR, Precedence.OR, Precedence.AND),
    "and": (Precedence.AND, Precedence.AND, Precedence.NOT),
    **dict.fromkeys(COMPARISONS, (Precedence.COMPARISON, Precedence.SUM, Precedence.SUM)),
    **dict.fromkeys(("/", "//", "%"), (Precedence.PRODUCT, Precedence.PRODUCT, Precedence.SIGNED)),
    "**": (Precedence.POWER, Precedence.ATOM, Precedence.SIGNED),
}


class Expression:
    """A node of the tree: a frozen dataclass, which overrides the first two members if it has children."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return ()

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return self

    @cached_property
    def free_loops(self) -> frozenset[str]:
        """The loops that the value depends on: those that it uses, less those that its reductions bind."""
        return frozenset[str]().union(*(child.free_loops for child in self.children))

    @cached_property
    def tree_depth(self) -> int:
        return 1 + max((child.tree_depth for child in self.children), default=0)

    @cached_property
    def tree_size(self) -> int:
        return 1 + sum(child.tree_size for child in self.children)

    @property
    def precedence(self) -> Precedence:
        return Precedence.ATOM

    def shown(self, least: Precedence) -> str:
        """The text, in parentheses if it binds less tightly than `least`."""
        return str(self) if self.precedence >= least else f"({self})"


@frozen
class Number(Expression):
    value: int | float | complex
    has_point: bool = field(default=False, compare=False)
    """Whether it was written with a point or an exponent, and so is a float to Python even if it is whole."""

    @property
    def precedence(self) -> Precedence:
        return Precedence.SIGNED if str(self).startswith("-") else Precedence.ATOM

    def __str__(self) -> str:
        if not isinstance(self.value, complex):
            return repr(self.value).removesuffix(".0")
        real, imaginary = self.value.real, self.value.imag
        if real == 0:
            return f"{Number(imaginary)}j"
        return f"({Number(real)} {'-' if imaginary < 0 else '+'} {Number(abs(imaginary))}j)"


@frozen
class Access(Expression):
    tensor: str
    subscripts: tuple[Index, ...]

    @cached_property
    def loops(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(loop for subscript in self.subscripts for loop in subscript.loops))

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return frozenset(self.loops)

    @property
    def lookups(self) -> list[Lookup]:
        return [index.lookup for index in self.subscripts if index.lookup]

    def __str__(self) -> str:
        return f"{self.tensor}[{','.join(map(str, self.subscripts))}]"


@frozen
class LoopIndex(Expression):
    """A loop's index, as a number."""

    loop: str

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return frozenset([self.loop])

    def __str__(self) -> str:
        return "(not)" if self.loop == "not" else self.loop


@frozen
class Stored(Expression):
    """An input with a format, as a condition: 1 where it stores an entry, and absent elsewhere."""

    access: Access

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.access,)

    def with_children(self, children: Sequence[Expression]) -> Expression:
        (access,) = children
        assert isinstance(access, Access)
        return Stored(access)

    def __str__(self) -> str:
        return str(self.access)


@frozen
class PointsTo(Expression):
    """The condition that an index array has a loop's value. No user can write it: see `scatter.py`."""

    lookup: Lookup
    loop: str

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return frozenset([*self.lookup.loops, self.loop])

    def __str__(self) -> str:
        return f"({self.lookup} == {self.loop})"


@frozen
class Product(Expression):
    factors: tuple[Expression, ...]
    is_group: bool = field(default=False, compare=False)
    """Whether it stays one factor of a product around it, so that its own factors are multiplied first."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.factors

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return grouped(multiply(children)) if self.is_group else multiply(children)

    @property
    def precedence(self) -> Precedence:
        return Precedence.PRODUCT

    def __str__(self) -> str:
        if self.factors[0] == MINUS_ONE:
            return "-" + " * ".join(factor.shown(Precedence.SIGNED) for factor in self.factors[1:])
        return _joined_factors(self.factors)


@frozen
class Sum(Expression):
    """A difference is a sum whose term has the factor -1."""

    terms: tuple[Expression, ...]
    is_group: bool = field(default=False, compare=False)
    """Whether its terms are added to each other before any of them is added to something else."""

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.terms

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return grouped(add(children)) if self.is_group else add(children)

    @property
    def branches(self) -> tuple[Expression, Expression, Expression] | None:
        """`a`, `c` and `b`, if this sum is `a if c else b`."""
        match self.terms:
            case (Guard(then, condition), Guard(otherwise, Call("not", (negated,)))) if negated == condition:
                return then, condition, otherwise
        return None

    @property
    def precedence(self) -> Precedence:
        return Precedence.GUARD if self.branches else Precedence.SUM

    def __str__(self) -> str:
        if self.branches:
            return f"{self.terms[0]} else {self.branches[2]}"
        return " ".join([self.terms[0].shown(Precedence.SUM), *map(_signed_term, self.terms[1:])])


@frozen
class Call(Expression):
    """A row of `OPERATORS` other than + and *, applied to its arguments."""

    operator: str
    arguments: tuple[Expression, ...]

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.arguments

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return Call(self.operator, tuple(children))

    @property
    def precedence(self) -> Precedence:
        if self.operator in _INFIX:
            return _INFIX[self.operator][0]
        return Precedence.NOT if self.operator == "not" else Precedence.ATOM

    def __str__(self) -> str:
        if self.operator in _INFIX:
            left, right = map(Expression.shown, self.arguments, _INFIX[self.operator][1:])
            return f"{left} {self.operator} {right}"
        if self.operator == "not":
            return f"not {self.arguments[0].shown(Precedence.NOT)}"
        return f"{self.operator}({', '.join(map(str, self.arguments))})"


@frozen
class Reduction(Expression):
    """A row of `REDUCERS` over `loops`. If the body is a `Guard`, the points where it fails are left out."""

    reducer: str
    loops: tuple[str, ...]
    body: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.body,)

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return Reduction(self.reducer, self.loops, *children)

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return self.body.free_loops.difference(self.loops)

    def __str__(self) -> str:
        return f"{self.reducer}[{','.join(self.loops)}]({self.body})"


@frozen
class Guard(Expression):
    """`value` where `condition` is not zero, and absent elsewhere."""

    value: Expression
    condition: Expression

    @property
    def children(self) -> tuple[Expression, ...]:
        return self.value, self.condition

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return Guard(*children)

    @property
    def precedence(self) -> Precedence:
        return Precedence.GUARD

    def __str__(self) -> str:
        return f"{self.value.shown(Precedence.OR)} if {self.condition.shown(Precedence.OR)}"


@frozen
class Top(Expression):
    """A condition. Of the points of `loop` where `value` is present, it holds at the `count` largest."""

    loop: str
    value: Expression
    count: int

    @property
    def children(self) -> tuple[Expression, ...]:
        return (self.value,)

    def with_children(self, children: Sequence[Expression]) -> Expression:
        return replace(self, value=children[0])

    @cached_property
    def free_loops(self) -> frozenset[str]:
        return self.value.free_loops | {self.loop}

    def __str__(self) -> str:
        return f"top[{self.loop}]({self.value}, {self.count})"


MINUS_ONE = Number(-1.0)


def _joined_factors(factors: Sequence[Expression]) -> str:
    first, *rest = factors
    return " * ".join([first.shown(Precedence.PRODUCT), *(f.shown(Precedence.SIGNED) for f in rest)])


def _signed_term(term: Expression) -> str:
    if isinstance(term, Product) and term.factors[0] == MINUS_ONE:
        return f"- {_joined_factors(term.factors[1:])}"
    text = term.shown(Precedence.PRODUCT)
    leading = term.factors[0] if isinstance(term, Product) else term
    return f"- {text[1:]}" if isinstance(leading, Number) and text.startswith("-") else f"+ {text}"


def multiply(factors: Iterable[Expression]) -> Expression:
    flat = _spread(factors, Product)
    return flat[0] if len(flat) == 1 else Product(flat)


def add(terms: Iterable[Expression]) -> Expression:
    flat = _spread(terms, Sum)
    return flat[0] if len(flat) == 1 else Sum(flat)


def _spread(parts: Iterable[Expression], kind: type[Sum | Product]) -> tuple[Expression, ...]:
    return tuple(
        each
        for part in parts
        for each in (part.children if isinstance(part, kind) and not part.is_group else [part])
    )


def grouped(expression: Expression, is_group: bool = True) -> Expression:
    """As in parentheses: rounding and overflow make `c + (b - a)` another value than `c + b - a`."""
    return replace(expression, is_group=is_group) if isinstance(expression, Sum | Product) else expression


def negate(expression: Expression) -> Expression:
    if isinstance(expression, Number):
        return replace(expression, value=-expression.value)
    return multiply([MINUS_ONE, expression])


def choose(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    """`then if condition else otherwise`."""
    return Sum((Guard(then, condition), Guard(otherwise, Call("not", (condition,)))))


def joined(operator: str, conditions: Iterable[Expression]) -> Expression:
    """One condition or more, with "and" or "or" between them."""
    return reduce(lambda left, right: Call(operator, (left, right)), dict.fromkeys(conditions))


def conjuncts(condition: Expression) -> tuple[Expression, ...]:
    """The parts that must all hold."""
    if isinstance(condition, Call) and condition.operator == "and":
        return tuple(part for argument in condition.arguments for part in conjuncts(argument))
    return (condition,)


def walk(expression: Expression) -> Iterator[Expression]:
    """Every node, from left to right, each before its children."""
    pending = [expression]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def rewritten(expression: Expression, rule: Callable[[Expression], Expression]) -> Expression:
    """The tree with `rule` applied to every node, children first."""
    return rule(expression.with_children([rewritten(child, rule) for child in expression.children]))


def accesses(expression: Expression) -> Iterator[Access]:
    """Every access, from left to right, those inside a `Stored` included."""
    return (node for node in walk(expression) if isinstance(node, Access))


def access_of(lookup: Lookup) -> Access:
    return Access(lookup.array, tuple(map(Index.of, lookup.loops)))


def loops_of(expression: Expression) -> tuple[str, ...]:
    """Every loop, free or bound: those of the subscripts by first appearance, then any others."""
    found = [loop for access in accesses(expression) for loop in access.loops]
    for node in walk(expression):
        if isinstance(node, Reduction):
            found += node.loops
        elif isinstance(node, LoopIndex | Top):
            found.append(node.loop)
    return tuple(dict.fromkeys(found))


def as_index(expression: Expression) -> Index | None:
    """The expression as an affine function of the loops with whole coefficients, if it is one."""
    match expression:
        case LoopIndex(loop):
            return Index.of(loop)
        case Number(value) if not isinstance(value, complex) and value % 1 == 0:
            return Index((), int(value))
        case Sum(children) | Product(children):
            parts = [as_index(child) for child in children]
            if not _all_present(parts):
                return None
            if isinstance(expression, Sum):
                return sum(parts, Index())
            scaled, *scales = sorted(parts, key=lambda part: not part.terms)
            for scale in scales:
                if scale.terms:
                    return None
                scaled *= scale.constant
            return scaled
    return None


def compared_indices(expression: Expression) -> tuple[Index, Index] | None:
    """The two sides of a comparison such as `k < i + 1`, which is exact whatever the kernel's type."""
    if isinstance(expression, Call) and expression.operator in COMPARISONS:
        sides = [as_index(side) for side in expression.arguments]
        if _all_present(sides):
            return sides[0], sides[1]
    return None


def _all_present(indices: list[Index | None]) -> TypeGuard[list[Index]]:
    return None not in indices
