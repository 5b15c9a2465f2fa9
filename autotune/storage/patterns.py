"""What a sample of a matrix in CSR or CSC says about the formats that would suit it."""

from __future__ import annotations

from typing import NamedTuple, TypeGuard

import numpy as np

from autotune.levels.aligned import least_fill
from autotune.storage.checking import Checked
from autotune.storage.packed import Array, Packed

_STRETCHES = 16
_ROWS_A_STRETCH = 64
_MOST_ENTRIES_A_STRETCH = 1024
_PROBES = 32


class Slots(NamedTuple):
    """For each entry: the slots that aligned and listed steps would take, their padding included."""

    aligned: float
    listed: float


def _is_compressed_matrix(source: Checked | None) -> TypeGuard[Packed]:
    return isinstance(source, Packed) and source.format.kinds == ("dense", "compressed")


def slots_in_slices(source: Checked | None, height: int, slope: int) -> Slots | None:
    """In the format `diagonals` (slope 1) or `columns` (slope 0). None if the source is of another kind."""
    if not _is_compressed_matrix(source):
        return None
    rows, columns = _sample(source, height)
    if not len(rows):
        return None
    lines = rows // height * (max(source.shape) + height) + columns - rows % height * slope + height
    _, line, fill = np.unique(lines, return_inverse=True, return_counts=True)
    listed = np.bincount(rows[fill[line] < least_fill(height)], minlength=(rows[-1] // height + 1) * height)
    steps = np.count_nonzero(fill >= least_fill(height)), listed.reshape(-1, height).max(axis=1).sum()
    return Slots(*(float(count * height / len(rows)) for count in steps))


def _sample(matrix: Packed, height: int) -> tuple[Array, Array]:
    """The entries of evenly spaced stretches of whole slices. Their rows are numbered from 0."""
    pos, crd = matrix.arrays["pos1"], matrix.arrays["crd1"]
    count = len(pos) - 1
    rows_wanted = min(_ROWS_A_STRETCH, _MOST_ENTRIES_A_STRETCH * count // max(1, len(crd)))
    length = max(height, rows_wanted // height * height)
    firsts = np.unique(np.linspace(0, max(0, count - length), _STRETCHES).astype(np.int64) // length * length)
    bounds = [pos[first : first + length + 1].astype(np.int64) for first in firsts]
    rows = [np.repeat(np.arange(len(own) - 1) + n * length, np.diff(own)) for n, own in enumerate(bounds)]
    return np.concatenate(rows), np.concatenate([crd[own[0] : own[-1]] for own in bounds]).astype(np.int64)


def looks_symmetric(source: Checked | None) -> bool:
    """Whether a few entries, spread over the matrix, each have their mirror image."""
    if not _is_compressed_matrix(source) or len(set(source.shape)) > 1:
        return False
    pos, crd, values = (source.arrays[name] for name in ("pos1", "crd1", "values"))
    for at in np.linspace(0, len(crd) - 1, min(_PROBES, len(crd))).astype(pos.dtype):
        row, column = np.searchsorted(pos, at, "right") - 1, int(crd[at])
        begin, end = int(pos[column]), int(pos[column + 1])
        mirror = begin + int(np.searchsorted(crd[begin:end], row))
        if mirror == end or crd[mirror] != row or values[mirror] != values[at]:
            return False
    return True
