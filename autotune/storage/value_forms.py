"""Smaller forms for the values of a re-stored matrix. Each holds them exactly."""

from __future__ import annotations

from typing import Any

import numpy as np

from autotune.errors import UnfitValues
from autotune.language.types import TYPES
from autotune.storage.packed import Array

CONSTANT, TABLE = "constant", "table"
FORMS = (CONSTANT, "i8", "i16", "f32", TABLE)
"""The quickest to read come first. A table has up to 256 values, and each entry a byte that picks one."""
CODES = 256


def encoded(values: Array, form: str) -> dict[str, Array]:
    """The arrays that hold the values in this form."""
    if (arrays := _attempt(values, form)) is None:
        raise UnfitValues(f"Its values do not all fit the form {form}, which the kernel was compiled for.")
    return arrays


def fits(values: Array, form: str) -> bool:
    """Whether the form holds these values, and a zero for padding, in fewer bytes."""
    smaller = values.itemsize > (TYPES[form].size if form in TYPES else 1)
    padded = values if form == CONSTANT else np.append(values, values.dtype.type(0))
    return smaller and _attempt(padded, form) is not None


def _attempt(values: Array, form: str) -> dict[str, Array] | None:
    if form == CONSTANT:
        first = np.append(values[:1], values.dtype.type(0))[:1]
        return {"values": first} if _same(values, first) else None
    if form == TABLE:
        table = np.unique(values[: 16 * CODES])
        table = table if len(table) > CODES else np.unique(values)
        if len(table) > CODES:
            return None
        codes = np.minimum(np.searchsorted(table, values), CODES - 1).astype(np.uint8)
        return {"values": codes, "table": table} if _same(values, table[codes]) else None
    with np.errstate(all="ignore"):
        narrow = values.real.astype(TYPES[form].numpy)
        return {"values": narrow} if _same(values, narrow.astype(values.dtype)) else None


def _same(values: Array, others: Any) -> bool:
    """A NaN equals nothing, so values that hold one keep their full form."""
    return bool((values == others).all())
