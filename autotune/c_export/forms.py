"""A tensor's arrays as C code sees them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from autotune import limits
from autotune.c_export import types
from autotune.c_export.sizes import Size, Unknown
from autotune.execution.counts import END, FIELDS, LIMIT, SPARE, regions
from autotune.frozen import cached_property, frozen, replace
from autotune.language.formats import Format
from autotune.language.types import TYPES, ElementType
from autotune.levels.base import Level
from autotune.levels.compressed import Compressed
from autotune.levels.layout import Layout
from autotune.levels.listed import Listed
from autotune.native.arrays import DType
from autotune.nests.loop import Extent
from autotune.storage.value_forms import CODES, CONSTANT, TABLE


@dataclass(frozen=True, eq=False)
class Form:
    """One tensor in one format. Its arrays go by their names in storage: `pos1`, `crd1`, `values`."""

    tensor: str
    format: Format | None
    extents: tuple[Extent, ...]
    type: ElementType
    symbols: Mapping[str, str]
    """The C expression for each extent that is read at run time."""
    prefix: str = ""
    """Of its arrays in C, such as `A_` or `result->`."""
    in_order: bool = True

    def named(self, prefix: str) -> Form:
        return replace(self, prefix=prefix)

    def spoken(self) -> Form:
        """For a comment, without the casts."""
        return replace(self, symbols={s: text.removeprefix("(size_t)") for s, text in self.symbols.items()})

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(Unknown(self.symbols[e.symbol]) if e.symbol else e.sample for e in self.extents)

    @cached_property
    def _layout(self) -> Layout:
        assert self.format
        layout = Layout(self.format, tuple(extent.sample for extent in self.extents))
        # The types are settled by the sample's extents, before those give way to the function's parameters.
        _ = layout.index_types
        for level in layout.levels:
            if not level.spec.within_block:
                block = level.spec.block or 1
                level.extent = (self.shape[level.spec.dimension] + (block - 1)) // block
        return layout

    @property
    def levels(self) -> tuple[Level, ...]:
        return self._layout.levels if self.format else ()

    @property
    def index_types(self) -> Mapping[str, DType]:
        return self._layout.index_types if self.format else {}

    @property
    def is_index_array(self) -> bool:
        """It is then a pattern with no values, whose last subscript is the index."""
        return self.format is not None and self.format.indexing

    @property
    def stored_type(self) -> ElementType:
        return TYPES.get(self.format.values if self.format else "", self.type)

    @cached_property
    def types(self) -> dict[str, str]:
        values = {} if self.is_index_array else {"values": types.spelling(self.stored_type)}
        if self.format and self.format.values == TABLE:
            values = {"values": "uint8_t", "table": types.spelling(self.type)}
        return {part: f"{type.name}_t" for part, type in self.index_types.items()} | values

    @property
    def arrays(self) -> dict[str, str]:
        return {part: self.prefix + part for part in self.types}

    def declarations(self, qualifier: str = "") -> dict[str, str]:
        return {name: f"{qualifier}{self.types[part]} *{name}" for part, name in self.arrays.items()}

    @property
    def counted(self) -> list[int]:
        """The levels whose number of positions the data decides."""
        return [level.depth for level in self.levels if isinstance(level, Compressed) or level.in_wavefronts]

    def lengths(self, prefix: str = "", spare: int = 0) -> dict[str, Size]:
        """In terms of the counts `n0`, `n1`, ..., each with this prefix."""
        return self._lengths(
            lambda level, _: (Unknown(f"{prefix}n{level.depth}") + spare) * (level.group or 1)
        )

    @property
    def value_count(self) -> Size:
        """As its own position arrays give it."""

        def last_position(level: Level, parents: Size) -> Size:
            length = level.array_sizes(parents, 0)[f"pos{level.depth}"]
            return Unknown(f"(size_t){self.prefix}pos{level.depth}[{length + -1}]")

        return self._lengths(last_position)["values"]

    def _lengths(self, stored: Callable[[Level, Size], Size]) -> dict[str, Size]:
        if not self.format:
            return {"values": math.prod(self.shape)}
        found: dict[str, Size] = {}
        parents: Size = 1
        for level in self.levels:
            positions = level.position_count(
                parents, stored(level, parents) if level.depth in self.counted else 0
            )
            found |= level.array_sizes(parents, positions)
            parents = positions
        return found | {"values": 1 if self.format.values == CONSTANT else parents, "table": CODES}

    def most_positions(self, depth: int) -> int:
        return min(limits.MAX_ENTRIES, int(np.iinfo(self.index_types[f"pos{depth}"]).max))

    @property
    def most_coordinates(self) -> dict[int, int]:
        """For each level that lists its coordinates, how many different ones their type can tell apart."""
        listed = [level for level in self.levels if isinstance(level, Listed)]
        wide = any(level.spec.size([extent.sample for extent in self.extents]) >= 2**31 for level in listed)
        bits = (self.format and self.format.coordinate_width) or (64 if wide else 31)
        # Slices list their rows in 32 bits, whatever the format's width.
        rows = {level.depth: 2**31 for level in self.levels if level.lockstep}
        return rows | {level.depth: 2 ** min(bits, 62) for level in listed}


@frozen
class Struct:
    """A struct that owns a form's arrays, and the functions that go with it."""

    form: Form
    name: str
    free: str
    reserve: str = ""
    """Only of a result that the kernel appends to."""

    @property
    def counts(self) -> int:
        return FIELDS * len(self.form.counted)

    @property
    def regions(self) -> list[dict[str, int]]:
        """Each run of levels that share their positions, and where `counts` has its fields."""
        assert self.form.format
        fields = {"limit": LIMIT, "spare": SPARE, "end": END}
        return [
            {"level": region.start} | {name: number * FIELDS + field for name, field in fields.items()}
            for number, region in enumerate(regions(self.form.format))
        ]


@frozen
class Conversion:
    """A C function that takes the arrays of one form, and fills the struct of another."""

    name: str
    source: Form
    target: Struct
    checks: bool = False
    """Whether the source comes from the caller."""

    @property
    def drops_zeros(self) -> bool:
        assert self.source.format
        return self.source.format.pads or not self.target.form.levels[-1].keeps_zeros

    @property
    def sums_repeats(self) -> bool:
        """A result that is built as a list has repeats, whatever the format that it is turned into."""
        assert self.source.format and self.target.form.format
        repeats = not self.source.format.levels[-1].unique and self.target.form.format.levels[-1].unique
        return repeats or not self.source.in_order
