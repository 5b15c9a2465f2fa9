"""What the operating system knows of the machine. Every Linux-only call is here, with a portable fallback."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import sys
import tempfile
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
# By file system: the files with a group's limit and use, and the prefix of its totals in memory.stat.
_CGROUP_MEMORY = {
    "cgroup2": ("memory.max", "memory.current", ""),
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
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
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def ask_for_huge_pages(address: int, size: int) -> None:
    """For memory that is yet to be touched. It is only advice, which most systems other than Linux lack."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        _c_library().madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)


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
        limit_file, usage_file, total = _CGROUP_MEMORY[file_system]
        # A group with no limit lacks the file, or has "max" in it.
        with suppress(OSError, ValueError):
            rooms.append(int((folder / limit_file).read_text()))
            usage = int((folder / usage_file).read_text())
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            # The kernel drops cached files before it kills a process.
            cached = sum(int(counts.get(f"{total}{age}_file", 0)) for age in ("active", "inactive"))
            rooms[-1] -= max(0, usage - cached)
    return min(rooms, default=None)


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
