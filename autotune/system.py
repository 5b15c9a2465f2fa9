"""What the operating system knows of the machine. Every Linux-only call is here, with a portable fallback."""

from __future__ import annotations

import platform
import re
from pathlib import Path

CACHE_LINE = 64
"""In bytes."""
TYPICAL_CACHES = (32 * 2**10, 2**20, 32 * 2**20)

_CPU_INFO = Path("/proc/cpuinfo")
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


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
