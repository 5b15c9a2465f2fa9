"""A sparse tensor as a list of entries, which every format is packed from and unpacked to."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotune.frozen import frozen
from autotune.memory import require_memory
from autotune.native.arrays import Array, zeros
from autotune.storage.values import for_scipy


@frozen
class Entries:
    """In any order, and perhaps with duplicates, which add up. Every coordinate is within the shape."""

    shape: tuple[int, ...]
    coordinates: tuple[Array, ...]
    values: Array

    def to_dense(self, dtype: Any) -> Array:
        dense = zeros(self.shape, dtype, f"A dense array of shape {self.shape}")
        np.add.at(dense, self.coordinates, self.values.astype(dtype, copy=False))
        return dense

    def to_scipy(self) -> Any:
        return sparse.coo_array((for_scipy(self.values), self.coordinates), shape=self.shape)

    def where(self, keep: Array) -> Entries:
        return Entries(self.shape, tuple(column[keep] for column in self.coordinates), self.values[keep])


def sort_order(columns: Sequence[Array], sizes: Sequence[int]) -> Array | None:
    """The stable permutation that sorts by the first column, then the next; None if already sorted."""
    count = len(columns[0])
    require_memory(32 * count, f"Sorting {count:,} entries")
    if _is_sorted(columns):
        return None
    # A radix sort whose digits are as many whole columns as fit in a word beside an index.
    order, stop = None, len(columns)
    while stop:
        fitting = (start for start in range(stop) if _fits_beside_an_index(sizes[start:stop], count))
        start = next(fitting, stop - 1)
        digit = [column if order is None else column[order] for column in columns[start:stop]]
        if len(digit) == len(columns) or not _is_sorted(digit):
            step = _order_by_digit(digit, sizes[start:stop])
            order = step if order is None else order[step]
        stop = start
    return order


def _is_sorted(columns: Sequence[Array]) -> bool:
    rising = columns[-1][1:] >= columns[-1][:-1]
    for column in reversed(columns[:-1]):
        rising &= column[1:] == column[:-1]
        rising |= column[1:] > column[:-1]
    return bool(rising.all())


def _fits_beside_an_index(sizes: Sequence[int], count: int) -> bool:
    return math.prod(sizes) << count.bit_length() < 2**63


def _order_by_digit(columns: Sequence[Array], sizes: Sequence[int]) -> Array:
    count = len(columns[0])
    if not _fits_beside_an_index(sizes, count):
        return np.lexsort(columns[::-1])
    keys = columns[0].astype(np.int64)
    for column, size in zip(columns[1:], sizes[1:]):
        keys *= size
        keys += column
    # Sorting values is several times quicker than sorting indices, so each key carries its index.
    keys <<= count.bit_length()
    keys |= np.arange(count)
    keys.sort()
    keys &= (1 << count.bit_length()) - 1
    return keys


def expand_positions(positions: Array) -> Array:
    """The parent of each child."""
    signed: Array = positions.astype(np.int64)
    return np.repeat(np.arange(len(positions) - 1), signed[1:] - signed[:-1])
