"""Products of tables, that is of fields with no dense loop."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from autotune.measure.reference.fields import BYTES_PER_ROW, Field, numbered
from autotune.memory import require_memory
from autotune.native.arrays import Array

_SAMPLED_ROWS = 256


def joined(tables: Sequence[Field], kept: Collection[str]) -> Field:
    """The product, part by part, the cheapest pair first. Loops outside `kept` may be summed over."""
    tables = list(tables)
    while len(tables) > 1:
        pairs = list(combinations(range(len(tables)), 2))
        pair = min(pairs, key=lambda p: _matches(tables[p[0]], tables[p[1]])) if pairs[1:] else pairs[0]
        left, right = (tables[number] for number in pair)
        others = [table for number, table in enumerate(tables) if number not in pair]
        needed = {*kept, *(loop for table in others for loop in table.columns)}
        sums = not left.loops | right.loops <= needed
        tables = [*others, _summed_pairs(left, right, needed) if sums else _pairs(left, right)]
    return tables[0]


def _shared_numbers(left: Field, right: Field) -> tuple[Array, Array, int]:
    shared = [np.concatenate([left.columns[v], right.columns[v]]) for v in left.columns if v in right.columns]
    numbers, count = numbered(shared, left.rows + right.rows)
    return numbers[: left.rows], numbers[left.rows :], count


def _matches(left: Field, right: Field) -> int:
    ours, theirs, count = _shared_numbers(left, right)
    return int(np.bincount(theirs, minlength=count)[ours].sum())


def _pairs(left: Field, right: Field) -> Field:
    """A row for each two rows that agree on their shared loops."""
    ours, theirs, count = _shared_numbers(left, right)
    sizes = np.bincount(theirs, minlength=count)
    partners = sizes[ours]
    rows = int(partners.sum())
    require_memory(BYTES_PER_ROW * rows, f"Checking a result of {rows:,} entries")
    places = np.repeat(np.cumsum(sizes)[ours] - np.cumsum(partners), partners) + np.arange(rows)
    left = left.where(np.repeat(np.arange(left.rows), partners))
    right = right.where(np.argsort(theirs, kind="stable")[places])
    return Field(rows, left.columns | right.columns, {}, tuple(map(np.multiply, left.parts, right.parts)))


def _summed_pairs(left: Field, right: Field, kept: Collection[str]) -> Field:
    """Any join is a product of two sparse matrices, once each side's loops are numbered as one."""
    left_inner, right_inner, inner = _shared_numbers(left, right)
    rows, by_row = left.grouped([loop for loop in left.columns if loop in kept])
    columns, by_column = right.grouped([loop for loop in right.columns if loop in kept])

    def matrices(first: Array, second: Array) -> tuple[Any, Any]:
        return (
            sparse.csr_array((first, (rows, left_inner)), shape=(by_row.rows, inner)),
            sparse.csr_array((second, (right_inner, columns)), shape=(inner, by_column.rows)),
        )

    x, y = matrices(np.ones(left.rows, bool), np.ones(right.rows, bool))
    entries = _estimated_entries(x, y)
    require_memory(BYTES_PER_ROW * entries, f"Checking a result of about {entries:,} entries")
    pattern = _sorted_product(x, y)
    parts = tuple(
        _at_pattern(_sorted_product(*matrices(*both)), pattern) for both in zip(left.parts, right.parts)
    )
    found = by_row.where(pattern.row).columns | by_column.where(pattern.col).columns
    return Field(pattern.nnz, found, {}, parts)


def _sorted_product(left: Any, right: Any) -> Any:
    product = left @ right
    product.sort_indices()
    return product.tocoo(copy=False)


def _at_pattern(product: Any, pattern: Any) -> Array:
    """SciPy drops the sums that cancel, which are entries all the same."""
    if product.nnz == pattern.nnz:
        return product.data
    ours, theirs = (
        matrix.row.astype(np.int64) * matrix.shape[1] + matrix.col for matrix in (product, pattern)
    )
    values = np.zeros(pattern.nnz, product.dtype)
    values[np.searchsorted(theirs, ours)] = product.data
    return values


def _estimated_entries(left: Any, right: Any) -> int:
    """From rows drawn in proportion to their products, so that a few heavy rows are not missed."""
    reached = np.concatenate([[0], np.cumsum(np.diff(right.indptr)[left.indices], dtype=np.int64)])
    before = reached[left.indptr]
    if before[-1] < 2**20:
        return int(before[-1])
    drawn = np.searchsorted(before, np.linspace(0, before[-1] - 1, _SAMPLED_ROWS), side="right") - 1
    shares = [(left[[row]] @ right).nnz / (before[row + 1] - before[row]) for row in drawn]
    return int(before[-1] * np.mean(shares))
