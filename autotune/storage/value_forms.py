"""Smaller forms for the values of a re-stored matrix. Each holds them exactly."""

from __future__ import annotations

import numpy as np

from autotune.errors import UnfitValues
from autotune.language.types import TYPES
from autotune.native.arrays import Array

CONSTANT, TABLE = "constant", "table"
FORMS = (CONSTANT, "i8", "i16", "f32", TABLE)
"""The quickest to read come first. A table has up to 256 values, and each entry a byte that picks one."""
CODES = 256
RECIPROCAL = "reciprocal"
"""A form for divisors, which is no smaller, and is exact only to rounding."""


def encoded(values: Array, form: str) -> dict[str, Array]:
    """The arrays that hold the values in this form."""
    if (arrays := _attempt(values, form)) is None:
        raise UnfitValues(f"Its values do not all fit the form {form}, which the kernel was compiled for.")
    return arrays


def fits(values: Array, form: str) -> bool:
    """Whether the form holds these values, and a zero for padding, in fewer bytes."""
    smaller = values.itemsize > max(1, stored_bytes(values.itemsize, form))
    padded = values if form == CONSTANT else np.append(values, values.dtype.type(0))
    return smaller and _attempt(padded, form) is not None


def stored_bytes(plain_bytes: int, form: str) -> int:
    """What each value takes in a form, or in none."""
    return TYPES[form].size if form in TYPES else {CONSTANT: 0, TABLE: 1}.get(form, plain_bytes)


def same_bits(values: Array, others: Array) -> bool:
    """Unlike `==`, it tells -0.0 from 0.0, and finds a NaN equal to itself. The arrays broadcast."""
    return bool((_bits(values) == _bits(others)).all())


def _attempt(values: Array, form: str) -> dict[str, Array] | None:
    if form == CONSTANT:
        first = np.append(values[:1], values.dtype.type(0))[:1]
        return {"values": first} if same_bits(values, first) else None
    if form == RECIPROCAL:
        return _reciprocals(values)
    if form == TABLE:
        bits = _bits(values)
        table = np.unique(bits[: 16 * CODES])
        table = table if len(table) > CODES else np.unique(bits)
        if len(table) > CODES:
            return None
        return {"values": np.searchsorted(table, bits).astype(np.uint8), "table": table.view(values.dtype)}
    with np.errstate(all="ignore"):
        narrow = values.real.astype(TYPES[form].numpy)
        return {"values": narrow} if same_bits(values, narrow.astype(values.dtype)) else None


def _reciprocals(values: Array) -> dict[str, Array] | None:
    """None unless all are normal numbers, since a product would otherwise be far from the quotient."""
    limits = np.finfo(values.dtype)
    with np.errstate(all="ignore"):
        reciprocals = 1 / values
        sizes = np.abs(reciprocals)
    is_normal = limits.tiny <= sizes.min(initial=1) and sizes.max(initial=1) <= limits.max
    return {"values": reciprocals} if is_normal else None


def _bits(values: Array) -> Array:
    """No integer is as wide as a complex128."""
    return np.ascontiguousarray(values).view(f"u{values.itemsize}" if values.itemsize <= 8 else "S16")
