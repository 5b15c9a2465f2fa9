"""A study that is kept in a file, and goes on after its process was killed at any moment."""

from __future__ import annotations

from pathlib import Path

import optuna
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage

from autotune.errors import DataError


def stored_study(path: Path) -> optuna.Study:
    path.parent.mkdir(parents=True, exist_ok=True)
    # optuna's own lock is a file that outlives a killed holder. This one the system frees.
    lock = FileLock(path.with_suffix(".flock"))
    with lock, path.open("a+b") as journal:
        # The next record would be joined to a line that was left half written.
        journal.seek(0)
        journal.truncate(journal.read().rfind(b"\n") + 1)
    try:
        storage = JournalStorage(JournalFileBackend(str(path), lock))  # type: ignore[arg-type]
        return optuna.create_study(storage=storage, study_name="weights", load_if_exists=True)
    except (ValueError, LookupError, TypeError, AssertionError):
        raise DataError(f"{path}: The stored study is damaged. Delete it, and it starts afresh.") from None
