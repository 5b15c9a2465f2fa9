"""A compiled kernel, as the caller holds it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from autotune.compiler.cpu import host
from autotune.compiler.driver import generate
from autotune.compiler.executable import Executable
from autotune.compiler.schedule import Schedule
from autotune.errors import DataError
from autotune.language.extents import Problem
from autotune.loops.printer import program_text
from autotune.storage.operands import Operands
from autotune.storage.packed import Array


class CompiledKernel:
    """It takes any operands of the shapes that it was made for.

    `schedule` serves bound calls. Where it re-stores an operand, which pays only over many calls, a
    direct call uses `direct_schedule` instead.
    """

    def __init__(self, problem: Problem, schedule: Schedule, direct_schedule: Schedule | None = None) -> None:
        self._problem, self.kernel = problem, problem.kernel
        self.schedule, self.direct_schedule = schedule, direct_schedule or schedule
        self._for_binding = generate(problem, schedule, host()).compile()

    @property
    def order(self) -> tuple[str, ...]:
        return self.schedule.candidate.order

    @property
    def convert(self) -> tuple[str, ...]:
        return self.schedule.candidate.convert

    @property
    def knobs(self) -> dict[str, Any]:
        return self.schedule.knobs.changed

    def loops(self) -> str:
        """The code of a bound call, as `autotune show` prints it."""
        return program_text(generate(self._problem, self.schedule, host()).program)

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        """Returns a new array, or fills a dense `out=`."""
        out = self._take_out(unnamed, operands)
        checked = Operands(self._problem, operands, copy=False)
        if out is None or self._writes_in_place(out, operands):
            return self._for_calling.call(checked, out)
        out[...] = self._for_calling.call(checked, None)
        return out

    def bind(self, /, *unnamed: Any, **operands: Any) -> Callable[[], Any]:
        """Checks and packs once. The call sees changes to dense values, and overwrites its last result."""
        out = self._take_out(unnamed, operands)
        checked = Operands(self._problem, operands)
        for name, given in operands.items():
            if (
                name not in self.kernel.formats
                and not sparse.issparse(given)
                and not _shares(checked.dense(name), given)
            ):
                raise DataError(
                    f"bind would have to copy {name}, and so would miss later changes to it. "
                    f'Pass np.array({name}, "{self.kernel.numpy_dtype}", order="C").'
                )
        if out is not None and not self._writes_in_place(out, operands):
            raise DataError("bind needs an out that is C-contiguous, and shares no memory with an operand.")
        return self._for_binding.bind(checked, out)

    def __repr__(self) -> str:
        return f"<compiled {self.kernel.expr}: {self.schedule}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """It is compiled again when it is loaded, which may be on another processor."""
        return CompiledKernel, (self._problem, self.schedule, self.direct_schedule)

    @cached_property
    def _for_calling(self) -> Executable:
        same = self.direct_schedule == self.schedule
        return self._for_binding if same else generate(self._problem, self.direct_schedule, host()).compile()

    def _take_out(self, unnamed: tuple[Any, ...], operands: dict[str, Any]) -> Array | None:
        kernel, shape = self.kernel, self._problem.output_shape
        if unnamed:
            raise DataError(
                f"Pass the operands by name: {', '.join(f'{name}=...' for name in kernel.inputs)}."
            )
        if "out" in kernel.inputs or (out := operands.pop("out", None)) is None:
            return None
        if kernel.output.tensor in kernel.formats:
            raise DataError(f"out= fills a dense array, but {kernel.output.tensor} is sparse.")
        if not isinstance(out, np.ndarray) or out.shape != shape or out.dtype != kernel.numpy_dtype:
            has = f"{out.dtype} of shape {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
            raise DataError(
                f"out must be a NumPy array of {kernel.numpy_dtype} and of shape {shape}, not {has}."
            )
        if not out.flags.writeable:
            raise DataError("out is read-only.")
        return out

    def _writes_in_place(self, out: Array, operands: Mapping[str, Any]) -> bool:
        """The code assumes that nothing it reads lies in its output."""
        parts = [
            getattr(x, name, None)
            for x in operands.values()
            if sparse.issparse(x)
            for name in ("data", "indices", "indptr")
        ]
        parts += [np.asarray(x) for x in operands.values() if not sparse.issparse(x)]
        overlaps = any(isinstance(part, np.ndarray) and np.may_share_memory(out, part) for part in parts)
        return out.flags.c_contiguous and out.flags.aligned and not overlaps


def _shares(used: Array, given: Any) -> bool:
    return used is given or (
        isinstance(given, np.ndarray) and (not used.size or np.may_share_memory(used, given))
    )
