"""Tells builds of MLIR apart by their content, since a patch leaves the version string as it was."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

from autotune import system
from autotune.cache import cached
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
    digests = sorted(map(_digest, files))
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:12]


def _digest(path: Path) -> str:
    """Cached, since a build has hundreds of megabytes."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    # Any write changes the key: unlike the time of modification, `ctime` cannot be set back.
    status = path.stat()
    return cached(("digest", path, status.st_ino, status.st_size, status.st_ctime_ns), read)
