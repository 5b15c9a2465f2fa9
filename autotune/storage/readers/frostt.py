"""FROSTT's .tns: an entry a line, bare or under the header of MLIR, ParTI or COMET."""

import io
from itertools import islice

import numpy as np

from autotune import limits
from autotune.errors import DataError
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor


def read(data: text.Contents) -> Tensor:
    opening = list(islice((line for line in text.lines(data) if line.words), 3))
    if not opening:
        raise DataError("The file has no entries, and no header that gives its shape.")
    if not _has_two_header_lines(opening):
        return _read_bare(data, opening)
    first, second = opening[:2]
    rank, *promised = first.whole_numbers(len(first.words), "the rank and the entries")
    shape = second.whole_numbers(rank, f"{rank} extents")
    canonical.require_size(shape, sum(promised))
    table = _table(data, second, rank)
    if promised:
        text.require_count(len(table), promised[0])
    # MLIR, which states the count, numbers from 1. ParTI's files may number from 0.
    return _tensor(table, shape, base=1 if promised else _base(table))


def _has_two_header_lines(opening: list[text.Line]) -> bool:
    first, *widths = opening[0].words, *(len(line.words) for line in opening[1:])
    if len(first) > 2 or not widths or first[0] != b"%d" % widths[0]:
        return False
    # The entries of a bare vector have two words each, too.
    return not (len(first) == 2 and widths == [2, 2])


def _read_bare(data: text.Contents, opening: list[text.Line]) -> Tensor:
    first = opening[0]
    rank = max(1, len(first.words) - 1)
    table = _table(data, None, rank)
    base = _base(table)
    top, rest = table[0], table[1:]
    could_be_header = len(rest) and first.words[-1].isdigit() and (rest[:, :-1] <= top[:-1]).all()
    if could_be_header:
        # COMET's header, the extents and then the count, looks like an entry.
        counts_rest = top[-1] == len(rest)
        stands_out = all(b"." in line.words[-1] for line in opening[1:])
        if counts_rest and stands_out:
            return _tensor(rest, [int(extent) for extent in top[:-1]], base)
        if counts_rest or stands_out:
            raise DataError(
                f"Line {first.number}, {text.quoted(first.text)}, may be an entry or a header. Write an "
                "entry's value with a decimal point, or a header in two lines: "
                "the rank and the entries, then the extents."
            )
    return _tensor(table, [int(last) + 1 - base for last in table[:, :-1].max(axis=0)], base)


def _table(data: text.Contents, header: text.Line | None, rank: int) -> np.ndarray:
    limits.require_within(rank, limits.MAX_RANK, "The rank")
    body = text.checked_body(data, header, rank, "real")
    if not body.entries:
        return np.empty((0, rank + 1))
    canonical.require_size((), body.entries)
    canonical.require_room(2 * rank, body.entries)
    entries = body.rewritten or data[header.end if header else text.text_start(data) :]
    # A double holds every coordinate within the limit on extents exactly.
    table = np.loadtxt(io.BytesIO(entries), ndmin=2)
    limits.require_within(int(min(table[:, :-1].max(), 1e30)), limits.MAX_EXTENT, "A coordinate")
    return table


def _base(table: np.ndarray) -> int:
    return 0 if (table[:, :-1] == 0).any() else 1


def _tensor(table: np.ndarray, shape: list[int], base: int) -> Tensor:
    *coordinates, values = table.T
    return canonical.from_coordinates(shape, coordinates, values.copy(), base)
