"""Reads tensor types and their sparse encodings."""

from __future__ import annotations

import re
from collections.abc import Sequence

from autotune.errors import KernelError
from autotune.frozen import frozen, replace
from autotune.language.format_parser import parse_format
from autotune.language.formats import Format
from autotune.language.syntax import whole_number
from autotune.language.types import TYPES
from autotune.mlir.names import ENCODING, scalar_type
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.syntax import Group, Item, inside, spelled, split, words

_ELEMENTS = {"index": "index"} | {
    re.sub("[<>]", "", scalar_type(type)): name for name, type in TYPES.items() if type.kind != "unsigned"
}
"""Our names for MLIR's scalar types, which are spelled here without their brackets."""
_TENSOR = re.compile(rf"((?:(?:[0-9]+|\?)x)*)({'|'.join(_ELEMENTS)})")
Extents = tuple[int | None, ...]


@frozen
class TensorType:
    """A scalar has the shape (), and a dynamic extent is None."""

    shape: Extents
    dtype: str
    """A name in `TYPES`, or "index"."""
    format: Format | None = None
    slices: tuple[Extents, ...] = ()
    """Offset, size and stride for each dimension, if the encoding is of a slice."""


def kind_of(type: str) -> str:
    return "signed" if type == "index" else TYPES[type].kind


def has_encoding(items: Sequence[Item]) -> bool:
    return ENCODING in words(items)


def types_in(operation: Operation) -> list[str]:
    """The scalar types that an operation's signature lists, from left to right."""
    flat = [part for item in operation.signature for part in inside(item, "(") or [item]]
    spellings = (
        "".join(words(flat[place : place + (2 if item == "complex" else 1)]))
        for place, item in enumerate(flat)
        if isinstance(item, str)
    )
    return [_ELEMENTS[spelling] for spelling in spellings if spelling in _ELEMENTS]


def element_of(items: Sequence[Item]) -> str | None:
    """The element type of a scalar or a tensor type, or None if it has no equivalent."""
    match = _shape_and_element(items)
    return _ELEMENTS[match[2]] if match else None


def _shape_and_element(items: Sequence[Item]) -> re.Match[str] | None:
    if len(items) == 2 and items[0] == "tensor":
        items = next(iter(split(inside(items[1], "<") or ())), [])
    return _TENSOR.fullmatch("".join(words(items)))


def parse_type(items: Sequence[Item]) -> TensorType:
    parts = split(inside(items[1], "<") or ()) if len(items) == 2 and items[0] == "tensor" else []
    if not (match := _shape_and_element(items)) or len(parts) > 2:
        raise KernelError(
            f"The type {spelled(items)[:60]} has no equivalent here. Use ranked tensors of f64, f32, "
            "f16, bf16, i64, i32, i16, i8, i1, complex<f32> or complex<f64>."
        )
    shape, dtype = extents(match[1].split("x")[:-1]), _ELEMENTS[match[2]]
    if len(parts) < 2:
        return TensorType(shape, dtype)
    format, slices = _encoding(parts[1], len(shape))
    if format.rank != len(shape):
        raise KernelError(f"A tensor of rank {len(shape)} has an encoding of rank {format.rank}.")
    return TensorType(shape, dtype, format, slices)


def extents(numbers: Sequence[str]) -> Extents:
    return tuple(whole_number(n) if n.isascii() and n.isdecimal() else None for n in numbers)


def _encoding(items: Sequence[Item], rank: int) -> tuple[Format, tuple[Extents, ...]]:
    match items:
        case [name, Group("<", (Group("{", entries),))] if name == ENCODING:
            settings = {spelled(entry[:1]): entry[2:] for entry in split(entries) if entry}
        case _:
            raise KernelError(f"{spelled(items)[:60]} is not defined as a #sparse_tensor.encoding.")
    if unknown := settings.keys() - {"map", "posWidth", "crdWidth"}:
        raise KernelError(
            f"The encoding sets {min(unknown)}, which has no equivalent here. "
            "Only map, posWidth and crdWidth have one."
        )
    match settings.pop("map", None):
        # Level variables, as in {ib, ii} (i = ib * 2 + ii) -> (ib = ...), only restate the map.
        case [*named, Group("(", dimensions), "->", Group("(", levels)] if len(named) <= 1:
            names = ", ".join(spelled(part[:1]) for part in split(dimensions))
            stored = ", ".join(spelled(level[2:] if "=" in level else level) for level in split(levels))
        case _:
            raise KernelError("The encoding needs a map, as in map = (i, j) -> (i : dense, j : compressed).")
    widths = "".join(f", {name} = {spelled(value[:1])}" for name, value in settings.items())
    slices = tuple(_slice(part) for part in split(dimensions) if ":" in part)
    if slices and len(slices) != rank:
        raise KernelError("An encoding must slice every dimension, or none.")
    return _format(names, stored, widths, rank), slices


def _format(names: str, levels: str, widths: str, rank: int) -> Format:
    """Seen level by level, a structured level is a whole dimension, which no format of a kernel has."""
    whole = re.fullmatch(r"(.*, \w+ : )structured\[(\d+) , (\d+)\]", levels)
    format = parse_format(f"({names}) -> ({whole[1] + 'compressed' if whole else levels}){widths}", rank)
    if not whole:
        return format
    group, block = map(whole_number, whole.groups()[1:])
    last = replace(format.levels[-1], kind="structured", group=group, block=block)
    return replace(format, levels=(*format.levels[:-1], last))


def _slice(dimension: Sequence[Item]) -> Extents:
    match list(words(split(dimension, ":")[-1])):
        case ["#sparse_tensor", "slice", offset, ",", size, ",", stride]:
            return extents([offset, size, stride])
    raise KernelError("Write a slice as i : #sparse_tensor<slice(offset, size, stride)>.")
