"""A tensor in level storage, and the names and types of its arrays."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotune.errors import MisfitError
from autotune.language import Format
from autotune.levels.layout import layout_of
from autotune.levels.listed import coordinate_array as coordinate_array
from autotune.memory import require_memory
from autotune.storage.values import Array as Array
from autotune.system import CACHE_LINE

ALIGNMENT = CACHE_LINE
_byte_at: Callable[[Any], ctypes.c_char] = ctypes.c_char.from_buffer


@dataclass(frozen=True)
class Packed:
    """`arrays` has `values`, and `pos<depth>` and `crd<depth>` for the levels that need them."""

    format: Format
    shape: tuple[int, ...]
    arrays: dict[str, Array]


def index_types(format: Format, shape: tuple[int, ...]) -> Mapping[str, np.dtype[Any]]:
    return layout_of(format, shape).index_types


def require_width(largest: int, dtype: np.dtype[Any], what: str) -> None:
    if largest >= 2 ** (8 * dtype.itemsize):
        raise MisfitError(
            f"The {what} {largest:,} does not fit in {8 * dtype.itemsize} bits. Use a wider format."
        )


def zeros(shape: int | Sequence[int], dtype: Any, what: str = "An array", offset: int = 0) -> Array:
    """Zeros that start `offset` bytes into a cache line, with a spare line after them that code may read."""
    shape = (shape,) if isinstance(shape, int) else tuple(shape)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    require_memory(size, what)
    return _aligned_view(np.zeros(size + 2 * ALIGNMENT, np.uint8), shape, dtype, offset)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> Array:
    size = math.prod(shape) * dtype.itemsize
    require_memory(size, what)
    return _aligned_view(np.empty(size + 2 * ALIGNMENT, np.uint8), shape, dtype, 0)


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


def _aligned_view(raw: Array, shape: tuple[int, ...], dtype: Any, offset: int) -> Array:
    return np.ndarray(shape, dtype, raw, (offset - address(raw)) % ALIGNMENT)
