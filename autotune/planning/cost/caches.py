"""Counts cache misses. A line that a loop touches again is missed if too much else was touched in between."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from autotune.frozen import replace
from autotune.nests.values import Storage
from autotune.planning.cost.estimate import Estimate, Operand
from autotune.planning.cost.terms import ARRAYS_OF_A_ROW, LINE_BYTES, Counts, soft_step
from autotune.storage.statistics import SHORT_STRETCH, STRETCH

_PAGE = 4096
# What a core reads from its caches while one line comes from memory.
_AHEAD_BYTES = 4096
Misses = list[float]
"""One count for each level of cache."""


def count_bypassing(counts: Counts, lines: float, all_bytes: float, sizes: Sequence[int]) -> None:
    """Some are lost to the caller, for whom half of the last cache would have kept them."""
    counts["bypassing line"] += lines
    counts["lost line"] += lines / (1 + (2 * all_bytes / sizes[-1]) ** 2)


def cyclic_misses(lines: float, distance: float, sizes: Sequence[int]) -> Misses:
    """Of lines that come round again after so many bytes of others."""
    return [lines / (1 + (size / max(1.0, distance)) ** 2) for size in sizes]


def reuse_distance(storage: Storage, swept: float, whole_call: float) -> float:
    """The bytes between two sweeps of a dense array, by loops that go over so many elements.

    A panel is smaller than its loops, and only its copy comes in between.
    """
    is_panel = storage.role == "temporary" and storage.dense_bytes < swept * storage.type.size
    return min(whole_call, 3 * storage.dense_bytes) if is_panel else whole_call


def _torn_share(output: Operand, vector_bytes: int) -> float:
    """Of its lines. Where a row is not whole vectors, ordinary stores write the rest of a bypassing line."""
    row_bytes = min((s for s in output.strides.values() if s > 1), default=0) * output.element_bytes
    return min(1.0, LINE_BYTES / row_bytes) if row_bytes % vector_bytes else 0.0


def _unordered(array: Operand) -> Operand:
    assert array.statistics
    return replace(array, statistics=replace(array.statistics, novelty=(1.0, 1.0), line_novelty=(1.0, 1.0)))


class Traffic(NamedTuple):
    """How a path goes through memory."""

    order: Sequence[int]
    permuted: int
    """The loops that visit a matrix's rows in a sorted order."""
    shared: int
    """Operands that only these loops move were fetched by the path before."""
    walked: Sequence[Operand]
    """So were these sparse ones."""
    jams: Mapping[int, float]
    """By loop: how many of its iterations share each load."""
    prefetched: int
    """The loops that fetch ahead the rows that they pick: dense ones, or for a look-up sparse ones."""
    distance: int
    """How many entries ahead they do."""
    streamed: bool
    """Whether the sparse operands' own arrays are fetched ahead."""
    bypassing_bytes: int
    """Of each vector of the output that is stored past the caches, or 0."""
    padding: float
    """The slots of a sliced operand, for each entry."""


class Caches:
    def __init__(self, estimate: Estimate, sizes: Sequence[int]) -> None:
        self._estimate, self._sizes = estimate, sizes
        self._cyclic = partial(cyclic_misses, sizes=sizes)
        self._operands = [o for o in (*estimate.inputs, estimate.output) if not o.is_by_rank]
        self._touched: dict[int, tuple[list[float], float]] = {}
        self._missed: dict[tuple[int, int], list[Misses]] = {}

    def count(self, counts: Counts, traffic: Traffic, all_bytes: float, recent: Mapping[str, float]) -> None:
        """`all_bytes` is what the whole call touches, which comes between two calls' uses of a line.

        Of that, only a share has come since the `recent` storages' lines were used.
        """
        lines, footprint = self._lines(0)
        distances = (
            self._between_sweeps(o, max(footprint, all_bytes) * recent.get(o.element.storage.name, 1.0))
            for o in self._operands
        )
        by_loop, outer = [list(map(self._cyclic, lines, distances))], 0
        for loop in traffic.order:
            misses = self._misses(outer, loop)
            if jam := traffic.jams.get(loop):
                misses = [[count / jam for count in own] for own in misses]
            by_loop.append(misses)
            outer |= loop
        for operand, own_lines, shares in zip(self._operands, lines, zip(*by_loop)):
            if operand is self._estimate.output and traffic.bypassing_bytes:
                count_bypassing(counts, own_lines, all_bytes, self._sizes)
                counts["torn line"] += own_lines * _torn_share(operand, traffic.bypassing_bytes)
            elif operand in traffic.walked:
                continue
            elif operand.loops & ~traffic.shared or (operand.loops and operand is self._estimate.output):
                self._count_misses(counts, traffic, operand, list(map(sum, zip(*shares))))

    def _between_sweeps(self, operand: Operand, whole_call: float) -> float:
        storage, swept = operand.element.storage, self._estimate.space(operand.loops)
        return whole_call if operand.format else reuse_distance(storage, swept, whole_call)

    def _count_misses(self, counts: Counts, traffic: Traffic, operand: Operand, by_level: Misses) -> None:
        jumps, written = self._jumping(operand, traffic), operand is self._estimate.output
        fetching = operand.loops & traffic.prefetched
        is_fetched = bool(fetching) and bool(operand.format) == self._estimate.is_lookup(fetching)
        jump, is_streamed = "prefetched jump" if is_fetched else "jump", traffic.streamed or is_fetched
        if is_fetched:
            self._count_timing(counts, traffic.distance, fetching, operand, by_level)
        last = next(loop for loop in reversed(traffic.order) if loop & operand.loops)
        counts["L1 row miss"] += by_level[0] * (last == operand.contiguous and not operand.format)
        for level, misses in enumerate(by_level, 1):
            misses *= traffic.padding if operand.element.lockstep else 1
            counts[f"L{level} miss"] += misses
            counts[f"L{level} {jump}"] += misses * jumps
            counts[f"L{level} write"] += misses * written
            counts[f"L{level} sparse line"] += misses * bool(operand.listings and not is_streamed)

    def _count_timing(
        self, counts: Counts, distance: int, fetching: int, operand: Operand, by_level: Misses
    ) -> None:
        """A prefetch hides the latency of memory only if enough other work lies between it and its use."""
        row_bytes = max(LINE_BYTES, self._estimate.space(operand.loops & ~fetching) * operand.element_bytes)
        ahead = distance * (LINE_BYTES if operand.format else row_bytes)
        counts["late prefetch"] += by_level[-1] * _AHEAD_BYTES / (_AHEAD_BYTES + ahead)
        counts["early prefetch"] += by_level[0] * soft_step(ahead, self._sizes[0] / 2)

    def _lines(self, outer: int) -> tuple[list[float], float]:
        """Each operand's lines that the inner loops touch, over all their runs; and one run's bytes."""
        if (known := self._touched.get(outer)) is None:
            lines = [self._operand_lines(operand, outer) for operand in self._operands]
            held = sum(count * self._crowding(o, outer) for o, count in zip(self._operands, lines))
            known = self._touched[outer] = lines, LINE_BYTES * held / self._estimate.distinct(outer)
        return known

    def _operand_lines(self, operand: Operand, outer: int) -> float:
        estimate, along = self._estimate, operand.contiguous
        elements = estimate.distinct(outer | operand.loops)
        if operand.format:
            # In a union the loops also visit the others' entries, which are no lines of this one.
            most = operand.bytes * estimate.distinct(outer & ~operand.loops)
            return min(most, elements * operand.entry_bytes) / LINE_BYTES + self._row_ends(operand, outer)
        if along & outer or not along:
            return elements
        share = operand.element_bytes / LINE_BYTES
        row = elements / estimate.distinct((outer | operand.loops) & ~along)
        walkers = estimate.walkers(along)
        if walkers and walkers[0][1].above & outer and (statistics := walkers[0][0].statistics):
            apart = max(share, 1 / max(1.0, row), statistics.line_novelty[0] / statistics.novelty[0])
            return min(elements * apart, estimate.distinct(outer) * estimate.space(operand.loops) * share + 1)
        next_row = any(
            stride == estimate.extents[along] and not loop & outer for loop, stride in operand.strides.items()
        )
        return elements * (share if next_row else max(share, 1 / max(1.0, row)))

    def _row_ends(self, operand: Operand, outer: int) -> float:
        """A row that an index array picks takes a part of a line more, in each array of the matrix."""
        assert operand.format
        estimate, rows = self._estimate, operand.dimensions[operand.format.dimensions[0]]
        if operand.element.is_index_array or not (operand.bytes and estimate.is_lookup(rows)):
            return 0.0
        picked = estimate.distinct(outer | rows)
        unread = max(0.0, operand.bytes - estimate.distinct(operand.loops) * operand.entry_bytes) / LINE_BYTES
        return ARRAYS_OF_A_ROW * picked if outer else min(ARRAYS_OF_A_ROW * picked, unread)

    def _crowding(self, operand: Operand, outer: int) -> float:
        """Lines that are a power of two apart share a few of the cache's sets."""
        strides = [stride for loop, stride in operand.strides.items() if not loop & outer]
        if operand.format or not strides:
            return 1.0
        return max(1.0, math.gcd(min(strides) * operand.element_bytes, _PAGE) / LINE_BYTES)

    def _misses(self, outer: int, loop: int) -> list[Misses]:
        """Cache misses on lines that an earlier iteration of `loop` loaded, and that were evicted since."""
        if (known := self._missed.get((outer, loop))) is not None:
            return known
        (before, whole), (after, distance) = self._lines(outer), self._lines(outer | loop)
        known = self._missed[outer, loop] = []
        for operand, once, each in zip(self._operands, before, after):
            again = max(0.0, each - once)
            chooser = self._chooser(operand, outer, loop) if again else None
            if chooser is None or chooser.statistics is None:
                known.append(self._cyclic(again, distance))
                continue
            # The matrix decides when a line comes round again: within a short stretch, a long one, or later.
            entries = self._estimate.distinct(outer | loop | chooser.loops)
            per_entry = distance * self._estimate.distinct(outer | loop) / entries
            by_line = operand.contiguous & chooser.loops & ~(outer | loop)
            short, long = chooser.statistics.line_novelty if by_line else chooser.statistics.novelty
            touches = (
                self._estimate.distinct(outer | loop | chooser.loops | operand.loops) if by_line else each
            )
            late = min(again, max(0.0, touches * long - once))
            later = min(again - late, max(0.0, touches * (short - long)))
            soon = self._cyclic(again - late - later, max(distance, per_entry * short * SHORT_STRETCH / 2))
            middle = self._cyclic(later, min(whole, per_entry * long * STRETCH / 2))
            # A line that comes round often meets the others that are picked, but only a part of the rest.
            picked = min(whole, LINE_BYTES * once / self._estimate.distinct(outer))
            far = picked + (whole - picked) * once / (once + late)
            known.append(
                [a + b + late * far / (far + 2 * size) for a, b, size in zip(soon, middle, self._sizes)]
            )
        return known

    def _chooser(self, operand: Operand, outer: int, loop: int) -> Operand | None:
        """The sparse operand whose row, under this loop, says which of the operand's elements are touched."""
        for sparse in self._estimate.sparse if not loop & operand.loops else ():
            if sparse.element.is_walked_index and sparse.listings[-1].loops & operand.loops & ~outer:
                # Under a grouping by another array, its values come in no order that is known.
                is_own_order = loop & sparse.loops and not self._estimate.walkers(loop)
                return sparse if is_own_order else _unordered(sparse)
            # The statistics tell of entries that come row by row, which those of large tiles do not.
            if (
                loop & sparse.loops
                and sparse.loops & operand.loops & ~outer
                and not sparse.listings[-1].is_single
            ):
                return sparse
        return None

    def _jumping(self, operand: Operand, traffic: Traffic) -> float:
        """The share of its lines that do not follow the one before, and so are not prefetched."""
        estimate, run = self._estimate, 1.0
        if operand.format:
            first = operand.dimensions[operand.format.dimensions[0]]
            chosen = any(listing.above for _, listing in estimate.walkers(first))
            run = estimate.distinct(operand.loops) / estimate.distinct(first) if chosen else math.inf
            return min(1.0, LINE_BYTES / (run * operand.element_bytes))
        for loop in (loop for loop in reversed(traffic.order) if loop & operand.loops):
            is_picked = loop & traffic.permuted or any(listing.above for _, listing in estimate.walkers(loop))
            if is_picked or operand.strides[loop] != run:
                return min(1.0, LINE_BYTES / (run * operand.element_bytes))
            run *= estimate.extents[loop]
        return 0.0
