"""The results database. A case goes in whole or not at all, and several runs may write at once."""

from __future__ import annotations

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from autotune.compiler.cpu import Cpu
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import DataError, ToolError
from autotune.language import Kernel
from autotune.measure.records import Case, Setting, Timing
from autotune.ordering import Candidate
from autotune.storage.statistics import Statistics

FILE_NAME = "results.sqlite"
FORMAT_VERSION = 1
_APPLICATION = int.from_bytes(b"atun")
_WAIT_SECONDS = 120
_SCHEMA = (
    "CREATE TABLE settings (id INTEGER PRIMARY KEY, fields TEXT NOT NULL UNIQUE)",
    "CREATE TABLE kernels (id INTEGER PRIMARY KEY, fields TEXT NOT NULL UNIQUE)",
    """CREATE TABLE cases (
        id INTEGER PRIMARY KEY, kernel INTEGER NOT NULL REFERENCES kernels,
        setting INTEGER NOT NULL REFERENCES settings, matrix TEXT NOT NULL, matrix_group TEXT NOT NULL,
        digest TEXT NOT NULL, arguments TEXT NOT NULL, shapes TEXT NOT NULL, statistics TEXT NOT NULL,
        complete INTEGER NOT NULL, busy INTEGER NOT NULL, notes TEXT NOT NULL, created TEXT NOT NULL)""",
    "CREATE INDEX cases_by_digest ON cases (digest)",
    """CREATE TABLE timings (
        case_id INTEGER NOT NULL REFERENCES cases, rank INTEGER NOT NULL, loops TEXT NOT NULL,
        convert TEXT NOT NULL, knobs TEXT NOT NULL, status TEXT NOT NULL, seconds REAL, low REAL, high REAL,
        kernel_seconds REAL, conversions TEXT NOT NULL, compile_seconds REAL, detail TEXT NOT NULL,
        PRIMARY KEY (case_id, rank)) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"{self.path.parent}: Results cannot be kept here: {error.strerror}.") from None
        with self._transaction(write=True) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                for statement in _SCHEMA:
                    database.execute(statement)

    def add(self, *cases: Case) -> None:
        with self._transaction(write=True) as database:
            for case in cases:
                _insert(database, case)

    def cases(self, digest: str | None = None) -> list[Case]:
        """Oldest first: all of them, or those on data with this hash."""
        where, values = ("WHERE digest = ?", [digest]) if digest else ("", [])
        with self._transaction(write=False) as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []
            timings = defaultdict(list)
            query = f"SELECT timings.* FROM cases JOIN timings ON case_id = id {where} ORDER BY case_id, rank"
            for row in database.execute(query, values):
                timings[row["case_id"]].append(_timing(row))
            query = f"""SELECT cases.*, kernels.fields AS kernel_fields, settings.fields AS setting_fields
                FROM cases JOIN kernels ON kernel = kernels.id JOIN settings ON setting = settings.id
                {where} ORDER BY cases.id"""
            return [_case(row, timings[row["id"]]) for row in database.execute(query, values)]

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[sqlite3.Connection]:
        address = f"{self.path.resolve().as_uri()}?mode={'rwc' if write else 'rw'}"
        try:
            with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as database:
                database.row_factory = sqlite3.Row
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                self._require_ours(database)
                yield database
                database.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise ToolError(
                f"{self.path}: The results cannot be {'written' if write else 'read'}: {error}."
            ) from None
        except sqlite3.DatabaseError as error:
            raise DataError(f"{self.path}: This is no sound results file: {error}.") from None

    def _require_ours(self, database: sqlite3.Connection) -> None:
        application, version = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if application != _APPLICATION and database.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise DataError(f"{self.path}: This database is another program's. Choose another --results.")
        if version > FORMAT_VERSION:
            raise DataError(
                f"{self.path}: The results have format version {version}, but this autotune reads up to "
                f"{FORMAT_VERSION}. Upgrade it."
            )


def read_cases(folders: Iterable[Path]) -> list[Case]:
    """Oldest first. A case that several folders hold counts once."""
    found: dict[object, Case] = {}
    for folder in folders:
        if not (store := Store(folder)).path.is_file():
            raise DataError(
                f"{folder}: The folder has no results. Make some with `autotune run`, or use --reference."
            )
        found |= {(case.identity, case.created): case for case in store.cases()}
    return sorted(found.values(), key=lambda case: case.created)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _interned(database: sqlite3.Connection, table: str, fields: object) -> int:
    database.execute(f"INSERT OR IGNORE INTO {table} (fields) VALUES (?)", [_json(fields)])
    return database.execute(f"SELECT id FROM {table} WHERE fields = ?", [_json(fields)]).fetchone()[0]


def _insert(database: sqlite3.Connection, case: Case) -> None:
    kernel = {**case.kernel.to_dict(), "name": case.kernel.name, "description": case.kernel.description}
    row = (
        _interned(database, "kernels", kernel),
        _interned(database, "settings", asdict(case.setting)),
        # A file's name need not be valid Unicode, but SQLite's text must be.
        *(text.encode(errors="backslashreplace").decode() for text in (case.matrix, case.group)),
        case.digest,
        _json(case.arguments),
        _json(case.shapes),
        _json({tensor: asdict(statistics) for tensor, statistics in case.statistics.items()}),
        case.complete,
        case.busy,
        _json(case.notes),
        case.created,
    )
    number = database.execute(f"INSERT INTO cases VALUES (NULL{', ?' * len(row)})", row).lastrowid
    for rank, t in enumerate(case.timings):
        names = ",".join(t.candidate.order), ",".join(t.candidate.convert), _json(t.schedule.knobs.changed)
        times = t.seconds, t.low, t.high, t.kernel_seconds, _json(t.conversions), t.compile_seconds
        fields = number, rank, *names, t.status, *times, t.detail
        database.execute(f"INSERT INTO timings VALUES ({', '.join('?' * len(fields))})", fields)


@lru_cache(maxsize=4096)
def _kernel(fields: str) -> Kernel:
    return Kernel(**json.loads(fields))


@lru_cache(maxsize=256)
def _setting(text: str) -> Setting:
    fields = json.loads(text)
    return Setting(**{**fields, "cpu": Cpu(**{**fields["cpu"], "caches": tuple(fields["cpu"]["caches"])})})


@lru_cache(maxsize=4096)
def _schedule(loops: str, convert: str, knobs: str) -> Schedule:
    order, converted = (tuple(filter(None, names.split(","))) for names in (loops, convert))
    return Schedule(Candidate(order, converted), Knobs.from_dict(json.loads(knobs)))


def _timing(row: Any) -> Timing:
    return Timing(
        _schedule(row["loops"], row["convert"], row["knobs"]),
        **{name: row[name] for name in ("status", "seconds", "low", "high", "kernel_seconds")},
        conversions=json.loads(row["conversions"]),
        compile_seconds=row["compile_seconds"],
        detail=row["detail"],
    )


def _case(row: Any, timings: list[Timing]) -> Case:
    return Case(
        kernel=_kernel(row["kernel_fields"]),
        matrix=row["matrix"],
        group=row["matrix_group"],
        arguments=tuple(json.loads(row["arguments"])),
        digest=row["digest"],
        shapes={tensor: tuple(shape) for tensor, shape in json.loads(row["shapes"]).items()},
        statistics={t: Statistics.from_dict(fields) for t, fields in json.loads(row["statistics"]).items()},
        setting=_setting(row["setting_fields"]),
        timings=tuple(timings),
        complete=bool(row["complete"]),
        busy=bool(row["busy"]),
        notes=tuple(json.loads(row["notes"])),
        created=row["created"],
    )
