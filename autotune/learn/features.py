"""A candidate's count for each term of the cost model."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache

from autotune.compiler.cpu import host
from autotune.language import Kernel
from autotune.language.extents import Problem, infer_problem
from autotune.learn.caches import Caches
from autotune.learn.loops import count_loops
from autotune.learn.nest import Nest
from autotune.learn.strides import count_strides
from autotune.learn.terms import STATIC_SUMS, Counts
from autotune.ordering import Candidate, Choice, Use
from autotune.ordering.admissible import can_build, converted_uses
from autotune.ordering.uses import uses_of

ASSUMED_EXTENT = 10_000


class Features:
    """`static` looks only at what a compiler knows: the kernel, its formats and the sizes in its file."""

    def __init__(self, choice: Choice, static: bool = False) -> None:
        self._kernel, self._static, self._backend = choice.kernel, static, choice.backend
        self._cpu, self._calls = choice.cpu or host(), choice.calls
        self._statistics = {} if static else choice.statistics
        self._problem = (
            _assumed(choice.kernel)
            if static or not choice.shapes
            else infer_problem(choice.kernel, choice.shapes, 1)
        )
        self._nests: dict[tuple[object, ...], list[tuple[Nest, Caches | None]]] = {}

    def of(self, candidate: Candidate) -> Mapping[str, float]:
        kernel = self._kernel
        uses = _converted(kernel, candidate.order) if candidate.convert else uses_of(kernel)
        counts: Counts = defaultdict(float, call=1.0)
        nests = self._nests_for(uses)
        for nest, caches in nests:
            order = [nest.bits[loop] for loop in candidate.order if nest.bits[loop] & nest.loops]
            count_loops(counts, nest, order, self._cpu.lanes(kernel.dtype), self._backend)
            count_strides(counts, nest, order)
            if caches:
                caches.count(counts, order)
            if uses[-1].format:
                self._count_sparse_output(counts, nest, order, candidate, uses[-1])
        for tensor in set(candidate.convert) & set(kernel.inputs) if self._calls else ():
            operand = next(o for nest, _ in nests for o in nest.inputs if o.use.tensor == tensor)
            assert operand.statistics and operand.use.format
            quick = operand.use.format.kinds == ("dense", "compressed")
            size = operand.statistics.entries + max(operand.statistics.shape)
            counts["transposed entry" if quick else "repacked entry"] += size / self._calls
            counts["conversion"] += 1 / self._calls
        if self._static:
            counts |= {term: sum(counts[part] for part in parts) for term, parts in STATIC_SUMS.items()}
        return counts

    def work(self, candidate: Candidate) -> float:
        """Its products, the coordinates that it merges, and its dense elements. No weight enters."""
        products = sum(nest.trips(nest.loops) for nest, _ in self._nests_for(uses_of(self._kernel)))
        dense = (
            shape for tensor, shape in self._problem.shapes.items() if tensor not in self._kernel.formats
        )
        return products + self.of(candidate).get("merge step", 0.0) + sum(map(math.prod, dense))

    def _nests_for(self, uses: Sequence[Use]) -> list[tuple[Nest, Caches | None]]:
        key = tuple(use.format and use.format.dimensions for use in uses)
        if key not in self._nests:
            terms = self._kernel.terms.items()
            nests = [Nest(self._problem, part, summed, uses, self._statistics) for summed, part in terms]
            self._nests[key] = [(n, None if self._static else Caches(n, self._cpu.caches)) for n in nests]
        return self._nests[key]

    def _count_sparse_output(
        self, counts: Counts, nest: Nest, order: Sequence[int], candidate: Candidate, output: Use
    ) -> None:
        products = nest.trips(nest.loops)
        pattern = len(nest.sparse) == 1 and nest.sparse[0].use.access.subscripts == output.access.subscripts
        if not pattern and not can_build(self._kernel, output, candidate.order):
            counts["sorted entry"] += products
        elif output.tensor in candidate.convert:
            counts["sorted entry"] += nest.distinct(nest.parallel) / 4
        if not pattern and sum(order[: nest.parallel.bit_count()]) != nest.parallel:
            counts["workspace update"] += products


@lru_cache(maxsize=1024)
def _assumed(kernel: Kernel) -> Problem:
    return infer_problem(kernel, {}, ASSUMED_EXTENT)


@lru_cache(maxsize=4096)
def _converted(kernel: Kernel, order: tuple[str, ...]) -> tuple[Use, ...]:
    return converted_uses(kernel, order)
