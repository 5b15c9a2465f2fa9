"""The code cache: bytes by key, in memory and on disk.

It is only ever a shortcut. Whatever is wrong with the disk or with an entry, the answer is a miss.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from autotune import folders

MEMORY_BYTES = 4 * 2**20
DISK_BYTES = 256 * 2**20
# Entries are spread over folders of this size. A write lists one, so it stays quick when the cache is full.
_SHARD_BYTES = 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key(*parts: str | bytes) -> str:
    """The key for an entry that these parts decide."""
    digests = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()


class CodeCache:
    """When it is full, it drops what was used least recently. Threads and processes can share it freely."""

    def __init__(self, folder: Path, memory_bytes: int = MEMORY_BYTES, disk_bytes: int = DISK_BYTES) -> None:
        self._folder, self._memory_bytes = folder, memory_bytes
        self._shards, self._shard_bytes = max(1, disk_bytes // _SHARD_BYTES), min(disk_bytes, _SHARD_BYTES)
        self._memory: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        content = self._memory.pop(key, None)
        if content is not None:
            self._memory[key] = content
            return content
        with suppress(OSError):
            content = self._read(key)
        if content is not None:
            self._remember(key, content)
        return content

    def put(self, key: str, content: bytes) -> None:
        self._remember(key, content)
        with suppress(OSError):
            self._write(key, content)

    def get_or_make(self, key: str, make: Callable[[], bytes]) -> bytes:
        if (content := self.get(key)) is None:
            self.put(key, content := make())
        return content

    def _remember(self, key: str, content: bytes) -> None:
        self._memory[key] = content
        held = self._memory.copy()
        excess = sum(map(len, held.values())) - self._memory_bytes
        for oldest, dropped in held.items():
            if excess <= 0:
                break
            self._memory.pop(oldest, None)
            excess -= len(dropped)

    def _place(self, key: str) -> tuple[Path, str]:
        digest = hashlib.sha256(key.encode())
        return self._folder / f"{digest.digest()[0] % self._shards:x}", digest.hexdigest()

    def _read(self, key: str) -> bytes | None:
        if not self._shard_bytes:
            return None
        shard, name = self._place(key)
        with _private_folder(shard) as folder, open(name, "rb", opener=_opener(folder)) as file:
            _require_private(file.fileno())
            stored = file.read(self._shard_bytes)
            with suppress(OSError):
                os.utime(file.fileno())
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(key, content) else None

    def _write(self, key: str, content: bytes) -> None:
        if _CHECKSUM_BYTES + len(content) > self._shard_bytes:
            return
        shard, name = self._place(key)
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        shard.mkdir(0o700, exist_ok=True)
        with _private_folder(shard) as folder:
            # A draft that a killed writer leaves behind is dropped in its turn, like any other entry.
            draft = f"{name}.{os.urandom(8).hex()}"
            try:
                with open(draft, "xb", opener=_opener(folder)) as file:
                    file.write(_checksum(key, content) + content)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
            self._trim(folder)

    def _trim(self, folder: int) -> None:
        found = {}
        for name in os.listdir(folder):
            with suppress(FileNotFoundError):
                found[name] = os.stat(name, dir_fd=folder)
        room = self._shard_bytes
        for name in sorted(found, key=lambda name: -found[name].st_mtime_ns):
            room -= -(-found[name].st_size // _BLOCK_BYTES) * _BLOCK_BYTES
            if room < 0:
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)


def code_cache() -> CodeCache:
    """This user's. On Windows no mode shows who could have written a file, so it stays in memory."""
    if not hasattr(os, "geteuid"):
        return _cache_in(Path(), disk_bytes=0)
    return _cache_in(folders.cache() / f"code-{os.geteuid()}")


_cache_in = cache(CodeCache)


def _checksum(key: str, content: bytes) -> bytes:
    """It covers the key, so that a sound entry under another's name is a miss too."""
    return hashlib.sha256(key.encode() + b"\0" + content).digest()


@contextmanager
def _private_folder(path: Path) -> Iterator[int]:
    """Its descriptor, so that the folder that is used is the one that was checked."""
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _require_private(folder)
        yield folder
    finally:
        os.close(folder)


def _require_private(descriptor: int) -> None:
    """Code that another user could have written is never run."""
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError


def _opener(folder: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags, 0o600, dir_fd=folder)
