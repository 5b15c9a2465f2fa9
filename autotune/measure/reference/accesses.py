"""Tensors as values over their dimensions, and one access to a tensor as a value over its loops."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.frozen import replace
from autotune.language.expression import Access
from autotune.language.index import Index, Lookup
from autotune.language.views import Pad, Slice, View
from autotune.measure.reference.contraction import contracted
from autotune.measure.reference.fields import BYTES_PER_ROW, Field
from autotune.measure.reference.values import Numbers, Precision, ValueField, magnitude
from autotune.memory import require_memory
from autotune.native.arrays import Array


def dimension(number: int) -> str:
    """The name of a tensor's dimension in its field, which no loop can have."""
    return f"dimension {number}"


def dense_tensor(
    name: str, operand: Any, views: Sequence[View], memory: Precision, computing: Precision
) -> ValueField:
    require_memory(32 * math.prod(np.shape(operand)), f"Checking the result against {name}")
    array = memory.cast(operand.toarray() if sparse.issparse(operand) else operand)
    for view in views:
        if isinstance(view, Slice):
            array = array[tuple(slice(o, o + n * stride, stride) for o, n, stride in view.windows)]
        else:
            array = np.pad(array, view.margins) if isinstance(view, Pad) else array.reshape(view.target)
    domain = Field(1, {}, {dimension(number): extent for number, extent in enumerate(array.shape)})
    return ValueField.over(domain, computing.given(array[None]))


def sparse_tensor(
    name: str, operand: Any, views: Sequence[View], memory: Precision, computing: Precision
) -> ValueField:
    if sparse.issparse(operand):
        entries = operand.tocoo()
        coordinates, values = entries.coords, entries.data
    else:
        coordinates = np.nonzero(operand)
        values = np.asarray(operand)[coordinates]
    require_memory(BYTES_PER_ROW * len(values), f"Checking the result against {name}")
    columns = [column.astype(np.int64) for column in coordinates]
    for view in views:
        columns, values = _through(view, columns, values)
    table = Field(len(values), {dimension(number): column for number, column in enumerate(columns)}, {})
    values = memory.cast(values)
    if getattr(operand, "has_canonical_format", True):
        return ValueField.over(table, computing.given(values))
    return _without_repeats(table, values, memory, computing)


def _without_repeats(table: Field, values: Array, memory: Precision, computing: Precision) -> ValueField:
    numbers, entries = table.grouped(table.columns)
    # Numbers that cancel are false, as in SciPy, and so are added before they become truths.
    values = values if computing.type.kind == "bool" else computing.cast(values)
    sums = np.zeros(entries.rows, values.dtype)
    np.add.at(sums, numbers, values)
    given = computing.given(sums)
    if entries.rows == table.rows or memory.type.exact or computing.type.exact:
        return ValueField.over(entries, given)
    counts, magnitudes = np.bincount(numbers), np.bincount(numbers, magnitude(values))
    if memory.exactness(memory.given(values).exactness.grain, magnitudes.max()).grain:
        return ValueField.over(entries, given)
    errors = np.where(
        counts > 1, memory.epsilon * counts * np.nan_to_num(magnitudes, nan=np.inf, posinf=np.inf), 0
    )
    return ValueField.over(entries, Numbers(given.values, errors))


def _through(view: View, columns: list[Array], values: Array) -> tuple[list[Array], Array]:
    if isinstance(view, Pad):
        return [column + before for column, (before, _) in zip(columns, view.margins)], values
    if not isinstance(view, Slice):
        return list(np.unravel_index(np.ravel_multi_index(columns, view.source), view.target)), values
    divided = [
        np.divmod(column - offset, stride) for column, (offset, _, stride) in zip(columns, view.windows)
    ]
    inside = np.all(
        [(r == 0) & (q >= 0) & (q < n) for (q, r), (_, n, _) in zip(divided, view.windows)], axis=0
    )
    return [quotient[inside] for quotient, _ in divided], values[inside]


def pattern_name(array: str) -> str:
    """No tensor can have it."""
    return f"pattern of {array}"


def index_pattern(indices: Any, precision: Precision) -> ValueField:
    """Ones at each place of an index array, with the value that it has there as a last dimension."""
    indices = np.asarray(indices)
    columns = [
        *np.indices(indices.shape).reshape(indices.ndim, indices.size),
        indices.ravel().astype(np.int64),
    ]
    table = Field(indices.size, {dimension(number): column for number, column in enumerate(columns)}, {})
    return ValueField.over(table, precision.given(1))


def gathered(
    tensor: ValueField, access: Access, extents: Mapping[str, int], patterns: Mapping[str, ValueField]
) -> ValueField:
    """As `accessed`, but a subscript may be an index array, which is joined with its dimension."""
    values = {number: f"value {number}" for number, index in enumerate(access.subscripts) if index.lookup}
    subscripts = (Index.of(values[n]) if n in values else index for n, index in enumerate(access.subscripts))
    # A sparse dimension's extent is not kept, and need only be large enough.
    extents = {
        **extents,
        **{name: tensor.dense.get(dimension(n), limits.MAX_EXTENT) for n, name in values.items()},
    }
    found = accessed(tensor, Access(access.tensor, tuple(subscripts)), extents)
    for name, lookup in zip(values.values(), access.lookups):
        pattern = accessed(patterns[lookup.array], pattern_access(lookup, name), extents)
        ones = replace(pattern, parts=tuple(np.ones(pattern.rows, part.dtype) for part in found.parts))
        joined = contracted([found, ones], (found.loops | ones.loops) - {name}, extents)
        found = replace(found, **{key: getattr(joined, key) for key in ("rows", "columns", "dense", "parts")})
    return found


def pattern_access(lookup: Lookup, value: str) -> Access:
    return Access(pattern_name(lookup.array), tuple(map(Index.of, (*lookup.loops, value))))


def accessed(tensor: ValueField, access: Access, extents: Mapping[str, int]) -> ValueField:
    subscripts = {dimension(number): subscript for number, subscript in enumerate(access.subscripts)}
    names = {name: subscript.bare for name, subscript in subscripts.items() if subscript.bare}
    if len(set(names.values())) == len(subscripts):
        return tensor.renamed(names)
    if tensor.rows == 1 and not tensor.columns:
        return _strided(tensor.arranged(list(subscripts)), access, extents)
    table = tensor.listing(subscripts)
    for name, subscript in sorted(subscripts.items(), key=lambda pair: len(pair[1].terms)):
        factors = {str(loop): factor for loop, factor in subscript.terms}
        table = _solved(table, name, factors, subscript.constant, extents)
    return table


def _strided(tensor: ValueField, access: Access, extents: Mapping[str, int]) -> ValueField:
    dense = {loop: extents[loop] for loop in access.loops}
    corner = slice(None), *(slice(subscript.constant, None) for subscript in access.subscripts)

    def by_loops(part: Array) -> Array:
        steps = [
            sum(
                dict(subscript.terms).get(loop, 0) * n
                for subscript, n in zip(access.subscripts, part.strides[1:])
            )
            for loop in dense
        ]
        return np.lib.stride_tricks.as_strided(
            part[corner], (1, *dense.values()), (0, *steps), writeable=False
        )

    return replace(tensor, dense=dense, parts=tuple(map(by_loops, tensor.parts)))


def _solved(
    table: ValueField, name: str, factors: Mapping[str, int], constant: int, extents: Mapping[str, int]
) -> ValueField:
    """Tries every value of the subscript's new loops but the longest, and solves for that one."""
    unknown = sorted((loop for loop in factors if loop not in table.columns), key=extents.__getitem__)
    table = table.spanning(unknown[:-1], extents).listing(unknown)
    columns = dict(table.columns)
    rest = columns.pop(name) - constant
    for loop in factors.keys() & columns.keys():
        rest -= factors[loop] * columns[loop]
    if not unknown:
        return replace(table, columns=columns).where(rest == 0)
    last = unknown[-1]
    columns[last], remainder = np.divmod(rest, factors[last])
    inside = (remainder == 0) & (columns[last] >= 0) & (columns[last] < extents[last])
    return replace(table, columns=columns).where(inside)
