"""Gets a routine's machine code, from the code cache or from LLVM, into this process."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable, Hashable
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.cache import code_cache, key
from autotune.codegen import jit
from autotune.codegen.cpu import host

if TYPE_CHECKING:
    from autotune.native.routine import Kinds, Routine

_ENTRY = "routine"
_PACKAGE = Path(__file__).parent.parent
_FOLDERS_THAT_DECIDE_THE_CODE = ("native", "loops", "levels", "codegen")


def load(
    routine: Routine, kinds: Kinds, constants: dict[str, Hashable]
) -> Callable[[list[int], list[int]], int]:
    source = _stamp(Path(inspect.getfile(routine.write)))
    variant = repr((routine.write.__qualname__, kinds, constants, host()))
    entry = key(jit.TOOLCHAIN, _shared_sources(), source, variant)
    library = jit.Library(code_cache().get_or_make(entry, partial(_compiled, routine, kinds, constants)))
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
    return jit.object_code(jit.optimise(text, cpu, vectorise=True), cpu)


@cache
def _shared_sources() -> str:
    files = (file for folder in _FOLDERS_THAT_DECIDE_THE_CODE for file in (_PACKAGE / folder).glob("*.py"))
    return " ".join(sorted(map(_stamp, files)))


def _stamp(file: Path) -> str:
    status = file.stat()
    return f"{file} {status.st_size} {status.st_mtime_ns}"
