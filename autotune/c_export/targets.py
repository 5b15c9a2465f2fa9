"""The processors that exported code can be made for.

A table, because llvmlite cannot list a processor's features, and LLVM aborts on a name that it does not know.
Each row has the features that code generation may use; those for cryptography and the system are left out.
"""

from __future__ import annotations

import platform

from autotune.codegen.cpu import Cpu, host
from autotune.errors import KernelError, suggestion

_V1 = "sse sse2"
_V2 = f"{_V1} sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx avx2 fma f16c bmi bmi2 lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_ICELAKE = f"{_V4} avx512vnni avx512vbmi avx512vbmi2 avx512ifma avx512bitalg avx512vpopcntdq gfni"

_X86 = {
    "x86-64": _V1,
    "x86-64-v2 nehalem westmere silvermont goldmont": _V2,
    "sandybridge": f"{_V2} avx",
    "ivybridge": f"{_V2} avx f16c",
    "x86-64-v3 haswell broadwell skylake": _V3,
    "alderlake raptorlake meteorlake sierraforest": f"{_V3} avxvnni gfni",
    "x86-64-v4 skylake-avx512": _V4,
    "cascadelake": f"{_V4} avx512vnni",
    "cooperlake": f"{_V4} avx512vnni avx512bf16",
    "icelake-client icelake-server tigerlake rocketlake": _ICELAKE,
    "sapphirerapids emeraldrapids graniterapids": f"{_ICELAKE} avxvnni avx512bf16 avx512fp16",
    "znver1 znver2 znver3": f"{_V3} sse4a",
    "znver4": f"{_ICELAKE} sse4a avx512bf16",
    "znver5": f"{_ICELAKE} sse4a avx512bf16 avxvnni",
}
_ARM = {
    "generic cortex-a53 cortex-a72 cortex-a76 neoverse-n1 apple-m1 apple-m2 apple-m3 apple-m4": "neon",
    "neoverse-v1": "neon sve",
    "neoverse-n2 neoverse-v2": "neon sve sve2",
}
_FEATURES = {
    architecture: {name: features.split() for names, features in table.items() for name in names.split()}
    for architecture, table in (("x86-64", _X86), ("AArch64", _ARM))
}
_ARCHITECTURES = {"x86_64": "x86-64", "amd64": "x86-64", "aarch64": "AArch64", "arm64": "AArch64"}


def architecture() -> str:
    """This machine's, which is the only one that code is generated for."""
    return _ARCHITECTURES.get(platform.machine().lower(), platform.machine())


def target_names() -> list[str]:
    return ["native", *_FEATURES.get(architecture(), ())]


def target_cpu(name: str) -> Cpu:
    if name == "native":
        return host()
    if features := _FEATURES.get(architecture(), {}).get(name):
        bits = 512 if "avx512f" in features else 256 if "avx" in features else 128
        return Cpu(name, ",".join(f"+{feature}" for feature in features), name, bits)
    known = target_names()
    choices = f"Choose from: {', '.join(known)}."
    for other, names in _FEATURES.items():
        if name in names:
            raise KernelError(
                f'The CPU "{name}" is {other}, but this machine exports only for {architecture()}. {choices}'
            )
    advice = dict.fromkeys([suggestion(name.lower(), known), choices])
    raise KernelError(f'Unknown CPU "{name}". {" ".join(advice)}')


def needed_features(cpu: Cpu) -> list[str]:
    return [feature[1:] for feature in cpu.features.split(",") if feature.startswith("+")]
