"""The one cache, in memory and on disk: parsed text, plans, tuned winners, machine code and a report's picks.

It is only ever a shortcut. Whatever is wrong with the disk or with an entry, the answer is a miss.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import numpy as np

from autotune import folders, pickles

T = TypeVar("T")

MEMORY_ENTRIES = 512
DISK_BYTES = 256 * 2**20
# Entries are spread over folders of this size. A write lists one, so it stays quick when the cache is full.
_SHARD_BYTES = 2**20
_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(key: object, compute: Callable[[], T], suffices: Callable[[T], bool] = lambda _: True) -> T:
    """The value that this installation computed before for `key`, if that `suffices`, or else a new one.

    The `repr` of `key` must hold all else that decides the value, such as the processor for machine code.
    Callers share the value, so they must not change it.
    """
    name = hashlib.sha256(f"{_installation()}{key!r}".encode(errors="surrogatepass")).hexdigest()
    return _cache_in(folder()).get(name, compute, suffices)


def folder() -> Path | None:
    """This user's. On Windows no mode shows who could have written a file, so there is none."""
    return folders.cache() / f"code-{os.geteuid()}" if hasattr(os, "geteuid") else None


class Cache:
    """When it is full, it drops what was used least recently. Threads and processes can share it freely."""

    def __init__(
        self, folder: Path | None, memory_entries: int = MEMORY_ENTRIES, disk_bytes: int = DISK_BYTES
    ) -> None:
        self._disk = _Disk(folder, disk_bytes) if folder else None
        self._memory: dict[str, Any] = {}
        self._memory_entries = memory_entries

    def get(self, key: str, compute: Callable[[], T], suffices: Callable[[T], bool] = lambda _: True) -> T:
        value = self._memory.pop(key, None)
        if value is None or not suffices(value):
            value = self._load(key)
        if value is None or not suffices(value):
            self._save(key, value := compute())
        self._memory[key] = value
        for oldest in list(self._memory)[: max(0, len(self._memory) - self._memory_entries)]:
            self._memory.pop(oldest, None)
        return value

    def _load(self, key: str) -> Any:
        with suppress(OSError):
            if self._disk and (content := self._disk.read(key)):
                return pickle.loads(content)
        return None

    def _save(self, key: str, value: object) -> None:
        # Pickling raises RuntimeError if another thread fills a cached property of the value meanwhile.
        with suppress(OSError, RuntimeError):
            if self._disk:
                self._disk.write(key, pickles.for_this_installation(value))


# Only the folder in use keeps its values in memory.
_cache_in = lru_cache(maxsize=1)(Cache)


@cache
def _installation() -> str:
    """The sizes and times of the files stand for their contents, as in Python's own bytecode cache."""
    files = sorted([*_files(Path(__file__).parent), *_files(folders.bundled("strategies"))])
    versions = sys.version, sys.platform, np.__version__, llvmlite.__version__
    return hashlib.sha256(repr((files, versions)).encode()).hexdigest()


def _files(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".ll", ".json")):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name not in ("__pycache__", "bundled") and entry.is_dir():
                yield from _files(entry.path)


class _Disk:
    """Bytes by key. An entry is read only if its checksum holds, and no other user could have written it."""

    def __init__(self, folder: Path, size: int) -> None:
        self._folder = folder
        self._shards, self._shard_bytes = max(1, size // _SHARD_BYTES), min(size, _SHARD_BYTES)

    def _place(self, key: str) -> tuple[Path, str]:
        digest = hashlib.sha256(key.encode())
        return self._folder / f"{digest.digest()[0] % self._shards:x}", digest.hexdigest()

    def read(self, key: str) -> bytes | None:
        shard, name = self._place(key)
        with _private_folder(shard) as folder, open(name, "rb", opener=_opener(folder)) as file:
            _require_private(file.fileno())
            stored = file.read(self._shard_bytes)
            with suppress(OSError):
                os.utime(file.fileno())
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return content if checksum == _checksum(key, content) else None

    def write(self, key: str, content: bytes) -> None:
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
