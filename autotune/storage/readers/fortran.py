"""Numbers in the fixed-width fields of a Fortran format, such as (1P,4E20.12)."""

import math
import re
from contextlib import suppress

import numpy as np

from autotune.errors import DataError
from autotune.storage.readers import text

_ONE_KIND_OF_FIELD = re.compile(rb"\((?:-?\d+P,?)?\d*(?:ES|[IEDFG])([1-9]\d?)(?:\.\d+(?:E\d)?)?\)")
_REPEAT = re.compile(rb"(?<![.\d])\d+(?=[(A-Z])")
_MOST_REPEATS = 10**4
# Fortran may drop an exponent's letter: 1.5-100.
_BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d)")


def formats_in(line: bytes) -> list[bytes]:
    """The outermost groups in parentheses, in capitals and without blanks."""
    found, depth = [], 0
    for piece in re.split(rb"([()])", line.upper().replace(b" ", b"")):
        if piece == b"(" and not depth:
            found.append(b"")
        if depth or piece == b"(":
            found[-1] += piece
            depth += (piece == b"(") - (piece == b")")
    return found


def read_fields(cards: list[bytes], format: bytes, count: int) -> np.ndarray:
    """The `count` numbers on these lines: integers under the descriptor I, and otherwise floats."""
    # Some writers misstate their widths, so those matter only where the fields touch.
    fields = b" ".join(cards).split()
    if len(fields) != count and (simple := _ONE_KIND_OF_FIELD.fullmatch(format)):
        width = int(simple[1])
        fields = [card[start : start + width] for card in cards for start in range(0, len(card), width)]
    if len(fields) == count:
        if b"I" in format:
            return text.numbers(fields, int)
        with suppress(ValueError):
            return _self_explaining(fields, scaled=bool(re.search(rb"[1-9]0*P", format)))
    return _as_fortran_reads(cards, format, count)


def _self_explaining(fields: list[bytes], scaled: bool) -> np.ndarray:
    """Raises ValueError unless each field means what it says, whatever the format's decimals and scale."""
    joined = _BARE_EXPONENT.sub(b"e", b"\n".join(fields).translate(text.FORTRAN_EXPONENTS)).lower()
    if joined.count(b".") != len(fields) or (scaled and joined.count(b"e") != len(fields)):
        raise ValueError("A field depends on its format.")
    return text.numbers(joined.replace(b"e ", b"e+").splitlines(), float)


def _as_fortran_reads(cards: list[bytes], format: bytes, count: int) -> np.ndarray:
    """Follows the format to the letter, some twenty times as slowly."""
    from fortranformat import FortranRecordReader

    if len(format) > 80 or math.prod(int(n) or 1 for n in _REPEAT.findall(format)) > _MOST_REPEATS:
        raise DataError(f"The Fortran format {text.quoted(format)} has too many fields for a line.")
    try:
        reader = FortranRecordReader(format.decode())
    except Exception:
        # The library's own exception is private.
        raise DataError(f"{text.quoted(format)} is no Fortran format. Correct line 4.") from None
    numbers = []
    for card in cards:
        try:
            numbers += [number for number in reader.read(card.decode()) if number is not None]
        except ValueError:
            raise DataError(f"{text.quoted(card)} does not fit the format {text.quoted(format)}.") from None
    if len(numbers) != count:
        raise DataError(
            f"The header promises {count:,} numbers, but there are {len(numbers):,}. Get the file again."
        )
    return np.array(numbers, int if b"I" in format else float)
