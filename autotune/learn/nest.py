"""One term's loop nest as the cost model sees it: who walks each loop, and how often each set of loops runs.

A set of loops is a bit mask, and every count is kept, so that orders with a common prefix share the work.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from autotune.language.expression import Access, Expression, Product, Sum, accesses
from autotune.language.extents import Problem
from autotune.language.formats import DENSE_KINDS
from autotune.ordering.uses import Use, block_substitution
from autotune.storage.statistics import BLOCK_SIZES, Statistics

_ASSUMED_PER_ROW = 10
_ASSUMED_DENSEST = 0.3
_ASSUMED_BLOCK_FILL = 0.5


def assumed_statistics(shape: tuple[int, ...]) -> Statistics:
    """Where there is no data: ten entries a row, lying at random."""
    size = math.prod(shape)
    return Statistics(shape, min(_ASSUMED_DENSEST * size, _ASSUMED_PER_ROW * size / max(1, min(shape))))


@dataclass(frozen=True)
class Listing:
    """A level that lists its coordinates."""

    loops: int
    above: int
    """The loops of the levels above it."""
    density: float
    """The share of the coordinates, down to this level, that are stored."""
    length: float
    """How many it lists under one parent."""
    compound: bool
    run: float
    """In a COO region, how many positions one coordinate fills; otherwise 0."""


@dataclass(frozen=True, eq=False)
class Operand:
    use: Use
    loops: int
    strides: Mapping[int, int]
    """In elements, for a plain array."""
    listings: tuple[Listing, ...] = ()
    statistics: Statistics | None = None
    dimensions: tuple[int, ...] = ()
    """The loops of each dimension."""

    @cached_property
    def contiguous(self) -> int:
        """The loop along which its elements are neighbours, or 0."""
        return next((loop for loop, stride in self.strides.items() if stride == 1), 0)


class Nest:
    def __init__(
        self,
        problem: Problem,
        part: Expression,
        summed: frozenset[str],
        uses: Sequence[Use],
        statistics: Mapping[str, Statistics],
    ) -> None:
        kernel = problem.kernel
        self._problem, self._part = problem, part
        self.element_bytes = kernel.numpy_dtype.itemsize
        self.bits = {loop: 1 << number for number, loop in enumerate(kernel.loops)}
        self.parallel = self.mask(kernel.parallel)
        self.loops = self.parallel | self.mask(
            [loop for variable in summed for loop in kernel.split(variable)]
        )
        self.extents: dict[int, int] = {}
        for variable, extent in problem.extents.items():
            block = kernel.blocks.get(variable)
            parts = [-(-extent // block), block] if block else [extent]
            self.extents |= {self.bits[loop]: max(1, n) for loop, n in zip(kernel.split(variable), parts)}
        by_access = {use.access: use for use in uses}
        self._operands = {a: self._operand(by_access[a], statistics) for a in dict.fromkeys(accesses(part))}
        self.inputs = list(self._operands.values())
        self.output = self._operand(uses[-1], statistics)
        self.sparse = [operand for operand in self.inputs if operand.listings]
        self._trips: dict[int, float] = {}
        self._distinct: dict[int, float] = {}

    def mask(self, loops: Sequence[str] | frozenset[str]) -> int:
        return sum(self.bits[loop] for loop in loops)

    def space(self, loops: int) -> float:
        return math.prod(extent for loop, extent in self.extents.items() if loop & loops)

    def trips(self, loops: int) -> float:
        """How often the body runs that these loops, and no others, enclose."""
        if (count := self._trips.get(loops)) is None:
            count = self._trips[loops] = (
                self.space(loops) * self._share(self._part, loops) * self._skew(loops)
            )
        return count

    def distinct(self, loops: int) -> float:
        """How many different values these loops take together, over the whole nest."""
        if (count := self._distinct.get(loops)) is None:
            count = self.space(loops) * self._skew(loops)
            for operand in self.sparse:
                count *= self._marginal(operand, loops)
            count = self._distinct[loops] = max(1e-9, min(count, self.trips(self.loops)))
        return count

    def walkers(self, loop: int) -> list[tuple[Operand, Listing]]:
        """The levels that the loop follows. With none it is dense, and with several it is a merge."""
        found = []
        for operand in self.sparse:
            for listing in operand.listings:
                if listing.loops & loop:
                    found.append((operand, listing))
                    break
        return found

    def writes(self, order: Sequence[int]) -> float:
        """How often the reductions that close these loops hand over a sum."""
        last = max((place for place, loop in enumerate(order, 1) if loop & self.parallel), default=0)
        return self.trips(sum(order[:last]))

    def length(self, loop: int) -> float:
        """How many steps the loop takes each time it starts."""
        walkers = self.walkers(loop)
        return walkers[0][1].length if walkers else self.extents[loop]

    def _share(self, part: Expression, loops: int) -> float:
        """Of the iterations that survive: a product needs every factor, and a sum any term."""
        if isinstance(part, Product):
            return math.prod(self._share(factor, loops) for factor in part.factors)
        if isinstance(part, Sum):
            return min(1.0, sum(self._share(term, loops) for term in part.terms))
        listings = self._operands[part].listings if isinstance(part, Access) else ()
        for listing in reversed(listings):
            if listing.loops & loops:
                open_loops = (listing.loops | listing.above) & ~loops
                return (
                    -math.expm1(-listing.density * self.space(open_loops)) if open_loops else listing.density
                )
        return 1.0

    def _marginal(self, operand: Operand, loops: int) -> float:
        assert operand.statistics and operand.use.format
        if operand.use.format.blocked or any(listing.compound for listing in operand.listings):
            last = operand.listings[-1]
            return 1.0 if (last.loops | last.above) & ~loops else last.density
        known = [d for d, own in enumerate(operand.dimensions) if not own & ~loops]
        space = math.prod(operand.statistics.shape[d] for d in known)
        return operand.statistics.prefixes(known) / space if known and space else 1.0

    def _skew(self, loops: int) -> float:
        """Where two matrices meet in one loop, their long rows tend to meet too."""
        if len(self.sparse) < 2:
            return 1.0
        first, second = self.sparse[:2]
        shared = first.loops & second.loops
        if (first.loops | second.loops) & ~loops or shared.bit_count() != 1:
            return 1.0
        skews = [
            skew
            for operand in (first, second)
            if operand.statistics
            for own, skew in zip(operand.dimensions, operand.statistics.skew)
            if own == shared
        ]
        return math.sqrt(math.prod(skews))

    def _operand(self, use: Use, statistics: Mapping[str, Statistics]) -> Operand:
        kernel, shape = self._problem.kernel, self._problem.shapes[use.tensor]
        values, block_extents = block_substitution(kernel.blocks)
        indices = [index.substituted(values, block_extents) for index in kernel.stored_indices(use.access)]
        dimensions = tuple(self.mask(index.loops) for index in indices)
        loops = self.mask(frozenset(loop for index in indices for loop in index.loops))
        strides: dict[int, int] = {}
        if use.format is None:
            for dimension, index in enumerate(indices):
                for loop in index.loops:
                    step = abs(index.stride(loop) or 1) * math.prod(shape[dimension + 1 :])
                    strides[self.bits[loop]] = strides.get(self.bits[loop], 0) + step
            return Operand(use, loops, strides, dimensions=dimensions)
        step = 1
        for level, stored in reversed(list(zip(use.levels, use.format.levels))):
            strides |= {self.bits[loop]: step for loop in level.loops}
            step *= max(2, stored.size(shape))
        if use.is_output:
            return Operand(use, loops, strides, dimensions=dimensions)
        known = statistics.get(use.tensor) or assumed_statistics(shape)
        return Operand(use, loops, strides, tuple(self._listings(use, known)), known, dimensions)

    def _listings(self, use: Use, statistics: Statistics) -> list[Listing]:
        assert use.format
        listings, above, space, parents = [], 0, 1.0, 1.0
        for depth, (level, stored) in enumerate(zip(use.levels, use.format.levels)):
            size, loops = max(1, stored.size(statistics.shape)), self.mask(level.loops)
            space *= size
            if level.kind in DENSE_KINDS:
                count = parents * size
            else:
                count = parents * stored.group or min(space, _stored(use, depth, statistics))
                run = statistics.entries / max(1.0, count) * use.format.repeats(depth)
                listings.append(
                    Listing(loops, above, count / space, count / max(parents, 1e-9), not level.bare, run)
                )
            above, parents = above | loops, count
        return listings


def _stored(use: Use, depth: int, statistics: Statistics) -> float:
    """How many different coordinates the levels down to this one hold."""
    assert use.format
    levels = use.format.levels[: depth + 1]
    count = statistics.prefixes(sorted({level.dimension for level in levels}))
    split = {level.dimension for level in levels if level.within_block}
    area = math.prod(level.block or 1 for level in levels if level.dimension not in split)
    if area == 1:
        return count
    nearest = min(BLOCK_SIZES, key=lambda side: abs(side**2 - area))
    return count / max(1.0, area * statistics.block_fill.get(str(nearest), _ASSUMED_BLOCK_FILL))
