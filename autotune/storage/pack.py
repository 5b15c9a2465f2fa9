"""Packs entries into level storage, and converts between formats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from autotune import forks
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.formats import Format, LevelFormat
from autotune.levels.layout import Layout, layout_of
from autotune.levels.packer import NumPyPacker
from autotune.levels.packing import Packing, starts_of_runs
from autotune.memory import require_memory
from autotune.native.arrays import (
    Array,
    DType,
    aligned_copy,
    as_indices,
    contiguous,
    was_allocated_here,
    zeros,
)
from autotune.storage.checking import Checked, with_values
from autotune.storage.entries import Entries, expand_positions, sort_order
from autotune.storage.packed import Packed, require_width
from autotune.storage.triangle import halved_triangle
from autotune.storage.unpack import compressed_matrix, to_entries
from autotune.storage.value_forms import CONSTANT, encoded

_MOST_ROWS_PER_ENTRY = 16
# Below this, NumPy has packed a matrix before a routine has loaded.
_ENTRIES_WORTH_A_SHORTCUT = 2**14
Types = Mapping[str, DType]


def pack(
    source: Checked, format: Format, dtype: Any, copy: bool = True, types: Types | None = None
) -> Packed:
    """Without `copy`, arrays that already have the right type are shared with the source.

    `types` are those of the index arrays, where code that was made for another shape has settled them.
    """
    if format.values:
        return _with_smaller_values(source, format, dtype, types)
    if format.triangle:
        half = halved_triangle(*(pack(source, both, dtype, False) for both in (formats.CSR, formats.CSC)))
        return replace(pack(half, replace(format, triangle=False), dtype, True, types), format=format)
    layout = layout_of(format, tuple(source.shape))
    types = types or layout.index_types
    if not (isinstance(source, Packed) and _is_compressed_matrix(source.format)):
        arrays = _from_entries(to_entries(source), layout, dtype, types)
    elif _is_compressed_matrix(format) and source.format.dimensions == format.dimensions:
        arrays = source.arrays
    else:
        arrays = _from_compressed_matrix(source, layout, dtype, types)
    borrowed = arrays_of(source) if copy else None
    narrowed = {name: _narrowed(name, arrays[name], type, borrowed) for name, type in types.items()}
    values = arrays["values"]
    if values.dtype != dtype or not _usable(values, borrowed):
        values = aligned_copy(values, dtype)
    return Packed(format, layout.shape, {**narrowed, "values": values})


def arrays_of(source: Checked) -> list[Array]:
    if isinstance(source, Packed):
        return list(source.arrays.values())
    return [*source.coordinates, source.values] if isinstance(source, Entries) else [source]


def _usable(array: Array, borrowed: list[Array] | None) -> bool:
    """Whether it needs no copy. With `borrowed`, it must be aligned, and share no memory with those."""
    if borrowed is None:
        return array.flags.c_contiguous and array.flags.aligned
    return was_allocated_here(array) and not any(np.may_share_memory(array, other) for other in borrowed)


def _with_smaller_values(source: Checked, format: Format, dtype: Any, types: Types | None) -> Packed:
    is_whole = (format.restored or format.is_csr_or_csc) and not (format.triangle or format.part)
    if is_whole and isinstance(source, Packed) and _is_compressed_matrix(source.format):
        return _encoded_first(source, format, dtype, types)
    full = pack(source, replace(format, values=""), dtype, True, types)
    values = full.arrays["values"]
    if format.values == CONSTANT and layout_of(format, full.shape).levels[-1].has_gaps:
        # The zeros that fill the gaps are never used.
        plain = replace(
            formats.CSR.permuted(format.dimensions[:2]), triangle=format.triangle, part=format.part
        )
        values = pack(source, plain, dtype, False).arrays["values"]
    arrays = {name: aligned_copy(array) for name, array in encoded(values, format.values).items()}
    return Packed(format, full.shape, {**full.arrays, **arrays})


def _encoded_first(source: Packed, format: Format, dtype: Any, types: Types | None) -> Packed:
    """Where each entry is stored as it comes, the smaller values are fewer bytes to move."""
    values = source.arrays["values"][: source.arrays["pos1"][-1]]
    arrays = encoded(values.astype(dtype, copy=False), format.values)
    moved = np.zeros(len(values), np.uint8) if format.values == CONSTANT else arrays.pop("values")
    packed = pack(with_values(source, moved), replace(format, values=""), moved.dtype, True, types)
    return Packed(format, packed.shape, packed.arrays | {name: aligned_copy(x) for name, x in arrays.items()})


def _is_compressed_matrix(format: Format) -> bool:
    return format.is_csr_or_csc and format.levels[1].unique


def _fits_compressed_rows(layout: Layout, entries: int) -> bool:
    """Whether CSR, or CSC, is no detour on the way to this layout."""
    rows = layout.shape[layout.format.dimensions[0]]
    return _is_compressed_matrix(layout.format) or rows <= _MOST_ROWS_PER_ENTRY * entries


def _from_compressed_matrix(source: Packed, layout: Layout, dtype: Any, types: Types) -> dict[str, Array]:
    if (
        layout.format.levels
        == formats.striped(source.format.dimensions, layout.format.levels[0].block).levels
    ):
        return _in_stripes(compressed_matrix(source), layout)
    if source.format.dimensions[0] == layout.format.dimensions[0]:
        return _from_rows(source.arrays, layout, dtype, types)
    if _fits_compressed_rows(layout, len(source.arrays["values"])):
        return _from_rows(_counted_into_rows(compressed_matrix(source), layout), layout, dtype, types)
    return _by_sorting(to_entries(source), layout, dtype, types)


def _in_stripes(matrix: Any, layout: Layout) -> dict[str, Array]:
    """They are the rows of one tall matrix, which a counting sort makes."""
    stripes, rows, width = (level.extent for level in layout.levels)
    require_memory(16 * stripes * rows + 32 * matrix.nnz, f"Sorting into {stripes:,} stripes")
    stripe, within = np.divmod(matrix.indices, width)
    tall_rows = stripe * np.int64(rows) + expand_positions(matrix.indptr)
    tall = sparse.coo_array((matrix.data, (tall_rows, within)), (stripes * rows, width)).tocsr()
    return {"pos2": tall.indptr, "crd2": tall.indices, "values": tall.data}


def _from_entries(entries: Entries, layout: Layout, dtype: Any, types: Types) -> dict[str, Array]:
    count, levels = len(entries.values), layout.format.levels
    # Entries that are COO already may need no copy, and some formats keep repeats.
    merges = len(entries.shape) == 2 and all(level.unique for level in levels)
    if merges and count >= _ENTRIES_WORTH_A_SHORTCUT and _fits_compressed_rows(layout, count):
        typed = replace(entries, values=entries.values.astype(dtype, copy=False))
        return _from_rows(_counted_into_rows(typed.to_scipy(), layout), layout, dtype, types)
    return _by_sorting(entries, layout, dtype, types)


def _counted_into_rows(matrix: Any, layout: Layout) -> dict[str, Array]:
    """SciPy's counting sort, along the layout's first dimension. It sums repeats, and keeps zeros."""
    dimension = layout.format.dimensions[0]
    require_memory(
        16 * layout.shape[dimension] + 32 * matrix.nnz, f"Sorting into {layout.shape[dimension]:,} rows"
    )
    rows = matrix.tocsc() if dimension else matrix.tocsr()
    return {"pos1": rows.indptr, "crd1": rows.indices, "values": rows.data}


def _sorted_into_rows(entries: Entries, layout: Layout, dtype: Any) -> dict[str, Array]:
    """As `_counted_into_rows`, for entries that are too few for counting to pay."""
    by_rows = layout_of(formats.CSR.permuted(layout.format.dimensions), layout.shape)
    (rows, columns), values = _sorted(entries, by_rows.format, dtype)
    rows_begun: Array = np.diff(rows.astype(np.int64), prepend=-1, append=by_rows.levels[0].extent)
    pos = np.repeat(np.arange(len(values) + 1, dtype=np.uint32), rows_begun)
    return {"pos1": pos, "crd1": columns.astype(by_rows.index_types["crd1"]), "values": values}


def _from_rows(arrays: dict[str, Array], layout: Layout, dtype: Any, types: Types) -> dict[str, Array]:
    """From a compressed matrix whose first dimension is the layout's, and which so needs no sorting."""
    format, count = layout.format, int(arrays["pos1"][-1])
    if _is_compressed_matrix(format):
        return arrays
    pos, crd = as_indices(arrays["pos1"]), as_indices(arrays["crd1"][:count])
    values = contiguous(arrays["values"][:count].astype(dtype, copy=False))
    is_large = count >= _ENTRIES_WORTH_A_SHORTCUT
    if format.restored or (is_large and _is_block_csr(format)):
        return _by_routines(pos, crd, values, layout, types)
    if is_large and format.levels == formats.DCSR.permuted(format.dimensions).levels:
        filled = np.flatnonzero(pos[1:] != pos[:-1])
        outer = {"pos0": np.array([0, len(filled)]), "crd0": filled}
        return {**outer, "pos1": np.append(pos[filled], pos[-1:]), "crd1": crd, "values": values}
    columns = [expand_positions(pos), crd.astype(np.int64)]
    if not format.blocked:
        return _level_arrays(columns, values, layout)
    first = format.dimensions[0]
    entries = Entries(layout.shape, (columns[first], columns[1 - first]), values)
    return _by_sorting(entries, layout, dtype, types)


def _is_block_csr(format: Format) -> bool:
    return format.levels == formats.bsr(*(level.block or 1 for level in format.levels[:2])).levels


def _by_routines(pos: Array, crd: Array, values: Array, layout: Layout, types: Types) -> dict[str, Array]:
    # As bits, so that one routine serves all types of a size.
    bits = contiguous(values.view(f"u{values.itemsize}")) if values.itemsize <= 8 else values
    # A routine would truncate an index. So an array whose type may be too narrow is made wider, and checked.
    wide = dict(types)
    for level in layout.levels:
        needed = level.array_types(np.min_scalar_type(len(crd)), np.min_scalar_type(max(level.extent - 1, 0)))
        wide |= {name: np.promote_types(wide[name], type) for name, type in needed.items()}
    rows, columns = (layout.shape[dimension] for dimension in layout.format.dimensions[:2])
    packer = NumPyPacker(rows, columns, len(crd), pos, pos[1:], crd, bits, {**wide, "values": bits.dtype})
    if layout.format.part:
        with forks.importing():
            from autotune.storage.parts import keep_part
        keep_part(packer, layout.format.part, copy=not any(level.packs_from_ends for level in layout.levels))
    for level in layout.levels:
        level.pack_rows(packer)
    return {**packer.arrays, "values": packer.arrays["values"].view(values.dtype)}


def _by_sorting(entries: Entries, layout: Layout, dtype: Any, types: Types) -> dict[str, Array]:
    if layout.format.restored:
        return _from_rows(_sorted_into_rows(entries, layout, dtype), layout, dtype, types)
    if not layout.levels[-1].keeps_zeros:
        entries = entries.where(entries.values != 0)
    return _level_arrays(*_sorted(entries, layout.format, dtype), layout)


def _narrowed(name: str, array: Array, type: DType, borrowed: list[Array] | None) -> Array:
    if array.itemsize > type.itemsize:
        require_width(int(array.max(initial=0)), type, "coordinate" if name.startswith("crd") else "position")
    if array.itemsize == type.itemsize and _usable(array, borrowed):
        return array.view(type)
    return aligned_copy(array, type)


def level_coordinates(entries: Entries, level: LevelFormat) -> Array:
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
    if packing.count == len(values):
        return {**packing.arrays, "values": values}
    stored = zeros(packing.count, values.dtype, "The values")
    stored[packing.position] = values
    return {**packing.arrays, "values": stored}
