"""A worker process, as the harness sees it: every request has a deadline."""

from __future__ import annotations

import pickle
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

from autotune import pickles
from autotune.errors import ToolError
from autotune.measure.zygote import zygote

PATIENCE_SECONDS = 300.0
"""For building, packing and checking, which no good or bad loop order makes slow."""


class WorkerLost(Exception):
    """The worker died or was killed. The message says how."""


class Overdue(WorkerLost):
    """The worker missed its deadline, and was killed."""


class Worker:
    """It has one request at a time."""

    def __init__(self) -> None:
        self._zygote = zygote()
        self._pid, self._socket = self._zygote.fork()
        self._stream, self._asked = self._socket.makefile("rwb"), 0.0

    def ask(self, deadline: float, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.answer(deadline)

    def send(self, method: str, *arguments: object) -> None:
        """If the worker has died, `answer` says so."""
        with suppress(OSError):
            pickles.write_for_this_installation((method, *arguments), self._stream)
        self._asked = time.monotonic()

    def answer(self, deadline: float | None) -> Any:
        """The `deadline` is in seconds from the request."""
        if not answering([self], deadline and self._asked + deadline - time.monotonic()):
            self.close()
            raise Overdue(f"hung: no answer in {deadline:.3g} s")
        try:
            value, error = pickle.load(self._stream)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerLost(_cause(self.close())) from None
        if error:
            raise error
        return value

    def close(self) -> int | None:
        """Gives the exit code, where it can be known."""
        code = None
        if not self._stream.closed:
            with suppress(OSError, ToolError), self._socket, self._stream:
                code = self._zygote.reap(self._pid)
        return code


def answering(workers: Collection[Worker], seconds: float | None) -> list[Worker]:
    """Waits for the first answers. A worker that has died counts too."""
    ready = wait([worker._socket for worker in workers], seconds)
    return [worker for worker in workers if worker._socket in ready]


def _cause(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "killed by the system, most likely for running out of memory"
    if code is not None and code < 0:
        return f"died of {signal.Signals(-code).name}"
    return "the worker exited" if code is not None else "lost with the process that starts the workers"
