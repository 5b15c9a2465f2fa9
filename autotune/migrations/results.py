"""Results of earlier releases. Format 2 added the picks, the hashes of the code, and checksums."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Mapping
from typing import Any

from autotune.errors import LimitError
from autotune.frozen import replace
from autotune.language.expression import add
from autotune.language.kernel import Kernel
from autotune.language.parser import parse_statements
from autotune.language.statement import Assignment
from autotune.language.terms import by_reductions, with_whole_products
from autotune.measure.records import STATUSES, Case, charge

_NEW_COLUMNS = (
    "ALTER TABLE cases ADD COLUMN picks TEXT NOT NULL DEFAULT '{}'",
    "ALTER TABLE cases ADD COLUMN checksum TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE timings ADD COLUMN code TEXT NOT NULL DEFAULT ''",
)


def from_1_to_2(database: sqlite3.Connection, checksums: Mapping[int, str]) -> None:
    """`checksums` has the sound cases, by number. A damaged one stays in the file, and is still left out."""
    for statement in _NEW_COLUMNS:
        database.execute(statement)
    for number, checksum in checksums.items():
        database.execute("UPDATE cases SET checksum = ? WHERE id = ?", (checksum, number))
    database.execute("PRAGMA user_version = 2")


def is_consistent(case: Case, ranks: list[int]) -> bool:
    """Format 1 has no checksums, but says much twice. A changed name or a bound's last digits can pass."""
    kernel, keys = case.kernel, [timing.rank_key for timing in case.timings]
    if not ranks or ranks != list(range(len(ranks))) or keys != sorted(keys):
        return False
    if case.shapes.keys() != set(kernel.inputs) or not case.statistics.keys() <= case.shapes.keys():
        return False
    loops = set(kernel.loops)
    for timing in case.timings:
        if set(timing.candidate.order) != loops or timing.status not in STATUSES:
            return False
        if timing.status not in ("ok", "cut"):
            continue
        if timing.seconds is None or timing.kernel_seconds is None:
            return False
        converting = charge(timing.conversions, kernel, case.setting.calls) if timing.conversions else 0.0
        if not math.isclose(timing.seconds, timing.kernel_seconds + converting, rel_tol=1e-14):
            return False
        if timing.status == "ok" and not 0 < (timing.low or 0) <= timing.seconds <= (timing.high or 0):
            return False
    return True


def timed_kernel(arguments: dict[str, Any]) -> Kernel:
    """Release 0.1 multiplied every product out. Where that gave another sum, it is the one that was timed."""
    kernel = Kernel(**arguments)
    if kernel.expr == arguments["expr"]:
        return kernel
    statements = map(_multiplied_out, parse_statements(arguments["expr"]))
    try:
        return Kernel(**{**arguments, "expr": "; ".join(map(str, statements))})
    except LimitError:
        return kernel


def _multiplied_out(statement: Assignment) -> Assignment:
    right, output = statement.right, statement.output
    if with_whole_products(right, output.loops) == right:
        return statement
    return replace(statement, right=add(by_reductions(right, statement.summed_loops).values()))
