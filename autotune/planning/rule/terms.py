"""The static rule's terms and constants.

A formula is valid as Python and as C++. This package evaluates it, and the plug-in and the docs quote it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autotune.frozen import cached_property, frozen

UNKNOWN_EXTENT = 10_000
ROW_ENTRIES = 10
WINDOW_FILL = 0.3
"""The share of a window's coordinates that hold an entry."""
MOST_UNROLLED = 100
"""LLVM writes short dense loops out in full, up to about this many operations."""
PAGE_BYTES = 4096

CLEAR_GAIN = 1.1
"""An order replaces the default only if it is predicted to be this many times as fast."""
MOST_ADDED_RISK = 1.5
"""Nor if its count of RISK is more than this many times the default's."""


@frozen
class Term:
    """Its count is the sum of its formula over each `loop`, or each `access`, of a nest."""

    name: str
    meaning: str
    formula: str
    first_guess: float = 0.0
    """Of its weight, in nanoseconds."""

    @cached_property
    def subject(self) -> str:
        return self.formula.partition(".")[0]

    @cached_property
    def count(self) -> Callable[[Any], float]:
        return eval(f"lambda {self.subject}: {self.formula}", {})


PORTABLE_TERMS = (
    Term("sparse step", "coordinates that sparse loops read", "loop.steps * loop.levels", 1.0),
    Term("run end", "searches for the end of a run of equal COO coordinates", "loop.steps * loop.runs", 10.0),
    Term(
        "row repeat",
        "starts of a sparse loop on the row that it has just walked",
        "loop.starts * loop.repeats",
        3.0,
    ),
    Term(
        "dense start",
        "starts of dense loops that are not unrolled",
        "loop.starts * (loop.levels == 0) * (1 - loop.unrolled)",
        5.0,
    ),
    Term(
        "chained sum",
        "additions that wait for the one before",
        "loop.steps * loop.chain / (loop.chain + 64)",
        0.1,
    ),
    Term(
        "scalar access",
        "elements that are read or written one at a time",
        "access.count * (access.lane_stride == 0)",
        0.2,
    ),
    Term(
        "vector access",
        "cache lines that a vector loop reads or writes whole",
        "access.count * (access.lane_stride == 1) * access.bytes / 64",
        0.3,
    ),
    Term(
        "gathered access",
        "elements that a vector loop reaches with a stride",
        "access.count * (access.lane_stride > 1)",
        0.3,
    ),
    Term(
        "crossing read",
        "reads that go across an array's rows, not along them",
        "access.count * (1 - access.written) * (access.row_bytes > 0)",
        0.1,
    ),
    Term(
        "far access",
        "accesses that cross more rows than the prefetcher follows",
        "access.count * (access.row_bytes >= 256) * pow(min(1.0, access.rows / 48), 2)",
        0.3,
    ),
    Term(
        "clashing access",
        "accesses that cross more rows than their cache sets hold",
        "access.count * (access.alignment > 64) * (access.rows * access.alignment > 32768)",
        1.0,
    ),
)
"""The rule for MLIR's code, which is all that the plug-in holds."""

OWN_TERMS = (
    Term(
        "strided write",
        "elements that an innermost dense loop writes with a stride",
        "access.count * access.written * (access.inner_stride > 1)",
        0.1,
    ),
    Term(
        "sparse jump",
        "cache lines of plain arrays that sparse coordinates select",
        "access.jumps * min(1.0, access.jump_bytes / 64)",
        0.1,
    ),
    Term("converted entry", "entries that are stored anew in another level order", "access.converted", 10.0),
)
"""What the rule adds for autotune's own code."""

RISK = Term(
    "risky write",
    "writes across many far rows, which take ten times as long at some extents as at others",
    "access.count * access.written * access.guessed * (access.row_bytes >= 256) * (access.rows > 12)",
)

TERMS = {term.name: term for term in (*PORTABLE_TERMS, *OWN_TERMS)}


def first_guesses(backend: str) -> dict[str, float]:
    return {term.name: term.first_guess for term in (PORTABLE_TERMS if backend == "mlir" else TERMS.values())}
