"""Machine code, with the interface that says how to call it."""

from __future__ import annotations

from typing import Any

from autotune.codegen import jit
from autotune.execution import entry as runtime
from autotune.execution.bound import Bound
from autotune.execution.interface import Interface
from autotune.frozen import cached_property, frozen
from autotune.native.arrays import Array
from autotune.storage.operands import Operands


@frozen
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
        return Bound(self, operands, {} if out is None or outputs[1:] else {outputs[0]: out})

    def __reduce__(self) -> tuple[Any, ...]:
        return Executable, (self.interface, self.code, self.fingerprint, self.checked, self.inspector)
