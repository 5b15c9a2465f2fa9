"""A back end whose code for one order misbehaves. Workers import it, so it has a module of its own."""

import ctypes
import os
import signal
import time
from dataclasses import dataclass

from autotune.compiler.driver import LlvmBackend


@dataclass(frozen=True)
class Faulty(LlvmBackend):
    fault: str = ""
    order: tuple = ()
    after: int = 0

    def build(self, problem, schedule, cpu):
        built = super().build(problem, schedule, cpu)
        return _Built(built, self) if schedule.candidate.order == self.order else built


@dataclass(frozen=True)
class _Built:
    sound: object
    how: Faulty

    @property
    def fingerprint(self):
        return self.sound.fingerprint

    def bind(self, operands, out=None):
        return _Runner(self.sound.bind(operands, out), self.how)


class _Runner:
    def __init__(self, sound, how):
        self._sound, self._how, self._calls = sound, how, 0
        self.poison, self.result, self.conversions = sound.poison, sound.result, sound.conversions

    def repeat(self, count):
        self._calls += 1
        fault = self._how.fault if self._calls > self._how.after else ""
        if fault == "segfault":
            ctypes.string_at(8)
        elif fault == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "memory":
            raise MemoryError("cannot allocate")
        elif fault == "hang":
            time.sleep(1000)
        elif fault == "idle":
            return 1e-6 * count
        seconds = self._sound.repeat(count)
        if fault == "off":
            self.result()[-1, -1] += 1e-6
        return 0.5 * count if fault == "slow" else seconds
