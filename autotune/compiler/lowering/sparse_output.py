"""A sparse output, built by appending.

The code never allocates. Entries past the room given go to a spare slot and are only counted, so the
caller learns the exact size, and calls again with enough. See execution/counts.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce

from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Destination, Sink, comes_in_order
from autotune.compiler.lowering.workspace import Workspace
from autotune.execution.counts import END, FIELDS, LIMIT, SPARE, START, regions
from autotune.frozen import frozen, replace
from autotune.levels.compressed import Compressed
from autotune.levels.listed import Listed
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, PART, TRUE, Clear, Const, Expr, Load, Var
from autotune.nests import walking
from autotune.nests.coverage import surely_visited
from autotune.nests.tree import Nest
from autotune.nests.values import Element


class SparseOutput(Destination):
    """Parents that the nest does not visit get their positions filled in afterwards."""

    def __init__(self, builder: Builder, tensor: Tensor, target: Element, nest: Nest, threads: int) -> None:
        self.builder, self.tensor, self.target, self.indices = builder, tensor, target, target.levels
        self.format, self.threads, self.in_order = tensor.format, threads, target.storage.in_order
        self.reducer = walking.updates_of(target.tensor, nest)[0].reducer
        self._regions = regions(self.format)
        self._counts = builder.buffer(f"{tensor.name}.counts", "uint64", "output")
        self.next: dict[int, Var] = {}
        self._room: dict[int, tuple[Expr, Expr]] = {}
        visited = set(surely_visited(nest, target))
        self._skippable = [
            region.start
            for region in self._regions
            if not {loop for index in self.indices[: region.start] for loop in index.loops} <= visited
            or (region.start and region != self._regions[0])
        ]

    def _field(self, part: Expr | int, region: range, field: int) -> Load:
        row = a.add(a.multiply(part, len(self._regions)), self._regions.index(region))
        return Load(self._counts, a.add(a.multiply(row, FIELDS), field))

    def _parents(self, depth: int, field: int) -> Expr:
        """How many positions the level above has room for (LIMIT), or has filled (END)."""
        count: Expr = Const(1)
        for above in range(depth):
            if self.format.levels[above].dense:
                count = a.multiply(count, self.tensor.levels[above].size)
            else:
                last = (
                    self._field(self.threads - 1, self.format.region(above), f)
                    for f in sorted({field, LIMIT})
                )
                count = a.minimum(*last)
        return count

    def before(self) -> None:
        builder = self.builder
        with builder.stage(f"clear {self.tensor.name}"):
            for depth in self._skippable:
                self._first_level(depth).clear(builder, self._parents(depth, LIMIT))
            if not self._regions:
                builder.emit(Clear(self.tensor.values, Const(0), self.tensor.levels[-1].positions))

    @contextmanager
    def sink(self) -> Iterator[Sink]:
        builder, part = self.builder, PART if self.threads > 1 else Const(0)
        for region in self._regions:
            self.next[region.start] = builder.declare(
                f"{self.tensor.name}.next", self._field(part, region, START)
            )
            limit = builder.let("limit", self._field(part, region, LIMIT))
            spare = builder.let("spare", self._field(part, region, SPARE)) if self.threads > 1 else limit
            self._room[region.start] = limit, spare
        yield AppendSink(self, 0, Const(0), None)
        for region in self._regions:
            builder.store(self._counts, self._field(part, region, END).index, self.next[region.start])

    def after(self) -> None:
        with self.builder.stage(f"finish the positions of {self.tensor.name}"):
            for region in self._regions:
                level = self._first_level(region.start)
                if region.start == 0:
                    level.finish_root(self.builder, self._field(self.threads - 1, region, END))
                else:
                    level.finish(
                        self.builder, self._parents(region.start, END), region.start in self._skippable
                    )

    def _first_level(self, depth: int) -> Compressed:
        """Of a region. It holds the positions of them all."""
        level = self.tensor.levels[depth]
        assert isinstance(level, Compressed)
        return level

    def slot(self, region: range) -> Expr:
        count, (limit, spare) = self.next[region.start], self._room[region.start]
        return self.builder.let("slot", a.select(a.less(count, limit), count, spare))

    def commit(self, region: range, slot: Expr, coordinates: Sequence[Expr]) -> None:
        for depth, coordinate in zip(region, coordinates):
            level = self.tensor.levels[depth]
            assert isinstance(level, Listed)
            level.store_coordinate(self.builder, slot, coordinate)
        self.builder.assign(self.next[region.start], a.add(self.next[region.start], 1))


@frozen
class AppendSink(Sink):
    """Appends under one parent. `used` tells the enclosing sparse level that its entry has children."""

    output: SparseOutput
    depth: int
    parent: Expr
    used: Var | None
    adds: bool = False

    @property
    def needs_presence(self) -> bool:
        return True

    @property
    def _region(self) -> range:
        return self.output.format.region(self.depth)

    @property
    def _dense(self) -> bool:
        return self.output.format.levels[self.depth].dense

    @contextmanager
    def within(self, nest: Nest, scope: Scope) -> Iterator[Sink]:
        with self._descended(scope) as sink:
            if comes_in_order(nest, self.output.target, scope):
                yield sink
            else:
                with sink._gathering(scope) as gathered:
                    yield gathered

    @contextmanager
    def _descended(self, scope: Scope) -> Iterator[AppendSink]:
        indices = self.output.indices
        if self._region.stop == len(indices) or any(scope.unbound(indices[depth]) for depth in self._region):
            yield self
            return
        coordinates = [scope.evaluate(indices[depth]) for depth in self._region]
        with ExitStack() as stack:
            if self._dense:
                below = replace(self, depth=self.depth + 1, parent=self._located(coordinates[0]))
            else:
                below = stack.enter_context(self._kept_if_used(coordinates))
            level, next = self.output.tensor.levels[below.depth], self.output.next.get(below.depth)
            stack.enter_context(level.appending(self.output.builder, below.parent, next))
            yield below

    @contextmanager
    def _gathering(self, scope: Scope) -> Iterator[Sink]:
        """A sink that takes the remaining coordinates in any order, and adds up repeats."""
        output = self.output
        if self._dense or not output.in_order:
            yield replace(self, adds=self._dense)
            return
        *outer, last = (output.indices[depth] for depth in self._region)
        extent = output.target.storage.shape[output.format.dimensions[-1]]
        workspace = Workspace(output.builder, output.tensor, last, output.threads, extent, output.reducer)
        yield workspace
        workspace.drain(
            lambda coordinate, value: self._append([*map(scope.evaluate, outer), coordinate], value)
        )

    def write(self, value: MaybeValue, scope: Scope) -> None:
        with self.output.builder.when(value.exists):
            self._append([scope.evaluate(self.output.indices[depth]) for depth in self._region], value.expr)

    def _located(self, coordinate: Expr) -> Expr:
        return a.add(a.multiply(self.parent, self.output.tensor.levels[self.depth].size), coordinate)

    def _append(self, coordinates: Sequence[Expr], value: Expr) -> None:
        output = self.output
        position = self._located(coordinates[0]) if self._dense else output.slot(self._region)
        output.builder.store(output.tensor.values, position, value, "sum" if self.adds else None)
        if not self._dense:
            output.commit(self._region, position, coordinates)
        if self.used:
            output.builder.assign(self.used, TRUE)

    @contextmanager
    def _kept_if_used(self, coordinates: Sequence[Expr]) -> Iterator[AppendSink]:
        output, builder, region = self.output, self.output.builder, self._region
        slot, used = output.slot(region), builder.declare("used", FALSE)
        if all(level.dense for level in output.format.levels[region.stop :]):
            size = reduce(a.multiply, [level.size for level in output.tensor.levels[region.stop :]])
            builder.emit(Clear(output.tensor.values, a.multiply(slot, size), size))
        yield AppendSink(output, region.stop, slot, used)
        with builder.when(used):
            output.commit(region, slot, coordinates)
            if self.used:
                builder.assign(self.used, TRUE)
