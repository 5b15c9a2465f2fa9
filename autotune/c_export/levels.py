"""Reaches the C of each level kind, which is in a template beside the kind's module.

A template's macros take a `LevelInC`, and a kind inherits those that it lacks, as its class does:

- `describe`: its layout in words, for the header's comment.
- `walk` and `coordinate`: a loop over a parent's children, and a child's coordinate.
- `pack`: as `Level.pack`. It has the sorted `entries`, their `count`, and the number of `parents`.

A kind that only a knob makes has `describe` alone, since `packer` writes its packing.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import jinja2

from autotune.c_export.forms import Form
from autotune.c_export.names import comment
from autotune.c_export.sizes import factor
from autotune.levels.listed import coordinate_array

OUT_OF_MEMORY, TOO_MANY_ENTRIES, UNFIT = 1, 2, 3


def allocate(pointer: str, type: str, length: object) -> str:
    return f"if (!({pointer} = ({type} *)calloc({length} + 1, sizeof({type}))))\n    goto done;"


def refuse(condition: str, status: int = UNFIT) -> str:
    return f"if ({condition}) {{ status = {status}; goto done; }}"


@cache
def environment() -> jinja2.Environment:
    # This is C, not HTML: what escapes the user's text is the `comment` filter.
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune", "."),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    made.filters["comment"] = comment
    made.globals |= {"allocate": allocate, "refuse": refuse}
    return made


@cache
def _macros(kind: type) -> dict[str, Callable[..., str]]:
    names = (f"{base.__module__.rpartition('.')[2]}.jinja" for base in reversed(kind.__mro__))
    present = (name for name in names if files("autotune.levels").joinpath(name).is_file())
    modules = [environment().get_template(f"levels/{name}").module for name in present]
    return {name: macro for module in modules for name, macro in vars(module).items() if callable(macro)}


class LevelInC:
    """A level of a form. Its kind's macros are its methods."""

    def __init__(self, form: Form, depth: int, is_input: bool = True) -> None:
        self._form, self.is_input = form, is_input
        self.depth, self.kind, self.types, self.in_order = (
            depth,
            form.levels[depth],
            form.types,
            form.in_order,
        )
        self.spec, self.group, self.size = self.kind.spec, self.kind.group, factor(self.kind.extent)
        self.pos_part = f"pos{depth}"
        self.pos = self.array(self.pos_part)

    def __getattr__(self, name: str) -> Callable[..., str]:
        if macro := _macros(type(self.kind)).get(name):
            return lambda *arguments: macro(self, *arguments).strip()
        raise AttributeError(name)

    @property
    def region(self) -> list[LevelInC]:
        return [LevelInC(self._form, depth, self.is_input) for depth in self.kind.format.region(self.depth)]

    @property
    def repeats(self) -> bool:
        return self.kind.format.repeats(self.region[-1].depth)

    @property
    def held(self) -> str:
        return self.part_of(f"d{self.spec.dimension}")

    def part_of(self, subscript: str) -> str:
        """The coordinate that it holds of a subscript."""
        operator = "%" if self.spec.within_block else "/"
        return f"{subscript} {operator} {self.spec.block}" if self.spec.block else subscript

    @property
    def position_type(self) -> str:
        return self.types[self.pos_part]

    @property
    def coordinate_type(self) -> str:
        return self.types[coordinate_array(self.kind.format, self.depth)[0]]

    @property
    def coordinate_arrays(self) -> dict[str, int]:
        """Those of its region, with their strides."""
        return dict(coordinate_array(self.kind.format, level.depth)[:2] for level in self.region)

    def array(self, part: str) -> str:
        return self._form.prefix + part

    def place(self, position: str) -> str:
        part, stride, offset = coordinate_array(self.kind.format, self.depth)
        index = f"{stride} * " * (stride > 1) + position + f" + {offset}" * bool(offset)
        return f"{self.array(part)}[{index}]"

    def allocate(self, part: str, length: str) -> str:
        return allocate(self.array(part), self.types[part], length)

    def counted(self, count: str) -> str:
        check = refuse(f"{count} > {self._form.most_positions(self.depth)}u", TOO_MANY_ENTRIES)
        return f"{check}\n{self.array(f'n{self.depth}')} = {count};"


def levels_of(form: Form, is_input: bool = True) -> list[LevelInC]:
    return [LevelInC(form, depth, is_input) for depth in range(len(form.levels))]
