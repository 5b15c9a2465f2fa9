"""NumPy arrays as generated code wants them: aligned to a cache line, with room to read past the end."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any, TypeAlias

import numpy as np

from autotune.memory import require_memory
from autotune.system import CACHE_LINE, HUGE_PAGE, ask_for_huge_pages

Array: TypeAlias = np.ndarray[Any, Any]
DType: TypeAlias = np.dtype[Any]

ALIGNMENT = CACHE_LINE
# Large arrays start at different places in a 4 KiB page. Otherwise x[i] and y[i] would share a cache set, and
# a load from one would be taken to depend on a store to the other.
_STARTS = range(0, 7 * 73 * CACHE_LINE, 73 * CACHE_LINE)
_NEXT_START = cycle(_STARTS)
_byte_at: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer


def zeros(shape: int | Sequence[int], dtype: Any, what: str = "An array", offset: int = 0) -> Array:
    """Zeros that start `offset` bytes into a cache line, with a spare line after them that code may read."""
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require_memory(size, what)
    return _allocated(np.zeros, size, shape, dtype, offset)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> Array:
    size = math.prod(shape) * dtype.itemsize
    require_memory(size, what)
    return _allocated(np.empty, size, shape, dtype, 0)


def aligned_copy(array: Array, dtype: Any = None, offset: int = 0) -> Array:
    copy = zeros(array.shape, dtype or array.dtype, offset=offset)
    copy[...] = array
    return copy


def address(array: Array) -> int:
    try:
        # Several times quicker than NumPy's own way, which serves for read-only, empty and strided arrays.
        return ctypes.addressof(_byte_at(array))
    except (TypeError, ValueError):
        return array.ctypes.data


def _allocated(
    allocate: Callable[..., Array], size: int, shape: tuple[int, ...], dtype: Any, offset: int
) -> Array:
    """A large array lies in huge pages, so that scattered reads seldom miss the TLB."""
    raw = allocate(_reserved_bytes(size), np.uint8)
    if size < HUGE_PAGE:
        return np.ndarray(shape, dtype, raw, (offset - address(raw)) % ALIGNMENT)
    gap = -address(raw) % HUGE_PAGE
    ask_for_huge_pages(address(raw) + gap, raw.size - HUGE_PAGE)
    return np.ndarray(shape, dtype, raw, gap + next(_NEXT_START) + offset % ALIGNMENT)


def _reserved_bytes(size: int) -> int:
    """With room to align the array, and for a spare line after it."""
    if size < HUGE_PAGE:
        return size + 2 * ALIGNMENT
    return (-(-(size + _STARTS.stop) // HUGE_PAGE) + 1) * HUGE_PAGE


def was_allocated_here(array: Array) -> bool:
    """Whether it starts on a cache line, and fills about all of what `zeros` or `empty` reserved."""
    raw = array.base
    if not (
        isinstance(raw, np.ndarray) and raw.dtype == np.uint8 and raw.size == _reserved_bytes(array.nbytes)
    ):
        return False
    has_spare_line = address(array) + array.nbytes + ALIGNMENT <= address(raw) + raw.size
    return has_spare_line and address(array) % ALIGNMENT == 0


def contiguous(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else aligned_copy(array)


def as_indices(array: Array) -> Array:
    """Integers that are known not to be negative, as the unsigned array that a routine indexes with."""
    return contiguous(array).view(f"u{array.itemsize}")
