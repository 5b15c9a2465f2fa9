"""Writes the body of a generic: an update, in operations whose sparsity the sparsifier can follow.

The sparsifier knows sums, products and a few functions that keep zero. Everything else goes into the
regions of a `sparse_tensor.unary` or `binary`. There is one for each set of sparse operands that may be
present, which holds what is left of the expression without the others. A region may use dense operands and
loop indices freely.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from functools import reduce
from textwrap import indent

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.absence import absence_causes
from autotune.language.conversions import conversion_type, typed_nodes
from autotune.language.expression import (
    MINUS_ONE,
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Stored,
    Sum,
    joined,
    multiply,
    walk,
)
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.language.types import ElementType
from autotune.mlir.names import scalar_type
from autotune.mlir.writing.guards import has_format, selection
from autotune.mlir.writing.scalars import BOOL, Scalar, Scalars, is_plain_cast
from autotune.mlir.writing.text import Function
from autotune.nests.tree import Update
from autotune.nests.values import (
    ZERO,
    Coordinate,
    Element,
    IndexTest,
    elements_in,
    is_divisor,
    pruned,
    when,
)

_MOST_MULTIPLIED_POWER = 4
_Scope = Mapping[Expression, Scalar]


@frozen
class _Operand(Expression):
    """Stands for a part of an expression that is computed ahead of the region which uses it."""

    number: int


@frozen
class _Maybe:
    """A value that a guard may leave absent."""

    value: Scalar
    present: Scalar | None = None
    """None if it is always present."""
    zeroed: bool = True
    """Whether the value is already zero where it is absent."""


class Body:
    def __init__(self, function: Function, update: Update, loops: Sequence[str], arguments: _Scope) -> None:
        """`arguments` has the block's argument for each input."""
        self._function, self._scalars, self._update = function, Scalars(function), update
        self._type, self._loops, self._arguments = update.type, loops, arguments
        counted = {loop for n in walk(update.value) if isinstance(n, Coordinate) for loop in n.free_loops}
        self._indices = {
            loop: function.define(f"linalg.index {depth} : index")
            for depth, loop in enumerate(loops)
            if loop in counted
        }

    def updated(self, old: Scalar) -> Scalar:
        """The output element's new value."""
        update, scalars, target = self._update, self._scalars, self._update.target
        reducer = REDUCERS[update.reducer]
        if not (target.storage.format or has_format(update.value)):
            type = self._type if target.storage.initialised else old.type
            value = self._or_else(self._maybe(update.value, self._arguments), type, reducer.identity(type))
            return scalars.cast(scalars.apply(reducer.operator, scalars.cast(old, type), value), old.type)
        if target.storage.format and target.free_loops.issuperset(self._loops):
            return self._entry(old.type)
        value = self._sparse(update.value, old.type, reducer.identity(old.type))
        if reducer.name == "sum":
            return scalars.apply("+", old, value)
        region = self._region([old, value], lambda *both: scalars.apply(reducer.operator, *both))
        identity = scalars.constant(reducer.identity(old.type), old.type)
        return self._define(f"sparse_tensor.reduce {old.name}, {value.name}, {identity} {region}", old.type)

    def _entry(self, type: ElementType) -> Scalar:
        """Of a sparse result that has no reduction."""
        if (found := selection(self._update.value)) is None:
            return self._sparse(self._update.value, type)
        kept, condition = found
        own = kept.storage.type if isinstance(kept, Element) else self._type
        for node, reader in typed_nodes(condition, self._type):
            if node == kept and not (type.holds(own) or type == reader):
                raise KernelError(
                    f"MLIR tests an entry of {self._update.target.tensor} once it is in {type}, "
                    "which could change the outcome. Make the result dense, or give it a wider type."
                )
        value = self._sparse(kept, type)
        region = self._region([value], lambda own: self._truth(condition, {**self._arguments, kept: own}))
        return self._define(f"sparse_tensor.select {value} {region}", type)

    def _sparse(self, node: Expression, type: ElementType, neutral: float = 0) -> Scalar:
        """A value that the sparsifier skips where the node is absent by its operands' structure.

        Where only a test of values makes it absent, it is `neutral`.
        """
        if self._is_plain(node) and is_plain_cast(self._type, type):
            return self._scalars.cast(self._number(node, self._arguments), type)
        operands: dict[Expression, Scalar] = {
            element: self._arguments[element] for element in elements_in(node) if element.storage.format
        }
        if len(operands) > 2:
            node, parts = _in_two_parts(node)
            inside = self._within(node)
            operands = {_Operand(n): inside._sparse(part, inside._type) for n, part in enumerate(parts)}
        return self._by_cases(node, operands, type, neutral)

    def _by_cases(self, node: Expression, operands: _Scope, type: ElementType, neutral: float) -> Scalar:
        def region(*present: Expression, unused: Sequence[Scalar] = ()) -> str:
            rest = pruned(node, {operand: None for operand in operands if operand not in present})

            def value(*values: Scalar) -> Scalar:
                assert rest is not None
                scope = {**self._arguments, **dict(zip(present, values))}
                return self._or_else(self._maybe(rest, scope), type, neutral)

            return "{}" if rest is None else self._region([*(operands[p] for p in present), *unused], value)

        fill = pruned(node, dict.fromkeys(operands))
        if len(operands) == 1:
            (only,) = operands
            stored = self._unary(operands[only], type, region(only))
        elif operands:
            left, right = operands
            regions = region(left, right), region(left), region(right)
            stored = self._binary(operands[left], operands[right], type, *regions)
        if operands and fill is None:
            return stored
        # An `absent` region can only yield a constant, but a constant operand is present everywhere.
        everywhere = self._scalars.constant(1, BOOL)
        elsewhere = region(unused=[everywhere])
        if not operands:
            return self._unary(everywhere, type, elsewhere)
        kept = self._region([stored, everywhere], lambda value, _: value)
        return self._binary(stored, everywhere, type, kept, right=elsewhere)

    def _is_plain(self, node: Expression) -> bool:
        """Whether the sparsifier follows the node's own operations to the sparsity that we mean."""
        match node:
            case Element():
                return is_plain_cast(node.storage.type, self._type)
            case Call(operator):
                known = OPERATORS[operator].sparsifier_follows and self._type.kind == "float"
            case Sum(terms):
                # It would fold away a zero that is there to make absent entries count.
                known = ZERO not in terms
            case _:
                known = isinstance(node, Product | Number)
        return known and all(map(self._is_plain, node.children))

    def _maybe(self, node: Expression, scope: _Scope) -> _Maybe:
        """Straight-line code, with every operand in the scope present."""
        scalars = self._scalars
        if node in scope:
            return _Maybe(scope[node])
        match node:
            case Number(number):
                return _Maybe(scalars.constant(number, self._type))
            case Stored() | Guard(_, Stored()):
                return _Maybe(scalars.constant(1, BOOL))
            case IndexTest(index, comparison):
                value = scalars.index(index, self._indices)
                return _Maybe(scalars.apply(comparison, value, scalars.constant(0, value.type)))
            case Coordinate(index):
                return _Maybe(scalars.cast(scalars.index(index, self._indices), self._type))
            case Guard(_, condition):
                holds = self._truth(condition, scope)
                return _Maybe(holds, holds)
            case Product():
                return self._product(node, scope)
            case Sum():
                return self._sum(node, scope)
        assert isinstance(node, Call)
        if type := conversion_type(node):
            own = self._within(node)._maybe(node.arguments[0], scope)
            return own if own.value.type == BOOL else replace(own, value=scalars.cast(own.value, type))
        parts = [self._maybe(argument, scope) for argument in node.arguments]
        by_child = {id(child): part.present for child, part in zip(node.arguments, parts)}
        present = self._all(self._any([by_child[id(c)] for c in group]) for group in absence_causes(node))
        return _Maybe(self._call(node, list(map(self._zeroed, parts))), present, zeroed=False)

    def _within(self, node: Expression) -> Body:
        """For the node's children, which a conversion has in its own type."""
        inside = copy(self)
        inside._type = conversion_type(node) or self._type
        return inside

    def _call(self, node: Call, values: Sequence[Scalar]) -> Scalar:
        type = BOOL if OPERATORS[node.operator].takes_truth else self._type
        first, *rest = (self._scalars.cast(value, type) for value in values)
        match node:
            case Call("**", (_, Number(int(power) | float(power)))) if power >= 0 and power % 1 == 0:
                if type.exact or power <= _MOST_MULTIPLIED_POWER:
                    return self._scalars.whole_power(first, int(power))
        return self._scalars.apply(node.operator, first, *rest)

    def _product(self, node: Product, scope: _Scope) -> _Maybe:
        scalars = self._scalars
        if (positive := self._without_sign(node)) is not node:
            inner = self._maybe(positive, scope)
            return replace(inner, value=scalars.apply("negate", scalars.cast(inner.value, self._type)))
        total, tests = None, []
        for factor in sorted(node.factors, key=is_divisor):
            if isinstance(factor, Guard) and isinstance(factor.condition, Stored):
                continue
            if total and is_divisor(factor):
                total = scalars.apply("/", total, self._number(factor.children[1], scope))
                continue
            part = self._maybe(factor, scope)
            tests.append(part.present)
            if not isinstance(factor, Guard):
                value = scalars.cast(part.value, self._type)
                total = scalars.apply("*", total, value) if total else value
        return _Maybe(total or scalars.constant(1, self._type), self._all(tests), zeroed=False)

    def _sum(self, node: Sum, scope: _Scope) -> _Maybe:
        first = self._maybe(node.terms[0], scope)
        total, tests = self._or_else(first, self._type, 0), [first.present]
        for term in node.terms[1:]:
            if term == ZERO:
                tests.append(None)
                continue
            part = self._maybe(positive := self._without_sign(term), scope)
            value = self._or_else(part, self._type, 0)
            total = self._scalars.apply("+" if positive is term else "-", total, value)
            tests.append(part.present)
        return _Maybe(total, self._any(tests))

    def _without_sign(self, node: Expression) -> Expression:
        """Integers keep their factor -1: MLIR negates them as 0 - x, which the sparsifier takes for dense."""
        if isinstance(node, Product) and node.factors[0] == MINUS_ONE and not self._type.exact:
            return multiply(node.factors[1:])
        return node

    def _number(self, node: Expression, scope: _Scope) -> Scalar:
        return self._or_else(self._maybe(node, scope), self._type, 0)

    def _truth(self, node: Expression, scope: _Scope) -> Scalar:
        return self._or_else(self._maybe(node, scope), BOOL, 0)

    def _zeroed(self, maybe: _Maybe) -> Scalar:
        return self._or_else(maybe, BOOL if maybe.value.type == BOOL else self._type, 0)

    def _or_else(self, maybe: _Maybe, type: ElementType, neutral: float) -> Scalar:
        """The value in this type, or `neutral` where it is absent."""
        scalars, value = self._scalars, maybe.value
        value = scalars.cast(value if value.type == BOOL else scalars.cast(value, self._type), type)
        if maybe.present is None or (maybe.zeroed and neutral == 0):
            return value
        return scalars.select(maybe.present, value, scalars.constant(neutral, type))

    def _all(self, tests: Iterable[Scalar | None]) -> Scalar | None:
        found = [test for test in tests if test]
        return reduce(lambda a, b: self._scalars.apply("and", a, b), found) if found else None

    def _any(self, tests: Sequence[Scalar | None]) -> Scalar | None:
        found = [test for test in tests if test]
        return (
            reduce(lambda a, b: self._scalars.apply("or", a, b), found) if len(found) == len(tests) else None
        )

    def _region(self, operands: Sequence[Scalar], value: Callable[..., Scalar]) -> str:
        """The text of a region, with an argument for each operand, that yields `value` of those arguments."""
        lines, start = self._function.lines, len(self._function.lines)
        arguments = [replace(operand, name=self._function.fresh()) for operand in operands]
        lines.append(f"sparse_tensor.yield {value(*arguments)}")
        code, lines[start:] = "\n".join(lines[start:]), []
        header = ", ".join(f"{argument.name}: {scalar_type(argument.type)}" for argument in arguments)
        return f"{{\n^bb0({header}):\n{indent(code, '  ')}\n}}"

    def _unary(self, operand: Scalar, type: ElementType, present: str) -> Scalar:
        regions = indent(f"present={present}\nabsent={{}}", "  ")
        return self._define(f"sparse_tensor.unary {operand} to {scalar_type(type)}\n{regions}", type)

    def _binary(
        self,
        first: Scalar,
        second: Scalar,
        type: ElementType,
        overlap: str,
        left: str = "{}",
        right: str = "{}",
    ) -> Scalar:
        types = f"{scalar_type(first.type)}, {scalar_type(second.type)} to {scalar_type(type)}"
        regions = indent(f"overlap={overlap}\nleft={left}\nright={right}", "  ")
        return self._define(f"sparse_tensor.binary {first.name}, {second.name} : {types}\n{regions}", type)

    def _define(self, operation: str, type: ElementType) -> Scalar:
        return Scalar(self._function.define(operation), type)


def _in_two_parts(node: Expression) -> tuple[Expression, list[Expression]]:
    """The node with an `_Operand` for each of at most two parts, which hold all its sparse elements."""
    sparse = [child for child in node.children if has_format(child)]
    if len(sparse) <= 2:
        numbers = {id(child): _Operand(number) for number, child in enumerate(sparse)}
        # A guard stays a guard, so that a reduction still leaves its points out.
        children = [
            (when(numbers[id(c)]) if isinstance(c, Guard) else numbers[id(c)]) if id(c) in numbers else c
            for c in node.children
        ]
        return node.with_children(children), [c.condition if isinstance(c, Guard) else c for c in sparse]
    dense = [child for child in node.children if not has_format(child)]
    guards = [child.condition for child in sparse if isinstance(child, Guard) and isinstance(node, Product)]
    values = [child for child in sparse if not (guards and isinstance(child, Guard))]
    if guards:
        condition = joined("and", guards)
        if not values:
            return multiply([*dense, when(_Operand(0))]), [condition]
        return multiply([_Operand(0), *dense, when(_Operand(1))]), [multiply(values), condition]
    return node.with_children([_Operand(0), _Operand(1), *dense]), [
        node.with_children(values[:-1]),
        values[-1],
    ]
