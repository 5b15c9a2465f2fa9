"""Seeded sparse matrices and dense arrays, with the structure and the values that knobs look for."""

import numpy as np
from scipy import sparse

PATTERNS = ("scattered", "scattered", "bands", "bands", "blocks", "shared columns", "skewed", "few rows")
VALUES = {
    "any": lambda random, count: random.uniform(-2, 2, count),
    "constant": lambda random, count: np.full(count, random.choice([1, 3])),
    "bytes": lambda random, count: random.integers(-3, 5, count),
    "shorts": lambda random, count: random.integers(-200, 200, count),
    "quarters": lambda random, count: random.integers(-9, 9, count) / 4,
    "few": lambda random, count: random.choice(random.uniform(-2, 2, 5), count),
}


def pick(random, *choices):
    return choices[random.integers(len(choices))]


def draw_pattern(random, shape, symmetric=False):
    """The coordinates of the entries, sorted and with no repeats."""
    (height, width), kind = shape, pick(random, *PATTERNS)
    per_row, every = int(random.integers(1, 8)), np.arange(height)
    rows = random.integers(height, size=per_row * height)
    columns = random.integers(width, size=len(rows))
    if kind == "bands":
        offsets = [
            0,
            *random.integers(-3, 4, per_row // 2 + 1),
            *random.integers(-width, width, per_row // 3),
        ]
        rows, columns = np.tile(every, len(offsets)), np.add.outer(offsets, every).ravel()
    elif kind in ("blocks", "shared columns"):
        down, across = [pick(random, 2, 3, 4)] * 2 if kind == "blocks" else (8, 1)
        corners = slice(1 + len(rows) // (down * across))
        within = np.indices((down, across)).reshape(2, -1, 1)
        rows = (rows[corners] // down * down + within[0]).ravel()
        columns = (columns[corners] // across * across + within[1]).ravel()
    elif kind == "skewed":
        rows[:150], columns[-100:] = rows[0], columns[-1]
    elif kind == "few rows":
        rows, columns = rows[::3] // 3 * 3, columns[::3]
    kept = (rows < height) & (columns >= 0) & (columns < width)
    kept &= random.random(len(rows)) < pick(random, 1, 1, 0.9)
    if random.random() < 0.5:
        isolated = random.random(max(shape)) < 0.05
        kept[kept] &= ~isolated[rows[kept]] & ~isolated[columns[kept]]
    rows, columns = rows[kept], columns[kept]
    if symmetric:
        rows, columns = np.append(rows, columns), np.append(columns, rows)
    keys = np.sort(rows * width + columns)
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], width)


def draw_values(random, count, dtype, specials, kind="any"):
    """A few of them are `specials`."""
    values = VALUES[kind](random, count)
    if np.dtype(dtype).kind == "c" and kind == "any":
        values = values + 1j * VALUES[kind](random, count)
    values = values.astype(dtype)
    if specials and count:
        places = random.integers(count, size=pick(random, 1, 3, 1 + count // 20))
        values[places] = random.choice(specials, len(places))
    return values


def matrix_on(random, pattern, shape, dtype, specials, symmetric=False):
    rows, columns = pattern
    values = draw_values(random, len(rows), dtype, specials, pick(random, "any", *VALUES))
    if symmetric:
        values = np.where(rows > columns, values, values[np.lexsort((rows, columns))])
    return sparse.coo_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def arriving(matrix, manner, seed):
    """The matrix as a user might hold it. One seed gives one layout, whatever the values."""
    if manner in ("csr", "csc", "coo"):
        return matrix.asformat(manner, copy=True)
    random, (rows, columns), values = np.random.default_rng(seed), matrix.coords, matrix.data
    if manner == "duplicates":
        twice = np.flatnonzero(random.random(len(values)) < 0.2)
        # Adding -0.0 changes nothing.
        rest = -np.zeros(len(twice), values.dtype)
        rows, columns = np.append(rows, rows[twice]), np.append(columns, columns[twice])
        values = np.append(values, rest)
    order = random.permutation(len(values))
    if manner == "duplicates":
        return sparse.coo_array((values[order], (rows[order], columns[order])), shape=matrix.shape)
    order = order[np.argsort(rows[order], kind="stable")]
    starts = np.searchsorted(rows, np.arange(matrix.shape[0] + 1))
    return sparse.csr_array((values[order], columns[order].astype(np.int64), starts), shape=matrix.shape)
