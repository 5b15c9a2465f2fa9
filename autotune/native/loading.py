"""Gets a routine's machine code, from the cache or from LLVM, into this process."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any

from autotune.cache import cached
from autotune.codegen import jit
from autotune.codegen.cpu import host

if TYPE_CHECKING:
    from autotune.native.routine import Kinds, Routine

_ENTRY = "routine"


def load(
    routine: Routine, kinds: Kinds, constants: dict[str, Hashable]
) -> Callable[[list[int], list[int]], int]:
    key = "routine", routine.write.__module__, routine.write.__qualname__, kinds, constants, host()
    library = jit.Library(cached(key, partial(_compiled, routine, kinds, constants)))
    numbers = sum(kind is None for kind in kinds)
    types: list[Any] = [
        ctypes.POINTER(ctypes.c_int64),
        *[ctypes.c_void_p] * (len(kinds) - numbers),
        *[ctypes.c_int64] * numbers,
    ]
    function = ctypes.CFUNCTYPE(None, *types)(library.address(_ENTRY))

    def call(addresses: list[int], numbers: list[int], keeping_the_code_loaded: object = library) -> int:
        result = ctypes.c_int64()
        function(result, *addresses, *numbers)
        return result.value

    return call


def _compiled(routine: Routine, kinds: Kinds, constants: dict[str, Hashable]) -> bytes:
    from autotune.codegen.module import emit

    cpu = host()
    text = emit(routine.program(kinds, constants), cpu, cpu.vector_bits, c_name=_ENTRY)
    return jit.object_code(
        jit.optimise(text, cpu, vectorise=True) if routine.is_vectorised else jit.tidy(text, cpu), cpu
    )
