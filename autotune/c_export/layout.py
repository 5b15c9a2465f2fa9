"""Says in words how each operand of an exported function is laid out."""

from __future__ import annotations

import json
from collections.abc import Iterator

from autotune.c_export.forms import Form
from autotune.c_export.levels import levels_of
from autotune.c_export.signature import Signature
from autotune.c_export.types import HALVES
from autotune.frozen import frozen
from autotune.language import formats
from autotune.language.formats import Format
from autotune.storage.value_forms import CONSTANT, TABLE

_NAMED = {
    formats.CSR.levels: "CSR",
    formats.CSC.levels: "CSC",
    formats.DCSR.levels: "DCSR",
    formats.DCSR.permuted((1, 0)).levels: "DCSC",
}
_VALUES = {
    CONSTANT: "{values}[0] is the value of every entry.",
    TABLE: "{table}[{values}[q]] is the value at position q of the last level.",
}


@frozen
class Description:
    notes: list[str]
    arrays: list[str]
    levels: list[str]


def describe_input(signature: Signature, form: Form) -> Description:
    kernel, notes = signature.kernel, []
    if form.is_index_array:
        return _described_index_array(form.spoken())
    if form.format and form.format != (declared := kernel.formats[form.tensor]):
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. The function converts no input: "
            f"pass {form.tensor} already in the form below, which its packer builds."
        )
    if form.format and form.format.triangle:
        notes.append(
            "It is symmetric. Only the entries with d0 >= d1 are stored, and the diagonal is halved."
        )
    if form.format and form.format.part:
        rows, columns = form.format.dimensions
        notes.append(f"Only the entries with d{columns} {form.format.part} d{rows} are stored.")
    if form.format and form.format.marks_diagonal:
        notes.append(
            f"In row p, {form.prefix}diagonal1[2 * p] is the first position that is not before the diagonal, "
            "and the next element the first that is past it."
        )
    if views := kernel.views.get(form.tensor):
        steps = ", then ".join(json.dumps(view.to_dict()) for view in views)
        notes.append(f"Pass it whole. The expression sees it through the view {steps}.")
    return _described("Input", form.spoken(), notes)


def _described_index_array(form: Form) -> Description:
    assert form.format
    *shape, extent = form.shape
    heading = f"Input {form.tensor}: {' x '.join(map(str, shape)) or 1} indices, each below {extent}"
    if form.format.dimensions[-1] == len(shape):
        return Description([f"{heading}, row-major and contiguous."], _arrays(form), [])
    note = (
        f"NOT THE ARRAY ITSELF, but its places grouped by their index, which is d{len(shape)}. "
        "The function converts no input: pass the form below, which its packer builds."
    )
    return Description([f"{heading}.", note], _arrays(form), list(_levels(form, is_input=True)))


def describe_output(signature: Signature, form: Form) -> Description:
    tensor, notes = form.tensor, []
    form = (form.named("") if tensor in signature.structs else form).spoken()
    declared = signature.kernel.formats.get(tensor)
    if declared and not form.in_order:
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. This order yields an UNSORTED list "
            "of entries WITH REPEATS: to finish it, sort them and add the values of equal coordinates."
        )
    elif declared and form.format and form.format.levels != declared.levels:
        notes.append(
            f"NOT THE KERNEL'S OWN FORMAT, which is {_spelled(declared)}. The function does not convert it."
        )
    built = (port for port in signature.builds if port.tensor == tensor)
    if source := next(map(signature.pattern_input, built), None):
        notes.append(
            f"It has exactly the entries of {source.tensor}, whose positions and coordinates serve for both. "
            "Its values are overwritten, and need not be cleared first."
        )
        values = f"{form.types['values']} {form.arrays['values']}[]"
        array = f"{values}: one for each element of {source.prefix}values"
        return Description([*_heading("Output", form), *notes], [array], [])
    adds = tensor in signature.kernel.inputs
    notes.append("It is added to, in place." if adds else "It is overwritten, and need not be cleared first.")
    return _described("Output", form, notes)


def _spelled(format: Format) -> str:
    return f"{_NAMED[format.levels]}, {format}" if format.levels in _NAMED else str(format)


def _heading(role: str, form: Form) -> Iterator[str]:
    stored = _spelled(form.format) if form.format else "dense, row-major and contiguous"
    storage = f"shape {' x '.join(map(str, form.shape))}, {stored}" if form.shape else "a scalar"
    yield f"{role} {form.tensor}: {storage}."
    if form.type.name in HALVES:
        yield f"Each value is the bits of a number in the {HALVES[form.type.name]} format."


def _described(role: str, form: Form, notes: list[str]) -> Description:
    return Description([*_heading(role, form), *notes], _arrays(form), list(_levels(form, role == "Input")))


def _arrays(form: Form) -> list[str]:
    lengths = form.lengths()
    return [f"{form.types[part]} {name}[{lengths[part]}]" for part, name in form.arrays.items()]


def _levels(form: Form, is_input: bool) -> Iterator[str]:
    if not (format := form.format):
        return
    for level in levels_of(form, is_input=is_input):
        first, last = level.region[0].depth, level.region[-1].depth
        if level.depth == first:
            title = f"Levels {first} to {last} share positions" if last > first else f"Level {first}"
            yield f"{title}: {' '.join(level.describe().split())}"
    if form.is_index_array:
        return
    values = _VALUES.get(format.values, "{values}[q] is the value at position q of the last level.")
    yield (
        values.format(**form.arrays)
        + " Where a dense level has no entry, it is 0." * format.levels[-1].dense
        + " Blocks that reach past the shape are stored whole, with 0 outside it."
        * (format.blocked and format.levels[-1].dense)
    )
