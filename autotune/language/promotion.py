"""The types of a program that states none: each statement's follows from the values that it uses.

The library that the operands come from, the *host*, says how types combine. All else is decided here.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from itertools import takewhile
from typing import Any, NamedTuple

from autotune.errors import DataError, KernelError
from autotune.frozen import frozen, replace
from autotune.language.conversions import computed_in, conversion_type, reading_types
from autotune.language.dataflow import index_arrays_of
from autotune.language.expression import (
    COMPARISONS,
    MINUS_ONE,
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Number,
    Product,
    Reduction,
    Stored,
    Sum,
    Top,
    accesses,
    compared_indices,
    grouped,
    walk,
)
from autotune.language.kernel import Kernel
from autotune.language.operators import Operator, gives_index, operator_of
from autotune.language.scatter import with_scatter_spelled_out
from autotune.language.statement import Assignment
from autotune.language.terms import by_reductions
from autotune.language.typecheck import accumulates, has_number
from autotune.language.types import TYPES, ElementType

_BOOL, _I64, _U64, _F64 = (TYPES[name] for name in ("bool", "i64", "u64", "f64"))
NUMBER_TYPES = {bool: _BOOL, int: _I64, float: _F64, complex: TYPES["c128"]}
"""Those that hold Python's numbers."""
# Of a power of literals that is worked out. A larger one wraps.
_MOST_BITS = 400


class Weight(IntEnum):
    """How much say a value has. A Python number yields to the arrays, and in PyTorch so does a scalar."""

    NUMBER = auto()
    SCALAR = auto()
    ARRAY = auto()


class ValueType(NamedTuple):
    type: ElementType
    weight: Weight


class Host(ABC):
    rounds_halves: bool
    """Whether each operation on 16-bit floats rounds. Otherwise a statement is computed in f32."""

    @abstractmethod
    def promoted(self, values: Collection[ValueType]) -> ElementType:
        """The type of their sum."""

    @abstractmethod
    def result_of(self, operator: Operator, type: ElementType) -> ElementType:
        """For arguments that are integers or bool."""

    def stored_as(self, tensor: str, type: ElementType) -> ElementType:
        """The nearest type in which the host can hold this result."""
        return type


@frozen
class TypedProgram:
    statements: Sequence[Assignment]
    arithmetic: Mapping[str, ElementType]
    """By each statement's tensor."""
    stored: Mapping[str, ElementType]
    """The type of each tensor in memory."""

    def kernel(self, **arguments: Any) -> Kernel:
        """The other arguments are `Kernel`'s."""
        *earlier, last = self.statements
        dtype = self.arithmetic[last.output.tensor]
        indices = index_arrays_of(self.statements)
        places = (statement.output.tensor for statement in self.statements if statement.gives_index)
        defaults = {**self.arithmetic, **dict.fromkeys((*indices, *places), _I64)}
        # An index array of any other type is refused as it is checked.
        stored = {n: type for n, type in self.stored.items() if n not in indices or type.level == 1}
        return Kernel(
            "; ".join(map(str, self.statements)) if earlier else last,
            dtype=dtype.name,
            dtypes={name: type.name for name, type in self.arithmetic.items() if type != dtype},
            types={n: type.name for n, type in stored.items() if type != defaults.get(n, dtype)},
            **arguments,
        )


def promoted_program(
    statements: Sequence[Assignment], operands: Mapping[str, ValueType], sparse: Collection[str], host: Host
) -> TypedProgram:
    """`operands` has every input, and `sparse` names those with a format."""
    rule, typed, arithmetic = _Rule(dict(operands), host), [], {}
    for statement in (statement.testing_entries_of(sparse) for statement in statements):
        output, spelled = statement.output, with_scatter_spelled_out(statement)
        parts = by_reductions(spelled.right, spelled.summed_loops)
        values = [Reduction("sum", tuple(loops), part) if loops else part for loops, part in parts.items()]
        values += [output] if statement.adds else []
        own_type = (
            rule.type_of_recurrence(output.tensor, values) if statement.recurs else rule.type_of(*values)
        )
        type = host.stored_as(output.tensor, own_type)
        if statement.adds:
            require_addable(output.tensor, operands[output.tensor].type, type)
        else:
            rule.tensors[output.tensor] = ValueType(type, Weight.ARRAY if output.loops else Weight.SCALAR)
        own = arithmetic[output.tensor] = type if host.rounds_halves and not _sums(values) else type.for_sums
        typed.append(replace(statement, right=rule.value(statement.right, own)))
    stored = {name: value.type for name, value in rule.tensors.items()}
    for access, readers in reading_types((s.right, arithmetic[s.output.tensor]) for s in typed).items():
        name = access.tensor
        # A number that yields to a narrower integer must fit it, which a call checks for the type in memory.
        if name in operands and name not in arithmetic and operands[name].weight < Weight.ARRAY:
            narrower = [type for type in readers if type.level == 1 and not type.holds(stored[name])]
            stored[name] = min(narrower, key=lambda type: (type.size, type.name), default=stored[name])
    return TypedProgram(typed, arithmetic, stored)


def require_addable(target: str, own: ElementType, added: ElementType) -> None:
    if own.level < added.level:
        raise DataError(
            f"{target}: += would add values of {added.numpy_name} to an array of {own.numpy_name}, "
            "which cannot hold a sum of them."
        )


@dataclass
class _Rule:
    tensors: dict[str, ValueType]
    host: Host
    _arguments: dict[int, tuple[Expression, ElementType]] = field(default_factory=dict)
    """The types of the arguments met so far, by `id`. Nested calls would otherwise take exponential time."""

    def type_of(self, *values: Expression) -> ElementType:
        """The one type in which these values are computed."""
        nodes = [node for value in values for node in self._used(value)]
        leaves = [leaf for node in nodes if (leaf := self._leaf(node))]
        type = self.host.promoted(leaves) if leaves else _I64
        has_index = any(isinstance(node, LoopIndex) for node in nodes)
        counts = any(accumulates(node) and not (type == _BOOL and _is_or(node)) for node in nodes)
        if type.exact and (has_index or counts) and type != _U64:
            type = _I64
        if type.exact:
            calls = [node for node in nodes if isinstance(node, Call) and not self._leaf(node)]
            results = {type, *(self.host.result_of(_deciding_operator(call), type) for call in calls)}
            type = max(results, key=lambda result: (result.level, result.size))
        return type

    def type_of_recurrence(self, tensor: str, values: Sequence[Expression]) -> ElementType:
        """The least type that the values keep when they read the tensor in it."""
        own = ValueType(_BOOL, Weight.NUMBER)
        while self.tensors.get(tensor) != own:
            self.tensors[tensor] = own
            self._arguments.clear()
            own = ValueType(
                self.host.promoted([own, ValueType(self.type_of(*values), Weight.ARRAY)]), Weight.ARRAY
            )
        return own.type

    def value(self, node: Expression, around: ElementType) -> Expression:
        """The node as it stands in arithmetic of that type, with a conversion for each part that differs."""
        operator = operator_of(node)
        if conversion_type(node):
            return node
        if gives_index(node):
            return node.with_children([self._ranked(node.body, around)])
        if operator and operator.gives_truth:
            return self._condition(node, around)
        if isinstance(node, Guard):
            return Guard(self.value(node.value, around), self._condition(node.condition, around))
        if node.children and self._is_of_python_numbers(node, around):
            return self._as_python_computes(node, around)
        if isinstance(node, Sum | Product):
            leading = list(takewhile(lambda child: self._is_of_python_numbers(child, around), node.children))
            if len(leading) - leading.count(MINUS_ONE) > 1:
                first, rest = node.with_children(leading), node.children[len(leading) :]
                parts = [grouped(first, False), *rest]
                return node.with_children([self.value(part, around) for part in parts])
        if around.kind != "complex" and (complex_type := self._complex_argument(node)):
            return self._in_own(complex_type, node, around)
        if operator and around.kind == "complex" and "complex" not in operator.kinds:
            is_real = self.type_of(node).kind != "complex"
            return self._in_own(around.real, node, around) if is_real else node
        return node.with_children([self.value(child, around) for child in node.children])

    def _ranked(self, value: Expression, around: ElementType) -> Expression:
        """What is ranked has a type of its own."""
        if isinstance(value, Guard):
            return Guard(self._ranked(value.value, around), self._condition(value.condition, around))
        own = self.type_of(value)
        own = own.for_sums if _sums([value]) else own
        if own.kind == "complex":
            raise KernelError(f"{value} is complex, so its values have no order. Rank its abs.")
        return computed_in(own, self.value(value, own))

    def _is_of_python_numbers(self, node: Expression, around: ElementType) -> bool:
        """Whether it is arithmetic among them alone, which the type around it would do otherwise."""

        def fits(part: Expression) -> bool:
            if isinstance(part, Sum | Product) or (isinstance(part, Call) and not self._leaf(part)):
                return True
            leaf = self._leaf(part) if isinstance(part, Number | Access) else None
            return leaf is not None and leaf.weight == Weight.NUMBER and leaf.type.level <= around.level

        return around.real != _F64 and all(map(fits, walk(node)))

    def _as_python_computes(self, node: Expression, around: ElementType) -> Expression:
        if not around.exact:
            own = NUMBER_TYPES[complex if around.kind == "complex" else float]
            return computed_in(own, self.value(grouped(node, False), own), around)
        # Spelled out, one that the type lacks is refused.
        whole = _whole_number(node)
        return node if whole is None else Number(whole)

    def _in_own(self, type: ElementType, node: Expression, around: ElementType) -> Expression:
        return computed_in(type, node.with_children([self.value(c, type) for c in node.children]), around)

    def _condition(self, node: Expression, around: ElementType) -> Expression:
        operator = operator_of(node)
        if isinstance(node, Stored) or compared_indices(node):
            return node
        if isinstance(node, Top):
            return node.with_children([self._ranked(node.value, around)])
        if isinstance(node, Guard) or (operator and operator.takes_truth):
            return node.with_children([self._condition(child, around) for child in node.children])
        if isinstance(node, Call) and node.operator in COMPARISONS:
            return self._comparison(node, around)
        if isinstance(node, Call) and operator and operator.gives_truth:
            own = self.type_of(*node.arguments)
            return self._in_own(own.for_sums if _sums(node.arguments) else own, node, around)
        type = self.type_of(node)
        if around.holds(type) if isinstance(node, Access) else type.for_sums == type == around:
            return self.value(node, around)
        return self._comparison(Call("!=", (node, Number(0))), around)

    def _comparison(self, call: Call, around: ElementType) -> Expression:
        """As in NumPy, integers compare exactly even where their common type cannot hold one of them."""
        sides = call.arguments
        own = [self.type_of(side) for side in sides]
        common = self.type_of(*sides)
        if not all(type.exact for type in own) or all(map(_fits, sides, own, [common] * 2)):
            return self._in_own(common.for_sums if _sums(sides) else common, call, around)

        values = [(self.value(side, its), its) for side, its in zip(sides, own)]

        def compared(type: ElementType, operator: str) -> Expression:
            arguments = (computed_in(its, value, type) if value.children else value for value, its in values)
            return computed_in(type, Call(operator, tuple(arguments)), around)

        if all(map(_fits, sides, own, [_I64] * 2)):
            return compared(_I64, call.operator)
        roughly = compared(_F64, call.operator)
        if any(isinstance(side, Number) for side in sides):
            return roughly
        # No type has both u64 and i64. But two that round to the same float are both positive, or both zero.
        apart = Call("and", (compared(_F64, "!="), roughly))
        return Call("or", (apart, Call("and", (compared(_F64, "=="), compared(_U64, call.operator)))))

    def _used(self, node: Expression) -> Iterator[Expression]:
        """The nodes that are computed in the same type as this one, down to its leaves."""
        yield node
        if not self._leaf(node):
            for child in [node.value] if isinstance(node, Guard) else node.children:
                yield from self._used(child)

    def _leaf(self, node: Expression) -> ValueType | None:
        """For a node whose type does not depend on what is around it."""
        if isinstance(node, Access):
            return self.tensors[node.tensor]
        if isinstance(node, Number):
            return ValueType(NUMBER_TYPES[_class_of(node)], Weight.NUMBER)
        if gives_index(node):
            return ValueType(_I64, Weight.ARRAY if node.free_loops else Weight.SCALAR)
        operator = operator_of(node)
        if operator and operator.gives_truth:
            return ValueType(_BOOL, Weight.ARRAY if node.free_loops else Weight.SCALAR)
        if type := conversion_type(node):
            return ValueType(type, Weight.ARRAY if node.free_loops else Weight.SCALAR)
        if type := self._complex_argument(node):
            weights = (self.tensors[access.tensor].weight for access in accesses(node))
            return ValueType(type.real, max(weights, default=Weight.NUMBER))
        return None

    def _complex_argument(self, node: Expression) -> ElementType | None:
        """For a function that makes a real number of a complex one, the type of that."""
        operator = operator_of(node)
        if not (operator and operator.gives_real):
            return None
        if id(node) not in self._arguments:
            self._arguments[id(node)] = node, self.type_of(*node.children)
        _, type = self._arguments[id(node)]
        return type if type.kind == "complex" else None


def _class_of(number: Number) -> type:
    if isinstance(number.value, complex):
        return complex
    return float if number.has_point or number.value % 1 != 0 else int


def _whole_number(node: Expression) -> int | None:
    """The value of sums, products and powers of literals."""
    if isinstance(node, Number):
        return int(node.value.real) if math.isfinite(node.value.real) else None
    parts = [part for part in map(_whole_number, node.children) if part is not None]
    match node:
        case _ if len(parts) < len(node.children):
            return None
        case Sum():
            return sum(parts)
        case Product():
            return math.prod(parts)
        case Call("**") if parts[1] >= 0 and abs(parts[0]).bit_length() * parts[1] <= _MOST_BITS:
            return int(parts[0] ** parts[1])
    return None


def _fits(side: Expression, own: ElementType, type: ElementType) -> bool:
    return type.exact and (has_number(type, side.value) if isinstance(side, Number) else type.holds(own))


def _deciding_operator(call: Call) -> Operator:
    """A negative power is a quotient."""
    last = call.arguments[-1]
    divides = call.operator == "**" and isinstance(last, Number) and last.value.real < 0
    operator = operator_of(replace(call, operator="/") if divides else call)
    assert operator
    return operator


def _sums(values: Sequence[Expression]) -> bool:
    """Whether they sum or multiply over a loop, conditions aside."""
    return any(
        accumulates(node) or _sums([node.value] if isinstance(node, Guard) else node.children)
        for node in values
        if not (gives_index(node) or ((operator := operator_of(node)) and operator.gives_truth))
    )


def _is_or(node: Expression) -> bool:
    """Whether it is a sum of products of operands, which in bool is *or*, as with `@`."""
    match node:
        case Reduction("sum", _, inner) | Guard(inner):
            return _is_or(inner)
        case Sum(terms):
            return all(map(_is_or, terms))
    return isinstance(node, Product) and _has_only_operands(node)


def _has_only_operands(node: Expression) -> bool:
    match node:
        case Reduction("sum", _, inner) | Guard(inner):
            return _has_only_operands(inner)
        case Sum(parts) | Product(parts):
            return all(map(_has_only_operands, parts))
    return isinstance(node, Access)
