"""Tells, faster than a parser could, whether every line of a block is plain: whole numbers, then a value.

Each class of character is a bit set, with one bit a byte. Every line has one cursor bit, and all
cursors step through the grammar together: adding a class to them carries each past its run of that class.
A cursor that meets the wrong character is dropped, so the block is plain if all reach their newlines.
"""

from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

ValueKind: TypeAlias = Literal["real", "integer", "complex", "pattern"]
NUMBERS_IN: dict[ValueKind, int] = {"real": 1, "integer": 1, "complex": 2, "pattern": 0}


def count_plain_lines(block: bytes, coordinates: int, value: ValueKind) -> int | None:
    """The number of lines, or None unless SciPy and NumPy read each just as it is written."""
    if not block.endswith(b"\n"):
        return None
    # The padding fills the last word of each bit set, and belongs to no class.
    text = np.frombuffer(block + bytes(64 - len(block) % 64), np.uint8)
    flags = np.empty(len(text), bool)

    def class_of(characters: bytes) -> np.ndarray:
        present = [_pack(np.equal(text, c, out=flags)) for c in characters if c in block]
        return reduce(np.bitwise_or, present) if present else np.zeros(len(text) // 64, "<u8")

    digit = _pack(np.less(np.subtract(text, ord("0"), out=flags.view(np.uint8)), 10, out=flags))
    blank, newline, minus = class_of(b" \t"), class_of(b"\n"), class_of(b"-")
    cursors = _add(newline, newline)
    cursors[0] |= 1
    if (cursors & blank).any():
        cursors = _skip_any(cursors, blank)
    for column in range(coordinates):
        cursors = _skip_some(cursors, digit)
        if column + 1 < coordinates or value != "pattern":
            cursors = _skip_some(cursors, blank)
    if value == "integer":
        cursors = _skip_some(_skip_optional(cursors, minus), digit)
    elif value != "pattern":
        point, exponent = class_of(b"."), class_of(b"eE")
        for part in range(NUMBERS_IN[value]):
            cursors = _skip_optional(_skip_some(cursors, blank) if part else cursors, minus)
            whole = _skip_optional(_skip_some(cursors, digit), point)
            cursors = _skip_any(whole | _skip_one(cursors, point) & digit, digit)
            if exponent.any():
                signed = _skip_optional(_skip_one(cursors, exponent), minus | class_of(b"+"))
                cursors = cursors & ~exponent | _skip_some(signed, digit)
    if (newline & ~cursors).any():
        cursors = _skip_optional(_skip_any(cursors, blank), class_of(b"\r"))
    return None if (newline & ~cursors).any() else int(np.bitwise_count(newline).sum())


def _pack(flags: np.ndarray) -> np.ndarray:
    return np.packbits(flags, bitorder="little").view("<u8")


def _add(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    # A carry crosses one word only. A longer run loses its cursor, which errs on the safe side.
    total = left + right
    total[1:] += (total < left)[:-1]
    return total


def _skip_any(cursors: np.ndarray, members: np.ndarray) -> np.ndarray:
    return _add(cursors, members) & ~members


def _skip_some(cursors: np.ndarray, members: np.ndarray) -> np.ndarray:
    return _skip_any(cursors & members, members)


def _skip_optional(cursors: np.ndarray, members: np.ndarray) -> np.ndarray:
    return _add(cursors, cursors & members)


def _skip_one(cursors: np.ndarray, members: np.ndarray) -> np.ndarray:
    met = cursors & members
    return _add(met, met)
