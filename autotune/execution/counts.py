"""The `counts` buffer, through which generated code and its caller agree on the room for a sparse result.

It has these fields for each thread and each region.
"""

from autotune.language.formats import Format

START, LIMIT, SPARE, END = range(FIELDS := 4)


def regions(format: Format) -> list[range]:
    """The runs of sparse levels that share their positions."""
    return list(dict.fromkeys(format.region(d) for d, level in enumerate(format.levels) if not level.dense))
