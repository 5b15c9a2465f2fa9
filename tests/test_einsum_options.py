"""`order=` and `casting=` of einsum, against NumPy."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import autotune

MATRIX = np.array([[1.5, 0, 2.5], [0, -3.5, 0]])
BLOCK = np.arange(12.0).reshape(3, 4)


def dense(x):
    return x.toarray() if sparse.issparse(x) else x


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ik,kj", (sparse.csr_array(MATRIX), BLOCK)),
        ("ik,kj", (sparse.csr_array(MATRIX), np.asfortranarray(BLOCK))),
        ("ik,kj", (sparse.csc_array(MATRIX), np.asfortranarray(BLOCK))),
        ("ik,kj", (sparse.csc_array(MATRIX), np.asfortranarray(np.vstack([BLOCK, BLOCK]))[:3])),
        ("ik,kj->ji", (sparse.csr_array(MATRIX), BLOCK)),
        ("ijk,k->ijk", (np.arange(24.0).reshape(3, 2, 4).transpose(1, 0, 2), np.ones(4))),
        ("i,j", (np.arange(2.0), np.arange(3.0))),
    ],
)
def test_order(subscripts, operands):
    for order in "CFAKf":
        right = np.einsum(subscripts, *map(dense, operands), order=order)
        found = autotune.einsum(subscripts, *operands, order=order)
        assert np.array_equal(found, right) and found.strides == right.strides, order


def test_order_leaves_sparse_results_and_scalars_alone():
    A = sparse.csr_array(MATRIX)
    assert np.array_equal(autotune.einsum("ij,ij->ij", A, A, order="F").toarray(), MATRIX**2)
    assert autotune.einsum("ij->", A, order="K") == MATRIX.sum()


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casting(casting):
    choices = [
        (None, None),
        ("f4", None),
        ("int64", None),
        ("f8", None),
        (None, "f4"),
        (None, "f8"),
        ("f8", "int64"),
    ]
    for vector, (dtype, out) in itertools.product(("f8", ">f8", "i4"), choices):
        A, x = sparse.csr_array(MATRIX), np.array([1, 2, 3], vector)
        ours, theirs = ({"out": np.zeros(2, out)} if out else {} for _ in range(2))
        try:
            right = np.einsum("ij,j", MATRIX, x, dtype=dtype, casting=casting, **theirs)
        except TypeError:
            with pytest.raises(autotune.DataError, match=f'casting="{casting}" forbids'):
                autotune.einsum("ij,j", A, x, dtype=dtype, casting=casting, **ours)
            continue
        found = autotune.einsum("ij,j", A, x, dtype=dtype, casting=casting, **ours)
        assert found.dtype == right.dtype and np.array_equal(found, right)
        assert found is ours.get("out", found) and np.array_equal(A.toarray(), MATRIX)


@pytest.mark.parametrize("format", ["coo", "bsr", "dia", "dok", "lil"])
def test_an_unsafe_cast_truncates_in_every_format(format):
    found = autotune.einsum("ij->i", sparse.csr_array(MATRIX).asformat(format), dtype=int, casting="unsafe")
    assert found.tolist() == MATRIX.astype(int).sum(1).tolist()


@pytest.mark.parametrize("option", ["order", "casting"])
def test_an_unknown_choice_is_refused(option):
    with pytest.raises(autotune.KernelError, match=f"{option} is 'X'. Choose from"):
        autotune.einsum("ij", MATRIX, **{option: "X"})
