"""The SuiteSparse Matrix Collection: its index, and its matrices by name."""

import csv
import gzip
import re
import tarfile
import zlib
from collections.abc import Callable
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path

from autotune import folders, limits
from autotune.errors import DataError, ToolError
from autotune.frozen import frozen
from autotune.storage import mirror
from autotune.storage.readers import files
from autotune.storage.readers.canonical import Tensor
from autotune.storage.values import DType

NAME = re.compile(r"(?:\w[\w-]{0,99}/)?\w[\w.+-]{0,99}", re.ASCII)

_ARCHIVE = "MM/{}/{}.tar.gz"
_FOLDER_LAYOUTS = (
    _ARCHIVE,
    "{}/{}.mtx.gz",
    "{}/{}.mtx",
    "{}/{}.tar.gz",
    "RB/{}/{}.tar.gz",
    "mat/{}/{}.mat",
)
_INDEX = "files/ssstats.csv"


@frozen
class Listing:
    """One line of the index. `entries` includes explicit zeros."""

    group: str
    name: str
    rows: int
    columns: int
    entries: int
    kind: str

    @property
    def reference(self) -> str:
        return f"{self.group}/{self.name}"


def index(refresh: bool = False) -> tuple[Listing, ...]:
    origin = mirror.location()
    if isinstance(origin, Path):
        path = next((p for p in (origin / _INDEX, origin / "ssstats.csv") if p.is_file()), None)
        if path is None:
            raise ToolError(f"The mirror {origin} has no index. Put the collection's ssstats.csv there.")
    else:
        path = _cache() / _INDEX
        if refresh or not path.is_file():
            _download(_INDEX, lambda file: _parse_index(file.read_bytes()))
    try:
        return _parse_index(path.read_bytes())
    except ValueError:
        raise ToolError(f"{path} is not the collection's index. Delete or replace it.") from None


def identify(text: str, advice: str = "") -> tuple[str, str]:
    """The group and name for `Group/Name` or a unique name. `advice` replaces the guess at a mistyped one."""
    group, _, name = text.rpartition("/")
    if group and at_hand(group, name):
        return group, name
    spellings = [(listing.reference if group else listing.name, listing) for listing in index()]
    found = [listing for spelling, listing in spellings if spelling == text]
    found = found or [listing for spelling, listing in spellings if spelling.lower() == text.lower()]
    if len(found) == 1:
        return found[0].group, found[0].name
    if found:
        choices = " or ".join(listing.reference for listing in found)
        raise DataError(f'Several SuiteSparse matrices are called "{text}". Write {choices}.')
    if not advice:
        by_name = {listing.name: listing.reference for _, listing in spellings}
        close = get_close_matches(name, by_name, n=1)
        advice = f'Did you mean "{by_name[close[0]]}"?' if close else "Search with: autotune fetch --list"
    raise DataError(f'"{text}" is no file, no bundled sample and no SuiteSparse matrix. {advice}')


def at_hand(group: str, name: str) -> Path | None:
    """The matrix's file in the cache or in a mirror folder, if it is there."""
    places = [_cache() / _ARCHIVE.format(group, name)]
    if isinstance(origin := mirror.location(), Path):
        places += [origin / layout.format(group, name) for layout in _FOLDER_LAYOUTS]
    return next((place for place in places if place.is_file()), None)


def obtain(group: str, name: str) -> Path:
    """The matrix's file, downloaded unless it is at hand."""
    if path := at_hand(group, name):
        return path
    origin, archive = mirror.location(), _ARCHIVE.format(group, name)
    if isinstance(origin, Path):
        raise ToolError(
            f"The mirror {origin} has neither {archive} nor {group}/{name}.mtx.gz. "
            "Add one, name a local file, or unset AUTOTUNE_MIRROR to download the matrix."
        )
    for listing in index():
        if (listing.group, listing.name) == (group, name):
            limits.require_within(
                listing.entries, limits.MAX_ENTRIES, f"The number of entries in {group}/{name}"
            )
    _download(archive, _require_whole_archive)
    return _cache() / archive


def load(group: str, name: str, dtype: DType | None = None) -> Tensor:
    return files.read_file(obtain(group, name), dtype)


def _download(file: str, check: Callable[[Path], object]) -> None:
    # The HTTP libraries take longer to import than most matrices take to read.
    from autotune.storage.download import download

    download(file, _cache() / file, check)


def _cache() -> Path:
    return folders.cache() / "suitesparse"


@lru_cache(maxsize=1)
def _parse_index(data: bytes) -> tuple[Listing, ...]:
    count, _date, *lines = data.decode("utf-8-sig").strip().splitlines()
    listings = tuple(
        Listing(group, name, int(rows), int(columns), int(entries), kind)
        for group, name, rows, columns, *_, kind, entries in csv.reader(lines)
    )
    # Names become paths in the cache, so they must not lead out of it.
    if len(listings) != int(count) or not all(NAME.fullmatch(listing.reference) for listing in listings):
        raise ValueError("The index is incomplete.")
    return listings


def _require_whole_archive(path: Path) -> None:
    """Gzip's checksum stands in for a published hash, and catches a proxy's login page too."""
    try:
        with gzip.open(path) as stream, tarfile.TarFile(fileobj=stream):
            stream.seek(0, 2)
    except (gzip.BadGzipFile, tarfile.TarError, EOFError, zlib.error):
        raise ValueError("The archive is incomplete.") from None
