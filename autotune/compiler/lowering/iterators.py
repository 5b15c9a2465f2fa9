"""Iterators: each yields, in rising order, the values of one loop at which an operand may be nonzero."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace

from autotune.compiler import arithmetic as a
from autotune.compiler.builder import Builder
from autotune.compiler.ir import FALSE, TRUE, Const, Expr, Var
from autotune.compiler.lowering.levels import Dense, Level, Listed, Position
from autotune.compiler.lowering.scope import Range, Scope
from autotune.compiler.lowering.search import advance_to, end_of_run, seek
from autotune.compiler.lowering.terms import Cursor
from autotune.language.index import Index


class Iterator(ABC):
    @property
    @abstractmethod
    def alive(self) -> Expr: ...

    @property
    @abstractmethod
    def value(self) -> Expr:
        """Of the loop. It may be evaluated only while the iterator is alive."""

    @abstractmethod
    def enter(self, value: Expr, hit: Expr) -> Cursor:
        """The operand as the loop's body sees it. `hit` says whether the loop is at this iterator's value."""

    @abstractmethod
    def advance(self, value: Expr, hit: Expr) -> None:
        """Moves on if `hit`. It follows `enter` wherever the loop's body uses the operand."""


def children_span(builder: Builder, cursor: Cursor, level: Listed) -> Range:
    """Empty where the cursor is absent."""
    begin, end = level.children(cursor.position)
    name = level.tensor.name
    return (
        builder.guarded(f"{name}.begin{level.depth}", cursor.present, begin, 0),
        builder.guarded(f"{name}.end{level.depth}", cursor.present, end, 0),
    )


class LevelIterator(Iterator):
    """Walks a level whose coordinate is `stride * loop + base`, over the stretch that the loop covers."""

    def __init__(self, builder: Builder, cursor: Cursor, loop: str, scope: Scope, scan: bool) -> None:
        level, index = cursor.ahead[0]
        assert isinstance(level, Listed)
        self._builder, self._cursor, self.level = builder, cursor, level
        self._stride = index.stride(loop) or 1
        self._base = builder.let("base", scope.evaluate(index.without([loop])))
        first, self._limit = (a.add(a.multiply(end, self._stride), self._base) for end in scope.range(loop))
        self._limited = a.at_most(level.size, self._limit) != TRUE
        begin, self.end = children_span(builder, cursor, level)
        if a.at_most(first, 0) != TRUE:
            begin = seek(builder, level, cursor.position, (begin, self.end), first, scan)
        self.begin = begin
        self._run_end: Expr | None = None

    @property
    def countable(self) -> bool:
        """Whether it visits every position up to `end`, so that a counted loop can stand in for it."""
        return self._stride == 1 and not self._limited and not self.level.repeats

    def at_position(self, at: Expr) -> tuple[Expr, Cursor]:
        parent = self._cursor.position
        value = a.subtract(self.level.coordinate(at, parent), self._base)
        return value, self._cursor.descended(self.level.child(at, parent), TRUE)

    def start(self) -> LevelIterator:
        self._at = self.begin = self._builder.declare(
            f"{self.level.tensor.name}.p{self.level.depth}", self.begin
        )
        self._skip_between_strides()
        return self

    @property
    def _coordinate(self) -> Expr:
        return self.level.coordinate(self._at, self._cursor.position)

    @property
    def alive(self) -> Expr:
        return a.all_of(
            a.less(self._at, self.end), a.less(self._coordinate, self._limit) if self._limited else TRUE
        )

    @property
    def value(self) -> Expr:
        return a.divide(a.subtract(self._coordinate, self._base), self._stride)

    def enter(self, value: Expr, hit: Expr) -> Cursor:
        self._run_end = self._end_of_run(value) if self.level.repeats else None
        return self._cursor.descended(Position(self._at, self._run_end), hit)

    def advance(self, value: Expr, hit: Expr) -> None:
        if hit == FALSE:
            return
        after = (
            (self._run_end or self._end_of_run(value))
            if self.level.repeats
            else a.add(self._at, a.as_int(hit))
        )
        self._run_end = None
        self._builder.assign(self._at, after)
        self._skip_between_strides()

    def _end_of_run(self, value: Expr) -> Expr:
        coordinate = a.add(a.multiply(value, self._stride), self._base)
        return end_of_run(self._builder, self.level, self._cursor.position, self._at, self.end, coordinate)

    def _skip_between_strides(self) -> None:
        if self._stride > 1:
            offset = a.binary("%", a.subtract(self._coordinate, self._base), self._stride)
            with self._builder.repeat_while(a.all_of(self.alive, a.binary("!=", offset, 0))):
                self._builder.assign(self._at, a.add(self._at, 1))


class WindowIterator(Iterator):
    """For `I[i+p]` before `p` is known: yields each `i` whose window holds an entry, and skips the others.

    The window spans the levels above too, as far as their loops are still open. The cursor does not descend.
    """

    def __init__(self, builder: Builder, cursor: Cursor, loop: str, scope: Scope) -> None:
        self._builder, self._cursor, self._loop, self._scope = builder, cursor, loop, scope
        start, self._stop = scope.range(loop)
        self._next = builder.declare(f"{cursor.tensor.name}.window", start)
        self._find(start, cursor.present)

    @property
    def alive(self) -> Expr:
        return a.less(self._next, self._stop)

    @property
    def value(self) -> Expr:
        return self._next

    def enter(self, value: Expr, hit: Expr) -> Cursor:
        return replace(self._cursor, present=hit)

    def advance(self, value: Expr, hit: Expr) -> None:
        if hit != FALSE:
            with self._builder.when(hit):
                self._find(a.add(value, 1), TRUE)

    def _find(self, earliest: Expr, present: Expr) -> None:
        builder = self._builder
        earliest = builder.let("earliest", earliest)
        name = self._cursor.tensor.name
        with builder.routine(f"{self._next.name} = next {self._loop} whose window of {name} has an entry"):
            builder.assign(self._next, self._stop)
            with builder.when(present):
                self._search(self._cursor.ahead, self._cursor.position, earliest)

    def _search(self, ahead: list[tuple[Level, Index]], parent: Position, earliest: Expr) -> None:
        builder = self._builder
        (level, index), *below = ahead
        if isinstance(level, Dense):
            least, greatest = self._scope.reach(index)
            coordinate = builder.declare("row", a.maximum(least, 0))
            within = a.at_most(coordinate, a.minimum(greatest, level.size - 1))
            with builder.repeat_while(a.all_of(within, a.less(earliest, self._next))):
                self._search(below, level.locate(parent, coordinate), earliest)
                builder.assign(coordinate, a.add(coordinate, 1))
            return
        assert isinstance(level, Listed)
        begin, end = (builder.let("bound", bound) for bound in level.children(parent))
        if self._loop not in index.loops:
            least, greatest = self._scope.reach(index)
            at = seek(builder, level, parent, (begin, end), least, scan=False)
            within = a.all_of(a.less(at, end), a.at_most(level.coordinate(at, parent), greatest))
            with builder.repeat_while(a.all_of(within, a.less(earliest, self._next))):
                after = self._after(level, parent, at, end)
                self._search(below, Position(at, after if level.repeats else None), earliest)
                builder.assign(at, after)
            return
        stride = index.stride(self._loop) or 1
        least, greatest = self._scope.reach(index.without([self._loop]))
        at = seek(
            builder, level, parent, (begin, end), a.add(a.multiply(earliest, stride), least), scan=False
        )
        with builder.when(a.less(at, end)):
            reaching = a.divide(a.add(a.subtract(level.coordinate(at, parent), greatest), stride - 1), stride)
            builder.assign(self._next, a.minimum(self._next, a.maximum(earliest, reaching)))

    def _after(self, level: Listed, parent: Position, at: Var, end: Expr) -> Expr:
        after = self._builder.declare("after", a.add(at, 1))
        if level.repeats:
            following = self._builder.let("following", a.add(level.coordinate(at, parent), Const(1)))
            advance_to(self._builder, level, parent, after, end, following)
        return after


def iterator_kind(cursor: Cursor, loop: str, scope: Scope, scan: bool) -> type[Iterator] | None:
    """None means that the loop cannot follow this operand: its level is dense, or is looked up later."""
    for number, (level, index) in enumerate(cursor.ahead):
        if loop in index.loops:
            if not isinstance(level, Listed) or (index.stride(loop) or 0) <= 0:
                return None
            if number == 0 and scope.unbound(index) == [loop]:
                return LevelIterator
            return None if scan else WindowIterator
    return None
