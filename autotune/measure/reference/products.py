"""One step of a contraction: the product of a few fields, summed in chunks and never held whole."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotune.measure.reference.fields import Field
from autotune.measure.reference.joins import joined
from autotune.memory import require_memory
from autotune.native.arrays import Array

_CHUNK_ELEMENTS = 2**18


def summed_product(fields: Sequence[Field], kept: Collection[str]) -> Field:
    """The product, part by part, summed over every loop outside `kept`."""
    tables, arrays = _tables_and_arrays(fields)
    table = joined(tables, {*kept, *(loop for array in arrays for loop in array.dense)})
    if table.rows == 0:
        return nothing(fields, kept)
    if arrays:
        return _with_arrays(table, arrays, kept)
    if table.loops <= set(kept):
        return table
    numbers, groups = table.grouped([loop for loop in table.columns if loop in kept])
    sums = tuple(np.zeros(groups.rows, part.dtype) for part in table.parts)
    for total, part in zip(sums, table.parts):
        np.add.at(total, numbers, part)
    return Field(groups.rows, groups.columns, {}, sums)


def nothing(fields: Sequence[Field], kept: Collection[str]) -> Field:
    """A product of these fields that is absent everywhere."""
    columns = {loop: np.zeros(0, np.int64) for field in fields for loop in field.loops if loop in kept}
    return Field(0, columns, {}, tuple(np.zeros(0, part.dtype) for part in fields[0].parts))


def _tables_and_arrays(fields: Sequence[Field]) -> tuple[list[Field], list[Field]]:
    """Fields with no dense loop, and fields with no column. One that has both becomes one of each."""
    tables, arrays = [], []
    for number, field in enumerate(fields):
        if not field.dense:
            tables.append(field)
        elif not field.columns:
            arrays.append(field)
        else:
            row = f"row {number}"
            ones = tuple(np.ones(field.rows, part.dtype) for part in field.parts)
            tables.append(Field(field.rows, field.columns | {row: np.arange(field.rows)}, {}, ones))
            arrays.append(Field(1, {}, {row: field.rows} | field.dense, tuple(p[None] for p in field.parts)))
    return tables or [Field(1, {}, {}, tuple(np.ones(1, part.dtype) for part in fields[0].parts))], arrays


def _with_arrays(table: Field, arrays: Sequence[Field], kept: Collection[str]) -> Field:
    listed = [loop for loop in table.columns if loop in kept]

    def needed_without(first: Field) -> list[str]:
        later = {loop for array in arrays if array is not first for loop in array.dense}
        return [*listed, *(loop for loop in table.columns if loop in later and loop not in kept)]

    # One array goes into a sparse matrix product, which sums over the loops that nothing else needs.
    first = min(arrays, key=lambda array: (len(needed_without(array)), -array.size))
    others = [array for array in arrays if array is not first]
    group_numbers, groups = table.grouped(needed_without(first))
    lookup_numbers, lookups = table.grouped(first.dense)
    target_numbers, targets = groups.grouped(listed)
    free = [{v: n for v, n in array.dense.items() if v not in table.columns} for array in (first, *others)]
    unlisted = {loop: extent for loops in free for loop, extent in loops.items()}
    block = {loop: extent for loop, extent in unlisted.items() if loop in kept}
    width, *other_widths, block_width = (math.prod(loops.values()) for loops in (*free, block))
    elements = targets.rows * block_width
    require_memory(16 * lookups.rows * width + 48 * elements, f"Checking a result of {elements:,} elements")
    axes = {loop: number for number, loop in enumerate(unlisted, 1)}
    step = max(1, _CHUNK_ELEMENTS // max(width, block_width, *other_widths))

    def total(part: int) -> Array:
        entries = table.parts[part], (group_numbers, lookup_numbers)
        matrix = sparse.csr_array(entries, shape=(groups.rows, lookups.rows))
        rows = np.ascontiguousarray(_gathered(first, part, lookups.columns)[0]).reshape(lookups.rows, width)
        sums = np.zeros((targets.rows, block_width), rows.dtype)
        for start in range(0, groups.rows, step):
            chunk = slice(start, start + step)
            partial = matrix[chunk] @ rows
            operands: list[Any] = [partial.reshape(-1, *free[0].values()), [0, *map(axes.get, free[0])]]
            for array, loops in zip(others, free[1:]):
                values, by_row = _gathered(array, part, {v: c[chunk] for v, c in groups.columns.items()})
                operands += [values, [0] * by_row + [axes[loop] for loop in loops]]
            blocks = np.einsum(*operands, [0, *map(axes.get, block)], optimize=bool(others))
            # The groups are sorted by the kept loops, so each target is one run.
            starts = np.flatnonzero(np.diff(target_numbers[chunk], prepend=-1))
            blocks = blocks.reshape(len(partial), block_width)
            added = blocks if len(starts) == len(blocks) else np.add.reduceat(blocks, starts)
            sums[target_numbers[start] : target_numbers[start] + len(starts)] += added
        return sums.reshape(targets.rows, *block.values())

    return Field(targets.rows, targets.columns, block, tuple(map(total, range(len(table.parts)))))


def _gathered(array: Field, part: int, columns: Mapping[str, Array]) -> tuple[Array, bool]:
    """The array at these rows, and whether it varies by row. If it does, the rows are its first axis."""
    fixed = [loop for loop in array.dense if loop in columns]
    values = array.arranged([*fixed, *(loop for loop in array.dense if loop not in fixed)]).parts[part][0]
    return values[tuple(columns[loop] for loop in fixed)], bool(fixed)
