"""Lowers a whole tree: each outermost nest becomes a stage, between those that its results need."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.copying import Copying
from autotune.compiler.lowering.dense_output import DenseOutput, PrivateOutput
from autotune.compiler.lowering.finiteness import some_not_finite
from autotune.compiler.lowering.known_structure import InspectedOutput, PatternOutput, PlacedOutput
from autotune.compiler.lowering.nest import NestLowering
from autotune.compiler.lowering.recurrences import clear_carried
from autotune.compiler.lowering.scope import Range, Scope
from autotune.compiler.lowering.sharing import even_stage
from autotune.compiler.lowering.sinks import Destination
from autotune.compiler.lowering.sparse_output import SparseOutput
from autotune.frozen import replace
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import PART, Expr, Load, Program
from autotune.nests import walking
from autotune.nests.phases import phases
from autotune.nests.ranks import with_rows_by_rank
from autotune.nests.tree import Copy, Fallback, For, Nest, Panels, Tree, Update
from autotune.nests.values import Element
from autotune.nests.waves import waves


def lower(tree: Tree, vector_bits: int) -> Program:
    """The width is the CPU's."""
    tree = with_rows_by_rank(tree)
    builder = Builder()
    stages = _Stages(builder, tree, vector_bits)
    for number, nests in enumerate(phases(tree)):
        builder.phase = number
        backups = nests[-1].backups if isinstance(nests[-1], Fallback) else ()
        for wave in waves((*backups, *nests)):
            stages.add(*wave)
    return builder.program()


def shares_name(tree: Tree, nest: Nest) -> str:
    """The input that says where each thread's share of this nest's outer loop starts, or each step's."""
    return f"thread.shares.{next(place for place, other in enumerate(tree.nests) if other is nest)}"


def has_shares(wave: Sequence[Nest]) -> bool:
    """The threads of a sweep find theirs in its wavefronts."""
    outer = walking.outer_loop(wave[0])
    return len(wave) > 1 or (outer is not None and outer.threads > 1 and not outer.sweep)


class _Stages:
    def __init__(self, builder: Builder, tree: Tree, vector_bits: int, local_suffix: str = "") -> None:
        self.builder, self._tree, self._vector_bits = builder, tree, vector_bits
        self._arrays = Arrays(builder, tree, local_suffix)
        self._written: set[str] = set()

    def add(self, nest: Nest, *trailing: Nest) -> None:
        self._mark_stages(nest, *trailing)
        match nest:
            case Copy():
                self._copy(nest)
            case Fallback():
                self._fall_back(nest)
            case _:
                self._compute(nest, *trailing)

    def _mark_stages(self, *nests: Nest) -> None:
        """Some marks hold for all the stages that the nests need."""
        self.builder.vector_bits = walking.vector_bits(*nests) or self._vector_bits
        self.builder.nontemporal = any(
            isinstance(part, Update | Copy) and part.nontemporal for part in walking.walk(*nests)
        )

    def _fall_back(self, fallback: Fallback) -> None:
        exact = with_rows_by_rank(replace(self._tree, nests=fallback.nests))
        with self.builder.rarely(some_not_finite(self._arrays, fallback.checked)):
            for backup in fallback.backups:
                self._copy(replace(backup, source=backup.target, target=backup.source))
            again = _Stages(self.builder, exact, self._vector_bits, local_suffix=".again")
            for nest in exact.nests:
                again.add(nest)

    def _compute(self, *wave: Nest) -> None:
        destinations = [self._destinations(nest) for nest in wave]
        for destination in (each for own in destinations for each in own.values()):
            destination.before()
        names = (target.storage.name for nest in wave for target in walking.results(nest).values())
        with (
            self.builder.stage(f"compute {', '.join(names)}", walking.threads(wave[0])),
            ExitStack() as opened,
        ):
            sinks = [
                {name: opened.enter_context(d.sink()) for name, d in own.items()} for own in destinations
            ]
            for nest, own, share in zip(wave, sinks, opened.enter_context(self._shares(wave))):
                with self._stretch(nest, share) as scope:
                    NestLowering(self._arrays).emit(
                        nest.body if isinstance(nest, Panels) else nest, own, scope
                    )
        for destination in (each for own in destinations for each in own.values()):
            destination.after()

    def _destinations(self, nest: Nest) -> dict[str, Destination]:
        results = walking.results(nest)
        found = {name: self._destination(nest, t) for name, t in results.items() if not t.storage.recurs}
        for target in (target for target in results.values() if target.storage.recurs):
            clear_carried(self._arrays, nest, target)
        self._written.update(target.storage.name for target in results.values())
        return found

    def _destination(self, nest: Nest, target: Element) -> Destination:
        storage, outer = target.storage, walking.outer_loop(nest)
        if storage.inspected:
            return (InspectedOutput if storage.in_order else PlacedOutput)(self._arrays, nest, target)
        if storage.pattern:
            return PatternOutput(self._arrays, nest, target)
        if storage.format:
            return SparseOutput(
                self.builder, self._arrays.tensor(storage), target, nest, walking.threads(nest)
            )
        private = outer and outer.threads > 1 and not walking.is_shared_out(outer, target)
        first = storage.name not in self._written and not storage.initialised
        return (PrivateOutput if private else DenseOutput)(self._arrays, nest, target, first)

    def _copy(self, copy: Copy) -> None:
        longest, scope = max(copy.loops, key=lambda loop: loop.extent.sample), self._arrays.scope(copy.loops)
        title = f"copy {copy.source.storage.name} to {copy.target.storage.name}"
        with even_stage(self.builder, title, scope.extents[longest.name], copy.threads) as share:
            Copying(self._arrays, copy).emit(scope.limiting(longest.name, *share))

    @contextmanager
    def _shares(self, wave: Sequence[Nest]) -> Iterator[Sequence[Range | None]]:
        """Of each nest's outer loop: the range of this thread, or of this step of the wave."""
        builder, outer, count = self.builder, walking.outer_loop(wave[0]), len(wave)
        if not (outer and has_shares(wave)):
            yield [None]
            return
        shares = builder.buffer(shares_name(self._tree, wave[0]), "uint64", "input")

        def share(at: Expr) -> Range:
            return builder.let("start", Load(shares, at)), builder.let("stop", Load(shares, a.add(at, count)))

        if not isinstance(last := wave[-1], For) or not last.trails:
            yield [share(PART)]
            return
        with builder.loop(
            "step", 0, a.rounded_up(self._arrays.extent(outer.loop.extent), last.trails)
        ) as step:
            yield [share(a.add(a.multiply(step, count), place)) for place in range(count)]

    @contextmanager
    def _stretch(self, nest: Nest, share: Range | None) -> Iterator[Scope]:
        """The stretch of the outer loop that the nest runs over: its share, a panel at a time."""
        builder, outer = self.builder, walking.outer_loop(nest)
        copies = [part for part in nest.children if isinstance(part, Copy)]
        loops = [*(loop for copy in copies for loop in copy.loops), *walking.loops(nest).values()]
        filters = any(isinstance(part, For) and part.filters for part in walking.walk(nest))
        scope = replace(self._arrays.scope(loops), filters=filters)
        if outer and share:
            scope = scope.limiting((outer.divides or outer.loop).name, *share)
        if not isinstance(nest, Panels):
            yield scope
            return
        name = nest.body.loop.name
        start, stop = scope.range(name)
        with builder.loop("panel", start, stop, step=nest.size) as first:
            last = builder.let("stop", a.minimum(a.add(first, nest.size), stop))
            scope = scope.limiting(name, first, last).binding(nest.start, first)
            for copy in nest.before:
                Copying(self._arrays, copy).emit(scope)
            yield scope
            for copy in nest.after:
                Copying(self._arrays, copy).emit(scope)
