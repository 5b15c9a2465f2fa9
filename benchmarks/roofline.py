"""What one core of this machine can do at best: fused multiply-adds, and reads at each size of data."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from autotune.codegen import jit
from autotune.codegen.cpu import host
from autotune.execution import entry as runtime
from autotune.native.arrays import address, aligned_copy

_CHAINS = 12
_STEPS = 100_000
_TRIES = 7


def _best_seconds(body: str, steps: int, data: np.ndarray) -> float:
    """`body` makes `%next.N` of `%sum.N`, for each of the independent chains."""
    cpu, vector = host(), f"<{host().lanes('f64')} x double>"
    chains = range(_CHAINS)
    text = f"""
        define void @peak(ptr %data) "min-legal-vector-width"="{cpu.vector_bits}" {{
        entry:
          {"".join(f"%at.{n} = getelementptr {vector}, ptr %data, i64 {n} " for n in chains)}
          {"".join(f"%first.{n} = load {vector}, ptr %at.{n} " for n in chains)}
          br label %loop
        loop:
          %step = phi i64 [0, %entry], [%following, %loop]
          {"".join(f"%sum.{n} = phi {vector} [%first.{n}, %entry], [%next.{n}, %loop] " for n in chains)}
          {" ".join(body.format(n=n, vector=vector, chains=_CHAINS) for n in chains)}
          %following = add i64 %step, 1
          %more = icmp slt i64 %following, {steps}
          br i1 %more, label %loop, label %exit
        exit:
          {"".join(f"store {vector} %next.{n}, ptr %at.{n} " for n in chains)}
          ret void
        }}"""
    library = jit.Library(jit.object_code(jit.optimise(text, cpu), cpu))
    calls = max(1, 2**24 // data.nbytes) if data.nbytes > 2**12 else 1
    return (
        min(runtime.time_calls(library.address("peak"), address(data), calls) for _ in range(_TRIES)) / calls
    )


@cache
def _flops() -> float:
    body = (
        "%half.{n} = fmul contract {vector} %sum.{n}, %first.0 "
        "%next.{n} = fadd contract {vector} %half.{n}, %first.1"
    )
    seconds = _best_seconds(body, _STEPS, aligned_copy(np.full(_CHAINS * 8, 0.5)))
    return 2 * host().lanes("f64") * _CHAINS * _STEPS / seconds


@cache
def _bandwidth(size: int) -> float:
    body = (
        "%row.{n} = getelementptr [{chains} x {vector}], ptr %data, i64 %step, i64 {n} "
        "%read.{n} = load {vector}, ptr %row.{n} %next.{n} = fadd {vector} %sum.{n}, %read.{n}"
    )
    step = _CHAINS * host().vector_bits // 8
    return size / _best_seconds(body, size // step, aligned_copy(np.zeros(size // 8)))


class Peaks:
    def flops(self, dtype: str) -> float:
        return _flops() * (2 if dtype == "f32" else 1)

    def bytes_a_second(self, size: int) -> float:
        return _bandwidth(2 ** round(math.log2(size)))

    def __str__(self) -> str:
        rates = ", ".join(f"{_bandwidth(2**20 * size) / 1e9:.0f} GB/s at {size} MiB" for size in (1, 8, 256))
        return f"the peaks are {_flops() / 1e9:.0f} GFLOP/s in f64, {rates}"
