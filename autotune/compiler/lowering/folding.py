"""Computes each part of a value as soon as its loops are known, which hoists it out of the loops inside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.frozen import frozen, replace
from autotune.language.absence import Present, absence_causes
from autotune.language.conversions import conversion_type
from autotune.language.expression import Call, Expression, Guard, Number, Product, Sum, grouped
from autotune.language.operators import OPERATORS
from autotune.language.types import TYPES
from autotune.loops import arithmetic as a
from autotune.loops.ir import TRUE, Const, Expr, type_of
from autotune.nests.values import Coordinate, IndexTest, Size, divisor, is_divisor

_LONGEST_CHAIN = 32


@frozen
class Folding:
    arrays: Arrays
    scope: Scope
    type: str
    branches: bool
    """Whether a guard that is decided here may skip code. Otherwise it masks its value."""

    def of(self, node: Expression) -> Expression:
        match node:
            case Number(value):
                return MaybeValue(a.number(value, self.type))
            case Size(extent):
                return MaybeValue(self.arrays.extent(extent))
            case Coordinate(index) if not self.scope.unbound(index):
                at = self.scope.evaluate(index)
                return MaybeValue(a.binary(node.comparison, at, 0) if isinstance(node, IndexTest) else at)
            case Product(factors):
                return grouped(self._product(factors), node.is_group)
            case Sum(terms):
                return grouped(self._sum([self.of(term) for term in terms]), node.is_group)
            case Call(type, (argument,)) if conversion_type(node):
                inner = replace(self, type=type).of(argument)
                if not isinstance(inner, MaybeValue):
                    return node.with_children([inner])
                # A truth is 0 or 1 in any type.
                return inner if type_of(inner.expr) == "bool" else inner.cast(type)
            case Call() | Guard() | Present():
                # A number stays one, since it has a say in where the call is absent.
                known = node.with_children(
                    [c if isinstance(c, Number) else self.of(c) for c in node.children]
                )
                return (
                    self._applied(known)
                    if all(isinstance(c, Number | MaybeValue) for c in known.children)
                    else known
                )
        return node

    def _product(self, factors: Sequence[Expression]) -> Expression:
        parts = [divisor(self.of(f.children[1])) if is_divisor(f) else self.of(f) for f in factors]
        known, others = _split(parts, _is_known)
        if TYPES[self.type].is_half:
            # In so small a range, another order of the factors could overflow.
            leading = len(list(takewhile(_is_known, parts)))
            known, others = parts[:leading], parts[leading:]
        elif others and all(isinstance(part.expr, Const) for part in known if isinstance(part, MaybeValue)):
            # Dividing a constant now would turn an exact quotient into a product with a reciprocal.
            known, others = _split(parts, lambda part: isinstance(part, MaybeValue))
        if len(known) < 2 and others:
            return Product((*known, *others))
        values = [part for part in known if isinstance(part, MaybeValue)]
        total = self._multiplied(known)
        value = MaybeValue(
            total, a.all_of(*(v.present for v in values)), a.all_of(*(v.valid for v in values))
        )
        return Product((self._kept(value), *others)) if others else value

    def _multiplied(self, parts: Sequence[Expression]) -> Expr:
        """From left to right, except that a divisor waits for something to divide."""
        one = a.number(1, self.type)
        total: Expr = one
        waiting: list[Expr] = []
        for count, part in enumerate(parts, 1):
            if isinstance(part, MaybeValue):
                total = a.multiply(total, part.cast(self.type).expr)
            else:
                denominator = part.children[1]
                assert isinstance(denominator, MaybeValue)
                waiting.append(denominator.cast(self.type).or_identity())
            while waiting and (total != one or count == len(parts)):
                total = a.apply("/", total, waiting.pop(0))
            total = self._shortened(total, count)
        return total

    def _sum(self, parts: Sequence[Expression]) -> Expression:
        """Terms that round are added from left to right, so only the leading ones can be added early."""
        if TYPES[self.type].exact:
            parts = sorted(parts, key=lambda part: not isinstance(part, MaybeValue))
        leading = takewhile(lambda part: isinstance(part, MaybeValue), parts)
        values = [part for part in leading if isinstance(part, MaybeValue)]
        others = parts[len(values) :]
        if len(values) < 2:
            return Sum(tuple(parts))
        terms = [value.cast(self.type).or_identity() for value in values]
        total, *rest = [term for term in terms if term != a.number(0, self.type)] or terms[:1]
        for count, term in enumerate(rest, 1):
            total = self._shortened(a.add(total, term), count)
        value = MaybeValue(total, *_either(values))
        return Sum((self._kept(value), *others)) if others else value

    def _shortened(self, chain: Expr, length: int) -> Expr:
        """A long one is cut into named steps, since passes recurse into expressions."""
        return chain if length % _LONGEST_CHAIN else self.arrays.builder.let("partial", chain)

    def _applied(self, node: Expression) -> MaybeValue:
        values = {
            id(c): c if isinstance(c, MaybeValue) else MaybeValue(self._number(c)) for c in node.children
        }
        groups = [[values[id(child)] for child in group] for group in absence_causes(node)]
        conditions = [_either(group) for group in groups]
        present, valid = (a.all_of(*(pair[side] for pair in conditions)) for side in range(2))
        if isinstance(node, Present):
            return MaybeValue(TRUE, present, valid)
        if isinstance(node, Guard):
            holds = self._truth(values[id(node.condition)].expr)
            if holds == TRUE or not self.branches:
                return MaybeValue(TRUE, present, a.all_of(valid, holds))
            return MaybeValue(TRUE, a.all_of(present, self.arrays.builder.let("guard", holds)), valid)
        assert isinstance(node, Call)
        needed = [group[0] for group in groups if len(group) == 1]
        typed = self._truth if OPERATORS[node.operator].takes_truth else lambda e: a.cast(e, self.type)
        arguments = [
            typed(value.expr if any(value is other for other in needed) else value.or_identity())
            for value in (values[id(child)] for child in node.children)
        ]
        return self._kept(MaybeValue(a.apply(node.operator, *arguments), present, valid), node.operator)

    def _number(self, node: Expression) -> Expr:
        assert isinstance(node, Number)
        return a.number(node.value, self.type)

    def _truth(self, value: Expr) -> Expr:
        exact = type_of(value) in ("bool", "index", "i64")
        return a.cast(value if exact else a.cast(value, self.type), "bool")

    def _kept(self, value: MaybeValue, name: str = "partial") -> MaybeValue:
        return replace(value, expr=self.arrays.builder.let(name if name.isalpha() else "partial", value.expr))


def _is_known(factor: Expression) -> bool:
    return isinstance(factor.children[1] if is_divisor(factor) else factor, MaybeValue)


def _split(
    parts: Sequence[Expression], test: Callable[[Expression], bool]
) -> tuple[list[Expression], list[Expression]]:
    return [part for part in parts if test(part)], [part for part in parts if not test(part)]


def _either(values: Sequence[MaybeValue]) -> tuple[Expr, Expr]:
    """Whether any of the values is present, and whether any is then valid."""
    if len(values) == 1:
        return values[0].present, values[0].valid
    masked = any(value.valid != TRUE for value in values)
    return a.any_of(*(v.present for v in values)), a.any_of(*(v.exists for v in values)) if masked else TRUE
