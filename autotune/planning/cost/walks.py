"""Counts how a path's loops find their sparse coordinates: row starts, searches and merges."""

from __future__ import annotations

import math

from autotune.planning.cost.estimate import Estimate, Listing, Operand
from autotune.planning.cost.machine_loops import MachineLoop, MachineNest
from autotune.planning.cost.paths import Path
from autotune.planning.cost.sweeps import wavefront_facts
from autotune.planning.cost.terms import ARRAYS_OF_A_ROW, Counts, soft_step

# With so many rows, a branch predictor learns the lengths of half.
_HALF_LEARNED_ROWS = 8000
# A strided loop scans the entries between its own. Up to this stride, the weight of a search covers them.
_SHORT_STRIDE = 4
# Of a matrix's slots. A kind of step with less than this share is in few of its slices.
_FEW_STEPS = 0.08


def count_walks(counts: Counts, nest: MachineNest, path: Path) -> None:
    """For all but the loops that it shares with the path before."""
    shared = path.shared
    for loops in path.searched if nest.loops else ():
        last = max(
            depth for depth, loop in enumerate(nest.loops, 1) if depth == 1 or loop.marks.loop.name in loops
        )
        counts["look-up"] += nest.loops[last - 1].steps * nest.loops[last - 1].strip
    estimate, outer = nest.estimate, sum(loop.bit for loop in nest.loops[:shared])
    for depth, loop in enumerate(nest.loops[shared:], shared):
        walkers = estimate.walkers(loop.bit)
        for operand, listing in walkers:
            if (listing.loops | listing.above) & ~(outer | loop.bit):
                _count_windows(counts, estimate, outer, loop, listing)
            elif not (listing.is_single or estimate.is_lookup(loop.bit)):
                _count_searches(counts, estimate, loop, listing)
                _count_rows(counts, nest, depth, operand, listing)
        if estimate.is_lookup(loop.bit):
            counts["search"] += loop.starts * (len(walkers) - 1)
            counts["prefetch"] += loop.starts * ARRAYS_OF_A_ROW * bool(loop.marks.prefetch)
        elif len(walkers) > 1:
            picked = any(own.listed and own.moves_with != own.bit for own in nest.loops[:depth])
            _count_merge(counts, loop, [own.length * (own.skew if picked else 1) for _, own in walkers])
        outer |= loop.bit


def _count_windows(
    counts: Counts, estimate: Estimate, outer: int, loop: MachineLoop, listing: Listing
) -> None:
    """A compound subscript's outer loop looks for the windows that hold an entry."""
    found = estimate.trips(outer) + estimate.trips(outer | loop.bit)
    if loop.marks.filters:
        counts["outer step"] += estimate.trips(outer) * estimate.extents[loop.bit]
        counts["run scan"] += estimate.trips(outer) * estimate.extents[loop.bit] * listing.length
    else:
        counts["window step"] += found * estimate.space(listing.above & ~outer)


def _count_searches(counts: Counts, estimate: Estimate, loop: MachineLoop, listing: Listing) -> None:
    counts["run scan"] += loop.starts * listing.length * listing.run
    if listing.compound and loop.marks.filters:
        counts["run scan"] += loop.starts * listing.length
    elif listing.compound:
        counts["search"] += loop.starts
        if (stride := listing.strides[loop.bit]) > _SHORT_STRIDE:
            between = listing.density * stride * estimate.extents[loop.bit]
            counts["run scan"] += loop.starts * min(listing.length, between)


def _count_rows(counts: Counts, nest: MachineNest, depth: int, operand: Operand, listing: Listing) -> None:
    assert operand.statistics
    loop, element, fresh = nest.loops[depth], operand.element, nest.loops[depth].starts
    for previous in reversed(nest.loops[:depth]):
        if previous.bit & operand.loops or previous.listed:
            break
        fresh = min(fresh, previous.starts)
    counts["row restart"] += loop.starts - fresh
    counts["slice start" if element.lanes > 1 else "row start"] += fresh
    sets = nest.stretch.sets
    if element.lockstep and nest.stretch.slope == 0:
        counts["slice start"] += loop.starts * (sets - 1)
        counts["loop start"] += loop.starts * (2**element.lanes - 2)
    uneven, rows = operand.statistics.irregularity, nest.estimate.distinct(listing.above) / element.lanes
    if element.kinds[0].in_wavefronts:
        uneven = wavefront_facts(operand)[2]
    elif element.window not in (1, None):
        # Sorted rows change their length about once for each length that there is.
        lengths = 2 + 3 * listing.length * math.sqrt(listing.skew - 1)
        uneven *= min(1.0, element.lanes * lengths / element.window)
    elif nest.stretch.share < 1:
        # Where a slice has steps of both kinds, both loops change their length even if its rows do not.
        uneven += (2 - uneven) * soft_step(min(nest.stretch.share, 1 - nest.stretch.share), _FEW_STEPS)
    side_by_side = math.prod(own.strip for own in nest.loops[:depth] if own.bit & listing.above)
    counts["lone slot"] += loop.steps * (element.lanes > 2 * side_by_side)
    if element.window != 1:
        counts["sorted row" if element.window else "reordered row"] += fresh * element.lanes
    counts["uneven loop"] += loop.starts * sets * uneven
    counts["row exit"] += fresh * sets * uneven * sets * rows / (sets * rows + _HALF_LEARNED_ROWS)
    counts["row remainder"] += loop.starts * sets * (loop.marks.accumulators > 1)


def _count_merge(counts: Counts, loop: MachineLoop, lengths: list[float]) -> None:
    counts["merge start"] += loop.starts
    if loop.marks.gallop:
        shortest = max(1e-9, min(lengths))
        counts["gallop step"] += loop.starts * shortest * math.log2(1 + sum(lengths) / shortest)
    else:
        counts["merge step"] += loop.starts * sum(lengths)
