"""Fields, the reference's one data structure: a list of rows of coordinates, each with a dense block."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from autotune.frozen import replace
from autotune.memory import require_memory
from autotune.native.arrays import Array

BYTES_PER_ROW = 96
"""With the copies that numbering and checking a row make."""


@dataclass(frozen=True, eq=False)
class Field:
    """A function of some loops. It is absent outside its rows, and constant along any loop that it lacks.

    A sparse matrix has two columns and no dense loop; a dense one has a single row and no column.
    """

    rows: int
    columns: dict[str, Array]
    """The listed loops, with each row's coordinate. No two rows are equal."""
    dense: dict[str, int]
    """The loops of the blocks, with their extents."""
    parts: tuple[Array, ...] = ()
    """Arrays of the field's shape. A field with none is a pattern."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows, *self.dense.values()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def loops(self) -> frozenset[str]:
        return frozenset([*self.columns, *self.dense])

    @property
    def pattern(self) -> Field:
        return Field(self.rows, self.columns, {})

    def coordinates(self, loop: str) -> Array:
        """The loop's value at each point, as an array that broadcasts to the field's shape."""
        if loop in self.columns:
            return self.columns[loop].reshape(-1, *[1] * len(self.dense))
        return np.arange(self.dense[loop]).reshape(1, *(n if v == loop else 1 for v, n in self.dense.items()))

    def renamed(self, names: Mapping[str, str]) -> Self:
        columns = {names.get(loop, loop): column for loop, column in self.columns.items()}
        return replace(self, columns=columns, dense={names.get(v, v): n for v, n in self.dense.items()})

    def where(self, chosen: Array) -> Self:
        """The rows that a mask or a list of row numbers picks."""
        chosen = np.flatnonzero(chosen) if chosen.dtype == bool else chosen
        shape = len(chosen), *self.dense.values()
        parts = tuple(np.broadcast_to(_taken(part, (chosen,), len(shape)), shape) for part in self.parts)
        columns = {loop: column[chosen] for loop, column in self.columns.items()}
        return replace(self, rows=len(chosen), columns=columns, parts=parts)

    def keeping(self, points: Array) -> Self:
        """The points where a mask, which broadcasts to the field's shape, is true."""
        if points.all():
            return self
        varying = [loop for loop, n in zip(self.dense, points.shape[1:]) if n > 1]
        chosen = np.broadcast_to(points, (self.rows, *points.shape[1:]))
        return self.listing(varying).where(chosen.ravel())

    def spanning(self, loops: Iterable[str], extents: Mapping[str, int]) -> Self:
        """The same function, with a dense axis for each of `loops` that it lacks."""
        added = {loop: extents[loop] for loop in sorted(loops) if loop not in self.loops}
        axes: Any = ..., *[None] * len(added)
        parts = tuple(np.broadcast_to(part[axes], (*self.shape, *added.values())) for part in self.parts)
        return replace(self, dense=self.dense | added, parts=parts)

    def listing(self, loops: Collection[str]) -> Self:
        """The same function, with a column for each of `loops` that is dense."""
        if not (moved := [loop for loop in self.dense if loop in loops]):
            return self
        rest = {loop: n for loop, n in self.dense.items() if loop not in loops}
        grid = Field(self.rows, self.columns, {loop: self.dense[loop] for loop in moved})
        require_memory(BYTES_PER_ROW * grid.size, f"Checking a result of {grid.size:,} entries")
        columns = {
            v: np.broadcast_to(grid.coordinates(v), grid.shape).ravel() for v in (*self.columns, *moved)
        }
        parts = (part.reshape(grid.size, *rest.values()) for part in self.arranged([*moved, *rest]).parts)
        return replace(self, rows=grid.size, columns=columns, dense=rest, parts=tuple(parts))

    def arranged(self, order: Sequence[str]) -> Self:
        """The same function, with the dense axes in this order."""
        axes = [0, *(1 + list(self.dense).index(loop) for loop in order)]
        parts = tuple(part.transpose(axes) for part in self.parts)
        return replace(self, dense={loop: self.dense[loop] for loop in order}, parts=parts)

    def within(self, loop: str, window: range) -> Self:
        """The points where the loop is in the window, counted from the window's start."""
        if loop in self.columns:
            inside = self.where((self.columns[loop] >= window.start) & (self.columns[loop] < window.stop))
            return inside.shifted(loop, -window.start)
        if loop not in self.dense:
            return self
        cut = (
            slice(None),
            *(slice(window.start, window.stop) if v == loop else slice(None) for v in self.dense),
        )
        return replace(self, dense=self.dense | {loop: len(window)}, parts=tuple(p[cut] for p in self.parts))

    def shifted(self, loop: str, offset: int) -> Self:
        return replace(self, columns=self.columns | {loop: self.columns[loop] + offset})

    def grouped(self, loops: Collection[str]) -> tuple[Array, Field]:
        """Each row's group, and the groups as a pattern, sorted by those of `loops` that are listed."""
        listed = [loop for loop in loops if loop in self.columns]
        numbers, count = numbered([self.columns[loop] for loop in listed], self.rows)
        member = np.zeros(count, np.int64)
        member[numbers] = np.arange(self.rows)
        return numbers, Field(count, {loop: self.columns[loop][member] for loop in listed}, {})

    def at(self, domain: Field) -> tuple[list[Array], Array]:
        """The parts at the points of `domain`, zero where absent, and where they are present.

        All of them broadcast to the domain's shape. The domain must have every loop of this field.
        """
        single = (1,) * len(domain.shape)
        if self.size == 0:
            return [np.zeros(single, part.dtype) for part in self.parts], np.zeros(single, bool)
        if _same_rows(self, domain) and list(self.dense) == list(domain.dense):
            return [_taken(part, (), len(single)) for part in self.parts], np.ones(single, bool)
        rows = self._rows_at(domain)
        index = rows, *map(domain.coordinates, self.dense)
        parts, present = [_taken(part, index, len(single)) for part in self.parts], rows >= 0
        if present.all():
            return parts, np.ones(single, bool)
        return [np.where(present, part, 0) if part.any() else part for part in parts], present

    def _rows_at(self, domain: Field) -> Array:
        """The row of each point, or -1."""
        if not self.columns:
            return np.zeros((1,) * len(domain.shape), np.int64)
        if _same_rows(self, domain):
            return np.arange(self.rows).reshape(-1, *[1] * len(domain.dense))
        wanted = np.broadcast_arrays(*map(domain.coordinates, self.columns))
        both = [np.concatenate([ours, theirs.ravel()]) for ours, theirs in zip(self.columns.values(), wanted)]
        numbers, count = numbered(both, len(both[0]))
        rows = np.full(count, -1)
        rows[numbers[: self.rows]] = np.arange(self.rows)
        return rows[numbers[self.rows :]].reshape(wanted[0].shape)


EVERYWHERE = Field(1, {}, {})


def concatenated(fields: Sequence[Field]) -> Field:
    """The rows of fields that have the same loops, one after another. Equal rows are not merged."""
    listed = {loop for field in fields for loop in field.columns}
    first = fields[0].listing(listed)
    alike = [first, *(field.listing(listed).arranged(list(first.dense)) for field in fields[1:])]
    columns = {loop: np.concatenate([field.columns[loop] for field in alike]) for loop in first.columns}
    parts = tuple(map(np.concatenate, zip(*(field.parts for field in alike))))
    return Field(sum(field.rows for field in alike), columns, first.dense, parts)


def united(patterns: Sequence[Field], extents: Mapping[str, int]) -> Field:
    """A pattern that holds all the points of these, and perhaps a few times as many."""
    filled = [pattern for pattern in patterns if pattern.rows] or [patterns[0]]
    if all(_same_rows(pattern, filled[0]) for pattern in filled):
        return filled[0]
    listed = list(dict.fromkeys(loop for pattern in filled for loop in pattern.columns))
    shared = [loop for loop in listed if all(loop in pattern.columns for pattern in filled)]
    spread = [pattern.spanning(listed, extents) for pattern in filled]
    coarse = concatenated([Field(p.rows, {v: p.columns[v] for v in shared}, {}) for p in filled])
    coarse = coarse.grouped(shared)[1]
    if coarse.spanning(listed, extents).size <= 4 * sum(pattern.size for pattern in spread):
        return coarse
    return concatenated([pattern.listing(listed) for pattern in spread]).grouped(listed)[1]


def numbered(columns: Sequence[Array], length: int) -> tuple[Array, int]:
    """Numbers the different rows from 0, in rising order. Gives each row's number, and how many there are."""
    keys, space = np.zeros(length, np.int64), 1
    for column in columns:
        extent = int(column.max(initial=0)) + 1
        if space * extent >= 2**62:
            (keys, space), (column, extent) = _compacted(keys, space), _compacted(column, extent)
        keys, space = keys * extent + column, space * extent
    return _compacted(keys, space)


def _compacted(keys: Array, space: int) -> tuple[Array, int]:
    if space <= 4 * len(keys):
        used = np.zeros(space, bool)
        used[keys] = True
        return (np.cumsum(used) - 1)[keys], int(used.sum())
    # Keys mostly come in long sorted runs, which a stable sort merges in linear time.
    order = np.argsort(keys, kind="stable")
    ranks = np.cumsum(np.diff(keys[order], prepend=-1) != 0) - 1
    numbers = np.empty_like(ranks)
    numbers[order] = ranks
    return numbers, int(ranks.max(initial=-1)) + 1


def _same_rows(left: Field, right: Field) -> bool:
    return (
        left.rows == right.rows
        and left.columns.keys() == right.columns.keys()
        and all(c is right.columns[v] or np.array_equal(c, right.columns[v]) for v, c in left.columns.items())
    )


def _taken(part: Array, index: tuple[Array, ...], rank: int) -> Array:
    """`part[index]`. A part that is one number broadcast, as most errors are, stays one number."""
    if part.size and not any(part.strides):
        return np.full((1,) * rank, part.flat[0])
    return part[index]
