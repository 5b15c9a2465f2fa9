"""Compressed files and archives, unpacked within the limit on their size."""

import bz2
import gzip
import lzma
import mmap
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from autotune import limits
from autotune.errors import DataError, ToolError
from autotune.memory import require_memory
from autotune.storage.readers.contents import Contents

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}
_OTHER_PACKERS = {
    b"\x28\xb5\x2f\xfd": "zstd",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!\x1a": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
    b"\x1f\x9d": "compress",
}
_CHUNK_BYTES = 2**24


class Member(NamedTuple):
    size: int
    open: Callable[[], Any]


def decompressing(file: Any) -> IO[bytes]:
    """`file` itself if it is not compressed."""
    # Browsers unpack a download and keep its name, so the first bytes decide.
    opening = file.peek(6)
    return next((open(file) for magic, open in _DECOMPRESSORS.items() if opening.startswith(magic)), file)


def refuse_other_packers(opening: bytes) -> None:
    for magic, packer in _OTHER_PACKERS.items():
        if opening.startswith(magic):
            raise DataError(f"The file is packed with {packer}. Unpack it, or pack it with gzip, xz or zip.")


def unpacked(stream: IO[bytes]) -> Contents:
    """In a temporary file without a name, which no interruption can leave behind."""
    try:
        with tempfile.TemporaryFile() as whole:
            while chunk := stream.read(_CHUNK_BYTES):
                size = whole.tell() + len(chunk)
                limits.require_within(size, limits.MAX_UNPACKED_BYTES, "The unpacked size in bytes")
                # Parsing takes about as much.
                require_memory(size, "Unpacking the file")
                whole.write(chunk)
            whole.flush()
            return mmap.mmap(whole.fileno(), 0, access=mmap.ACCESS_READ) if whole.tell() else b""
    except OSError as error:
        # A decompressor's complaint has no number.
        if error.errno is None:
            raise
        raise ToolError(
            f"The file cannot be unpacked: {error.strerror}. Set TMPDIR to a folder with room for it."
        ) from None


def require_room(size: int) -> None:
    """For contents whose unpacked size is stated."""
    limits.require_within(size, limits.MAX_UNPACKED_BYTES, "The unpacked size in bytes")
    require_memory(2 * size, "Unpacking the file")


def tar_members(file: IO[bytes]) -> dict[PurePosixPath, Member]:
    archive = tarfile.TarFile(fileobj=file)
    return {
        PurePosixPath(member.name): Member(member.size, partial(archive.extractfile, member))
        for member in archive
        if member.isfile()
    }


def zip_members(file: IO[bytes]) -> dict[PurePosixPath, Member]:
    archive = zipfile.ZipFile(file)

    def opened(member: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return archive.open(member)
        except RuntimeError:
            raise DataError(
                f"{member.filename} is encrypted, or packed by a rare method such as Deflate64. Unpack it."
            ) from None

    return {
        # PowerShell writes backslashes.
        PurePosixPath(member.filename.replace("\\", "/")): Member(member.file_size, partial(opened, member))
        for member in archive.infolist()
        if not member.is_dir()
    }
