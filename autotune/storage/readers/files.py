"""Opens a file, unpacks it, and hands it to the reader of its format."""

import lzma
import mmap
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from autotune import limits
from autotune.errors import DataError, Error, LimitError, located
from autotune.memory import require_memory
from autotune.storage.readers import libsvm, matrix_market, rutherford_boeing, unpacking
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents, as_stream
from autotune.storage.values import DType

_FORMATS = {
    "matrix_market": "mtx|mm|ttx",
    "rutherford_boeing": "rb|hb|[rcip][usrhz][ae]",
    "frostt": "tns",
    "dlmc": "smtx",
    "matlab": "mat",
    "numpy_files": "npz|npy",
    "libsvm": "libsvm|svmlight|svm",
    "tar": "tar|tgz|tbz2|txz",
    "zip": "zip",
}
_ARCHIVES = {"tar": unpacking.tar_members, "zip": unpacking.zip_members}
_SUFFIX = re.compile(
    r"\.(?:"
    + "|".join(f"(?P<{name}>{suffixes})" for name, suffixes in _FORMATS.items())
    + r")(?:\.gz|\.bz2|\.xz)?\Z",
    re.IGNORECASE,
)
_SIGNATURES: dict[str, Callable[[bytes], object]] = {
    "matrix_market": matrix_market.BANNER.match,
    "rutherford_boeing": rutherford_boeing.has_header,
    "frostt": re.compile(rb"sptensor\s+\d").match,
    "matlab": re.compile(rb"MATLAB \d\.\d MAT-file").match,
    "numpy_files": re.compile(rb"\x93NUMPY").match,
    "libsvm": libsvm.SIGNATURE.match,
}
_OPENING_BYTES = 4096


def has_matrix_suffix(name: str) -> bool:
    return _format(name) is not None


def is_matrix_file(path: Path) -> bool:
    """By its suffix, or else by how it starts, as for `a.mtx.txt`."""
    return has_matrix_suffix(path.name) or _recognised(opening_of(path)) is not None


def is_zip_of_other_files(path: Path) -> bool:
    if _format(path.name) != "zip":
        return False
    with suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        try:
            return not _matrices_among(unpacking.zip_members(file))
        except DataError:
            # No member has a matrix suffix, and one is encrypted.
            return True
    return False


def opening_of(path: Path) -> bytes:
    """The first bytes, unpacked, or none if the file cannot be read."""
    return _opening(partial(path.open, "rb"))


def _opening(opened: Callable[[], Any]) -> bytes:
    try:
        with opened() as file:
            return unpacking.decompressing(file).read(_OPENING_BYTES)
    except (OSError, EOFError, zlib.error, lzma.LZMAError):
        return b""


def matrix_name(path: PurePath) -> str:
    return _SUFFIX.sub("", re.sub(r"(?i)(\.txt|\.gz|\.bz2|\.xz|\.zip)\Z", "", path.name)) or path.name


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
    unpacking.refuse_other_packers(data[:_OPENING_BYTES])
    name = _format(path.name) or _recognised(data[:_OPENING_BYTES]) or "matrix_market"
    if name in _ARCHIVES:
        name, data = _main_member(_ARCHIVES[name](as_stream(data)))
    return import_module(f"autotune.storage.readers.{name}").read(data, dtype)


def _format(name: str) -> str | None:
    match = _SUFFIX.search(name)
    return match.lastgroup if match else None


def _recognised(opening: bytes) -> str | None:
    return next((name for name, matches in _SIGNATURES.items() if matches(opening)), None)


def _contents(path: Path) -> Contents:
    if not (size := path.stat().st_size):
        raise DataError("The file is empty. Get it again.")
    limits.require_within(size, limits.MAX_UNPACKED_BYTES, "The file's size in bytes")
    with path.open("rb") as file:
        if (stream := unpacking.decompressing(file)) is file:
            try:
                return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            except OSError:
                # Some file systems cannot map, and neither can a process at its cap on memory.
                require_memory(size, "Reading the file")
        return unpacking.unpacked(stream)


def _matrices_among(members: Mapping[PurePosixPath, unpacking.Member]) -> dict[PurePosixPath, str]:
    """With their formats: by suffix or, if none has one, by how they start."""
    visible = [p for p in members if not p.name.startswith(".")]
    named = {p: name for p in visible if (name := _format(p.name)) and name not in _ARCHIVES}
    return named or {p: name for p in visible if (name := _recognised(_opening(members[p].open)))}


def _main_member(members: Mapping[PurePosixPath, unpacking.Member]) -> tuple[str, Contents]:
    """The collection's `Name/Name.mtx` or `Name/Name.rb`, or else an archive's only matrix."""
    matrices = _matrices_among(members)
    main = [p for p in matrices if matrix_name(p) == p.parent.name] or list(matrices)
    if len(main) != 1:
        listed = ", ".join(map(str, (main or list(members))[:5])) or "folders"
        found = listed if main else f"no matrix file, only {listed}"
        raise DataError(
            f"The archive should hold one Name/Name.mtx, but has {found}. Unpack it, and name a file."
        )
    member, name = members[main[0]], matrices[main[0]]
    unpacking.require_room(member.size)
    return name, unpacking.unpacked(unpacking.decompressing(member.open()))
