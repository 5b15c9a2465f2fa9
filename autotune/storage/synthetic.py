"""Seeded matrices of any size, such as `mesh:N` with about N entries."""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse

from autotune import limits
from autotune.errors import DataError, suggestion
from autotune.memory import require_memory

_ENTRIES_PER_ROW = 16
_UNKNOWNS = 5
_BYTES_PER_ENTRY = 48


def mesh(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """The seven-point stencil of Poisson's equation on a cube, numbered in natural order."""
    # A cube has 7 s^3 - 6 s^2 entries.
    side = max(2, round((entries / 7) ** (1 / 3) + 2 / 7))
    offsets = np.array([-(side**2), -side, -1, 0, 1, side, side**2], np.int32)
    inside = np.ones((side, side, side, len(offsets)), bool)
    for axis in range(3):
        faces = np.moveaxis(inside, axis, 0)
        faces[0, ..., axis] = faces[-1, ..., -1 - axis] = False
    inside = inside.reshape(side**3, -1)
    columns = np.add.outer(np.arange(side**3, dtype=np.int32), offsets)[inside]
    values = np.broadcast_to(np.where(offsets, -1.0, 6.0), inside.shape)[inside]
    starts = np.append(0, np.cumsum(inside.sum(axis=1))).astype(np.int32)
    return sparse.csr_array((values, columns, starts), shape=(side**3, side**3))


def powerlaw(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """A directed Chung-Lu graph whose degrees follow a power law of exponent 2.5."""
    vertices = _side(entries)
    numbers = random.permutation(vertices).astype(np.int32)
    ends = [numbers[(vertices * random.random(entries) ** 3).astype(np.int32)] for _ in range(2)]
    return _pattern(ends, vertices)


def uniform(entries: int, random: np.random.Generator) -> sparse.csr_array:
    side = _side(entries)
    rows = np.repeat(np.arange(side, dtype=np.int32), random.multinomial(entries, np.full(side, 1 / side)))
    return _pattern([rows, random.integers(side, size=entries, dtype=np.int32)], side)


def elements(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """The mesh with five unknowns at each node, whose rows have the same columns."""
    nodes = mesh(max(1, entries // _UNKNOWNS**2), random)
    return sparse.csr_array(sparse.kron(nodes, np.ones((_UNKNOWNS, _UNKNOWNS)), format="csr"))


def crowded(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """A uniform graph with hundreds of edges at each vertex."""
    side = _side(entries, per_row=160)
    return _pattern([random.integers(side, size=entries, dtype=np.int32) for _ in range(2)], side)


def pruned(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """A layer's weights. Its side is the least power of two at which half or more are zero."""
    side = 2 ** math.ceil(math.log2(2 * entries) / 2)
    return sparse.csr_array(random.random((side, side), np.float32) < entries / side**2)


def words(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """A tall matrix of documents, with log-normal lengths, by words with Zipf's frequencies."""
    lengths = 1 + random.lognormal(3.4, 0.8, max(1, entries // 40)).astype(int)
    vocabulary = 8 * math.isqrt(entries)
    ranks = (vocabulary + 20) ** random.uniform(math.log(20, vocabulary + 20), 1, lengths.sum()) - 20
    columns = random.permutation(vocabulary).astype(np.int32)[np.clip(ranks.astype(int), 0, vocabulary - 1)]
    return _pattern(
        [np.repeat(np.arange(len(lengths), dtype=np.int32), lengths), columns], len(lengths), vocabulary
    )


def features(entries: int, random: np.random.Generator) -> sparse.csr_array:
    """A tall matrix with six features, chosen at random, in each row."""
    rows, width = np.arange(entries, dtype=np.int32) // 6, 6 * math.isqrt(entries)
    return _pattern([rows, random.integers(width, size=entries, dtype=np.int32)], int(rows[-1]) + 1, width)


GENERATORS: dict[str, Callable[[int, np.random.Generator], sparse.csr_array]] = {
    "mesh": mesh,
    "stencil": mesh,
    "powerlaw": powerlaw,
    "uniform": uniform,
    "elements": elements,
    "crowded": crowded,
    "pruned": pruned,
    "words": words,
    "features": features,
}


def parse(text: str) -> tuple[str, int]:
    """The kind and the number of entries in `mesh:1e7`."""
    kind, _, count = text.lower().partition(":")
    if kind not in GENERATORS:
        raise DataError(f'"{kind}" is no kind of generated matrix. {suggestion(kind, GENERATORS)}')
    try:
        entries = float(count)
    except ValueError:
        entries = math.nan
    if not (entries >= 1 and entries.is_integer()):
        raise DataError(f'The number of entries is a positive whole number, as in "{kind}:1e6".')
    limits.require_within(int(entries), limits.MAX_ENTRIES, "The number of entries")
    return kind, int(entries)


def generate(kind: str, entries: int) -> sparse.csr_array:
    require_memory(_BYTES_PER_ENTRY * entries, f"Generating {kind}:{entries}")
    random = np.random.default_rng(0)
    matrix = GENERATORS[kind](entries, random)
    matrix.sum_duplicates()
    if kind != "stencil":
        matrix.data = random.uniform(0.5, 1.5, matrix.nnz)
    return matrix


def _side(entries: int, per_row: int = _ENTRIES_PER_ROW) -> int:
    """Sparse enough that few entries collide, and a multiple of 4, so that blocked formats fit."""
    return 4 * max(math.ceil(entries / per_row / 4), math.isqrt(entries))


def _pattern(coordinates: list[np.ndarray], rows: int, columns: int = 0) -> sparse.csr_array:
    present = np.ones(len(coordinates[0]), bool)
    return sparse.coo_array((present, tuple(coordinates)), shape=(rows, columns or rows)).tocsr()
