"""Opens a file, unpacks it in memory, and hands it to the reader of its format."""

import bz2
import gzip
import io
import mmap
import re
import tarfile
import zlib
from collections.abc import Callable
from importlib import import_module
from pathlib import Path, PurePath, PurePosixPath

from autotune import limits
from autotune.errors import DataError, Error, LimitError, located
from autotune.memory import require_memory
from autotune.storage.readers import matrix_market, rutherford_boeing
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.text import Contents
from autotune.storage.values import DType

_FORMATS = {
    "matrix_market": "mtx|mm|ttx",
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
_SIGNATURES: dict[str, Callable[[bytes], object]] = {
    "matrix_market": matrix_market.BANNER.match,
    "rutherford_boeing": rutherford_boeing.has_header,
    "frostt": re.compile(rb"sptensor\s+\d").match,
    "matlab": re.compile(rb"MATLAB \d\.\d MAT-file").match,
    "numpy_files": re.compile(rb"\x93NUMPY").match,
}
_OPENING_BYTES = 4096
_CHUNK_BYTES = 2**25


def has_matrix_suffix(name: str) -> bool:
    return _format(name) is not None


def is_matrix_file(path: Path) -> bool:
    """By its suffix, or else by how it starts, as for `a.mtx.txt`."""
    return has_matrix_suffix(path.name) or _recognised(opening_of(path)) is not None


def opening_of(path: Path) -> bytes:
    """The first bytes, unpacked, or none if the file cannot be read."""
    try:
        with path.open("rb") as file:
            return _decompressing(file).read(_OPENING_BYTES)
    except (OSError, EOFError, zlib.error):
        return b""


def matrix_name(path: PurePath) -> str:
    return _SUFFIX.sub("", re.sub(r"(?i)(\.txt|\.gz|\.bz2)\Z", "", path.name)) or path.name


def read_file(path: Path, dtype: DType | None = None) -> Tensor:
    """Without `dtype`, the values are complex128 for a complex file, and float64 for any other."""
    with located(path):
        try:
            return _read(path, dtype)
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


def _read(path: Path, dtype: DType | None) -> Tensor:
    data = _contents(path)
    name = _format(path.name) or _recognised(data[:_OPENING_BYTES]) or "matrix_market"
    if name == "archive":
        name, data = _main_member(data)
    elif name == "matrix_market" and isinstance(data, mmap.mmap) and path.suffix == ".mtx":
        return matrix_market.read(data, dtype, path if str(path).isprintable() else None)
    return import_module(f"autotune.storage.readers.{name}").read(data, dtype)


def _format(name: str) -> str | None:
    match = _SUFFIX.search(name)
    return match.lastgroup if match else None


def _recognised(opening: bytes) -> str | None:
    return next((name for name, matches in _SIGNATURES.items() if matches(opening)), None)


def _decompressing(file: io.BufferedReader) -> io.BufferedIOBase:
    # Browsers unpack a download and keep its name, so the first bytes decide.
    magic = file.peek(3)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    return bz2.open(file) if magic.startswith(b"BZh") else file


def _contents(path: Path) -> Contents:
    if not (size := path.stat().st_size):
        raise DataError("The file is empty. Get it again.")
    limits.require_within(size, limits.MAX_UNPACKED_BYTES, "The file's size in bytes")
    with path.open("rb") as file:
        if (stream := _decompressing(file)) is file:
            try:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:
                # Some file systems cannot map, and neither can a process at its cap on memory.
                require_memory(size, "Reading the file")
        return _unpacked(stream)


def _unpacked(stream: io.BufferedIOBase) -> bytes:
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
        main = [p for p in matrices if matrix_name(p) == p.parent.name] or matrices
        if len(main) != 1:
            found = ", ".join(map(str, main[:5])) or "no matrix"
            raise DataError(
                f"The archive should hold one Name/Name.mtx, but has {found}. Unpack it, and name a file."
            )
        member = members[main[0]]
        limits.require_within(member.size, limits.MAX_UNPACKED_BYTES, "The unpacked size in bytes")
        require_memory(2 * member.size, "Unpacking the file")
        stream, name = archive.extractfile(member), _format(member.name)
        assert isinstance(stream, io.BufferedReader) and name
        return name, _unpacked(_decompressing(stream))
