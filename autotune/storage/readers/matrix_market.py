"""Matrix Market. SciPy parses the entries, and its result counts only for text that it reads rightly."""

import io
import math
import os
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import IO, Any

import numpy as np
import scipy.io

from autotune.errors import DataError, suggestion
from autotune.frozen import frozen
from autotune.memory import require_memory
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents, as_stream
from autotune.storage.readers.plain import ValueKind
from autotune.storage.values import DType
from autotune.system import address_space_limit

BANNER = re.compile(rb"(?:\xef\xbb\xbf)?\s*%%?\s*MatrixMarket\b", re.IGNORECASE)

_FIELDS: dict[str, ValueKind] = {
    "real": "real",
    "float": "real",
    "double": "real",
    "integer": "integer",
    "unsigned-integer": "integer",
    "complex": "complex",
    "pattern": "pattern",
}
_RANKS = {"matrix": 2, "vector": 1, "tensor": None}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_PLAIN_HEADER = re.compile(
    rb"%%MatrixMarket matrix [a-z]+ (?:real|complex|pattern|integer) "
    rb"(?:general|symmetric|skew-symmetric|hermitian)\r?\n"
    rb"(?:%[ -~\t]*\r?\n)*+ *\d+(?: +\d+)+ *\r?\n"
)
_STACK_BYTES = 8 * 2**20
_EXAMPLE = '"%%MatrixMarket matrix coordinate real general"'


@frozen
class _Header:
    dense: bool
    field: ValueKind
    symmetry: str
    shape: tuple[int, ...]
    entries: int
    last_line: text.Line

    @property
    def most_stored(self) -> int:
        return self.entries * (1 if self.symmetry == "general" else 2)

    def plain(self) -> bytes:
        layout, count = ("array", "") if self.dense else ("coordinate", f" {self.entries}")
        # As reals, integers may be spelled 2.0 or pass 64 bits.
        field = "real" if self.field == "integer" else self.field
        rows, columns = self.shape
        return f"%%MatrixMarket matrix {layout} {field} {self.symmetry}\n{rows} {columns}{count}\n".encode()


def read(data: Contents, dtype: DType | None) -> Tensor:
    header = _header(data)
    dense_triangle = header.dense and header.symmetry != "general"
    if len(header.shape) != 2 or not header.entries or canonical.is_exact(dtype) or dense_triangle:
        return _read_as_table(data, header, dtype)
    draft = _draft(data, header)
    with ThreadPoolExecutor(1) as background:
        # Sorting uses one core, so checking the text meanwhile costs little.
        finished = None if draft is None else background.submit(_finish, draft, header, dtype)
        body = text.checked_body(data, header.last_line, 0 if header.dense else 2, header.field)
    text.require_count(body.entries, header.entries)
    if finished and body.rewritten is None:
        return finished.result()
    del draft, finished
    canonical.require_room(2, header.most_stored)
    return _finish(_parse(data, header, body.rewritten or data[header.last_line.end :]), header, dtype)


def _read_as_table(data: Contents, header: _Header, dtype: DType | None) -> Tensor:
    """Slower than SciPy, but takes any rank, keeps integers exact, and checks a dense triangle's diagonal."""
    rank = 0 if header.dense else len(header.shape)
    coordinates, values = text.table(data, header.last_line, rank, header.field, dtype)
    text.require_count(len(values), header.entries)
    if header.dense and header.symmetry == "general":
        return canonical.dense(values.reshape(header.shape, order="F"), dtype)
    if header.dense:
        coordinates = (
            np.array(np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric")))[::-1] + 1
        )
    whole = canonical.mirrored(list(coordinates), values, header.symmetry, base=1)
    tensor = canonical.from_coordinates(header.shape, *whole, dtype, base=1)
    return tensor.toarray() if header.dense else tensor


def _draft(data: Contents, header: _Header) -> Any:
    """SciPy's reading of the unchecked text, or None where it fails or might crash."""
    # SciPy runs off its buffer on a line that has no newline, or has a NUL before it.
    if data[-1:] != b"\n" or text.has_nul(data):
        return None
    if header.dense or not 0 < header.entries < len(data):
        return None
    if not _PLAIN_HEADER.fullmatch(data[: header.last_line.end]):
        return None
    canonical.require_room(2, header.most_stored)
    try:
        return _mmread(as_stream(data))
    except (ValueError, OverflowError):
        return None


def _finish(matrix: Any, header: _Header, dtype: DType | None) -> Tensor:
    if header.dense:
        return canonical.dense(matrix, dtype)
    if header.symmetry != "general":
        # SciPy appends the mirror images to the file's own entries.
        rows, columns, values = (array[: header.entries] for array in (*matrix.coords, matrix.data))
        canonical.require_one_triangle(rows, columns, values, header.symmetry)
    return canonical.canonical(matrix, dtype)


def _parse(data: Contents, header: _Header, entries: bytes) -> Tensor:
    try:
        return _mmread(io.BytesIO(header.plain() + entries))
    except (ValueError, OverflowError) as error:
        # SciPy's line number counts the rewritten text, whose header has two lines and no comments.
        if header.dense or not (place := re.match(r"Line (\d+): ", str(error))):
            raise
        listed = (line for line in text.lines(data) if line.number > header.last_line.number and line.words)
        line = next(islice(listed, int(place[1]) - 3, None))
        raise DataError(
            f"Line {line.number}, {text.quoted(line.text)}: The entry lies outside the "
            f"{header.shape[0]} x {header.shape[1]} matrix. Rows and columns count from 1."
        ) from None


def _mmread(source: IO[bytes]) -> Any:
    if address_space_limit() is not None:
        # SciPy starts a thread a core, and hangs if only some find room for their stacks.
        require_memory(_STACK_BYTES * ((os.cpu_count() or 1) + 2), "Starting the reader's threads")
    return scipy.io.mmread(source, spmatrix=False)


def _header(data: Contents) -> _Header:
    lines = (line for line in text.lines(data) if line.text.strip())
    first = next(lines, None)
    if first is None or not (banner := BANNER.match(first.text)):
        raise DataError(f"The file does not start with a Matrix Market banner, such as {_EXAMPLE}.")
    words = first.text[banner.end() :].decode(errors="replace").lower().split()
    if len(words) != 4:
        raise DataError(f"The banner {text.quoted(first.text)} should have five words, as in {_EXAMPLE}.")
    for word, known in zip(words, (list(_RANKS), ["coordinate", "array"], list(_FIELDS), _SYMMETRIES)):
        if word not in known:
            raise DataError(
                f"The banner has the unknown word {text.quoted(word.encode())}. {suggestion(word, known)}"
            )
    dense, field = words[1] == "array", _FIELDS[words[2]]
    symmetry = words[3] if field == "complex" else words[3].replace("hermitian", "symmetric")
    if dense and field == "pattern":
        raise DataError('An "array" file lists values, so it cannot be a "pattern". Correct the banner.')

    sizes = next((line for line in lines if line.words), None)
    if sizes is None:
        raise DataError("The file ends before the line that gives its size. Get it again.")
    rank = _RANKS[words[0]] or max(1, len(sizes.words) - (not dense))
    meaning = {1: "the length", 2: "the rows and columns"}.get(rank, "the extents")
    numbers = sizes.whole_numbers(rank + (not dense), meaning if dense else f"{meaning}, then the entries")
    shape = tuple(numbers[:rank])
    canonical.require_size(shape, 0)
    if symmetry != "general" and shape != (shape[0], shape[0]):
        raise DataError(
            f'A {symmetry} matrix is square, but this is {" x ".join(map(str, shape))}. Declare it "general".'
        )
    entries = math.prod(shape) if dense else numbers[-1]
    if dense and symmetry != "general":
        entries = (entries + (-shape[0] if symmetry == "skew-symmetric" else shape[0])) // 2
    canonical.require_size(shape, entries)
    return _Header(dense, field, symmetry, shape, entries, sizes)
