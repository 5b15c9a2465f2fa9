"""A file's bytes, read without keeping them in memory, since a matrix's text is larger than the matrix."""

import io
import mmap
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

Contents: TypeAlias = bytes | mmap.mmap

_BLOCK_BYTES = 2**20


def taken(data: Contents, span: slice) -> bytes:
    block = data[span]
    _drop_pages(data)
    return block


def blocks_of_lines(data: Contents, start: int) -> Iterator[slice]:
    while start < len(data):
        end = data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(data)
        # One touched byte may map megabytes.
        _drop_pages(data)
        yield slice(start, end)
        start = end


def as_stream(data: Contents) -> IO[bytes]:
    return io.BufferedReader(_Stream(data), _BLOCK_BYTES)


def _drop_pages(data: Contents) -> None:
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED)


class _Stream(io.RawIOBase):
    def __init__(self, data: Contents) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, len(self._data))[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        block = taken(self._data, slice(self._position, self._position + min(len(buffer), _BLOCK_BYTES)))
        buffer[: len(block)] = block
        self._position += len(block)
        return len(block)
