"""Iterators for a compound subscript such as `I[i+p]`, before `p` is known.

Each yields the values of `i` whose window holds an entry. The window spans the levels above too, as far as
their loops are still open. The cursor does not descend.
"""

from __future__ import annotations

from autotune.compiler.lowering.cursors import Cursor, WindowStarts
from autotune.compiler.lowering.iterators import Iterator, LevelIterator, children_span
from autotune.compiler.lowering.scope import Range, Scope
from autotune.compiler.lowering.search import advance_to, seek, walk_to
from autotune.frozen import replace
from autotune.language.index import Index
from autotune.levels.base import Level, Position
from autotune.levels.dense import Dense
from autotune.levels.listed import Listed
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, TRUE, Const, Expr, Load, Var

_MOST_ROWS = 64


class WindowIterator(Iterator):
    """Searches for each window afresh, which works for any levels and strides."""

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
            within = a.at_most(coordinate, a.minimum(greatest, a.add(level.size, -1)))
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


class SlidingIterator(WindowIterator):
    """Keeps its place in each row of the window, so that neither it nor the loop's body searches."""

    def __init__(self, builder: Builder, cursor: Cursor, loop: str, scope: Scope) -> None:
        self._builder, self._cursor, self._loop, self._scope = builder, cursor, loop, scope
        self._open = int(loop not in cursor.ahead[0][1].loops)
        level, index = cursor.ahead[self._open]
        assert isinstance(level, Listed)
        self._level, self._stride, self._rest = level, index.stride(loop) or 1, index.without([loop])
        self._least, self._greatest = scope.reach(self._rest)
        self._first_row, self._rows = self._row_span()
        name = cursor.tensor.name
        most = int(_width(cursor.ahead[0][1], scope)) if self._open else 1
        self._places = builder.buffer(builder.fresh(f"{name}.places."), "uint64", "local", most)
        start, self._stop = scope.range(loop)
        self._next = builder.declare(f"{name}.window", start)
        self._move(start, cursor.present, first=True)

    @staticmethod
    def serves(ahead: list[tuple[Level, Index]], loop: str, scope: Scope) -> bool:
        """`ahead` ends with the loop's level. At most one is open above it, and the windows leave no gaps."""
        *above, (_, index) = ahead
        few_rows = all(not level.repeats and _width(rows, scope) <= _MOST_ROWS for level, rows in above)
        return (
            len(above) < 2 and few_rows and _width(index.without([loop]), scope) >= (index.stride(loop) or 1)
        )

    def enter(self, value: Expr, hit: Expr) -> Cursor:
        cursor, inner = replace(self._cursor, present=hit), self._scope.unbound(self._rest)
        if len(inner) != 1 or (self._rest.stride(inner[0]) or 0) <= 0:
            return cursor
        starts = WindowStarts(self._level.depth, self._places, self._first_row if self._open else None)
        return replace(cursor, windows=(*cursor.windows, starts))

    def _find(self, earliest: Expr, present: Expr) -> None:
        self._move(earliest, present, first=False)

    def _row_span(self) -> Range:
        """The position of the window's first row, and how many rows it has."""
        builder, cursor = self._builder, self._cursor
        if not self._open:
            return Const(0), Const(1)
        level, index = cursor.ahead[0]
        least, greatest = self._scope.reach(index)
        if isinstance(level, Dense):
            low, high = a.maximum(least, 0), a.minimum(a.add(greatest, 1), level.size)
            first = level.locate(cursor.position, low).at
            return builder.let("first", first), builder.let("rows", a.subtract(high, low))
        assert isinstance(level, Listed)
        begin, end = children_span(builder, cursor, level)
        first = seek(builder, level, cursor.position, (begin, end), least, scan=False)
        after = builder.declare("after", first)
        with builder.routine(f"{after.name} = the position after the window's rows"):
            advance_to(builder, level, cursor.position, after, end, a.add(greatest, 1))
        return first, builder.let("rows", a.subtract(after, first))

    def _move(self, earliest: Expr, present: Expr, first: bool) -> None:
        builder, level = self._builder, self._level
        earliest = builder.let("earliest", earliest)
        summary = f"{self._next.name} = next {self._loop} whose window of {level.tensor.name} has an entry"
        with builder.routine(summary):
            low = builder.let("low", a.add(a.multiply(earliest, self._stride), self._least))
            nearest = builder.declare("nearest", a.add(a.multiply(self._stop, self._stride), self._greatest))
            with builder.when(present), builder.loop("row", 0, self._rows) as row:
                parent = Position(a.add(self._first_row, row)) if self._open else self._cursor.position
                begin, end = (builder.let("bound", bound) for bound in level.children(parent))
                at = builder.declare("at", begin if first else Load(self._places, row))
                (advance_to if first else walk_to)(builder, level, parent, at, end, low)
                builder.store(self._places, row, at)
                with builder.when(a.less(at, end)):
                    builder.assign(nearest, a.minimum(nearest, level.coordinate(at, parent)))
            reaching = a.divide(a.add(a.subtract(nearest, self._greatest), self._stride - 1), self._stride)
            builder.assign(self._next, a.maximum(earliest, reaching))


def _width(index: Index, scope: Scope) -> float:
    """How many values the index can still take: infinitely many where an extent is read at run time."""
    least, greatest = index.only(scope.unbound(index)).span(scope.fixed_extents)
    return greatest - least + 1


def iterator_kind(cursor: Cursor, loop: str, scope: Scope) -> type[Iterator] | None:
    """None means that the loop cannot follow this operand: its level is dense, or is looked up later."""
    for number, (level, index) in enumerate(cursor.ahead):
        if loop in index.loops:
            if not isinstance(level, Listed) or (index.stride(loop) or 0) <= 0:
                return None
            if number == 0 and scope.unbound(index) == [loop]:
                return LevelIterator
            if scope.filters:
                return None
            return (
                SlidingIterator
                if SlidingIterator.serves(cursor.ahead[: number + 1], loop, scope)
                else WindowIterator
            )
    return None
