"""Lays out a whole kernel: repacking, a temporary's nest, the main nest, and the output's own stages."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from autotune.compiler.lowering.copying import Copy
from autotune.compiler.lowering.dense_output import DenseSink, clearing_loops, row_major
from autotune.compiler.lowering.inputs import input_cursor, right_side, scratch_cursor
from autotune.compiler.lowering.inspected_output import STRUCTURE, InspectedSink
from autotune.compiler.lowering.levels import Tensor
from autotune.compiler.lowering.nest import Nest, NestLowering
from autotune.compiler.lowering.repacking import (
    LINE_ELEMENTS,
    PANEL_START,
    THREAD,
    Repacked,
    by_depth,
    repack,
    whole_lines,
)
from autotune.compiler.lowering.scope import Range, Scope
from autotune.compiler.lowering.sinks import PatternSink, Sink
from autotune.compiler.lowering.sparse_output import SparseOutput
from autotune.compiler.lowering.temporary import Temporary
from autotune.compiler.lowering.terms import Cursor, Term
from autotune.compiler.plan import Plan
from autotune.language.index import Index
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import PART, Body, Buffer, Clear, Const, Expr, For, Load, Program
from autotune.loops.traversal import rewrite_loops

SHARES = "thread.shares"
# Below this many elements, waking the other threads costs more than they save.
_WORTH_SHARING = 4096


@dataclass
class Strips:
    """The width of each loop that is to be tiled or jammed."""

    tiles: dict[str, int] = field(default_factory=dict)
    jams: dict[str, int] = field(default_factory=dict)


def lower(plan: Plan, lanes: int, registers: int) -> Program:
    stages = _Stages(plan, lanes, registers)
    stages.emit()
    program, strips = stages.builder.program(), stages.strips

    def marked(loop: For) -> Body:
        name = loop.loop or ""
        return (replace(loop, tile=strips.tiles.get(name, 0), jam=strips.jams.get(name, 0)),)

    return replace(
        program, stages=tuple(replace(s, body=rewrite_loops(s.body, marked)) for s in program.stages)
    )


class _Stages:
    def __init__(self, plan: Plan, lanes: int, registers: int) -> None:
        self.plan, self.lanes, self.knobs = plan, lanes, plan.knobs
        self.builder = Builder()
        self.scope = Scope(plan.extents, {THREAD: PART})
        self.temporary = Temporary(plan, lanes, registers) if plan.knobs.temporary else None
        self.strips = Strips(dict(filter(None, [self.knobs.tile])), dict(filter(None, [self.knobs.jam])))
        self.panel_inputs: list[Copy] = []
        self.panel_outputs: list[Copy] = []

    def emit(self) -> None:
        plan = self.plan
        cursors = [input_cursor(self.builder, plan, number) for number in range(len(plan.inputs))]
        cursors = [self._repacked_input(cursor) for cursor in cursors]
        node = right_side(plan, cursors)
        if self.temporary:
            assert isinstance(node, Term)
            node = self.temporary.remainder(node, self._compute(self.temporary, cursors))
        nest = Nest(
            node,
            plan.main_loops,
            plan.parallel,
            plan.extents,
            plan.kernel.dtype,
            self.knobs.factor,
            self.knobs.filter_loops,
        )
        with self._output(nest, cursors) as sink, self._stretch() as scope:
            NestLowering(self.builder, nest).lower(node, nest.loops, sink, scope)

    def _repacked_input(self, cursor: Cursor) -> Cursor:
        plan, access = self.plan, self.plan.inputs[cursor.number].access
        if access.tensor not in self.knobs.repack or not plan.repackable(access):
            return cursor
        in_temporary = self.temporary if cursor.number in self.knobs.temporary else None
        variables = in_temporary.by_depth(access.loops) if in_temporary else by_depth(plan, access.loops)
        repacked = repack(
            self.builder, plan, access, cursor.tensor.values, variables, panels=not in_temporary
        )
        if repacked.by_panel:
            self.panel_inputs.append(repacked.copy_in)
        else:
            self._copy_whole(f"repack {access.tensor}", repacked.copy_in)
        return scratch_cursor(cursor.number, repacked.scratch.buffer, plan.in_loops(repacked.scratch.element))

    def _copy_whole(self, title: str, copy: Copy) -> None:
        longest = max(copy.loops, key=self.plan.extents.__getitem__)
        size = math.prod(self.plan.extents[loop] for loop in copy.loops)
        with self._even_stage(title, self.plan.extents[longest], size) as share:
            copy.emit(self.builder, self.scope.limiting(longest, *share), self.lanes)

    @contextmanager
    def _even_stage(self, title: str, extent: int, work: int) -> Iterator[Range]:
        """A stage in which each thread has an equal range, of whole cache lines."""
        threads = self.knobs.threads if work >= _WORTH_SHARING else 1
        share = LINE_ELEMENTS * -(-extent // (threads * LINE_ELEMENTS))
        with self.builder.stage(title, threads):
            start = self.builder.let(
                "start", a.minimum(a.multiply(PART, share), extent) if threads > 1 else 0
            )
            yield start, self.builder.let("stop", a.minimum(a.add(start, share), extent))

    def _clear(self, buffer: Buffer, size: int) -> None:
        with self._even_stage(f"clear {buffer.name}", size, size) as (start, stop):
            self.builder.emit(Clear(buffer, start, a.subtract(stop, start)))

    def _compute(self, temporary: Temporary, cursors: Sequence[Cursor]) -> Cursor:
        size = math.prod(temporary.shape)
        buffer = self.builder.buffer("temporary.product", self.plan.kernel.dtype, "scratch", size)
        nest = temporary.nest(cursors)
        self.strips.tiles |= temporary.tiles
        self.strips.jams |= temporary.jams
        sink = self._dense_sink(nest, buffer, temporary.indices, temporary.shape)
        if not sink.cleared_inside:
            self._clear(buffer, size)
        outer = nest.loops[0]
        work = size * LINE_ELEMENTS if outer in nest.parallel else 0
        with self._even_stage(temporary.title, nest.extents[outer], work) as share:
            scope = Scope(nest.extents).limiting(outer, *share)
            NestLowering(self.builder, nest).lower(nest.node, nest.loops, sink, scope)
        return scratch_cursor(self.knobs.temporary[0], buffer, temporary.element)

    def _dense_sink(
        self, nest: Nest, buffer: Buffer, indices: Sequence[Index], shape: Sequence[int]
    ) -> DenseSink:
        loops = tuple(loop for index in indices for loop in index.loops)
        return DenseSink(
            self.builder,
            buffer,
            row_major(indices, shape),
            loops,
            clearing_loops(nest, indices),
            nest.writes_once,
        )

    @contextmanager
    def _output(self, nest: Nest, cursors: Sequence[Cursor]) -> Iterator[Sink]:
        """Opens the main stage, between those that the output needs."""
        plan, builder, output = self.plan, self.builder, self.plan.output
        name = plan.kernel.output.tensor
        if output.format is None:
            with self._dense_output(nest) as sink:
                yield sink
        elif self.knobs.inspect:
            structure = Tensor.declare(
                builder, STRUCTURE, output.format, plan.problem.output_shape, plan.kernel.dtype, "input"
            )
            values = builder.buffer(f"{name}.values", self.plan.kernel.dtype, "output")
            indices = plan.level_indices(plan.kernel.output, output.format)
            with builder.stage(plan.kernel.expr, plan.threads):
                yield InspectedSink(builder, structure, values, indices, plan.threads)
        elif output.pattern is None:
            tensor = Tensor.declare(
                builder, name, output.format, plan.problem.output_shape, plan.kernel.dtype, "output"
            )
            indices = plan.level_indices(plan.kernel.output, output.format)
            built = SparseOutput(builder, tensor, indices, plan.threads, output.in_order)
            with built.building(plan.kernel.expr, nest.covering) as sink:
                yield sink
        else:
            values = builder.buffer(f"{name}.values", self.plan.kernel.dtype, "output")
            adds = not plan.parallel.issuperset(nest.loops[: len(plan.parallel)])
            with builder.stage(f"clear {name}"):
                if adds:
                    builder.emit(Clear(values, Const(0), cursors[output.pattern].tensor.levels[-1].positions))
            with builder.stage(plan.kernel.expr, plan.threads):
                yield PatternSink(builder, values, output.pattern, adds)

    @contextmanager
    def _dense_output(self, nest: Nest) -> Iterator[Sink]:
        plan, builder, access = self.plan, self.builder, self.plan.kernel.output
        size = math.prod(plan.problem.output_shape)
        buffer = builder.buffer(access.tensor, self.plan.kernel.dtype, "output")
        sink = self._dense_sink(nest, buffer, plan.level_indices(access, None), plan.problem.output_shape)
        repacked: Repacked | None = None
        if access.tensor in self.knobs.repack:
            variables = by_depth(plan, access.loops)
            cleared_inside = clearing_loops(
                nest, [plan.in_loops(Index.of(variable)) for variable in variables]
            )
            repacked = repack(builder, plan, access, buffer, variables, panels=bool(cleared_inside))
            buffer, element = repacked.scratch.buffer, plan.in_loops(repacked.scratch.element)
            sink = DenseSink(
                builder, buffer, element, plan.split(variables), cleared_inside, nest.writes_once
            )
            self.panel_outputs += [repacked.copy_out] if repacked.by_panel else []

        if plan.threads > 1 and nest.loops[0] not in plan.parallel:
            with self._privately(sink, size) as private:
                yield private
        else:
            if not sink.cleared_inside:
                self._clear(buffer, size)
            with builder.stage(plan.kernel.expr, plan.threads):
                yield sink
        if repacked and not repacked.by_panel:
            self._copy_whole(f"write {access.tensor}", repacked.copy_out)

    @contextmanager
    def _privately(self, sink: DenseSink, size: int) -> Iterator[Sink]:
        """Under an outer reduction each thread sums into its own copy; these are added in a fixed order."""
        builder, threads, stride = self.builder, self.plan.threads, whole_lines(size)
        copies = builder.buffer(
            f"{sink.values.name}.private", self.plan.kernel.dtype, "scratch", stride * threads
        )
        with builder.stage(self.plan.kernel.expr, threads):
            offset = builder.let("offset", a.multiply(PART, stride))
            builder.emit(Clear(copies, offset, Const(size)))
            yield replace(sink, values=copies, offset=offset)
        with (
            self._even_stage("add the threads' sums", size, size) as share,
            builder.loop("element", *share, loop="copy element") as element,
        ):
            parts: list[Expr] = [Load(copies, a.add(element, part * stride)) for part in range(threads)]
            builder.store(sink.values, element, a.add(*parts))

    @contextmanager
    def _stretch(self) -> Iterator[Scope]:
        """The stretch of the outer loop that the nest runs over: this thread's share, a panel at a time."""
        builder, scope = self.builder, self.scope
        outer = next(iter(self.plan.main_loops), "")
        if self.plan.threads > 1:
            shares = builder.buffer(SHARES, "uint64", "input")
            start, stop = (
                builder.let(name, Load(shares, a.add(PART, n))) for n, name in enumerate(["start", "stop"])
            )
            scope = scope.limiting(outer, start, stop)
        with ExitStack() as panels:
            if self.panel_inputs or self.panel_outputs:
                start, stop = scope.range(outer)
                first = panels.enter_context(builder.loop("panel", start, stop, step=self.knobs.panel))
                last = builder.let("stop", a.minimum(a.add(first, self.knobs.panel), stop))
                scope = scope.limiting(outer, first, last).binding(PANEL_START, first)
            for copy in self.panel_inputs:
                copy.emit(builder, scope, self.lanes)
            yield scope
            for copy in self.panel_outputs:
                copy.emit(builder, scope, self.lanes)
