"""Cheap statistics of a sparse operand. They come from a seeded sample, unless it must be sorted first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from autotune.frozen import frozen, replace
from autotune.language.formats import includes
from autotune.levels.layout import least_fill
from autotune.levels.packing import starts_of_runs
from autotune.native.arrays import Array
from autotune.storage.checking import checked
from autotune.storage.entries import sort_order
from autotune.storage.foreign import adopted, is_sparse
from autotune.storage.unpack import to_entries

_SAMPLE = 4096
_STRETCHES = 3
STRETCH = 2048
SHORT_STRETCH = 128
_LONGEST_STRETCH = 2**14
BLOCK_SIZES = (2, 3, 4, 6)
_LARGEST_SUBSET = 3
SLICE_HEIGHTS = (8, 4)
# Each further row would double the loops of the format `columns`.
SHARING_ROWS = 4
# A sample cannot tell more than this share of the rows from all of them, and most matrices have no empty row.
_NEARLY_ALL = 0.85
_PAIRS_BY_CHANCE = 20


@frozen
class Statistics:
    """The defaults describe entries that lie at random."""

    shape: tuple[int, ...]
    entries: float
    distinct: dict[str, float] = field(default_factory=dict)
    """For dimensions such as "0" or "0,2": how many different coordinates the entries have in them."""
    skew: tuple[float, ...] = ()
    """For each dimension, the mean square of the entries per coordinate, over the square of the mean."""
    irregularity: float = 0.7
    """The share of rows whose length differs from that of the row before."""
    novelty: tuple[float, float] = (1.0, 1.0)
    """The share of entries whose column is new within a short and within a long stretch of entries."""
    line_novelty: tuple[float, float] = (1.0, 1.0)
    """The same for groups of eight columns, which share a cache line in a vector."""
    block_fill: dict[str, float] = field(default_factory=dict)
    """For a matrix, by block size: the share of its nonempty square blocks that entries fill."""
    aligned_slots: dict[str, float] = field(default_factory=dict)
    """For a matrix in slices, by `diagonals_key`: the slots of aligned steps, for each entry."""
    listed_slots: dict[str, float] = field(default_factory=dict)
    """Likewise, those of the steps that list the other entries."""
    shared_columns: tuple[float, float] = (1.0, SHARING_ROWS)
    """For a matrix in slices of `SHARING_ROWS`: their columns for each entry, and the sets in each slice."""
    bandwidths: tuple[float, float] = (1.0, 1.0)
    """For a square matrix, how far its entries reach below its diagonal and above it, over its side."""
    symmetry_of_lengths: float = 1.0
    """For a square matrix, the cosine between its rows' and its columns' lengths. A triangle's is low."""
    sides: tuple[float, float] = (0.45, 0.45)
    """For a matrix, the shares of its entries that lie below its diagonal, and above it."""
    sweeps: dict[str, dict[str, float]] = field(default_factory=dict)
    """For a square matrix in a recurrence: see `sweep_statistics`."""

    @property
    def likeness(self) -> list[int]:
        """Equal for matrices that are alike in what decides how they are best stored."""
        shares = [self.irregularity, self.line_novelty[0], *self.sides, *self.aligned_slots.values()]
        shares.append(self.shared_columns[0])
        shares += [facts.get(name, 0) for facts in self.sweeps.values() for name in ("chained", "slots 4")]
        sizes = [
            self.entries / max(1, *self.shape),
            *self.skew,
            *(f.get("width", 1) for f in self.sweeps.values()),
        ]
        is_narrow = max(self.shape) <= 2**16
        return [
            is_narrow,
            *(round(4 * share) for share in shares),
            *(round(2 * math.log2(1 + n)) for n in sizes),
        ]

    def of_part(self, part: str, rows: int) -> Statistics:
        """Of the entries whose other dimension compares so with the dimension `rows`."""
        before, after = self.sides[::-1] if rows else self.sides
        shares = {"<": before, "==": max(0.0, 1 - before - after), ">": after}
        share = sum(own for name, own in shares.items() if includes(part, name))
        return replace(self, entries=max(1.0, self.entries * share))

    def prefixes(self, dimensions: Sequence[int]) -> float:
        """How many different coordinates the entries have in these dimensions."""
        if len(dimensions) == len(self.shape):
            return self.entries
        space = max(1, math.prod(self.shape[d] for d in dimensions))
        count = self.distinct.get(key_of(dimensions)) or -space * math.expm1(-self.entries / space)
        return min(space, self.entries) if self.entries > _SAMPLE and count > _NEARLY_ALL * space else count

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> Statistics:
        restored: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()}
        return Statistics(**restored)


def key_of(dimensions: Sequence[int]) -> str:
    return ",".join(map(str, sorted(dimensions)))


def diagonals_key(height: int) -> str:
    """Stored statistics have the slope of a step before the height."""
    return f"1,{height}"


def statistics_of(operand: Any) -> Statistics:
    operand = adopted(operand)
    if not (is_sparse(operand) and operand.format in ("csr", "csc", "coo") and _looks_whole(operand)):
        operand = to_entries(checked(operand)).to_scipy()
    shape, count = tuple(map(int, operand.shape)), len(operand.data)
    if count == 0:
        return Statistics(shape, 0)
    positions = np.arange(count) if count <= _SAMPLE else (_fractions() * count).astype(np.int64)
    positions = positions[starts_of_runs([positions], len(positions))]
    drawn = _coordinates(operand, positions)
    if operand.format == "coo" and sort_order(drawn, shape) is not None:
        # Stretches of a shuffled list say nothing of the order in which a kernel meets the entries.
        operand = _by_rows(operand)
        drawn = _coordinates(operand, positions)
    subsets = [
        s
        for size in range(1, min(len(shape), _LARGEST_SUBSET + 1))
        for s in combinations(range(len(shape)), size)
    ]
    repeats = {subset: _repeats([drawn[d] for d in subset]) for subset in subsets}
    estimates = {subset: _unseen_included(seen, count) for subset, seen in repeats.items()}
    is_square = len(shape) == 2 and shape[0] == shape[1]
    if operand.format != "coo":
        # The estimate is low where lengths vary. The rows can be counted, and a square's columns err alike.
        rows = (int(operand.format == "csc"),)
        correction = np.count_nonzero(operand.indptr[1:] != operand.indptr[:-1]) / estimates[rows]
        estimates |= {subset: estimates[subset] * correction for subset in (subsets if is_square else [rows])}
    distinct = {
        key_of(subset): _rounded(min(estimate, count, math.prod(shape[d] for d in subset)))
        for subset, estimate in estimates.items()
    }
    skew = tuple(
        _rounded(_skew(repeats[(d,)], count, shape[d])) for d in range(len(shape)) if (d,) in repeats
    )

    length, places = min(count, STRETCH), _stretches(count)
    stretches = _coordinates(operand, places)
    *outer, inner = stretches[::-1] if operand.format == "csc" else stretches
    lengths = np.diff(np.flatnonzero(starts_of_runs(outer, len(inner))))
    irregularity = np.mean(lengths[1:] != lengths[:-1]) if len(lengths) > 1 else 1.0
    fill = {str(size): _rounded(_block_fill(stretches, size)) for size in BLOCK_SIZES if len(shape) == 2}
    novelty, line_novelty = _novelty(inner, length), _novelty(inner >> 3, length)
    # The stretches of a small matrix overlap.
    once = np.maximum.accumulate(np.append(-1, places[:-1])) < places
    cosine = _rounded(_cosine(drawn[0], drawn[1], count)) if is_square else 1.0
    found = Statistics(shape, count, distinct, skew, _rounded(irregularity), novelty, line_novelty, fill)
    if len(shape) != 2:
        return found
    aligned, listed = _slots(outer[0][once], inner[once])
    below, above = (np.maximum(0, drawn[side] - drawn[1 - side]) for side in (0, 1))
    return replace(
        found,
        aligned_slots=aligned,
        listed_slots=listed,
        shared_columns=_shared_columns(*_whole_slices(operand, count)),
        bandwidths=(_rounded(below.max() / shape[0]), _rounded(above.max() / shape[1])),
        symmetry_of_lengths=cosine,
        sides=(_rounded(np.mean(below > 0)), _rounded(np.mean(above > 0))),
    )


def index_statistics(values: Array, extent: int) -> Statistics:
    """Of an index array, as a matrix with one entry in each row."""
    count = len(values)
    if count == 0:
        return Statistics((0, extent), 0)
    drawn = values if count <= _SAMPLE else values[np.unique((_fractions() * count).astype(np.int64))]
    repeats, stretches = _repeats([drawn]), values[_stretches(count)]
    return Statistics(
        (count, extent),
        count,
        {"0": count, "1": _rounded(min(_unseen_included(repeats, count), count, extent))},
        (1.0, _rounded(_skew(repeats, count, extent))),
        novelty=_novelty(stretches, min(count, STRETCH)),
        line_novelty=_novelty(stretches >> 3, min(count, STRETCH)),
    )


def _stretches(count: int, length: int = STRETCH) -> Array:
    """The places of a few runs of entries, spread over so many."""
    length = min(count, length)
    firsts = np.linspace(0, count - length, 2 * _STRETCHES + 1, dtype=np.int64)[1::2]
    return (firsts[:, None] + np.arange(length)).ravel()


def _looks_whole(operand: Any) -> bool:
    """Enough to sample safely. A full check would read every index."""
    columns = operand.coords if operand.format == "coo" else [operand.indices]
    return all(np.ndim(column) == 1 and len(column) == len(operand.data) for column in columns) and (
        operand.format == "coo" or operand.ndim == 2
    )


def _by_rows(operand: Any) -> Any:
    entries = to_entries(checked(operand))
    order = sort_order(entries.coordinates, entries.shape)
    return (entries if order is None else entries.where(order)).to_scipy()


@cache
def _fractions() -> Array:
    return np.sort(np.random.default_rng(0).random(_SAMPLE))


def _coordinates(operand: Any, positions: Array) -> list[Array]:
    if operand.format == "coo":
        return [column[positions].astype(np.int64) for column in operand.coords]
    outer = np.searchsorted(operand.indptr, positions.astype(operand.indptr.dtype), side="right") - 1
    inner = operand.indices[positions].astype(np.int64)
    return [outer, inner] if operand.format == "csr" else [inner, outer]


def _hashed(columns: Sequence[Array]) -> Array:
    keys = columns[0]
    for column in columns[1:]:
        keys = keys * 0x9E3779B97F4A7C1 + column
    return keys


def _repeats(columns: Sequence[Array]) -> Array:
    return np.unique(_hashed(columns), return_counts=True)[1]


def _unseen_included(repeats: Array, count: int) -> float:
    """Chao's estimate of how many kinds there are, for a sample drawn without replacement."""
    share = repeats.sum() / count
    once, twice = np.count_nonzero(repeats == 1), np.count_nonzero(repeats == 2)
    if share >= 1 or once == 0:
        return len(repeats)
    return len(repeats) + once**2 / (2 * twice + once * share / (1 - share))


def _skew(repeats: Array, count: int, extent: int) -> float:
    drawn = int(repeats.sum())
    same_coordinate = (repeats * (repeats - 1)).sum() / max(1, drawn * (drawn - 1))
    return max(1.0, extent * (same_coordinate * (count - 1) + 1) / count)


def _cosine(rows: Array, columns: Array, count: int) -> float:
    def meetings(first: Array, second: Array) -> float:
        """How many entries have as their `second` coordinate the `first` of a given entry."""
        ordered, alone = np.sort(second), np.count_nonzero(first == second)
        pairs = (np.searchsorted(ordered, first, "right") - np.searchsorted(ordered, first)).sum() - alone
        # A sample of a large matrix has few such pairs, which must not decide by chance.
        pairs += _PAIRS_BY_CHANCE * (len(first) < count)
        return (pairs * (count - 1) / max(1, len(first) - 1) + alone) / len(first)

    return min(1.0, meetings(rows, columns) / math.sqrt(meetings(rows, rows) * meetings(columns, columns)))


def _novelty(coordinates: Array, length: int) -> tuple[float, float]:
    def share(stretch: int) -> float:
        rows = np.sort(coordinates[: len(coordinates) // stretch * stretch].reshape(-1, stretch))
        return _rounded((np.count_nonzero(rows[:, 1:] != rows[:, :-1]) + len(rows)) / rows.size)

    return share(min(length, SHORT_STRETCH)), share(length)


def _block_fill(columns: Sequence[Array], size: int) -> float:
    blocks = np.sort(_hashed([column // size for column in columns]).reshape(_STRETCHES, -1))
    return blocks.size / (size**2 * (np.count_nonzero(blocks[:, 1:] != blocks[:, :-1]) + _STRETCHES))


def _slots(rows: Array, columns: Array) -> tuple[dict[str, float], dict[str, float]]:
    """Of aligned and of listed steps, padding included. The entries come row by row."""
    aligned, listed = {}, {}
    for height in SLICE_HEIGHTS:
        slices = np.cumsum(starts_of_runs([rows // height], len(rows))) - 1
        lanes = rows % height
        _, line, fill = np.unique(_hashed([slices, columns - lanes]), return_inverse=True, return_counts=True)
        left = (slices * height + lanes)[fill[line] < least_fill(height)]
        lengths = np.bincount(left, minlength=(slices[-1] + 1) * height).reshape(-1, height)
        key, slots = diagonals_key(height), height / len(rows)
        aligned[key] = _rounded(slots * np.count_nonzero(fill >= least_fill(height)))
        listed[key] = _rounded(slots * lengths.max(axis=1).sum())
    return aligned, listed


def _whole_slices(matrix: Any, count: int) -> list[Array]:
    """The rows and columns of a sample's entries. A slice that was cut short would seem to share less."""
    by_columns = matrix.format == "csc"
    length = min(_LONGEST_STRETCH, max(STRETCH, 3 * SHARING_ROWS * count // matrix.shape[by_columns]))
    places, firsts = np.unique(_stretches(count, length), return_index=True)
    rows, columns = _coordinates(matrix, places)[:: -1 if by_columns else 1]
    ends = np.isin(firsts % length, (0, length - 1)) & (count > length)
    is_whole = ~np.isin(rows // SHARING_ROWS, rows[ends] // SHARING_ROWS)
    return [rows[is_whole], columns[is_whole]] if is_whole.any() else [rows, columns]


def _shared_columns(rows: Array, columns: Array) -> tuple[float, float]:
    slices, lanes = np.divmod(rows, SHARING_ROWS)
    _, firsts, step = np.unique(_hashed([slices, columns]), return_index=True, return_inverse=True)
    members = np.zeros(len(firsts), np.int64)
    np.bitwise_or.at(members, step, 1 << lanes)
    sets = len(np.unique(slices[firsts] << SHARING_ROWS | members))
    return _rounded(len(firsts) / len(rows)), _rounded(sets / len(np.unique(slices)))


def _rounded(value: Any) -> float:
    return float(f"{value:.4g}")
