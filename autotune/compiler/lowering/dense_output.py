"""A dense tensor. Each element is stored once where the order allows, or else cleared just before use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from functools import partial

from autotune.compiler.lowering.arrays import Arrays, whole_lines
from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.heap import keep_largest
from autotune.compiler.lowering.ranges import within_extent
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sharing import even_stage, fill
from autotune.compiler.lowering.sinks import Destination, Sink
from autotune.frozen import frozen, replace
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, PART, TRUE, Const, Expr, Load
from autotune.nests import walking
from autotune.nests.coverage import branch_conditions, covering
from autotune.nests.tree import Nest
from autotune.nests.values import Element


def _clears_later(nest: Nest, target: Element, unbound: Sequence[str]) -> bool:
    """Whether the nest's next loop covers the target, and what it leaves to clear is not strided."""
    loops = covering(nest, target)
    return bool(loops) and (set(loops) == set(unbound) or loops[0] != unbound[-1])


class Visits(Enum):
    """How often a nest comes to each element. One value is just stored: adding it would lose a -0.0."""

    ONE = auto()
    ONE_AND_PADDING = auto()
    """The padding of a slice points at another element, which it must leave alone."""
    MANY = auto()

    @staticmethod
    def of(nest: Nest, target: Element, bound: Collection[str] = ()) -> Visits:
        if walking.written_once(nest, target, bound):
            return Visits.ONE
        return Visits.ONE_AND_PADDING if walking.is_elementwise(nest, target) else Visits.MANY


@frozen
class DenseSink(Sink):
    builder: Builder
    tensor: Tensor
    target: Element
    reducer: str
    is_clear: bool
    """Whether the elements within reach are ready to be combined into. If not, each must be stored."""
    visits: Visits = Visits.MANY

    @property
    def needs_presence(self) -> bool:
        return self.tensor.flags is not None

    def within(self, nest: Nest, scope: Scope) -> AbstractContextManager[Sink]:
        unbound = self._unbound(scope)
        waits = self.is_clear or not unbound or _clears_later(nest, self.target, unbound)
        return nullcontext(self if waits else self.cleared(scope))

    def cleared(self, scope: Scope) -> Sink:
        if not self.is_clear:
            self._clear(self._unbound(scope), scope)
        return replace(self, is_clear=True)

    def write(self, value: MaybeValue, scope: Scope) -> None:
        builder, tensor, at = self.builder, self.tensor, self._position(scope)
        if not self.is_clear:
            builder.store(tensor.values, at, value.or_identity(self.reducer))
            if tensor.flags:
                builder.store(tensor.flags, at, value.exists)
            return
        if self.visits == Visits.ONE_AND_PADDING:
            value = MaybeValue(value.expr, value.exists)
        combine = self.reducer if self.visits == Visits.MANY else None
        with builder.when(value.present):
            builder.store(tensor.values, at, value.masked(self.reducer), combine)
            if tensor.flags:
                builder.store(tensor.flags, at, value.valid, None if value.valid == TRUE else "any")

    def reset(self, scope: Scope) -> None:
        at, values = self._position(scope), self.tensor.values
        self.builder.store(values, at, a.identity(self.reducer, values.type))
        if self.tensor.flags:
            self.builder.store(self.tensor.flags, at, FALSE)

    def _unbound(self, scope: Scope) -> list[str]:
        return [loop for loop in self.target.loops if loop in scope.loops and loop not in scope.values]

    def _position(self, scope: Scope) -> Expr:
        return self.tensor.position_of(map(scope.evaluate, self.target.levels))

    def _clear(self, loops: Sequence[str], scope: Scope) -> None:
        if not loops:
            return self.reset(scope)

        def emit(limited: Scope) -> None:
            with self.builder.loop(loops[0], *limited.range(loops[0]), loop=loops[0]) as value:
                self._clear(loops[1:], limited.binding(loops[0], value))

        return within_extent(self.builder, scope.loops[loops[0]], scope, emit)


@frozen
class RankedSink(DenseSink):
    """Each element keeps its largest values in a heap, whose root has the element's usual place."""

    apart: Expr = Const(1)
    """How far the places of one heap are from each other."""

    def within(self, nest: Nest, scope: Scope) -> AbstractContextManager[Sink]:
        return super().within(nest, scope) if self._unbound(scope) else nullcontext(self.cleared(scope))

    def reset(self, scope: Scope) -> None:
        values = self.tensor.values
        with self.builder.loop("rank", 0, self.target.storage.ranks) as rank:
            self.builder.store(values, self._place(rank, scope), a.identity("max", values.type))

    def write(self, value: MaybeValue, scope: Scope) -> None:
        new, size = a.cast(value.expr, self.tensor.values.type), self.target.storage.ranks
        with self.builder.when(value.exists):
            keep_largest(self.builder, self.tensor.values, partial(self._place, scope=scope), size, new)

    def _place(self, rank: Expr, scope: Scope) -> Expr:
        return a.add(self._position(scope), a.multiply(rank, self.apart))


def dense_sink(arrays: Arrays, target: Element, reducer: str, is_clear: bool, visits: Visits) -> DenseSink:
    storage, tensor = target.storage, arrays.tensor(target.storage)
    if storage.ranks > 1:
        apart = arrays.size(replace(storage, ranks=1))
        return RankedSink(arrays.builder, tensor, target, reducer, is_clear, apart=apart)
    return DenseSink(arrays.builder, tensor, target, reducer, is_clear, visits)


class DenseOutput(Destination):
    """`first` is false where an earlier nest has written to the tensor, or the caller has."""

    def __init__(self, arrays: Arrays, nest: Nest, target: Element, first: bool) -> None:
        self._builder, self._storage, self._size = arrays.builder, target.storage, arrays.size(target.storage)
        update = walking.updates_of(target.tensor, nest)[0]
        self._reducer, self._threads = update.reducer, update.clearing_threads
        by_panel = not set(target.loops) <= walking.loops(nest).keys()
        # A branch outside all loops would leave the clearing to threads that share the rows another way.
        in_the_nest = _clears_later(nest, target, target.loops) and all(branch_conditions(nest))
        self._clears_first = first and not in_the_nest and not by_panel
        is_reset = target.storage.initialised and target.storage.role == "temporary"
        visits = Visits.of(nest, target) if (first or is_reset) and target.loops else Visits.MANY
        self._sink = dense_sink(arrays, target, self._reducer, self._clears_first or not first, visits)

    def before(self) -> None:
        if self._clears_first:
            title = f"clear {self._storage.name}"
            with even_stage(self._builder, title, self._size, self._threads) as (start, stop):
                fill(self._builder, self._sink.tensor.values, start, stop, self._reducer)
                if self._sink.tensor.flags:
                    fill(self._builder, self._sink.tensor.flags, start, stop, "any")

    def sink(self) -> AbstractContextManager[Sink]:
        return nullcontext(self._sink)


class PrivateOutput(Destination):
    """Under an outer reduction each thread combines into its own copy; these are merged in a fixed order."""

    def __init__(self, arrays: Arrays, nest: Nest, target: Element, first: bool) -> None:
        self._builder, self._target, self._first = arrays.builder, target, first
        self._tensor, self._threads = arrays.tensor(target.storage), walking.threads(nest)
        update = walking.updates_of(target.tensor, nest)[0]
        self._reducer, self._size = update.reducer, arrays.size(target.storage)
        self._stride, self._merging_threads = whole_lines(self._size), update.clearing_threads
        name, size = (
            self._builder.fresh(f"{target.storage.name}.private"),
            a.multiply(self._stride, self._threads),
        )
        self._copies = self._builder.buffer(name, self._tensor.values.dtype, "scratch", size)

    @contextmanager
    def sink(self) -> Iterator[Sink]:
        offset = self._builder.let("offset", a.multiply(PART, self._stride))
        fill(self._builder, self._copies, offset, a.add(offset, self._size), self._reducer)
        own = replace(self._tensor, buffers={"values": self._copies}, offset=offset)
        yield DenseSink(self._builder, own, self._target, self._reducer, is_clear=True)

    def after(self) -> None:
        title = f"merge the threads' copies of {self._target.storage.name}"
        with (
            even_stage(self._builder, title, self._size, self._merging_threads) as share,
            self._builder.loop("element", *share, loop="element") as element,
        ):
            starts = (a.multiply(self._stride, part) for part in range(self._threads))
            total = a.combined(
                self._reducer, *(Load(self._copies, a.add(element, start)) for start in starts)
            )
            self._builder.store(self._tensor.values, element, total, None if self._first else self._reducer)
