"""Helper threads that stay alive between calls. They wait and work in native code, unknown to Python."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import c_char, c_int, c_int64, c_size_t, c_void_p

from autotune import forks, limits, system
from autotune.codegen.jit import Library
from autotune.errors import LimitError
from autotune.system import CACHE_LINE

PADDINGS = {"AFTER_TASK": CACHE_LINE - 6 * 8, "AFTER_FINISHED": CACHE_LINE - 2 * 8}
"""The bytes that fill up each of a mailbox's two cache lines."""


class _Semaphore(ctypes.Structure):
    _fields_ = (("count", c_int64), ("lock", c_void_p))


class _Mailbox(ctypes.Structure):
    _fields_ = (
        ("assigned", _Semaphore),
        ("stage", c_void_p),
        ("rest_of_task", c_int64 * 3),
        ("after_task", c_char * PADDINGS["AFTER_TASK"]),
        ("finished", _Semaphore),
        ("after_finished", c_char * PADDINGS["AFTER_FINISHED"]),
    )


_calloc = ctypes.CFUNCTYPE(c_void_p, c_size_t, c_size_t)(("calloc", system.c_library()))
_new_lock = ctypes.PYFUNCTYPE(c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire_lock = ctypes.PYFUNCTYPE(c_int, c_void_p, c_int)(("PyThread_acquire_lock", ctypes.pythonapi))


class Pool:
    def __init__(self, runtime: Library) -> None:
        self._serve = runtime.address("serve")
        self._post = ctypes.CFUNCTYPE(None, c_void_p)(runtime.address("post"))
        # Never freed: the helpers may still be watching it while Python shuts down.
        if not (start := _calloc(limits.MAX_THREADS + 1, ctypes.sizeof(_Mailbox))):
            raise MemoryError
        self.address = start + -start % CACHE_LINE
        """Of the mailboxes, one for each part of a stage."""
        self._mailboxes = (_Mailbox * limits.MAX_THREADS).from_address(self.address)
        self._forget_threads()
        forks.in_each_child(self._forget_threads)

    def _forget_threads(self) -> None:
        self._helpers: list[c_void_p] = []
        self.lock = threading.RLock()
        """Held during a call, since the pool runs one kernel at a time."""
        self.busy = False
        """Only a signal handler, which runs inside the call that it interrupts, can find this true."""

    def grow(self, threads: int) -> None:
        """Call with the lock held. If the system refuses a thread, the pool is left as it was."""
        before = len(self._helpers)
        while len(self._helpers) + 1 < threads:
            if error := self._start_helper():
                started = len(self._helpers) + 1
                self._shrink(before)
                raise LimitError(
                    f"The system gave only {started} of {threads} threads ({os.strerror(error)}). "
                    "Use fewer threads, or raise the limits on memory and processes (ulimit -v, ulimit -u)."
                )

    def _start_helper(self) -> int:
        """Returns the system's error number."""
        mailbox = self._mailboxes[len(self._helpers) + 1]
        for semaphore in (mailbox.assigned, mailbox.finished):
            if not (lock := _new_lock()):
                raise MemoryError
            _acquire_lock(lock, 0)
            semaphore.count, semaphore.lock = 0, lock
        # Listed first: were Ctrl-C to come between the two steps, a second thread could get this mailbox.
        self._helpers.append(thread := c_void_p())
        error = -1
        try:
            error = system.start_thread(thread, self._serve, ctypes.byref(mailbox))
        finally:
            if error > 0 or not thread:
                self._helpers.pop()
        return error

    def _shrink(self, helpers: int) -> None:
        """Their stacks may be all that stands between the process and its limit on memory."""
        while len(self._helpers) > helpers:
            mailbox = self._mailboxes[len(self._helpers)]
            thread, mailbox.stage = self._helpers.pop(), None
            self._post(ctypes.byref(mailbox.assigned))
            system.join_thread(thread)
