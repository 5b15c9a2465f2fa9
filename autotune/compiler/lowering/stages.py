"""Lowers a whole tree: each outermost nest becomes a stage, between those that its results need."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.backup import Backup
from autotune.compiler.lowering.copying import Copying
from autotune.compiler.lowering.dense_output import DenseOutput, PrivateOutput
from autotune.compiler.lowering.finiteness import some_not_finite
from autotune.compiler.lowering.known_structure import InspectedOutput, PatternOutput
from autotune.compiler.lowering.nest import NestLowering
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sharing import EvenStages
from autotune.compiler.lowering.sinks import Destination
from autotune.compiler.lowering.sparse_output import SparseOutput
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import PART, Load, Program
from autotune.nests import walking
from autotune.nests.phases import phases
from autotune.nests.ranks import with_rows_by_rank
from autotune.nests.tree import Copy, For, Nest, Panels, Tree
from autotune.nests.values import Element


def lower(tree: Tree, vector_bits: int) -> Program:
    tree = with_rows_by_rank(tree)
    builder = Builder()
    stages = _Stages(builder, tree, vector_bits)
    saved = tree.fallback.saved if tree.fallback else ()
    backup = Backup(Arrays(builder, tree), EvenStages(builder, tree.threads), saved)
    for number, nests in enumerate(phases(tree)):
        builder.phase = number
        if nests[-1] is tree.nests[-1]:
            backup.save()
        for nest in nests:
            stages.add(nest)
    if tree.fallback:
        exact = with_rows_by_rank(replace(tree, nests=tree.fallback.nests, threads=1))
        with builder.rarely(some_not_finite(Arrays(builder, tree), tree.fallback.checked)):
            backup.restore()
            again = _Stages(builder, exact, vector_bits, local_suffix=".again")
            for nest in exact.nests:
                again.add(nest)
    return builder.program()


def shares_name(tree: Tree, nest: Nest) -> str:
    """The input that says where each thread's share of this nest's outer loop starts."""
    return f"thread.shares.{next(place for place, other in enumerate(tree.nests) if other is nest)}"


class _Stages:
    def __init__(self, builder: Builder, tree: Tree, vector_bits: int, local_suffix: str = "") -> None:
        self.builder, self._tree, self._vector_bits = builder, tree, vector_bits
        self._arrays, self._even = Arrays(builder, tree, local_suffix), EvenStages(builder, tree.threads)
        self._written: set[str] = set()

    def add(self, nest: Nest) -> None:
        if isinstance(nest, Copy):
            return self._copy(nest)
        results = walking.results(nest)
        destinations = {name: self._destination(nest, target) for name, target in results.items()}
        self._written.update(target.storage.name for target in results.values())
        for destination in destinations.values():
            destination.before()
        title = f"compute {', '.join(target.storage.name for target in results.values())}"
        with self.builder.stage(title, walking.threads(nest)), ExitStack() as opened:
            sinks = {name: opened.enter_context(d.sink()) for name, d in destinations.items()}
            lowering = NestLowering(self._arrays)
            with self._stretch(nest) as scope:
                lowering.emit(nest.body if isinstance(nest, Panels) else nest, sinks, scope)
        for destination in destinations.values():
            destination.after()
        return None

    def _destination(self, nest: Nest, target: Element) -> Destination:
        storage, outer = target.storage, walking.outer_loop(nest)
        if storage.inspected:
            return InspectedOutput(self._arrays, nest, target)
        if storage.pattern:
            return PatternOutput(self._arrays, nest, target)
        if storage.format:
            return SparseOutput(
                self.builder, self._arrays.tensor(storage), target, nest, walking.threads(nest)
            )
        private = outer and outer.threads > 1 and (outer.divides or outer.loop).name not in target.loops
        first = storage.name not in self._written and not storage.initialised
        return (PrivateOutput if private else DenseOutput)(self._arrays, self._even, nest, target, first)

    def _copy(self, copy: Copy) -> None:
        longest, scope = max(copy.loops, key=lambda loop: loop.extent.sample), self._arrays.scope(copy.loops)
        title = f"copy {copy.source.storage.name} to {copy.target.storage.name}"
        with self._even.over(title, scope.extents[longest.name], copy.source.storage) as share:
            Copying(self._arrays, copy, self._vector_bits).emit(scope.limiting(longest.name, *share))

    @contextmanager
    def _stretch(self, nest: Nest) -> Iterator[Scope]:
        """The stretch of the outer loop that the nest runs over: this thread's share, a panel at a time."""
        builder, outer = self.builder, walking.outer_loop(nest)
        copies = [part for part in walking.parts(nest) if isinstance(part, Copy)]
        loops = [*(loop for copy in copies for loop in copy.loops), *walking.loops(nest).values()]
        scope = self._arrays.scope(loops)
        if isinstance(outer, For) and outer.threads > 1:
            shares = builder.buffer(shares_name(self._tree, nest), "uint64", "input")
            ends = (builder.let(end, Load(shares, a.add(PART, n))) for n, end in enumerate(["start", "stop"]))
            scope = scope.limiting((outer.divides or outer.loop).name, *ends)
        if not isinstance(nest, Panels):
            yield scope
            return
        name = nest.body.loop.name
        start, stop = scope.range(name)
        with builder.loop("panel", start, stop, step=nest.size) as first:
            last = builder.let("stop", a.minimum(a.add(first, nest.size), stop))
            scope = scope.limiting(name, first, last).binding(nest.start, first)
            for copy in nest.before:
                Copying(self._arrays, copy, self._vector_bits).emit(scope)
            yield scope
            for copy in nest.after:
                Copying(self._arrays, copy, self._vector_bits).emit(scope)
