"""Packs entries into level storage, and converts between formats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.language import Format, Level
from autotune.levels.layout import Layout, layout_of
from autotune.levels.packing import DType, Packing, starts_of_runs
from autotune.memory import require_memory
from autotune.storage.checking import Checked
from autotune.storage.entries import Entries, expand_positions, sort_order
from autotune.storage.packed import (
    Array,
    Packed,
    aligned_copy,
    require_width,
    zeros,
)
from autotune.storage.unpack import compressed_matrix, to_entries

_TWO_LEVELS = ("dense", "compressed")
_MOST_PARENTS_PER_ENTRY = 16


def pack(
    source: Checked, format: Format, dtype: Any, copy: bool = True, types: Mapping[str, DType] | None = None
) -> Packed:
    """Without `copy`, arrays that already have the right type are shared with the source.

    `types` are those of the index arrays, where code that was made for another shape has settled them.
    """
    layout = layout_of(format, tuple(source.shape))
    if isinstance(source, Packed) and _is_compressed_matrix(source.format) and not format.blocked:
        arrays = _from_compressed_matrix(source, layout, dtype)
    else:
        arrays = _from_entries(to_entries(source), layout, dtype)
    narrowed = {
        name: _narrowed(name, arrays[name], type, copy)
        for name, type in (types or layout.index_types).items()
    }
    values, flags = arrays["values"], arrays["values"].flags
    if copy or values.dtype != dtype or not (flags.c_contiguous and flags.aligned):
        values = aligned_copy(values, dtype)
    return Packed(format, layout.shape, {**narrowed, "values": values})


def _is_compressed_matrix(format: Format) -> bool:
    return format.kinds == _TWO_LEVELS and not format.blocked and format.levels[1].unique


def _from_compressed_matrix(source: Packed, layout: Layout, dtype: Any) -> dict[str, Array]:
    """CSR and CSC are sorted and have no repeats already, and SciPy turns one into the other by counting."""
    format, arrays = layout.format, source.arrays
    if source.format.dimensions != format.dimensions:
        parents = layout.levels[0].extent
        if parents > _MOST_PARENTS_PER_ENTRY * len(arrays["values"]) and not _is_compressed_matrix(format):
            return _from_entries(to_entries(source), layout, dtype)
        require_memory(16 * parents, f"A dense level of extent {parents:,}")
        matrix = compressed_matrix(source)
        other = matrix.tocsr() if format.dimensions[0] == 0 else matrix.tocsc()
        arrays = {"pos1": other.indptr, "crd1": other.indices, "values": other.data}
    if _is_compressed_matrix(format):
        return arrays
    rows = expand_positions(arrays["pos1"])
    columns = [rows, _signed(arrays["crd1"][: len(rows)])]
    return _level_arrays(columns, arrays["values"][: len(rows)].astype(dtype, copy=False), layout)


def _signed(indices: Array) -> Array:
    """NumPy adds unsigned 64-bit integers to signed ones as floats."""
    return indices.view(np.int64) if indices.dtype == np.uint64 else indices


def _from_entries(entries: Entries, layout: Layout, dtype: Any) -> dict[str, Array]:
    if not layout.levels[-1].keeps_zeros:
        entries = entries.where(entries.values != 0)
    return _level_arrays(*_sorted(entries, layout.format, dtype), layout)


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


def _level_arrays(columns: list[Array], values: Array, layout: Layout) -> dict[str, Array]:
    packing = Packing(layout.format, columns, np.zeros(len(values), np.int64))
    for level in layout.levels:
        level.pack(packing)
    if packing.rising and packing.count == len(values):
        return {**packing.arrays, "values": values}
    stored = zeros(packing.count, values.dtype, "The values")
    stored[packing.position] = values
    return {**packing.arrays, "values": stored}
