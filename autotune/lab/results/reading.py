"""Reads the cases of a results database. Of a damaged one it keeps the whole cases, and counts the rest."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from autotune.errors import Error
from autotune.lab.results.rows import CaseRow, TimingRow, checksum, from_rows
from autotune.measure.records import Case
from autotune.migrations.results import is_consistent

# SQLite's codes for trouble around the file, not in it. Any other failure of our own queries is damage.
_OUTSIDE_CAUSES = ("BUSY", "LOCKED", "IOERR", "FULL", "CANTOPEN", "READONLY", "PERM", "PROTOCOL", "NOLFS")
# What decoding a row raises when its bytes have changed.
_GARBLED = (Error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError)


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1]
    return code not in _OUTSIDE_CAUSES


@dataclass
class Contents:
    cases: dict[int, Case] = field(default_factory=dict)
    """The whole ones, by their row's number."""
    lost: int = 0
    """How many more there are traces of."""
    broken: bool = False
    """SQLite's own structure is damaged, so cases may be gone without a trace."""


class Reader:
    def __init__(self, database: sqlite3.Connection, version: int) -> None:
        self._database, self._has_checksums = database, version > 1
        self._broken = False

    def structure_is_sound(self) -> bool:
        return self._select("PRAGMA integrity_check(1)") == [("ok",)]

    def contents(self, digest: str | None = None) -> Contents:
        """Every case, or those on data with this hash."""
        if digest:
            numbers = [row[0] for row in self._select("SELECT id FROM cases WHERE digest = ?", digest)]
        else:
            self._broken |= not self.structure_is_sound()
            numbers = self._numbers()
        whole = {number: case for number in numbers if (case := self._case(number))}
        return Contents(whole, len(numbers) - len(whole), self._broken)

    def rows(self, number: int) -> tuple[CaseRow, list[TimingRow], str | None]:
        """A case's rows, and the checksum that is stored with them."""
        case_columns, timing_columns = list(CaseRow._fields[2:]), list(TimingRow._fields)
        if not self._has_checksums:
            case_columns, timing_columns = case_columns[:-1], timing_columns[:-1]
        ((stored, *case),) = self._database.execute(
            f"""SELECT {"checksum" if self._has_checksums else "NULL"}, kernels.fields, settings.fields,
            {", ".join(case_columns)} FROM cases JOIN kernels ON kernel = kernels.id
            JOIN settings ON setting = settings.id WHERE cases.id = ?""",
            [number],
        )
        timings = self._database.execute(
            f"SELECT {', '.join(timing_columns)} FROM timings WHERE case_id = ? ORDER BY rank", [number]
        )
        return CaseRow(*case), [TimingRow(*row) for row in timings], stored

    def _numbers(self) -> list[int]:
        """Three trees know each case. A scan stops at a bad page, so a broken file is read from both ends."""
        scans = [
            "SELECT id FROM cases NOT INDEXED ORDER BY id",
            "SELECT DISTINCT case_id FROM timings ORDER BY 1",
        ]
        if self._broken:
            scans.append("SELECT id FROM cases INDEXED BY cases_by_digest ORDER BY digest")
            scans += [f"{scan} DESC" for scan in scans]
        return sorted({row[0] for scan in scans for row in self._select(scan) if isinstance(row[0], int)})

    def _case(self, number: int) -> Case | None:
        with self._noting_damage():
            try:
                row, timings, stored = self.rows(number)
                if self._has_checksums:
                    return from_rows(row, timings) if checksum(row, timings) == stored else None
                case = from_rows(row, timings)
                return case if is_consistent(case, [timing.rank for timing in timings]) else None
            except _GARBLED:
                return None
        return None

    def _select(self, query: str, *values: object) -> list[Any]:
        """The rows that come before any damage."""
        rows: list[Any] = []
        with self._noting_damage():
            rows.extend(self._database.execute(query, values))
        return rows

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if not is_damage(error):
                raise
            self._broken = True
