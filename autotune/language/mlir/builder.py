"""Builds the Kernel that a generic computes, or a chain of generics that add to one output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.errors import KernelError, located
from autotune.language.expression import Access, Expression, Number, accesses, add, by_reductions
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.language.mlir.body import Value, evaluate
from autotune.language.mlir.constants import constant_of, filled_with
from autotune.language.mlir.generic import LOOPS_ATTRIBUTE, MATRIX_ATTRIBUTE, Generic, strings
from autotune.language.mlir.loops import Loops, identifier, loops_of
from autotune.language.mlir.operands import Operand, trace_input, trace_output
from autotune.language.mlir.types import parse_type
from autotune.language.views import View

_Stored = tuple[str, Format | None, tuple[View, ...]]


def build_kernel(chain: Sequence[Generic], name: str) -> Kernel:
    builder = _Builder()
    for generic in chain:
        builder.include(generic)
    with located(f"line {chain[-1].operation.line}"):
        return builder.kernel(chain, name)


@dataclass
class _Builder:
    tensors: dict[_Stored, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    loops: list[str] = field(default_factory=list)
    terms: list[Expression] = field(default_factory=list)
    output: tuple[Format | None, tuple[str, ...]] = (None, ())
    dtype: str = ""

    def include(self, generic: Generic) -> None:
        operation = generic.operation
        with located(f"line {operation.line}"):
            operands = self._operands(generic)
            loops = loops_of(generic, [split for operand in operands for split in operand.splits])
            inputs = [self._input(generic, operand, loops) for operand in operands[:-1]]
            output = operands[-1].format, self._output_loops(operands[-1], loops)
            for operand in operands:
                self._note_sizes(operand, loops)
        value = evaluate(generic, inputs, self.dtype, lambda name: Access(self._named((name, None, ())), ()))
        if self.terms and (output != self.output or value.outputs != 1):
            raise operation.refusal(
                "It does not add to the output of the generic before it, as indexed there."
            )
        self.terms.append(_summand(generic, value, loops))
        self.loops += [loop for loop in loops.names.values() if loop not in self.loops]
        self.output = output

    def kernel(self, chain: Sequence[Generic], name: str) -> Kernel:
        right = add(self.terms)
        used = {access.tensor for access in accesses(right)}
        stored = {tensor: key for key, tensor in self.tensors.items() if tensor in used}
        word = chain[0].operands[-1][0][1:]
        output = identifier("out" if word[0].isdigit() or word in used else word, used, "t")
        formats = {tensor: format for tensor, (_, format, _) in stored.items()} | {output: self.output[0]}
        operation = chain[-1].operation
        numbered = strings(operation, LOOPS_ATTRIBUTE)
        return Kernel(
            f"{output}[{','.join(self.output[1])}] = {right}",
            formats={tensor: str(format) for tensor, format in formats.items() if format},
            sizes=self.sizes,
            loops=numbered if sorted(numbered) == sorted(self.loops) else self.loops,
            dtype=self.dtype,
            views={tensor: [view.to_dict() for view in views] for tensor, (_, _, views) in stored.items()},
            matrix=next(
                (tensor for tensor in strings(operation, MATRIX_ATTRIBUTE) if tensor in ("", *used)), None
            ),
            name=name,
        )

    def _operands(self, generic: Generic) -> list[Operand]:
        operands = []
        for number, ((value, spelling), map) in enumerate(zip(generic.operands, generic.maps), 1):
            type = parse_type(spelling)
            self.dtype = self.dtype or type.dtype
            if type.dtype != self.dtype:
                raise KernelError("The operands mix f32 and f64, but a kernel has one element type.")
            if len(type.shape) != len(map.results):
                raise KernelError(f"{value} has rank {len(type.shape)}, but {len(map.results)} subscripts.")
            operand = Operand(value, type.format, map.results, type.shape)
            if number < len(generic.operands):
                operands.append(trace_input(generic.operation, operand, type, generic.pinned))
            elif type.slices:
                raise KernelError("The output is a slice, but only inputs have views here.")
            else:
                operands.append(trace_output(generic.operation, operand, generic.pinned))
        return operands

    def _named(self, stored: _Stored) -> str:
        if stored not in self.tensors:
            self.tensors[stored] = identifier(stored[0][1:], self.tensors.values(), "t")
        return self.tensors[stored]

    def _input(self, generic: Generic, operand: Operand, loops: Loops) -> Expression:
        number = None if operand.shape else constant_of(generic.operation.producer(operand.value))
        if number is not None and abs(number) < float("inf"):
            return Number(number)
        tensor = self._named((operand.value, operand.format, operand.views))
        return Access(tensor, tuple(map(loops.subscript, operand.subscripts)))

    def _output_loops(self, output: Operand, loops: Loops) -> tuple[str, ...]:
        indexed = tuple(loops.subscript(index).bare or "" for index in output.subscripts)
        parallel = [loop for loop in loops.names.values() if loop not in loops.reductions]
        if sorted(indexed) != sorted(parallel):
            raise KernelError(
                f"The output must be indexed by each parallel loop ({', '.join(parallel) or 'none'}) once, "
                "and by nothing else."
            )
        return indexed

    def _note_sizes(self, operand: Operand, loops: Loops) -> None:
        for index, extent in zip(operand.subscripts, operand.shape):
            loop = loops.subscript(index).bare
            if loop and extent is not None and self.sizes.setdefault(loop, extent) != extent:
                raise KernelError(
                    f"The sizes clash: {loop} is {self.sizes[loop]}, but {extent} in {operand.value}."
                )


def _summand(generic: Generic, value: Value, loops: Loops) -> Expression:
    """What the generic adds to its output, if the kernel language would sum it over the same loops."""
    last = generic.body[-1]
    if value.rest is None:
        raise last.refusal("The body uses no input.")
    if value.outputs not in ((1,) if loops.reductions else (0, 1)):
        raise last.refusal(
            f"The body must add to the output's old value exactly once, but counts it {value.outputs} times."
        )
    for used, part in by_reductions(value.rest, loops.reductions).items():
        if missing := loops.reductions - used:
            raise last.refusal(
                f"MLIR adds {part} once for each {min(missing)}, but here a term is summed only over "
                "the loops that it uses. Move it to a generic of its own."
            )
    if value.outputs:
        _require_zero_start(generic)
    return value.rest


def _require_zero_start(generic: Generic) -> None:
    *inputs, start = (value for value, _ in generic.operands)
    if start in inputs or filled_with(generic.operation.producer(start)) not in (None, 0):
        raise generic.operation.refusal(
            f"The body adds to {start}, which is an input too or is filled with something other than zero, "
            "but an output here starts from zero. Add that value in a generic of its own."
        )
