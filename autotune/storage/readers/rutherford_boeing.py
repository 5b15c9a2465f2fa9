"""Rutherford-Boeing and Harwell-Boeing: compressed columns, in the fixed-width fields of Fortran."""

import re
from itertools import islice

import numpy as np

from autotune.errors import DataError, located
from autotune.memory import require_memory
from autotune.storage.readers import canonical, fortran, text
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents
from autotune.storage.values import DType

_TYPE = re.compile(rb"\s*([rcipq])([usrhz])([ae])\s+(\d{1,30})\s+(\d{1,30})\s+(\d{1,30})\b", re.IGNORECASE)
_SYMMETRIES = {b"s": "symmetric", b"h": "hermitian", b"z": "skew-symmetric"}
_BYTES_PER_NUMBER = 64


def has_header(opening: bytes) -> bool:
    lines = opening.splitlines()
    return len(lines) > 3 and bool(_TYPE.match(lines[2])) and b"(" in lines[3]


def read(data: Contents, dtype: DType | None) -> Tensor:
    lines = text.lines(data)
    header = list(islice(lines, 4))
    if len(header) < 4 or not (kind := _TYPE.match(header[2].text)):
        raise DataError('Line 3 should give the type, rows, columns and entries, as in "rua 479 479 1910".')
    field, symmetry, assembly = (letter.lower() for letter in kind.groups()[:3])
    rows, columns, entries = map(int, kind.groups()[3:])
    if assembly == b"e":
        raise DataError("The matrix is a list of finite elements. Assemble it, and save the result.")
    if symmetry in _SYMMETRIES and rows != columns:
        raise DataError(f"The matrix is declared symmetric, but is {rows} x {columns}. Correct line 3.")
    canonical.require_size((rows, columns), entries)
    require_memory(_BYTES_PER_NUMBER * min(entries + columns, len(data)), "Reading the file")

    _, *cards = header[1].whole_numbers(5 if len(header[1].words) > 4 else 4, "the lines in each section")
    if any(cards[3:]):
        next(lines, None)  # It describes the right-hand sides, which come last.
    formats = fortran.formats_in(header[3].text)
    numbers_per_value = {b"r": 1, b"i": 1, b"c": 2}.get(field, 0)
    if len(formats) < 2 + bool(numbers_per_value) or not all(b"I" in format for format in formats[:2]):
        raise DataError('Line 4 should give the Fortran formats, as in "(16I5) (20I4) (5E15.7)".')

    def section(index: int, title: str, count: int) -> np.ndarray:
        section_lines = [line.text.rstrip() for line in islice(lines, min(cards[index], count))]
        with located(title):
            return fortran.read_fields(section_lines, formats[index], count)

    positions, row = section(0, "The column positions", columns + 1), section(1, "The rows", entries)
    values = section(2, "The values", numbers_per_value * entries) if numbers_per_value else np.ones(entries)
    if field == b"c":
        values = values.astype(np.float64).view(np.complex128)
    column = canonical.outer_coordinates(positions, columns, entries, base=1)
    whole = canonical.mirrored((row, column), values, _SYMMETRIES.get(symmetry, "general"), base=1)
    return canonical.from_coordinates((rows, columns), *whole, dtype, base=1)
