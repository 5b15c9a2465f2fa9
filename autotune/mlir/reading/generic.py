"""The parts of a `linalg.generic`. A named operation is first generalised by mlir-opt."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.errors import KernelError, ToolError, located
from autotune.frozen import frozen, replace
from autotune.mlir.reading.affine import AffineMap, parse_map
from autotune.mlir.reading.operations import Operation, parse_module
from autotune.mlir.reading.syntax import Item, after, inside, is_word, spelled, split, words
from autotune.mlir.tools import MlirError, find_mlir_opt

TypedValue = tuple[str, list[Item]]


@frozen
class Generic:
    operation: Operation
    operands: list[TypedValue]
    """The inputs, then the output."""
    maps: list[AffineMap]
    iterators: list[str]
    body: list[Operation]

    @property
    def pinned(self) -> bool:
        return is_pinned(self.operation)


def is_pinned(operation: Operation) -> bool:
    """MLIR's sorter asks only whether the attribute is there. Generalising an operation drops it."""
    return "sorted" in operation.attributes and operation.name == "linalg.generic"


def read_generic(operation: Operation) -> Generic:
    with located(f"line {operation.line}"):
        inputs, outputs = inputs_and_outputs(operation)
        if len(outputs) != 1:
            raise KernelError(f"{operation.name} has {len(outputs)} outputs, but a kernel has one.")
        operands = inputs + outputs
        if operation.name == "linalg.generic":
            return _parts(operation, operands)
        return replace(_parts(_generalised(operation, operands), operands), operation=operation)


def strings(operation: Operation, attribute: str) -> list[str]:
    return [word.strip('"') for word in words(operation.attributes.get(attribute, [])) if word[0] == '"']


def inputs_and_outputs(operation: Operation) -> tuple[list[TypedValue], list[TypedValue]]:
    if not operation.generic_form:
        ins, outs = (split(inside(after(operation.items, w), "(") or (), ":") for w in ("ins", "outs"))
        return _typed(*ins[:2]), _typed(*outs[:2])
    types = inside(operation.signature[0], "(") if operation.signature else None
    operands = _typed(operation.operands, types or ())
    counts = [word for word in words(operation.attributes.get("operandSegmentSizes", [])) if word.isdecimal()]
    inputs = int(counts[0][:9]) if counts else len(operands) - 1
    return operands[:inputs], operands[inputs:]


def _typed(values: Sequence[Item] = (), types: Sequence[Item] = ()) -> list[TypedValue]:
    names = [str(value) for value in values if is_word(value, "%")]
    if len(names) != len(split(types)):
        raise KernelError(f"There are {len(names)} operands, but {len(split(types))} types for them.")
    return list(zip(names, split(types)))


def _listed(operation: Operation, attribute: str) -> list[list[Item]]:
    value = operation.attributes.get(attribute)
    if not value or (entries := inside(value[0], "[")) is None:
        raise KernelError(f"{operation.name} has no list of {attribute}. Is an alias undefined?")
    return split(entries)


def _parts(operation: Operation, operands: list[TypedValue]) -> Generic:
    maps = [parse_map(entry) for entry in _listed(operation, "indexing_maps")]
    iterators = [
        "".join(words(entry)).removeprefix("#linalg.iterator_type").strip('"')
        for entry in _listed(operation, "iterator_types")
    ]
    if unknown := set(iterators) - {"parallel", "reduction"}:
        raise KernelError(f'A loop is "{min(unknown)}", but must be "parallel" or "reduction".')
    if len(maps) != len(operands):
        raise KernelError(f"There are {len(maps)} indexing maps for {len(operands)} operands.")
    if any(len(map.names) != len(iterators) for map in maps):
        raise KernelError(f"Each indexing map must have the {len(iterators)} loops of iterator_types.")
    return Generic(operation, operands, maps, iterators, operation.body)


def _generalised(operation: Operation, operands: list[TypedValue]) -> Operation:
    """Only this operation goes to mlir-opt, so the rest of the file may use any dialect."""
    try:
        mlir_opt = find_mlir_opt()
    except ToolError as error:
        raise ToolError(f"{operation.name} is a named operation, which takes MLIR to read. {error}") from None
    arguments = ", ".join(f"{value}: {spelled(type)}" for value, type in dict(operands).items())
    name = f'"{operation.name}"' if operation.generic_form else operation.name
    result, type = "%autotune.result", spelled(operands[-1][1])
    text = (
        f"func.func @f({arguments}) -> {type} {{\n"
        f"{result} = {name} {spelled(operation.items)}\nreturn {result} : {type}\n}}"
    )
    try:
        module = parse_module(mlir_opt.run(text, "--linalg-generalize-named-ops").stdout)
    except MlirError as error:
        raise KernelError(f"{operation.name} cannot be generalised: {error}.") from None
    for inner in module.walk():
        inner.line = operation.line
    generic = next((inner for inner in module.walk() if inner.name == "linalg.generic"), None)
    if generic is None or sum(map(len, inputs_and_outputs(generic))) != len(operands):
        raise KernelError(f"mlir-opt does not generalise {operation.name}. Write it as a linalg.generic.")
    return generic
