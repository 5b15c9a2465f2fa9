"""Packs entries into level storage, and converts between formats."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.errors import MisfitError
from autotune.language import Format, Level, formats
from autotune.memory import require_memory
from autotune.storage import sliced
from autotune.storage.checking import Checked
from autotune.storage.entries import Entries, sort_order, starts_of_runs
from autotune.storage.packed import (
    Array,
    Packed,
    aligned_copy,
    coordinate_array,
    index_types,
    require_width,
    zeros,
)
from autotune.storage.unpack import compressed_matrix, to_entries

_TWO_LEVELS = ("dense", "compressed")


def pack(source: Checked, format: Format, dtype: Any, copy: bool = True) -> Packed:
    """Without `copy`, arrays that already have the right type are shared with the source."""
    shape = tuple(source.shape)
    if format.kinds[0] == "grouped":
        arrays = sliced.arrays(pack(source, formats.CSR.permuted(format.dimensions), dtype, False), format)
    elif (
        isinstance(source, Packed) and _is_compressed_matrix(source.format) and _is_compressed_matrix(format)
    ):
        same = source.format.dimensions == format.dimensions
        arrays = source.arrays if same else _transposed(source, format)
    else:
        arrays = _level_arrays(to_entries(source), format, dtype)
    narrowed = {
        name: _narrowed(name, arrays[name], type, copy) for name, type in index_types(format, shape).items()
    }
    values, flags = arrays["values"], arrays["values"].flags
    if copy or values.dtype != dtype or not (flags.c_contiguous and flags.aligned):
        values = aligned_copy(values, dtype)
    return Packed(format, shape, {**narrowed, "values": values})


def _is_compressed_matrix(format: Format) -> bool:
    return format.kinds == _TWO_LEVELS and not format.blocked and format.levels[1].unique


def _transposed(source: Packed, format: Format) -> dict[str, Array]:
    parents = source.shape[format.dimensions[0]]
    require_memory(16 * parents, f"A dense level of extent {parents:,}")
    matrix = compressed_matrix(source)
    other = matrix.tocsr() if format.dimensions[0] == 0 else matrix.tocsc()
    return {"pos1": other.indptr, "crd1": other.indices, "values": other.data}


def _narrowed(name: str, array: Array, type: np.dtype[Any], copy: bool) -> Array:
    if array.itemsize > type.itemsize:
        require_width(int(array.max(initial=0)), type, "coordinate" if name.startswith("crd") else "position")
    if array.itemsize == type.itemsize and not copy and array.flags.c_contiguous and array.flags.aligned:
        return array.view(type)
    return aligned_copy(array, type)


def level_coordinates(entries: Entries, level: Level) -> Array:
    column = entries.coordinates[level.dimension]
    if level.block is None:
        return column
    return (
        column.astype(np.int64) % level.block
        if level.within_block
        else column.astype(np.int64) // level.block
    )


def _sorted(entries: Entries, format: Format, dtype: Any) -> tuple[list[Array], Array]:
    columns = [level_coordinates(entries, level) for level in format.levels]
    values = entries.values.astype(dtype, copy=False)
    order = sort_order(columns, [level.size(entries.shape) for level in format.levels])
    if order is not None:
        columns, values = [column[order] for column in columns], values[order]
    starts = starts_of_runs(columns, len(values))
    if format.levels[-1].unique and not starts.all():
        return [column[starts] for column in columns], _sums(values, np.flatnonzero(starts))
    return columns, values


def _sums(values: Array, starts: Array) -> Array:
    """In the values' own type, so integers wrap and bool adds with `or`."""
    with np.errstate(all="ignore"):
        return np.add.reduceat(values, starts).astype(values.dtype, copy=False)


def _level_arrays(entries: Entries, format: Format, dtype: Any) -> dict[str, Array]:
    if format.kinds[-1] == "structured":
        entries = entries.where(entries.values != 0)
    columns, values = _sorted(entries, format, dtype)
    arrays: dict[str, Array] = {}
    # Each entry's position in the level above, and how many positions that level has.
    position, count = np.zeros(len(values), np.int64), 1
    for depth, level in enumerate(format.levels):
        region = format.region(depth)
        if level.dense:
            count *= level.size(entries.shape)
            require_memory(12 * count, f"A dense level of {count:,} positions")
            position = position * level.size(entries.shape) + columns[depth]
        elif level.kind == "structured":
            arrays[f"crd{depth}"], position = _structured(position, count, columns, format)
            count *= level.group
        elif depth == region.start:
            starts = starts_of_runs([position, *columns[depth : region.stop]], len(values))
            starts |= format.repeats(region[-1])
            firsts = slice(None) if starts.all() else np.flatnonzero(starts)
            children = np.bincount(position[firsts], minlength=count)
            if level.kind != "singleton":
                arrays[f"pos{depth}"] = _positions(children, level)
            elif (children != 1).any():
                place = _place(
                    columns[:depth], int(np.searchsorted(position, np.argmax(children != 1))), format
                )
                raise MisfitError(f"A singleton level holds one entry for each parent, but {place} has more.")
            arrays |= _coordinates(format, {d: columns[d][firsts] for d in region})
            position, count = np.cumsum(starts) - 1, int(children.sum())
    if count == len(values):
        return {**arrays, "values": values}
    stored = zeros(count, dtype, "The values")
    stored[position] = values
    return {**arrays, "values": stored}


def _positions(children: Array, level: Level) -> Array:
    positions = np.concatenate([[0], np.cumsum(children)])
    return np.repeat(positions, 2)[1:-1] if level.kind == "loose_compressed" else positions


def _coordinates(format: Format, columns: dict[int, Array]) -> dict[str, Array]:
    sharing: dict[str, list[Array]] = {}
    for depth, column in columns.items():
        sharing.setdefault(coordinate_array(format, depth)[0], []).append(column)
    return {
        name: np.stack(group, axis=1).ravel() if group[1:] else group[0] for name, group in sharing.items()
    }


def _structured(parent: Array, parents: int, columns: list[Array], format: Format) -> tuple[Array, Array]:
    """Each group's n coordinates, filled up with the lowest unused ones, and each entry's position."""
    level = format.levels[-1]
    children = np.bincount(parent, minlength=parents)
    if (children > level.group).any():
        crowded = int(np.argmax(children > level.group))
        place = _place(columns[:-1], int(np.searchsorted(parent, crowded)), format)
        raise MisfitError(
            f"The group of {level.block} that starts at {place} has {children[crowded]} entries, "
            f"but the format nm({level.group},{level.block}) holds {level.group}."
        )
    require_memory(18 * parents * (level.block or 1), "A structured level")
    used = np.zeros((parents, level.block or 1), bool)
    used[parent, columns[-1]] = True
    used |= np.cumsum(~used, axis=1) <= (level.group - children)[:, None]
    slot = np.cumsum(used, axis=1)[parent, columns[-1]] - 1
    return np.nonzero(used)[1], parent * level.group + slot


def _place(columns: list[Array], entry: int, format: Format) -> str:
    known: dict[int, int] = {}
    for level, column in zip(format.levels, columns):
        scale = 1 if level.within_block else level.block or 1
        known[level.dimension] = known.get(level.dimension, 0) + scale * int(column[entry])
    return f"({', '.join(str(known.get(dimension, ':')) for dimension in range(format.rank))})"
