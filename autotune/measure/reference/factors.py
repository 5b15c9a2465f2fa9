"""One access, seen by its loops: a table if it is sparse, and a strided array if it is dense."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autotune.language.expression import Access
from autotune.language.views import Pad, Slice, View
from autotune.measure.reference.tables import BYTES_PER_ROW, Table
from autotune.memory import require_memory
from autotune.storage.packed import Array


@dataclass(frozen=True)
class DenseFactor:
    loops: tuple[str, ...]
    values: Array
    magnitudes: Array


def dense_factor(
    access: Access, operand: Any, views: Sequence[View], extents: Mapping[str, int]
) -> DenseFactor:
    require_memory(32 * math.prod(np.shape(operand)), f"Checking the result against {access.tensor}")
    array = np.asarray(operand.toarray() if sparse.issparse(operand) else operand, np.float64)
    for view in views:
        if isinstance(view, Slice):
            array = array[tuple(slice(o, o + n * stride, stride) for o, n, stride in view.windows)]
        else:
            array = np.pad(array, view.margins) if isinstance(view, Pad) else array.reshape(view.target)

    def by_loops(whole: Array) -> Array:
        first: Any = *(slice(subscript.constant, None) for subscript in access.subscripts), ...
        corner = whole[first]
        steps = [
            sum(
                dict(subscript.terms).get(loop, 0) * n
                for subscript, n in zip(access.subscripts, whole.strides)
            )
            for loop in access.loops
        ]
        return np.lib.stride_tricks.as_strided(corner, [extents[loop] for loop in access.loops], steps)

    return DenseFactor(access.loops, by_loops(array), by_loops(np.asarray(np.abs(array))))


def sparse_factor(access: Access, operand: Any, views: Sequence[View], extents: Mapping[str, int]) -> Table:
    entries = sparse.coo_array(operand if sparse.issparse(operand) else np.asarray(operand, np.float64))
    require_memory(BYTES_PER_ROW * entries.nnz, f"Checking the result against {access.tensor}")
    coordinates, values = (
        [column.astype(np.int64) for column in entries.coords],
        entries.data.astype(np.float64),
    )
    for view in views:
        coordinates, values = _through(view, coordinates, values)
    # Until it is solved for a loop, each dimension's coordinate is a column under its number.
    table = Table({str(d): column for d, column in enumerate(coordinates)}, values, np.abs(values))
    for dimension, subscript in sorted(enumerate(access.subscripts), key=lambda pair: len(pair[1].terms)):
        factors = {str(loop): factor for loop, factor in subscript.terms}
        table = _solved(table, str(dimension), factors, subscript.constant, extents)
    return table


def _through(view: View, coordinates: list[Array], values: Array) -> tuple[list[Array], Array]:
    if isinstance(view, Pad):
        return [column + before for column, (before, _) in zip(coordinates, view.margins)], values
    if not isinstance(view, Slice):
        return list(np.unravel_index(np.ravel_multi_index(coordinates, view.source), view.target)), values
    divided = [
        np.divmod(column - offset, stride) for column, (offset, _, stride) in zip(coordinates, view.windows)
    ]
    inside = np.all(
        [(r == 0) & (q >= 0) & (q < n) for (q, r), (_, n, _) in zip(divided, view.windows)], axis=0
    )
    return [quotient[inside] for quotient, _ in divided], values[inside]


def _solved(
    table: Table, dimension: str, factors: Mapping[str, int], constant: int, extents: Mapping[str, int]
) -> Table:
    """Tries every value of the subscript's new loops but the longest, and solves for that one."""
    unknown = sorted((loop for loop in factors if loop not in table.columns), key=extents.__getitem__)
    for loop in unknown[:-1]:
        rows = len(table) * extents[loop]
        require_memory(BYTES_PER_ROW * rows, f"Checking a result of {rows:,} terms")
        tried = np.tile(np.arange(extents[loop]), len(table))
        table = table.rows(np.repeat(np.arange(len(table)), extents[loop]))
        table.columns[loop] = tried
    rest = table.columns.pop(dimension) - constant
    for loop in factors.keys() & table.columns.keys():
        rest -= factors[loop] * table.columns[loop]
    if not unknown:
        return table.rows(rest == 0)
    last = unknown[-1]
    if list(factors.values()) == [1] and constant == 0 and rest.max(initial=0) < extents[last]:
        table.columns[last] = rest
        return table
    table.columns[last], remainder = np.divmod(rest, factors[last])
    return table.rows((remainder == 0) & (table.columns[last] >= 0) & (table.columns[last] < extents[last]))
