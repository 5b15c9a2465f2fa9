"""A schedule's count for each term: operations from its loop IR, and memory and merges from its nest tree."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from autotune.codegen.cpu import host
from autotune.compiler.driver import Generated, generate
from autotune.compiler.knobs.knob import vector_bits
from autotune.compiler.lowering.arrays import extent_variable
from autotune.compiler.schedule import Schedule
from autotune.nests import walking
from autotune.nests.phases import phases
from autotune.nests.tree import Copy, Nest, Tree
from autotune.ordering import Candidate, Choice
from autotune.planning.cost.caches import Caches
from autotune.planning.cost.code.operations import Machine
from autotune.planning.cost.code.paths import perfect_nests
from autotune.planning.cost.code.rows import index_arrays
from autotune.planning.cost.code.totals import count_operations
from autotune.planning.cost.code.tracing import Tracer
from autotune.planning.cost.estimate import Estimate
from autotune.planning.cost.features import (
    count_conversions,
    count_copy,
    count_sparse_result,
    estimates_of,
    problem_of,
)
from autotune.planning.cost.loops import count_walks
from autotune.planning.cost.strides import count_strides
from autotune.planning.cost.terms import Counts
from autotune.storage.statistics import Statistics

_COORDINATE_BYTES = 4


class CodeFeatures:
    def __init__(self, choice: Choice) -> None:
        self._choice, self._problem, self._cpu = choice, problem_of(choice), choice.cpu or host()
        self._known = counted_for(
            choice.kernel, self._cpu, choice.calls, repr((choice.shapes, choice.statistics))
        )

    def of(self, candidate: Candidate) -> Mapping[str, float]:
        return self.of_schedule(Schedule(candidate))

    def of_schedule(self, schedule: Schedule) -> Mapping[str, float]:
        if schedule not in self._known:
            code = generate(self._problem, schedule, self._cpu, to_price=True)
            counts = count_code(code, self._choice.statistics, self._choice.calls)
            self._known[schedule] = {term: count for term, count in counts.items() if count}
        return self._known[schedule]


@lru_cache(maxsize=2**13)
def counted_for(*question: Hashable) -> dict[Schedule, Mapping[str, float]]:
    """The counts found so far. Fitting, scoring and reporting ask about the same cases again and again."""
    return {}


def count_code(code: Generated, given: Mapping[str, Statistics], calls: int) -> Counts:
    """`calls` share the cost of converting an input."""
    tree, statistics = code.tree, {**given}
    if any(element.storage.format for element in walking.writes(*tree.nests)) and tree.nests[1:]:
        # Only before fusion does each sparse temporary have a nest of its own, which tells its entries.
        estimates_of(code.asked.unfused(tree.problem, code.cpu).nests, statistics)
    paths = [path for nest in tree.nests for path in perfect_nests(nest)]
    estimates = [Estimate(nest, statistics) for nest, _ in paths]
    counts: Counts = defaultdict(float, {"call": 1.0, "phase": len(phases(tree)) - 1})
    all_bytes = _bytes_touched(tree, estimates)
    for (nest, shared), estimate in zip(paths, estimates):
        _count_nest(counts, code, nest, shared, estimate, all_bytes)
    for copy in (nest for nest in walking.walk(*tree.nests) if isinstance(nest, Copy)):
        _count_copy(counts, copy, code.cpu.caches, all_bytes)
    count_conversions(counts, estimates, code.asked.candidate, tree.problem.kernel, calls)
    _count_program(counts, code, estimates)
    return counts


def _count_nest(
    counts: Counts, code: Generated, nest: Nest, shared: int, estimate: Estimate, all_bytes: float
) -> None:
    around = walking.perfect(nest)[0]
    order = [estimate.bits[outer.loop.name] for outer in around]
    count_sparse_result(counts, estimate, order, code.asked.candidate)
    if estimate.output.format and not estimate.pattern:
        counts["appended entry"] += estimate.result_statistics(None).entries
    # A tiled loop runs across the lanes, as an innermost one does. Sparse rows stay where they are.
    in_lanes = [
        bit for bit, outer in zip(order, around) if outer.tile and not _leads_to_entries(estimate, bit)
    ]
    by_memory = [*(bit for bit in order if bit not in in_lanes), *in_lanes]
    count_walks(
        counts, estimate, [*order[:shared], *(bit for bit in by_memory if bit in order[shared:])], shared
    )
    count_strides(counts, estimate, by_memory)
    Caches(estimate, code.cpu.caches, all_bytes).count(counts, by_memory, sum(order[:shared]))


def _leads_to_entries(estimate: Estimate, loop: int) -> bool:
    return any((each.loops | each.above) & loop for operand in estimate.sparse for each in operand.listings)


def _count_copy(counts: Counts, copy: Copy, caches: Sequence[int], all_bytes: float) -> None:
    """A panel's side of the copy stays in the cache."""
    whole = math.prod(loop.extent.sample for loop in copy.loops) * copy.source.storage.type.size
    moved = sum(min(whole, side.storage.dense_bytes) for side in (copy.source, copy.target))
    count_copy(counts, moved, caches, all_bytes)


def _bytes_touched(tree: Tree, estimates: Sequence[Estimate]) -> float:
    sizes = {e.storage: float(e.storage.dense_bytes) for e in walking.elements(*tree.nests) if not e.sparse}
    for operand in (operand for estimate in estimates for operand in estimate.inputs if operand.statistics):
        assert operand.statistics
        sizes[operand.element.storage] = operand.statistics.entries * (
            operand.element_bytes + _COORDINATE_BYTES
        )
    return sum(sizes.values())


def _count_program(counts: Counts, code: Generated, estimates: Sequence[Estimate]) -> None:
    def walk_length(path: tuple[str, ...]) -> float:
        return max((_walk_length(e, path) for e in estimates if set(path) <= e.bits.keys()), default=1.0)

    tree = code.tree
    extents = {extent_variable(name): value for name, value in tree.problem.extents.items()}
    machine = Machine(vector_bits(tree, code.cpu) // 8)
    run = Tracer(machine, index_arrays(tree, estimates), extents, walk_length).trace(code.program)
    count_operations(counts, run, code.cpu.vector_registers)


def _walk_length(estimate: Estimate, path: Sequence[str]) -> float:
    """How often the path's last loop finds work, each time it starts."""
    found = estimate.trips(estimate.mask(set(path))) / max(
        1e-9, estimate.trips(estimate.mask(set(path[:-1])))
    )
    listed = sum(listing.length for _, listing in estimate.walkers(estimate.bits[path[-1]]))
    return min(found, listed or found)
