"""Workers that build several schedules at once. They are all idle again before anything is timed."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from autotune import system
from autotune.codegen.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.measure.backend import Backend, Built
from autotune.measure.worker import PATIENCE_SECONDS, Worker, WorkerLost, answering

# Beyond this, timing the schedules takes longer than building them.
_MOST = 4

Outcome = tuple[Built, float] | Exception
"""The code and the seconds that it took, or why there is none."""


class Builders:
    def __init__(self, backend: Backend, problem: Problem, cpu: Cpu) -> None:
        self.count = min(_MOST, system.usable_cores())
        self._backend, self._problem, self._cpu = backend, problem, cpu
        self._idle: list[Worker] = []
        self._busy: dict[Worker, Schedule] = {}

    def build(self, schedules: Iterable[Schedule]) -> dict[Schedule, Outcome]:
        waiting, outcomes = deque(schedules), dict[Schedule, Outcome]()
        while waiting or self._busy:
            while waiting and len(self._busy) < self.count:
                worker = self._idle.pop() if self._idle else Worker()
                self._busy[worker] = schedule = waiting.popleft()
                worker.send("build", self._backend, self._problem, schedule, self._cpu)
            ready = answering(self._busy, PATIENCE_SECONDS)
            for worker in ready or list(self._busy):
                outcome = outcomes[self._busy.pop(worker)] = _outcome(worker)
                if not isinstance(outcome, WorkerLost):
                    self._idle.append(worker)
        return outcomes

    def close(self) -> None:
        for worker in (*self._idle, *self._busy):
            worker.close()
        self._idle, self._busy = [], {}


def _outcome(worker: Worker) -> Outcome:
    try:
        return worker.answer(PATIENCE_SECONDS)
    except Exception as error:
        return error
