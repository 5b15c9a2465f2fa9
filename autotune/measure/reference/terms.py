"""Sums one product over its reduction loops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autotune.measure.reference.factors import DenseFactor
from autotune.measure.reference.tables import Table, joined
from autotune.memory import require_memory
from autotune.storage.packed import Array

_CHUNK_ELEMENTS = 2**18


@dataclass(frozen=True)
class Blocks:
    """For each different value of some output loops, a dense block over others. The rest are broadcast."""

    columns: dict[str, Array]
    loops: tuple[str, ...]
    values: Array
    magnitudes: Array
    longest_sum: int
    """At least the number of products that go into one element."""


def summed_product(
    tables: Sequence[Table], dense: Sequence[DenseFactor], output: Sequence[str], extents: Mapping[str, int]
) -> Blocks:
    dense_loops = {loop for factor in dense for loop in factor.loops}
    table = joined(tables, {*output, *dense_loops})
    listed = {loop for t in tables for loop in t.columns}
    longest_sum = min(math.prod(extents[v] for v in listed - set(output)), math.prod(map(len, tables)))
    longest_sum *= math.prod(extents[loop] for loop in dense_loops - listed - set(output))

    def needed_without(first: DenseFactor) -> list[str]:
        later = {*output, *(loop for factor in dense if factor is not first for loop in factor.loops)}
        return [loop for loop in (*output, *sorted(later - set(output))) if loop in table.columns]

    # One dense factor goes into a sparse matrix product, which sums over the loops that nothing else needs.
    unit = DenseFactor((), np.ones(()), np.ones(()))
    first = min(dense or [unit], key=lambda factor: (len(needed_without(factor)), -factor.values.size))
    groups, group_columns, group_count = table.grouped(needed_without(first))
    lookups, lookup_columns, lookup_count = table.grouped([v for v in first.loops if v in table.columns])
    targets, columns, count = Table(group_columns, *np.empty((2, group_count))).grouped(
        [loop for loop in output if loop in table.columns]
    )
    block_loops = tuple(loop for loop in output if loop in dense_loops and loop not in table.columns)
    others = [factor for factor in dense if factor is not first]
    free = [[loop for loop in factor.loops if loop not in table.columns] for factor in (first, *others)]
    width, *other_widths, block_width = (math.prod(extents[v] for v in vs) for vs in (*free, block_loops))
    require_memory(
        16 * lookup_count * width + 48 * count * block_width,
        f"Checking a result of {count * block_width:,} elements",
    )
    axes = {loop: number for number, loop in enumerate(extents, 1)}
    step = max(1, _CHUNK_ELEMENTS // max(1, width, block_width, *other_widths))

    def total(part: str) -> Array:
        matrix = sparse.csr_array(
            (getattr(table, part), (groups, lookups)), shape=(group_count, lookup_count)
        )
        rows, by_row = _gathered(first, part, lookup_columns)
        rows = np.ascontiguousarray(rows if by_row else rows[None][:lookup_count]).reshape(
            lookup_count, width
        )
        sums = np.zeros((count, block_width))
        for start in range(0, group_count, step):
            chunk = slice(start, start + step)
            partial = matrix[chunk] @ rows
            operands: list[Any] = [partial.reshape(len(partial), *(extents[v] for v in free[0]))]
            operands.append([0, *map(axes.get, free[0])])
            for factor, loops in zip(others, free[1:]):
                array, by_row = _gathered(factor, part, {v: c[chunk] for v, c in group_columns.items()})
                operands += [array, [0] * by_row + [axes[loop] for loop in loops]]
            blocks = np.einsum(*operands, [0, *map(axes.get, block_loops)], optimize=len(others) > 0)
            # The groups are sorted by the output's loops, so each target is one run.
            starts = np.flatnonzero(np.diff(targets[chunk], prepend=-1))
            blocks = blocks.reshape(len(partial), block_width)
            added = blocks if len(starts) == len(blocks) else np.add.reduceat(blocks, starts)
            sums[targets[start] : targets[start] + len(starts)] += added
        return sums.reshape(count, *(extents[loop] for loop in block_loops))

    return Blocks(columns, block_loops, total("values"), total("magnitudes"), longest_sum)


def _gathered(factor: DenseFactor, part: str, columns: Mapping[str, Array]) -> tuple[Array, bool]:
    """The factor at these rows, and whether it varies by row. If it does, the rows are its first axis."""
    fixed = [axis for axis, loop in enumerate(factor.loops) if loop in columns]
    array = np.moveaxis(getattr(factor, part), fixed, range(len(fixed)))
    return (array[tuple(columns[factor.loops[axis]] for axis in fixed)], True) if fixed else (array, False)
