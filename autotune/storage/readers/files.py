"""Opens a file, unpacks it in memory, and hands it to the reader that its suffix names."""

import bz2
import gzip
import io
import mmap
import re
import tarfile
import zlib
from importlib import import_module
from pathlib import Path, PurePosixPath

from autotune import limits
from autotune.errors import DataError, Error, LimitError, located
from autotune.memory import require_memory
from autotune.storage.readers import matrix_market
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.text import Contents

_FORMATS = {
    "matrix_market": "mtx|mm",
    "rutherford_boeing": "rb|hb|[rcip][usrhz][ae]",
    "frostt": "tns",
    "dlmc": "smtx",
    "matlab": "mat",
    "numpy_files": "npz|npy",
    "archive": "tar|tgz",
}
_SUFFIX = re.compile(
    r"\.(?:"
    + "|".join(f"(?P<{name}>{suffixes})" for name, suffixes in _FORMATS.items())
    + r")(?:\.gz|\.bz2)?\Z",
    re.IGNORECASE,
)
_CHUNK_BYTES = 2**25


def has_matrix_suffix(name: str) -> bool:
    return _format(name) is not None


def is_matrix_file(path: Path) -> bool:
    """By its suffix, or else by a Matrix Market banner, as in `a.mtx.txt`."""
    if has_matrix_suffix(path.name):
        return True
    try:
        with _open(path) as stream:
            return bool(matrix_market.BANNER.match(stream.read(64)))
    except (OSError, EOFError, zlib.error):
        return False


def matrix_name(path: Path) -> str:
    return _SUFFIX.sub("", re.sub(r"(?i)(\.txt|\.gz|\.bz2)\Z", "", path.name)) or path.name


def read_file(path: Path) -> Tensor:
    with located(path):
        try:
            return _read(path)
        except Error:
            raise
        except MemoryError:
            raise LimitError("Loading the file needs more than the memory at hand.") from None
        except Exception as error:
            if isinstance(error, OSError) and error.filename:
                raise DataError(f"The file cannot be read: {error.strerror}.") from None
            # The libraries that unpack and parse raise nearly every type of exception on damaged bytes.
            cause = str(error).rstrip(".") or type(error).__name__
            raise DataError(
                f"The file is damaged, or not what its suffix says ({cause}). Get it again."
            ) from None


def _read(path: Path) -> Tensor:
    data = _contents(path)
    name = _format(path.name) or "matrix_market"
    if name == "archive":
        name, data = _main_member(data)
    elif name == "matrix_market" and isinstance(data, mmap.mmap) and path.suffix == ".mtx":
        return matrix_market.read(data, path if str(path).isprintable() else None)
    return import_module(f"autotune.storage.readers.{name}").read(data)


def _format(name: str) -> str | None:
    match = _SUFFIX.search(name)
    return match.lastgroup if match else None


def _open(path: Path) -> io.BufferedIOBase:
    # Browsers unpack a download and keep its name, so the first bytes decide.
    with path.open("rb") as file:
        magic = file.read(3)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(path)
    return bz2.open(path) if magic == b"BZh" else path.open("rb")


def _contents(path: Path) -> Contents:
    if not (size := path.stat().st_size):
        raise DataError("The file is empty. Get it again.")
    limits.require_within(size, limits.MAX_UNPACKED_BYTES, "The file's size in bytes")
    with _open(path) as stream:
        if isinstance(stream, io.BufferedReader):
            try:
                return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:
                # Some file systems cannot map, and neither can a process at its cap on memory.
                require_memory(size, "Reading the file")
        unpacked = io.BytesIO()
        while chunk := stream.read(_CHUNK_BYTES):
            unpacked.write(chunk)
            limits.require_within(unpacked.tell(), limits.MAX_UNPACKED_BYTES, "The unpacked size in bytes")
            # Parsing takes at least as much again.
            require_memory(unpacked.tell(), "Unpacking the file")
        return unpacked.getvalue()


def _main_member(data: Contents) -> tuple[str, bytes]:
    """The collection's `Name/Name.mtx` or `Name/Name.rb`, or else an archive's only matrix."""
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = {PurePosixPath(member.name): member for member in archive if member.isfile()}
        matrices = [p for p in members if _format(p.name) not in (None, "archive") and p.name[0] != "."]
        main = [p for p in matrices if p.stem == p.parent.name] or matrices
        if len(main) != 1:
            found = ", ".join(map(str, main[:5])) or "no matrix"
            raise DataError(
                f"The archive should hold one Name/Name.mtx, but has {found}. Unpack it, and name a file."
            )
        member = members[main[0]]
        limits.require_within(member.size, limits.MAX_UNPACKED_BYTES, "The unpacked size in bytes")
        require_memory(2 * member.size, "Unpacking the file")
        stream, name = archive.extractfile(member), _format(member.name)
        assert stream and name
        return name, stream.read()
