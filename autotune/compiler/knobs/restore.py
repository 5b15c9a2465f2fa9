"""The knob `restore`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import Knob, Option, Options, Situation
from autotune.compiler.knobs.tile import Tile
from autotune.language import formats
from autotune.language.expression import Stored, walk
from autotune.language.formats import Format
from autotune.levels.aligned import OFFSETS, aligned_format
from autotune.levels.bitmap import blocked_format
from autotune.levels.sliced import sliced_format
from autotune.levels.unmerged import tiled_format
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree
from autotune.nests.values import Element, needed_elements
from autotune.storage.patterns import slots_in_slices
from autotune.storage.statistics import Statistics

_SPELLING = re.compile(
    r"(dcsr|reordered)|(bsr)\(([1-8]),([1-8])\)|(sliced|diagonals|columns)\((1|2|4|8|16|32)\)"
    r"|(tiles)\(([1-9]\d{0,4}),([1-9]\d{0,4})\)"
)
_BLOCKS = ((2, 2), (3, 3), (4, 4), (6, 6), (2, 1), (4, 1))
_FULL_BLOCKS = 0.4
_EMPTY_ROWS = 0.2
_LONG_ROW = 100
# The time of an aligned slot, and of a row's bookkeeping in sorted slices, over that of a listed slot.
_ALIGNED_SLOT, _SORTED_ROW = 0.55, 1.0
_CLEAR_GAIN, _WORTH_TRYING = 0.8, 1.05


@dataclass(frozen=True)
class Restore(Knob):
    """Re-stores sparse inputs when they are bound, for each nest that can use the new format.

    The inputs are named before the format, as in `restore=A:B:dcsr`. With no name, it is the first.
    """

    storage: str

    name = "restore"
    example = "sliced(8)"
    unset = ""
    often_gains = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        inputs, (*tensors, format) = tree.problem.kernel.sparse_inputs, self.storage.split(":")
        self.require(inputs, "the kernel has no sparse input")
        self.require(set(tensors) <= set(inputs), f"the sparse inputs are {', '.join(inputs)}")
        self.require(
            _SPELLING.fullmatch(format) and max(self._parts[1], default=0) <= OFFSETS,
            "it takes dcsr; bsr(r,c) up to 8 by 8; sliced(h), diagonals(h) or columns(h) with h a "
            "power of two up to 32; reordered; or tiles(r,c) up to 65536 by 65536",
        )
        return reduce(self._with_restored, dict.fromkeys(tensors or inputs[:1]), tree)

    @classmethod
    def parse(cls, text: str) -> Restore | None:
        tensors, colon, format = text.rpartition(":")
        return cls(tensors + colon + format.lower()) if text else None

    @classmethod
    def options(cls, tree: Tree, situation: Situation) -> Options:
        matrices = {t: known for t, known in situation.statistics.items() if len(known.shape) == 2}
        if not situation.bound:
            return
        short = [
            t
            for t, known in matrices.items()
            if all(_sums_short_rows(n, t, known) for n in _readers(tree, t))
        ]
        first = next(iter(matrices), "")
        aligned = sorted(_aligned_costs(situation, first)) if first else []
        scattered = first and _is_scattered(matrices[first], situation.cpu)
        if scattered and short == [first]:
            yield cls._in_tiles(tree, first, situation.cpu)
        for cost, kind, height in aligned if short == [first] else ():
            if cost < _CLEAR_GAIN and height == 8:
                yield cls._in_slices(tree, short, kind, height)
        yield cls._in_slices(tree, short, "sliced", 8)
        yield from (
            cls._in_slices(tree, [first], kind, h) for cost, kind, h in aligned if cost < _WORTH_TRYING
        )
        if scattered:
            yield cls._in_tiles(tree, first, situation.cpu)
        if situation.outgrows_cache(first):
            yield cls._for(tree, [first], "reordered")
        yield from (cls._in_slices(tree, matrices, "sliced", height) for height in (8, 4, 16, 1))
        yield cls._for(tree, [tensor for tensor, known in matrices.items() if _has_empty_rows(known)], "dcsr")
        for rows, columns in _BLOCKS:
            full = [t for t, known in matrices.items() if known.block_fill.get(str(rows), 0) > _FULL_BLOCKS]
            yield cls._for(tree, full[:1], f"bsr({rows},{columns})")

    @classmethod
    def is_priced(cls, option: Option) -> bool:
        """What the other formats gain depends on more of the matrix than its statistics tell."""
        return all(knob.storage.endswith("sliced(4)") for knob in option if isinstance(knob, Restore))

    @classmethod
    def _for(cls, tree: Tree, tensors: list[str], format: str) -> Option:
        named = [] if tensors == list(tree.problem.kernel.sparse_inputs[:1]) else tensors
        return (cls(":".join([*named, format])),) if tensors else ()

    @classmethod
    def _in_tiles(cls, tree: Tree, tensor: str, cpu: Cpu) -> Option:
        """A tile's rows of a vector fill a quarter of the second-level cache."""
        return cls._for(tree, [tensor], f"tiles({min(OFFSETS, cpu.caches[1] // 32)},{OFFSETS})")

    @classmethod
    def _in_slices(cls, tree: Tree, tensors: Iterable[str], kind: str, height: int) -> Option:
        """For those of the tensors that can be sliced, with the strips that run a slice's rows together."""
        nests = {t: own for t in tensors if (own := [n for n in tree.nests if _can_slice(n, t)])}
        strips = (_strip(nest, height) for own in nests.values() for nest in own if height > 1)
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
        format = _format(name, numbers, matrix.storage.format.dimensions)
        if name not in ("dcsr", "bsr") and not _walks_only(nest, matrix):
            return None
        storage = replace(matrix.storage, format=format)
        nest = walking.map_reads(nest, lambda e: e.stored_in(storage) if e == matrix else e)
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
        case "tiles":
            return tiled_format(dimensions, *numbers)
    return aligned_format(dimensions, name, *numbers)


def _matrix(nest: Nest, tensor: str) -> Element | None:
    """The nest's first access to the tensor, if it is a plain matrix and the nest's result is dense."""
    element = next((element for element in walking.reads(nest) if element.tensor == tensor), None)
    if element is None or walking.block_extents(nest) or walking.perfect(nest)[1].target.storage.format:
        return None
    # Nests that count stored positions must agree on them, and a new format would lose the old one's padding.
    is_counted = Stored(element) in walk(walking.perfect(nest)[1].value)
    if is_counted and element.storage.format and element.storage.format.pads:
        return None
    plain = len(element.levels) == len(element.loops) == 2 and all(index.bare for index in element.levels)
    return element if plain else None


def _walks_only(nest: Nest, matrix: Element) -> bool:
    around, update = walking.perfect(nest)
    alone = all(element == matrix for element in walking.reads(nest) if element.storage.format)
    return alone and matrix in needed_elements(update.value) and matrix.levels[0] == around[0].loop.index


def _readers(tree: Tree, tensor: str) -> list[Nest]:
    return [nest for nest in tree.nests if any(element.tensor == tensor for element in walking.reads(nest))]


def _can_slice(nest: Nest, tensor: str) -> bool:
    return (matrix := _matrix(nest, tensor)) is not None and _walks_only(nest, matrix)


def _ends_in_a_row(nest: Nest) -> bool:
    return walking.perfect(nest)[0][-1].loop.name in walking.listed_loops(nest)


def _strip(nest: Nest, height: int) -> Knob:
    """The rows of a slice share a vector, unless a dense loop inside has the lanes."""
    around = walking.perfect(nest)[0]
    across_lanes = _ends_in_a_row(nest) and not any(outer.tile for outer in around)
    return (Tile if across_lanes else Jam)(around[0].loop.name, height)


def _sums_short_rows(nest: Nest, tensor: str, matrix: Statistics) -> bool:
    around, update = walking.perfect(nest)
    sums = (
        _can_slice(nest, tensor) and _ends_in_a_row(nest) and around[-1].loop.name not in update.target.loops
    )
    return (
        sums and not any(o.tile for o in around) and matrix.entries < _LONG_ROW * around[0].loop.extent.sample
    )


def _aligned_costs(situation: Situation, tensor: str) -> Iterator[tuple[float, str, int]]:
    """Each aligned format with its height, after its estimated time over that of sorted slices."""
    matrix = situation.statistics[tensor]
    in_sorted_slices = 1 + _SORTED_ROW * matrix.shape[0] / max(1, matrix.entries)
    for kind, slope, height in (
        ("diagonals", 1, 8),
        ("diagonals", 1, 4),
        ("columns", 0, 8),
        ("columns", 0, 4),
    ):
        if slots := slots_in_slices(situation.operands.get(tensor), height, slope):
            yield (_ALIGNED_SLOT * slots.aligned + slots.listed) / in_sorted_slices, kind, height


def _is_scattered(matrix: Statistics, cpu: Cpu) -> bool:
    """Whether the entries jump about in a vector that is larger than the second-level cache."""
    return 8 * min(matrix.shape) > 2 * cpu.caches[1] and matrix.line_novelty[1] > 0.5


def _has_empty_rows(matrix: Statistics) -> bool:
    return any(matrix.prefixes([d]) < (1 - _EMPTY_ROWS) * extent for d, extent in enumerate(matrix.shape))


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
