"""The little native code that is not a kernel: a timing loop, and the two ends of the thread pool."""

from __future__ import annotations

import array
import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files

from autotune.compiler import jit, words
from autotune.compiler.cpu import host
from autotune.compiler.pool import Pool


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


@cache
def _pool() -> Pool:
    return Pool(library())


class Entry:
    """One entry point of loaded code, which it keeps alive."""

    def __init__(self, code: jit.Library, symbol: str) -> None:
        self._code, self.address = code, code.address(symbol)
        self.function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)


class Arguments:
    """The words that a program's entry points take. One thread at a time may use them.

    A call that raises, as after Ctrl-C, has stopped half way: its scratch arrays may no longer be zero.
    """

    def __init__(
        self,
        addresses: Sequence[int],
        extents: Sequence[int] = (),
        threads: int = 1,
        sizes: Sequence[int] | None = None,
    ) -> None:
        """`threads` is the most that any stage has. `sizes` is for bounds-checked code."""
        layout = words.layout(len(addresses), len(extents), sizes is not None)
        self.words = array.array("Q", [*addresses, *extents])
        """The addresses and the extents come first, and may be overwritten between calls."""
        self.words.extend([0] * (layout.sizes.start - len(self.words)))
        self.words.extend(sizes or ())
        if threads > 1:
            self.words[layout.share], self.words[layout.mailboxes] = _pool().share, _pool().mailboxes
        self._threads, self._status = threads, layout.status
        self._address = self.words.buffer_info()[0]

    def run(self, entry: Entry) -> None:
        if self._threads > 1:
            self.repeat(entry, 1)
            return
        entry.function(self._address)
        if self.words[self._status]:
            self._raise()

    def repeat(self, entry: Entry, count: int) -> float:
        """The seconds that `count` calls take."""
        if self._threads == 1:
            seconds = time_calls(entry.address, self._address, count)
        else:
            with _pool().lock:
                _pool().grow(self._threads)
                seconds = time_calls(entry.address, self._address, count)
        if self.words[self._status]:
            self._raise()
        return seconds

    def _raise(self) -> None:
        self.words[self._status] = 0
        raise AssertionError("The generated code reached outside a buffer.")
