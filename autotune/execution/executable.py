"""Compiled code, and its binding to operands."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from autotune import limits
from autotune.codegen import jit
from autotune.execution import entry as runtime
from autotune.execution.interface import Interface, Phase, Port
from autotune.execution.results import (
    AddedResult,
    AppendedResult,
    DenseResult,
    PatternResult,
    Result,
    SparseResult,
)
from autotune.language.formats import Format
from autotune.language.fullness import advising, least_entries
from autotune.memory import require_memory
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Array, Packed, address, empty, zeros

if TYPE_CHECKING:
    from autotune.loops.ir import Buffer

# Stands in for the arrays of a later phase, until the phases before it have run.
_NOT_YET = np.empty(0)
_COORDINATE_BYTES = 4


class Leftovers(NamedTuple):
    """What one call can hand to the next."""

    scratch: Mapping[str, Array] = {}
    sizes: Mapping[str, Array | None] = {}
    """Of the sparse results. They tell the next call how much room to start with."""
    structures: Mapping[str, Packed] = {}
    """Found by the inspector. They serve only a call with the same shapes and patterns."""


@dataclass(frozen=True)
class Executable:
    interface: Interface
    code: bytes
    fingerprint: str
    checked: bool = False
    inspector: Executable | None = None
    """With the knob `inspect`, the code that finds the results' structure."""

    @cached_property
    def entries(self) -> list[runtime.Entry]:
        library = jit.Library(self.code)
        return [runtime.Entry(library, phase.entry) for phase in self.interface.phases]

    def bind(self, operands: Operands, out: Array | None = None) -> Bound:
        """`out` takes the result of a kernel that has one dense output."""
        outputs = self.interface.problem.kernel.outputs
        return Bound(self, operands, {} if out is None or outputs[1:] else {outputs[0]: out}, Leftovers())

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self.interface, self.code, self.fingerprint, self.checked, self.inspector)


class Bound:
    """Code with all its arrays in place. Each call overwrites the results of the one before."""

    def __init__(
        self, executable: Executable, operands: Operands, out: Mapping[str, Array], left: Leftovers
    ) -> None:
        self.executable, self.operands, self._guesses = executable, operands, left.sizes
        self._interface = interface = executable.interface
        self._kernel, self._symbols = interface.problem.kernel, operands.problem.extents
        self._extents = {name: self._symbols[variable] for name, variable in interface.extents.items()}
        self._scratch = self._scratch_arrays(left.scratch)
        self.arrays = dict(self._scratch)
        self._packed: dict[str, Packed] = {}
        for port in interface.operands:
            if port.format is None:
                self.arrays[port.name] = operands.dense(port.tensor)
            else:
                self._supply(port.name, operands.packed(port.tensor, port.format, port.index_types))
        for name, sharing in interface.sharing.items():
            self.arrays[name] = sharing.bounds(operands, self._symbols)
        self._results: dict[str, Result] = {
            port.tensor: self._dense_result(port, out.get(port.tensor)) for port in interface.dense_outputs
        }
        self._structures = (left.structures or self._inspect()) if executable.inspector else {}
        self._phases = list(zip(interface.phases, executable.entries))
        self._prepare(interface.phases[0])
        self._link()
        is_simple = len(self._phases) == len(self._kernel.outputs) == 1 and not operands.targets
        self._only = self.result() if is_simple and not interface.phases[0].builds else None
        """The result of a call that needs no more than its one native call."""

    def __call__(self) -> Any:
        if self._only is not None:
            try:
                self.arguments.run(self._phases[0][1])
            except BaseException:
                self._clean_scratch()
                raise
            return self._only
        self.operands.copy_in()
        for phase, entry in self._phases:
            self._run(phase, entry, runtime.Arguments.run)
        self.operands.copy_back()
        return self.result()

    def once(self) -> Any:
        """The only call, whose results the caller will keep."""
        for phase, entry in self._phases:
            self._run(phase, entry, runtime.Arguments.run)
        self.operands.copy_back()
        for name in self._kernel.outputs:
            self._results[name].trim()
        return self.result()

    def result(self) -> Any:
        outputs = self._kernel.outputs
        if len(outputs) == 1:
            return self._results[outputs[0]].value()
        return tuple(self._results[name].value() for name in outputs)

    def repeat(self, count: int) -> float:
        """The seconds that `count` calls take. Converting a result for a later phase counts."""
        if len(self._phases) == 1:
            return self._run(*self._phases[0], lambda arguments, entry: arguments.repeat(entry, count))
        if self._unsized:
            self()
        start = time.perf_counter()
        for _ in range(count):
            for phase, entry in self._phases:
                self._run(phase, entry, runtime.Arguments.run)
        return time.perf_counter() - start

    def poison(self) -> None:
        """Spoils the results, so that a check finds any element that a call leaves unwritten."""
        if self._unsized and not any(port.is_added_to for port in self._interface.dense_outputs):
            self()
        for result in self._results.values():
            result.poison()

    @property
    def leftovers(self) -> Leftovers:
        sizes = {name: result.sizes for name, result in self._results.items()}
        return Leftovers(self._scratch, sizes, self._structures)

    @property
    def dense_results(self) -> dict[str, Array]:
        """Without the targets of `+=`."""
        ports = self._interface.dense_outputs
        return {port.tensor: self._value_of(port.tensor) for port in ports if not port.is_added_to}

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        wanted: dict[str, list[Format]] = {}
        for port in self._interface.operands:
            if port.format and port.format != self._kernel.formats[port.tensor]:
                wanted.setdefault(port.tensor, []).append(port.format)
        conversions: dict[str, Callable[[], object]] = {
            t: partial(self._convert, t, f) for t, f in wanted.items()
        }
        for port in (port for phase, _ in self._phases for port in phase.builds):
            if port.tensor in self._kernel.outputs and SparseResult.needs_converting(port, self._kernel):
                conversions[port.tensor] = partial(self._value_of, port.tensor)
        if self._structures:
            conversions[f"the structure of {', '.join(self._structures)}"] = self._inspect
        return conversions

    @property
    def _unsized(self) -> bool:
        ports = (port for phase, _ in self._phases for port in phase.builds)
        return any(port.tensor not in self._results or self._results[port.tensor].unsized for port in ports)

    def _run(
        self, phase: Phase, entry: runtime.Entry, run: Callable[[runtime.Arguments, runtime.Entry], Any]
    ) -> Any:
        if self._prepare(phase):
            self._link()
        try:
            outcome = run(self.arguments, entry)
            if [port for port in phase.builds if self._results[port.tensor].outgrown()]:
                self._link()
                outcome = run(self.arguments, entry)
        except BaseException:
            self._clean_scratch()
            raise
        return outcome

    def _clean_scratch(self) -> None:
        """A call that stopped half way has left its workspaces dirty."""
        for array in self._scratch.values():
            array.fill(0)

    def _prepare(self, phase: Phase) -> bool:
        """Hands the phase the sparse results that it reads, and makes its own. True if any array moved."""
        moved = False
        for port in phase.reads:
            packed = self._sparse_result(port.tensor).packed_for(port)
            if packed is not self._packed.get(port.name):
                self._supply(port.name, packed)
                moved = True
        for port in phase.builds:
            stale = moved and port.pattern and not self._interface.structure_is_fixed
            if stale or port.tensor not in self._results:
                self._results[port.tensor] = self._new_sparse_result(port)
                moved = True
        return moved

    def _new_sparse_result(self, port: Port) -> SparseResult:
        if port.structure:
            self._supply(port.structure, self._structures[port.tensor])
            return PatternResult(port, self._kernel, self._structures[port.tensor])
        if port.pattern:
            return PatternResult(port, self._kernel, self._packed[port.pattern])
        shape, fixed = port.shape(self._symbols), self._interface.structure_is_fixed
        if least := least_entries(self._kernel, port.tensor, shape, self._entries_of):
            # Counting its entries would take as long as computing them.
            with advising(self._kernel, port.tensor):
                limits.require_within(least, limits.MAX_ENTRIES, "The least number of entries in the result")
                require_memory(
                    least * (port.type.size + _COORDINATE_BYTES), f"A result of at least {least:,} entries"
                )
        entries_read = sum(len(packed.arrays["values"]) for packed in self._packed.values())
        return AppendedResult(port, self._kernel, shape, self._guesses.get(port.tensor), fixed, entries_read)

    def _entries_of(self, tensor: str) -> int:
        source = self.operands.sources[tensor]
        if isinstance(source, np.ndarray):
            return source.size
        return len(source.arrays["values"] if isinstance(source, Packed) else source.values)

    def _dense_result(self, port: Port, out: Array | None) -> Result:
        if port.is_added_to:
            return AddedResult(port, self.operands.dense(port.tensor), self.operands.targets[port.tensor])
        if out is None:
            with advising(self._kernel, port.tensor):
                out = empty(port.shape(self._symbols), port.type.numpy, "The result")
        return DenseResult(port, out)

    def _sparse_result(self, tensor: str) -> SparseResult:
        result = self._results[tensor]
        assert isinstance(result, SparseResult)
        return result

    def _value_of(self, tensor: str) -> Any:
        return self._results[tensor].value()

    def _scratch_arrays(self, left: Mapping[str, Array]) -> dict[str, Array]:
        arrays = {}
        for buffer in self._interface.scratch:
            size, old = _size_of(buffer, self._extents), left.get(buffer.name)
            if old is None or old.size < size:
                with advising(self._kernel, buffer.name):
                    old = zeros(size, buffer.numpy, f"The scratch array {buffer.name}")
            arrays[buffer.name] = old
        return arrays

    def _supply(self, name: str, packed: Packed) -> None:
        self._packed[name] = packed
        for part, array in packed.arrays.items():
            self.arrays[f"{name}.{part}"] = array

    def _inspect(self) -> dict[str, Packed]:
        assert self.executable.inspector
        appending = self.executable.inspector.bind(self.operands)
        appending.repeat(1)
        ports = (port for phase in self._interface.phases for port in phase.builds if port.structure)
        return {port.tensor: appending._sparse_result(port.tensor).packed for port in ports}

    def _convert(self, tensor: str, formats: list[Format]) -> None:
        stored = self.operands.packed(tensor, self._kernel.formats[tensor])
        for format in formats:
            pack(stored, format, stored.arrays["values"].dtype, copy=False)

    def _link(self) -> None:
        for result in self._results.values():
            self.arrays.update(result.arrays)
        interface = self._interface
        arrays = [self.arrays.get(name, _NOT_YET) for name in interface.buffers]
        sizes = [each.size for each in arrays] if self.executable.checked else None
        extents = list(self._extents.values())
        self.arguments = runtime.Arguments(list(map(address, arrays)), extents, interface.threads, sizes)


def _size_of(buffer: Buffer, extents: Mapping[str, int]) -> int:
    # Code that has no scratch runs without importing the loop IR.
    from autotune.loops.arithmetic import evaluate

    assert buffer.size
    return evaluate(buffer.size, extents)
