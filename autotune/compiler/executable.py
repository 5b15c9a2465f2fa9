"""Compiled code, and its binding to operands."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from autotune.compiler import jit, runtime
from autotune.compiler.emission.module import entry_name
from autotune.compiler.lowering.inspected_output import STRUCTURE
from autotune.compiler.lowering.stages import SHARES
from autotune.compiler.plan import Plan
from autotune.compiler.results import PatternResult, Result, SparseResult, result_for
from autotune.compiler.shares import shares
from autotune.language import Format
from autotune.loops.arithmetic import evaluate
from autotune.loops.ir import Buffer
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Array, Packed, address, zeros


class Leftovers(NamedTuple):
    """What one call can hand to the next."""

    scratch: dict[str, Array]
    sizes: Array | None
    """Of a sparse result. If the next has the same, the call that only counts is saved."""


@dataclass(frozen=True)
class Executable:
    plan: Plan
    buffers: tuple[Buffer, ...]
    code: bytes
    fingerprint: str
    checked: bool = False
    inspector: Executable | None = None
    """With the knob `inspect`, the code that finds the output's structure."""

    @cached_property
    def entry(self) -> runtime.Entry:
        return runtime.Entry(jit.Library(self.code), entry_name(0))

    def bind(self, operands: Operands, out: Array | None = None) -> Bound:
        return Bound(self, operands, out)

    def call(self, operands: Operands, out: Array | None = None) -> Any:
        """One call, with a result of its own. Calls that overlap in time each get their own scratch."""
        try:
            leftovers = self._idle.pop()
        except IndexError:
            leftovers = None
        bound = Bound(self, operands, out, leftovers)
        result = bound()
        self._idle.append(bound.leftovers)
        return result

    @cached_property
    def _idle(self) -> list[Leftovers]:
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (
            self.plan,
            self.buffers,
            self.code,
            self.fingerprint,
            self.checked,
            self.inspector,
        )


class Bound:
    """Code with all its arrays in place. Each call overwrites the result of the one before."""

    def __init__(
        self,
        executable: Executable,
        operands: Operands,
        out: Array | None,
        leftovers: Leftovers | None = None,
    ) -> None:
        self._executable, self._operands = executable, operands
        self._plan = plan = executable.plan
        self._entry = executable.entry
        self._arrays: dict[str, Array] = {}
        for input in plan.inputs:
            if input.format is None:
                self._arrays[input.name] = operands.dense(input.name)
            else:
                packed = operands.packed(input.access.tensor, input.format)
                for name, stored in packed.arrays.items():
                    self._arrays[f"{input.name}.{name}"] = stored
        self._scratch = (
            leftovers.scratch
            if leftovers
            else {
                buffer.name: zeros(
                    evaluate(buffer.size, {}), buffer.numpy, f"The scratch array {buffer.name}"
                )
                for buffer in executable.buffers
                if buffer.role == "scratch" and buffer.size
            }
        )
        self._arrays |= self._scratch
        self._threads = plan.knobs.threads
        if plan.threads > 1:
            self._arrays[SHARES] = shares(plan, operands)
        if executable.inspector:
            structure = self._inspect()
            self._arrays |= {f"{STRUCTURE}.{name}": stored for name, stored in structure.arrays.items()}
            self._result: Result = PatternResult(plan, structure)
        else:
            self._result = result_for(plan, operands, out, leftovers.sizes if leftovers else None)
        self._link()

    def __call__(self) -> Any:
        self._run()
        if self._result.outgrown():
            self._link()
            self._run()
        return self._result.value()

    @property
    def leftovers(self) -> Leftovers:
        return Leftovers(self._scratch, self._result.sizes)

    def result(self) -> Any:
        return self._result.value()

    def repeat(self, count: int) -> float:
        seconds = self._timed(count)
        if self._result.outgrown():
            self._link()
            return self._timed(count)
        return seconds

    def poison(self) -> None:
        if self._result.unsized:
            self._run()
            self._result.outgrown()
            self._link()
        self._result.poison()

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        kernel = self._plan.kernel
        wanted: dict[str, dict[Format, None]] = {}
        for input in self._plan.inputs:
            if input.format and input.format != kernel.formats[input.access.tensor]:
                wanted.setdefault(input.access.tensor, {})[input.format] = None
        conversions: dict[str, Callable[[], object]] = {
            t: partial(self._convert, t, list(f)) for t, f in wanted.items()
        }
        if self._result.converts:
            conversions[kernel.output.tensor] = self._result.value
        if self._executable.inspector:
            conversions[f"the structure of {kernel.output.tensor}"] = self._inspect
        return conversions

    def _inspect(self) -> Packed:
        assert self._executable.inspector
        appending = self._executable.inspector.bind(self._operands)
        appending.repeat(1)
        assert isinstance(appending._result, SparseResult)
        return appending._result.packed

    def _convert(self, tensor: str, formats: list[Format]) -> None:
        kernel = self._plan.kernel
        stored = self._operands.packed(tensor, kernel.formats[tensor])
        for format in formats:
            pack(stored, format, kernel.numpy_dtype, copy=False)

    def _link(self) -> None:
        self._arrays.update(self._result.arrays)
        arrays = [self._arrays[buffer.name] for buffer in self._executable.buffers]
        sizes = [each.size for each in arrays] if self._executable.checked else None
        self._arguments = runtime.Arguments(list(map(address, arrays)), (), self._threads, sizes)

    def _run(self) -> None:
        self._arguments.run(self._entry)

    def _timed(self, count: int) -> float:
        return self._arguments.repeat(self._entry, count)
