"""Writes a kind's `pack_rows` as C. The header allocates, and calls the routines in the object file."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import field
from typing import Any

import numpy as np

from autotune.c_export.forms import Form
from autotune.c_export.levels import LevelInC, allocate
from autotune.c_export.sizes import Size, Unknown
from autotune.frozen import frozen
from autotune.levels.packer import Packer
from autotune.loops.ir import Program
from autotune.native.arrays import DType
from autotune.native.routine import Kinds, Routine


@frozen
class Routines:
    """Collects the routines that a header calls, which then go in the object file."""

    fresh_name: Callable[[str], str]
    programs: dict[str, Program] = field(default_factory=dict)
    _names: dict[Hashable, str] = field(default_factory=dict)

    def name_of(self, routine: Routine, kinds: Kinds, constants: dict[str, Hashable]) -> str:
        if (variant := (routine, kinds, *constants.items())) not in self._names:
            name = self._names[variant] = self.fresh_name(routine.write.__name__)
            self.programs[name] = routine.program(kinds, constants)
        return self._names[variant]


@frozen
class Pointer:
    text: str
    type: DType
    length: Size

    def __str__(self) -> str:
        return self.text


class CPacker(Packer):
    """Its values are the entries' numbers, from 1, so that the header learns where each entry went."""

    def __init__(self, form: Form, routines: Routines) -> None:
        assert form.format
        self._form, self._routines = form, routines
        self.lines: list[str] = []
        self.temporaries = 0
        """How many elements of the C array `temporary` it uses."""
        rows, columns = (form.shape[dimension] for dimension in form.format.dimensions[:2])
        count, numbers = Unknown("count"), np.dtype(np.uint32)
        pos, crd = self.scratch(rows + 1, np.uint64), self.scratch(count, np.uint64)
        values = self.scratch(count, numbers)
        self.allocations, self.lines = self.lines, []
        """Of `pos`, `crd` and `values`, which the header fills before `lines` run."""
        ends = Pointer(f"({pos} + 1)", pos.type, rows)
        super().__init__(
            rows, columns, count, pos, ends, crd, values, {**form.index_types, "values": numbers}
        )
        self.source_rows = rows
        for level in form.levels:
            level.pack_rows(self)
        for depth in form.counted:
            self.lines.append(LevelInC(form, depth).counted(str(self.last(self.arrays[f"pos{depth}"]))))

    def output(self, name: str, length: Size) -> Pointer:
        if name == "values":
            self.arrays[name] = self.scratch(length, self.types[name])
            return self.arrays[name]
        if name in self.arrays:
            self.lines.append(f"free({self.arrays[name]});")
        self.arrays[name] = Pointer(self._form.arrays[name], self.types[name], length)
        self.lines.append(allocate(self._form.arrays[name], self._form.types[name], length))
        return self.arrays[name]

    def keep(self, name: str, array: Pointer, length: Size) -> None:
        kept = self.output(name, length)
        self.lines.append(
            f"for (size_t q = 0; q < {length}; q++)\n    {kept}[q] = ({kept.type.name}_t){array}[q];"
        )

    def scratch(self, length: Size, type: Any) -> Pointer:
        pointer, spelling = f"temporary[{self.temporaries}]", f"{np.dtype(type).name}_t"
        self.temporaries += 1
        self.lines.append(allocate(pointer, spelling, length))
        return Pointer(f"(({spelling} *){pointer})", np.dtype(type), length)

    def run(self, routine: Routine, *arguments: Pointer | Size, **constants: Hashable) -> Unknown:
        kinds = tuple(argument.type if isinstance(argument, Pointer) else None for argument in arguments)
        name, result = self._routines.name_of(routine, kinds, constants), f"result{len(self.lines)}"
        declared = ", ".join("size_t" if kind is None else "void *" for kind in kinds)
        self.lines += [
            f"extern void {name}(size_t *, {declared});",
            f"size_t {result};",
            f"{name}(&{result}, {', '.join(map(str, arguments))});",
        ]
        return Unknown(result)

    def last(self, array: Pointer) -> Unknown:
        return Unknown(f"(size_t){array}[{array.length + -1}]")
