"""The little native code that is not a kernel: a timing loop, and the two ends of the thread pool."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import cache
from importlib.resources import files

from autotune.compiler import jit
from autotune.compiler.cpu import host


@cache
def library() -> jit.Library:
    text = files("autotune.compiler").joinpath("runtime.ll").read_text()
    return jit.Library(jit.object_code(jit.optimise(text, host()), host()))


@cache
def _repeat() -> Callable[[int, int, int, int], int]:
    word = ctypes.c_int64
    return ctypes.CFUNCTYPE(word, ctypes.c_void_p, ctypes.c_void_p, word, ctypes.c_int32)(
        library().address("repeat")
    )


def time_calls(function: int, argument: int, count: int) -> float:
    """The seconds that `count` calls of a `void function(ptr)` take, with no Python between them."""
    return _repeat()(function, argument, count, time.CLOCK_MONOTONIC) * 1e-9
