"""Iterators: each yields, in rising order, the values of one loop at which an operand may be nonzero."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable

from autotune.compiler.lowering.cursors import Cursor
from autotune.compiler.lowering.scope import Range, Scope
from autotune.compiler.lowering.search import advance_to, end_of_run, seek
from autotune.levels.base import Position
from autotune.levels.listed import Listed, Stretch
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, TRUE, Const, Expr
from autotune.loops.printer import text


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

    def __init__(self, builder: Builder, cursor: Cursor, loop: str, scope: Scope) -> None:
        level, index = cursor.ahead[0]
        assert isinstance(level, Listed)
        self._builder, self._cursor, self.level = builder, cursor, level
        self._stride = index.stride(loop) or 1
        self._base = builder.let("base", scope.evaluate(index.without([loop])))
        first, self._limit = (a.add(a.multiply(end, self._stride), self._base) for end in scope.range(loop))
        self._limited = level.size != self._limit and a.at_most(level.size, self._limit) != TRUE
        begin, self.end = children_span(builder, cursor, level)
        if cursor.window:
            begin = builder.guarded(
                f"{level.tensor.name}.start", cursor.present, cursor.window.of(cursor.position), 0
            )
        elif cursor.sought:
            begin = cursor.sought
        # A place that was found ahead of the loop may lie before a range that was narrowed since.
        found_ahead = (cursor.window or cursor.sought) and scope.range(loop)[0] == Const(0)
        if not found_ahead and a.at_most(first, 0) != TRUE:
            begin = seek(builder, level, cursor.position, (begin, self.end), first, scope.filters)
        self.begin = begin
        self._run_end: Expr | None = None

    @property
    def countable(self) -> bool:
        """Whether it visits every position up to `end`, so that a counted loop can stand in for it."""
        return self._stride == 1 and not self._limited and not self.level.repeats

    @property
    def reversible(self) -> bool:
        return self._stride == 1 and not self.level.repeats

    def span(self) -> Range:
        """The positions that it visits."""
        if not self._limited:
            return self.begin, self.end
        span = self.begin, self.end
        return self.begin, seek(
            self._builder, self.level, self._cursor.position, span, self._limit, scan=False
        )

    def stretches(self) -> Iterable[Stretch]:
        return self.level.stretches(self._builder, self._cursor.position, self.begin, self.end)

    def at_position(self, stretch: Stretch, at: Expr) -> tuple[Expr, Cursor]:
        value = a.subtract(stretch.coordinate(at), self._base)
        child = stretch.child(at) if stretch.child else self.level.child(at, self._cursor.position)
        return value, self._cursor.descended(child, TRUE)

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

    def skip_to(self, value: Expr) -> None:
        """Moves on to the first value that is at least this one."""
        coordinate = a.add(a.multiply(value, self._stride), self._base)
        with self._builder.routine(f"{self._at.name} = gallop to {text(coordinate)}"):
            advance_to(self._builder, self.level, self._cursor.position, self._at, self.end, coordinate)
        self._skip_between_strides()

    def _end_of_run(self, value: Expr) -> Expr:
        coordinate = a.add(a.multiply(value, self._stride), self._base)
        return end_of_run(self._builder, self.level, self._cursor.position, self._at, self.end, coordinate)

    def _skip_between_strides(self) -> None:
        if self._stride > 1:
            offset = a.binary("%", a.subtract(self._coordinate, self._base), self._stride)
            with self._builder.repeat_while(a.all_of(self.alive, a.binary("!=", offset, 0))):
                self._builder.assign(self._at, a.add(self._at, 1))
