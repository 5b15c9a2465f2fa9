"""The memory at hand: refuses work that it cannot hold, and bounds what is kept between calls."""

import weakref
from typing import Protocol

from autotune import forks, system
from autotune.errors import LimitError

# Asking the system takes longer than an allocation this small.
_ALWAYS_FITS = 16 * 2**20
KEPT_SCRATCH_BYTES = 192 * 2**20
"""Or twice what the largest keeper holds, so that two calls in turn never reallocate, however large."""


class ScratchKeeper(Protocol):
    def drop_scratch(self) -> None: ...


# The bytes that each keeper holds, oldest first. It is read through copies, since any thread may change it.
_keepers: dict[weakref.ref[ScratchKeeper], int] = {}


def available_bytes() -> int:
    """The least of the free memory, the room under `ulimit -v`, and the room in the control groups."""
    with forks.importing():
        import psutil

    room = [psutil.virtual_memory().available]
    if (address_space := system.address_space_limit()) is not None:
        room.append(address_space - psutil.Process().memory_info().vms)
    if (in_groups := system.cgroup_room()) is not None:
        room.append(in_groups)
    return max(0, min(room))


def require_memory(needed: float, what: str) -> None:
    if needed <= _ALWAYS_FITS or needed <= available_bytes():
        return
    for keeper in _keepers.copy():
        _drop_scratch(keeper)
    if needed > (available := available_bytes()):
        raise LimitError(
            f"{what} needs {byte_size(needed)} of memory, past the {byte_size(available)} at hand."
        )


def keep_scratch(keeper: ScratchKeeper, size: int) -> None:
    """Notes that `keeper` holds this many bytes for its next call. Past the bound, the oldest drop theirs."""
    if size <= _keepers.get(weakref.ref(keeper), 0):
        return
    newest = weakref.ref(keeper, lambda dead: _keepers.pop(dead, None))
    _keepers.pop(newest, None)
    _keepers[newest] = size
    sizes = _keepers.copy()
    while sum(sizes.values()) > max(KEPT_SCRATCH_BYTES, 2 * max(sizes.values(), default=0)):
        del sizes[oldest := next(iter(sizes))]
        _drop_scratch(oldest)


def _drop_scratch(reference: weakref.ref[ScratchKeeper]) -> None:
    _keepers.pop(reference, None)
    if (keeper := reference()) is not None:
        keeper.drop_scratch()


def byte_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"
