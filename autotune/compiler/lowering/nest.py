"""Lowers a nest of the tree, from the outside in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.cursors import Cursor, MaybeValue
from autotune.compiler.lowering.dense_output import DenseSink, Visits, dense_sink
from autotune.compiler.lowering.descent import step
from autotune.compiler.lowering.folding import Folding
from autotune.compiler.lowering.merging import Merge, look_up
from autotune.compiler.lowering.ranges import bounded, within_extent
from autotune.compiler.lowering.recurrences import with_final_reads, write_in_place
from autotune.compiler.lowering.scope import Place, Scope
from autotune.compiler.lowering.sinks import Accumulator, Sink
from autotune.compiler.lowering.sparse_row import SparseRow
from autotune.compiler.lowering.work import Work
from autotune.frozen import replace
from autotune.language.absence import Present
from autotune.language.expression import Expression, Stored
from autotune.language.types import ElementType
from autotune.loops import arithmetic as a
from autotune.loops.ir import TRUE, Binary, Buffer, Expr
from autotune.nests import walking
from autotune.nests.tree import For, Nest, Sequence, Update
from autotune.nests.values import Element, Storage

Sinks = Mapping[str, Sink]
"""By the name of the tensor that each one writes."""


class NestLowering:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._builder = arrays, arrays.builder
        self._loaded: dict[str, ElementType] = {}

    def emit(self, nest: Nest, sinks: Sinks, scope: Scope) -> None:
        self._loaded = walking.loaded_types(nest)
        pending = {storage.name for storage in walking.declared(nest)}

        def started(node: Expression) -> Expression:
            if isinstance(node, Element):
                return (
                    node
                    if node.tensor in pending or node.storage.recurs
                    else self._arrays.cursor(node, scope)
                )
            children = [started(child) for child in node.children]
            return Present.of(*children) if isinstance(node, Stored) else node.with_children(children)

        self._lower(Work(nest, {id(u): started(u.value) for u in walking.updates(nest)}), sinks, scope)

    def _lower(self, work: Work, outer_sinks: Sinks, scope: Scope) -> None:
        targets = {name: t for name, t in walking.results(work.nest).items() if not t.storage.recurs}
        sinks = {name: outer_sinks[name] for name in targets}
        computed = {update.target.tensor for update in work.updates}
        sinks |= {name: sink.cleared(scope) for name, sink in sinks.items() if name not in computed}
        if not work.values:
            return
        with ExitStack() as blocks:
            work, scope = self._descended(work, sinks, scope, blocks)
            for name in (name for name in targets if name in computed):
                sinks[name] = blocks.enter_context(
                    self._sink_for(work.nest, targets[name], sinks[name], scope)
                )
            match work.nest:
                case For() as loop:
                    self._loop(loop, work, sinks, scope)
                case Sequence() as sequence:
                    self._sequence(sequence, work, sinks, scope)
                case Update() as update:
                    self._update(update, work.values[id(update)], sinks, scope)

    def _descended(
        self, work: Work, sinks: dict[str, Sink], scope: Scope, blocks: ExitStack
    ) -> tuple[Work, Scope]:
        """Moves every cursor on as far as it goes, and computes what can be computed.

        It opens, on `blocks`, a branch that skips the rest wherever there is nothing to do.
        """
        branches = bool(walking.loops(work.nest)) and not scope.in_lanes
        tested: Expr = TRUE
        folded = False
        while True:
            if (condition := work.presence()) not in (TRUE, tested):
                sinks |= {name: sink.cleared(scope) for name, sink in sinks.items()}
                blocks.enter_context(self._builder.when(condition))
                work = _assuming(work, condition)
                tested = work.presence()
            for cursor in work.cursors:
                if moved := step(self._builder, cursor, scope, self._loaded[cursor.tensor.name]):
                    work = work.moving({cursor.number: moved})
                    if isinstance(moved, MaybeValue):
                        place = Place(cursor.position.at, moved.present)
                        scope = replace(scope, places={**scope.places, cursor.key: place})
                    break
            else:
                if (started := with_final_reads(self._arrays, work, scope)) is not work:
                    work, folded = started, False
                    continue
                if folded:
                    return work, scope
                work, folded = self._folded(work, scope, branches), True

    def _folded(self, work: Work, scope: Scope, branches: bool) -> Work:
        return work.mapped(lambda value, u: Folding(self._arrays, scope, u.type.name, branches).of(value))

    @contextmanager
    def _sink_for(self, nest: Nest, target: Element, outer: Sink, scope: Scope) -> Iterator[Sink]:
        """Once the element is known, all that the nest combines into it is kept in a register."""
        with outer.within(nest, scope) as sink:
            known = all(loop in scope.values for loop in target.loops)
            is_in_place = isinstance(sink, Accumulator) or target.storage.ranks > 1
            if not known or is_in_place or walking.is_elementwise(nest, target):
                yield sink
                return
            update = walking.updates_of(target.tensor, nest)[0]
            total = self._accumulator(update.reducer, update, sink.needs_presence)
            yield total
            sink.write(total.value, scope)

    def _accumulator(self, name: str, update: Update, flagged: bool) -> Accumulator:
        stored = update.target.storage.type
        type = stored if update.target.storage.role == "temporary" and not stored.is_narrow else update.type
        return Accumulator.declare(self._builder, name, update.reducer, type.name, flagged)

    def _loop(self, nest: For, work: Work, sinks: Sinks, scope: Scope) -> None:
        def body(entered: Work, bound: Scope) -> None:
            inner = replace(bound, in_lanes=bound.in_lanes or nest.tile > 0)
            self._lower(entered.within(nest.body), sinks, inner)

        def emit(limited: Scope) -> None:
            seekable = all(e.seekable for e in walking.reads(nest) if nest.loop.name in e.free_loops)
            left, limited = (
                bounded(self._builder, nest.loop.name, work, limited) if seekable else (work, limited)
            )
            Merge(self._builder, left, nest, limited, body, self._streamed(nest)).emit()

        if nest.lookup and (array := self._at_its_value(nest.lookup, work)):
            look_up(self._builder, work, array, nest.loop.name, scope, body)
        elif any(e.in_bounds and nest.loop.name in e.listed_loops for e in walking.reads(nest)):
            emit(scope)
        else:
            within_extent(self._builder, nest.loop, scope, emit)

    def _streamed(self, nest: For) -> list[Buffer]:
        streams = any(isinstance(part, For) and part.stream for part in walking.walk(nest))
        if nest.sweep != "wavefronts" or not streams:
            return []
        return [self._arrays.tensor(own).values for own in walking.vectors_along(nest.loop.index, nest)]

    def _at_its_value(self, array: Element, work: Work) -> Cursor | None:
        number = self._arrays.number(array)
        return next(
            (cursor for cursor in work.cursors if cursor.number == number and len(cursor.ahead) == 1), None
        )

    def _sequence(self, nest: Sequence, work: Work, outer_sinks: Sinks, scope: Scope) -> None:
        sinks = dict(outer_sinks)
        for storage in nest.temporaries:
            sinks[storage.name] = self._temporary(nest, storage, scope)
        for place, part in enumerate(nest.parts):
            self._lower(work.within(part), sinks, scope)
            later = {u.target.tensor for u in walking.updates(*nest.parts[place + 1 :]) if not u.resets}
            done = {
                s.name for s in nest.temporaries if s.name in walking.results(part) and s.name not in later
            }
            for name in sorted(done):
                sinks[name].finish()
            reads = {leaf for leaf in work.leaves if isinstance(leaf, Element) and leaf.tensor in done}
            work = work.replacing(
                {read: self._read(read, sinks[read.tensor], scope) for read in sorted(reads, key=str)}
            )

    def _temporary(self, nest: Sequence, storage: Storage, scope: Scope) -> Sink:
        update = walking.updates_of(storage.name, nest)[0]
        if storage.format:
            return SparseRow(self._arrays, nest, update)
        if not storage.shape and storage.ranks == 1:
            total = self._accumulator(storage.name, update, storage.flagged)
            return replace(total, elementwise=walking.is_elementwise(nest, update.target))
        target = update.target
        visits = Visits.of(nest, target, scope.values)
        sink = dense_sink(self._arrays, target, update.reducer, storage.initialised, visits)
        return sink if walking.opening(nest, target) else sink.cleared(scope)

    def _read(self, element: Element, sink: Sink, scope: Scope) -> Cursor | MaybeValue:
        if isinstance(sink, SparseRow):
            return sink.cursor(element, scope)
        if not isinstance(sink, Accumulator):
            return self._arrays.cursor(element, scope)
        return sink.value.cast(element.storage.type.name).cast(sink.total.type)

    def _update(self, update: Update, value: Expression, sinks: Sinks, scope: Scope) -> None:
        assert isinstance(value, MaybeValue)
        if update.target.storage.recurs:
            write_in_place(self._arrays, update, value.cast(update.type.name), scope)
            return
        sink = sinks[update.target.tensor]
        if update.resets:
            assert isinstance(sink, DenseSink)
            sink.reset(scope)
        else:
            sink.write(value.cast(update.type.name), scope)


def _conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.op == "and":
        return [*_conjuncts(condition.left), *_conjuncts(condition.right)]
    return [condition]


def _assuming(work: Work, condition: Expr) -> Work:
    """Drops the tests that are known to pass where the condition holds."""
    known = set(_conjuncts(condition))
    return work.replacing(
        {
            leaf: replace(leaf, present=a.all_of(*(c for c in _conjuncts(leaf.present) if c not in known)))
            for leaf in work.leaves
            if isinstance(leaf, Cursor | MaybeValue) and leaf.present != TRUE
        }
    )
