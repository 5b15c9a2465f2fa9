"""Builds the Kernel that a generic computes, or a chain of generics that add to one output."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.errors import KernelError, located
from autotune.frozen import frozen, replace
from autotune.language.dimensions import resizable
from autotune.language.expression import Access, Expression, LoopIndex, Number, accesses, add, choose, walk
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.types import ElementType
from autotune.language.views import View
from autotune.mlir.names import LOOPS_ATTRIBUTE, MATRIX_ATTRIBUTE
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.body import Body
from autotune.mlir.reading.constants import constant_of, rounded
from autotune.mlir.reading.generic import Generic, strings
from autotune.mlir.reading.loops import Loops, identifier, loops_of
from autotune.mlir.reading.operands import Operand, trace_input, trace_output
from autotune.mlir.reading.scalars import Scalars, arithmetic_for
from autotune.mlir.reading.start import has_stated_start, is_sparse, known_start, starts_from_identity
from autotune.mlir.reading.types import parse_type
from autotune.mlir.reading.updates import in_operand_order, only_adds, require_reduction, with_old_value
from autotune.mlir.reading.values import OLD, ZERO, BodyValue, reads_output


@frozen
class _Tensor:
    value: str
    type: str
    format: Format | None = None
    views: tuple[View, ...] = ()


def build_kernel(chain: Sequence[Generic], name: str) -> Kernel:
    with located(f"line {chain[0].operation.line}"):
        types = [parse_type(spelling).dtype for generic in chain for _, spelling in generic.operands[::-1]]
    steps = [step for generic in chain for outer in generic.body for step in (outer, *outer.walk())]
    builder = _Builder(arithmetic_for(steps, list(map(_in_memory, types))))
    for generic in chain:
        builder.include(generic)
    with located(f"line {chain[-1].operation.line}"):
        return builder.kernel(chain, name)


def _in_memory(type: str) -> str:
    return "i64" if type == "index" else type


@dataclass
class _Builder:
    dtype: ElementType
    tensors: dict[_Tensor, str] = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)
    loops: list[str] = field(default_factory=list)
    terms: list[Expression] = field(default_factory=list)
    output: tuple[Format | None, str, tuple[str, ...]] = (None, "", ())
    """Its format, type and loops."""
    pinned_orders: list[list[str]] = field(default_factory=list)
    unsigned_bytes: dict[str, bool] = field(default_factory=dict)

    def include(self, generic: Generic) -> None:
        operation = generic.operation
        with located(f"line {operation.line}"):
            *inputs, output = operands = self._operands(generic)
            loops = loops_of(generic, [split for operand in operands for split in operand.splits])
            arguments = [BodyValue(self._input(generic, operand, loops), operand.type) for operand in inputs]
            written = output.format, output.type, self._output_loops(output, loops)
            for operand in operands:
                self._note_sizes(operand, loops)
        body = self._body(generic, loops, output)
        result = body.result([*arguments, BodyValue(OLD, output.type)])
        if self.terms and not (written == self.output and only_adds(result.guarded)):
            raise operation.refusal(
                "It does not add to the output of the generic before it, as indexed there."
            )
        with located(f"line {generic.body[-1].line}"):
            right = self._right_side(body, result, loops, output)
        self.terms.append(in_operand_order(right, [argument.expression for argument in arguments]))
        self.loops += [loop for loop in loops.names.values() if loop not in self.loops]
        self.output = written
        if generic.pinned:
            self.pinned_orders.append(loops.order(len(generic.iterators)))

    def kernel(self, chain: Sequence[Generic], name: str) -> Kernel:
        right = add(self.terms)
        if not (used := {access.tensor for access in accesses(right)}):
            raise KernelError("The body uses no input.")
        if "inf" in self.loops and any(isinstance(n, Number) and cmath.isinf(n.value) for n in walk(right)):
            raise KernelError("A loop is named inf, which hides the constant. Rename it.")
        word = chain[0].operands[-1][0][1:]
        output = identifier("out" if word[0].isdigit() or word in used else word, used, "t")
        output_format, output_type, output_loops = self.output
        tensors = {name: tensor for tensor, name in self.tensors.items() if name in used}
        tensors[output] = _Tensor(word, output_type, output_format)
        types = {t: "u8" if self.unsigned_bytes.get(t) else _in_memory(v.type) for t, v in tensors.items()}
        operation = chain[-1].operation
        numbered = strings(operation, LOOPS_ATTRIBUTE)
        kernel = Kernel(
            f"{output}[{','.join(output_loops)}] = {right}",
            formats={t: str(tensor.format) for t, tensor in tensors.items() if tensor.format},
            sizes=self.sizes,
            loops=numbered if sorted(numbered) == sorted(self.loops) else self.loops,
            dtype=self.dtype,
            types={t: type for t, type in types.items() if type != self.dtype.name},
            views={
                t: [view.to_dict() for view in tensor.views] for t, tensor in tensors.items() if t in used
            },
            matrix=next((t for t in strings(operation, MATRIX_ATTRIBUTE) if t in ("", *used)), None),
            name=name,
            origin="mlir",
        )
        return kernel.replace(
            dynamic=resizable(kernel) - self.sizes.keys(),
            pinned=next(
                (order for order in self.pinned_orders if sorted(order) == sorted(kernel.loops)), None
            ),
        )

    def _body(self, generic: Generic, loops: Loops, output: Operand) -> Body:
        def has_gaps(expression: Expression) -> bool:
            formats = {name: tensor.format for tensor, name in self.tensors.items()}
            format = formats[expression.tensor] if isinstance(expression, Access) else None
            if expression == OLD and known_start(generic.operation, output, self.dtype) is None:
                format = output.format
            return is_sparse(format)

        def loop_index(number: int) -> Expression:
            with located(f"line {generic.operation.line}"):
                return LoopIndex(str(loops.subscript(Index.of(dimension(number))).bare))

        def outside(name: str, type: str) -> Expression:
            return Access(self._named(_Tensor(name, type)), ())

        return Body(generic, Scalars(self.dtype, has_gaps, self.unsigned_bytes), outside, loop_index)

    def _right_side(self, body: Body, result: BodyValue, loops: Loops, output: Operand) -> Expression:
        """A sum starts from zero, unless the file states a start. Any other update reads the output."""
        generic, expression = body.generic, result.guarded
        reductions = [loop for loop in loops.names.values() if loop in loops.reductions]
        known = known_start(generic.operation, output, self.dtype)
        is_new_sparse = is_sparse(output.format) and known is not None

        def old() -> Expression:
            return self._input(generic, output, loops) if known is None else known

        if not reductions and not only_adds(expression):
            # The sparsifier clears a plain output that is not read. Any other dense one stays where it skips.
            stays = not is_sparse(output.format) and (output.format or reads_output(expression))
            if stays and known != ZERO and (visited := body.presence(result)) is not None:
                expression = choose(visited, result.expression, OLD)
            return with_old_value(expression, old)
        update = require_reduction(expression, sparse=output.format is not None)
        can_wait = (None, "rounding", "wrapping" if update.reducer in ("sum", "prod") else None)
        if result.pending not in can_wait:
            raise KernelError(
                f"The body reduces values after {result.pending}, which only a store can do here."
            )
        if update.condition is not None:
            update = replace(update, condition=with_old_value(update.condition, old))
        if body.identity is not None and starts_from_identity(generic, is_new_sparse, known == body.identity):
            start = body.identity
        elif update.reducer == "sum" and not has_stated_start(generic):
            start = ZERO
        else:
            start = old()
        stored = update.condition if body.identity is None else body.reduced_where
        stored = with_old_value(stored, old) if stored and is_sparse(output.format) else None
        return update.over(reductions, start, self.dtype, stored)

    def _operands(self, generic: Generic) -> list[Operand]:
        operands = []
        for number, ((value, spelling), map) in enumerate(zip(generic.operands, generic.maps), 1):
            type = parse_type(spelling)
            if len(type.shape) != len(map.results):
                raise KernelError(f"{value} has rank {len(type.shape)}, but {len(map.results)} subscripts.")
            operand = Operand(value, type.dtype, type.format, map.results, type.shape)
            if number < len(generic.operands):
                operands.append(trace_input(generic.operation, operand, type, generic.pinned))
            elif type.slices:
                raise KernelError("The output is a slice, but only inputs have views here.")
            else:
                operands.append(trace_output(generic.operation, operand, generic.pinned))
        return operands

    def _named(self, tensor: _Tensor) -> str:
        if tensor not in self.tensors:
            self.tensors[tensor] = identifier(tensor.value[1:], self.tensors.values(), "t")
        return self.tensors[tensor]

    def _input(self, generic: Generic, operand: Operand, loops: Loops) -> Expression:
        number = None if operand.shape else constant_of(generic.operation.producer(operand.value))
        if number is not None and cmath.isfinite(number):
            return Number(rounded(number, operand.type, self.dtype))
        tensor = self._named(_Tensor(operand.value, operand.type, operand.format, operand.views))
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
