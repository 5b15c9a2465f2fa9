"""Writes a candidate as an MLIR function whose loop order is pinned."""

from __future__ import annotations

from dataclasses import replace
from textwrap import indent

from autotune.interop.mlir.limits import require_sparsifiable
from autotune.interop.mlir.nests import Nest, NestOperand, plan_nests
from autotune.interop.mlir.text import Function, Tensor, affine_map, comment, listed
from autotune.language import Format
from autotune.language.extents import Problem
from autotune.language.index import Index
from autotune.language.mlir.generic import LOOPS_ATTRIBUTE, MATRIX_ATTRIBUTE, NAMES_ATTRIBUTE
from autotune.language.views import Pad, Reshape, Slice, View
from autotune.ordering import Candidate

FUNCTION = "kernel"

Stored = tuple[str, Format | None]


def write_mlir(problem: Problem, candidate: Candidate) -> str:
    """The function takes the inputs in the kernel's formats, then a dense output to add to."""
    kernel = problem.kernel
    output = kernel.output.tensor
    notes = [kernel.name if kernel.name != kernel.expr else "", kernel.description, kernel.expr]
    notes.append(f"Loop order {candidate}, pinned by `sorted = true`.")
    if output not in kernel.formats:
        notes.append(f"The result is added to %{output}, so pass zeros there.")
    if any(isinstance(view, Slice) for tensor in kernel.formats for view in kernel.views.get(tensor, ())):
        notes.append('A sparse slice needs --sparsifier="enable-runtime-library=false".')
    arguments = [(tensor, kernel.formats.get(tensor)) for tensor in kernel.inputs]
    nests = plan_nests(problem, candidate)
    for nest in nests:
        require_sparsifiable(kernel, nest)
    text = write_function(problem, nests, arguments, kernel.formats.get(output))
    return "\n".join([line for note in notes for line in comment(note)] + ["", text])


def write_function(
    problem: Problem,
    nests: list[Nest],
    arguments: list[Stored],
    result: Format | None,
    c_interface: bool = True,
) -> str:
    """A tensor is converted wherever a nest has it in another format than `arguments` or `result` do."""
    writer = _Writer(problem, arguments)
    parameters = list(writer.stored.values())
    output = Tensor(f"%{problem.kernel.output.tensor}", problem.output_shape, nests[0].output.format)
    built = _by_level(output)
    if output.format:
        writer.lines.append(f"{built.value} = tensor.empty() : {writer.type(built)}")
    else:
        parameters.append(output)
    for nest in nests:
        built = writer.generic(nest, built)
    built = writer.cast("sparse_tensor.reinterpret_map", built, output)
    if output.format != result:
        # Without this, MLIR folds the conversion into the generic, whose pinned order then no longer fits.
        built = replace(
            built, value=writer.define(f"sparse_tensor.load {built.value} : {writer.type(built)}")
        )
    built = writer.cast("sparse_tensor.convert", built, replace(output, format=result))
    writer.lines.append(f"return {built.value} : {writer.type(built)}")

    signature = ",\n".join(f"    {tensor.value}: {writer.type(tensor)}" for tensor in parameters)
    attributes = " attributes {llvm.emit_c_interface}" * c_interface
    body = indent("\n".join(writer.lines), "  ")
    aliases = "".join(f"{alias} = {encoding}\n" for encoding, alias in writer.aliases.items())
    header = f"func.func @{FUNCTION}(\n{signature}\n) -> {writer.type(built)}{attributes}"
    return f"{aliases}\n{header} {{\n{body}\n}}\n"


def _by_level(tensor: Tensor) -> Tensor:
    """MLIR renumbers the loops when it splits them for blocks, so only the split form can be pinned."""
    if tensor.format is None or not tensor.format.blocked:
        return tensor
    levels = tuple(
        replace(level, dimension=depth, block=level.block if level.group else None, within_block=False)
        for depth, level in enumerate(tensor.format.levels)
    )
    shape = tuple(level.size(tensor.shape) for level in tensor.format.levels)
    return Tensor(tensor.value, shape, replace(tensor.format, levels=levels))


class _Writer(Function):
    def __init__(self, problem: Problem, arguments: list[Stored]) -> None:
        super().__init__(problem.kernel.dtype)
        self.kernel = problem.kernel
        self.stored: dict[Stored, Tensor] = {}
        for name, format in arguments:
            again = sum(earlier == name for earlier, _ in self.stored)
            value = f"%{name}.{again}" if again else f"%{name}"
            self.stored[name, format] = Tensor(value, problem.shapes[name], format)
        self._prepared: dict[Stored, Tensor] = {}

    def cast(self, operation: str, source: Tensor, target: Tensor) -> Tensor:
        if source.format == target.format:
            return source
        return self._derive(f"{operation} {source.value}", source, target)

    def generic(self, nest: Nest, output: Tensor) -> Tensor:
        inputs = [self._input(operand) for operand in nest.inputs]
        maps = [operand.subscripts for operand in (*nest.inputs, nest.output)]
        bare = {index.bare for subscripts in maps for index in subscripts}
        # linalg takes each loop's extent from an operand that has the loop alone for a subscript.
        if unsized := [loop for loop in nest.extents if loop not in bare]:
            window = Tensor("", tuple(nest.extents[loop] for loop in unsized))
            inputs.append(replace(window, value=self.define(f"tensor.empty() : {self.type(window)}")))
            maps.insert(-1, tuple(map(Index.of, unsized)))
        parallel = {loop for index in nest.output.levels for loop in index.loops}
        iterators = ["parallel" if loop in parallel else "reduction" for loop in nest.extents]
        values, types = ", ".join(i.value for i in inputs), ", ".join(map(self.type, inputs))
        result = self.fresh()
        self.lines += [
            f"{result} = linalg.generic {{",
            "    indexing_maps = [",
            ",\n".join(f"      {affine_map(nest.extents, subscripts)}" for subscripts in maps) + "],",
            f"    iterator_types = {listed(iterators)}}}",
            *([f"    ins({values} : {types})"] if inputs else []),
            f"    outs({output.value} : {self.type(output)})",
            f"    attrs = {{{self._attributes(nest)}}} {{",
        ]
        self._body(nest, len(inputs), adds=output.format is None or "reduction" in iterators)
        self.lines.append(f"}} -> {self.type(output)}")
        return replace(output, value=result)

    def _attributes(self, nest: Nest) -> str:
        kernel = self.kernel
        text = f"sorted = true, {NAMES_ATTRIBUTE} = {listed(nest.extents)}"
        text += f", {LOOPS_ATTRIBUTE} = {listed(kernel.variables)}"
        matrix = kernel.to_dict()["matrix"]
        return text + (f', {MATRIX_ATTRIBUTE} = "{matrix}"' if matrix is not None else "")

    def _body(self, nest: Nest, inputs: int, adds: bool) -> None:
        *elements, old = [f"%in.{number}.value" for number in range(inputs)] + ["%out.value"]
        self.lines.append(f"^bb0({', '.join(f'{name}: {self.dtype}' for name in (*elements, old))}):")
        start = len(self.lines)
        value = self.expression(nest.expression, dict(zip((i.access for i in nest.inputs), elements)))
        value = self.arithmetic("addf", old, value) if adds else value
        self.lines.append(f"linalg.yield {value} : {self.dtype}")
        self.lines[start:] = [f"  {line}" for line in self.lines[start:]]

    def _input(self, operand: NestOperand) -> Tensor:
        name, format = key = operand.access.tensor, operand.format
        if key not in self._prepared:
            tensor = self.stored.get(key) or self.stored[name, self.kernel.formats.get(name)]
            tensor = self.cast("sparse_tensor.convert", tensor, replace(tensor, format=format))
            for view in self.kernel.views.get(name, ()):
                tensor = self._viewed(tensor, view)
            self._prepared[key] = self.cast("sparse_tensor.reinterpret_map", tensor, _by_level(tensor))
        return self._prepared[key]

    def _viewed(self, source: Tensor, view: View) -> Tensor:
        target = replace(source, shape=view.shape(source.shape))
        match view:
            case Slice(windows):
                lists = " ".join(listed(window[part] for window in windows) for part in range(3))
                operation = f"tensor.extract_slice {source.value}{lists}"
                return self._derive(operation, source, replace(target, slice=view))
            case Pad(margins):
                low, high = (listed(margin[side] for margin in margins) for side in range(2))
                indices = ", ".join(f"%pad.{d}.index: index" for d in range(len(margins)))
                region = f"{{\n^bb0({indices}):\n  tensor.yield {self.constant(0.0)} : {self.dtype}\n}}"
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

    def _derive(self, operation: str, source: Tensor, target: Tensor) -> Tensor:
        return replace(target, value=self.define(f"{operation} : {self.type(source)} to {self.type(target)}"))
