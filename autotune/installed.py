"""The learned strategies that this user has installed in place of the bundled ones."""

import hashlib
import os
from functools import cache
from pathlib import Path

from autotune import folders
from autotune.errors import DataError

UNDO = "autotune learn --uninstall"


def path(strategy: str) -> Path:
    return _folder() / f"{strategy}.json"


def calibration_folder() -> Path:
    """Where `learn --calibrate` keeps its results."""
    return _folder().with_name("calibration")


def contents() -> dict[str, bytes]:
    """By strategy. A process reads them once, so that its picks and its cache keys always agree."""
    return _contents_of(_folder())


def install(strategy: str, text: str) -> None:
    folders.write_outputs({path(strategy): text})
    _contents_of.cache_clear()


def uninstall(strategy: str) -> bool:
    """Whether there was one to remove."""
    try:
        path(strategy).unlink()
    except FileNotFoundError:
        return False
    _contents_of.cache_clear()
    return True


def _folder() -> Path:
    return _folder_in(os.environ.get("AUTOTUNE_CONFIG"))


@cache
def _folder_in(chosen: str | None) -> Path:
    if chosen:
        return Path(chosen) / "strategies"
    import platformdirs

    return platformdirs.user_config_path("sparse-autotune") / "strategies"


@cache
def _contents_of(folder: Path) -> dict[str, bytes]:
    try:
        files = sorted(folder.glob("*.json"))
    except OSError:
        # A service may have no home that it can read, and then it has installed nothing.
        return {}
    try:
        return {file.stem: file.read_bytes() for file in files}
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}. To remove this refit: {UNDO}") from None


@cache
def _digest_of(texts: tuple[tuple[str, bytes], ...]) -> str:
    return hashlib.sha256(repr(texts).encode()).hexdigest()


def digest() -> str:
    """For the key of anything cached that a learned strategy decided."""
    return _digest_of(tuple(contents().items()))
