"""Native routines: the facility, and those that check and re-store, against NumPy and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import sparse
from test_levels import FORMATS
from test_storage import entries_with_duplicates

from autotune import DataError
from autotune.language.format_parser import parse_format
from autotune.language.types import TYPES
from autotune.levels.sliced import sliced_format
from autotune.loops import arithmetic as a
from autotune.loops.ir import Load
from autotune.native import indexing, loading
from autotune.native.routine import Routine
from autotune.storage import pack as packing
from autotune.storage.checking import checked
from autotune.storage.pack import pack
from autotune.storage.unpack import to_entries


def scale(code, source, target, count, *, factor):
    with code.loop("p", 0, count) as p:
        code.store(target, p, a.multiply(Load(source, p), factor))
    return a.add(count, 1)


def test_a_routine_is_compiled_once_for_its_types_and_constants(monkeypatch):
    for dtype, factor in (("f8", 2), ("f8", 3), ("i4", 3)):
        source, target = np.arange(50, dtype=dtype), np.zeros(50, dtype)
        assert Routine(scale)(source, target, 49, factor=factor) == 50
        assert target.tolist() == [*(source[:49] * factor), 0]
    monkeypatch.setattr(loading, "_compiled", lambda *_: pytest.fail("It was compiled again."))
    assert Routine(scale)(source, target, 50, factor=3) == 51
    assert target[-1] == 147


@pytest.fixture(params=["NumPy", "native"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(indexing, "_WORK_OF_LOADING", 0 if request.param == "native" else np.inf)


@pytest.mark.parametrize("type", ["f64", "c128", "bool", "bf16", "u8"])
def test_gather(either_way, type):
    values, out = np.arange(40).astype(TYPES[type].numpy), np.ones(90, TYPES[type].numpy)
    sources = np.random.default_rng(0).integers(4, size=90, dtype=np.uint32) * 13
    indexing.gather(out, values, sources)
    assert out.tolist() == [values[source - 1].item() if source else 0 for source in sources]


@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_the_check_accepts_just_what_is_sorted_and_in_range(either_way, index):
    random = np.random.default_rng(0)
    for _ in range(250):
        shape, density = (random.choice([1, 9, 600], p=[0.1, 0.7, 0.2]), 40), random.choice([0.02, 0.2])
        matrix = sparse.random_array(shape, density=density, format="csr", rng=random)
        pos, crd = matrix.indptr.astype(index), matrix.indices.astype(index)
        array = (pos, crd)[random.integers(2) if len(crd) else 0]
        place = random.integers(len(array))
        array[place] = random.choice([array[place], array[place - 1], -1, 0, 39, 40, np.iinfo(index).max])
        sound = pos[0] == 0 and (pos[1:] >= pos[:-1]).all() and pos[-1] <= len(crd)
        rows = [crd[begin:end].tolist() for begin, end in pairwise(pos)]
        sound = sound and all(row == sorted(set(row) & set(range(40))) for row in rows)
        assert indexing.is_canonical(pos, crd, 40) == sound


def test_what_the_check_rejects_is_sorted_or_explained(either_way):
    matrix = sparse.csr_array([[1.0, 2, 0], [0, 0, 3]])
    assert checked(matrix).arrays["crd1"].tolist() == [0, 1, 2]
    matrix.indices[:2] = 1, 0
    assert to_entries(checked(matrix)).to_dense(float).tolist() == [[2, 1, 0], [0, 0, 3]]
    matrix.indices[2] = 3
    with pytest.raises(DataError, match="Entry 2 has the index 3"):
        checked(matrix)


def both_ways(monkeypatch, source, format, dtype):
    for threshold in (2**62, 0):
        monkeypatch.setattr(packing, "_ENTRIES_WORTH_A_SHORTCUT", threshold)
        yield pack(checked(source), format, dtype)


@pytest.mark.parametrize("format", [f for f in FORMATS if f.position_width != 8], ids=str)
def test_shortcuts_give_the_arrays_of_the_general_path(monkeypatch, format):
    for shape, count in (((7, 10), 0), ((1101, 9), 900), ((5, 400), 3000)):
        matrix = entries_with_duplicates(shape, count)
        for source in (matrix, matrix.tocsr(), matrix.tocsc()):
            general, quick = both_ways(monkeypatch, source, format, np.float64)
            np.testing.assert_array_equal(to_entries(quick).to_dense(float), matrix.toarray())
            for name, array in general.arrays.items():
                np.testing.assert_array_equal(quick.arrays[name], array, strict=True)
                assert not np.shares_memory(quick.arrays[name], source.data)


@pytest.mark.parametrize("type", ["c128", "bool", "bf16", "u8"])
@pytest.mark.parametrize(
    "format", [sliced_format((0, 1), 4), parse_format("bsr(2,3), crdWidth = 16", 2)], ids=str
)
def test_shortcuts_move_values_of_any_type(monkeypatch, format, type):
    matrix = abs(entries_with_duplicates((9, 10), 40))
    _, quick = both_ways(monkeypatch, matrix, format, dtype := TYPES[type].numpy)
    assert to_entries(quick).to_dense(dtype).tolist() == matrix.toarray().astype(dtype).tolist()
