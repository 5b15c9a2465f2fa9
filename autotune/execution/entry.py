"""Calls generated code: once or in a timed loop, on the pool's threads, and so that Ctrl-C can stop it."""

from __future__ import annotations

import array
import ctypes
import platform
import re
import threading
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from functools import cache
from pathlib import Path
from string import Template

from autotune import forks, system
from autotune.cache import cached
from autotune.codegen import jit, words
from autotune.codegen.cpu import host
from autotune.execution.pool import PADDINGS, Pool

# A timed loop returns to Python, where signals are handled, after batches of calls that grow to about this.
_BATCH_SECONDS = 0.02
_BATCH_GROWTH = 8
_ALL_IS_WELL = c_int64(0)
# A spinning thread leaves its core's resources to the core's other thread, for some tens of cycles.
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    **dict.fromkeys(("aarch64", "arm64"), "call void @llvm.aarch64.isb(i32 15)"),
}


class _Runtime:
    """entry.ll, loaded."""

    def __init__(self) -> None:
        template = Path(__file__).with_name("entry.ll").read_text(encoding="utf-8")
        cpu, pause = host(), _PAUSES.get(platform.machine(), "")
        text = Template(template).substitute(
            PADDINGS | system.native_calls(), INTERRUPTED=words.INTERRUPTED, PAUSE=pause
        )
        code = cached(("entry", text, cpu), lambda: jit.object_code(jit.tidy(text, cpu), cpu, level=0))
        # The loader would not find Python's functions in a program that has loaded libpython privately.
        wanted = re.findall(r"^declare .* @(Py\w+)", text, re.MULTILINE)
        jit.define_symbols(
            {name: ctypes.cast(ctypes.pythonapi[name], c_void_p).value or 0 for name in wanted}
        )
        self.library = library = jit.Library(code)
        # Never freed: the helpers may still be running it while Python shuts down.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))
        self.poll, self.share, self.run_alone = map(library.address, ("poll.signals", "share", "run.alone"))
        self.repeat = ctypes.CFUNCTYPE(c_int64, c_void_p, c_void_p, c_int64, c_void_p)(
            library.address("repeat")
        )
        self.raise_kept = ctypes.PYFUNCTYPE(None)(library.address("raise.kept"))
        self.pool = Pool(library)
        configure = ctypes.CFUNCTYPE(None, c_int64)(library.address("configure"))
        configure(threading.main_thread().ident)
        forks.in_each_child(lambda: configure(threading.get_ident()))


_runtime = cache(_Runtime)


def library() -> jit.Library:
    return _runtime().library


def time_calls(function: int, argument: int, count: int, status: c_int64 = _ALL_IS_WELL) -> float:
    """The seconds that `count` calls of a `void function(ptr)` take, with no Python between them.

    It ends early if a call sets `status`.
    """
    repeat, seconds, batch = _runtime().repeat, 0.0, _BATCH_GROWTH
    while True:
        taken = repeat(function, argument, min(batch, count), ctypes.byref(status)) * 1e-9
        seconds, count = seconds + taken, count - batch
        if count <= 0 or status.value:
            return seconds
        batch *= _BATCH_GROWTH if taken < _BATCH_SECONDS else 1


class Entry:
    """One entry point of loaded code, which it keeps alive."""

    def __init__(self, code: jit.Library, symbol: str) -> None:
        self._code, self.address = code, code.address(symbol)
        self.function = ctypes.CFUNCTYPE(None, c_void_p)(self.address)


class Arguments:
    """The words that a program's entry points take. One thread at a time may use them.

    Python's signal handlers run during a long call. If one raises, as on Ctrl-C, the call stops and raises
    that. After any exception, the outputs are half written and the scratch arrays may no longer be zero.
    """

    def __init__(
        self, addresses: Sequence[int], extents: Sequence[int], threads: int, sizes: Sequence[int] | None
    ) -> None:
        """`threads` is the most that any stage has. `sizes` is for bounds-checked code."""
        self._runtime, self._threads = _runtime(), threads
        self._layout = layout = words.layout(len(addresses), len(extents), sizes is not None)
        self.words = array.array("Q", [*addresses, *extents])
        """The addresses and the extents come first, and may be overwritten between calls."""
        self.words.extend([0] * (layout.sizes.start - len(self.words)))
        self.words.extend(sizes or ())
        self.words[layout.poll] = self._runtime.poll
        self._address = self.words.buffer_info()[0]
        self._status = c_int64.from_address(self._address + layout.status * self.words.itemsize)

    def run(self, entry: Entry) -> None:
        if self._threads > 1:
            self.repeat(entry, 1)
            return
        entry.function(self._address)
        if self._status:
            self._raise()

    def repeat(self, entry: Entry, count: int) -> float:
        """The seconds that `count` calls take."""
        if self._threads > 1:
            seconds = self._on_pool(entry, count)
        else:
            seconds = time_calls(entry.address, self._address, count, self._status)
        if self._status:
            self._raise()
        return seconds

    def _on_pool(self, entry: Entry, count: int) -> float:
        runtime, layout, pool = self._runtime, self._layout, self._runtime.pool
        with pool.lock:
            nested = pool.busy
            self.words[layout.share] = runtime.run_alone if nested else runtime.share
            self.words[layout.mailboxes] = pool.address
            try:
                pool.busy = True
                pool.grow(1 if nested else self._threads)
                return time_calls(entry.address, self._address, count, self._status)
            finally:
                pool.busy = nested

    def _raise(self) -> None:
        if self._status.value == words.INTERRUPTED:
            self._runtime.raise_kept()
            # A second handler may have run, and taken the exception for a call of its own.
            raise KeyboardInterrupt
        raise AssertionError("The generated code reached outside a buffer.")
