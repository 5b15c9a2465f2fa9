"""What the harness needs of a code generator, so that ours and MLIR's are checked and timed alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from autotune.codegen.cpu import Cpu
from autotune.compiler.schedule import Schedule
from autotune.language.extents import Problem
from autotune.native.arrays import Array
from autotune.storage.operands import Operands


class Unbuildable(Exception):
    """The back end gave no code for this order. `status` is "rejected" or "reordered"."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason


class Runner(Protocol):
    """Code that is bound to its operands."""

    def repeat(self, count: int) -> float:
        """Calls the kernel `count` times, and returns the seconds taken. Conversions are left out."""

    def poison(self) -> None:
        """Spoils the outputs' values, so that the check finds any that a call leaves unwritten."""

    def result(self) -> Any:
        """The last call's output: a NumPy array, or a SciPy one if it has a format. Several are a tuple."""

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        """For each converted tensor, a function that converts it once more, for the harness to time."""


class Built(Protocol):
    """Machine code. It can be pickled, so that it outlives a worker."""

    @property
    def fingerprint(self) -> str:
        """Equal for equal code."""

    def bind(self, operands: Operands, out: Array | None = None) -> Runner:
        """`out` is a buffer for a lone dense output, shared so that no candidate has a better one."""


class Backend(Protocol):
    """It can be pickled, and builds in the worker."""

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> str:
        """Of the code generator. Results from different versions are never compared."""

    def build(self, problem: Problem, schedule: Schedule, cpu: Cpu) -> Built: ...
