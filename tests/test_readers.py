import bz2
import csv
import gzip
import io
import json
import random
import re
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from autotune import DataError, Error, LimitError, ToolError, limits, load_tensor
from autotune.storage.readers.files import read_file
from autotune.storage.readers.plain import count_plain_lines

CASES = Path(__file__).parent / "cases" / "files"
FORMATS = Path(__file__).parent.parent.parent / "shared" / "formats"
needs_formats = pytest.mark.skipif(not FORMATS.is_dir(), reason="../shared/formats is absent")

MATRIX = np.array([[1.5, 0, 0], [0, 0, -250]])
GENERAL = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = GENERAL + "2 3 2\n1 1 1.5\n2 3 -250\n"
BOEING = "Title\n 3 1 1 1\n{} 2 2 2 0\n(3I1) (2I1) ({})\n123\n22\n{}\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(name, contents):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return read_file(tmp_path / name)

    return write_and_read


def saved(save, *arguments, **options):
    stream = io.BytesIO()
    save(stream, *arguments, **options)
    return stream.getvalue()


def archive(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents.encode()))
    return stream.getvalue()


def csr_file(**changes):
    arrays = {"format": "csr", "shape": [2, 3], "indptr": [0, 1, 2], "indices": [0, 2], "data": [1.5, -250]}
    return saved(np.savez, **arrays | changes)


@pytest.mark.parametrize(
    "case",
    [json.loads(line) for line in (CASES / "expected.jsonl").read_text().splitlines()],
    ids=lambda c: c["file"],
)
def test_awkward_files(case):
    if case["matrix"] is None or case["file"] in ("decimal-comma.mtx", "pydata-fill.npz"):
        assert case["may_refuse"]
        with pytest.raises(Error, match=case["file"]):
            load_tensor(CASES / case["file"])
    else:
        expected = np.array(case["matrix"]) + 1j * np.array(case.get("imaginary", 0))
        assert load_tensor(CASES / case["file"]).toarray().tolist() == expected.tolist()


@needs_formats
def test_real_files_have_their_listed_shape_and_entries():
    for row in csv.DictReader((FORMATS / "index.csv").read_text().splitlines()):
        tensor = load_tensor(FORMATS / row["file"])
        found = ("x".join(map(str, tensor.shape)), str(tensor.nnz), tensor.dtype)
        dtype = np.complex128 if "complex" in row["note"] else np.float64
        assert found == (row["shape"], row["entries"], dtype), row["file"]


@needs_formats
@pytest.mark.parametrize(
    ("name", "twin"),
    [
        ("494_bus.mat", "494_bus.mtx"),
        ("young1c.mtx", "young1c.mtx"),
        ("hermitian_c.mtx", "hermitian_c.mtx"),
        ("west0479.rb", "../suitesparse/HB/west0479.mtx.gz"),
        ("west0479.rua", "../suitesparse/HB/west0479.mtx.gz"),
        ("1138_bus.tar.gz", "../suitesparse/HB/1138_bus.mtx.gz"),
    ],
)
def test_real_files_have_the_values_that_scipy_finds_in_their_twins(name, twin):
    expected = scipy.io.mmread(FORMATS / twin).toarray()
    np.testing.assert_allclose(load_tensor(FORMATS / name).toarray(), expected, rtol=1e-12)


SAME_MATRIX = {
    "gzip.mtx.gz": gzip.compress(CLEAN.encode()),
    "bzip.mtx.bz2": bz2.compress(CLEAN.encode()),
    "unpacked-by-a-browser.mtx.gz": CLEAN,
    "still-packed.mtx": gzip.compress(CLEAN.encode()),
    "CAPITALS.MTX": CLEAN.upper(),
    "carriage-returns.mtx": CLEAN.replace("\n", "\r"),
    "ends-in-a-return.mtx": CLEAN[:-1] + "\r",
    "tabs.mtx": CLEAN.replace(" ", "\t"),
    "padded.mtx": "\n" + CLEAN.replace("\n", " \n\n  "),
    "comments.mtx": CLEAN.replace("1.5\n", "1.5 % first\n% then\n"),
    "latin-1.mtx": CLEAN.replace("general\n", "general\n% 20 °C\n").encode("latin-1"),
    "savetxt.mtx": CLEAN.replace("1 1 1.5", "1.0 1.0 +.15E1"),
    "main.tar.gz": archive({"a/a_b.mtx": "other", "a/a.mtx": CLEAN, "a/._a.mtx": "resource fork"}),
    "only.tgz": archive({"notes.txt": "", "x.mtx": CLEAN}),
    "bare.tns": "# note\r\n1 1 1.5\r\n\r\n2 3 -2.5d2",
    "from-zero.tns": "0 0 1.5\n1 2 -250\n",
    "mlir.tns": "2 2\n2 3\n1 1 1.5\n2 3 -250\n",
    "parti.tns": "2\n2 3\n1 1 1.5\n2 3 -250\n",
    "comet.tns": "2 3 2\n1 1 1.5\n2 3 -250.0\n",
    **{
        f"{f}.npz": saved(sparse.save_npz, sparse.coo_array(MATRIX).asformat(f))
        for f in ("csr", "csc", "coo", "dia")
    },
    "bsr.npz": saved(sparse.save_npz, sparse.bsr_array(MATRIX, blocksize=(1, 1))),
    "duplicates.npz": csr_file(indptr=[0, 1, 3], indices=[0, 2, 2], data=[1.5, -200, -50]),
}


@pytest.mark.parametrize("name", SAME_MATRIX)
def test_other_spellings_give_the_same_matrix(read, name):
    matrix = read(name, SAME_MATRIX[name])
    assert (matrix.format, matrix.nnz, matrix.toarray().tolist()) == ("csr", 2, MATRIX.tolist())


REFUSALS = [
    ("a.mtx", CLEAN.replace("-250\n", "-2.5e"), 'Line 4.*"-2.5e" is not a number'),
    ("a.mtx", CLEAN.replace("1.5", "1.5\0"), "Line 3.*not a number"),
    ("a.mtx", CLEAN.replace("1.5", "1.5.3"), "Line 3.*not a number"),
    ("a.mtx", CLEAN.replace("1.5", "1-5"), "Line 3.*not a number"),
    ("a.mtx", CLEAN.replace("1.5", "1,5"), "Line 3.*comma"),
    ("a.mtx", CLEAN.replace("1.5", "1 500"), "Line 3.*3 numbers, not 4"),
    ("a.mtx", CLEAN.replace("1 1 1.5", " 1 1.5"), "Line 3.*3 numbers, not 2"),
    ("a.mtx", CLEAN.replace("1 1 1.5", "1 -1 1.5"), "Line 3.*whole number"),
    ("a.mtx", CLEAN.replace("2 3 -", "% note\n\n2 4 -"), "Line 6.*outside the 2 x 3"),
    ("a.mtx", CLEAN.replace("2 3 -", "2 99999999999999999999999 -"), "Line 4.*outside"),
    ("a.mtx", CLEAN.replace("real", "integer"), 'Line 3.*declared "integer"'),
    ("a.mtx", CLEAN.replace("real", "pattern"), "Line 3.*2 numbers, not 3"),
    ("a.mtx", CLEAN.replace("real", "complex"), "Line 3.*4 numbers, not 3"),
    ("a.mtx", CLEAN.replace("general", "symetric"), 'Did you mean "symmetric"'),
    ("a.mtx", CLEAN.replace("general", "symmetric"), "is square"),
    ("a.mtx", GENERAL.replace("general", "skew-symmetric") + "2 2 1\n1 1 3\n", "diagonal"),
    ("a.mtx", CLEAN + "1 2 3\n", "promises 2 entries, but the file has 3"),
    ("a.mtx", CLEAN.replace("2 3 2", "2 3 2000000000"), "cut short"),
    ("a.mtx", CLEAN.encode("utf-16"), "UTF-16"),
    ("a.mtx", GENERAL, "ends before"),
    ("a.mtx", "", "empty"),
    ("a.mtx", "<html>", "banner"),
    ("a.mtx.gz", gzip.compress(CLEAN.encode())[:-9], "damaged"),
    ("a.tar.gz", archive({"x.mtx": CLEAN, "y.mtx": CLEAN}), "x.mtx, y.mtx"),
    ("a.tns", "2 3 2\n1 1 1\n2 3 4\n", "entry or a header"),
    ("a.tns", "2 3 5\n1 1 1.5\n2 3 4.5\n", "entry or a header"),
    ("a.tns", "2 3\n2 3\n1 1 1.5\n", "promises 3"),
    ("a.tns", "2 1\n2 3\n3 1 1.5\n", "outside 1 to 2"),
    ("a.tns", "1 1 1 1.5\n1 1 2.5\n", "Line 2.*4 numbers, not 3"),
    ("a.smtx", "2, 3, 2\n0 2 1\n0 1\n", "positions"),
    ("a.smtx", "2, 3, 2\n0 1 2\n0 3\n", "outside 0 to 2"),
    ("a.rb", BOEING.format("cua", "2E4.1", " 1.0 2.0"), "promises 4"),
    ("a.rb", BOEING.format("rue", "2E4.1", "1 2"), "finite elements"),
    ("a.rb", BOEING.format("rua", "2E4.1", " 1.0"), "promises 2"),
    ("a.npz", csr_file(indices=[0, 3]), "indices"),
    ("a.npz", csr_file(indices=[0, 1.5]), "integers"),
    ("a.npz", csr_file(indptr=[0, 9, 0]), "positions"),
    ("a.npz", saved(np.savez, a=MATRIX, b=MATRIX), "2 arrays"),
    ("a.npy", saved(np.save, np.array([{}])), "pickle"),
    ("a.npy", saved(np.save, np.array(["a"])), "take numbers"),
]


@pytest.mark.parametrize(("name", "contents", "cause"), REFUSALS, ids=[case[2] for case in REFUSALS])
def test_refusals_name_the_file_and_the_cause(read, name, contents, cause):
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        read(name, contents)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("kind", [float, int])
@pytest.mark.parametrize("layout", [sparse.coo_array, np.asarray])
def test_every_symmetry_is_expanded(read, symmetry, kind, layout):
    lower = np.tril(np.arange(16).reshape(4, 4) * 1.5, -1).astype(kind)
    full = {"general": lower, "symmetric": lower + lower.T + np.eye(4, dtype=kind)}.get(
        symmetry, lower - lower.T
    )
    matrix = read("a.mtx", saved(scipy.io.mmwrite, layout(full), symmetry=symmetry))
    assert sparse.issparse(matrix) == (layout is sparse.coo_array)
    assert matrix.dtype == np.float64
    np.testing.assert_array_equal(sparse.coo_array(matrix).toarray(), full)


def test_explicit_zeros_and_special_values_are_kept(read):
    matrix = read("a.mtx", GENERAL + "1 4 4\n1 1 0\n1 2 NaN\n1 3 -Inf\n1 4 1e-320\n")
    np.testing.assert_array_equal(matrix.data, [0, np.nan, -np.inf, 1e-320])


def test_a_fault_in_a_later_block_names_its_line(read, monkeypatch):
    monkeypatch.setattr("autotune.storage.readers.contents._BLOCK_BYTES", 50)
    entries = [f"{row} 1 {row}.5\n" for row in range(1, 101)]
    entries[20] = "\n% note\n21 1 2.15D1\n"
    assert read("a.mtx", GENERAL + "100 1 100\n" + "".join(entries)).data.tolist() == list(
        np.arange(1.5, 101)
    )
    entries[90] = "91 1 91,5\n"
    with pytest.raises(DataError, match="Line 95"):
        read("a.mtx", GENERAL + "100 1 100\n" + "".join(entries))


@pytest.mark.parametrize(
    ("value", "pattern"),
    [("real", r"[ \t]+-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"), ("integer", r"[ \t]+-?\d+"), ("pattern", "")],
)
def test_the_bit_parallel_check_agrees_with_a_regular_expression(value, pattern):
    grammar = re.compile(rf"([ \t]*\d+[ \t]+\d+{pattern}[ \t]*\r?\n)+")
    clean = {"real": "12 3 -4.5e-6\n", "integer": "12 3 -45\n", "pattern": "12 3\n"}[value]
    chance = random.Random(0)
    for _ in range(1500):
        block = clean * chance.randrange(1, 12)
        for _ in range(chance.randrange(3)):
            place = chance.randrange(len(block))
            block = (
                block[:place]
                + chance.choice([*"07 \t\r\n.eE+-,D/:", ""])
                + block[place + chance.randrange(2) :]
            )
        expected = block.count("\n") if grammar.fullmatch(block) else None
        assert count_plain_lines(block.encode(), 2, value) == expected, block


@pytest.mark.parametrize(
    ("kind", "fortran", "values", "expected"),
    [
        ("rua", "2D8.1", "-1.5D+00-2.0-100", [[0, 0], [-1.5, -2e-100]]),
        ("RSA", "1P,2E8.1", " 1.5E 00    20.0", [[0, 1.5], [1.5, 2]]),
        ("rza", "2F4.1", " 1.5 0.0", [[0, -1.5], [1.5, 0]]),
        ("psa", "", "", [[0, 1], [1, 1]]),
    ],
)
def test_fortran_fields(read, kind, fortran, values, expected):
    assert read("a.rb", BOEING.format(kind, fortran, values)).toarray().tolist() == expected


def test_harwell_boeing_as_scipy_writes_it(tmp_path):
    matrix = sparse.random_array((9, 9), density=0.4, format="csc", rng=0)
    scipy.io.hb_write(tmp_path / "a.hb", matrix)
    np.testing.assert_allclose(load_tensor(tmp_path / "a.hb").toarray(), matrix.toarray(), rtol=1e-15)


def test_dlmc_rows_are_sorted(read):
    assert read("a.smtx", "2, 3, 3\n0 2 3 \n2 0 1 \n").indices.tolist() == [0, 2, 1]


def test_a_bare_vector_is_not_taken_for_a_header(read):
    assert read("a.tns", "2 5\n3 6\n1 4\n").toarray().tolist() == [4, 5, 6]


def test_dense_files_stay_dense(read):
    for name, save in (("a.npy", np.save), ("a.npz", np.savez_compressed)):
        array = read(name, saved(save, np.asfortranarray(MATRIX, ">f4")))
        assert (array.dtype, array.flags.c_contiguous, array.tolist()) == (np.float64, True, MATRIX.tolist())


def test_matlab_5_keeps_the_explicit_zeros_of_a_problem(read):
    problem = {
        "name": "a",
        "A": sparse.csc_array(MATRIX),
        "Zeros": sparse.csc_array([[0, 1.0, 0], [0, 0, 0]]),
    }
    matrix = read("a.mat", saved(scipy.io.savemat, {"Problem": problem}))
    assert (matrix.nnz, matrix.toarray().tolist()) == (3, MATRIX.tolist())


def test_matlab_7_3(tmp_path):
    columns = sparse.csc_array(MATRIX)
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        node = file.create_group("Problem/A")
        node.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
        node.update(jc=columns.indptr.astype("u8"), ir=columns.indices.astype("u8"), data=columns.data)
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert load_tensor(tmp_path / "a.mat").toarray().tolist() == MATRIX.tolist()


def test_a_mat_file_that_crashes_scipy_is_refused(read):
    data = bytearray(saved(scipy.io.savemat, {"A": MATRIX}))
    data[-8 * MATRIX.size - 8] = 0  # The type of the values.
    with pytest.raises(DataError, match="damaged"):
        read("a.mat", bytes(data))


def test_very_many_rows_cost_nothing(read):
    diagonal = saved(np.savez, format="dia", shape=[2**39, 2], offsets=[-1], data=[[1.0, 2.0]])
    for name, contents in (("a.npz", diagonal), ("a.mtx", GENERAL + f"{2**39} 2 2\n3 2 2\n2 1 1\n")):
        matrix = read(name, contents)
        assert (matrix.format, matrix.row.tolist(), matrix.data.tolist()) == ("coo", [1, 2], [1, 2])


@pytest.mark.parametrize(
    ("name", "contents", "limit"),
    [
        ("a.mtx", GENERAL + f"2 2 {2**31}\n", "number of entries"),
        ("a.tns", f"1 {2**41} 1.5\n", "coordinate"),
        ("a.tns", "1 " * 17 + "1.5\n", "rank"),
        ("a.mtx.gz", gzip.compress(b" " * 10**5), "unpacked size"),
        ("a.npz", saved(np.savez_compressed, np.zeros(10**5)), "unpacked size"),
    ],
    ids=["entries", "extent", "rank", "gzip", "zip"],
)
def test_limits(read, monkeypatch, name, contents, limit):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 10**4)
    with pytest.raises(LimitError, match=f"{limit}.*past the limit"):
        read(name, contents)


@pytest.mark.parametrize(
    ("contents", "room", "cause"),
    [(gzip.compress(bytes(2**22)) * 500, 2**28, "Unpacking"), (CLEAN.encode(), 12 * 2**20, "threads")],
    ids=["unpacking", "threads"],
)
def test_reading_stops_at_the_memory_at_hand(tmp_path, contents, room, cause):
    (tmp_path / "a.mtx.gz").write_bytes(contents)
    program = f"""
import resource, sys, psutil
from autotune import LimitError, load_tensor
cap = psutil.Process().memory_info().vms + {room}
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    load_tensor(sys.argv[1])
except LimitError as error:
    print(error)
"""
    child = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "a.mtx.gz"], capture_output=True, text=True, timeout=60
    )
    assert cause in child.stdout, child.stderr


def test_a_packed_file_is_not_blamed_for_a_folder_that_cannot_take_it(read, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(ToolError, match="Set TMPDIR"):
        read("a.mtx.gz", gzip.compress(CLEAN.encode()))


@pytest.mark.parametrize("name", ["tabs.mtx", "mlir.tns", "bare.tns", "csr.npz", "main.tar.gz"])
def test_a_damaged_file_is_refused_or_gives_a_sound_matrix(read, name):
    clean = SAME_MATRIX[name].encode() if isinstance(SAME_MATRIX[name], str) else SAME_MATRIX[name]
    chance = random.Random(0)
    for _ in range(100):
        place = chance.randrange(len(clean))
        damage = chance.choice([b"", b"\0", b"\n", b"-", b"9" * 12, b"9" * 5000, b".", b"\xff", b" "])
        try:
            tensor = read(name, clean[:place] + damage + clean[place + 1 :])
        except Error as error:
            assert name in str(error)
        else:
            assert all((axis < extent).all() for axis, extent in zip(tensor.tocoo().coords, tensor.shape))
