"""The exported function's parameters, and where each of the program's buffers is found among them."""

from __future__ import annotations

from dataclasses import dataclass

from autotune.compiler.counts import regions
from autotune.compiler.describing import interface_of
from autotune.compiler.driver import Generated
from autotune.interop.c.names import Names
from autotune.language import Format
from autotune.loops.arithmetic import evaluate
from autotune.loops.ir import Buffer
from autotune.storage.packed import ALIGNMENT, index_types

_REALS = {"f32": "float", "f64": "double"}


@dataclass(frozen=True)
class Array:
    name: str
    buffer: Buffer

    @property
    def type(self) -> str:
        return _REALS.get(self.buffer.dtype, f"{self.buffer.dtype}_t")

    @property
    def declaration(self) -> str:
        return f"{'const ' * (self.buffer.role == 'input')}{self.type} *{self.name}"


@dataclass(frozen=True)
class Operand:
    """A tensor in one format. Its arrays go by their names in storage: `pos1`, `crd1`, `values`."""

    tensor: str
    format: Format | None
    shape: tuple[int, ...]
    arrays: dict[str, Array]


class Signature:
    """The inputs' arrays; the output's values or, where entries are appended, a struct; then any workspace.

    The struct starts with a pointer for each of the output's arrays, and the `counts` buffer follows them.
    """

    def __init__(self, generated: Generated, name: str) -> None:
        self.name, self.problem = name, generated.tree.problem
        interface = interface_of(generated.tree, generated.program)
        self.buffers = generated.program.parameters
        self.macro = name.upper()
        self.extents = {
            f"{self.macro}_EXTENT_{loop}": self.problem.extents[loop]
            for loop in self.problem.kernel.variables
        }
        self._names = Names(name, *self.extents)
        self.result, self.workspace = self._names.fresh("result"), self._names.fresh("workspace")

        self.inputs = {p.name: self._input(p.name, p.tensor, p.format) for p in interface.operands}
        self.built = output = (*interface.dense_outputs, *interface.phases[-1].builds)[0]
        self.regions = regions(output.format) if output.format and output.pattern is None else []
        """Of an output whose entries are appended."""
        self.output = self._output()
        self.offsets, self.workspace_bytes = self._scratch()

    @property
    def input_arrays(self) -> list[Array]:
        return [array for operand in self.inputs.values() for array in operand.arrays.values()]

    @property
    def parameters(self) -> dict[str, str]:
        """Each one's declaration, by its name."""
        declared = {array.name: array.declaration for array in self.input_arrays}
        if self.regions:
            declared[self.result] = f"struct {self.name}_result *{self.result}"
        else:
            declared |= {array.name: array.declaration for array in self.output.arrays.values()}
        if self.workspace_bytes:
            declared[self.workspace] = f"void *{self.workspace}"
        return declared

    def _buffer(self, name: str) -> Buffer:
        return next(buffer for buffer in self.buffers if buffer.name == name)

    def _input(self, key: str, tensor: str, format: Format | None) -> Operand:
        shape = self.problem.shapes[tensor]
        # The suffix keeps a tensor called `int` or `I` from being a keyword or a macro.
        arrays = {
            part: Array(self._names.fresh(f"{key}.{part}"), self._buffer(f"{key}.{part}" if format else key))
            for part in [*(index_types(format, shape) if format else ()), "values"]
        }
        return Operand(tensor, format, shape, arrays)

    def _output(self) -> Operand:
        tensor, format = self.problem.kernel.output.tensor, self.built.format
        shape = self.problem.output_shape
        if format and self.regions:
            parts = [*index_types(format, shape), "values"]
            return Operand(tensor, format, shape, {p: Array(p, self._buffer(f"{tensor}.{p}")) for p in parts})
        buffer = self._buffer(f"{tensor}.values" if format else tensor)
        values = Array(self._names.fresh(f"{tensor}.values"), buffer)
        return Operand(tensor, format, shape, {"values": values})

    def _scratch(self) -> tuple[dict[str, int], int]:
        """Each scratch array starts a cache line. One more line lets the entry align any workspace."""
        offsets, end = {}, 0
        for buffer in self.buffers:
            if buffer.role == "scratch" and buffer.size:
                offsets[buffer.name] = end
                end += -(-evaluate(buffer.size, {}) * buffer.element_bytes // ALIGNMENT) * ALIGNMENT
        return offsets, (end + ALIGNMENT if offsets else 0)
