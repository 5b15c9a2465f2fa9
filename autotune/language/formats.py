"""Storage formats: a list of levels, as in MLIR's sparse tensor encoding."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.frozen import cached_property, frozen, replace

DENSE_KINDS = ("dense", "batch")
KINDS = (*DENSE_KINDS, "compressed", "loose_compressed", "singleton", "structured")
WIDTHS = (8, 16, 32, 64)
PARTS = {"": (0, 3), "<": (0, 1), "<=": (0, 2), "==": (1, 2), ">=": (1, 3), ">": (2, 3)}
"""The parts of a matrix, by how a column compares with its row. Each lies between two of a row's four marks:
its start, its diagonal's start and end, and its end."""


def includes(part: str, other: str) -> bool:
    return PARTS[part][0] <= PARTS[other][0] and PARTS[other][1] <= PARTS[part][1]


@frozen
class LevelFormat:
    """One level holds a dimension whole or, with `block`, its `floordiv` or (`within_block`) its `mod`."""

    dimension: int
    kind: str
    block: int | None = None
    within_block: bool = False
    unique: bool = True
    ordered: bool = True
    soa: bool = False
    group: int = 0
    """The n of `structured[n, m]`: how many entries each parent has."""

    @property
    def dense(self) -> bool:
        """Whether no coordinates are listed. Only knobs make the last two kinds."""
        return self.kind in (*DENSE_KINDS, "bitmap", "main_diagonal")

    def size(self, shape: Sequence[int]) -> int:
        extent = shape[self.dimension]
        if self.block is None:
            return extent
        return self.block if self.within_block else -(-extent // self.block)

    def __str__(self) -> str:
        coordinate = f"d{self.dimension}"
        if self.block:
            coordinate += f" {'mod' if self.within_block else 'floordiv'} {self.block}"
        kind = f"structured[{self.group}, {self.block}]" if self.kind == "structured" else self.kind
        stated = {"nonunique": not self.unique, "nonordered": not self.ordered, "soa": self.soa}
        properties = ", ".join(name for name, holds in stated.items() if holds)
        return f"{coordinate} : {kind}" + (f"({properties})" if properties else "")


@frozen
class Format:
    """A width of 0 leaves the choice to autotune: 32 bits where they suffice."""

    levels: tuple[LevelFormat, ...]
    position_width: int = 0
    coordinate_width: int = 0
    values: str = ""
    """A smaller form that a knob stores the values in."""
    triangle: bool = False
    """Whether a knob stores only the lower triangle of a symmetric matrix, with its diagonal halved."""
    indexing: bool = False
    """Whether it holds an index array, as a pattern whose last dimension is the array's value."""
    part: str = ""
    """A matrix keeps only the entries whose coordinate in level 1 compares so with that in level 0."""
    marks_diagonal: bool = False
    """Whether a compressed matrix also says where each row's diagonal starts and ends."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Every direct call looks formats up. A string's hash would not survive pickling."""
        return hash((self.dimensions, tuple(map(len, self.kinds)), self.coordinate_width))

    @cached_property
    def rank(self) -> int:
        return len({level.dimension for level in self.levels})

    @cached_property
    def dimensions(self) -> tuple[int, ...]:
        return tuple(level.dimension for level in self.levels)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        return tuple(level.kind for level in self.levels)

    @cached_property
    def blocked(self) -> bool:
        return any(level.block for level in self.levels)

    @cached_property
    def sparse(self) -> bool:
        return not all(level.dense for level in self.levels)

    @cached_property
    def is_csr_or_csc(self) -> bool:
        return self.kinds == ("dense", "compressed") and not (self.blocked or self.restored)

    @cached_property
    def permutable(self) -> bool:
        return not self.blocked and "batch" not in self.kinds

    @cached_property
    def restored(self) -> bool:
        """Whether only the compiler makes it. Such a format is packed from CSR."""
        return bool(self.part) or self.marks_diagonal or any(kind not in KINDS for kind in self.kinds)

    @property
    def pads(self) -> bool:
        """Whether it stores zeros where the data has no entry."""
        return self.blocked or self.levels[-1].dense

    @property
    def buildable(self) -> bool:
        """Whether a result can have it."""
        lone_singleton = any(self.kinds[self.region(d).start] == "singleton" for d in range(len(self.levels)))
        return not self.blocked and not lone_singleton and all(level.ordered for level in self.levels)

    def permuted(self, dimensions: Sequence[int]) -> Format:
        """The same kinds of level, holding other dimensions: CSR becomes CSC."""
        levels = tuple(replace(level, dimension=d) for level, d in zip(self.levels, dimensions))
        return replace(self, levels=levels)

    def region(self, depth: int) -> range:
        """The levels that share their positions with this one: a COO region, or the level alone."""
        start, end = depth, depth + 1
        while self.kinds[start] == "singleton" and start and not self.levels[start - 1].unique:
            start -= 1
        while end < len(self.levels) and self.kinds[end] == "singleton" and not self.levels[end - 1].unique:
            end += 1
        return range(start, end)

    def repeats(self, depth: int) -> bool:
        """Whether one coordinate may fill a run of positions in this level, once packed."""
        last = depth == len(self.levels) - 1
        return not self.levels[depth].unique and (last or self.kinds[depth + 1] == "singleton")

    def interleaved(self, depth: int) -> range:
        """The levels whose coordinates share one array with this one's."""
        region = self.region(depth)
        return range(depth, depth + 1) if any(self.levels[d].soa for d in region) else region

    @property
    def level_map(self) -> str:
        dimensions = ", ".join(f"d{d}" for d in range(self.rank))
        return f"({dimensions}) -> ({', '.join(map(str, self.levels))})"

    def __str__(self) -> str:
        widths = {"posWidth": self.position_width, "crdWidth": self.coordinate_width}
        settings = {**widths, "values": self.values, "triangle": self.triangle, "indexing": self.indexing}
        settings |= {"part": self.part, "marksDiagonal": self.marks_diagonal}
        return self.level_map + "".join(f", {name} = {value}" for name, value in settings.items() if value)


def of_kinds(*kinds: str) -> Format:
    return Format(tuple(LevelFormat(dimension, kind) for dimension, kind in enumerate(kinds)))


def index_format(dimensions: Sequence[int], width: int = 0) -> Format:
    """With its value last, an index array is read as it is. Otherwise it is grouped by its value."""
    rank, place = len(dimensions) - 1, dimensions.index(len(dimensions) - 1)
    if place == rank:
        return replace(of_kinds(*["dense"] * rank, "singleton"), coordinate_width=width, indexing=True)
    dense = max(1, place)
    kinds = of_kinds(*["dense"] * dense, *["compressed"] * (rank + 1 - dense))
    return replace(kinds.permuted(dimensions), indexing=True)


def coo(rank: int, soa: bool = False) -> Format:
    singletons = (LevelFormat(d, "singleton", unique=d == rank - 1, soa=soa) for d in range(1, rank))
    return Format((LevelFormat(0, "compressed", unique=rank == 1), *singletons))


def striped(dimensions: Sequence[int], width: int | None) -> Format:
    """Stripes of so many columns, each in CSR."""
    rows, columns = dimensions
    within = LevelFormat(columns, "compressed", width, within_block=True)
    return Format((LevelFormat(columns, "dense", width), LevelFormat(rows, "dense"), within))


def bsr(rows: int, columns: int) -> Format:
    blocks = LevelFormat(0, "dense", rows), LevelFormat(1, "compressed", columns)
    return Format((*blocks, LevelFormat(0, "dense", rows, True), LevelFormat(1, "dense", columns, True)))


def n_out_of_m(n: int, m: int) -> Format:
    return Format(
        (LevelFormat(0, "dense"), LevelFormat(1, "dense", m), LevelFormat(1, "structured", m, True, group=n))
    )


CSR = of_kinds("dense", "compressed")
CSC = CSR.permuted((1, 0))
DCSR = of_kinds("compressed", "compressed")
