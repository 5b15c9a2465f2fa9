"""A worker process, as the harness sees it: every request has a deadline."""

from __future__ import annotations

import signal
from contextlib import suppress
from typing import Any

from autotune import pickles
from autotune.errors import ToolError
from autotune.measure.zygote import zygote


class WorkerLost(Exception):
    """The worker died or was killed. The message says how."""


class Overdue(WorkerLost):
    """The worker missed its deadline, and was killed."""


class Worker:
    def __init__(self) -> None:
        self._zygote = zygote()
        self._pid, self._connection = self._zygote.fork()

    def ask(self, deadline: float, method: str, *arguments: object) -> Any:
        try:
            self._connection.send_bytes(pickles.for_this_installation((method, *arguments)))
            if not self._connection.poll(deadline):
                self.close()
                raise Overdue(f"hung: no answer in {deadline:.3g} s")
            value, error = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost(_cause(self.close())) from None
        if error:
            raise error
        return value

    def close(self) -> int | None:
        """Gives the exit code, where it can be known."""
        if not self._connection.closed:
            with self._connection, suppress(ToolError):
                return self._zygote.reap(self._pid)
        return None


def _cause(code: int | None) -> str:
    if code == -signal.SIGKILL:
        return "killed by the system, most likely for running out of memory"
    if code is not None and code < 0:
        return f"died of {signal.Signals(-code).name}"
    return "the worker exited" if code is not None else "lost with the process that starts the workers"
