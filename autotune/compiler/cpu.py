"""The processor that code is made for."""

from __future__ import annotations

import platform
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_TYPICAL_CACHES = (32 * 2**10, 2**20, 32 * 2**20)


@dataclass(frozen=True)
class Cpu:
    name: str
    """LLVM's name for it."""
    features: str
    model: str
    vector_bits: int
    caches: tuple[int, ...] = _TYPICAL_CACHES
    """The data caches' sizes in bytes, nearest first."""

    def lanes(self, dtype: str) -> int:
        return self.vector_bits // (32 if dtype == "f32" else 64)

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bits == 512 or "+neon" in self.features else 16

    def __str__(self) -> str:
        return f"{self.model} ({self.name}, {self.vector_bits}-bit vectors)"


@cache
def host() -> Cpu:
    # A name can imply instructions that a virtual machine has masked, so the features go with it.
    features = llvm.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    name = llvm.get_host_cpu_name() if features or platform.machine() != "x86_64" else "x86-64"
    return Cpu(name, features.flatten(), _model(), bits, _cache_sizes())


def _model() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)$", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1].strip() if found else platform.machine()


def _cache_sizes() -> tuple[int, ...]:
    sizes = list(_TYPICAL_CACHES)
    for size in _CACHES.glob("index*/size"):
        level = int(size.with_name("level").read_text())
        if size.with_name("type").read_text().strip() != "Instruction" and level <= len(sizes):
            sizes[level - 1] = int(size.read_text().strip().removesuffix("K")) * 2**10
    return tuple(sizes)
