"""Rutherford-Boeing and Harwell-Boeing: compressed columns, in the fixed-width fields of Fortran."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from autotune.errors import DataError, located
from autotune.memory import require_memory
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor

_TYPE = re.compile(rb"\s*([rcipq])([usrhz])([ae])\s+(\d{1,30})\s+(\d{1,30})\s+(\d{1,30})\b", re.IGNORECASE)
_FORMAT = re.compile(rb"\((?:(-?\d{1,2})P,?)?\d*(?:ES|[IEDFG])([1-9]\d?)(?:\.\d+(?:E\d)?)?\)", re.IGNORECASE)
# Fortran drops the letter to make room for a third digit: 1.5-100.
_BARE_EXPONENT = re.compile(rb"(?<=[\d.])(?=[-+]\d{3})")
_BYTES_PER_NUMBER = 64


def read(data: text.Contents) -> Tensor:
    lines = text.lines(data)
    header = list(islice(lines, 4))
    if len(header) < 4 or not (kind := _TYPE.match(header[2].text)):
        raise DataError('Line 3 should give the type, rows, columns and entries, as in "rua 479 479 1910".')
    field, symmetry, assembly = (letter.lower() for letter in kind.groups()[:3])
    rows, columns, entries = map(int, kind.groups()[3:])
    if field == b"c":
        raise DataError(canonical.COMPLEX)
    if assembly == b"e":
        raise DataError("The matrix is a list of finite elements. Assemble it, and save the result.")
    if symmetry in b"shz" and rows != columns:
        raise DataError(f"The matrix is declared symmetric, but is {rows} x {columns}. Correct line 3.")
    canonical.require_size((rows, columns), entries)
    require_memory(_BYTES_PER_NUMBER * min(entries + columns, len(data)), "Reading the file")

    _, *cards = header[1].whole_numbers(5 if len(header[1].words) > 4 else 4, "the lines in each section")
    if any(cards[3:]):
        next(lines, None)  # It describes the right-hand sides, which come last.
    formats = list(_FORMAT.finditer(header[3].text.replace(b" ", b"")))
    has_values = field in b"ri"
    if len(formats) < 2 + has_values:
        raise DataError('Line 4 should give the Fortran formats, as in "(16I5) (20I4) (5E15.7)".')

    with located("The column positions"):
        positions = _section(lines, cards[0], formats[0], columns + 1, int)
    with located("The rows"):
        row = _section(lines, cards[1], formats[1], entries, int)
    with located("The values"):
        values = _section(lines, cards[2], formats[2], entries, float) if has_values else np.ones(entries)
    column = canonical.outer_coordinates(positions, columns, entries, base=1)
    if symmetry in b"shz":
        skew = symmetry == b"z"
        canonical.require_one_triangle(row - 1, column - 1, values, skew)
        off = row != column
        row, column = np.concatenate([row, column[off]]), np.concatenate([column, row[off]])
        values = np.concatenate([values, -values[off] if skew else values[off]])
    return canonical.from_coordinates((rows, columns), (row, column), values, base=1)


def _section(
    lines: Iterator[text.Line], line_count: int, fortran: re.Match[bytes], count: int, number: type
) -> np.ndarray:
    cards = [line.text.rstrip() for line in islice(lines, min(line_count, count))]
    # Some writers misstate their widths, so those matter only where the fields touch.
    words = b" ".join(cards).split()
    if len(words) != count:
        width = int(fortran[2])
        words = [card[start : start + width] for card in cards for start in range(0, len(card), width)]
    if len(words) != count:
        raise DataError(
            f"The header promises {count:,} numbers, but there are {len(words):,}. Get the file again."
        )
    if number is int:
        return text.numbers(words, int)
    joined = _BARE_EXPONENT.sub(b"e", b"\n".join(words).translate(text.FORTRAN_EXPONENTS)).lower()
    words = joined.replace(b"e ", b"e+").splitlines()
    values = text.numbers(words, float)
    if scale := int(fortran[1] or 0):
        # A scale factor applies only to fields that have no exponent.
        values[np.array([b"e" not in word for word in words], bool)] /= 10.0**scale
    return values
