"""A tensor in level storage, and the names and types of its arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.errors import MisfitError
from autotune.frozen import frozen
from autotune.language.formats import Format
from autotune.levels.layout import layout_of
from autotune.native.arrays import Array
from autotune.native.arrays import aligned_copy as aligned_copy  # The manual shows it here.


@frozen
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
