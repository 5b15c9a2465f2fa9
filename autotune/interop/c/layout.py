"""Says in words how each operand of an exported function is laid out."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from autotune.interop.c.signature import Operand, Signature
from autotune.language import Format, formats
from autotune.levels.grouped import WINDOW
from autotune.storage.packed import coordinate_array

_NAMED = {
    formats.CSR.levels: "CSR",
    formats.CSC.levels: "CSC",
    formats.DCSR.levels: "DCSR",
    formats.DCSR.permuted((1, 0)).levels: "DCSC",
}


@dataclass(frozen=True)
class Length:
    """`each` elements for every position of the level `level`, or just once, and `extra` more."""

    level: int | None = None
    each: int = 1
    extra: int = 0

    def times(self, factor: int) -> Length:
        return replace(self, each=self.each * factor)

    def __str__(self) -> str:
        if self.level is None:
            return str(self.each + self.extra)
        return f"{self.each} * " * (self.each != 1) + f"n{self.level}" + f" + {self.extra}" * bool(self.extra)


@dataclass(frozen=True)
class Description:
    notes: list[str]
    arrays: list[str]
    levels: list[str]


def lengths(format: Format, shape: tuple[int, ...]) -> dict[str, Length]:
    if format.kinds[0] == "grouped":
        rows, height = format.levels[0].size(shape), format.levels[0].group
        slices, entries = -(-rows // height), Length(1, height)
        fixed = {"crd0": rows, "pos1": slices + 1, "end1": slices * height}
        return {name: Length(each=size) for name, size in fixed.items()} | {
            "crd1": entries,
            "values": entries,
        }
    found, positions = {}, Length()
    for depth, level in enumerate(format.levels):
        if level.dense or level.kind == "structured":
            positions = positions.times(level.size(shape) if level.dense else level.group)
        elif level.kind != "singleton":
            loose = level.kind == "loose_compressed"
            found[f"pos{depth}"] = positions.times(2) if loose else replace(positions, extra=1)
            positions = Length(depth)
        if not level.dense:
            name, stride, _ = coordinate_array(format, depth)
            found[name] = positions.times(stride)
    return {**found, "values": positions}


def describe_input(signature: Signature, operand: Operand) -> Description:
    kernel = signature.problem.kernel
    notes = [f"Input {operand.tensor}: {_storage(operand)}."]
    if operand.format and operand.format != (declared := kernel.formats[operand.tensor]):
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. The function converts nothing: "
            f"pass {operand.tensor} already in the form below."
        )
    if operand.format and operand.format.kinds[0] == "grouped":
        notes.append(f"{signature.name}_slice builds it.")
    if views := kernel.views.get(operand.tensor):
        steps = ", then ".join(json.dumps(view.to_dict()) for view in views)
        notes.append(f"Pass it whole. The expression sees it through the view {steps}.")
    return _described(operand, notes, in_order=True)


def describe_output(signature: Signature) -> Description:
    operand, built = signature.output, signature.built
    notes = [f"Output {operand.tensor}: {_storage(operand)}."]
    declared = signature.problem.kernel.formats.get(operand.tensor)
    if declared and not built.in_order:
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. This order yields an UNSORTED list "
            "of entries WITH REPEATS: to finish it, sort them and add the values of equal coordinates."
        )
    elif declared and operand.format and operand.format.levels != declared.levels:
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. The function does not convert it."
        )
    if built.pattern is None:
        notes.append("It is overwritten, and need not be cleared first.")
        return _described(operand, notes, built.in_order)
    source = signature.inputs[built.pattern]
    values, source_values = operand.arrays["values"], source.arrays["values"]
    notes.append(
        f"It has exactly the entries of {source.tensor}, whose positions and coordinates serve for both. "
        "Its values are overwritten, and need not be cleared first."
    )
    return Description(
        notes, [f"{values.type} {values.name}[]: one for each element of {source_values.name}"], []
    )


def _spelled(format: Format) -> str:
    return f"{_NAMED[format.levels]}, {format}" if format.levels in _NAMED else str(format)


def _storage(operand: Operand) -> str:
    if not operand.shape:
        return "a scalar"
    stored = _spelled(operand.format) if operand.format else "dense, row-major and contiguous"
    return f"shape {' x '.join(map(str, operand.shape))}, {stored}"


def _described(operand: Operand, notes: list[str], in_order: bool) -> Description:
    format = operand.format
    sizes = lengths(format, operand.shape) if format else {"values": Length(each=math.prod(operand.shape))}
    arrays = [f"{array.type} {array.name}[{sizes[part]}]" for part, array in operand.arrays.items()]
    if format is None:
        return Description(notes, arrays, [])
    sliced = format.kinds[0] == "grouped"
    levels = _sliced(operand, format) if sliced else _levels(operand, format, in_order)
    return Description(notes, arrays, list(levels))


def _held(format: Format, depth: int) -> str:
    level = format.levels[depth]
    return f"d{level.dimension}" + (
        f" {'%' if level.within_block else '/'} {level.block}" * bool(level.block)
    )


def _levels(operand: Operand, format: Format, in_order: bool) -> Iterator[str]:
    for region in dict.fromkeys(map(format.region, range(len(format.levels)))):
        title = f"Levels {region[0]} to {region[-1]} share positions" if region[1:] else f"Level {region[0]}"
        level = format.levels[region.start]
        if level.dense:
            size, held = level.size(operand.shape), _held(format, region.start)
            term = f"({held})" if level.block else held
            at = f"p * {size} + {term}" if region.start else held
            yield f"{title}: dense. Every {held} below {size} is stored, at position {at}."
        else:
            places = " and ".join(_coordinate(operand, format, depth) for depth in region)
            order = _order(format, region) if in_order else "They come in any order, and may repeat."
            yield f"{title}: {_children(operand, format, region.start)} At position q, {places}. {order}"
    padded = any(level.block and operand.shape[level.dimension] % level.block for level in format.levels)
    yield (
        f"{operand.arrays['values'].name}[q] is the value at position q of the last level."
        + " Where a dense level has no entry, it is 0." * format.levels[-1].dense
        + " Blocks that reach past the shape are stored whole, with 0 outside it." * padded
    )


def _children(operand: Operand, format: Format, depth: int) -> str:
    level = format.levels[depth]
    if level.kind == "singleton":
        return "singleton. Each parent p has exactly one child, at position p."
    if level.kind == "structured":
        return (
            f"structured. Each parent p has exactly {level.group} children, from position p * {level.group}. "
            "Fill a group that has fewer with unused coordinates and the value 0."
        )
    pos = operand.arrays[f"pos{depth}"]
    if level.kind == "loose_compressed":
        rising = " The ranges rise with p, and do not overlap." * (pos.buffer.role == "input")
        return (
            f"loose compressed, with n{depth} positions. The children of p are at "
            f"{pos.name}[2 * p] <= q < {pos.name}[2 * p + 1].{rising}"
        )
    if depth == 0:
        return f"compressed, with n0 positions. {pos.name} is {{0, n0}}."
    return (
        f"compressed, with n{depth} positions. The children of p are at {pos.name}[p] <= q < "
        f"{pos.name}[p + 1]; {pos.name} starts with 0 and ends with n{depth}."
    )


def _coordinate(operand: Operand, format: Format, depth: int) -> str:
    name, stride, offset = coordinate_array(format, depth)
    index = f"{stride} * " * (stride > 1) + "q" + f" + {offset}" * bool(offset)
    return f"{_held(format, depth)} is {operand.arrays[name].name}[{index}]"


def _order(format: Format, region: range) -> str:
    # Packing sorts every level, so the code counts on it even where the format says nonordered.
    what = "tuples of coordinates rise lexicographically" if region[1:] else "coordinates rise"
    repeats = "and may repeat" if format.repeats(region[-1]) else "without repeats"
    return f"Under one parent the {what}, {repeats}." if region.start else f"The {what}, {repeats}."


def _sliced(operand: Operand, format: Format) -> Iterator[str]:
    row, column = (f"d{dimension}" for dimension in format.dimensions)
    height = format.levels[0].group
    crd0, pos1, end1, crd1, values = (
        operand.arrays[p].name for p in ("crd0", "pos1", "end1", "crd1", "values")
    )
    yield (
        f"Sliced ELLPACK, in which a row is one {row}. {crd0}[t] is the row in slot t: each window of "
        f"{WINDOW} rows keeps its slots, and is sorted by falling length. "
        f"Slice s has the {height} slots from s * {height}."
    )
    yield (
        f"Slice s takes the steps {pos1}[s] <= e < {pos1}[s + 1], as many as its longest row has entries; "
        f"{pos1} starts with 0 and ends with n1. The row in slot t has its entries, by rising {column}, "
        f"at the steps {pos1}[s] <= e < {end1}[t]. A slot past the last row has none."
    )
    yield (
        f"With q = e * {height} + t % {height}, an entry's {column} is {crd1}[q] and its value is "
        f"{values}[q]. All other elements of the two are 0."
    )
