"""How a campaign builds and times its candidates."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from autotune.compiler.driver import LlvmBackend
from autotune.interop.mlir.backend import MlirBackend
from autotune.measure.backend import Backend
from autotune.measure.records import Setting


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
        return MlirBackend(self.mlir_folder, self.vector_length)

    def setting(self) -> Setting:
        """On this machine."""
        tuned = self.budget is not None
        return Setting.here(
            self.code_generator(),
            cold=self.cold,
            calls=self.calls,
            threads=self.threads,
            tuned=tuned,
            filter_loops=self.filter_loops,
        )
