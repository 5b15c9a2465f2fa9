"""A sparse output, built by appending.

The code never allocates. Entries past the room given go to a spare slot and are only counted, so the
caller learns the exact size, and calls again with enough. For each thread and each run of levels that share
their positions, the `counts` buffer holds the fields below.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from autotune.compiler.lowering.levels import Tensor
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.compiler.lowering.terms import Value
from autotune.compiler.lowering.workspace import Workspace
from autotune.language import Format
from autotune.language.index import Index
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, PART, TRUE, Clear, Const, Expr, Load, Var
from autotune.storage.packed import coordinate_array

START, LIMIT, SPARE, END = range(FIELDS := 4)


def regions(format: Format) -> list[range]:
    """The runs of sparse levels that share their positions."""
    return list(dict.fromkeys(format.region(d) for d, level in enumerate(format.levels) if not level.dense))


class SparseOutput:
    """`in_order` is false for a list of entries, which is sorted and merged afterwards."""

    def __init__(
        self, builder: Builder, tensor: Tensor, indices: Sequence[Index], threads: int, in_order: bool
    ) -> None:
        self.builder, self.tensor, self.indices = builder, tensor, indices
        self.format, self.threads, self.in_order = tensor.format, threads, in_order
        self._regions = regions(self.format)
        self._counts = builder.buffer(f"{tensor.name}.counts", "uint64", "output")
        self.next: dict[int, Var] = {}
        self._room: dict[int, tuple[Expr, Expr]] = {}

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

    @contextmanager
    def building(self, title: str, covering: Sequence[str]) -> Iterator[Sink]:
        """The stages before, for and after the nest. Unvisited parents get their positions filled in."""
        builder = self.builder
        skippable = [
            region.start
            for region in self._regions
            if not {loop for index in self.indices[: region.start] for loop in index.loops} <= set(covering)
            or (region.start and region != self._regions[0])
        ]
        with builder.stage(f"clear {self.tensor.name}"):
            for depth in skippable:
                loose = self.format.kinds[depth] == "loose_compressed"
                parents = self._parents(depth, LIMIT)
                count = a.multiply(parents, 2) if loose else a.add(parents, 1)
                builder.emit(Clear(self.tensor.buffers[f"pos{depth}"], Const(0), count))
            if not self._regions:
                builder.emit(Clear(self.tensor.values, Const(0), Const(math.prod(self.tensor.shape))))
        with builder.stage(title, self.threads):
            part = PART if self.threads > 1 else Const(0)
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
        with builder.stage(f"finish the positions of {self.tensor.name}"):
            for region in self._regions:
                self._finish(region, region.start in skippable)

    def _finish(self, region: range, skippable: bool) -> None:
        builder, positions = self.builder, self.tensor.buffers[f"pos{region.start}"]
        if region.start == 0:
            builder.store(positions, 1, self._field(self.threads - 1, region, END))
        if region.start == 0 or self.format.kinds[region.start] == "compressed":
            builder.store(positions, 0, 0)
        if skippable and self.format.kinds[region.start] == "compressed":
            reached = builder.declare("reached", 0)
            with builder.loop("parent", 1, a.add(self._parents(region.start, END), 1)) as parent:
                builder.assign(reached, a.maximum(reached, Load(positions, parent)))
                builder.store(positions, parent, reached)

    def slot(self, region: range) -> Expr:
        count, (limit, spare) = self.next[region.start], self._room[region.start]
        return self.builder.let("slot", a.select(a.less(count, limit), count, spare))

    def commit(self, region: range, slot: Expr, coordinates: Sequence[Expr]) -> None:
        for depth, coordinate in zip(region, coordinates):
            name, stride, offset = coordinate_array(self.format, depth)
            self.builder.store(self.tensor.buffers[name], a.add(a.multiply(slot, stride), offset), coordinate)
        self.builder.assign(self.next[region.start], a.add(self.next[region.start], 1))


@dataclass(frozen=True)
class AppendSink(Sink):
    """Appends under one parent. `used` tells the enclosing sparse level that its entry has children."""

    output: SparseOutput
    depth: int
    parent: Expr
    used: Var | None
    adds: bool = False

    @property
    def needs_order(self) -> bool:
        return self.output.in_order and not self.adds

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
    def within(self, scope: Scope) -> Iterator[Sink]:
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
            stack.enter_context(below._recording_positions())
            yield below

    @contextmanager
    def gathering(self, scope: Scope) -> Iterator[Sink]:
        output = self.output
        if self._dense or not output.in_order:
            yield replace(self, adds=self._dense)
            return
        *outer, last = (output.indices[depth] for depth in self._region)
        workspace = Workspace(
            output.builder, output.tensor.values.dtype, last, output.tensor.levels[-1].size, output.threads
        )
        yield workspace
        workspace.drain(
            lambda coordinate, value: self._append([*map(scope.evaluate, outer), coordinate], value)
        )

    def write(self, value: Value, scope: Scope) -> None:
        with self.output.builder.when(value.present):
            self._append([scope.evaluate(self.output.indices[depth]) for depth in self._region], value.masked)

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
            size = math.prod(level.size for level in output.tensor.levels[region.stop :])
            builder.emit(Clear(output.tensor.values, a.multiply(slot, size), Const(size)))
        yield AppendSink(output, region.stop, slot, used)
        with builder.when(used):
            output.commit(region, slot, coordinates)
            if self.used:
                builder.assign(self.used, TRUE)

    @contextmanager
    def _recording_positions(self) -> Iterator[None]:
        output, kind = self.output, self.output.format.kinds[self.depth]
        positions = output.tensor.buffers.get(f"pos{self.depth}")
        first = a.multiply(self.parent, 2) if kind == "loose_compressed" else self.parent
        if positions and kind == "loose_compressed":
            output.builder.store(positions, first, output.next[self.depth])
        yield
        if positions:
            output.builder.store(positions, a.add(first, 1), output.next[self.depth])
