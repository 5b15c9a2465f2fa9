"""einsum and evaluate, against NumPy."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune.compiler import driver

RANDOM = np.random.default_rng(0)


def array(*shape, dtype=float):
    """Small whole numbers, half of them zero, whose sums are exact in every type."""
    values = RANDOM.integers(1, 4, shape) * (RANDOM.random(shape) < 0.5)
    return np.asarray(values * (1 + 1j) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


def require_same(found, right, is_sparse=False):
    assert sparse.issparse(found) == is_sparse
    assert (found.dtype, found.shape) == (right.dtype, right.shape)
    np.testing.assert_allclose(dense(found), right, rtol=1e-6)


# The subscripts, each operand's format (d is dense) and shape, and whether the result is sparse.
CASES = [
    ("ik,k", "csr d", [(5, 6), (6,)], False),
    ("ik,kj", "csc d", [(5, 6), (6, 3)], False),
    ("kj,ik", "csr csr", [(6, 3), (5, 6)], True),
    ("ba", "csr", [(5, 6)], True),
    ("aB", "coo", [(5, 6)], True),
    ("ii", "csr", [(5, 5)], False),
    ("ii->i", "csr", [(5, 5)], False),
    ("ij->j", "dok", [(5, 6)], False),
    ("ij,ik,jk->ij", "csr d d", [(5, 6), (5, 4), (6, 4)], True),
    ("ij,ij->ij", "csr d", [(5, 6), (1, 6)], True),
    ("ij,ij->ij", "csr d", [(1, 6), (5, 6)], False),
    ("ij,ij->ij", "bsr csc", [(4, 6), (4, 6)], True),
    ("ik,...kj->...ij", "csr d", [(5, 6), (2, 3, 6, 4)], False),
    ("...k,...k", "d coo", [(3, 1, 6), (5, 6)], False),
    ("ijk,k->ij", "coo d", [(3, 4, 5), (5,)], True),
    ("ij,k->ijk", "csr d", [(3, 4), (2,)], True),
    ("ij,jk,kl,l", "csr csr csc d", [(5, 6), (6, 7), (7, 4), (4,)], False),
    (" i, i ", "coo d", [(9,), (9,)], False),
    (",ij", "d csr", [(), (5, 6)], True),
    ("ij,jk", "d d", [(5, 6), (6, 2)], False),
    ("ik,kj", "csr d", [(0, 6), (6, 3)], False),
    ("ik,kj", "csr d", [(5, 0), (0, 3)], False),
    ("ik,kj", "csr d", [(5, 6), (6, 0)], False),
    ("ik,kj", "csr csr", [(5, 0), (0, 3)], True),
]


@pytest.mark.parametrize(("subscripts", "formats", "shapes", "is_sparse"), CASES)
def test_einsum_is_numpys(subscripts, formats, shapes, is_sparse):
    for _ in range(2):
        arrays = [array(*shape) for shape in shapes]
        given = [x if f == "d" else sparse.coo_array(x).asformat(f) for x, f in zip(arrays, formats.split())]
        require_same(autotune.einsum(subscripts, *given), np.einsum(subscripts, *arrays), is_sparse)


@pytest.mark.parametrize(
    "types",
    [
        "f4 f4",
        "f4 f8",
        "f8 c8",
        "c8 f4",
        "i1 i1",
        "i4 f4",
        "? ?",
        "? i8",
        "u2 u2",
        "u8 u1",
        "i1 f2",
        "f8 >f8",
    ],
)
def test_the_type_is_numpys(types):
    a, x = (array(*shape, dtype=dtype) for shape, dtype in zip([(5, 60), (60,)], types.split()))
    require_same(autotune.einsum("ik,k", sparse.csr_array(a), x), np.einsum("ik,k", a, x))


def test_the_other_arguments_of_einsum():
    a, b = array(5, 6), array(6, 3)
    csr, out = sparse.csr_matrix(a), np.empty((5, 3))
    require_same(autotune.einsum(csr, [0, 1], b, [1, 2], [2, 0]), (a @ b).T)
    require_same(autotune.einsum("ik,kj", csr, b.tolist(), dtype=np.float32), (a @ b).astype(np.float32))
    require_same(autotune.einsum("ik,kj", csr, b, threads=2, optimize="greedy"), a @ b)
    require_same(autotune.einsum("ik,kj", csr, sparse.csr_array(b), formats={"Z": "dense"}), a @ b)
    assert autotune.einsum("ik,kj", csr, b, formats="csc").format == "csc"
    assert autotune.einsum("ik,kj", csr, b, out=out) is out
    require_same(out, a @ b)
    assert isinstance(autotune.einsum("ij->", csr), np.float64)


def test_operands_from_torch_and_pydata():
    torch, pydata = pytest.importorskip("torch"), pytest.importorskip("sparse")
    a, b = array(5, 6), array(6, 3)
    for given in (torch.tensor(a).to_sparse_coo(), pydata.COO(a)):
        require_same(autotune.einsum("ik,kj", given, torch.tensor(b.T.copy()).T), a @ b)


def test_wide_indices_and_fortran_order_are_not_copied():
    a = sparse.random_array((50, 20_000), density=0.2, format="csr", rng=0)
    a.indices, a.indptr = a.indices.astype(np.int64), a.indptr.astype(np.int64)
    b = np.asfortranarray(RANDOM.random((20_000, 4)))
    for _ in range(20):
        autotune.einsum("ik,kj", a, b)
    tracemalloc.start()
    result = autotune.einsum("ik,kj", a, b)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < b.nbytes / 4
    require_same(result, a @ b)


def test_other_shapes_of_a_sparse_operand_compile_nothing(monkeypatch):
    autotune.einsum("ik,kj", sparse.csr_array(array(30, 20)), array(20, 7))
    monkeypatch.setattr(driver, "generate", None)
    for rows, columns in [(31, 17), (90, 40), (9, 9)]:
        a, b = array(rows, columns), array(columns, 7)
        require_same(autotune.einsum("ik,kj", sparse.csr_array(a), b), a @ b)


def test_evaluate_takes_the_whole_language():
    a, x, u = array(5, 6), array(6), np.asfortranarray(array(5, 6))
    csr = sparse.csr_array(a)
    shortest = autotune.evaluate("d[i] = min[k](A[i,k] + x[k] if A[i,k])", A=csr, x=x)
    require_same(shortest, np.where(a != 0, a + x, np.inf).min(axis=1))
    require_same(autotune.evaluate("C[i,j] = exp(U[i,j]) if A[i,j]", A=csr, U=u), np.exp(u) * (a != 0), True)
    require_same(autotune.evaluate("C[i,j] = A[i,j] + U[i,j]", A=csr, U=u), a + u)
    require_same(autotune.evaluate("C[i,j] = A[i,j] - 2 * B[i,j]", A=csr, B=csr.tocsc()), -a, True)
    for longer in (array(12), array(13)):
        require_same(autotune.evaluate("y[i] = x[2*i] * w[i]", x=longer, w=x), longer[:12:2] * x)
    y = np.ones(5)
    program = "q[i] = A[i,k] * x[k]; s[] = q[i] * q[i]; y[i] += alpha[] * q[i]"
    total, same = autotune.evaluate(program, A=csr, x=x, y=y, alpha=2)
    assert same is y and total == (a @ x) @ (a @ x)
    require_same(y, 1 + 2 * a @ x)


@pytest.mark.parametrize(
    ("expr", "dtype", "in_numpy"),
    [
        ("x[i] * c[]", "f4", lambda x: x * 2),
        ("x[i] * 3 - c[]", "i4", lambda x: x * 3 - 2),
        ("x[i] / c[]", "i8", lambda x: x / 2),
        ("x[i] * 0.5 * c[]", "i4", lambda x: x * 0.5 * 2),
        ("x[i] * 1j * c[]", "f4", lambda x: x * 1j * 2),
        ("x[i] * 1e300 * c[]", "f8", lambda x: x * 1e300 * 2),
    ],
)
def test_evaluate_promotes_as_numpy_does(expr, dtype, in_numpy):
    x = array(9, dtype=dtype)
    require_same(autotune.evaluate(f"y[i] = {expr}", x=x, c=2), in_numpy(x))


def damaged():
    a = sparse.csr_array(np.ones((5, 6)))
    a.indices[3] = 10**8
    return a


@pytest.mark.parametrize(
    "mistake",
    [
        lambda a, x: autotune.einsum(),
        lambda a, x: autotune.einsum(a, x),
        lambda a, x: autotune.einsum("ik,k", a),
        lambda a, x: autotune.einsum("ik,k->j", a, x),
        lambda a, x: autotune.einsum("ik,k->ii", a, x),
        lambda a, x: autotune.einsum("i1,k", a, x),
        lambda a, x: autotune.einsum("ik,k->i->i", a, x),
        lambda a, x: autotune.einsum("i,k", a, x),
        lambda a, x: autotune.einsum("...k,k->", a, x),
        lambda a, x: autotune.einsum("ik,i", a, x),
        lambda a, x: autotune.einsum("ii", a[:1]),
        lambda a, x: autotune.einsum("ik,k", a, "x"),
        lambda a, x: autotune.einsum("ik,k", a, x.astype(np.longdouble)),
        lambda a, x: autotune.einsum("ik,k", a, x + 0.5, dtype=int),
        lambda a, x: autotune.einsum("ik,k", a, x, dtype="real"),
        lambda a, x: autotune.einsum("ik,k", a, x, threads=0),
        lambda a, x: autotune.einsum("ik,k", a, x, formats={"y": "csr"}),
        lambda a, x: autotune.einsum("ik,k", a, x, out=np.empty(6)),
        lambda a, x: autotune.einsum("ik,k", damaged(), x),
        lambda a, x: autotune.evaluate("y[i] = A[i,k] * x[k]", A=a),
        lambda a, x: autotune.evaluate("y[i] = A[i,k] * x[k]", A=a, x=x, z=x),
        lambda a, x: autotune.evaluate("y[i] = A[i,k] * x[k]", A=x, x=a),
        lambda a, x: autotune.evaluate("y[i] = A[i,k] *", A=a),
        lambda a, x: autotune.evaluate("y[i] += A[i,k] * x[k]", A=a, x=x, y=np.zeros(5, int)),
        lambda a, x: autotune.evaluate(None, A=a),
    ],
)
def test_every_mistake_is_an_autotune_error(mistake):
    with pytest.raises(autotune.Error):
        mistake(sparse.csr_array(array(5, 6)), array(6))
