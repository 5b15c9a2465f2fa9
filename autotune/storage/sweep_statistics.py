"""How the rows of a square matrix depend on each other in a sweep, as one window of them shows."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.levels.packing import starts_of_runs
from autotune.levels.wavefronts import WINDOW, order_by_wavefronts
from autotune.native.arrays import Array
from autotune.storage.entries import expand_positions

WAVEFRONT_HEIGHTS = (1, 2, 4, 8)
_MOST_ENTRIES = 2**17


def sweep_statistics(matrix: Any) -> dict[str, dict[str, float]]:
    """For the triangles "below" and "above" the diagonal of a checked matrix in CSR or CSC.

    - `chained`: the mean of 1/d, where a row reads the one d before it and none nearer.
    - `width`: the rows of a wavefront.
    - By the height of a slice, as in `slots 4`: the `slots` for each entry, the `rows` with those that are
      repeated, and the share of slices that are `uneven`, in that their length differs from the last one's.
    """
    size = matrix.shape[0]
    count = min(size, WINDOW, max(64, size * _MOST_ENTRIES // max(1, matrix.nnz)))
    first = (size - count) // 2
    positions = matrix.indptr[first : first + count + 1].astype(np.int64)
    rows = expand_positions(positions - positions[0]).astype(np.int64)
    columns = matrix.indices[positions[0] : positions[-1]].astype(np.int64) - first
    # A backward sweep is a forward one on the matrix turned upside down.
    sides = (rows, columns), (count - 1 - rows[::-1], count - 1 - columns[::-1])
    names = ("below", "above") if matrix.format == "csr" else ("above", "below")
    return {name: _of_triangle(r[c < r], c[c < r], count) for name, (r, c) in zip(names, sides)}


def _of_triangle(rows: Array, columns: Array, count: int) -> dict[str, float]:
    """The columns below 0 are of earlier windows."""
    if not len(rows):
        return {}
    lengths, is_near = np.bincount(rows, minlength=count), columns >= 0
    pos = np.append(0, np.cumsum(np.bincount(rows[is_near], minlength=count))).astype(np.uint32)
    fronts, *scratch = (np.zeros(count, np.uint32) for _ in range(3))
    order_by_wavefronts(
        pos, pos[1:], columns[is_near].astype(np.uint32), fronts, *scratch, count, count, backward=False
    )
    nearest = np.cumsum(lengths)[lengths > 0] - 1
    order = np.argsort(fronts.astype(np.int64) * (len(rows) + 1) - lengths)
    starts = np.flatnonzero(starts_of_runs([fronts[order]], count))
    places = np.arange(count) - np.repeat(starts, np.diff(starts, append=count))
    found = {"chained": (1 / (rows - columns)[nearest]).sum() / count, "width": count / len(starts)}
    for height in WAVEFRONT_HEIGHTS:
        steps = lengths[order[places % height == 0]]
        found[f"slots {height}"] = height * steps.sum() / len(rows)
        found[f"rows {height}"] = height * len(steps) / count
        found[f"uneven {height}"] = np.count_nonzero(np.diff(steps)) / len(steps)
    return {name: float(f"{value:.3g}") for name, value in found.items()}
