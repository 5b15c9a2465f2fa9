"""Exports a schedule as a plain C function: an object file with its header, or LLVM IR."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from autotune.compiler import jit
from autotune.compiler.cpu import Cpu
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Schedule
from autotune.errors import KernelError, ToolError, located
from autotune.interop.c_entry import module_text
from autotune.interop.c_header import header_text
from autotune.interop.c_names import checked_name, function_name
from autotune.interop.c_signature import Signature
from autotune.language.extents import Problem
from autotune.storage.packed import coordinate_array, require_width


def write_object(problem: Problem, schedule: Schedule, cpu: Cpu, path: Path, name: str | None = None) -> Path:
    """Writes the object to `path` and its header beside it. Returns the header's path."""
    if not path.name or path.suffix.lower() == ".h":
        raise KernelError(f'"{path}" cannot name the object file. Use a name such as kernel.o.')
    module, header = _compiled(problem, schedule, cpu, function_name(path, name))
    header_path = path.with_suffix(".h")
    _write_together({path: jit.object_code(module, cpu), header_path: header.encode()})
    return header_path


def llvm_ir(problem: Problem, schedule: Schedule, cpu: Cpu, name: str) -> str:
    """The header comes first, as a comment, since the IR does not say how the arrays are laid out."""
    module, header = _compiled(problem, schedule, cpu, checked_name(name))
    return "".join(f"; {line}".rstrip() + "\n" for line in header.splitlines()) + f"\n{module}"


def _compiled(problem: Problem, schedule: Schedule, cpu: Cpu, name: str) -> tuple[Any, str]:
    if schedule.knobs.inspect:
        raise KernelError("An exported function has no `bind`, so it cannot have the knob inspect.")
    if schedule.knobs.threads > 1:
        raise KernelError(
            f"An exported function runs on one thread, but the knobs have threads={schedule.knobs.threads}. "
            "Leave that knob out."
        )
    generated = generate(problem, schedule, cpu)
    signature = Signature(generated, name)
    _require_coordinates_fit(signature)
    return jit.optimise(module_text(generated, signature), cpu), header_text(signature, schedule, cpu)


def _require_coordinates_fit(signature: Signature) -> None:
    """The code would write truncated coordinates, and C has no binding at which to check."""
    output = signature.output
    for depth in (depth for region in signature.regions for depth in region):
        assert output.format
        dtype = np.dtype(output.arrays[coordinate_array(output.format, depth)[0]].buffer.dtype)
        with located(output.tensor):
            require_width(output.format.levels[depth].size(output.shape) - 1, dtype, "coordinate")


def _write_together(contents: dict[Path, bytes]) -> None:
    """Nothing is replaced until all is on disk, so that an object never meets another's header."""
    drafts = {path: path.with_name(f".autotune-{os.getpid()}-{n}.part") for n, path in enumerate(contents)}
    try:
        for path, content in contents.items():
            if path.is_dir():
                raise ToolError(f"Cannot write {path}: it is a folder.")
            drafts[path].write_bytes(content)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
