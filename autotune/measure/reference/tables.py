"""Sparse factors as tables with a column for each loop, and their products as joins."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from autotune.memory import require_memory
from autotune.storage.packed import Array

BYTES_PER_ROW = 96
"""Of a table, with the copies that numbering and checking it make."""
_SAMPLED_ROWS = 256


@dataclass(frozen=True)
class Table:
    """Beside each value is its magnitude: the same sum, of the terms' absolute values."""

    columns: dict[str, Array]
    values: Array
    magnitudes: Array

    def __len__(self) -> int:
        return len(self.values)

    def rows(self, chosen: Array) -> Table:
        columns = {loop: column[chosen] for loop, column in self.columns.items()}
        return Table(columns, self.values[chosen], self.magnitudes[chosen])

    def grouped(self, loops: Sequence[str]) -> tuple[Array, dict[str, Array], int]:
        """Each row's group, each group's columns, and how many groups there are."""
        numbers, count = numbered([self.columns[loop] for loop in loops], len(self))
        member = np.zeros(count, np.int64)
        member[numbers] = np.arange(len(self))
        return numbers, {loop: self.columns[loop][member] for loop in loops}, count


def numbered(columns: Sequence[Array], length: int) -> tuple[Array, int]:
    """Numbers the different rows from 0, in rising order."""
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


def joined(tables: Sequence[Table], kept: Collection[str]) -> Table:
    """The product of the tables, the cheapest pair first. Loops outside `kept` may be summed over."""
    tables = list(tables) or [Table({}, np.ones(1), np.ones(1))]
    while len(tables) > 1:
        pairs = list(combinations(range(len(tables)), 2))
        pair = min(pairs, key=lambda p: _matches(tables[p[0]], tables[p[1]])) if pairs[1:] else pairs[0]
        others = [table for number, table in enumerate(tables) if number not in pair]
        needed = {*kept, *(loop for table in others for loop in table.columns)}
        tables = [*others, _product(tables[pair[0]], tables[pair[1]], needed)]
    return tables[0]


def _shared_numbers(left: Table, right: Table) -> tuple[Array, Array, int]:
    shared = [np.concatenate([left.columns[v], right.columns[v]]) for v in left.columns if v in right.columns]
    numbers, count = numbered(shared, len(left) + len(right))
    return numbers[: len(left)], numbers[len(left) :], count


def _matches(left: Table, right: Table) -> int:
    ours, theirs, count = _shared_numbers(left, right)
    return int(np.bincount(theirs, minlength=count)[ours].sum())


def _product(left: Table, right: Table, kept: Collection[str]) -> Table:
    """Any join is a product of two sparse matrices, once each side's loops are numbered as one."""
    left_inner, right_inner, inner = _shared_numbers(left, right)
    rows, row_columns, height = left.grouped([loop for loop in left.columns if loop in kept])
    columns, column_columns, width = right.grouped([loop for loop in right.columns if loop in kept])

    def matrices(first: Array, second: Array) -> tuple[Any, Any]:
        return (
            sparse.csr_array((first, (rows, left_inner)), shape=(height, inner)),
            sparse.csr_array((second, (right_inner, columns)), shape=(inner, width)),
        )

    x, y = matrices(left.magnitudes, right.magnitudes)
    entries = _estimated_entries(x, y)
    require_memory(BYTES_PER_ROW * entries, f"Checking a result of about {entries:,} entries")
    magnitudes = x @ y
    x, y = matrices(left.values, right.values)
    # SciPy drops sums that cancel, so the two products are lined up as the parts of one complex matrix.
    both = magnitudes + 1j * (x @ y)
    both.sort_indices()
    both = both.tocoo()
    found = {loop: column[both.row] for loop, column in row_columns.items()}
    found |= {loop: column[both.col] for loop, column in column_columns.items()}
    return Table(found, both.data.imag, both.data.real)


def _estimated_entries(left: Any, right: Any) -> int:
    """From rows drawn in proportion to their products, so that a few heavy rows are not missed."""
    reached = np.concatenate([[0], np.cumsum(np.diff(right.indptr)[left.indices], dtype=np.int64)])
    before = reached[left.indptr]
    if before[-1] < 2**20:
        return int(before[-1])
    drawn = np.searchsorted(before, np.linspace(0, before[-1] - 1, _SAMPLED_ROWS), side="right") - 1
    shares = [(left[[row]] @ right).nnz / (before[row + 1] - before[row]) for row in drawn]
    return int(before[-1] * np.mean(shares))
