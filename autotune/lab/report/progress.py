"""Progress on standard error: a live line in a terminal, and a line for each step in a log."""

from __future__ import annotations

import math
import sys
import time
from datetime import timedelta

from rich.console import Console
from rich.control import Control
from rich.segment import ControlType

from autotune.lab.report.console import printable

_TERMINAL_INTERVAL_SECONDS = 0.1
_LOG_INTERVAL_SECONDS = 10.0
_BAR_WIDTH = 16


class ProgressLine:
    """It draws only when it is told of a step. A thread that redrew it would run beside the timed code."""

    def __init__(self, total: int = 1, deadline: float = math.inf) -> None:
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._total, self._done, self._worked = total, 0, 0
        self._began = self._drawn = time.monotonic()
        self._deadline = deadline

    def __call__(self, phase: str, done: int, total: int) -> None:
        live = self._console.is_terminal
        if time.monotonic() - self._drawn > (_TERMINAL_INTERVAL_SECONDS if live else _LOG_INTERVAL_SECONDS):
            self.clear()
            text = self._framed(f"{phase} {done}/{total}" if total > 1 else phase)
            self._console.print(text[: self._console.width - 1], end="" if live else "\n", soft_wrap=True)
            self._drawn = time.monotonic()

    def finished(self, title: str, steps: int, worked: bool) -> None:
        """Steps that took no work, such as those that are reused, say nothing of the time left."""
        self._done += steps
        self._worked += worked
        if self._total > 1 and not self._console.is_terminal:
            self.say(self._framed(title))

    def say(self, text: str) -> None:
        self.clear()
        print(printable(text), file=sys.stderr, flush=True)

    def clear(self) -> None:
        self._console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))

    def _framed(self, text: str) -> str:
        if self._total == 1:
            return text
        each = (time.monotonic() - self._began) / max(1, self._worked)
        seconds = min(each * (self._total - self._done), max(0, self._deadline - time.monotonic()))
        left = timedelta(seconds=round(seconds))
        estimate = f", about {left} left" if self._worked and self._done < self._total else ""
        filled = _BAR_WIDTH * self._done // self._total
        bar = f"{'#' * filled:.<{_BAR_WIDTH}} " if self._console.is_terminal else ""
        return f"{bar}[{self._done}/{self._total}{estimate}] {text}"
