"""Helper threads that stay alive between calls. They wait and work in native code, free of Python's lock."""

from __future__ import annotations

import ctypes
import os
import threading

from autotune import limits
from autotune.compiler.jit import Library
from autotune.system import CACHE_LINE

_MAILBOX_BYTES = 3 * CACHE_LINE


class Pool:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._libc = ctypes.CDLL(None)
        self._libc.calloc.restype = ctypes.c_void_p
        # Never freed: the helpers may still be polling it while Python shuts down.
        start = self._libc.calloc(limits.MAX_THREADS + 1, _MAILBOX_BYTES)
        self.mailboxes = start + -start % CACHE_LINE
        self.share = self._library.address("share")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._library))
        self._forget_threads()
        os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._threads = 1
        self.lock = threading.Lock()
        """Held during a call, since the pool runs one kernel at a time."""

    def grow(self, threads: int) -> None:
        """Call with the lock held."""
        while self._threads < threads:
            mailbox = self.mailboxes + self._threads * _MAILBOX_BYTES
            for semaphore in (mailbox, mailbox + CACHE_LINE):
                self._libc.sem_init(ctypes.c_void_p(semaphore), 0, 0)
            serve = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._library.address("serve"))
            threading.Thread(target=serve, args=(mailbox,), name="autotune-helper", daemon=True).start()
            self._threads += 1
