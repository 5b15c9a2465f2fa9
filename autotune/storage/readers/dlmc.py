"""The Deep Learning Matrix Collection's .smtx: the sizes, the row positions and the columns, a line each."""

from itertools import islice

import numpy as np

from autotune.errors import DataError, located
from autotune.frozen import replace
from autotune.memory import require_memory
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents
from autotune.storage.values import DType

_BYTES_PER_CHARACTER = 16


def read(data: Contents, dtype: DType | None) -> Tensor:
    require_memory(_BYTES_PER_CHARACTER * len(data), "Reading the file")
    lines = list(islice((line for line in text.lines(data) if line.words), 4))
    if len(lines) not in (2, 3):
        raise DataError(
            'A .smtx file has three lines: "rows, columns, entries", the positions and the columns.'
        )
    sizes = replace(lines[0], text=lines[0].text.replace(b",", b" "))
    rows, columns, entries = sizes.whole_numbers(3, "the rows, columns and entries")
    canonical.require_size((rows, columns), entries)
    with located("The row positions"):
        positions = text.numbers(lines[1].words, int)
    with located("The columns"):
        column = text.numbers(lines[2].words if len(lines) == 3 else [], int)
    text.require_count(len(column), entries)
    row = canonical.outer_coordinates(positions, rows, entries)
    return canonical.from_coordinates((rows, columns), (row, column), np.ones(entries), dtype)
