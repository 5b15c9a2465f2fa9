"""Every mistake gets an `autotune.Error` whose message names the cause."""

import re

import numpy as np
import pytest
from running import run_checked
from scipy import sparse

from autotune import DataError, Error, Kernel, KernelError, LimitError, limits, load_kernel, memory, orders
from autotune.compiler.schedule import Knobs
from autotune.ordering.strategy import load_strategy
from autotune.storage.statistics import statistics_of

SPMV = "y[i] = A[i,k] * x[k]"
MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 5]])
VECTOR = np.arange(1.0, 5)


def refused(message, kind=Error):
    return pytest.raises(kind, match=re.escape(message))


def run(kernel, knobs=None, **operands):
    return run_checked(kernel, operands, orders(kernel)[0], knobs)


def spmv(matrix, vector=VECTOR, format="csr"):
    return run(Kernel(SPMV, {"A": format}), A=matrix, x=vector)


def test_a_syntax_error_points_at_its_place():
    with pytest.raises(KernelError) as caught:
        Kernel("y[i] = A[i,k] $ x[k]")
    assert str(caught.value).splitlines() == [
        "Syntax error in the expression at column 15: unexpected '$'.",
        "  y[i] = A[i,k] $ x[k]",
        "                ^",
    ]


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        ("", "column 1: it ends too soon"),
        ("y[i] = A[i,k] *", "column 16: it ends too soon"),
        ("y[i] = A[i*k]", "column 12: unexpected 'k'"),
        ("y[i] = 2", "has no tensor"),
        ("y[i] = y[i] + x[i]", "reads the very element that it gives"),
        ("y[i,i] = x[i]", "must be a loop of its own"),
        ("y[i+1] = x[i]", "must be a loop of its own"),
        ("y[i] = A[i] * A[i,k]", "A has two ranks"),
        ("y[i] = x[i-1]", "reaches below index 0"),
        ("y[i] = 1e999 * x[i]", "too large"),
        ("i1,k->i", "no einsum string"),
        (None, "expr must be text"),
    ],
)
def test_a_wrong_expression(expr, message):
    with refused(message, KernelError):
        Kernel(expr)


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("csrr", 'The format of A: Unknown format "csrr". Did you mean "csr"?'),
        ("sparse", 'A is indexed [i,k], but the format "sparse" has 1 level. For 2, use "csr" or "coo".'),
        ("bsr(4)", "takes two numbers"),
        ("bsr(0,4)", "at least 1 wide"),
        ("nm(5,4)", "cannot keep 5 entries out of 4"),
        ("csr, crdWidth = 12", "a width is 8, 16, 32 or 64 bits"),
        ("(a, b) -> (a : dense b : dense)", "Syntax error in the format at column 22"),
        ("(a, b) -> (a : dense, b : compresed)", 'Did you mean "compressed"?'),
        ("(a, b) -> (a : dense, a : compressed)", "must store a once"),
        ("(a, b) -> (a : dense, c : compressed)", "not among its dimensions"),
        ("(a, b) -> (a : dense, b : singleton)", "must follow a compressed"),
        ("(a, b) -> (a : dense, b : batch)", "Batch levels must come before"),
        ("(a, b) -> (a : dense(nonunique), b : dense)", "cannot be nonunique"),
        (3, "must be text"),
    ],
)
def test_a_wrong_format(format, message):
    with refused(message, KernelError):
        Kernel(SPMV, {"A": format})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"formats": {"B": "csr"}}, 'formats names "B", which is no tensor'),
        ({"sizes": {"j": 3}}, 'sizes names "j", which is no loop'),
        ({"sizes": {"i": 0}}, "at least 1"),
        ({"sizes": {"i": 2.5}}, "whole number"),
        ({"sizes": {"i": "32"}}, "without quotes"),
        ({"loops": ["i"]}, "must list each of i, k once"),
        ({"dtype": "f8"}, 'Unknown dtype "f8"'),
        ({"matrix": "y"}, "no input"),
        ({"views": {"x": {"padd": [[1, 1]]}}}, 'The view of x: Unknown view "padd". Did you mean "pad"?'),
        ({"views": {"A": {"pad": [[1, 1]]}}}, "but is indexed A[i,k]"),
        ({"views": {"x": {"slice": [[0, 2, 0]]}}}, "stride are at least 1"),
        ({"views": {"x": {"reshape": {"from": [2, 3], "to": [5]}}}}, "changes the number of elements"),
    ],
)
def test_a_wrong_field(fields, message):
    with refused(message, KernelError):
        Kernel(SPMV, **fields)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "has no expr"),
        (b"expr = y[i]", "not valid TOML"),
        (b'exp = "i->i"', 'Unknown key "exp". Did you mean "expr"?'),
        (b'expr = "i->i" # \xe9', "not UTF-8"),
        (b'expr = "i->i"\nformats = "csr"', "must be a table"),
        (b"#" * (limits.MAX_KERNEL_FILE_BYTES + 1), "past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_kernel_file_is_named(tmp_path, contents, message):
    (tmp_path / "mine.toml").write_bytes(contents)
    with pytest.raises(Error, match=rf"mine\.toml: .*{re.escape(message)}"):
        load_kernel(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("load", "name", "message"),
    [
        (load_kernel, "spmmm", 'Did you mean "spmm"?'),
        (load_kernel, "lost.toml", "lost.toml: There is no such kernel file."),
        (load_kernel, 3, "a name or a path"),
        (load_strategy, "dense-outter", 'Did you mean "dense-outer"?'),
        (load_strategy, "lost.py", "lost.py: There is no such strategy file."),
    ],
)
def test_an_unknown_name(load, name, message):
    with refused(message, KernelError):
        load(name)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"expr": "abcdefghi,jklmnopq->"}, "The number of loops is 17, past the limit of 16."),
        ({"expr": "t[] = " + "*".join(["x[i]"] * 33)}, "operands is 33, past the limit of 32."),
        ({"expr": "i" * 17 + "->"}, "The rank of A is 17, past the limit of 16."),
        (
            {"expr": f"t[] = {'(' * 33}x[i]{')' * 33}"},
            "nesting of the expression is 33, past the limit of 32.",
        ),
        ({"expr": "t[] = " + "*".join(["(x[i] + 1)"] * 11)}, "is 2,048, past the limit of 1,024."),
        ({"expr": SPMV + " " * 10_000}, "past the limit of 10,000."),
        ({"expr": SPMV, "views": {"x": [{"pad": [[0, 0]]}] * 9}}, "views is 9, past the limit of 8."),
        ({"expr": SPMV, "sizes": {"i": 2**40 + 1}}, "The extent of i"),
        (
            {"expr": SPMV, "views": {"A": {"reshape": dict.fromkeys(["from", "to"], [2**31] * 2)}}},
            "a reshape",
        ),
    ],
)
def test_a_kernel_past_a_limit(fields, message):
    with refused(message, LimitError):
        Kernel(**fields)


def test_too_many_entries_or_threads(monkeypatch):
    with refused("1 to 256"):
        run(Kernel(SPMV), Knobs.parse("threads=257"), A=MATRIX, x=VECTOR)
    monkeypatch.setattr(limits, "MAX_ENTRIES", 4)
    with refused("The number of entries is 5, past the limit of 4.", LimitError):
        spmv(sparse.csr_array(MATRIX))


def test_a_result_past_the_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 2**24)
    ones = np.ones(2000)
    with refused("The result needs 30.5 MiB of memory, past the 16.0 MiB at hand.", LimitError):
        run(Kernel("i,j->ij"), A=ones, B=ones)
    with refused("A result of at least 4,000,000 entries needs", LimitError):
        run(Kernel("i,j->ij", {"Z": "csr"}), A=ones, B=ones)


@pytest.mark.parametrize(
    ("operands", "message"),
    [
        ({"A": MATRIX, "x": np.ones(5)}, "The sizes clash: k is 4 in A[i,k], but 5 in x[k]."),
        ({"A": VECTOR, "x": VECTOR}, "A must have rank 2, but is given the shape (4,)."),
        ({"A": MATRIX}, "The operand x is missing."),
        ({"A": MATRIX, "x": VECTOR, "z": VECTOR}, 'no input "z"'),
        ({"A": MATRIX, "x": VECTOR * 1j}, "x: It is complex"),
        ({"A": sparse.csr_array(MATRIX * 1j), "x": VECTOR}, "A: It is complex"),
        ({"A": MATRIX, "x": list("abcd")}, "of numbers"),
        ({"A": [[1], [2, 3]], "x": VECTOR}, "not an array"),
        ({"A": MATRIX, "x": np.ma.masked_less(VECTOR, 2)}, "masked values"),
    ],
)
def test_wrong_operands(operands, message):
    with refused(message, DataError):
        run(Kernel(SPMV, {"A": "csr"}), **operands)


def test_an_extent_that_nothing_settles():
    with refused("Nothing settles the extent of j"):
        run(Kernel("Z[i,j] = x[i]"), x=VECTOR)


def test_data_that_does_not_fit_n_out_of_m_is_refused_with_the_place():
    with refused("A: The group of 4 that starts at (2, 4) has 3 entries, but the format nm(2,4) holds 2."):
        spmv(np.hstack([0 * MATRIX, MATRIX]), np.ones(8), "nm(2,4)")


@pytest.mark.parametrize(
    ("width", "message"), [("crdWidth", "The coordinate 299"), ("posWidth", "The position 300")]
)
def test_a_width_that_does_not_fit(width, message):
    ones = np.ones((1, 300))
    with refused(f"A: {message} does not fit in 8 bits"):
        spmv(ones, ones[0], f"csr, {width} = 8")
    with refused(f"Z: {message} does not fit in 8 bits"):
        run(Kernel("ij->ij", {"Z": f"csr, {width} = 8"}), A=ones)


@pytest.mark.parametrize("format", ["bsr(2,2)", "(a, b) -> (a : dense, b : compressed(nonordered))"])
def test_an_output_that_cannot_be_built(format):
    with refused("ordered and unblocked"):
        run(Kernel("ij->ij", {"Z": format}), A=MATRIX)


DAMAGE = [
    ("csr", "indices", [0, 2, 1, 2, 4], "Entry 4 has the index 4, out of range for the extent 4."),
    ("csr", "indices", [0, -1, 1, 2, 3], "Entry 1 has the index -1"),
    ("csr", "indices", [0.0, 2, 1, 2, 3], "arrays of integers"),
    ("csr", "indptr", [0, 3, 2, 5], "never fall"),
    ("csr", "indptr", [0, 2, 5], "must have 4 values"),
    ("csr", "indptr", [0, 2, 2, 9], "promises 9 entries"),
    ("csr", "data", [1.0], "promises 5 entries"),
    ("csc", "indices", [0, 2, 0, 2, 3], "out of range for the extent 3"),
    ("bsr", "indices", [0, 2, 1, 2, 9], "out of range"),
    ("coo", "coords", [[0, 0, 2, 2, 3], [0, 2, 1, 2, 3]], "out of range for the extent 3"),
    ("coo", "data", [1.0], "differ in length"),
]


@pytest.mark.parametrize(("layout", "field", "values", "message"), DAMAGE)
def test_a_damaged_scipy_array_is_refused(layout, field, values, message):
    matrix = sparse.coo_array(MATRIX).asformat(layout)
    setattr(matrix, field, np.array(values))
    with refused(message, DataError):
        spmv(matrix)


@pytest.mark.parametrize(("layout", "field", "values", "message"), DAMAGE)
def test_statistics_of_a_damaged_array_raise_nothing_else(layout, field, values, message):
    matrix = sparse.coo_array(MATRIX).asformat(layout)
    setattr(matrix, field, np.array(values))
    try:
        assert statistics_of(matrix).shape == MATRIX.shape
    except DataError as error:
        assert message in str(error)


def test_unsorted_and_repeated_indices_are_put_right():
    matrix = sparse.csr_array(([1.0, 2, 3, 4], [3, 0, 3, 1], [0, 3, 3, 4]), shape=(3, 4))
    matrix.has_canonical_format = True
    kernel = Kernel("Z[i,j] = A[i,j] * B[i,j]", dict.fromkeys("ABZ", "csr"))
    np.testing.assert_array_equal(run(kernel, A=matrix, B=MATRIX), matrix.toarray() * MATRIX)
    assert matrix.indices.tolist() == [3, 0, 3, 1]


@pytest.mark.parametrize(
    "change",
    [
        lambda array: np.repeat(array, 2)[::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(array.dtype.newbyteorder()),
        lambda array: array.astype(np.uint8),
        lambda array: np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1),
    ],
    ids=["strided", "reversed", "byte-swapped", "narrow", "unaligned"],
)
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_odd_strides_and_types_are_put_right(change, format):
    matrix = sparse.csr_array(MATRIX)
    matrix.data, matrix.indices, matrix.indptr = map(change, (matrix.data, matrix.indices, matrix.indptr))
    np.testing.assert_array_equal(spmv(matrix, change(VECTOR), format), MATRIX @ VECTOR)
