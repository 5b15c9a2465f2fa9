"""The knob `restore`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import product

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import Knob, Option, Options, PlanningContext, vector_bits
from autotune.compiler.knobs.tile import Tile
from autotune.frozen import frozen, replace
from autotune.language import formats
from autotune.language.expression import Stored, walk
from autotune.language.formats import Format
from autotune.levels.bitmap import blocked_format
from autotune.levels.consecutive import consecutive_format
from autotune.levels.diagonals import OFFSETS
from autotune.levels.sliced import sliced_format
from autotune.levels.unmerged import tiled_format
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, needed_elements
from autotune.storage.statistics import BLOCK_SIZES, SHARING_ROWS, SLICE_HEIGHTS, Statistics

_SPELLING = re.compile(
    r"(dcsr|reordered)|(bsr)\(([1-8]),([1-8])\)|(sliced|diagonals)\((1|2|4|8|16|32)\)"
    r"|(columns)\([1-4]\)|(stripes)\([1-9]\d{0,4}\)|(tiles)\(([1-9]\d{0,4}),([1-9]\d{0,4})\)"
)
_SLICES = (*product(("sliced", "diagonals"), SLICE_HEIGHTS), ("sliced", 16), ("sliced", 1))


@frozen
class Restore(Knob):
    """Re-stores sparse inputs when they are bound, for each nest that can use the new format.

    The inputs are named before the format, as in `restore=A:B:dcsr`. With no name, it is the first.
    """

    storage: str

    name = "restore"
    example = "sliced(8)"
    unset = ""

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        inputs, (*tensors, format) = tree.problem.kernel.sparse_inputs, self.storage.split(":")
        self.require(inputs, "the kernel has no sparse input")
        self.require(set(tensors) <= set(inputs), f"the sparse inputs are {', '.join(inputs)}")
        self.require(
            _SPELLING.fullmatch(format) and max(self._parts[1], default=0) <= OFFSETS,
            "it takes dcsr; bsr(r,c) up to 8 by 8; sliced(h) or diagonals(h) with h a power of two "
            "up to 32; columns(h) up to 4; reordered; stripes(c) or tiles(r,c) up to 65536",
        )
        return reduce(self._with_restored, dict.fromkeys(tensors or inputs[:1]), tree)

    @classmethod
    def parse(cls, text: str) -> Restore | None:
        tensors, colon, format = text.rpartition(":")
        return cls(tensors + colon + format.lower()) if text else None

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        matrices = [tensor for tensor in tree.problem.kernel.sparse_inputs if tensor in context.statistics]
        matrices = [tensor for tensor in matrices if any(_matrix(nest, tensor) for nest in tree.nests)]
        if not (context.bound and matrices):
            return
        for kind, height in _SLICES:
            yield cls._in_slices(tree, matrices, kind, height, context.cpu)
        first = matrices[0]
        # A width that is read at run time would repeat the loops of all the sets for each of its bits.
        if all(_ends_in_a_fixed_width(nest) for nest in tree.nests if _can_slice(nest, first)):
            yield cls._in_slices(tree, [first], "columns", SHARING_ROWS, context.cpu)
        yield cls._for(tree, [t for t in matrices if _has_empty_rows(tree, t, context.statistics[t])], "dcsr")
        if any(_can_slice(nest, first) for nest in tree.nests):
            # A tile's rows of a vector fill a quarter of the second-level cache.
            yield cls._for(tree, [first], f"tiles({min(OFFSETS, context.cpu.caches[1] // 32)},{OFFSETS})")
            yield cls._for(tree, [first], "reordered")
            for width in _stripe_widths(tree, first, context):
                yield cls._for(tree, [first], f"stripes({width})")
        if all(_is_alone(nest, matrix) for nest in tree.nests if (matrix := _matrix(nest, first))):
            yield from (cls._for(tree, [first], f"bsr({side},{side})") for side in BLOCK_SIZES)

    @classmethod
    def _for(cls, tree: Tree, tensors: list[str], format: str) -> Option:
        named = [] if tensors == list(tree.problem.kernel.sparse_inputs[:1]) else tensors
        return (cls(":".join([*named, format])),) if tensors else ()

    @classmethod
    def _in_slices(cls, tree: Tree, tensors: Iterable[str], kind: str, height: int, cpu: Cpu) -> Option:
        """For those of the tensors that can be sliced, with the strips that run a slice's rows together."""
        nests = {t: own for t in tensors if (own := [n for n in tree.nests if _can_slice(n, t)])}
        sliced = (nest for own in nests.values() for nest in own if height > 1)
        strips = (strip for nest in sliced for strip in _strips(nest, height, vector_bits(tree, cpu), cpu))
        return (*cls._for(tree, list(nests), f"{kind}({height})"), *dict.fromkeys(strips))

    @property
    def _parts(self) -> tuple[str, list[int]]:
        name, *numbers = re.findall(r"[a-z]+|\d+", self.storage.rpartition(":")[2])
        return name, list(map(int, numbers))

    def _with_restored(self, tree: Tree, tensor: str) -> Tree:
        found = [
            None if tensor in tree.problem.kernel.views else _matrix(nest, tensor) for nest in tree.nests
        ]
        self.require(any(found), "it needs an unblocked matrix with two bare subscripts, and a dense output")
        nests = [self._restored(nest, matrix) if matrix else None for nest, matrix in zip(tree.nests, found)]
        self.require(
            any(nests),
            "all but dcsr and bsr need one sparse input, in a product, with its rows outermost",
        )
        return replace(tree, nests=tuple(new or old for old, new in zip(tree.nests, nests)))

    def _restored(self, nest: Nest, matrix: Element) -> Nest | None:
        assert matrix.storage.format
        name, numbers = self._parts
        format = replace(
            _format(name, numbers, matrix.storage.format.dimensions), part=matrix.storage.format.part
        )
        if format.part and not format.levels[0].group:
            return None
        if name not in ("dcsr", "bsr") and not _walks_only(nest, matrix):
            return None
        storage = replace(matrix.storage, format=format)
        nest = walking.map_reads(nest, lambda e: e.stored_in(storage) if e == matrix else e)
        if name == "stripes":
            return _in_stripes(nest, matrix, *numbers)
        return _in_blocks(nest, matrix, format) if format.blocked else nest


def _format(name: str, numbers: list[int], dimensions: tuple[int, ...]) -> Format:
    match name:
        case "dcsr":
            return formats.DCSR.permuted(dimensions)
        case "bsr":
            return blocked_format(*numbers).permuted(dimensions * 2)
        case "sliced":
            return sliced_format(dimensions, numbers[0])
        case "reordered":
            return sliced_format(dimensions, 1, name)
        case "stripes":
            return formats.striped(dimensions, *numbers)
        case "tiles":
            return tiled_format(dimensions, *numbers)
    return consecutive_format(dimensions, name, *numbers)


def _matrix(nest: Nest, tensor: str) -> Element | None:
    """The nest's first access to the tensor, if it is a plain matrix and the nest's result is dense."""
    element = next((e for e in walking.reads(nest) if e.tensor == tensor and not e.is_diagonal), None)
    update = walking.perfect(nest)[1]
    if element is None or walking.block_extents(nest) or update.target.storage.format or update.sweeps:
        return None
    # Nests that count stored positions must agree on them, and a new format would lose the old one's padding.
    is_counted = Stored(element) in walk(update.value)
    if is_counted and element.storage.format and element.storage.format.pads:
        return None
    plain = len(element.levels) == len(element.loops) == 2 and all(index.bare for index in element.levels)
    return element if plain else None


def _has_empty_rows(tree: Tree, tensor: str, statistics: Statistics) -> bool:
    """In any nest, whether that stores it by rows or by columns."""
    found = (_matrix(nest, tensor) for nest in tree.nests)
    outer = {matrix.storage.format.dimensions[0] for matrix in found if matrix and matrix.storage.format}
    return any(statistics.prefixes([dimension]) < statistics.shape[dimension] for dimension in outer)


def _is_alone(nest: Nest, matrix: Element) -> bool:
    return all(e == matrix for e in walking.reads(nest) if e.storage.format and not e.is_diagonal)


def _walks_only(nest: Nest, matrix: Element) -> bool:
    around, update = walking.perfect(nest)
    return (
        _is_alone(nest, matrix)
        and matrix in needed_elements(update.value)
        and matrix.levels[0] == around[0].loop.index
    )


def _can_slice(nest: Nest, tensor: str) -> bool:
    return (matrix := _matrix(nest, tensor)) is not None and _walks_only(nest, matrix)


def _ends_in_a_row(nest: Nest) -> bool:
    return walking.perfect(nest)[0][-1].loop.name in walking.listed_loops(nest)


def _ends_in_a_fixed_width(nest: Nest) -> bool:
    extent = walking.perfect(nest)[0][-1].loop.extent
    return not _ends_in_a_row(nest) and not extent.symbol and extent.sample > 1


def _strips(nest: Nest, height: int, bits: int, cpu: Cpu) -> Iterator[Knob]:
    """The rows of a slice share a vector. If a dense loop has the lanes, its tile keeps all their sums."""
    around, update = walking.perfect(nest)
    rows, last = around[0].loop, around[-1].loop
    yield (Tile if _ends_in_a_row(nest) else Jam)(rows.name, height)
    if _ends_in_a_fixed_width(nest) and update.target.free_loops == {rows.name, last.name}:
        vectors = max(1, cpu.vector_registers // 2 // height)
        yield Tile.in_equal_strips(last, vectors, bits // 8 // update.type.size)


def _stripe_widths(tree: Tree, tensor: str, context: PlanningContext) -> Iterator[int]:
    """At which the rows that a stripe picks fill half the second cache, or a quarter of the last.

    There may be no more stripes than a row has entries, since each takes room for every row.
    """
    nest, matrix = next((nest, matrix) for nest in tree.nests if (matrix := _matrix(nest, tensor)))
    if any(extent.symbol for extent in matrix.storage.shape):
        return
    (row, column), caches = matrix.levels, context.cpu.caches
    rows, columns = (matrix.storage.shape[matrix.subscripts.index(index)].sample for index in (row, column))
    picked = {e.storage for e in walking.elements(nest) if column in e.subscripts and not e.storage.format}
    row_bytes = max(1, sum(storage.dense_bytes for storage in picked) // max(1, columns))
    for room in (caches[1] // 2, caches[-1] // 4):
        width = min(OFFSETS, max(1, room // row_bytes))
        if 1 < math.ceil(columns / width) <= context.statistics[tensor].entries / max(1, rows):
            yield width


def _in_stripes(nest: Nest, matrix: Element, width: int) -> Nest:
    """The loop over the stripes goes outermost."""
    (column,) = matrix.levels[1].loops
    around, update = walking.perfect(walking.with_split(nest, column, width))
    stripes, _ = walking.loops(nest)[column].split(width)
    return walking.nested(sorted(around, key=lambda outer: outer.loop != stripes), update)


def _in_blocks(nest: Nest, matrix: Element, format: Format) -> Nest:
    """The loop over the rows within a block moves to where the format stores them."""
    for index, level in zip(matrix.levels, format.levels):
        nest = walking.with_split(nest, index.loops[0], level.block or 1)
    around, update = walking.perfect(nest)
    rows, columns = (
        next(o for o in around if o.loop.blocks and o.loop.whole and o.loop.whole.index == index)
        for index in matrix.levels
    )
    around.remove(rows)
    columns_come_first = format.levels[2].dimension == format.levels[1].dimension
    around.insert(around.index(columns) + columns_come_first, rows)
    return walking.nested(around, update)
