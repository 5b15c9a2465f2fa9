"""Operands of every element type, from SciPy, PyTorch and pydata/sparse, and those that are generated."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import sparse

from autotune import DataError, Kernel, load_tensor
from autotune.language import formats
from autotune.language.format_parser import parse_format
from autotune.language.types import TYPES
from autotune.levels.sliced import sliced_format
from autotune.storage.checking import arriving_format, checked
from autotune.storage.inputs import inputs_for
from autotune.storage.operands import Operands, problem_for
from autotune.storage.statistics import statistics_of
from autotune.storage.unpack import to_entries, to_scipy

MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 0, 3]])
VECTOR = np.ones(4)
FORMATS = [parse_format(text, 2) for text in ("csr", "csc", "dcsc", "coo", "bsr(2,2)", "nm(4,4)")]
quiet_torch = pytest.mark.filterwarnings("ignore:Sparse")


def spmv(type="f64", sign="="):
    dtype = type if not TYPES[type].is_narrow else "i32" if TYPES[type].exact else "f32"
    types = dict.fromkeys("Axy", type)
    return Kernel(f"y[i] {sign} A[i,k] * x[k]", formats={"A": "csr"}, dtype=dtype, types=types)


def operands_of(kernel, **given):
    return Operands(problem_for(kernel, given), given, copy=False)


@pytest.mark.parametrize("type", TYPES)
def test_duplicates_add_in_the_type_as_in_numpy(type):
    dtype, coordinates = TYPES[type].numpy, ([0, 1, 0, 0], [2, 3, 2, 0])
    values = np.array([1, 1, 1, 0] if type == "bool" else [100, 7, 100, 1])
    expected = np.zeros((2, 4), dtype)
    np.add.at(expected, coordinates, values.astype(dtype))
    operands = operands_of(spmv(type), A=sparse.coo_array((values, coordinates), (2, 4)), x=VECTOR)
    assert operands.dense("x").dtype == dtype
    for format in [*FORMATS, sliced_format((1, 0), 2)]:
        packed = operands.packed("A", format)
        assert packed.arrays["values"].dtype == dtype
        assert to_entries(packed).to_dense(dtype).tolist() == expected.tolist()
        assert to_scipy(packed).toarray().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("type", "value", "cause"),
    [
        ("f64", 1j, "complex"),
        ("i32", 1 + 1j, "complex"),
        ("i64", 0.5, "no whole number"),
        ("i64", np.nan, "no whole number"),
        ("i64", 2.0**63, "range of i64"),
        ("i64", np.uint64(2**63), "range of i64"),
        ("i8", 128, "range of i8"),
        ("u8", -1, "range of u8"),
        ("bool", 2, "neither 0 nor 1"),
        ("f16", 70_000, "range of f16"),
        ("bf16", 1e39, "range of bf16"),
        ("c64", 1e39j, "range of c64"),
    ],
)
def test_a_value_that_would_lose_a_part_is_refused(type, value, cause):
    wrong = np.full((2, 4), value)
    for matrix in (wrong, sparse.csr_array(wrong), sparse.coo_array(wrong)):
        with pytest.raises(DataError, match=f"^A: .*{cause}"):
            operands_of(spmv(type), A=matrix, x=VECTOR)


@pytest.mark.parametrize(
    ("type", "value"),
    [("i64", 2**63 - 1), ("i64", -(2.0**63)), ("u8", 255.0), ("f16", np.inf), ("f64", 2 + 0j), ("bool", 1.0)],
)
def test_a_value_at_the_edge_of_its_type_is_kept(type, value):
    assert operands_of(spmv(type), A=MATRIX != 0, x=np.full(4, value)).dense("x").tolist() == [value] * 4


def test_dynamic_extents_follow_the_operands_and_keep_their_index_widths():
    kernel = Kernel("y[i] = A[i,k]", formats={"A": "csr"})
    problem = problem_for(kernel, {"A": MATRIX}).with_dynamic(["k"])
    wide = Operands(problem, {"A": sparse.coo_array(([1.0], ([0], [5])), (2, 2**40))})
    for operands in (wide, pickle.loads(pickle.dumps(wide))):
        assert operands.problem.extents == {"i": 2, "k": 2**40}
        assert operands.packed("A", formats.CSR).arrays["crd1"].dtype == np.uint32
    with pytest.raises(DataError, match="does not fit in 32 bits"):
        Operands(problem, {"A": sparse.coo_array(([1.0], ([1], [2**39])))}).packed("A", formats.CSR)
    with pytest.raises(DataError, match="shape"):
        Operands(problem, {"A": MATRIX.T})


def test_a_target_is_used_in_place_unless_it_is_strided_or_also_read():
    kernel, memory = spmv(sign="+="), np.zeros(8)
    y = memory[:2]
    assert operands_of(kernel, A=MATRIX, x=VECTOR, y=y).dense("y") is y
    for y, x in ((memory[::4], VECTOR), (memory[:2], memory[:4])):
        memory[:] = 1
        operands = operands_of(kernel, A=MATRIX, x=x, y=y)
        operands.dense("y")[:] += 2
        assert x.tolist() == [1] * 4
        operands.copy_back()
        assert y.tolist() == [3, 3]


@pytest.mark.parametrize(
    "target", [[0.0, 0.0], np.zeros(2, "f4"), np.broadcast_to(0.0, 2), sparse.coo_array(np.ones(2))], ids=type
)
def test_a_target_that_cannot_be_added_to_is_refused(target):
    with pytest.raises(DataError, match=r"y: \+= adds to it in place"):
        operands_of(spmv(sign="+="), A=MATRIX, x=VECTOR, y=target)


@quiet_torch
@pytest.mark.parametrize("type", ["f64", "c64", "i8", "f16", "bf16"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_torch_tensors_are_not_copied(layout, type):
    torch = pytest.importorskip("torch")
    dtype = getattr(torch, TYPES[type].numpy_name)
    matrix = torch.tensor(MATRIX).to_sparse(layout=getattr(torch, f"sparse_{layout}")).to(dtype)
    vector = torch.ones(4, dtype=dtype)
    operands, format = operands_of(spmv(type), A=matrix, x=vector), arriving_format(matrix, keep_widths=True)
    packed = operands.packed("A", format)
    assert (
        format.levels == {"csr": formats.CSR, "csc": formats.CSC, "coo": formats.coo(2, True)}[layout].levels
    )
    assert to_scipy(packed).toarray().tolist() == MATRIX.tolist()
    assert operands.dense("x").ctypes.data == vector.data_ptr()
    assert packed.arrays["values"].ctypes.data == matrix.values().data_ptr()
    if layout == "csr":
        assert packed.arrays["crd1"].ctypes.data == matrix.col_indices().data_ptr()
    assert statistics_of(matrix).entries == 3


@quiet_torch
def test_torch_tensors_that_cannot_be_read():
    torch = pytest.importorskip("torch")
    stray = torch.sparse_coo_tensor([[0], [9]], [1.0], (2, 4), check_invariants=False)
    for matrix, cause in (
        (torch.ones(2, 4, requires_grad=True), r"gradient.*autotune\.torch.*detach\(\)"),
        (torch.ones(2, 4, device="meta"), "device"),
        (torch.ones(2, 4).to_sparse(1), "dense or batch dimensions"),
        (stray, "out of range"),
    ):
        with pytest.raises(DataError, match=f"A: .*{cause}"):
            operands_of(spmv(), A=matrix, x=VECTOR)
    assert checked(torch.tensor([1j]).conj()).tolist() == [-1j]


def test_arrays_of_pydata_sparse():
    pydata = pytest.importorskip("sparse")
    coordinates = np.array(np.nonzero(MATRIX))
    listed = pydata.COO(coordinates, MATRIX[MATRIX != 0], (2, 4), has_duplicates=False, sorted=True)
    columns = pydata.GCXS.from_scipy_sparse(sparse.csc_array(MATRIX))
    for matrix, format in ((listed, formats.coo(2, soa=True)), (columns, formats.CSC)):
        assert arriving_format(matrix) == format
        packed = operands_of(spmv(), A=matrix, x=VECTOR).packed("A", format)
        assert to_scipy(packed).toarray().tolist() == MATRIX.tolist()
        assert np.shares_memory(packed.arrays["values"], matrix.data)
    listed.fill_value = 1.0
    with pytest.raises(DataError, match="fill value 0"):
        checked(listed)


def test_the_formats_that_scipy_s_arrays_arrive_in():
    matrix = sparse.csr_array(MATRIX)
    arriving = [arriving_format(m) for m in (MATRIX, matrix, matrix.T, matrix.tobsr((1, 2)), matrix.todia())]
    assert arriving == [None, formats.CSR, formats.CSC, formats.bsr(1, 2), formats.CSR]
    assert arriving_format(sparse.coo_array(VECTOR)) == formats.of_kinds("compressed")


def test_operands_import_no_heavy_package():
    program = "import sys, autotune.storage.operands; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = {"psutil", "h5py", "pandas", "requests", "torch", "sparse", "ml_dtypes", "llvmlite.binding"}
    assert not heavy & set(loaded.stdout.split())


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize("matrix", [None, "unsymmetric"])
def test_generated_inputs_suit_their_type(type, matrix):
    kernel = spmv(type, "+=").replace(sizes={"i": 256, "k": 256})
    inputs = inputs_for(kernel, matrix and load_tensor(matrix))
    operands = inputs.operands()
    for values in (operands.dense("x"), operands.dense("y")):
        assert values.dtype == TYPES[type].numpy
        assert len(set(values.tolist())) > 1 and (type == "bool" or (values != 0).all())
        assert np.iscomplex(values).all() == (TYPES[type].kind == "complex")
    assert (operands.packed("A", formats.CSR).arrays["values"] != 0).all()
    assert not np.shares_memory(operands.dense("y"), inputs.arrays["y"])
    assert any("A has generated values" in note for note in inputs.notes) == bool(
        matrix and TYPES[type].exact
    )


def test_a_program_s_generated_inputs_are_within_its_functions_domains():
    kernel = Kernel("t[i] = A[i,k] * x[k]; y[i] = log(t[i])", formats={"A": "csr"}, sizes={"i": 9, "k": 9})
    arrays = inputs_for(kernel).arrays
    assert arrays.keys() == {"A", "x"}
    assert (arrays["A"].data > 0).all() and (arrays["x"] > 0).all()
