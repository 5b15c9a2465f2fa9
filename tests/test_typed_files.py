"""Complex and integer files, Fortran's formats, and files whose names say nothing."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse
from scipy.sparse.linalg import LaplacianNd
from test_readers import BOEING, CASES, CLEAN, GENERAL, MATRIX, saved

from autotune import DataError, load_tensor

HERMITIAN = np.array([[2, 1.5 + 3j, 0], [1.5 - 3j, 0, -1e-7j], [0, 1e-7j, -4]])
LARGE = 2**53 + 1


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, contents, dtype=None):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_tensor(tmp_path / name, dtype)

    return write_and_load


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
@pytest.mark.parametrize("layout", [sparse.coo_array, np.asarray])
@pytest.mark.parametrize("line_end", [b"\n", b" % checked line by line\r\n"])
def test_complex_matrix_market(load, symmetry, layout, line_end):
    lower = np.tril(HERMITIAN, -1)
    full = {"general": lower, "symmetric": lower + lower.T, "skew-symmetric": lower - lower.T}
    expected = full.get(symmetry, HERMITIAN)
    matrix = load("a.mtx", saved(scipy.io.mmwrite, layout(expected), symmetry=symmetry)[:-1] + line_end)
    assert (matrix.dtype, matrix.toarray().tolist()) == (np.complex128, expected.tolist())


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.npy", saved(np.save, HERMITIAN)),
        ("a.npz", saved(sparse.save_npz, sparse.csc_array(HERMITIAN))),
        ("a.mat", saved(scipy.io.savemat, {"A": sparse.csc_array(HERMITIAN)})),
        (
            "a.cha",
            "T\n 3 1 1 1\nCHA 3 3 4 0\n(4I2) (4I2) (8F5.1)\n"
            " 1 3 4 5\n 1 2 3 3\n2. 0. 1.5 -3. 0. 1.D-7 -4. 0.",
        ),
    ],
    ids=["npy", "npz", "mat", "boeing"],
)
def test_other_complex_files(load, name, contents):
    assert load(name, contents).toarray().tolist() == HERMITIAN.tolist()


def test_complex_matlab_7_3(tmp_path):
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["A"] = HERMITIAN.T.copy().view([("real", "f8"), ("imag", "f8")])
        file["A"].attrs["MATLAB_class"] = np.bytes_("double")
    with (tmp_path / "a.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert load_tensor(tmp_path / "a.mat").toarray().tolist() == HERMITIAN.tolist()


SKEW = np.array([[0, -LARGE], [LARGE, 0]])
INTEGER_FILES = {
    "general.mtx": saved(scipy.io.mmwrite, sparse.coo_array(SKEW), symmetry="general"),
    "skew.mtx": saved(scipy.io.mmwrite, sparse.coo_array(SKEW), symmetry="skew-symmetric"),
    "dense.mtx": saved(scipy.io.mmwrite, SKEW, symmetry="general"),
    "dense-skew.mtx": saved(scipy.io.mmwrite, SKEW, symmetry="skew-symmetric"),
    "real.mtx": GENERAL + f"2 2 3\n1 2 -{LARGE}.0\n2 1 {LARGE - 1}\n2 1 1\n",
    "a.tns": f"1 2 -{LARGE}\n2 1 {LARGE}\n",
    "a.rb": BOEING.format("iza", "2I20", f"{LARGE:20}{0:20}"),
    "a.npy": saved(np.save, SKEW),
    "a.npz": saved(sparse.save_npz, sparse.csr_array(SKEW)),
    "a.mat": saved(scipy.io.savemat, {"A": SKEW}),
}


@pytest.mark.parametrize("name", INTEGER_FILES)
def test_integers_past_a_double_are_exact(load, name):
    matrix = load(name, INTEGER_FILES[name], "i64")
    assert (matrix.dtype, matrix.toarray().tolist()) == (np.int64, SKEW.tolist())


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [(None, "float64"), ("i8", "int8"), ("c64", "complex64"), (np.float32, "float32"), (bool, "bool")],
)
def test_dtype(load, dtype, expected):
    matrix = load("a.mtx", GENERAL.replace("real", "pattern") + "1 2 1\n1 2\n", dtype)
    assert (matrix.dtype, matrix.toarray().tolist()) == (expected, [[0, 1]])
    assert load_tensor("mesh:100", dtype).dtype == expected


@pytest.mark.parametrize(
    ("contents", "dtype", "cause"),
    [
        (CLEAN, "i32", "1.5.*no whole number"),
        (CLEAN, "bool", "neither 0 nor 1"),
        (CLEAN.replace("1.5", "1"), "u8", "-250.*range of u8"),
        (CLEAN.replace("1.5", "1e300"), "f32", "range of f32"),
        (CLEAN.replace("1.5", str(2**63)), "i64", "range"),
        (GENERAL + "1 1 2\n1 1 100\n1 1 100\n", "i8", "200.*range of i8"),
        (GENERAL + "1 1 2\n" + f"1 1 {2**62}\n" * 2, "i64", "past 64 bits"),
        ((CASES / "hermitian.mtx").read_text(), "f64", "complex"),
        ((CASES / "hermitian.mtx").read_text().replace("2 0", "2 1"), None, "diagonal is not real"),
        (CLEAN, "f16", "cannot hold float16"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_values_that_the_type_cannot_hold(load, contents, dtype, cause):
    with pytest.raises(DataError, match=cause):
        load("a.mtx", contents, dtype)


@pytest.mark.parametrize(
    ("fortran", "fields", "expected"),
    [
        ("2F10.3", "     12345      -2.5", [12.345, -2.5]),
        ("2E10.2", "     123E1   1.5E+01", [12.3, 15]),
        ("1P,2(E10.3)", "      25.0   2.5E+00", [2.5, 2.5]),
        ("-1P2F5.1", "  2.5 -1.0", [25, -10]),
        ("2E8.1", "  1.5-02  1.5+02", [0.015, 150]),
        ("1X,2(F4.1)", " -1.5-2.5", [-1.5, -2.5]),
        ("F4.1,2X,F5.2", "  15    250", [1.5, 2.5]),
    ],
)
def test_fortran_formats(load, fortran, fields, expected):
    assert load("a.rb", BOEING.format("rua", fortran, fields)).data.tolist() == pytest.approx(expected, 1e-15)


@pytest.mark.parametrize(
    ("fortran", "cause"), [("999999999(F4.1)", "too many"), ("2Q4", "no Fortran format")]
)
def test_wrong_fortran_formats(load, fortran, cause):
    with pytest.raises(DataError, match=cause):
        load("a.rb", BOEING.format("rua", fortran, "  15  25"))


@pytest.mark.parametrize(
    "contents",
    [(CASES / "grouped-format.rua").read_bytes(), saved(np.save, MATRIX), CLEAN.encode()],
    ids=["boeing", "numpy", "matrix market"],
)
def test_a_file_is_recognised_under_any_name(load, contents):
    assert load("a.dat.gz", gzip.compress(contents)).toarray().tolist() == MATRIX.tolist()


@pytest.mark.parametrize(
    ("contents", "expected"), [("2 1.5\n3 2.5\n", [0, 1.5, 2.5]), ("2 1\n3 2.5\n", [0, 1, 2.5])]
)
def test_a_vector_of_two_entries_is_no_header(load, contents, expected):
    assert load("a.tns", contents).toarray().tolist() == expected


def test_a_dense_tensor_lists_its_first_dimension_fastest(load):
    contents = "%%MatrixMarket tensor array real general\n2 1 2\n1\n2\n3\n4\n"
    assert load("a.ttx", contents).toarray().tolist() == [[[1, 3]], [[2, 4]]]


@pytest.mark.parametrize("axes", [None, (0,), (2,), (0, 2)])
def test_files_of_pydata_sparse(load, axes):
    pydata = pytest.importorskip("sparse")
    dense = np.arange(24.0).reshape(2, 3, 4) % 5
    tensor = pydata.GCXS.from_numpy(dense, compressed_axes=axes) if axes else pydata.COO.from_numpy(dense)
    assert load("a.npz", saved(pydata.save_npz, tensor)).toarray().tolist() == dense.tolist()


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("edges.txt", Path(CASES / "edge-list.txt").read_bytes()),
        ("edges.csv", b"source,target,weight\r\n0,1,0.5\r\n"),
        ("edges.txt.gz", gzip.compress(b"% directed\n1 2\n")),
    ],
    ids=["tabs", "commas", "packed"],
)
def test_an_edge_list_is_called_one(load, name, contents):
    with pytest.raises(DataError, match="edge list"):
        load(name, contents)


def test_a_stencil_is_the_laplacian_of_a_cube():
    expected = -LaplacianNd((4, 4, 4), boundary_conditions="dirichlet").toarray()
    assert load_tensor("stencil:352", "i8").toarray().tolist() == expected.tolist()
