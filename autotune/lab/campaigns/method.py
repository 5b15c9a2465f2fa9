"""How a campaign builds and times its candidates."""

from __future__ import annotations

from dataclasses import astuple
from pathlib import Path
from typing import Any

from autotune.compiler.driver import LlvmBackend
from autotune.frozen import cached_property, frozen
from autotune.language.extents import Problem
from autotune.measure.backend import Backend, Unbuildable
from autotune.measure.records import MLIR_STRATEGY, Setting
from autotune.mlir.running.backend import MlirBackend
from autotune.ordering import Candidate


@frozen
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
    mlir_flags: tuple[str, ...] = ()
    """For the run in which mlir-opt chooses an order by itself."""
    survey: int = 0
    """How many schedules with knobs to draw and time, in place of a search."""

    @property
    def has_knobs(self) -> bool:
        return self.budget is not None or self.survey > 0

    def code_generator(self) -> Backend:
        return self._mlir if self.backend == "mlir" else LlvmBackend()

    def setting(self) -> Setting:
        """On this machine."""
        return Setting.here(
            self.code_generator(),
            cold=self.cold,
            calls=self.calls,
            threads=self.threads,
            tuned=self.has_knobs,
            surveyed=self.survey > 0,
            filter_loops=self.filter_loops,
            build=self._mlir.digest if self.backend == "mlir" else "",
            flags=self.mlir_flags,
        )

    def own_picks(self, problem: Problem) -> tuple[dict[str, Candidate | None], tuple[str, ...]]:
        """By strategy, what the back end chooses when no order is asked of it; and why, if it gives up."""
        try:
            return {MLIR_STRATEGY: self._mlir.own_pick(problem)} if self.backend == "mlir" else {}, ()
        except Unbuildable as error:
            return {MLIR_STRATEGY: None}, (f"mlir-opt picks no order: {error.reason}",)

    @cached_property
    def _mlir(self) -> MlirBackend:
        return MlirBackend(self.mlir_folder, self.vector_length, self.mlir_flags)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine must find its own tools."""
        return Method, astuple(self)
