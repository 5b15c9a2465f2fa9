"""Smaller forms for the values of a re-stored matrix. Each holds them exactly."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from autotune.errors import UnfitValues
from autotune.language.types import TYPES
from autotune.native.arrays import Array, DType

CONSTANT, TABLE = "constant", "table"
FORMS = (CONSTANT, "i8", "i16", "f32", TABLE)
"""The quickest to read come first. A table has up to 256 values, and each entry a byte that picks one."""
CODES = 256
# So many values, and what is made of them, stay in a cache.
_CHUNK = 2**15
RECIPROCAL = "reciprocal"
"""A form for divisors, which is no smaller, and is exact only to rounding."""


def encoded(values: Array, form: str) -> dict[str, Array]:
    """The arrays that hold the values in this form."""
    if (arrays := _attempt(values, form)) is None:
        raise UnfitValues(f"Its values do not all fit the form {form}, which the kernel was compiled for.")
    return arrays


def fits(values: Array, form: str) -> bool:
    """Whether the form holds these values in fewer bytes."""
    smaller = values.itemsize > max(1, stored_bytes(values.itemsize, form))
    return smaller and _attempt(values, form) is not None


def stored_bytes(plain_bytes: int, form: str) -> int:
    """What each value takes in a form, or in none."""
    return TYPES[form].size if form in TYPES else {CONSTANT: 0, TABLE: 1}.get(form, plain_bytes)


def same_bits(values: Array, others: Array) -> bool:
    """Unlike `==`, it tells -0.0 from 0.0, and finds a NaN equal to itself. The arrays broadcast."""
    return bool((_bits(values) == _bits(others)).all())


def _attempt(values: Array, form: str) -> dict[str, Array] | None:
    if form == CONSTANT:
        first = np.append(values[:1], values.dtype.type(0))[:1]
        return (
            {"values": first} if all(same_bits(values[chunk], first) for chunk in _chunks(values)) else None
        )
    if form == RECIPROCAL:
        return _reciprocals(values)
    return _coded(values) if form == TABLE else _narrowed(values, TYPES[form].numpy)


def _chunks(values: Array) -> Iterator[slice]:
    return (slice(first, first + _CHUNK) for first in range(0, len(values), _CHUNK))


def _narrowed(values: Array, dtype: DType) -> dict[str, Array] | None:
    narrow = np.empty(len(values), dtype)
    with np.errstate(all="ignore"):
        for chunk in _chunks(values):
            narrow[chunk] = values[chunk].real
            if not same_bits(values[chunk], narrow[chunk].astype(values.dtype)):
                return None
    return {"values": narrow}


def _coded(values: Array) -> dict[str, Array] | None:
    """The code 0 stands for zero, which pads a format."""
    table, codes = _bits(np.zeros(1, values.dtype)), np.empty(len(values), np.uint8)
    for chunk in _chunks(values):
        if len(table := np.union1d(table, _bits(values[chunk]))) > CODES:
            return None
    for chunk in _chunks(values):
        codes[chunk] = np.searchsorted(table, _bits(values[chunk]))
    return {"values": codes, "table": table.view(values.dtype)}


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
