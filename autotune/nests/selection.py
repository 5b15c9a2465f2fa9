"""`argmax`, `argmin` and `top`, as ordinary reductions: one finds the value that wins, and one its place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.frozen import frozen, replace
from autotune.language.conversions import computed_in
from autotune.language.expression import Call, Expression, Number, Sum, add, joined, multiply
from autotune.language.index import Index
from autotune.language.operators import REDUCERS
from autotune.language.types import ElementType
from autotune.nests.statement import OrderedStatement
from autotune.nests.tree import Update
from autotune.nests.values import COUNT, ONE, ZERO, Coordinate, Element, Exists, Size, stored, when


@frozen
class Selection:
    """Ranks `value` along `variable`, at the points that the guards let through. A NaN ranks first."""

    statement: OrderedStatement
    add_nest: Callable[[frozenset[str], Update], None]
    variable: str
    variables: frozenset[str]
    """Those of the value and of the guards, and the one that is ranked."""
    value: Element
    type: ElementType
    """In which values are compared."""
    guards: Sequence[Expression]
    guards_vary: bool
    """Whether they depend on the variable."""

    def first_best(self, reducer: str) -> Expression:
        """The first point at which the value, or the zero that it is where absent, is the `min` or `max`."""
        number = Sum((self.value, ZERO))
        best = self._reduced(reducer, reducer, self.type, multiply([number, *self.guards]))
        first = self._temporary("first", COUNT)
        wins = when(self._either(Call("==", (number, best)), Call("!=", (number, number))))
        gaps = self._gaps(self._either(Call("==", (Sum((best, ZERO)), ZERO))))
        at_entries = [when(stored(self.value))] if gaps else []
        for variables, factors in [(self.variables, [Coordinate(self._index), wins, *at_entries]), *gaps]:
            self.add_nest(variables, Update(first, "min", multiply([*factors, *self.guards]), COUNT))
        found = when(Call("!=", (first, Number(REDUCERS["min"].identity(COUNT)))))
        return computed_in(COUNT, add([multiply([add([first, ONE]), found]), Number(-1)]))

    def top(self, count: int) -> Expression:
        """The values down to the last that counts are in. Of those that tie with it, the first are."""
        value, exists = self.value, Exists(self.value)
        last = self._reduced("last", "max", self.type, multiply([value, when(exists)]), count)
        reaches = self._either(Call(">=", (value, last)), Call("!=", (value, value)))
        ties = self._either(Call("==", (value, last)), Call("!=", (last, last)))
        # Those above the last have the key 0, and so take their places before any that tie.
        key = multiply([Coordinate(self._index * -1), ties])
        reaching = self._reduced("reaching", "sum", COUNT, multiply([when(exists), when(reaches)]))
        too_many = when(Call(">", (reaching, Number(count))))
        keys = multiply([key, when(exists), when(reaches), too_many])
        last_key = self._reduced("key", "max", COUNT, keys, count)
        return joined("and", [exists, reaches, computed_in(COUNT, Call(">=", (key, last_key)))])

    @property
    def _index(self) -> Index:
        return self.statement.indices[self.variable]

    def _either(self, *tests: Expression) -> Expression:
        return computed_in(self.type, joined("or", tests))

    def _temporary(self, stem: str, type: ElementType, ranks: int = 1) -> Element:
        element = self.statement.temporary(stem, self.variables - {self.variable}, type, ONE)
        return replace(element, storage=replace(element.storage, ranks=ranks))

    def _reduced(
        self, stem: str, reducer: str, type: ElementType, value: Expression, ranks: int = 1
    ) -> Element:
        target = self._temporary(stem, type, ranks)
        self.add_nest(self.variables, Update(target, reducer, value, type))
        return target

    def _gaps(self, zero_wins: Expression) -> list[tuple[frozenset[str], list[Expression]]]:
        """The points at which a run of absent values starts: after an entry, or at 0.

        With none, every point is visited. That is for a dense value, or guards that depend on the point.
        """
        value, index, extent = self.value, self._index, self.statement.extents[self.variable]
        along = [subscript for subscript in value.subscripts if set(subscript.loops) & set(index.loops)]
        if not value.sparse or value.bounds or along != [index] or self.guards_vary:
            return []

        def is_absent_at(point: Index) -> Expression:
            subscripts = tuple(point if subscript == index else subscript for subscript in value.subscripts)
            moved = self.statement.at(value.storage, subscripts)
            return when(Call("not", (stored(replace(moved, bounds=((point, extent),))),)))

        after, others = Coordinate(index + 1), self.variables - {self.variable}
        within = when(Call("<", (after, Size(extent))))
        return [
            (self.variables, [after, when(stored(value)), is_absent_at(index + 1), within, when(zero_wins)]),
            (others, [ZERO, is_absent_at(Index()), when(Size(extent)), when(zero_wins)]),
        ]
