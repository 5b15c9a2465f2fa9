"""A median with its confidence interval, from order statistics, which assume nothing about the noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence

_POLISHES = 3
FEWEST_SAMPLES = 6
"""With fewer, even the extremes do not bound the median with 95 % confidence."""


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median, and bounds that hold it with at least 95 % confidence."""
    ordered, count = sorted(samples), len(samples)
    left_out = 0
    while sum(math.comb(count, k) for k in range(left_out + 2)) / 2**count <= 0.025:
        left_out += 1
    return statistics.median(ordered), ordered[left_out], ordered[-1 - left_out]


def steadied_medians(samples: Sequence[Mapping[int, float]]) -> list[float]:
    """Each candidate's median, after taking out what its rounds have in common with the others'.

    A shared machine changes speed for many rounds on end. Plain medians could come from different spells.
    `samples` has each candidate's seconds by round.
    """
    medians = [statistics.median(own.values()) for own in samples]
    for _ in range(_POLISHES):
        paces = {
            round: statistics.median(own[round] / m for own, m in zip(samples, medians) if round in own)
            for round in set().union(*samples)
        }
        usual = statistics.median(paces.values())
        medians = [usual * statistics.median(own[round] / paces[round] for round in own) for own in samples]
    return medians
