"""Sliced ELLPACK, which a matrix may be re-stored as: rows grouped by length, and stored a slice at a time.

Level 0 ("grouped") lists the rows, sorted by length within each window. Level 1 ("sliced") stores the first
entry of each row in a slice, then the second, and so on to the longest. With a height of 1 it is CSR with its
rows reordered.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autotune.language import Format, Level
from autotune.storage.entries import expand_positions
from autotune.storage.packed import Array, Packed, zeros

# Long enough for slices of nearly equal rows, short enough that their outputs stay in the first-level cache.
WINDOW = 1024


def sliced_format(dimensions: Sequence[int], height: int) -> Format:
    outer, inner = dimensions
    return Format((Level(outer, "grouped", group=height), Level(inner, "sliced", group=height)))


def arrays(rows: Packed, format: Format) -> dict[str, Array]:
    """`pos1` and `end1` count in steps of one entry a row; `end1` is where each row's own entries end."""
    height = format.levels[1].group
    positions = rows.arrays["pos1"].astype(np.int64)
    lengths = np.diff(positions)
    row_in_slot = np.lexsort((-lengths, np.arange(len(lengths)) // WINDOW))
    slot_lengths = np.pad(lengths[row_in_slot], (0, -len(lengths) % height))
    steps = np.concatenate([[0], np.cumsum(slot_lengths[::height])])
    first_step = np.repeat(steps[:-1], height)

    slot_of_row = np.argsort(row_in_slot)
    first_position = first_step[slot_of_row] * height + slot_of_row % height
    row = expand_positions(positions)
    position = first_position[row] + (np.arange(len(row)) - positions[row]) * height
    stored = {"crd0": row_in_slot, "pos1": steps, "end1": first_step + slot_lengths}
    for name in ("crd1", "values"):
        stored[name] = zeros(int(steps[-1]) * height, rows.arrays[name].dtype, "The sliced matrix")
        stored[name][position] = rows.arrays[name]
    return stored
