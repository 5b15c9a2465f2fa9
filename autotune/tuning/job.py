"""One unit of a campaign: every candidate of one kernel on one matrix, timed in one place."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from autotune.compiler.cpu import host
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.jit import LLVM_VERSION
from autotune.compiler.schedule import Schedule
from autotune.language import Kernel
from autotune.measure.backend import Backend
from autotune.measure.harness import ROUNDS, Harness
from autotune.measure.records import Case, Setting
from autotune.ordering import Candidate
from autotune.storage.inputs import Inputs, inputs_for
from autotune.storage.operands import Operands

Progress = Callable[[str, int, int], object]
"""Takes a phase, how many of its steps are done, and how many it has."""


def silent(phase: str, done: int, total: int) -> None:
    """No progress is shown."""


@dataclass(frozen=True)
class Method:
    """How candidates are built and timed."""

    backend: str = "llvm"
    mlir_folder: Path | None = None
    vector_length: int = 0
    cold: bool = False
    calls: int = 1
    threads: int = 1
    filter_loops: bool = False
    timeout: float | None = None
    budget: float | None = None
    """The seconds that a search of the knobs may take. None compares plain orders."""

    def code_generator(self) -> Backend:
        if self.backend == "llvm":
            return LlvmBackend()
        from autotune.interop.mlir_backend import MlirBackend

        return MlirBackend(self.mlir_folder, self.vector_length)

    def setting(self) -> Setting:
        """On this machine."""
        generator = self.backend, self.code_generator().version, LLVM_VERSION
        tuned = self.budget is not None
        return Setting(host(), *generator, self.cold, self.calls, self.threads, tuned, self.filter_loops)


@dataclass(frozen=True)
class Data:
    """A matrix, and any operands that are bound by name. `arguments` name the matrix on the command line."""

    name: str = "generated"
    group: str = "generated"
    arguments: tuple[str, ...] = ()
    matrix: Any = None
    bound: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Job:
    """It carries its data, so that another machine can run it. Generated operands are made again there."""

    kernel: Kernel
    data: Data
    method: Method
    arguments: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    picks: tuple[Candidate, ...] = ()
    """The candidates that strategies pick, which are timed in full even where they are hopeless."""
    complete: bool = True

    @cached_property
    def inputs(self) -> Inputs:
        return inputs_for(self.kernel, self.data.matrix, self.data.bound)

    @cached_property
    def operands(self) -> Operands:
        return self.inputs.operands()

    @cached_property
    def blank(self) -> Case:
        """The case, with no timings yet."""
        problem = self.inputs.problem
        return Case(
            self.kernel,
            self.data.name,
            self.data.group,
            self.arguments,
            self.operands.digest,
            {tensor: problem.shapes[tensor] for tensor in self.kernel.inputs},
            self.inputs.statistics(),
            self.method.setting(),
            notes=self.inputs.notes,
        )

    def run(self, progress: Progress = silent) -> Case:
        method, blank, plain = self.method, self.blank, self.blank.setting.plain
        progress("reference result", 0, 1)
        harness = Harness(
            self.operands, self.inputs.arrays, method.code_generator(), blank.setting, method.timeout
        )
        with closing(harness):
            schedules = self._tuned(harness, progress) if method.budget is not None else []
            for done, candidate in enumerate(self.candidates):
                progress("compiling and checking", done, len(self.candidates))
                harness.check(harness.screen(plain(candidate)))
            schedules = list(dict.fromkeys([*schedules, *map(plain, self.candidates)]))
            harness.cut_hopeless(spared=[harness.trials[plain(pick)] for pick in self.picks])
            rounds = iter(range(1, ROUNDS + 1))
            trials = list(dict.fromkeys(harness.trials[schedule] for schedule in schedules))
            harness.race(trials, advance=lambda: progress("timing", next(rounds), ROUNDS))
            timings = sorted(map(harness.timing, schedules), key=lambda timing: timing.rank_key)
        created = datetime.now(UTC).isoformat(timespec="microseconds")
        notes = blank.notes
        if unchecked := harness.unchecked:
            notes += (f"the check left out {unchecked:,} of the elements, as not finite",)
        return replace(
            blank,
            notes=notes,
            timings=tuple(timings),
            complete=self.complete,
            busy=harness.busy,
            created=created,
        )

    def _tuned(self, harness: Harness, progress: Progress) -> list[Schedule]:
        from autotune.tuning.tune import finalists

        assert self.method.budget is not None
        return finalists(harness, self.operands, self.blank.choice(()), self.method, progress)

    def without_arrays(self) -> Job:
        return replace(self)
