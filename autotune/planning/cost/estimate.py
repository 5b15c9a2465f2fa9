"""Estimates, for one update, which levels each loop around it walks and how often it runs.

A set of loops is a bit mask, and every count is kept, so that all orders of the loops share one estimate.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from autotune.frozen import cached_property, frozen, replace
from autotune.language.absence import absence_causes
from autotune.language.expression import Expression, Guard, Stored, multiply
from autotune.language.formats import Format
from autotune.nests.loop import NestLoop
from autotune.nests.ranks import is_by_rank
from autotune.nests.tree import Update
from autotune.nests.values import Element, factors, is_diagonal_guard, needed_elements
from autotune.storage.statistics import BLOCK_SIZES, Statistics
from autotune.storage.value_forms import stored_bytes

_ASSUMED_PER_ROW = 10
_ASSUMED_DENSEST = 0.3
_ASSUMED_BLOCK_FILL = 0.5
_ASSUMED_SKEW = 1.2
_INDEX_BYTES = 4


def assumed_statistics(shape: tuple[int, ...]) -> Statistics:
    """Where there is no data: ten entries a row, lying at random."""
    size = math.prod(shape)
    return Statistics(shape, min(_ASSUMED_DENSEST * size, _ASSUMED_PER_ROW * size / max(1, min(shape))))


def _merged_entries(products: float, space: float, novelty: Sequence[float]) -> float:
    """How many entries so many products add up to, given the `novelty` of their sparse factors.

    They meet by chance, and also because neighbouring rows share columns, as in a mesh.
    """
    return min(-space * math.expm1(-products / space), products * math.prod(novelty if novelty[1:] else ()))


@frozen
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
    strides: Mapping[int, int]
    """How far each loop moves its coordinate."""
    skew: float
    """The length of the row that an entry is in, over the mean length."""
    is_single: bool
    """Whether each parent has one child, which needs no loop."""


@dataclass(frozen=True, eq=False)
class Operand:
    element: Element
    format: Format | None
    element_bytes: int
    loops: int
    strides: Mapping[int, int]
    """In elements, for a plain array."""
    listings: tuple[Listing, ...] = ()
    statistics: Statistics | None = None
    dimensions: tuple[int, ...] = ()
    """The loops of each dimension."""
    bytes: float = 0.0
    """Of all the arrays of an input."""
    entry_bytes: float = 0.0
    """For each position of a format: its value, and its share of the index arrays."""

    @cached_property
    def contiguous(self) -> int:
        """The loop along which its elements are neighbours, or 0."""
        return next((loop for loop, stride in self.strides.items() if stride == 1), 0)

    @cached_property
    def is_by_rank(self) -> bool:
        """Whether it holds one sparse row's values side by side, which keeps it in the first cache."""
        return is_by_rank(self.element)

    @property
    def is_scattered(self) -> bool:
        """Whether it is a dense row that holds those of a sparse operand in turn, whose statistics it has."""
        return bool(self.statistics and not self.format)


@frozen
class _Diagonal:
    """A guard such as `i == j`, which lets this share of its loops' points through."""

    loops: int
    share: float


_Presence = Operand | _Diagonal | list[list["_Presence"]]
"""An operand, a diagonal, or groups of parts: a value is present where some part of every group is."""


def _each_once(groups: Iterable[list[_Presence]]) -> _Presence:
    """An operand that a product needs twice rules out no more than once."""
    found: list[list[_Presence]] = []
    for group in groups:
        for own in group[0] if len(group) == 1 and isinstance(group[0], list) else [group]:
            found += [own] * (own not in found)
    return found


class Estimate:
    """`statistics` are by tensor. A sparse one that has none gets assumed ones."""

    def __init__(
        self, loops: Sequence[NestLoop], update: Update, statistics: Mapping[str, Statistics]
    ) -> None:
        self.update, value = update, _without_implied_guards(update.value)
        self.bits = {loop.name: 1 << number for number, loop in enumerate(loops)}
        self.extents = {self.bits[loop.name]: max(1, loop.extent.sample) for loop in loops}
        self.loops, self.parallel = sum(self.extents), self.mask(self.update.target.loops)
        self.output = self._operand(self.update.target)
        self.inputs: list[Operand] = []
        self._needed = needed_elements(value)
        # They come first, since each may stand for others with the same entries.
        for element in self._needed:
            self._read(element, statistics)
        self._presence = self._read(value, statistics)
        self.sparse = [operand for operand in self.inputs if operand.listings]
        self._is_mixed = len({operand.element.is_index_array for operand in self.sparse}) > 1
        """An index array picks a matrix's rows with no regard to their lengths or their neighbours."""
        self._space: dict[int, float] = {}
        self._marginals: dict[tuple[Operand, int], float] = {}
        self._trips: dict[int, float] = {}
        self._distinct: dict[int, float] = {}
        self._walkers: dict[int, list[tuple[Operand, Listing]]] = {}

    def mask(self, loops: Iterable[str]) -> int:
        return sum(map(self.bits.__getitem__, loops))

    @cached_property
    def pattern(self) -> Operand | None:
        """The operand whose entries a sparse result has."""
        same = len(self.sparse) == 1 and self.sparse[0].element.subscripts == self.update.target.subscripts
        return self.sparse[0] if same else None

    @cached_property
    def scattered(self) -> Statistics | None:
        """Those of the operand whose row the update spreads over a dense one, as the knob `scatter` does."""
        storage, value = self.update.target.storage, self.update.value
        spreads = storage.flagged and storage.initialised and isinstance(value, Element)
        return self.sparse[0].statistics if spreads and self.sparse else None

    def gathers_in(self, order: Sequence[int]) -> bool:
        """Whether a reduction encloses a loop of the result, whose entries then meet in a workspace."""
        order = [loop for loop in order if loop & self.parallel or not self.is_lookup(loop)]
        return not self.pattern and sum(order[: self.parallel.bit_count()]) != self.parallel

    def is_lookup(self, loop: int) -> bool:
        """Whether an index array gives the loop its one value."""
        return any(operand.element.is_walked_index for operand, _ in self.walkers(loop))

    def result_statistics(self, earlier: Statistics | None) -> Statistics:
        """Of the result, if it is sparse. `earlier` are those of the terms that it has had so far."""
        if self.pattern and self.pattern.statistics and not earlier:
            return self.pattern.statistics
        novelty = [o.statistics.novelty[0] for o in self.sparse if o.statistics and o.loops & ~self.parallel]
        space = self.space(self.parallel)
        merged = _merged_entries(self.trips(self.loops), space, () if self._is_mixed else novelty)
        entries = min(self.distinct(self.parallel), merged)
        masks = (o.statistics for o in self.inputs if o.is_scattered and not o.loops & ~self.parallel)
        entries = min([entries, *(mask.entries for mask in masks if mask)])
        entries = min(space, entries + (earlier.entries if earlier else 0))
        return Statistics(_shape(self.update.target), entries, novelty=(min(novelty, default=1.0),) * 2)

    def space(self, loops: int) -> float:
        if (count := self._space.get(loops)) is None:
            count = self._space[loops] = math.prod([n for loop, n in self.extents.items() if loop & loops])
        return count

    def trips(self, loops: int) -> float:
        """How often the body runs that these loops, and no others, enclose."""
        if (count := self._trips.get(loops)) is None:
            count = self._trips[loops] = (
                self.space(loops) * self._share(self._presence, loops) * self._skew(loops)
            )
        return count

    def distinct(self, loops: int) -> float:
        """How many different values these loops take together, over the whole nest."""
        if loops == self.loops:
            # The shares below would take a sum of sparse operands for their product.
            return max(1e-9, self.trips(loops))
        if (count := self._distinct.get(loops)) is None:
            count = self.space(loops) * self._skew(loops)
            for operand in self.sparse:
                if (key := (operand, loops & operand.loops)) not in self._marginals:
                    self._marginals[key] = self._marginal(*key)
                count *= self._marginals[key]
            count = self._distinct[loops] = max(1e-9, min(count, self.trips(self.loops)))
        return count

    def walkers(self, loop: int) -> list[tuple[Operand, Listing]]:
        """The levels that the loop follows. With none it is dense, and with several it is a merge."""
        if (found := self._walkers.get(loop)) is None:
            first = ((o, next((each for each in o.listings if each.loops & loop), None)) for o in self.sparse)
            found = self._walkers[loop] = [(operand, listing) for operand, listing in first if listing]
        return found

    def length(self, loop: int) -> float:
        """How many steps the loop takes each time it starts."""
        walkers = self.walkers(loop)
        return walkers[0][1].length if walkers else self.extents[loop]

    def _read(self, value: Expression, statistics: Mapping[str, Statistics]) -> _Presence:
        """Adds the value's elements to `inputs`."""
        if is_diagonal_guard(value):
            longest = max(self.extents[self.bits[loop]] for loop in value.free_loops)
            return _Diagonal(self.mask(value.free_loops), 1 / longest)
        if not isinstance(value, Element):
            parts = {id(child): self._read(child, statistics) for child in value.children}
            return _each_once([parts[id(child)] for child in group] for group in absence_causes(value))
        if not (operand := next((known for known in self.inputs if known.element == value), None)):
            self.inputs.append(operand := self._input(value, statistics))
        return operand

    def _share(self, part: _Presence, loops: int) -> float:
        """The share of the iterations in which the part is present."""
        if isinstance(part, list):
            return math.prod([min(1.0, sum([self._share(each, loops) for each in group])) for group in part])
        if isinstance(part, _Diagonal):
            return 1.0 if part.loops & ~loops else part.share
        for listing in reversed(part.listings):
            if listing.loops & loops:
                open_loops = (listing.loops | listing.above) & ~loops
                return (
                    -math.expm1(-listing.density * self.space(open_loops)) if open_loops else listing.density
                )
        return 1.0

    def _marginal(self, operand: Operand, loops: int) -> float:
        assert operand.statistics and operand.format
        if operand.format.blocked or any(listing.compound for listing in operand.listings):
            last = operand.listings[-1]
            return 1.0 if (last.loops | last.above) & ~loops else last.density
        known = [d for d, own in enumerate(operand.dimensions) if not own & ~loops]
        space = math.prod(operand.statistics.shape[d] for d in known)
        return operand.statistics.prefixes(known) / space if known and space else 1.0

    def _skew(self, loops: int) -> float:
        """Where two matrices meet in one loop, their long rows tend to meet too."""
        if len(self.sparse) < 2 or self._is_mixed:
            return 1.0
        first, second = self.sparse[:2]
        shared = first.loops & second.loops
        if (first.loops | second.loops) & ~loops or shared.bit_count() != 1:
            return 1.0
        meeting = [
            (operand.statistics, dimension)
            for operand in (first, second)
            if operand.statistics and operand.statistics.skew
            for dimension, own in enumerate(operand.dimensions)
            if own == shared
        ]
        skew = math.sqrt(math.prod(statistics.skew[dimension] for statistics, dimension in meeting))
        match meeting:
            case [(one, dimension), (other, across)] if dimension != across and one == other:
                return skew * one.symmetry_of_lengths
        return skew

    def _operand(self, element: Element) -> Operand:
        format, shape = element.storage.format, _shape(element)
        dimensions = tuple(self.mask(index.loops) for index in element.subscripts)
        strides: dict[int, int] = {}
        if format is None:
            for dimension, index in enumerate(element.subscripts):
                for loop in index.loops:
                    step = abs(index.stride(loop) or 1) * math.prod(shape[dimension + 1 :])
                    strides[self.bits[loop]] = strides.get(self.bits[loop], 0) + step
        else:
            step = 1
            for index, level in reversed(list(zip(element.levels, format.levels))):
                strides |= {self.bits[loop]: step for loop in index.loops}
                step *= max(2, level.size(shape))
        size = element.storage.type.size
        loops, entry_bytes = self.mask(element.loops), size + _INDEX_BYTES
        return Operand(element, format, size, loops, strides, dimensions=dimensions, entry_bytes=entry_bytes)

    def _input(self, element: Element, statistics: Mapping[str, Statistics]) -> Operand:
        operand = self._operand(element)
        if not operand.format:
            scattered = statistics.get(element.tensor) if element.storage.flagged else None
            return replace(operand, bytes=element.storage.dense_bytes, statistics=scattered)
        name = element.written.tensor if element.written else element.tensor
        known = statistics.get(element.tensor) or statistics.get(name) or assumed_statistics(_shape(element))
        if element.is_index_array:
            known = _index_statistics(element, statistics.get(element.tensor))
        if part := element.part or operand.format.part:
            known = known.of_part(part, operand.format.dimensions[0])
        if operand.format.triangle:
            known = replace(known, entries=(known.entries + known.shape[0]) / 2)
        # With the entries of a needed operand, it rules out no iteration that the other lets through.
        twin = any(
            o.statistics is known
            and o.element in self._needed
            and o.element.tensor != element.tensor
            and o.dimensions == operand.dimensions
            for o in self.inputs
        )
        listings = () if twin else self._listings(element, known)
        size, positions = _size(element, known)
        entry_bytes = size / max(1.0, positions)
        return replace(operand, listings=listings, statistics=known, bytes=size, entry_bytes=entry_bytes)

    def _listings(self, element: Element, statistics: Statistics) -> tuple[Listing, ...]:
        format = element.storage.format
        assert format
        # A view only shifts and scales a subscript, which leaves a bare one as good as bare.
        written_bare = all(index.bare for index in (element.written or element).subscripts)
        listings, above, space, parents = [], 0, 1.0, 1.0
        for depth, (index, level, kind) in enumerate(zip(element.levels, format.levels, element.kinds)):
            size, loops = max(1, level.size(statistics.shape)), self.mask(index.loops)
            space *= size
            count = _positions(element, depth, parents, statistics)
            if not kind.full:
                run = (
                    statistics.entries / max(1.0, count) * (format.repeats(depth) and not level.within_block)
                )
                compound = not (index.bare or (written_bare and len(index.loops) == 1))
                strides = {self.bits[loop]: index.stride(loop) or 1 for loop in index.loops}
                is_single = element.is_walked_index or (level.within_block and count == parents)
                length, skew = count / max(parents, 1e-9), _row_skew(element, depth, statistics)
                listings.append(
                    Listing(loops, above, count / space, length, compound, run, strides, skew, is_single)
                )
            above, parents = above | loops, count
        return tuple(listings)


def _index_statistics(array: Element, flat: Statistics | None) -> Statistics:
    """`flat` are those of its elements in their own order, or none where there is no data."""
    *own, extent = shape = _shape(array)
    if flat is None:
        return Statistics(shape, math.prod(own))
    distinct = {str(len(own)): min(extent, flat.distinct.get("1", extent))}
    skew = (*[1.0] * len(own), flat.skew[-1] if flat.skew else 1.0)
    walked = replace(flat, shape=shape, entries=math.prod(own), distinct=distinct, skew=skew)
    if array.is_walked_index:
        return walked
    # The places of a group are neighbours about as often as the values repeat within a stretch.
    return replace(walked, novelty=(1.0, 1.0), line_novelty=(max(1 / 8, flat.novelty[0]),) * 2)


def _shape(element: Element) -> tuple[int, ...]:
    return tuple(extent.sample for extent in element.storage.shape)


def _without_implied_guards(value: Expression) -> Expression:
    """A guard by an operand that the product needs anyway rules out nothing more."""
    guards = {
        f: f.condition.access
        for f in factors(value)
        if isinstance(f, Guard) and isinstance(f.condition, Stored)
    }
    if not guards:
        return value
    others = [factor for factor in factors(value) if factor not in guards]
    needed = [element for factor in others for element in needed_elements(factor)]
    return multiply([*others, *(guard for guard, access in guards.items() if access not in needed)])


def _positions(element: Element, depth: int, parents: float, statistics: Statistics) -> float:
    """How many coordinates a level lists under all its parents."""
    assert element.storage.format
    levels, kind = element.storage.format.levels[: depth + 1], element.kinds[depth]
    space = math.prod(max(1, level.size(statistics.shape)) for level in levels)
    if kind.full:
        return parents * max(1, levels[-1].size(statistics.shape))
    if levels[-1].within_block and levels[-1].group:
        return parents * levels[-1].group
    if levels[-1].within_block and not all(level.unique for level in levels):
        return statistics.entries
    count = statistics.prefixes(sorted({level.dimension for level in levels}))
    split = {level.dimension for level in levels if level.within_block}
    sides = [level.block or 1 for level in levels if level.dimension not in split]
    return min(space, count / math.prod(math.sqrt(_entries_a_block(side, statistics)) for side in sides))


def _entries_a_block(side: int, statistics: Statistics) -> float:
    """In the nonempty square blocks."""
    nearest = min(BLOCK_SIZES, key=lambda measured: abs(measured - side))
    fill = statistics.block_fill.get(str(nearest), _ASSUMED_BLOCK_FILL) if side > 1 else 1.0
    return max(1.0, side**2 * fill)


def _row_skew(element: Element, depth: int, statistics: Statistics) -> float:
    format = element.storage.format
    assert format
    if depth == 0:
        return 1.0
    if depth > 1 or not statistics.skew:
        return _ASSUMED_SKEW
    rows = format.dimensions[0]
    listed = 1.0 if element.kinds[0].full else statistics.prefixes([rows]) / statistics.shape[rows]
    return max(1.0, statistics.skew[rows] * listed)


def _size(element: Element, statistics: Statistics) -> tuple[float, float]:
    """The bytes of all its arrays, and the positions of its last level."""
    format = element.storage.format
    assert format
    total, parents = 0.0, 1.0
    for depth, kind in enumerate(element.kinds):
        count = _positions(element, depth, parents, statistics)
        if not kind.full:
            total += _INDEX_BYTES * parents * (count != parents)
            total += count * (format.coordinate_width // 8 or _INDEX_BYTES)
        parents = count
    values = 0 if format.indexing else stored_bytes(element.storage.type.size, format.values)
    return total + parents * values, parents
