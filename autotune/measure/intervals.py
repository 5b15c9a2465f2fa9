"""A median with its confidence interval, from order statistics, which assume nothing about the noise."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

FEWEST_SAMPLES = 6
"""With fewer, even the extremes do not bound the median with 95 % confidence."""


def median_interval(samples: Sequence[float]) -> tuple[float, float, float]:
    """The median, and bounds that hold it with at least 95 % confidence."""
    ordered, count = sorted(samples), len(samples)
    left_out = 0
    while sum(math.comb(count, k) for k in range(left_out + 2)) / 2**count <= 0.025:
        left_out += 1
    return statistics.median(ordered), ordered[left_out], ordered[-1 - left_out]
