"""Counts what making and moving storage takes: clearing, sparse results, conversions and copies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import takewhile

from autotune.language.formats import CSR, Format
from autotune.nests.tree import Copy
from autotune.nests.values import Storage
from autotune.planning.cost.caches import count_bypassing, cyclic_misses, reuse_distance
from autotune.planning.cost.estimate import Estimate
from autotune.planning.cost.paths import Path
from autotune.planning.cost.strides import Accesses, count_streams
from autotune.planning.cost.terms import LINE_BYTES, Counts, soft_step
from autotune.storage.statistics import Statistics

_ENTRY_BYTES, _POSITION_BYTES = 12, 4
# With more rows than this for each entry, converting a compressed level costs only its entries.
_HYPERSPARSE = 1000
_PASSES_FOR_A_DIMENSION = 4
_SLOWER_PAST_THE_CACHES = 6


def count_result(counts: Counts, path: Path, estimate: Estimate, order: Sequence[int], calls: float) -> float:
    """Gives the bytes that the result needs, if it is a temporary or sparse. `calls` share an inspection."""
    storage = path.update.target.storage
    if storage.recurs and storage.format:
        return 0.0
    if storage.format:
        needed = _count_sparse_result(counts, storage, estimate, order, calls)
        return 0.0 if path.scope(storage) else needed
    scope = path.scope(storage)
    own = (bit for bit in order[scope:] if bit & estimate.parallel or not estimate.is_lookup(bit))
    opening = list(takewhile(lambda bit: bit & estimate.parallel and not estimate.walkers(bit), own))
    is_set = storage.initialised or path.update.assigns or path.update.resets
    if sum(opening) != estimate.parallel and not is_set:
        size = storage.dense_bytes * (1 + storage.flagged / storage.type.size)
        counts["cleared row line" if opening or scope else "cleared line"] += (
            estimate.trips(sum(order[:scope])) * size / LINE_BYTES
        )
    return storage.dense_bytes * (storage.role == "temporary")


def _count_sparse_result(
    counts: Counts, storage: Storage, estimate: Estimate, order: Sequence[int], calls: float
) -> float:
    assert storage.format
    products, entries = estimate.trips(estimate.loops), estimate.result_statistics(None).entries
    if not storage.in_order:
        if storage.inspected:
            counts["workspace update"] += products
            counts["cleared line"] += entries * storage.type.size / LINE_BYTES
            counts["copied line"] += products * _POSITION_BYTES / LINE_BYTES
        counts["sorted entry"] += products / (calls if storage.inspected else 1)
        return products * _ENTRY_BYTES + dense_level_bytes(storage)
    needed = entries * _ENTRY_BYTES + dense_level_bytes(storage)
    counts["appended entry"] += entries * (not estimate.pattern)
    if not estimate.gathers_in(order):
        return needed
    is_masked = any(o.element.storage.flagged and o.loops for o in estimate.inputs)
    counts["masked update" if is_masked else "workspace update"] += products
    if not storage.inspected:
        counts["marking update"] += products * (not is_masked)
        counts["workspace entry"] += entries
    last = storage.format.levels[-1].size([extent.sample for extent in storage.shape])
    return needed + last * (storage.type.size + 1)


def count_conversion(
    counts: Counts, old: Format, new: Format, statistics: Statistics, calls: float | None, cache_bytes: int
) -> None:
    """`calls` share it. None stands for a temporary, which is converted between two phases of each call."""
    if calls is None:
        term, calls = "handed-on entry", 1
    elif new.levels == old.levels or (new.dimensions == old.dimensions and old.kinds == CSR.kinds):
        term = "re-stored entry"
    elif new.indexing and new.dimensions[0] == new.rank - 1:
        # Grouping by value is a counting sort, and a few more passes for each further dimension.
        term = "transposed entry"
        counts[term] += _PASSES_FOR_A_DIMENSION * (new.rank - 2) * statistics.entries / calls
    else:
        term = "transposed entry" if new.kinds == CSR.kinds else "repacked entry"
    rows = min(max(statistics.shape), math.inf if new.levels[0].dense else _HYPERSPARSE * statistics.entries)
    counts[term] += (statistics.entries + rows) / calls
    if term == "transposed entry" and new.rank == 2:
        # Each new row has two lines that are being written.
        missing = soft_step(2 * LINE_BYTES * statistics.shape[new.dimensions[0]], cache_bytes)
        counts[term] += _SLOWER_PAST_THE_CACHES * missing * statistics.novelty[1] * statistics.entries / calls
    if term == "transposed entry" and new.restored:
        counts["re-stored entry"] += (statistics.entries + rows) / calls
    counts["conversion"] += 1 / calls


def count_copy(counts: Counts, copy: Copy, caches: Sequence[int], all_bytes: float) -> None:
    """`all_bytes` is what the whole call touches. Its misses have the terms of any other nest."""
    extents = {loop.name: loop.extent.sample for loop in copy.loops}
    elements, element_bytes = math.prod(extents.values()), copy.source.storage.type.size
    lines, sides = elements * element_bytes / LINE_BYTES, (copy.source, copy.target)
    counts["copied line"] += 2 * lines
    counts["copied element"] += elements
    counts["panel"] += lines * LINE_BYTES / max(1, min(side.storage.dense_bytes for side in sides))
    # It goes along the longer of the two sides' rows, and so across all the rows of that side.
    streams, _ = sorted(extents[side.subscripts[-1].loops[0]] for side in sides)
    for side, is_written in zip(sides, (False, True)):
        if is_written and copy.nontemporal:
            count_bypassing(counts, lines, all_bytes, caches)
            continue
        distance = reuse_distance(side.storage, elements, all_bytes)
        for level, misses in enumerate(cyclic_misses(lines, distance, caches), 1):
            counts[f"L{level} miss"] += misses
            counts[f"L{level} write"] += misses * is_written
        if extents[side.subscripts[-1].loops[0]] > streams:
            row_bytes = side.storage.shape[-1].sample * element_bytes
            count_streams(counts, Accesses(lines), streams, [row_bytes], is_written)


def dense_level_bytes(storage: Storage) -> int:
    """What a sparse tensor takes for its leading dense levels, however few its entries."""
    assert storage.format
    shape = [extent.sample for extent in storage.shape]
    leading = takewhile(lambda level: level.dense, storage.format.levels)
    return _POSITION_BYTES * math.prod(level.size(shape) for level in leading)
