"""Emits one loop of the kernel: dense, over one level, or co-iterating several."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce

from autotune.compiler.lowering.cursors import Cursor
from autotune.compiler.lowering.iterators import Iterator, LevelIterator
from autotune.compiler.lowering.lattice import Point, lattice
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.windows import WindowIterator, iterator_kind
from autotune.compiler.lowering.work import Work
from autotune.frozen import frozen
from autotune.levels.base import Level, Position
from autotune.levels.grouped import Grouped
from autotune.levels.listed import Listed
from autotune.levels.wavefronts import Wavefronts, WholeWavefronts
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import Operand
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, PART, TRUE, Buffer, Const, Expr, Var
from autotune.nests import walking
from autotune.nests.ranks import rank_name
from autotune.nests.tree import For

_NEVER = 2**62


def look_up(
    builder: Builder, work: Work, array: Cursor, loop: str, scope: Scope, body: Callable[[Work, Scope], None]
) -> None:
    """In place of a loop that an index array gives one value. Other operands are searched for that."""
    level = array.tensor.levels[-1]
    assert isinstance(level, Listed)
    value = builder.let(loop, level.coordinate(array.position.at, array.position))
    start, stop = scope.range(loop)
    is_share = loop in scope.ranges
    with builder.when(a.all_of(a.at_most(start, value), a.less(value, stop)) if is_share else TRUE):
        body(work.moving({array.number: array.descended(array.position)}), scope.binding(loop, value))


@frozen
class Merge:
    builder: Builder
    work: Work
    nest: For
    scope: Scope
    body: Callable[[Work, Scope], None]
    streamed: Sequence[Buffer] = ()
    """For a sweep in wavefronts: the vectors whose next window it fetches meanwhile."""

    @property
    def loop(self) -> str:
        return self.nest.loop.name

    def emit(self) -> None:
        for cursor in self.work.cursors:
            if self._has_its_rows_in_slices(cursor):
                return self._by_slices(cursor.ahead[0][0])
        if self.nest.sweep == "backward":
            return self._backward()
        iterators = self._iterators()
        everywhere = self.work.presence(dict.fromkeys(iterators, FALSE)) if iterators else TRUE
        points = lattice(self.work, iterators) if everywhere == FALSE else None
        if points and len(points) == 1 and self._counted(points[0], iterators):
            return None
        for iterator in iterators.values():
            if isinstance(iterator, LevelIterator):
                iterator.start()
        if everywhere == TRUE:
            self._dense(iterators)
        elif points and (len(points) == 1 or not walking.loops(self.nest.body)):
            for point in points:
                if len(points) == 1 or not self._counted(point, iterators):
                    self._until_one_ends(point, [p for p in points if p <= point], iterators)
        else:
            self._flagged(iterators, everywhere)
        return None

    def _iterators(self) -> dict[int, Iterator]:
        iterators: dict[int, Iterator] = {}
        for cursor in self.work.cursors:
            kind = iterator_kind(cursor, self.loop, self.scope)
            if kind is LevelIterator:
                iterators[cursor.number] = LevelIterator(self.builder, cursor, self.loop, self.scope)
            elif kind and issubclass(kind, WindowIterator):
                iterators[cursor.number] = kind(self.builder, cursor, self.loop, self.scope)
        return iterators

    def _visit(self, value: Expr, entered: Mapping[int, Cursor | None]) -> None:
        self.body(self.work.moving(entered), self.scope.binding(self.loop, value))

    def _marked_loop(self, name: str, start: Operand, stop: Operand) -> AbstractContextManager[Var]:
        nest, inner = self.nest, self.nest.body
        # A look-up is no loop here, so the one that walks its index array takes its mark.
        prefetch = inner.prefetch if isinstance(inner, For) and inner.lookup else 0
        marks = {"tile": nest.tile, "jam": nest.jam, "prefetch": prefetch}
        return self.builder.loop(name, start, stop, loop=self.loop, in_turn=self.nest.runs_in_turn, **marks)

    def _backward(self) -> None:
        """It follows one level that all the work needs, if there is any. The others are searched."""
        for cursor in self.work.cursors:
            is_needed = self.work.presence({cursor.number: FALSE}) == FALSE
            if is_needed and iterator_kind(cursor, self.loop, self.scope) is LevelIterator:
                iterator = LevelIterator(self.builder, cursor, self.loop, self.scope)
                if iterator.reversible:
                    (stretch,) = iterator.stretches()
                    with self._counting_down(f"{cursor.tensor.name}.p{cursor.depth}", *iterator.span()) as at:
                        value, entered = iterator.at_position(stretch, at)
                        return self._visit(self.builder.let(self.loop, value), {cursor.number: entered})
        with self._counting_down(self.loop, *self.scope.range(self.loop)) as value:
            return self._visit(value, {})

    @contextmanager
    def _counting_down(self, name: str, start: Expr, stop: Expr) -> Generator[Expr, None, None]:
        with self._marked_loop("turn", 0, a.subtract(stop, start)) as turn:
            yield self.builder.let(name, a.subtract(a.add(stop, -1), turn))

    def _dense(self, iterators: Mapping[int, Iterator]) -> None:
        with self._marked_loop(self.loop, *self.scope.range(self.loop)) as value:
            hits = {
                number: self.builder.let("hit", a.all_of(iterator.alive, a.equal(iterator.value, value)))
                for number, iterator in iterators.items()
            }
            self._visit_and_advance(value, hits, iterators)

    def _counted(self, point: Point, iterators: Mapping[int, Iterator]) -> bool:
        """A counted loop, which passes can vectorise and unroll, where the point has one simple iterator."""
        iterator = iterators[min(point)]
        if len(point) > 1 or not isinstance(iterator, LevelIterator) or not iterator.countable:
            return False
        level = iterator.level
        name = f"{level.tensor.name}.p{level.depth}"
        for stretch in iterator.stretches():
            with self.builder.loop(
                name,
                stretch.begin,
                stretch.end,
                loop=self.loop,
                in_turn=self.nest.runs_in_turn,
                level_size=stretch.readable or (level.positions if level.depth else iterator.end),
                accumulators=self.nest.accumulators,
                prefetch=self.nest.prefetch,
                stream=self.nest.stream,
            ) as at:
                value, cursor = iterator.at_position(stretch, at)
                scope = self.scope.binding(self.loop, self.builder.let(self.loop, value))
                ranked = scope.binding(rank_name(self.loop), a.subtract(at, iterator.begin))
                with self.builder.when(stretch.serves_row):
                    self.body(self.work.moving({**dict.fromkeys(iterators), min(point): cursor}), ranked)
        return True

    def _until_one_ends(
        self, point: Point, cases: Sequence[Point], iterators: Mapping[int, Iterator]
    ) -> None:
        builder = self.builder
        with builder.repeat_while(
            a.all_of(*(iterators[number].alive for number in sorted(point))), self.loop
        ):
            values = {number: builder.let(self.loop, iterators[number].value) for number in sorted(point)}
            levels = [it for number in sorted(point) if isinstance(it := iterators[number], LevelIterator)]
            if not (self.nest.gallop and len(cases) == 1 and len(levels) == len(point) > 1):
                self._cases(cases, values, iterators)
                return
            greatest = builder.let(self.loop, reduce(a.maximum, values.values()))
            with builder.when(a.all_of(*(a.equal(value, greatest) for value in values.values()))):
                self._visit(
                    greatest,
                    {n: it.enter(greatest, TRUE) if n in point else None for n, it in iterators.items()},
                )
                for level in levels:
                    level.advance(greatest, TRUE)
            with builder.otherwise():
                for level in levels:
                    level.skip_to(greatest)

    def _cases(
        self, cases: Sequence[Point], values: Mapping[int, Expr], iterators: Mapping[int, Iterator]
    ) -> None:
        """One branch for each lattice point, taken where its iterators all stand at the least value."""
        if not cases:
            least = self.builder.let(self.loop, a.minimum(*values.values()))
            for number, value in values.items():
                iterators[number].advance(least, a.equal(value, least))
            return
        case, *later = cases
        value = values[min(case)]
        tests = [(a.equal if number in case else a.at_most)(value, other) for number, other in values.items()]
        with self.builder.when(condition := a.all_of(*tests)):
            entered = {n: iterators[n].enter(value, TRUE) if n in case else None for n in iterators}
            self._visit(value, entered)
            for number, other in values.items():
                # Had the only other iterator stood here too, the first branch would have been taken.
                missed = FALSE if len(values) - len(case) == 1 else a.equal(other, value)
                iterators[number].advance(value, TRUE if number in case else missed)
        if condition != TRUE:
            with self.builder.otherwise():
                self._cases(later, values, iterators)

    def _flagged(self, iterators: Mapping[int, Iterator], everywhere: Expr) -> None:
        """One loop for the whole lattice, in which each operand carries a flag. Its code grows linearly."""
        builder = self.builder
        start, stop = self.scope.range(self.loop)
        everywhere = builder.let("everywhere", everywhere)
        counter = builder.declare("counter", start) if everywhere != FALSE else None
        some_left = self.work.presence({number: iterator.alive for number, iterator in iterators.items()})
        counting = a.all_of(everywhere, a.less(counter, stop)) if counter else FALSE
        with builder.repeat_while(a.any_of(counting, a.all_of(a.negation(everywhere), some_left)), self.loop):
            values = {
                n: builder.guarded(self.loop, it.alive, it.value, _NEVER) for n, it in iterators.items()
            }
            value = builder.let(self.loop, a.select(everywhere, counter or 0, a.minimum(*values.values())))
            hits = {number: builder.let("hit", a.equal(theirs, value)) for number, theirs in values.items()}
            self._visit_and_advance(value, hits, iterators)
            if counter:
                builder.assign(counter, a.add(counter, 1))

    def _visit_and_advance(
        self, value: Expr, hits: Mapping[int, Expr], iterators: Mapping[int, Iterator]
    ) -> None:
        self._visit(value, {number: iterators[number].enter(value, hit) for number, hit in hits.items()})
        for number, hit in hits.items():
            iterators[number].advance(value, hit)

    def _has_its_rows_in_slices(self, cursor: Cursor) -> bool:
        return any(level.lockstep and index.bare == self.loop for level, index in cursor.ahead[:1])

    def _by_slices(self, level: Level) -> None:
        assert isinstance(level, Grouped)
        builder, height = self.builder, level.group
        sliced = list(filter(self._has_its_rows_in_slices, self.work.cursors))

        def rows(slice_number: Expr, rest: Expr | None = None) -> None:
            with builder.loop("lane", 0, rest) if rest else self._marked_loop("lane", 0, height) as lane:
                position = Position(slice_number, lane=lane, is_jammed=not rest and self.nest.jam > 1)
                row = builder.let(self.loop, level.row(position))
                self._visit(row, {cursor.number: cursor.descended(position) for cursor in sliced})

        if level.in_wavefronts:
            assert isinstance(level, Wavefronts)
            with builder.loop("slice", *self._own_slices(level)) as slice_number:
                level.fetch_ahead(builder, slice_number, self.streamed)
                return rows(slice_number)
        start, stop = self.scope.range(self.loop)
        with builder.loop("slice", a.divide(start, height), a.divide(stop, height)) as slice_number:
            rows(slice_number)
        if a.constant(rest := a.binary("%", level.size, height)) != 0:
            # The last few rows would take as much code again in strips, or in vectors of their own.
            with (
                builder.when(a.all_of(a.equal(stop, level.size), a.less(start, stop))),
                builder.left_alone() if self.nest.tile else nullcontext(),
            ):
                rows(a.divide(level.size, height), rest)

    def _own_slices(self, level: Grouped) -> tuple[Expr, Expr]:
        if self.nest.threads == 1:
            return Const(0), level.positions
        assert isinstance(level, WholeWavefronts)
        return level.share(self.builder, self.builder.in_rounds(level.rounds), PART, self.nest.threads)
