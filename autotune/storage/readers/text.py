"""Lines of coordinates and values: checked, and rewritten where a fast parser would misread them."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np

from autotune import limits
from autotune.errors import DataError, MisfitError
from autotune.frozen import frozen
from autotune.memory import require_memory
from autotune.storage.readers import canonical
from autotune.storage.readers.contents import Contents, blocks_of_lines, taken
from autotune.storage.readers.plain import NUMBERS_IN, ValueKind, count_plain_lines
from autotune.storage.values import DType

_MOST_THREADS = 8
_LINE = re.compile(rb"(?=[\s\S])([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_COMMENT = re.compile(rb"[%#].*")
REAL = re.compile(rb"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[ed][-+]?\d+)?|inf|infinity|nan)", re.IGNORECASE)
_WHOLE = re.compile(rb"\+?(\d{1,30})(?:\.0*)?")
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")


@frozen
class Line:
    number: int
    text: bytes
    end: int

    @property
    def words(self) -> list[bytes]:
        return _words(self.text)

    def whole_numbers(self, count: int, meaning: str) -> list[int]:
        matches = [_WHOLE.fullmatch(word) for word in self.words]
        if len(matches) != count or not all(matches):
            raise DataError(f"Line {self.number} should give {meaning}, but is {quoted(self.text)}.")
        return [int(match[1]) for match in matches if match]


@frozen
class Body:
    """The entries of a file. `rewritten` is None where they are plain as they stand."""

    entries: int
    rewritten: bytes | None


def quoted(text: bytes) -> str:
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:60].decode(errors="replace"))
    return f'"{shown}{"..." if len(text) > 60 else ""}"'


def text_start(data: Contents) -> int:
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise DataError("The file is UTF-16 text. Save it as UTF-8.")
    return len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0


def lines(data: Contents) -> Iterator[Line]:
    for number, match in enumerate(_LINE.finditer(data, text_start(data)), start=1):
        yield Line(number, match[1], match.end())


def checked_body(data: Contents, header: Line | None, coordinates: int, value: ValueKind) -> Body:
    """Checks all that follows the last line of the header."""
    spans = list(blocks_of_lines(data, header.end if header else text_start(data)))

    def count(span: slice) -> int | None:
        return count_plain_lines(taken(data, span), coordinates, value)

    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as threads:
        counts = list(threads.map(count, spans) if len(spans) > 1 else map(count, spans))
    if None not in counts:
        return Body(sum(filter(None, counts)), None)

    require_memory(3 * len(data), "Rewriting the file's numbers")
    blocks = []
    lines_before = header.number if header else 0
    for span, line_count in zip(spans, counts):
        block = data[span]
        if line_count is None:
            line_count = len(block.splitlines())
            block = _rewrite(block, lines_before, coordinates, value)
        blocks.append(block)
        lines_before += line_count
    rewritten = b"".join(blocks)
    return Body(rewritten.count(b"\n"), rewritten)


def table(
    data: Contents, header: Line | None, rank: int, value: ValueKind, dtype: DType | None
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates, a row for each dimension, and the values of the entries that follow the header."""
    limits.require_within(rank, limits.MAX_RANK, "The rank")
    body = checked_body(data, header, rank, value)
    canonical.require_size((), body.entries)
    canonical.require_room(2 * rank, body.entries)
    entries = body.rewritten or data[header.end if header else text_start(data) :]
    # A double holds every coordinate within the limit on extents exactly.
    width = rank + NUMBERS_IN[value]
    columns = np.loadtxt(io.BytesIO(entries), ndmin=2).T if body.entries else np.empty((width, 0))
    coordinates = columns[:rank]
    limits.require_within(int(min(coordinates.max(initial=0), 1e30)), limits.MAX_EXTENT, "A coordinate")
    if value == "pattern":
        return coordinates, np.ones(body.entries)
    if value == "complex":
        return coordinates, np.ascontiguousarray(columns[rank:].T).view(np.complex128).ravel()
    # Integers this large have not come through a double unchanged.
    if dtype is not None and canonical.is_exact(dtype) and (np.abs(columns[rank]) >= 2**53).any():
        return coordinates, _exact_integers(entries.split()[rank::width], dtype)
    return coordinates, columns[rank].copy()


def _exact_integers(words: list[bytes], dtype: DType) -> np.ndarray:
    bounds, exact = np.iinfo(dtype), np.empty(len(words), dtype)
    for place, word in enumerate(words):
        number = Decimal(word.decode())
        if not (number.is_finite() and bounds.min <= number <= bounds.max and number == int(number)):
            raise MisfitError(f"It holds {quoted(word)}, which is no whole number in the range of {dtype}.")
        exact[place] = int(number)
    return exact


def first_index(coordinates: np.ndarray) -> int:
    """For a file that does not say."""
    return 0 if (coordinates == 0).any() else 1


def require_count(found: int, promised: int) -> None:
    if found != promised:
        advice = "It may be cut short: get it again, or correct" if found < promised else "Correct"
        raise DataError(
            f"The header promises {promised:,} entries, but the file has {found:,}. {advice} the header."
        )


def numbers(words: list[bytes], number: type) -> np.ndarray:
    """`number` is `int` or `float`."""
    parsed: np.ndarray = np.empty(len(words), number)
    for place, word in enumerate(words):
        try:
            parsed[place] = number(word)
        except (ValueError, OverflowError):
            wanted = "a whole number of 64 bits" if number is int else "a number"
            raise DataError(f"Item {place + 1:,}, {quoted(word)}, is not {wanted}.") from None
    return parsed


def has_nul(data: Contents) -> bool:
    return any(b"\0" in taken(data, span) for span in blocks_of_lines(data, 0))


def _words(text: bytes) -> list[bytes]:
    return _COMMENT.sub(b"", text).split()


def _rewrite(block: bytes, lines_before: int, coordinates: int, value: ValueKind) -> bytes:
    # Fortran's habits touch every line, and are mended without a loop over them.
    mended = block.translate(FORTRAN_EXPONENTS).replace(b" +", b" ").rstrip() + b"\n"
    if b"+-" not in block and b"+ " not in block and count_plain_lines(mended, coordinates, value):
        return mended
    entries = []
    for number, text in enumerate(block.splitlines(), start=lines_before + 1):
        if words := _words(text):
            try:
                entries.append(_entry(words, coordinates, value))
            except DataError as error:
                raise DataError(f"Line {number}, {quoted(text)}: {error}") from None
    return b"".join(entries)


def _entry(words: list[bytes], coordinates: int, value: ValueKind) -> bytes:
    if any(b"," in word for word in words):
        raise DataError("It has a comma. Write decimals with a point, and put spaces between numbers.")
    if len(words) != (width := coordinates + NUMBERS_IN[value]):
        raise DataError(f"An entry of this file has {width} numbers, not {len(words)}.")
    numbers = []
    for word in words[:coordinates]:
        if not (match := _WHOLE.fullmatch(word)):
            raise DataError(f"A coordinate is a positive whole number, not {quoted(word)}.")
        numbers.append(match[1])
    for word in words[coordinates:]:
        if not REAL.fullmatch(word):
            raise DataError(f"{quoted(word)} is not a number. Write it like -1.5e3.")
        numbers.append(word.removeprefix(b"+").translate(FORTRAN_EXPONENTS))
        if value == "integer" and not float(numbers[-1]).is_integer():
            raise DataError(f'The file is declared "integer", but holds {quoted(word)}. Declare it "real".')
    return b" ".join(numbers) + b"\n"
