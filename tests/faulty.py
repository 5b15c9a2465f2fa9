"""A back end whose code for one order misbehaves. Workers import it, so it has a module of its own."""

import ctypes
import os
import signal
import time
from dataclasses import dataclass

from autotune.compiler.driver import LlvmBackend
from autotune.frozen import frozen


@frozen
class Faulty(LlvmBackend):
    fault: str = ""
    order: tuple = ()
    after: int = 0

    def build(self, problem, schedule, cpu):
        if self.fault == "abort in building" and schedule.candidate.order == self.order:
            os.abort()
        built = super().build(problem, schedule, cpu)
        return _Built(built, self) if schedule.candidate.order == self.order else built


@dataclass
class _Built:
    sound: object
    how: Faulty
    calls: int = 0

    @property
    def fingerprint(self):
        return self.sound.fingerprint

    def bind(self, operands, out=None):
        return _Runner(self.sound.bind(operands, out), self)


class _Runner:
    def __init__(self, sound, built):
        self._sound, self._how, self._built = sound, built.how, built
        self.poison, self.result, self.conversions = sound.poison, sound.result, sound.conversions

    def repeat(self, count):
        self._built.calls += 1
        fault = self._how.fault if self._built.calls > self._how.after else ""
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
        if fault == "stall at first" and self._built.calls <= 3:
            return 0.05 * count
        return 0.5 * count if fault == "slow" else seconds


@frozen
class PlacementBound(LlvmBackend):
    """Its code reports a time that depends only on where in a page B and the output start."""

    def build(self, problem, schedule, cpu):
        return _PlacementBuilt(super().build(problem, schedule, cpu), Faulty())


class _PlacementBuilt(_Built):
    def bind(self, operands, out=None):
        runner = super().bind(operands, out)
        really = runner.repeat
        seconds = 1e-4 * (1 + (operands.dense("B").ctypes.data - out.ctypes.data) % 4096 / 4096)
        runner.repeat = lambda count: (really(1), seconds * count)[1]
        return runner
