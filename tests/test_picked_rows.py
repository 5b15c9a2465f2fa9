"""A direct call that reads only a few rows of a matrix checks only those."""

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune.errors import DataError

SIDE = 2000


def graph():
    return sparse.random_array((SIDE, SIDE), density=0.005, format="csr", rng=0)


def vector(rows):
    return sparse.coo_array((np.arange(1.0, len(rows) + 1), (np.array(rows, np.int32),)), (SIDE,))


def by_a_vector(A, rows):
    return autotune.einsum("ki,i", A.T, vector(rows)), lambda: vector(rows).toarray() @ A


def by_a_csr_vector(A, rows):
    return autotune.einsum("i,ik", vector(rows).tocsr(), A), lambda: vector(rows).toarray() @ A


def by_a_matrix(A, rows):
    front = sparse.csr_array(vector(rows).reshape(1, -1))
    return autotune.einsum("si,ik->sk", front, A).toarray(), lambda: front.toarray() @ A


def by_an_index_array(A, rows):
    picked = autotune.evaluate("y[r] = A[rows[r],k] * x[k]", A=A, rows=np.array(rows), x=np.arange(SIDE) / 7)
    return picked, lambda: A[rows] @ (np.arange(SIDE) / 7)


CALLS = pytest.mark.parametrize("call", [by_a_vector, by_a_csr_vector, by_a_matrix, by_an_index_array])


@CALLS
@pytest.mark.parametrize("rows", [[3, 70, 1999], [1999, 3, 3], [0, 1, 2], list(range(0, SIDE, 3))])
def test_later_calls_give_what_scipy_does(call, rows):
    A = graph()
    for own in ([5, 6, 7], rows, rows):
        found, expected = call(A, own)
        np.testing.assert_allclose(found, expected())


@CALLS
def test_the_other_rows_are_not_read(call):
    A = graph()
    call(A, [5, 6, 7])
    expected = call(A, [3, 70, 1999])[1]()
    A.indices[A.indptr[71] : A.indptr[1999]] = 2**31 - 1
    np.testing.assert_allclose(call(A, [3, 70, 1999])[0], expected)


@CALLS
def test_a_picked_row_that_is_unsorted_is_put_right(call):
    A = graph()
    call(A, [5, 6, 7])
    first = A.indptr[70]
    A.indices[first : first + 3] = A.indices[[first + 2, first, first]]
    found, expected = call(A, [3, 70, 1999])
    np.testing.assert_allclose(found, expected())


@CALLS
@pytest.mark.parametrize(
    ("array", "place", "value"),
    [
        ("indices", lambda A: A.indptr[71] - 1, SIDE),
        ("indices", lambda A: A.indptr[70], -1),
        ("indptr", lambda A: 71, 2**30),
        ("indptr", lambda A: 70, -5),
    ],
)
def test_a_picked_row_that_is_damaged_is_refused(call, array, place, value):
    A = graph()
    call(A, [5, 6, 7])
    getattr(A, array)[place(A)] = value
    with pytest.raises(DataError):
        call(A, [3, 70, 1999])


@pytest.mark.parametrize("coordinate", [-1, SIDE])
def test_a_vector_out_of_range_is_refused(coordinate):
    A, x = graph(), vector([3, 70, 80])
    autotune.einsum("i,ik", x, A)
    x.coords[0][0 if coordinate < 0 else -1] = coordinate
    with pytest.raises(DataError):
        autotune.einsum("i,ik", x, A)
