"""One triangle of a symmetric matrix. With its diagonal halved, it and its transpose add up to the matrix."""

from __future__ import annotations

import numpy as np

from autotune.errors import UnfitValues
from autotune.storage.entries import Entries
from autotune.storage.packed import Packed
from autotune.storage.unpack import to_entries


def halved_triangle(by_rows: Packed, by_columns: Packed) -> Entries:
    """From the matrix in CSR and in CSC."""
    entries = to_entries(by_rows)
    (rows, columns), values = entries.coordinates, entries.values
    with np.errstate(all="ignore"):
        halved = np.where(rows == columns, values / 2, values)
        exact = np.array_equal(2 * halved[rows == columns], values[rows == columns])
    if not (exact and all(map(np.array_equal, by_rows.arrays.values(), by_columns.arrays.values()))):
        raise UnfitValues("It is not symmetric, which the kernel was compiled for.")
    return Entries(entries.shape, (rows, columns), halved).where(rows >= columns)
