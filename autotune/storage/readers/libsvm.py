"""LIBSVM and SVMlight: a row a line, as a label and then `column:value` pairs. The labels are dropped."""

import re

import numpy as np

from autotune.errors import DataError
from autotune.memory import require_memory
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents
from autotune.storage.values import DType

_LABEL = rb"[-+.\d][-+.,\de]*+"
_ROW = re.compile(
    rb"\s*(?:%b(?!\S)\s*)?(?:qid:\d+(?!\S)\s*)?((?:\d++:%b(?!\S)\s*+)*+)" % (_LABEL, text.REAL.pattern),
    re.IGNORECASE,
)
_PAIR = rb"(?:qid|\d+):%b" % text.REAL.pattern
# With no label, one pair before other text may as well be a time of day.
_FIRST_ROW = rb"%b[ \t]+%b|%b[ \t]*(?:[\r\n#]|\Z|[ \t]%b)" % (_LABEL, _PAIR, _PAIR, _PAIR)
SIGNATURE = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*(?:#.*|%b[ \t]*)[\r\n])*+\s*(?:%b)" % (_LABEL, _FIRST_ROW), re.IGNORECASE
)
_BYTES_PER_CHARACTER = 6


def read(data: Contents, dtype: DType | None) -> Tensor:
    require_memory(_BYTES_PER_CHARACTER * len(data), "Reading the file")
    entries, lengths = [], []
    for line in text.lines(data):
        if not (written := line.text.partition(b"#")[0]).strip():
            continue
        row = _ROW.match(written)
        assert row
        if rest := written[row.end() :].split():
            raise DataError(
                f"Line {line.number} has {text.quoted(rest[0])}, where LIBSVM has a pair such as 7:0.5."
            )
        pairs = row[1].split()
        lengths.append(len(pairs))
        entries.append(b"\n".join([*pairs, b""]).replace(b":", b" "))
    if not any(lengths):
        raise DataError("The file has no entries, so its number of columns cannot be told.")
    [columns], values = text.table(b"".join(entries), None, 1, "real", dtype)
    base = text.first_index(columns)
    rows, shape = (
        np.repeat(np.arange(len(lengths)) + base, lengths),
        (len(lengths), int(columns.max()) + 1 - base),
    )
    return canonical.from_coordinates(shape, (rows, columns), values, dtype, base)
