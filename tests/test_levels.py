"""What every kind of level must do, whichever format it is in."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy import sparse
from test_storage import MATRIX_FORMATS, entries_with_duplicates

from autotune.language.format_parser import parse_format
from autotune.levels.bitmap import blocked_format
from autotune.levels.consecutive import consecutive_format
from autotune.levels.layout import layout_of
from autotune.levels.main_diagonal import diagonal_format
from autotune.levels.sliced import sliced_format
from autotune.levels.tensor import KINDS
from autotune.levels.unmerged import tiled_format
from autotune.levels.wavefronts import WINDOW
from autotune.storage.checking import checked
from autotune.storage.pack import pack
from autotune.storage.unpack import to_entries

FORMATS = [
    *(parse_format(text, 2) for text in MATRIX_FORMATS),
    *(sliced_format(dimensions, height) for dimensions in ((0, 1), (1, 0)) for height in (1, 4)),
    sliced_format((0, 1), 1, "reordered"),
    tiled_format((0, 1), 4, 8),
    blocked_format(2, 3),
    *(consecutive_format((0, 1), "diagonals", height) for height in (2, 8)),
    *(consecutive_format((0, 1), "columns", height) for height in (1, 3, 4)),
]
PARTS = [
    *(replace(parse_format("csc", 2), part=part) for part in ("<", "<=", ">=", ">")),
    *(diagonal_format(rows) for rows in (0, 1)),
    *(
        replace(sliced_format((0, 1), height, kind), part=part)
        for kind, height, part in product(("wavefronts", "whole_wavefronts"), (1, 4), "<>")
    ),
]
COMPARISONS = {"<": np.less, "<=": np.less_equal, "==": np.equal, ">=": np.greater_equal, ">": np.greater}


def test_every_kind_is_tested():
    assert {kind for format in FORMATS + PARTS for kind in format.kinds} == set(KINDS)


@pytest.mark.parametrize(("size", "count"), [(7, 0), (7, 30), (300, 900)])
@pytest.mark.parametrize("format", PARTS, ids=str)
def test_a_part_has_the_entries_on_its_side_of_the_diagonal(format, size, count):
    matrix, indices = entries_with_duplicates((size, size), count), np.indices((size, size))
    rows, columns = indices[list(format.dimensions)]
    for source in (matrix, matrix.tocsr(), matrix.tocsc()):
        found = to_entries(pack(checked(source), format, float)).to_dense(float)
        np.testing.assert_array_equal(found, matrix.toarray() * COMPARISONS[format.part](columns, rows))


@pytest.mark.parametrize("format", [f for f in PARTS if "wavefronts" in f.kinds[0]], ids=str)
def test_a_row_in_wavefronts_needs_only_earlier_slices(format):
    size, height = WINDOW + 500, format.levels[0].group
    matrix = sparse.random_array((size, size), density=4 / size, format="csr", rng=0)
    slots = pack(checked(matrix), format, float).arrays["crd0"]
    slice_of = np.full(size, -1)
    slice_of[slots] = np.arange(len(slots)) // height
    assert np.array_equal(slice_of[slots], np.arange(len(slots)) // height) and slice_of.min() == 0
    rows, columns = (sparse.tril(matrix, -1) if format.part == "<" else sparse.triu(matrix, 1)).coords
    assert (slice_of[columns] < slice_of[rows]).all()


@pytest.mark.parametrize(("shape", "count"), [((7, 10), 0), ((7, 10), 40), ((1100, 9), 900)])
@pytest.mark.parametrize("format", [f for f in FORMATS if f.position_width != 8], ids=str)
def test_packed_arrays_have_the_stated_types_and_sizes_and_unpack_again(format, shape, count):
    matrix, layout = entries_with_duplicates(shape, count), layout_of(format, shape)
    wide_rows = pack(checked(matrix), parse_format("csr, crdWidth = 64", 2), float)
    for source in (checked(matrix), checked(matrix.tocsc()), wide_rows):
        packed = pack(source, format, float)
        arrays = packed.arrays
        np.testing.assert_array_equal(to_entries(packed).to_dense(float), matrix.toarray())
        assert {name: array.dtype for name, array in arrays.items()} == {
            **layout.index_types,
            "values": float,
        }
        stored = {
            depth: int(arrays[f"pos{depth}"][-1]) * (level.group or 1)
            for depth, level in enumerate(format.levels)
            if len(arrays.get(f"pos{depth}", ()))
        }
        sizes = layout.array_sizes(stored)
        if "skip1" in arrays:
            sizes["crd1"] -= int(arrays["skip1"][-1]) * format.levels[1].group
        if "first1" in arrays:
            sizes["values"] = int(arrays["first1"][-1])
        assert {name: len(array) for name, array in arrays.items()} == sizes


def test_packers_sort_by_keys_of_several_digits():
    random = np.random.default_rng(0)
    dense = random.random((1500, 700)) < random.random((1500, 1))
    matrix, lengths = sparse.csr_array(dense), dense.sum(axis=1)
    by_length = np.lexsort([-lengths, np.arange(1500) // 1024])
    middles = matrix.indices[(matrix.indptr[:-1] + matrix.indptr[1:]) // 2]
    for rows, expected in (("grouped", by_length), ("reordered", np.argsort(middles, kind="stable"))):
        order = pack(checked(matrix), sliced_format((0, 1), 1, rows), float).arrays["crd0"]
        np.testing.assert_array_equal(order, expected)

    scattered = sparse.random_array((4, 60_000), density=0.002, format="csr", random_state=random)
    tiles = pack(checked(scattered), tiled_format((0, 1), 4, 4096), float)
    np.testing.assert_array_equal(tiles.arrays["values"], scattered.tocsc().data)


def test_sliced_ellpack_worked_by_hand():
    matrix = np.array([[0, 1, 0], [2, 3, 4], [5, 0, 6]])
    arrays = pack(matrix, sliced_format((0, 1), 2), float).arrays
    assert {name: array.tolist() for name, array in arrays.items()} == {
        "crd0": [1, 2, 0],
        "pos1": [0, 3, 4],
        "end1": [3, 2, 4, 3],
        "crd1": [0, 0, 1, 2, 2, 0, 1, 0],
        "values": [2, 5, 3, 6, 4, 0, 1, 0],
    }
