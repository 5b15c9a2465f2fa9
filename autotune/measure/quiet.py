"""Notices when other programs used the machine during a measurement."""

from __future__ import annotations

import time
from contextlib import suppress

import psutil

from autotune import system
from autotune.measure.zygote import zygote

# The system counts processor time in hundredths of a second, so a shorter span says nothing.
_SHORTEST_SECONDS = 0.1
_BUSY_SHARE = 0.3


class Watch:
    def __init__(self) -> None:
        self._start, self._others = time.monotonic(), _others_seconds()

    def busy(self) -> bool:
        elapsed = time.monotonic() - self._start
        used = _others_seconds() - self._others
        return elapsed > _SHORTEST_SECONDS and used > _BUSY_SHARE * elapsed * (psutil.cpu_count() or 1)


def _others_seconds() -> float:
    used = system.busy_seconds()
    with suppress(psutil.Error):
        parent = psutil.Process(zygote().process.pid)
        for process in (psutil.Process(), parent, *parent.children()):
            used -= sum(process.cpu_times()[:4])
    return used
