"""Finds and runs MLIR's command-line tools."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from autotune.errors import ToolError
from autotune.frozen import frozen

FOLDER_VARIABLE = "AUTOTUNE_MLIR"
TIMEOUT_SECONDS = 120
WITHOUT_CONSTANTS = "--mlir-elide-elementsattrs-if-larger=16"
SPARSIFIERS = ("--sparsifier", "--sparsifier=enable-runtime-library=false")
FUSING_PASSES = (
    "func.func(linalg-generalize-named-ops,linalg-fuse-elementwise-ops),pre-sparsification-rewrite,"
    # This finds no loop to vectorise. It loads the dialect without which a sparse_tensor.print crashes.
    "sparse-vectorization{vl=1}"
)
"""The rewrites with which the sparsifier starts. An operation that they replace loses its pinned order."""


class MlirError(ToolError):
    """A tool ran, and refused its input, crashed on it or took too long."""

    printed = ""
    """All that it wrote to standard error."""


@frozen
class Tool:
    path: Path

    def run(
        self, text: str, *options: str, environment: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        try:
            done = subprocess.run(
                [self.path, *options],
                input=text,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
                # Naming the frames of a crash takes seconds.
                env={**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1", **(environment or {})},
            )
        except subprocess.TimeoutExpired:
            raise MlirError(f"{self.path.name} did not finish in {TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise ToolError(f"{self.path} cannot be run: {error.strerror}.") from None
        if done.returncode:
            failure = MlirError(f"{self.path.name} {_failure(done)}")
            failure.printed = done.stderr
            raise failure
        return done

    def sibling(self, name: str) -> Tool:
        """Another tool of the same build, since two versions do not read each other's output."""
        for path in (self.path, self.path.resolve()):
            beside = path.with_name(name + "".join(re.findall(r"-\d+$", path.name)))
            if _runnable(beside):
                return Tool(beside)
        raise ToolError(f"There is no {name} beside {self.path}. Build or install it with mlir-opt.")


def find_mlir_opt(folder: Path | None = None) -> Tool:
    """Looks in the user's build, or else on PATH: for the plain name, then for the newest version."""
    if named := folder or os.environ.get(FOLDER_VARIABLE):
        places = [Path(named).expanduser().absolute() / inner for inner in ("", "bin")]
        missing = f"There is no mlir-opt in {named}. Name the folder of an MLIR build, or its bin folder."
    else:
        places = [Path(place).absolute() for place in os.get_exec_path()]
        missing = (
            "There is no mlir-opt on PATH. Install MLIR (on Debian: apt install mlir-22-tools), "
            f"or name the folder of your own build with --mlir or {FOLDER_VARIABLE}."
        )
    versioned = [p for place in places for p in place.glob("mlir-opt-*") if p.name[9:].isdecimal()]
    versioned.sort(key=lambda path: -int(path.name[9:]))
    for path in [place / "mlir-opt" for place in places] + versioned:
        if _runnable(path):
            return Tool(path)
    raise ToolError(missing)


def compile_failure(mlir_opt: Tool, text: str, sparsifier: str) -> str:
    """What went wrong, or nothing if it compiles."""
    try:
        lowered = mlir_opt.run(text, sparsifier, WITHOUT_CONSTANTS).stdout
    except MlirError as error:
        return str(error)
    return "mlir-opt leaves a linalg operation uncompiled" if "linalg.generic" in lowered else ""


def _runnable(path: Path) -> bool:
    return os.access(path, os.X_OK) and path.is_file()


def _failure(done: subprocess.CompletedProcess[str]) -> str:
    if said := re.search(r"(?:error: |LLVM ERROR: |Assertion )(.*)", done.stderr):
        return f"failed: {said[1][:300]}"
    if done.returncode < 0:
        return f"crashed with signal {-done.returncode}"
    return f"failed with status {done.returncode}: {done.stderr.strip()[-300:]}"
