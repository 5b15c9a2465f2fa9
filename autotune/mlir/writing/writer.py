"""Writes a candidate as an MLIR function whose loop order is pinned."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from textwrap import indent

from autotune.errors import KernelError
from autotune.frozen import replace
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.operators import REDUCERS
from autotune.language.views import Pad, Reshape, Slice, View
from autotune.mlir.hazards import defeats_vectoriser
from autotune.mlir.names import LOOPS_ATTRIBUTE, MATRIX_ATTRIBUTE, NAMES_ATTRIBUTE, scalar_type
from autotune.mlir.writing.body import Body
from autotune.mlir.writing.generics import inputs_of, nests_for
from autotune.mlir.writing.limits import require_sparsifiable, require_testable
from autotune.mlir.writing.scalars import Scalar, Scalars
from autotune.mlir.writing.text import Function, Tensor, affine_map, by_level, comment, listed
from autotune.native.arrays import ALIGNMENT
from autotune.nests import walking
from autotune.nests.loop import Extent
from autotune.nests.shapes import tensor_shape
from autotune.nests.tree import Nest, Update
from autotune.nests.values import Element
from autotune.ordering import Candidate

FUNCTION = "kernel"

Stored = tuple[str, Format | None]


def write_mlir(problem: Problem, candidate: Candidate) -> str:
    """The function takes the inputs in the kernel's formats, then each dense output to add to."""
    kernel, results = problem.kernel, output_formats(problem.kernel)
    notes = [kernel.name if kernel.name != kernel.expr else "", kernel.description, kernel.expr]
    notes.append(f"Loop order {candidate}, pinned by `sorted = true`.")
    zeroed = [name for name, format in results.items() if not format and name not in kernel.inputs]
    notes += [f"The result is added to %{name}, so pass zeros there." for name in zeroed]
    if any(isinstance(view, Slice) for tensor in kernel.formats for view in kernel.views.get(tensor, ())):
        notes.append('A sparse slice needs --sparsifier="enable-runtime-library=false".')
    require_testable(kernel)
    nests = nests_for(problem, candidate)
    if any(defeats_vectoriser(element.storage) for element in walking.elements(*nests)):
        notes.append("MLIR's vectoriser misreads i1 elements and interleaved COO, so compile with vl=0.")
    for nest in nests:
        require_sparsifiable(kernel, nest)
    text = write_function(problem, nests, stored_inputs(kernel), results)
    return "\n".join([line for note in notes for line in comment(note)] + ["", text])


def stored_inputs(kernel: Kernel) -> list[Stored]:
    """In the kernel's formats. The target of a `+=` counts as an output."""
    return [(tensor, kernel.formats.get(tensor)) for tensor in kernel.inputs if tensor not in kernel.outputs]


def output_formats(kernel: Kernel) -> dict[str, Format | None]:
    formats = {s.output.tensor: s.formats.get(s.output.tensor) for s in kernel.statements}
    return {tensor: formats[tensor] for tensor in kernel.outputs}


def write_function(
    problem: Problem,
    nests: Sequence[Nest],
    arguments: Sequence[Stored],
    results: Mapping[str, Format | None],
    c_interface: bool = True,
) -> str:
    """A tensor is converted wherever a nest has it in another format than `arguments` or `results` do."""
    dense = [(tensor, None) for tensor, format in results.items() if format is None]
    writer = _Writer(problem, [*arguments, *dense])
    for nest in nests:
        writer.generic(nest)
    writer.free_temporaries()
    returned = [writer.computed(tensor, format) for tensor, format in results.items()]
    types = ", ".join(map(writer.type, returned))
    writer.lines.append(f"return {', '.join(tensor.value for tensor in returned)} : {types}")

    signature = ",\n".join(f"    {tensor.value}: {writer.type(tensor)}" for tensor in writer.stored.values())
    attributes = " attributes {llvm.emit_c_interface}" if c_interface else ""
    body = indent("\n".join(writer.lines), "  ")
    aliases = "".join(f"{alias} = {encoding}\n" for encoding, alias in writer.aliases.items())
    header = (
        f"func.func @{FUNCTION}(\n{signature}\n) -> {f'({types})' if returned[1:] else types}{attributes}"
    )
    return f"{aliases}\n{header} {{\n{body}\n}}\n"


def _by_level(tensor: Tensor) -> Tensor:
    if tensor.format is None:
        return tensor
    format, shape = by_level(tensor.format, tensor.shape)
    return replace(tensor, shape=shape, format=format)


def _indexing(element: Element) -> tuple[Index, ...]:
    format = element.storage.format
    return element.levels if format and format.blocked else element.subscripts


class _Writer(Function):
    def __init__(self, problem: Problem, parameters: Sequence[Stored]) -> None:
        super().__init__()
        self._problem, self._kernel = problem, problem.kernel
        self.stored: dict[Stored, Tensor] = {}
        for name, format in parameters:
            again = sum(earlier == name for earlier, _ in self.stored)
            value = f"%{name}.{again}" if again else f"%{name}"
            type = self._kernel.type_of(name)
            self.stored[name, format] = Tensor(value, tensor_shape(problem, name), type, format)
        self._prepared: dict[Stored, Tensor] = {}
        self._built: dict[str, Tensor] = {}
        """The latest value of each tensor that the generics compute."""
        self._buffers: dict[str, tuple[str, str]] = {}
        """The memref of each dense temporary, and its type."""

    def generic(self, nest: Nest) -> None:
        loops, update, elements = walking.loops(nest), walking.perfect(nest)[1], inputs_of(nest)
        inputs = list(map(self._input, elements))
        start = self._built.get(update.target.tensor) or self._start(update)
        output = _by_level(start)
        maps = list(map(_indexing, (*elements, update.target)))
        bare = {index.bare for subscripts in maps for index in subscripts}
        # linalg takes each loop's extent from an operand that has the loop alone for a subscript.
        if unsized := [loop for name, loop in loops.items() if name not in bare]:
            window = Tensor("", tuple(loop.extent for loop in unsized), update.type)
            empty = self.define(f"tensor.empty({self._sizes(window)}) : {self.type(window)}")
            inputs.append(replace(window, value=empty))
            maps.insert(-1, tuple(loop.index for loop in unsized))
        iterators = ["parallel" if loop in update.target.loops else "reduction" for loop in loops]
        values, types = ", ".join(i.value for i in inputs), ", ".join(map(self.type, inputs))
        result = self.fresh()
        self.lines += [
            f"{result} = linalg.generic {{",
            "    indexing_maps = [",
            ",\n".join(f"      {affine_map(loops, subscripts)}" for subscripts in maps) + "],",
            f"    iterator_types = {listed(iterators)}}}",
            *([f"    ins({values} : {types})"] if inputs else []),
            f"    outs({output.value} : {self.type(output)})",
            f"    attrs = {{{self._attributes(list(loops))}}} {{",
        ]
        self._body(update, list(loops), elements, [*inputs, output])
        self.lines.append(f"}} -> {self.type(output)}")
        built = self._cast("sparse_tensor.reinterpret_map", replace(output, value=result), start)
        self._built[update.target.tensor] = built

    def computed(self, name: str, format: Format | None) -> Tensor:
        built = self._built[name]
        if built.format == format:
            return built
        return self._cast("sparse_tensor.convert", self._loaded(built), replace(built, format=format))

    def free_temporaries(self) -> None:
        for name, (buffer, type) in self._buffers.items():
            tensor = self._built[name]
            # A second use keeps MLIR from fusing a generic into its reader, which would lose the pin.
            operands = f"{tensor.value} in writable {buffer} : ({self.type(tensor)}, {type}) -> ()"
            self.lines += [f"bufferization.materialize_in_destination {operands}"]
            self.lines += [f"memref.dealloc {buffer} : {type}"]

    def _loaded(self, tensor: Tensor) -> Tensor:
        """Without this, MLIR folds a conversion into the generic, whose pinned order then no longer fits."""
        if tensor.format is None:
            return tensor
        return replace(tensor, value=self.define(f"sparse_tensor.load {tensor.value} : {self.type(tensor)}"))

    def _start(self, update: Update) -> Tensor:
        storage = update.target.storage
        if given := self.stored.get((storage.name, None)):
            return given
        tensor = Tensor("", storage.shape, storage.type, storage.format)
        if storage.format:
            # The reader takes an output's name from here.
            name = f"%{storage.name}" if storage.role == "output" else ""
            built = _by_level(tensor)
            operation = f"bufferization.alloc_tensor({self._sizes(built)}) : {self.type(built)}"
            return replace(tensor, value=self.define(operation, name))
        # MLIR would turn a tensor that is filled with zeros into a constant of that size.
        type = self.type(tensor).replace("tensor", "memref", 1)
        buffer = self.define(f"memref.alloc({self._sizes(tensor)}) {{alignment = {ALIGNMENT}}} : {type}")
        identity = Scalars(self).constant(REDUCERS[update.reducer].identity(storage.type), storage.type)
        self.lines.append(f"linalg.fill ins({identity}) outs({buffer} : {type})")
        self._buffers[storage.name] = buffer, type
        operation = f"bufferization.to_tensor {buffer} restrict writable : {type} to {self.type(tensor)}"
        return replace(tensor, value=self.define(operation))

    def _sizes(self, tensor: Tensor) -> str:
        return ", ".join(self._size(extent) for extent in tensor.shape if extent.symbol)

    def _size(self, extent: Extent) -> str:
        """A dynamic extent, read from an argument that has it."""
        equal = self._problem.with_dynamic([str(extent.symbol)]).dynamic
        for tensor in self.stored.values():
            for dimension in (d for d, own in enumerate(tensor.shape) if own.symbol in equal):
                size = self.define(
                    f"tensor.dim {tensor.value}, {self._index(dimension)} : {self.type(tensor)}"
                )
                if extent.block == 1:
                    return size
                return self.define(f"arith.divui {size}, {self._index(extent.block)} : index")
        raise KernelError(
            f"The extent of {extent.symbol} cannot be dynamic in MLIR, since no argument has it."
        )

    def _index(self, number: int) -> str:
        return self.define(f"arith.constant {number} : index")

    def _attributes(self, loops: Sequence[str]) -> str:
        """They name the loops as their own statement does, which lets the generic read back as that."""
        kernel = self._kernel
        for statement in kernel.statements:
            local = {
                kernel.qualified(statement, name): name for name in (*statement.loops, *statement.variables)
            }
            if local.keys() >= set(loops):
                break
        text = f"sorted = true, {NAMES_ATTRIBUTE} = {listed(map(local.__getitem__, loops))}"
        text += f", {LOOPS_ATTRIBUTE} = {listed(statement.variables)}"
        matrix = kernel.to_dict()["matrix"]
        return text + (f', {MATRIX_ATTRIBUTE} = "{matrix}"' if matrix is not None else "")

    def _body(
        self, update: Update, loops: Sequence[str], elements: Sequence[Element], operands: Sequence[Tensor]
    ) -> None:
        names = [*(f"%in.{number}.value" for number in range(len(operands) - 1)), "%out.value"]
        arguments = [Scalar(name, operand.element) for name, operand in zip(names, operands)]
        self.lines.append(f"^bb0({', '.join(f'{a.name}: {scalar_type(a.type)}' for a in arguments)}):")
        start = len(self.lines)
        value = Body(self, update, loops, dict(zip(elements, arguments))).updated(arguments[-1])
        self.lines.append(f"linalg.yield {value}")
        self.lines[start:] = [indent(line, "  ") for line in self.lines[start:]]

    def _input(self, element: Element) -> Tensor:
        name, format = key = element.tensor, element.storage.format
        if key not in self._prepared:
            if name in self._built:
                tensor = self._loaded(self._built[name])
            else:
                tensor = self.stored.get(key) or self.stored[name, self._kernel.formats.get(name)]
            tensor = self._cast("sparse_tensor.convert", tensor, replace(tensor, format=format))
            for view in self._kernel.views.get(name, ()):
                tensor = self._viewed(tensor, view)
            self._prepared[key] = self._cast("sparse_tensor.reinterpret_map", tensor, _by_level(tensor))
        return self._prepared[key]

    def _viewed(self, source: Tensor, view: View) -> Tensor:
        seen = view.shape(tuple(extent.sample for extent in source.shape))
        target = replace(source, shape=tuple(map(Extent, seen)))
        match view:
            case Slice(windows):
                lists = " ".join(listed(window[part] for window in windows) for part in range(3))
                operation = f"tensor.extract_slice {source.value}{lists}"
                return self._derive(operation, source, replace(target, slice=view))
            case Pad(margins):
                low, high = (listed(margin[side] for margin in margins) for side in range(2))
                indices = ", ".join(f"%pad.{d}.index: index" for d in range(len(margins)))
                zero = Scalars(self).constant(0, source.element)
                region = f"{{\n^bb0({indices}):\n  tensor.yield {zero}\n}}"
                return self._derive(f"tensor.pad {source.value} low{low} high{high} {region}", source, target)
            case Reshape(_, shape):
                shape_type = f"tensor<{len(shape)}xindex>"
                extents = self.define(
                    f"arith.constant dense<{listed(shape) if shape else ''}> : {shape_type}"
                )
                types = f"({self.type(source)}, {shape_type}) -> {self.type(target)}"
                return replace(
                    target, value=self.define(f"tensor.reshape {source.value}({extents}) : {types}")
                )

    def _cast(self, operation: str, source: Tensor, target: Tensor) -> Tensor:
        if source.format == target.format:
            return source
        return self._derive(f"{operation} {source.value}", source, target)

    def _derive(self, operation: str, source: Tensor, target: Tensor) -> Tensor:
        return replace(target, value=self.define(f"{operation} : {self.type(source)} to {self.type(target)}"))
