"""FROSTT's .tns: an entry a line, bare or under the header of MLIR, ParTI, COMET or Tensor Toolbox."""

from itertools import islice

from autotune.errors import DataError
from autotune.storage.readers import canonical, text
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents
from autotune.storage.values import DType


def read(data: Contents, dtype: DType | None) -> Tensor:
    opening = list(islice((line for line in text.lines(data) if line.words), 4))
    if not opening:
        raise DataError("The file has no entries, and no header that gives its shape.")
    if opening[0].words == [b"sptensor"]:
        if len(opening) < 4:
            raise DataError("The file ends before its rank, extents and number of entries. Get it again.")
        [rank], extents, last = opening[1].whole_numbers(1, "the rank"), opening[2], opening[3]
        promised = last.whole_numbers(1, "the number of entries")
    elif _has_two_header_lines(opening[:3]):
        rank, *promised = opening[0].whole_numbers(len(opening[0].words), "the rank and the entries")
        extents = last = opening[1]
    else:
        return _read_bare(data, opening[:3], dtype)
    shape = extents.whole_numbers(rank, f"{rank} extents")
    canonical.require_size(shape, sum(promised))
    coordinates, values = text.table(data, last, rank, "real", dtype)
    if promised:
        text.require_count(len(values), promised[0])
    # The formats that state the count number from 1. ParTI's files may number from 0.
    base = 1 if promised else text.first_index(coordinates)
    return canonical.from_coordinates(shape, list(coordinates), values, dtype, base)


def _has_two_header_lines(opening: list[text.Line]) -> bool:
    first, *widths = opening[0].words, *(len(line.words) for line in opening[1:])
    if len(first) > 2 or not widths or first[0] != b"%d" % widths[0]:
        return False
    if len(first) == 1:
        return True
    # The entries of a bare vector have two words each, too.
    return widths != [2, 2] and all(word.isdigit() for line in opening[:2] for word in line.words)


def _read_bare(data: Contents, opening: list[text.Line], dtype: DType | None) -> Tensor:
    first = opening[0]
    coordinates, values = text.table(data, None, max(1, len(first.words) - 1), "real", dtype)
    base = text.first_index(coordinates)
    shape = [int(last) + 1 - base for last in coordinates.max(axis=1)]
    top, rest = coordinates[:, :1], coordinates[:, 1:]
    if len(values) > 1 and first.words[-1].isdigit() and (rest <= top).all():
        # COMET's header, the extents and then the count, looks like an entry.
        counts_rest = values[0] == len(values) - 1
        stands_out = all(b"." in line.words[-1] for line in opening[1:])
        if counts_rest and stands_out:
            shape, coordinates, values = [int(extent) for extent in top[:, 0]], rest, values[1:]
        elif counts_rest or stands_out:
            raise DataError(
                f"Line {first.number}, {text.quoted(first.text)}, may be an entry or a header. Write an "
                "entry's value with a decimal point, or a header in two lines: "
                "the rank and the entries, then the extents."
            )
    return canonical.from_coordinates(shape, list(coordinates), values, dtype, base)
