"""Refuses work that the memory at hand cannot hold, before it is allocated."""

import resource
from pathlib import Path

from autotune.errors import LimitError

# Asking the system takes longer than an allocation this small.
_ALWAYS_FITS = 16 * 2**20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def available_bytes() -> int:
    """The least of the free memory, the room under `ulimit -v`, and the container's cap."""
    import psutil

    used = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available]
    if (address_space := address_space_limit()) is not None:
        room.append(address_space - used.vms)
    if _CONTAINER_LIMIT.exists() and (cap := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        room.append(int(cap) - used.rss)
    return max(0, min(room))


def address_space_limit() -> int | None:
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def require_memory(needed: float, what: str) -> None:
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        raise LimitError(
            f"{what} needs {byte_size(needed)} of memory, past the {byte_size(available)} at hand."
        )


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"
