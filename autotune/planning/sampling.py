"""Cuts large operands down to a sample of their rows, on which many schedules can be timed in a short budget.

The sample is a few long bands of rows, so neighbouring rows stay neighbours. The columns stay whole, and so
does what they index, unless the kernel ties them to the rows. They then wrap around.
"""

from __future__ import annotations

import numpy as np

from autotune.frozen import frozen, replace
from autotune.levels.base import ranges
from autotune.native.arrays import Array
from autotune.storage.checking import Checked, values_of
from autotune.storage.entries import Entries
from autotune.storage.operands import Operands
from autotune.storage.packed import Packed
from autotune.storage.unpack import to_entries

# Far past the second-level cache, so that the sample streams as the whole does.
ENTRIES = 1_500_000
_BANDS = 8
_LEAST_SAVING = 2


@frozen
class RowSample:
    operands: Operands
    scale: float
    """How many times as many rows the whole has."""


def row_sample(operands: Operands) -> RowSample | None:
    """None if the operands are small, or the rows of the largest cannot be cut, as under an index array."""
    problem, kernel = operands.problem, operands.problem.kernel
    entries = {tensor: _entries(operands.sources[tensor]) for tensor in kernel.sparse_inputs}
    largest = max(entries, key=entries.__getitem__, default="")
    if not largest or entries[largest] < _LEAST_SAVING * ENTRIES or kernel.blocks or kernel.lookups:
        return None
    variable = problem.with_dynamic(True).dynamic_dimensions(largest)[kernel.formats[largest].dimensions[0]]
    if variable is None:
        return None
    # In a recurrence, the rows of the sample must keep their diagonal.
    bands = 1 if kernel.recurs else _BANDS
    period = problem.extents[variable] // bands
    if not 0 < (band := period * ENTRIES // entries[largest]) <= ENTRIES:
        return None
    # Each band lies in the middle of its period, away from the first rows, which are often unlike the rest.
    offset = 0 if kernel.recurs else (period - band) // 2
    rows = (np.arange(bands)[:, None] * period + offset + np.arange(band)).ravel()
    resizable, cut = problem.with_dynamic([variable]), {}
    for name, source in operands.sources.items():
        dimensions = [d for d, tied in enumerate(resizable.dynamic_dimensions(name)) if tied]
        cut[name] = _cut(source, dimensions, rows) if dimensions else source
    smaller = resizable.resized({name: tuple(source.shape) for name, source in cut.items()})
    given = {name: s if isinstance(s, np.ndarray) else to_entries(s).to_scipy() for name, s in cut.items()}
    return RowSample(Operands(replace(smaller, dynamic=problem.dynamic), given), period / band)


def _entries(source: Checked) -> int:
    if isinstance(source, np.ndarray):
        return int(np.count_nonzero(source))
    return len(values_of(source))


def _cut(source: Checked, dimensions: list[int], rows: Array) -> Checked:
    if isinstance(source, np.ndarray):
        return source[np.ix_(*(rows if d in dimensions else range(n) for d, n in enumerate(source.shape)))]
    if isinstance(source, Packed) and (first := source.format.dimensions[0]) in dimensions:
        positions = source.arrays["pos1"].astype(np.int64)
        lengths = positions[rows + 1] - positions[rows]
        kept = ranges(positions[rows], lengths, 1)
        by_level = np.repeat(np.arange(len(rows)), lengths), source.arrays["crd1"][kept]
        columns, values = [by_level[d] for d in source.format.dimensions], source.arrays["values"][kept]
    else:
        first, entries = dimensions[0], to_entries(source)
        places = np.full(entries.shape[first], -1, np.int32)
        places[rows] = np.arange(len(rows))
        entries = entries.where(places[entries.coordinates[first]] >= 0)
        columns, values = list(entries.coordinates), entries.values
        columns[first] = places[columns[first]]
    wrapped = (c % len(rows) if d in dimensions and d != first else c for d, c in enumerate(columns))
    shape = tuple(len(rows) if d in dimensions else extent for d, extent in enumerate(source.shape))
    return Entries(shape, tuple(wrapped), values)
