"""The arguments of compiled code: laid out once for some extents, and then given each call's arrays."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from autotune import limits
from autotune.execution.entry import Entry
from autotune.execution.inputs import (
    DenseInput,
    IndexInput,
    ListingInput,
    MatrixInput,
    VectorInput,
    may_accept,
    takes_unsorted_rows,
)
from autotune.execution.interface import Phase, Port
from autotune.execution.results import AddedResult, DenseResult
from autotune.execution.slots import Slots
from autotune.execution.sparse_results import sparse_result
from autotune.language.extents import Problem
from autotune.language.fullness import advising, least_entries
from autotune.memory import require_memory
from autotune.native.arrays import Array, zeros
from autotune.storage.checking import Prepared, values_of
from autotune.storage.operands import Operands
from autotune.storage.packed import Packed

if TYPE_CHECKING:
    from autotune.execution.executable import Executable
    from autotune.loops.ir import Buffer

_COORDINATE_BYTES = 4


class ReusableBuffers(NamedTuple):
    """What a binding can hand to another of the same code."""

    scratch: Mapping[str, Array] = {}
    sizes: Mapping[str, Any] = {}
    """Of the sparse results. They tell the next call how much room to start with."""
    structures: Mapping[str, Packed] = {}
    """Found by the inspector. They serve only the same extents and patterns."""


class Binding:
    """One thread at a time may use it, and none after it has raised an exception.

    The *free* operands change from call to call. It keeps neither them nor the results alive. `call` puts
    every operand into its slots, and `call_again` only the free ones.
    """

    def __init__(
        self, executable: Executable, problem: Problem, free: Collection[str], reusable: ReusableBuffers
    ) -> None:
        """`problem` has the extents of the calls."""
        self.executable, self.problem, self._free = executable, problem, free
        self._interface = interface = executable.interface
        self._kernel = kernel = interface.problem.kernel
        self._scratch, self._structures = reusable.scratch, reusable.structures
        self._extents = {name: problem.extents[variable] for name, variable in interface.extents.items()}
        self._slots = slots = Slots(interface, self._extents, executable.checked)
        self._phases = list(zip(interface.phases, executable.entries))
        self._dense = {
            port.tensor: (AddedResult if port.is_added_to else DenseResult)(port, self._shape(port), slots)
            for port in interface.dense_outputs
        }
        self._sparse = {
            port.tensor: sparse_result(port, self._shape(port), interface, slots, reusable.sizes)
            for phase in interface.phases
            for port in phase.builds
        }
        self._outputs = [self._dense.get(name) or self._sparse[name] for name in kernel.outputs]
        self._only: DenseResult | None = None
        """The result of a call that needs no more than one native call."""
        if (
            len(self._phases) == len(self._outputs) == 1
            and not self._sparse
            and not set(kernel.outputs) & set(kernel.inputs)
        ):
            (self._only,) = self._dense.values()
        self._inputs: list[DenseInput | ListingInput] | None = None
        """What checks the free operands in `call_again`."""
        self._picked: list[tuple[MatrixInput, ListingInput]] = []
        """Those of matrices whose rows another of the operands picks, each with that one's."""
        self._inspected: list[weakref.ref[Prepared]] = []
        """The free operands that the structures were found for."""
        self._bound_dense: list[Array] = []
        self._bound_packed: dict[str, Packed] = {}
        self._packed: dict[str, Packed] = {}
        """By the name of the storage: the bound operands, and the tensors of the running call."""

    @property
    def reusable(self) -> ReusableBuffers:
        sizes = {name: result.sizes for name, result in self._sparse.items()}
        return ReusableBuffers(self._scratch, sizes, self._structures)

    @property
    def scratch_bytes(self) -> int:
        return sum(array.nbytes for array in self._scratch.values())

    def without_scratch(self) -> Binding:
        return Binding(self.executable, self.problem, self._free, self.reusable._replace(scratch={}))

    def call(self, operands: Operands, outs: Mapping[str, Array]) -> Any:
        """The operands must have the binding's extents. `outs` has the arrays for some dense results."""
        self._take(operands, outs)
        return self._finish_call()

    def expect(self, free: Mapping[str, Any], knobs: Collection[str]) -> None:
        """After `call`: readies `call_again` for free operands like these, if it can serve them.

        `knobs` names those of the schedule.
        """
        interface, slots = self._interface, self._slots
        ports = [port for port in interface.operands if port.tensor in free]
        index_arrays = [name for name in self._kernel.index_arrays if name in free]
        others = [port for port in ports if port.tensor not in index_arrays]
        # More than their slots depends on the entries of these.
        studied = {tensor for sharing in interface.sharing.values() for tensor in sharing.studied}
        studied.update(self._kernel.patterned_inputs if self._structures else ())
        patterns = {port.pattern for phase in interface.phases for port in phase.builds}
        targets = {name: result for name, result in self._dense.items() if isinstance(result, AddedResult)}
        if (
            all(may_accept(port, free[port.tensor], slots) and port.name not in patterns for port in others)
            and studied.isdisjoint(free)
            and {port.tensor for port in ports} | targets.keys() >= free.keys()
            and all(result.is_in_place for result in targets.values())
            and not self.executable.checked
        ):
            inputs = {port.name: self._input_for(port, knobs) for port in others}
            by_tensor = {name: IndexInput(name, ports, self.problem, slots) for name in index_arrays}
            pickers = inputs | {port.name: by_tensor[port.tensor] for port in ports if port not in others}
            self._picked = []
            for name, picker in interface.row_pickers.items():
                matrix, listing = inputs.get(name), pickers.get(picker)
                is_whole = picker not in interface.row_pickers
                if isinstance(matrix, MatrixInput) and isinstance(listing, ListingInput) and is_whole:
                    self._picked.append((matrix, listing))
                    del inputs[name]
            self._inputs = [*inputs.values(), *by_tensor.values()]

    def _input_for(self, port: Port, knobs: Collection[str]) -> DenseInput | ListingInput:
        shape = self._shape(port)
        if port.format and len(shape) == 2:
            return MatrixInput(port, shape, self._slots, takes_unsorted_rows(self._kernel, port, knobs))
        return (VectorInput if port.format else DenseInput)(port, shape, self._slots)

    def call_again(self, free: Mapping[str, Any], out: Any) -> Any:
        """None, with no effect, unless the code can take these unchecked operands and `out` as they are."""
        if self._inputs is None or len(free) != len(self._free):
            return None
        read: list[Array] = []
        for each in self._inputs:
            if not (arrays := each.accept(free.get(each.tensor))):
                return None
            read += arrays
            for matrix, picker in self._picked:
                if picker is each:
                    if not (own := matrix.accept(free.get(matrix.tensor), picker.listed(arrays))):
                        return None
                    read += own
        if out is None and self._only:
            result = self._only.placed_anew()
            self._slots.run(self._phases[0][1])
            return result
        outputs = self._outputs
        if out is None or len(outputs) == 1:
            out = (out,) * len(outputs)
        elif not isinstance(out, list | tuple) or len(out) != len(outputs):
            return None
        read += self._bound_dense
        for output, array in zip(outputs, out):
            if not output.accept(array, free, read):
                return None
        return self._finish_call()

    def _take(self, operands: Operands, outs: Mapping[str, Array]) -> None:
        """Puts all into the slots but the sparse results. `operands` must live until the code has run."""
        interface, slots, self._inputs = self._interface, self._slots, None
        self._scratch = {buffer.name: self._scratch_array(buffer) for buffer in interface.scratch}
        self._shares = {
            name: s.bounds(operands, self.problem.extents) for name, s in interface.sharing.items()
        }
        for name, array in (self._scratch | self._shares).items():
            slots.put(name, array)
        self._bound_dense, self._bound_packed, self._packed = [], {}, {}
        for port in interface.operands:
            self._take_operand(port, operands)
        for name, result in self._dense.items():
            result.take(operands, outs.get(name), name in self._free)
        if self.executable.inspector:
            self._take_structures(operands)
        for name, sparse in self._sparse.items():
            if not (sparse.port.pattern or sparse.port.structure):
                self._require_room(name, sparse.port, operands)

    def _take_operand(self, port: Port, operands: Operands) -> None:
        is_bound = port.tensor not in self._free
        if port.format is None:
            self._slots.put(port.name, array := operands.dense(port.tensor))
            if is_bound and port.tensor not in operands.targets:
                self._bound_dense.append(array)
        else:
            self._supply(port.name, packed := port.packed(operands))
            if is_bound:
                self._bound_packed[port.name] = packed

    def _take_structures(self, operands: Operands) -> None:
        patterns = [operands.prepared(name) for name in self._kernel.patterned_inputs if name in self._free]
        if not self._structures or None in patterns or patterns != [seen() for seen in self._inspected]:
            self._structures = self._inspect(operands)
            self._inspected = [weakref.ref(pattern) for pattern in patterns if pattern]
        for name, packed in self._structures.items():
            self._supply(name, packed)
        self._bound_packed.update(self._structures)

    def _inspect(self, operands: Operands) -> dict[str, Packed]:
        assert self.executable.inspector
        appending = self.executable.inspector.bind(operands)
        appending.repeat(1)
        ports = (result.port for result in self._sparse.values())
        return {
            port.structure: appending._sparse[port.tensor].structure_for(port)
            for port in ports
            if port.structure
        }

    def _require_room(self, name: str, port: Port, operands: Operands) -> None:
        """Counting the entries of a result that cannot fit would take as long as computing them."""
        if least := least_entries(self._kernel, name, self._shape(port), partial(_entries_of, operands)):
            needed = least * (port.type.size + _COORDINATE_BYTES)
            with advising(self._kernel, name):
                limits.require_within(least, limits.MAX_ENTRIES, "The least number of entries in the result")
                require_memory(needed, f"A result of at least {least:,} entries")

    def _finish_call(self) -> Any:
        """Runs the code, and lets go of all that belongs to this call."""
        self._run_phases()
        values = [output.hand_over() for output in self._outputs]
        for result in self._sparse.values():
            result.release()
        if len(self._packed) > len(self._bound_packed):
            self._packed = self._bound_packed.copy()
        return tuple(values) if len(values) > 1 else values[0]

    def _run_phases(self) -> None:
        for phase, entry in self._phases:
            if self._sparse:
                self._run(phase, entry, Slots.run)
            else:
                self._slots.run(entry)

    def _run(self, phase: Phase, entry: Entry, run: Callable[[Slots, Entry], Any]) -> Any:
        self._prepare(phase)
        outcome = run(self._slots, entry)
        lacked_room = False
        for port in phase.builds:
            lacked_room |= self._sparse[port.tensor].outgrown()
        return run(self._slots, entry) if lacked_room else outcome

    def _prepare(self, phase: Phase) -> None:
        """Hands the phase the sparse results that it reads, and makes room for its own."""
        for port in phase.reads:
            packed = self._sparse[port.tensor].packed_for(port)
            if packed is not self._packed.get(port.name):
                self._supply(port.name, packed)
        for port in phase.builds:
            result = self._sparse[port.tensor]
            result.merged = None
            if not result.has_arrays or result.is_stale(self._packed):
                result.allocate(self._packed)

    def _supply(self, name: str, packed: Packed) -> None:
        self._packed[name] = packed
        self._slots.put_parts(name, packed.arrays)

    def _shape(self, port: Port) -> tuple[int, ...]:
        return port.shape(self.problem.extents)

    def _scratch_array(self, buffer: Buffer) -> Array:
        # Code that has no scratch runs without importing the loop IR.
        from autotune.loops.arithmetic import evaluate

        assert buffer.size
        size, old = evaluate(buffer.size, self._extents), self._scratch.get(buffer.name)
        if old is not None and old.size >= size:
            return old
        with advising(self._kernel, buffer.name):
            return zeros(size, buffer.numpy, f"The scratch array {buffer.name}")


def _entries_of(operands: Operands, tensor: str) -> int:
    return values_of(operands.sources[tensor]).size
