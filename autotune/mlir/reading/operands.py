"""Follows a generic's operand back through views, level maps and conversions to the tensor that is stored."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.views import Pad, Reshape, Slice, View
from autotune.mlir.reading.constants import constant_of, yielded_constant
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.syntax import Group, Item, inside, spelled, split
from autotune.mlir.reading.types import Extents, TensorType, extents, parse_type

_REINTERPRET = "sparse_tensor.reinterpret_map"
_CONVERT = "sparse_tensor.convert"
_RESHAPES = ("tensor.reshape", "tensor.expand_shape", "tensor.collapse_shape")

Split = tuple[str, str, int]
"""An outer loop, an inner loop and the block size."""


@frozen
class Operand:
    value: str
    type: str
    format: Format | None
    subscripts: tuple[Index, ...]
    shape: Extents
    """As the subscripts see it."""
    views: tuple[View, ...] = ()
    splits: tuple[Split, ...] = ()


def trace_input(user: Operation, operand: Operand, type: TensorType, pinned: bool) -> Operand:
    """A value that comes from anything else is an input of the kernel, in the type that it has."""
    while producer := user.producer(operand.value):
        if not producer.operands or producer.name not in (_REINTERPRET, _CONVERT, *_VIEWS):
            break
        source = _tensor_types(producer)[0]
        if producer.name == _REINTERPRET:
            if operand.views or not _is_levels_of(operand.format, source.format):
                break
            operand = _by_dimension(operand, source)
        elif producer.name == _CONVERT:
            # Under a pinned order a change of level order belongs to the order, not to the kernel.
            if not (pinned and _only_permutes(operand, source)):
                break
        elif source.format == operand.format and (view := _VIEWS[producer.name](producer, source, type)):
            operand = replace(operand, views=(view, *operand.views))
        else:
            break
        operand = replace(operand, value=producer.operands[0], format=source.format)
        user, type = producer, source
    if not type.slices:
        return operand
    if (windows := _static(type.slices)) is None:
        raise KernelError(f"{operand.value} is a slice with a dynamic offset, size or stride. Write numbers.")
    return replace(operand, views=(Slice(windows), *operand.views))


def trace_output(generic: Operation, operand: Operand, pinned: bool) -> Operand:
    """The output is stored as the result is, once it is mapped back from levels and converted."""
    users = generic.users()
    while len(users) == 1 and users[0].name in ("sparse_tensor.load", _REINTERPRET, _CONVERT):
        target = _tensor_types(users[0])[-1]
        if users[0].name == _REINTERPRET and _is_levels_of(operand.format, target.format):
            operand = _by_dimension(operand, target)
        elif users[0].name == _CONVERT and pinned and _only_permutes(operand, target):
            operand = replace(operand, format=target.format)
        elif users[0].name != "sparse_tensor.load":
            break
        users = users[0].users()
    return operand


def _tensor_types(operation: Operation) -> list[TensorType]:
    """The source's type and the result's."""
    flat = [part for item in operation.signature for part in inside(item, "(") or [item]]
    types = [flat[place : place + 2] for place, item in enumerate(flat) if item == "tensor"]
    if not types:
        raise KernelError(f"The {operation.name} on line {operation.line} has no tensor type.")
    return [parse_type(types[0]), parse_type(types[-1])]


def _only_permutes(operand: Operand, converted: TensorType) -> bool:
    format, other = operand.format, converted.format
    permutes = format and other and other.permutable and other.permuted(format.dimensions) == format
    return bool(permutes) and operand.type == converted.dtype


def _is_levels_of(format: Format | None, other: Format | None) -> bool:
    if format is None or other is None:
        return False
    return format.kinds == other.kinds and format.dimensions == tuple(range(len(other.levels)))


def _by_dimension(operand: Operand, type: TensorType) -> Operand:
    """From a subscript for each level to one for each dimension."""
    assert type.format is not None
    subscripts = [Index()] * type.format.rank
    outer: dict[int, Index] = {}
    splits = list(operand.splits)
    for level, index in zip(type.format.levels, operand.subscripts):
        if level.block and not level.within_block:
            outer[level.dimension] = index
            index = index * level.block
        elif level.block:
            if not (outer_loop := outer[level.dimension].bare) or not index.bare:
                raise KernelError(f"Each block level of {operand.value} must be indexed by a loop alone.")
            splits.append((outer_loop, index.bare, level.block))
        subscripts[level.dimension] += index
    return replace(
        operand, format=type.format, subscripts=tuple(subscripts), shape=type.shape, splits=tuple(splits)
    )


def _static(rows: Sequence[Extents]) -> tuple[tuple[int, ...], ...] | None:
    known = tuple(tuple(n for n in row if n is not None) for row in rows)
    return known if known == tuple(rows) else None


def _number_lists(operation: Operation, *attributes: str) -> tuple[tuple[int, ...], ...] | None:
    """For each dimension, its entry in each of the operation's lists; None if any is dynamic."""
    lists: list[Sequence[Item]] = []
    if operation.generic_form:
        for attribute in attributes:
            match operation.attributes.get(attribute):
                case ["array", Group("<", items)]:
                    lists.append(items[2:])
    else:
        lists = [listed for item in operation.items if (listed := inside(item, "[")) is not None]
    columns = [extents([_literal(operation, spelled(entry)) for entry in split(items)]) for items in lists]
    return _static(list(zip(*columns))) if len(columns) == len(attributes) else None


def _literal(operation: Operation, word: str) -> str:
    value = constant_of(operation.producer(word))
    return str(value) if isinstance(value, int) else word


def _slice(operation: Operation, source: TensorType, result: TensorType) -> View | None:
    windows = _number_lists(operation, "static_offsets", "static_sizes", "static_strides")
    return Slice(windows) if windows and len(source.shape) == len(result.shape) else None


def _pad(operation: Operation, source: TensorType, result: TensorType) -> View | None:
    margins = _number_lists(operation, "static_low", "static_high")
    return Pad(margins) if margins and yielded_constant(operation) == 0 else None


def _reshape(operation: Operation, source: TensorType, result: TensorType) -> View | None:
    shapes = _static([source.shape, result.shape])
    return Reshape(*shapes) if shapes else None


_VIEWS = {"tensor.extract_slice": _slice, "tensor.pad": _pad, **dict.fromkeys(_RESHAPES, _reshape)}
