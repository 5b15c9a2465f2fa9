"""The results database. A case goes in whole or not at all, and several runs may write at once."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from autotune.errors import DataError, ToolError, warn
from autotune.lab.results.reading import Contents, Reader, is_damage
from autotune.lab.results.rows import checksum, to_rows
from autotune.measure.records import Case
from autotune.migrations.results import from_1_to_2

FILE_NAME = "results.sqlite"
FORMAT_VERSION = 2
_APPLICATION = int.from_bytes(b"atun")
_WAIT_SECONDS = 120
_SCHEMA = (
    "CREATE TABLE settings (id INTEGER PRIMARY KEY, fields TEXT NOT NULL UNIQUE)",
    "CREATE TABLE kernels (id INTEGER PRIMARY KEY, fields TEXT NOT NULL UNIQUE)",
    """CREATE TABLE cases (
        id INTEGER PRIMARY KEY, kernel INTEGER NOT NULL REFERENCES kernels,
        setting INTEGER NOT NULL REFERENCES settings, matrix TEXT NOT NULL, matrix_group TEXT NOT NULL,
        digest TEXT NOT NULL, arguments TEXT NOT NULL, shapes TEXT NOT NULL, statistics TEXT NOT NULL,
        complete INTEGER NOT NULL, busy INTEGER NOT NULL, notes TEXT NOT NULL, created TEXT NOT NULL,
        picks TEXT NOT NULL, checksum TEXT NOT NULL)""",
    "CREATE INDEX cases_by_digest ON cases (digest)",
    """CREATE TABLE timings (
        case_id INTEGER NOT NULL REFERENCES cases, rank INTEGER NOT NULL, loops TEXT NOT NULL,
        convert TEXT NOT NULL, knobs TEXT NOT NULL, status TEXT NOT NULL, seconds REAL, low REAL, high REAL,
        kernel_seconds REAL, conversions TEXT NOT NULL, compile_seconds REAL, detail TEXT NOT NULL,
        code TEXT NOT NULL, PRIMARY KEY (case_id, rank)) WITHOUT ROWID""",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class Store:
    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME

    def create(self) -> None:
        """Makes the file ready for writing. A broken one is refused, since writing could cost more of it."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"{self.path.parent}: Results cannot be kept here: {error.strerror}.") from None
        with self._transaction(write=True) as (database, version):
            if not Reader(database, version).structure_is_sound():
                raise self._too_damaged("its pages do not fit together", write=True)
            _upgrade(database, version)

    def add(self, *cases: Case) -> None:
        with self._transaction(write=True) as (database, version):
            _upgrade(database, version)
            for case in cases:
                _insert(database, case)

    def cases(self, digest: str | None = None) -> list[Case]:
        """Oldest first: all of them, or those on data with this hash. Damage is named in a warning."""
        with self._transaction(write=False) as (database, version):
            if not version:
                warn(f"{self.path}: The file is empty.")
                return []
            contents = Reader(database, version).contents(digest)
        if contents.lost or contents.broken:
            warn(f"{self.path}: {_damage(contents, version)}")
        return list(contents.cases.values())

    @contextmanager
    def _transaction(self, write: bool) -> Iterator[tuple[sqlite3.Connection, int]]:
        """Gives the connection and the file's format version, which is 0 for an empty one."""
        address = f"{self.path.resolve().as_uri()}?mode={'rwc' if write else 'rw'}"
        try:
            with closing(sqlite3.connect(address, _WAIT_SECONDS, isolation_level=None, uri=True)) as database:
                if not write:
                    # Otherwise SQLite reads no page at all of a file that has lost its end.
                    database.execute("PRAGMA writable_schema = ON")
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database, self._version(database, write)
                database.execute("COMMIT" if write else "ROLLBACK")
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if is_damage(error):
                raise self._too_damaged(str(error), write) from None
            raise ToolError(
                f"{self.path}: The results cannot be {'written' if write else 'read'}: {error}."
            ) from None

    def _version(self, database: sqlite3.Connection, write: bool) -> int:
        application, version = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if not application and not version and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return 0
        if application != _APPLICATION:
            raise DataError(f"{self.path}: This database is another program's. Choose another --results.")
        if version > FORMAT_VERSION:
            raise DataError(
                f"{self.path}: The results have format version {version}, but this autotune reads up to "
                f"{FORMAT_VERSION}. Upgrade it."
            )
        if version < 1:
            raise self._too_damaged("it states no format version", write)
        return version

    def _too_damaged(self, cause: str, write: bool) -> DataError:
        advice = (
            "Choose another --results; `learn` and `report` still read any whole cases of this one."
            if write
            else "Nothing can be read from it."
        )
        return DataError(f"{self.path}: This is no sound results file: {cause}. {advice}")


def read_cases(folders: Iterable[Path], advice: str = ", or use --reference") -> list[Case]:
    """Oldest first. A case that several folders hold counts once."""
    found: dict[object, Case] = {}
    for folder in folders:
        if not (store := Store(folder)).path.is_file():
            raise DataError(f"{folder}: The folder has no results. Make some with `autotune run`{advice}.")
        found |= {(case.identity, case.created): case for case in store.cases()}
    return sorted(found.values(), key=lambda case: case.created)


def _damage(contents: Contents, version: int) -> str:
    kind = "it is cut short, or some of its pages are" if contents.broken else "some of its rows are"
    text = (
        f"The file is damaged: {kind} garbled. Cases kept: {len(contents.cases):,}. "
        f"Cases left out: {contents.lost:,}{', and any that left no trace' if contents.broken else ''}."
    )
    return text if version > 1 else f"{text} Its format has no checksums to vouch for those kept."


def _upgrade(database: sqlite3.Connection, version: int) -> None:
    if version == 0:
        for statement in _SCHEMA:
            database.execute(statement)
    elif version == 1:
        old = Reader(database, version)
        from_1_to_2(database, {number: checksum(*old.rows(number)[:2]) for number in old.contents().cases})


def _insert(database: sqlite3.Connection, case: Case) -> None:
    row, timings = to_rows(case)
    shared = _interned(database, "kernels", row.kernel), _interned(database, "settings", row.setting)
    number = _add_row(database, "cases", [None, *shared, *row[2:], checksum(row, timings)])
    for timing in timings:
        _add_row(database, "timings", [number, *timing])


def _add_row(database: sqlite3.Connection, table: str, values: Sequence[object]) -> int | None:
    return database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(values))})", values).lastrowid


def _interned(database: sqlite3.Connection, table: str, fields: str) -> int:
    database.execute(f"INSERT OR IGNORE INTO {table} (fields) VALUES (?)", [fields])
    return database.execute(f"SELECT id FROM {table} WHERE fields = ?", [fields]).fetchone()[0]
