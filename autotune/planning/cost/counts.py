"""A tree's count for each term of the cost model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import NamedTuple

from autotune import memory
from autotune.compiler.knobs.knob import PlanningContext
from autotune.compiler.passes.nontemporal import NARROWEST_BYTES
from autotune.frozen import cached_property
from autotune.nests import walking
from autotune.nests.phases import phases
from autotune.nests.ranks import with_rows_by_rank
from autotune.nests.tree import Copy, Fallback, For, Nest, Tree
from autotune.nests.waves import guides, waves
from autotune.planning.cost.caches import Caches, Traffic, cyclic_misses
from autotune.planning.cost.estimate import Estimate
from autotune.planning.cost.machine_loops import MachineNest, machine_nests
from autotune.planning.cost.operations import Operations
from autotune.planning.cost.paths import Path, paths, row_of
from autotune.planning.cost.storage import count_conversion, count_copy, count_result, dense_level_bytes
from autotune.planning.cost.strides import count_strides
from autotune.planning.cost.sweeps import count_waiting
from autotune.planning.cost.terms import LINE_BYTES, Counts, summed
from autotune.planning.cost.walks import count_walks
from autotune.storage.statistics import Statistics

_ALWAYS_FITS = 2**24
_FEW_TILES = 16


class _CountedPath(NamedTuple):
    """All that does not depend on the rest of the tree."""

    path: Path
    estimate: Estimate
    counts: Counts
    traffic: Traffic
    needed_bytes: float


class Counter:
    """For the trees of one search, which share most of their paths.

    The `computed` inputs come from another statement, so converting one is paid for in every call.
    """

    def __init__(self, context: PlanningContext, computed: Collection[str] = ()) -> None:
        self._context, self._cpu, self._computed = context, context.cpu, computed
        self._estimates: dict[Hashable, Estimate] = {}
        self._caches: dict[Estimate, Caches] = {}
        self._paths: dict[Hashable, _CountedPath] = {}

    def counts(self, tree: Tree) -> Counts:
        return summed(self.by_nest(tree))

    def by_nest(self, tree: Tree) -> list[Counts]:
        """For each outermost nest. The first also has what the call as a whole takes."""
        tree = with_rows_by_rank(tree)
        statistics = {**self._context.statistics}
        by_nest = [list(self._counted_paths(nest, statistics)) for nest in tree.nests]
        counted = [path for own in by_nest for path in own]
        sizes = {o.element.storage.name: o.bytes for path in counted for o in path.estimate.inputs}
        sizes |= {e.storage.name: e.storage.dense_bytes for e in walking.writes(*tree.nests) if not e.sparse}
        recent = (own for wave in waves(tree.nests) for own in _recently_used(wave, statistics))
        counts, *others = [
            self._nest_counts(nest, own, sum(sizes.values()), used)
            for nest, own, used in zip(tree.nests, by_nest, recent)
        ] or [defaultdict(float)]
        counts |= {"call": 1.0, "phase": len(phases(tree)) - 1}
        needed = {path.estimate.update.target.tensor: path.needed_bytes for path in counted}
        needed_bytes = sum(needed.values()) + self._count_conversions(counts, tree, counted)
        if needed_bytes > _ALWAYS_FITS:
            counts["missing byte"] = max(0.0, needed_bytes - self._available_bytes)
        return [counts, *others]

    def statistics(self, tree: Tree) -> dict[str, Statistics]:
        """Those that are given, and estimated ones for the tree's sparse results."""
        statistics = {**self._context.statistics}
        for nest in tree.nests:
            list(self._counted_paths(nest, statistics))
        return statistics

    def products(self, tree: Tree) -> float:
        """How many values its updates combine."""
        statistics = {**self._context.statistics}
        estimates = (path.estimate for nest in tree.nests for path in self._counted_paths(nest, statistics))
        return sum(estimate.trips(estimate.loops) for estimate in estimates)

    def _counted_paths(self, nest: Nest, statistics: dict[str, Statistics]) -> Iterator[_CountedPath]:
        """Adds the statistics of their sparse results."""
        for path in paths(nest):
            known = tuple(statistics[t].entries for t in statistics if t not in self._context.statistics)
            if (counted := self._paths.get((path, known))) is None:
                counted = self._paths[path, known] = self._counted(
                    path, self._estimate(path, statistics, known)
                )
            if (target := path.update.target).storage.format:
                statistics[target.tensor] = counted.estimate.result_statistics(statistics.get(target.tensor))
            elif scattered := counted.estimate.scattered:
                statistics[target.tensor] = scattered
            yield counted

    def _estimate(self, path: Path, statistics: Mapping[str, Statistics], known: Hashable) -> Estimate:
        loops = frozenset(marks.loop for marks in path.loops)
        if (key := (loops, path.update.target, path.update.value, known)) not in self._estimates:
            estimate = Estimate(sorted(loops, key=str), path.update, statistics)
            self._estimates[key], self._caches[estimate] = estimate, Caches(estimate, self._cpu.caches)
        return self._estimates[key]

    def _counted(self, path: Path, estimate: Estimate) -> _CountedPath:
        counts: Counts = defaultdict(float)
        cpu, backend = self._cpu, self._context.backend
        nests = list(machine_nests(path, estimate, cpu.vector_bits, backend))
        for share, nest in nests:
            (operations := Operations(path, nest, cpu.vector_registers, backend == "llvm")).count(
                counts, share
            )
        nest = nests[0][1]
        count_walks(counts, nest, path)
        traffic = _traffic(path, nest)
        count_strides(counts, estimate, traffic.order, operations.accesses)
        needed_bytes = count_result(
            counts, path, estimate, [loop.bit for loop in nest.loops], self._context.calls
        )
        return _CountedPath(path, estimate, counts, traffic, needed_bytes)

    def _nest_counts(
        self, nest: Nest, counted: list[_CountedPath], all_bytes: float, recent: Mapping[str, float]
    ) -> Counts:
        own = summed(path.counts for path in counted)
        for path in counted:
            self._caches[path.estimate].count(own, path.traffic, all_bytes, recent)
        for copy in (part for part in (nest, *nest.children) if isinstance(part, Copy)):
            count_copy(own, copy, self._cpu.caches, all_bytes)
        if isinstance(nest, Fallback):
            own["copied line"] += sum(s.dense_bytes for s in nest.checked if not s.format) / LINE_BYTES
        uncached = cyclic_misses(1, all_bytes, self._cpu.caches)[-1]
        count_waiting(own, [(each.path, each.estimate) for each in counted], uncached)
        threads = nest.threads if isinstance(nest, Copy) else walking.threads(nest)
        counts = defaultdict(float, {term: count / threads for term, count in own.items()})
        if threads > 1 and (outer := walking.outer_loop(nest)):
            counts["thread start"] += 1
            counts["contended line"] += own["L2 miss"] * (1 - 1 / threads)
            # Each thread sums into a copy of its own, or else walks all of the outer loop.
            copied = [t.storage for t in walking.results(nest).values() if not walking.partitions(outer, t)]
            counts["copied line"] += sum(s.dense_bytes for s in copied if not s.format) / LINE_BYTES
        return counts

    def _count_conversions(self, counts: Counts, tree: Tree, counted: list[_CountedPath]) -> float:
        """Gives the bytes that they need for empty rows."""
        kernel, needed_bytes = tree.problem.kernel, 0.0
        arriving = kernel.formats | {name: kernel.arriving_format(name) for name in kernel.index_arrays}
        for path in counted:
            target = path.estimate.update.target
            if built := target.storage.format:
                wanted = arriving[target.tensor] if target.storage.role == "output" else built
                if built.dimensions != wanted.dimensions and target.storage.in_order:
                    count_conversion(
                        counts, built, wanted, path.estimate.result_statistics(None), 1, self._cpu.caches[-1]
                    )
                arriving[target.tensor] = built
        for operand in {o.element.storage: o for path in counted for o in path.estimate.inputs}.values():
            tensor, storage = operand.element.tensor, operand.element.storage
            if (
                storage.format
                and operand.statistics
                and storage.format != (old := arriving.get(tensor, storage.format))
            ):
                is_held = tensor in kernel.inputs and tensor not in self._computed
                calls = self._context.calls if is_held else None
                count_conversion(counts, old, storage.format, operand.statistics, calls, self._cpu.caches[-1])
                needed_bytes += dense_level_bytes(storage)
        return needed_bytes

    @cached_property
    def _available_bytes(self) -> int:
        return memory.available_bytes()


def _recently_used(wave: list[Nest], statistics: Mapping[str, Statistics]) -> Iterator[dict[str, float]]:
    """For each nest: the storages that those ahead of it use, and the share of the call that lies between."""
    yield {}
    for place, nest in enumerate(wave[1:], 1):
        assert isinstance(nest, For)
        lags = [
            known.bandwidths[1 - matrix.subscripts.index(matrix.levels[0])] if known else 1.0
            for matrix in filter(None, guides(nest, wave[:place]))
            for known in [statistics.get(matrix.tensor)]
        ]
        lag = max(lags, default=0.0) + nest.trails / max(1, nest.loop.extent.sample)
        names = (element.storage.name for element in walking.elements(*wave[:place]))
        yield dict.fromkeys(names, min(1.0, len(wave) * lag))


def _traffic(path: Path, nest: MachineNest) -> Traffic:
    """A loop of few tiles runs across the lanes, as an innermost one does. Sparse rows stay put."""
    leading = 0
    for operand in nest.estimate.sparse:
        leading |= operand.listings[-1].loops | operand.listings[-1].above
    free = [loop for loop in nest.loops if not loop.bit & leading]
    in_lanes = [loop.bit for loop in free if 0 < loop.length <= _FEW_TILES * loop.marks.tile]
    strips = {loop.bit: loop.marks.tile for loop in free if loop.marks.tile and loop.bit not in in_lanes}
    strips |= {loop.bit: loop.marks.jam for loop in free if loop.marks.jam}
    return Traffic(
        order=[*(loop.bit for loop in nest.loops if loop.bit not in in_lanes), *in_lanes],
        permuted=sum(loop.bit for loop in nest.loops if loop.permuted),
        shared=sum(loop.bit for loop in nest.loops[: path.shared]),
        walked=[o for o in nest.estimate.sparse if row_of(o.element) in path.walked],
        jams={**strips, **nest.stretch.sharing},
        prefetched=sum(loop.bit for loop in nest.loops if loop.marks.prefetch),
        distance=max((loop.marks.prefetch for loop in nest.loops), default=0),
        streamed=any(loop.marks.stream for loop in nest.loops),
        bypassing_bytes=_bypassing_bytes(nest) if path.update.nontemporal else 0,
        padding=nest.stretch.padding * nest.stretch.fill,
    )


def _bypassing_bytes(nest: MachineNest) -> int:
    output, across = nest.estimate.output, next((loop for loop in nest.loops if loop.vectors), None)
    if not (across and across.bit & output.loops and nest.is_contiguous(output, across)):
        return 0
    width = across.marks.tile or min(nest.lanes, nest.estimate.extents[across.bit])
    return (
        0 if width * output.element_bytes % NARROWEST_BYTES else min(width, nest.lanes) * output.element_bytes
    )
