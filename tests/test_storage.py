"""Level storage and operand statistics, against NumPy and SciPy."""

import dataclasses
import json

import numpy as np
import pytest
from scipy import sparse

from autotune.language.format_parser import parse_format
from autotune.native.arrays import ALIGNMENT, address
from autotune.storage.checking import checked
from autotune.storage.entries import sort_order
from autotune.storage.pack import pack
from autotune.storage.statistics import Statistics, statistics_of
from autotune.storage.unpack import to_entries, to_scipy

MATRIX_FORMATS = [
    *["csr", "csc", "dcsr", "dcsc", "coo", "bsr(2,3)", "bsr(4,4)", "nm(4,4)"],
    "(a, b) -> (b : dense, a : dense)",
    "(a, b) -> (a : batch, b : compressed)",
    "(a, b) -> (a : compressed, b : dense)",
    "(a, b) -> (a : dense, b : loose_compressed)",
    "(a, b) -> (a : dense, b : compressed(nonordered))",
    "(a, b) -> (a : dense, b : compressed(nonunique))",
    "(a, b) -> (b : compressed(nonunique), a : singleton(soa))",
    "(a, b) -> (a : loose_compressed(nonunique), b : singleton(nonunique))",
    "(a, b) -> (b floordiv 2 : compressed, a : compressed, b mod 2 : compressed)",
    "csr, posWidth = 8, crdWidth = 8",
    "dcsc, posWidth = 64, crdWidth = 16",
]
TENSOR_FORMATS = [
    "csf",
    "coo",
    "(a, b, c) -> (c : dense, a : compressed(nonunique), b : singleton)",
    "(a, b, c) -> (b : compressed(nonunique), a : singleton, c : dense)",
]


def entries_with_duplicates(shape, count, seed=0):
    random = np.random.default_rng(seed)
    coordinates = tuple(random.integers(extent, size=count) for extent in shape)
    return sparse.coo_array((random.integers(-3, 4, count).astype(float), coordinates), shape=shape)


def packed(operand, format):
    return pack(checked(operand), parse_format(format, operand.ndim), np.float64)


@pytest.mark.parametrize("count", [0, 1, 40])
@pytest.mark.parametrize("format", MATRIX_FORMATS)
def test_a_matrix_comes_back_from_every_format(format, count):
    matrix = entries_with_duplicates((7, 10), count)
    for source in (matrix, matrix.tocsr(), matrix.tocsc(), matrix.tobsr((1, 2)), matrix.toarray()):
        stored = packed(source, format)
        np.testing.assert_array_equal(to_entries(stored).to_dense(float), matrix.toarray())
        np.testing.assert_array_equal(to_scipy(stored).toarray(), matrix.toarray())
        assert all(address(array) % ALIGNMENT == 0 for array in stored.arrays.values() if array.size)


@pytest.mark.parametrize("target", TENSOR_FORMATS)
@pytest.mark.parametrize("source", TENSOR_FORMATS)
def test_a_tensor_converts_between_formats(source, target):
    tensor = entries_with_duplicates((4, 1, 6), 15)
    converted = pack(packed(tensor, source), parse_format(target, 3), np.float32)
    assert converted.arrays["values"].dtype == np.float32
    np.testing.assert_array_equal(to_scipy(converted).toarray(), tensor.toarray())


@pytest.mark.parametrize(
    ("format", "convert"),
    [("csr", sparse.csr_array), ("csc", sparse.csc_array), ("bsr(2,5)", lambda a: a.tobsr((2, 5)))],
)
def test_the_arrays_are_those_of_scipy(format, convert):
    matrix = entries_with_duplicates((8, 10), 20)
    ours, theirs = packed(matrix, format).arrays, convert(matrix).sorted_indices()
    np.testing.assert_array_equal(ours["pos1"], theirs.indptr)
    np.testing.assert_array_equal(ours["crd1"], theirs.indices)
    np.testing.assert_array_equal(ours["values"], theirs.data.ravel())


@pytest.mark.parametrize(
    ("format", "arrays"),
    [
        ("coo", {"pos0": [0, 3], "crd0": [0, 1, 0, 3, 2, 2], "values": [1, 2, 3]}),
        (
            "(a, b) -> (a : compressed(nonunique), b : singleton(soa))",
            {"pos0": [0, 3], "crd0": [0, 0, 2], "crd1": [1, 3, 2], "values": [1, 2, 3]},
        ),
        (
            "(a, b) -> (a : dense, b : loose_compressed)",
            {"pos1": [0, 2, 2, 2, 2, 3], "crd1": [1, 3, 2], "values": [1, 2, 3]},
        ),
        ("nm(2,4)", {"crd2": [1, 3, 0, 1, 0, 2], "values": [1, 2, 0, 0, 0, 3]}),
    ],
)
def test_layouts_worked_by_hand(format, arrays):
    matrix = np.array([[0, 1, 0, 2], [0, 0, 0, 0], [0, 0, 3, 0]])
    assert {name: array.tolist() for name, array in packed(matrix, format).arrays.items()} == arrays


def test_extents_whose_product_overflows():
    coordinates = ([2**40 - 1, 5, 5], [0, 2**39, 1])
    stored = packed(sparse.coo_array(([1.0, 2, 3], coordinates), shape=(2**40, 2**40)), "dcsr")
    assert stored.arrays["crd0"].tolist() == [5, 2**40 - 1]
    assert stored.arrays["crd1"].tolist() == [1, 2**39, 0]


def scattered(shape, count, power=1):
    """With a `power` above 1, entries crowd into the first rows."""
    random = np.random.default_rng(1)
    rows = (random.random(count) ** power * shape[0]).astype(int)
    others = (random.integers(extent, size=count) for extent in shape[1:])
    tensor = sparse.coo_array((np.ones(count), (rows, *others)), shape=shape)
    tensor.sum_duplicates()
    return tensor


def banded(rows):
    return sparse.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(rows, rows)).tocoo()


@pytest.mark.parametrize(
    ("operand", "tolerance"),
    [
        (scattered((90, 300), 500), 1e-3),
        (scattered((90, 300), 500).tocsc(), 1e-3),
        (scattered((9, 30, 20), 500), 1e-3),
        (scattered((3000, 20_000), 100_000).tocsr(), 0.2),
        (scattered((3000, 20_000), 100_000, power=2).tocsc(), 0.3),
        (scattered((50, 200, 400), 50_000), 0.2),
        (banded(20_000).tocsr(), 0.2),
    ],
)
def test_distinct_coordinates_and_skew_are_near_the_exact_ones(operand, tolerance):
    found, coordinates = statistics_of(operand), np.array(operand.tocoo().coords)
    assert (found.shape, found.entries) == (operand.shape, operand.nnz)
    for dimensions in [[0], [1], [0, 1], [operand.ndim - 1, 0]]:
        exact = np.unique(coordinates[dimensions], axis=1).shape[1]
        assert found.prefixes(dimensions) == pytest.approx(exact, rel=tolerance)
    counts = [np.bincount(column, minlength=extent) for column, extent in zip(coordinates, operand.shape)]
    assert found.skew == pytest.approx([np.mean(n**2) / np.mean(n) ** 2 for n in counts], rel=tolerance)


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_a_skewed_graph_is_not_taken_to_have_empty_rows(layout):
    edges = scattered((30_000, 30_000), 100_000, power=3)
    found = statistics_of((edges + edges.T + sparse.eye_array(30_000)).asformat(layout))
    assert (found.prefixes([0]), found.prefixes([1])) == (30_000, 30_000)


@pytest.mark.parametrize("entries", [1000, 100_000])
@pytest.mark.parametrize("part", [sparse.csr_array, sparse.tril])
def test_the_symmetry_of_lengths_is_near_the_exact_one(part, entries):
    edges = scattered((entries // 10, entries // 10), entries, power=2)
    matrix = part(edges + edges.T).tocsr()
    rows, columns = (matrix != 0).sum(axis=1), (matrix != 0).sum(axis=0)
    exact = rows @ columns / np.linalg.norm(rows) / np.linalg.norm(columns)
    assert statistics_of(matrix).symmetry_of_lengths == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr"])
def test_block_fill_is_near_the_exact_one(layout):
    matrix = sparse.kron(scattered((500, 500), 3000), np.ones((4, 4)), format="csr")
    found = statistics_of(matrix.tobsr((4, 4)) if layout == "bsr" else matrix.asformat(layout))
    for size, fill in found.block_fill.items():
        blocks = np.unique(np.array(matrix.tocoo().coords) // int(size), axis=1).shape[1]
        assert fill == pytest.approx(matrix.nnz / (blocks * int(size) ** 2), rel=0.1)


def test_a_band_is_regular_and_reuses_its_columns():
    band, random = statistics_of(banded(20_000).tocsr()), statistics_of(scattered((3000, 10**6), 30_000))
    assert band.irregularity < 0.05
    assert band.novelty == pytest.approx((0.2, 0.2), abs=0.05)
    assert band.line_novelty == pytest.approx((0.025, 0.025), abs=0.02)
    assert random.irregularity > 0.8
    assert random.novelty == pytest.approx((1, 1), abs=0.01)


def test_the_order_of_a_list_of_entries_does_not_matter():
    band = banded(3000)
    by_rows = statistics_of(band.tocsr())
    shuffled = np.random.default_rng(0).permutation(band.nnz)
    for order in (np.arange(band.nnz), shuffled):
        found = statistics_of(sparse.coo_array((band.data[order], (band.row[order], band.col[order]))))
        assert found.novelty == pytest.approx(by_rows.novelty, abs=0.02)
        assert found.block_fill == pytest.approx(by_rows.block_fill, abs=0.02)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(("columns", "density"), [(40, 0.2), (700, 0.3), (2000, 0.5)])
def test_shared_columns_are_counted_however_long_the_rows(layout, columns, density):
    stored = np.random.default_rng(0).random((600, columns)) < density
    exact = stored.reshape(-1, 4, columns).any(axis=1).sum() / stored.sum()
    matrix = sparse.csr_array(stored).T if layout == "csc" else sparse.csr_array(stored).asformat(layout)
    assert statistics_of(matrix).shared_columns[0] == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(
    "operand",
    [
        sparse.csr_array((3, 4)),
        sparse.csr_array((0, 4)),
        sparse.csr_array([[0, 2.0]]),
        sparse.coo_array([0, 2.0, 3]),
        sparse.csr_array(np.array([0, 2.0, 3])),
        sparse.lil_array(np.eye(3)),
        np.eye(3),
    ],
)
def test_small_operands_have_statistics_that_survive_json(operand):
    found = statistics_of(operand)
    assert found.entries == np.count_nonzero(operand.toarray() if sparse.issparse(operand) else operand)
    assert 0 <= found.prefixes([0]) <= found.entries
    assert Statistics.from_dict(json.loads(json.dumps(dataclasses.asdict(found), allow_nan=False))) == found


@pytest.mark.parametrize("sizes", [(5, 7), (2**40, 2**40), (3, 2**62, 3), (2**30, 2**20, 2**30, 2)])
@pytest.mark.parametrize("presorted", [False, True])
def test_entries_sort_stably_whatever_their_extents(sizes, presorted):
    random = np.random.default_rng(0)
    columns = [random.choice([0, size // 2, size - 1], 500) for size in sizes]
    if presorted:
        columns[-1].sort()
    assert np.array_equal(sort_order(columns, sizes), np.lexsort(columns[::-1]))
    assert sort_order([column[np.lexsort(columns[::-1])] for column in columns], sizes) is None
