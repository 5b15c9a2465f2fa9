"""Tables and figures for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

_PIPE_WIDTH = 400


def duration(seconds: float) -> str:
    for unit, size in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"
    return f"{seconds:.3g} s"


def printable(text: str) -> str:
    """A file's name may hold a terminal's control characters."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    """Prints the lines that are not empty as one paragraph."""
    if text := "\n".join(filter(None, lines)):
        print(printable(text), end="\n\n", flush=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()) -> None:
    """Cells are never read as markup. A column with nothing in it is left out."""
    rows = list(rows)
    used = [number for number in range(len(headings)) if any(row[number] for row in rows)]
    table = Table(box=None, pad_edge=False)
    for heading in (headings[number] for number in used):
        table.add_column(Text(heading), justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(row[number])) for number in used))
    console = Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH, highlight=False)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
