"""A candidate's count for each term of the cost model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from autotune.codegen.cpu import host
from autotune.language.expression import Reduction, walk
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.nests import walking
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Nest
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import converted_uses
from autotune.planning.cost.caches import Caches
from autotune.planning.cost.estimate import Estimate
from autotune.planning.cost.loops import count_loops
from autotune.planning.cost.strides import count_strides
from autotune.planning.cost.terms import LINE_BYTES, STATIC_SUMS, Counts
from autotune.storage.statistics import Statistics

ASSUMED_EXTENT = 10_000
# With more rows than this for each entry, converting a compressed level costs only its entries.
_HYPERSPARSE = 1000


class Features:
    """`static` looks only at what a compiler knows: the kernel, its formats and the sizes in its file."""

    def __init__(self, choice: Choice, static: bool = False) -> None:
        self._kernel, self._static, self._backend = choice.kernel, static, choice.backend
        self._cpu, self._calls = choice.cpu or host(), choice.calls
        self._statistics = {} if static else choice.statistics
        self._problem = _assumed(choice.kernel) if static else problem_of(choice)
        self._plain: dict[object, list[Estimate]] = {}
        self._caches: dict[Estimate, Caches] = {}

    def of(self, candidate: Candidate) -> Mapping[str, float]:
        counts: Counts = defaultdict(float, call=1.0)
        estimates = self.plain_estimates(candidate)
        for estimate in estimates:
            self.count(counts, estimate, estimate.in_order(candidate.order), candidate)
        count_conversions(counts, estimates, candidate, self._kernel, self._calls)
        if self._static:
            counts |= {term: sum(counts[part] for part in parts) for term, parts in STATIC_SUMS.items()}
        return counts

    def count(self, counts: Counts, estimate: Estimate, order: Sequence[int], candidate: Candidate) -> None:
        """Adds the counts of one nest."""
        count_loops(counts, estimate, order, self._cpu.lanes(estimate.update.type.name), self._backend)
        count_strides(counts, estimate, order)
        if not self._static:
            if estimate not in self._caches:
                self._caches[estimate] = Caches(estimate, self._cpu.caches)
            self._caches[estimate].count(counts, order)
        count_sparse_result(counts, estimate, order, candidate)

    def work(self, candidate: Candidate) -> float:
        """Its products, the coordinates that it merges, and its dense elements. No weight enters."""
        products = sum(estimate.trips(estimate.loops) for estimate in self.plain_estimates(candidate))
        dense = (
            shape for tensor, shape in self._problem.shapes.items() if tensor not in self._kernel.formats
        )
        return products + self.of(candidate).get("merge step", 0.0) + sum(map(math.prod, dense))

    def plain_estimates(self, candidate: Candidate) -> list[Estimate]:
        """One for each nest. Orders that store every tensor alike share them."""
        key = _layouts(self._kernel, candidate)
        if key not in self._plain:
            self._plain[key] = estimates_of(
                plain_tree(self._problem, candidate.order).nests, {**self._statistics}
            )
        return self._plain[key]


def problem_of(choice: Choice) -> Problem:
    return infer_problem(choice.kernel, choice.shapes, 1) if choice.shapes else _assumed(choice.kernel)


def estimates_of(nests: Sequence[Nest], statistics: dict[str, Statistics]) -> list[Estimate]:
    """Of perfect nests that run in turn. The statistics of their sparse results are added to those given."""
    estimates = []
    for nest in nests:
        estimates.append(estimate := Estimate(nest, statistics))
        if (target := walking.perfect(nest)[1].target).storage.format:
            statistics[target.tensor] = estimate.result_statistics(statistics.get(target.tensor))
    return estimates


def count_sparse_result(
    counts: Counts, estimate: Estimate, order: Sequence[int], candidate: Candidate
) -> None:
    if not estimate.output.format:
        return
    products = estimate.trips(estimate.loops)
    if not estimate.pattern and not estimate.appends_in(order):
        counts["sorted entry"] += products
    elif estimate.update.target.tensor in candidate.convert:
        counts["sorted entry"] += estimate.distinct(estimate.parallel) / 4
    if estimate.gathers_in(order):
        counts["workspace update"] += products


def count_conversions(
    counts: Counts, estimates: Sequence[Estimate], candidate: Candidate, kernel: Kernel, calls: int
) -> None:
    """`calls` share those of the inputs; with 0 these are left out."""
    for tensor in candidate.convert:
        operand = next((o for each in estimates for o in each.inputs if o.element.tensor == tensor), None)
        sharing = calls if tensor in kernel.inputs else 1
        if sharing and operand and operand.format and operand.statistics:
            count_conversion(counts, operand.format, operand.statistics, sharing)


def count_conversion(counts: Counts, format: Format, statistics: Statistics, calls: int = 1) -> None:
    term = "transposed entry" if format.kinds == ("dense", "compressed") else "repacked entry"
    rows = min(
        max(statistics.shape), math.inf if format.levels[0].dense else _HYPERSPARSE * statistics.entries
    )
    counts[term] += (statistics.entries + rows) / calls
    counts["conversion"] += 1 / calls


def count_copy(counts: Counts, moved_bytes: float, caches: Sequence[int], all_bytes: float) -> None:
    """`all_bytes` is what the whole call touches."""
    lines = moved_bytes / LINE_BYTES
    counts["copied line"] += lines
    counts["far copied line"] += lines / (1 + (caches[1] / max(1.0, all_bytes)) ** 2)


@lru_cache(maxsize=1024)
def _assumed(kernel: Kernel) -> Problem:
    return infer_problem(kernel, {}, ASSUMED_EXTENT)


@lru_cache(maxsize=1024)
def _layouts(kernel: Kernel, candidate: Candidate) -> object:
    """What the order decides about storage: the sparse tensors' formats, and the reductions' layouts."""
    uses = converted_uses(kernel, candidate.order) if candidate.convert else ()
    kept = (
        {
            kernel.qualified(statement, loop)
            for variable in node.free_loops
            for loop in statement.split(variable)
        }
        for statement in kernel.statements
        for node in walk(statement.right)
        if isinstance(node, Reduction)
    )
    return (
        tuple(use.format and use.format.dimensions for use in uses),
        tuple(loop for loops in kept for loop in candidate.order if loop in loops),
    )
