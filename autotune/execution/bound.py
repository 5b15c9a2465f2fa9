"""Code with all its arrays in place for good: a call with every operand bound, and what the harness times."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from autotune.execution.binding import Binding, ReusableBuffers
from autotune.execution.interface import Port
from autotune.execution.slots import Slots
from autotune.native.arrays import Array
from autotune.storage.index_arrays import IndexArray
from autotune.storage.operands import Operands
from autotune.storage.pack import pack

if TYPE_CHECKING:
    from autotune.execution.executable import Executable


class Bound(Binding):
    """Each call overwrites the results of the one before. It may be used again after an exception."""

    def __init__(self, executable: Executable, operands: Operands, outs: Mapping[str, Array]) -> None:
        super().__init__(executable, operands.problem, (), ReusableBuffers())
        self._operands = operands
        self._take(operands, outs)
        self._prepare(self._interface.phases[0])

    def __call__(self) -> Any:
        try:
            if self._only:
                self._slots.run(self._phases[0][1])
                return self._only.array
            self._operands.copy_in()
            self._run_phases()
        except BaseException:
            self._clean_scratch()
            raise
        self._operands.copy_back()
        return self.result()

    def result(self) -> Any:
        outputs = self._outputs
        return tuple([each.value() for each in outputs]) if outputs[1:] else outputs[0].value()

    def repeat(self, count: int) -> float:
        """The seconds that `count` calls take. Converting a result for a later phase counts."""
        try:
            if len(self._phases) == 1:
                return self._run(*self._phases[0], partial(Slots.repeat, count=count))
            if self._unsized:
                self()
            start = time.perf_counter()
            for _ in range(count):
                self._run_phases()
            return time.perf_counter() - start
        except BaseException:
            self._clean_scratch()
            raise

    def poison(self) -> None:
        """Spoils the results, so that a check finds any element that a call leaves unwritten."""
        if self._unsized and not self._operands.targets:
            self()
        for result in (self._dense | self._sparse).values():
            result.poison()

    @property
    def dense_results(self) -> dict[str, Array]:
        """Without the targets of `+=`."""
        return {name: each.array for name, each in self._dense.items() if name not in self._operands.targets}

    @property
    def conversions(self) -> Mapping[str, Callable[[], object]]:
        wanted: dict[str, list[Port]] = {}
        for port in self._interface.operands:
            if port.format and port.format != self._kernel.arriving_format(port.tensor):
                wanted.setdefault(port.tensor, []).append(port)
        conversions: dict[str, Callable[[], object]] = {
            tensor: partial(self._convert, tensor, ports) for tensor, ports in wanted.items()
        }
        conversions |= {name: result.value for name, result in self._sparse.items() if result.converts}
        if inspected := [name for name, result in self._sparse.items() if result.port.structure]:
            conversions[f"the structure of {', '.join(inspected)}"] = partial(self._inspect, self._operands)
        return conversions

    @property
    def _unsized(self) -> bool:
        return any(result.unsized for result in self._sparse.values())

    def _clean_scratch(self) -> None:
        """A call that stopped half way has left its workspaces dirty."""
        for array in self._scratch.values():
            array.fill(0)

    def _convert(self, tensor: str, ports: list[Port]) -> None:
        for format, shape in ((port.format, self._shape(port)) for port in ports if port.format):
            if format.indexing:
                IndexArray(self._operands.dense(tensor)).packed(format, shape[-1])
            else:
                stored = self._operands.packed(tensor, self._kernel.formats[tensor])
                pack(stored, format, stored.arrays["values"].dtype, copy=False)
