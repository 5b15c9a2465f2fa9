"""What the operating system knows of the machine, and the calls that differ from one system to another."""

from __future__ import annotations

import ctypes
import errno
import mmap
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

CACHE_LINE = 64
"""In bytes."""
HUGE_PAGE = 2 * 2**20
TYPICAL_CACHES = (32 * 2**10, 2**20, 32 * 2**20)
TRACE_LOADING = {"LD_DEBUG": "libs"}
"""In this environment glibc names each file that it loads, through wrapper scripts and `dlopen` too."""

_CPU_INFO = Path("/proc/cpuinfo")
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_OWN_PROCESS = Path("/proc/self")
_SYNCHRONIZE, _FOR_EVER = 0x100000, -1
# By file system: the files with a group's limits, the one with its use, and the counts in memory.stat of what
# the kernel reclaims before it kills a process. Past memory.high it slows the process to a crawl.
_CGROUP_MEMORY = {
    "cgroup2": (
        ("memory.max", "memory.high"),
        "memory.current",
        ("active_file", "inactive_file", "slab_reclaimable"),
    ),
    "cgroup": (
        ("memory.limit_in_bytes",),
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


def runtime_libraries() -> tuple[str, ...]:
    """Those that LLVM's code may call, as for `sin` or a 128-bit division. Elsewhere, libc has it all."""
    return ("libm.so.6", "libgcc_s.so.1") if sys.platform == "linux" else ()


def cpu_model() -> str:
    try:
        found = re.search(r"^model name\s*: (.+)$", _CPU_INFO.read_text(), re.MULTILINE)
    except OSError:
        found = None
    return found[1].strip() if found else platform.machine()


def usable_cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_sizes() -> tuple[int, ...]:
    """The data caches' sizes in bytes, nearest first. Typical ones stand in where the system does not say."""
    sizes = list(TYPICAL_CACHES)
    try:
        for size in _CACHES.glob("index*/size"):
            level = int(size.with_name("level").read_text())
            if size.with_name("type").read_text().strip() != "Instruction" and level <= len(sizes):
                sizes[level - 1] = int(size.read_text().strip().removesuffix("K")) * 2**10
    except (OSError, ValueError):
        return TYPICAL_CACHES
    return tuple(sizes)


@cache
def c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def start_thread(thread: ctypes.c_void_p, function: int, argument: object) -> int:
    """Starts a thread that Python does not know of, and returns an error number. The system sets `thread`."""
    place, entry = ctypes.byref(thread), ctypes.c_void_p(function)
    if sys.platform != "win32":
        return c_library().pthread_create(place, None, entry, argument)
    handle = ctypes.windll.kernel32.CreateThread(None, None, entry, argument, 0, place)
    ctypes.windll.kernel32.CloseHandle(handle)
    return 0 if handle else errno.EAGAIN


def join_thread(thread: ctypes.c_void_p) -> None:
    if sys.platform != "win32":
        c_library().pthread_join(thread, None)
    elif handle := ctypes.windll.kernel32.OpenThread(_SYNCHRONIZE, False, thread):
        ctypes.windll.kernel32.WaitForSingleObject(handle, _FOR_EVER)
        ctypes.windll.kernel32.CloseHandle(handle)


def native_calls() -> dict[str, str]:
    """In LLVM IR: the call that writes a `timespec` to `%time`, and the one that yields to other threads."""
    if sys.platform == "win32":
        return {"READ_CLOCK": "@_timespec64_get(ptr %time, i32 1)", "YIELD": "@SwitchToThread()"}
    return {"READ_CLOCK": f"@clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)", "YIELD": "@sched_yield()"}


def ask_for_huge_pages(address: int, size: int) -> None:
    """For memory that is yet to be touched. It is only advice, which most systems other than Linux lack."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        c_library().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


def busy_seconds() -> float:
    """The processor time that all programs have used, and that a hypervisor has given to other guests."""
    import psutil

    times = psutil.cpu_times()
    return sum(getattr(times, name, 0.0) for name in ("user", "nice", "system", "steal"))


def thread_usage() -> tuple[int, int]:
    """How often this thread was preempted, and how many pages it has touched for the first time."""
    import resource

    usage = resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF))
    return usage.ru_nivcsw, usage.ru_minflt


def forgo_core_dumps() -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def volunteer_for_the_memory_killer() -> None:
    with suppress(OSError):
        (_OWN_PROCESS / "oom_score_adj").write_text("1000")


def host_wide_folder() -> Path:
    """One that all of a host's processes share. Batch jobs each have a TMPDIR of their own."""
    return Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else Path(tempfile.gettempdir())


def loaded_files(trace: str) -> list[Path]:
    """The programs and libraries in what a process wrote to standard error under `TRACE_LOADING`."""
    names = re.findall(r"^\s*\d+:\s+(?:calling init|initialize program): (.*/.*)$", trace, re.MULTILINE)
    return [path for path in map(Path, names) if path.is_file()]


def address_space_limit() -> int | None:
    """The bytes that `ulimit -v` allows, or None without a limit."""
    try:
        import resource
    except ImportError:
        return None
    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def cgroup_room() -> int | None:
    """The bytes left under the tightest memory limit of this process's control groups, v1 or v2."""
    rooms = []
    for folder, file_system in _memory_cgroups():
        for limit_file in _CGROUP_MEMORY[file_system][0]:
            # A group with no limit lacks the file, or has "max" in it.
            with suppress(OSError, ValueError):
                rooms.append(int((folder / limit_file).read_text()))
                rooms[-1] -= _unreclaimable_bytes(folder, file_system)
    return min(rooms, default=None)


def _unreclaimable_bytes(folder: Path, file_system: str) -> int:
    _, usage_file, reclaimable = _CGROUP_MEMORY[file_system]
    usage = int((folder / usage_file).read_text())
    counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
    usage -= sum(int(counts.get(name, 0)) for name in reclaimable)
    # Version 1 does not split the kernel's memory. Where that is large, it is the cache of file names.
    with suppress(FileNotFoundError):
        usage -= int((folder / "memory.kmem.usage_in_bytes").read_text())
    return max(0, usage)


def _memory_cgroups() -> Iterator[tuple[Path, str]]:
    """The folder and the file system of the process's own group, and of each ancestor that is mounted."""
    try:
        groups, mounts = (
            (_OWN_PROCESS / name).read_text(errors="surrogateescape") for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return
    own = {}
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", groups, re.MULTILINE):
        if not controllers or "memory" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for root, point, file_system, options in re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", mounts, re.MULTILINE
    ):
        if file_system in own and (file_system == "cgroup2" or "memory" in options.split(",")):
            # A container may have only its own part of the tree mounted.
            group = own[file_system]
            below = group.relative_to(root) if group.is_relative_to(root) else Path()
            for ancestor in (below, *below.parents):
                yield Path(point) / ancestor, file_system
