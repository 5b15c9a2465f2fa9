"""How a matrix whose rows are walked in slices divides its slots among the kinds of step."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from statistics import NormalDist, fmean
from typing import NamedTuple

from autotune.planning.cost.estimate import Estimate, Operand
from autotune.planning.cost.sweeps import wavefront_facts
from autotune.storage.statistics import diagonals_key

# The longest of a thousand rows lies this many standard deviations out.
_LONGEST = 3.1
_QUANTILES = [(n + 0.5) / 16 for n in range(16)]


class Stretch(NamedTuple):
    """One kind of step."""

    share: float = 1.0
    """Of all the slots."""
    padding: float = 1.0
    """The slots of all kinds, for each entry."""
    slope: int | None = None
    """For an aligned step: how far its coordinate moves from one row to the next."""
    fill: float = 1.0
    """The share of the slots that are stored and computed. The code leaves the others out."""
    matrix_loops: int = 0
    """Those that tell whether a slot is left out."""
    sets: float = 1.0
    """How many loops with some steps each slice has."""
    sharing: Mapping[int, float] = {}
    """By the loop over the rows: how many of a slice's rows share each load of a column."""


def stretches(estimate: Estimate) -> list[Stretch]:
    sliced = next((operand for operand in estimate.sparse if operand.element.lanes > 1), None)
    return stretches_of(sliced) if sliced else [Stretch()]


def stretches_of(sliced: Operand) -> list[Stretch]:
    assert sliced.statistics and sliced.format
    height, window, slope = sliced.element.lanes, sliced.element.window, sliced.element.kinds[-1].slope
    if sliced.element.kinds[0].in_wavefronts:
        return [Stretch(1.0, wavefront_facts(sliced)[0])]
    # Row lengths are taken to be log-normal.
    spread = math.sqrt(math.log(sliced.listings[0].skew))
    if slope is None:
        # Sorted rows leave half a slice of padding under the longest row of each window.
        longest = math.exp(_LONGEST * spread - spread**2 / 2)
        rows = min(window or math.inf, sliced.statistics.shape[sliced.format.dimensions[0]])
        return [Stretch(1.0, min(height, 1 + (height - 1) / 2 * longest / max(1, rows)))]
    if slope == 0:
        columns, sets = sliced.statistics.shared_columns
        padding = max(1.0, height * columns)
        # Short rows would have found a shared column in the cache anyway.
        sharing = {sliced.listings[0].above: max(1.0, sliced.statistics.novelty[0] / columns)}
        return [Stretch(1.0, padding, slope, 1 / padding, sliced.loops, sets, sharing)]
    key = diagonals_key(height)
    aligned, listed = sliced.statistics.aligned_slots.get(key, 0.0), sliced.statistics.listed_slots.get(key)
    # The sample may have missed the long rows, or have gone along the other dimension.
    least = max(0.0, 1 - aligned) * _longest_of(height, spread)
    slots = aligned + (height if listed is None else max(listed, least))
    both = Stretch(aligned / slots, slots, slope), Stretch(1 - aligned / slots, slots)
    return [stretch for stretch in both if stretch.share]


@lru_cache
def _longest_of(count: int, spread: float) -> float:
    """The expected length of the longest of so many rows, over the mean length."""
    normal = NormalDist()
    return count * fmean(normal.cdf(normal.inv_cdf(share) + spread) ** (count - 1) for share in _QUANTILES)
