"""Tells builds of MLIR apart by their content, since a patch leaves the version string as it was."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from autotune import folders, system
from autotune.mlir.tools import Tool


def files_of(tool: Tool, flags: Sequence[str] = ()) -> set[Path]:
    """The program, its MLIR and LLVM libraries, and the plug-ins that the flags load."""
    done = tool.run("", *flags, environment=system.TRACE_LOADING)
    loaded = (
        path
        for path in system.loaded_files(done.stderr)
        if re.search("mlir|llvm", path.name, re.IGNORECASE) or any(path.name in flag for flag in flags)
    )
    return {path.resolve() for path in (tool.path, *loaded)}


def digest_of(files: set[Path]) -> str:
    """Equal for equal content, wherever it is installed."""
    digests = sorted(_digest(path, _stamp(path)) for path in files)
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:12]


def _stamp(path: Path) -> str:
    """Any write changes it: unlike the time of modification, `ctime` cannot be set back."""
    status = path.stat()
    return hashlib.sha256(
        repr((path, status.st_ino, status.st_size, status.st_ctime_ns)).encode()
    ).hexdigest()


@cache
def _digest(path: Path, stamp: str) -> str:
    """Kept in the cache folder too, since a build has hundreds of megabytes."""
    kept = folders.cache() / "digests" / stamp[:32]
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", digest := kept.read_text("ascii")):
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    with suppress(OSError):
        folders.write_whole(kept, digest)
    return digest
