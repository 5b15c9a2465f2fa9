"""The processor that code is made for."""

from __future__ import annotations

import platform
from functools import cache

import llvmlite.binding as llvm

from autotune import system
from autotune.frozen import frozen


@frozen
class Cpu:
    name: str
    """LLVM's name for it."""
    features: str
    model: str
    vector_bits: int
    caches: tuple[int, ...] = system.TYPICAL_CACHES
    """The data caches' sizes in bytes, nearest first."""

    def lanes(self, dtype: str) -> int:
        # Imported here, since loading cached code must not wait for the language's parser.
        from autotune.language.types import TYPES

        return self.vector_bits // (8 * TYPES[dtype].size)

    @property
    def vector_registers(self) -> int:
        return 32 if self.vector_bits == 512 or "+neon" in self.features else 16

    @property
    def converts_halves(self) -> bool:
        """Whether it has instructions between f16 and f32."""
        return "+f16c" in self.features or "+neon" in self.features

    @property
    def masks_bytes(self) -> bool:
        """Whether it has masked loads and stores of elements under 32 bits."""
        return "+avx512bw" in self.features

    def __str__(self) -> str:
        return f"{self.model} ({self.name}, {self.vector_bits}-bit vectors)"


@cache
def host() -> Cpu:
    # A name can imply instructions that a virtual machine has masked, so the features go with it.
    features = llvm.get_host_cpu_features()
    bits = 512 if features.get("avx512f") else 256 if features.get("avx") else 128
    name = llvm.get_host_cpu_name() if features or platform.machine() != "x86_64" else "x86-64"
    return Cpu(name, features.flatten(), system.cpu_model(), bits, system.cache_sizes())
