"""Works out a statement that reads its own output, one element at a time.

It knows nothing of orders or dependences: an element that reads an unfinished one waits until that is done.
Each element's error bound goes into those that read it, so the bounds grow as rounding errors can.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from operator import itemgetter
from typing import Any

import numpy as np

from autotune.language.conversions import conversion_type
from autotune.language.expression import (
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
)
from autotune.language.index import Index
from autotune.measure.reference import algebra
from autotune.measure.reference.fields import Field
from autotune.measure.reference.operations import COMPARISONS
from autotune.measure.reference.scalars import Arithmetic, Scalar
from autotune.measure.reference.values import Numbers, Precision, ValueField
from autotune.memory import require_memory

Point = dict[str, int]
Reader = Callable[[Point], Any]
"""Gives a `Scalar`, None where the value is absent, or `_WAITING`."""
Whole = Callable[[Expression, Precision], ValueField]
"""Works out a part that does not read the output, at all its points."""

_WAITING: Any = object()
_BYTES_PER_POINT = 250


class Recurrence:
    """`pattern` has the entries of a sparse output, over the output's loops."""

    def __init__(
        self,
        output: Access,
        extents: Mapping[str, int],
        pattern: Field | None,
        memory: Precision,
        whole: Whole,
    ) -> None:
        self._output, self._extents, self._whole, self._memory = output, extents, whole, Arithmetic(memory)
        self._domain = (pattern or Field(1, {}, {})).spanning(output.loops, extents).listing(output.loops)
        require_memory(_BYTES_PER_POINT * self._domain.rows, f"Checking {output.tensor} element by element")
        self._is_sparse = pattern is not None
        self._elements: dict[tuple[int, ...], Any] = dict.fromkeys(
            _keys(self._domain, output.loops), _WAITING
        )
        self._awaited: list[tuple[int, ...]] = []

    def solved(self, right: Expression, computing: Precision) -> ValueField:
        """In the type in memory. `right` names all its sums."""
        read, elements, awaited = self._reader(right, Arithmetic(computing)), self._elements, self._awaited
        pending, waiting = list(elements)[::-1], set()
        while pending:
            if elements[key := pending[-1]] is not _WAITING:
                waiting.discard(pending.pop())
            elif (value := read(dict(zip(self._output.loops, key)))) is _WAITING:
                waiting.add(key)
                assert waiting.isdisjoint(awaited), "An element waits for itself."
                pending += awaited
            else:
                elements[key] = self._memory.converted(value, computing) if value else self._memory.zero
            awaited.clear()
        values = np.array([value for value, _ in elements.values()], self._memory.precision.wide)
        return ValueField.over(
            self._domain, Numbers(values, np.array([e for _, e in elements.values()], float))
        )

    def _reads_output(self, node: Expression) -> bool:
        return any(access.tensor == self._output.tensor for access in accesses(node))

    def _reader(self, node: Expression, arithmetic: Arithmetic) -> Reader:
        if sides := compared_indices(node):
            assert isinstance(node, Call)
            test, left, right = COMPARISONS[node.operator], *map(_index_reader, sides)
            fails = None if algebra.diagonal(node) else arithmetic.zero
            return lambda at: arithmetic.one if test(left(at), right(at)) else fails
        match node:
            case Number(value):
                number = arithmetic.number(value)
                return lambda at: number
            case LoopIndex(loop):
                return lambda at: arithmetic.number(at[loop])
            case Access() | Stored() | Reduction() | Top() if not self._reads_output(node):
                return _field_reader(self._whole(node, arithmetic.precision))
            case Access():
                return self._element_reader(node, arithmetic)
            case Reduction():
                return self._reduction_reader(node, arithmetic)
            case Call(_, (argument,)) if type := conversion_type(node):
                own = Precision(type)
                inner = [self._reader(argument, Arithmetic(own))]
                return self._combining(
                    inner, [], lambda found: arithmetic.converted(found[0], own), arithmetic
                )
            case Guard(value, condition):
                return self._guard_reader(self._reader(value, arithmetic), condition, arithmetic)
            case Call("and" | "or"):
                return self._logic_reader(node, arithmetic)
            case Sum(terms):
                readers = [self._reader(term, arithmetic) for term in terms]
                return self._combining([], readers, arithmetic.added, arithmetic, range(len(terms)))
            case Product(factors):
                readers = [self._reader(factor, arithmetic) for factor in factors]
                return self._combining(readers, [], arithmetic.multiplied, arithmetic)
        assert isinstance(node, Call)
        readers, needed = (
            [self._reader(a, arithmetic) for a in node.arguments],
            len(algebra.needed_arguments(node)),
        )
        deciding = [
            n for n, a in enumerate(node.arguments) if not needed and a in algebra.sparse_arguments(node)
        ]
        return self._combining(
            readers[:needed],
            readers[needed:],
            lambda found: arithmetic.called(node.operator, found),
            arithmetic,
            deciding,
        )

    def _combining(
        self,
        needed: Sequence[Reader],
        others: Sequence[Reader],
        combine: Callable[[list[Scalar]], Scalar],
        arithmetic: Arithmetic,
        deciding: Sequence[int] = (),
    ) -> Reader:
        """Absent if any of the `needed` is, or all the `deciding` are. It then waits for nothing."""
        awaited, zero = self._awaited, arithmetic.zero

        def read(at: Point) -> Any:
            before, found = len(awaited), []
            for reader in needed:
                if (value := reader(at)) is None:
                    del awaited[before:]
                    return None
                found.append(value)
            if others:
                found += [reader(at) for reader in others]
                if deciding and not any(found[number] for number in deciding):
                    return None
                found = [value or zero for value in found]
            return _WAITING if _WAITING in found else combine(found)

        return read

    def _guard_reader(self, value: Reader, condition: Expression, arithmetic: Arithmetic) -> Reader:
        holds = self._reader(condition, arithmetic)

        def read(at: Point) -> Any:
            if (truth := holds(at)) is _WAITING:
                return _WAITING
            if not truth or truth == arithmetic.zero:
                return None
            if truth[1] and not abs(truth[0]) > 2 * truth[1]:
                return 0, math.inf
            return value(at)

        return read

    def _logic_reader(self, node: Call, arithmetic: Arithmetic) -> Reader:
        """A side that decides alone spares the other, which may be of a later element."""
        sides, awaited, is_and = (
            [self._reader(a, arithmetic) for a in node.arguments],
            self._awaited,
            node.operator == "and",
        )

        def read(at: Point) -> Any:
            before, found = len(awaited), []
            for side in sides:
                value = side(at) or arithmetic.zero
                if value is not _WAITING and not value[1] and bool(value[0]) != is_and:
                    del awaited[before:]
                    return arithmetic.zero if is_and else arithmetic.one
                found.append(value)
            if _WAITING in found:
                return _WAITING
            if any(error for _, error in found):
                return arithmetic.called(node.operator, found)
            return arithmetic.one if is_and else arithmetic.zero

        return read

    def _element_reader(self, access: Access, arithmetic: Arithmetic) -> Reader:
        subscripts, elements, awaited = (
            list(map(_index_reader, access.subscripts)),
            self._elements,
            self._awaited,
        )
        memory = self._memory.precision
        converts = memory != arithmetic.precision

        def read(at: Point) -> Any:
            value = elements.get(key := tuple([subscript(at) for subscript in subscripts]))
            if value is _WAITING:
                awaited.append(key)
                return value
            return arithmetic.converted(value, memory) if converts and value else value

        return read

    def _reduction_reader(self, node: Reduction, arithmetic: Arithmetic) -> Reader:
        """One that reads the output is never absent."""
        body, skips = node.body, node.reducer in ("sum", "any")
        if isinstance(body, Guard) and not skips:
            filled = self._reader(Sum((body.value, Number(0))), arithmetic)
            value, listing = self._guard_reader(filled, body.condition, arithmetic), body.condition
        else:
            value, listing = (
                self._reader(body if skips else Sum((body, Number(0))), arithmetic),
                body if skips else Number(1),
            )
        points = self._points(node.loops, listing, arithmetic.precision)

        def read(at: Point) -> Any:
            at, found = at.copy(), []
            for point in points(at):
                at.update(zip(node.loops, point))
                if number := value(at):
                    found.append(number)
            return _WAITING if _WAITING in found else arithmetic.reduced(node.reducer, found)

        return read

    def _points(
        self, loops: Sequence[str], needing: Expression, precision: Precision
    ) -> Callable[[Point], Iterable[tuple[int, ...]]]:
        """At least those where the expression is present: the shortest list that a sparse factor has."""
        listers = []
        for access in _needed(needing):
            if access.tensor != self._output.tensor:
                entries: Field = self._whole(access, precision)
            elif self._is_sparse and len({index.bare for index in access.subscripts} - {None}) == len(
                access.subscripts
            ):
                entries = self._domain.renamed(dict(zip(self._output.loops, access.loops)))
            else:
                continue
            if set(loops) <= entries.columns.keys():
                others, lists = [loop for loop in entries.columns if loop not in loops], defaultdict(list)
                for key, point in zip(_keys(entries, others), _keys(entries, loops)):
                    lists[key].append(point)
                listers.append((others, lists))
        if not listers:
            return lambda at: product(*(range(self._extents[loop]) for loop in loops))
        return lambda at: min(
            (lists.get(tuple([at[v] for v in others]), ()) for others, lists in listers), key=len
        )


def _needed(node: Expression) -> list[Access]:
    """Some accesses without which the expression is absent or false."""
    match node:
        case Access():
            return [node]
        case Product() | Guard() | Stored():
            parts = node.children
        case Call() if not conversion_type(node):
            sparse = algebra.sparse_arguments(node)
            parts = algebra.needed_arguments(node) or (sparse if len(sparse) == 1 else ())
        case _:
            parts = ()
    return [access for part in parts for access in _needed(part)]


def _keys(field: Field, loops: Sequence[str]) -> Iterable[tuple[int, ...]]:
    return zip(*(field.columns[loop].tolist() for loop in loops)) if loops else [()] * field.rows


def _index_reader(index: Index) -> Callable[[Point], int]:
    if index.bare:
        return itemgetter(index.bare)
    terms = [(str(loop), factor) for loop, factor in index.terms]
    return lambda at: index.constant + sum([at[loop] * factor for loop, factor in terms])


def _field_reader(field: ValueField) -> Reader:
    require_memory(_BYTES_PER_POINT * field.size, "Checking a recurrence element by element")
    field = field.listing(list(field.dense))
    values, errors, _ = field.numbers.finished()
    numbers = zip(values.tolist(), np.broadcast_to(errors, values.shape).tolist())
    loops = list(field.columns)
    table = dict(zip(_keys(field, loops), numbers))
    return lambda at: table.get(tuple([at[loop] for loop in loops]))
