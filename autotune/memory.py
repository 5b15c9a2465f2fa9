"""Refuses work that the memory at hand cannot hold, before it is allocated."""

from autotune import system
from autotune.errors import LimitError

# Asking the system takes longer than an allocation this small.
_ALWAYS_FITS = 16 * 2**20


def available_bytes() -> int:
    """The least of the free memory, the room under `ulimit -v`, and the room in the control groups."""
    import psutil

    room = [psutil.virtual_memory().available]
    if (address_space := system.address_space_limit()) is not None:
        room.append(address_space - psutil.Process().memory_info().vms)
    if (in_groups := system.cgroup_room()) is not None:
        room.append(in_groups)
    return max(0, min(room))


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
