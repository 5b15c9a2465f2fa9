"""The grammar, the meaning of a kernel's fields, and the extents of programs."""

import ast
import json
import math
import pickle
import re
from random import Random

import numpy as np
import pytest

from autotune import Kernel, KernelError, LimitError, load_kernel
from autotune.errors import MisfitError
from autotune.language.absence import absent_without, needed_accesses, never_absent
from autotune.language.expression import (
    Call,
    Guard,
    LoopIndex,
    Number,
    Product,
    Stored,
    Sum,
    compared_indices,
    walk,
)
from autotune.language.extents import UnknownExtentError, infer_problem
from autotune.language.formats import CSC, CSR, DCSR
from autotune.language.operators import OPERATORS

SPMV = "y[i] = A[i,k] * x[k]"
TWO_STEPS = "t[i] = R[k,i] * x[k]; y[i] = R[i,k] * t[k]"


def refused(message, kind=KernelError):
    return pytest.raises(kind, match=re.escape(message))


def drawn_text(random, depth):
    """Text that is also Python, with parentheses only here and there."""
    if depth == 0:
        return random.choice(["a[0]", "a[1]", "a[2]", "i", "1", "2", "0.5", "0"])
    a, b, c = (drawn_text(random, random.randrange(depth)) for _ in range(3))
    symbol = random.choice(["+", "-", "-", "*", "*", "/", "**", "<", ">=", "==", "!="])
    forms = [f"{a} {symbol} {b}"] * 6 + [f"-{a}", f"({a})", f"({a})", f"max({a}, {b})", f"abs({a})"]
    forms += [f"({a} if {b} else {c})", f"({a} if {b} else {c} if {a} else {b})", f"(not {a})"]
    return random.choice([*forms, f"(not {a} and {b} > 0 or {c} > 0)"])


def value_of(node, a, i):
    values = [value_of(child, a, i) for child in node.children]
    match node:
        case Number(value):
            return value
        case LoopIndex():
            return i
        case Sum():
            return sum(values)
        case Product():
            return math.prod(values)
        case Guard():
            return values[0] if values[1] else 0.0
        case Call(operator):
            return float(OPERATORS[operator].numpy(*values))
    return a[node.subscripts[0].constant]


def test_precedence_is_that_of_python_and_printing_keeps_it():
    random, a, compared = Random(0), [3.0, -2.0, 0.25], 0
    for _ in range(600):
        text = drawn_text(random, 4)
        try:
            kernel = Kernel(f"y[i] = s[] * ({text})".replace("s[]", "a[0]"))
            expected = 3.0 * eval(compile(ast.parse(text, mode="eval"), "", "eval"), {"a": a, "i": 2.0})
        except (ArithmeticError, LimitError, TypeError):
            continue
        if isinstance(expected, complex):
            continue
        with np.errstate(all="ignore"):
            found = [value_of(k.right, a, 2.0) for k in (kernel, Kernel(kernel.expr))]
        assert found == pytest.approx([expected] * 2), (text, kernel.expr)
        compared += 1
    assert compared > 450


@pytest.mark.parametrize(
    "expr",
    [
        "y[i] = b[i] - A[i,k] / d[i] * x[k]",
        "y[i] = a[i] * (b[i] / c[i]) / (d[i] * 2)",
        "y[i] = (-2) ** a[i] - 2 ** (-a[i]) + (a[i] ** 2) ** 3",
        "y[i] = (a[i] < b[i]) < c[i]",
        "y[i] = a[i] if b[i] else c[i] if d[i] else -inf",
        "y[i] = (a[i] if b[i]) if not (c[i] or d[i])",
        "y[i] += min[k,l](A[i,k] + l if k < i)",
        "sum[if] = A[if,min] * exp[min] * if if if > 0",
        "not[not] = not and[not] and (not) > 1",
        "y[inf] = x[inf] * inf",
        "q[i] = A[i,k] * p[k]; d[] = p[i] * q[i]",
    ],
)
def test_an_expression_prints_as_it_was_written(expr):
    assert Kernel(expr).expr == expr


def test_statements_end_at_a_semicolon_or_where_a_line_starts_another():
    lines = """
    t[i] = R[k,i] *   # the transposed product
           x[k]

    y[i]
        = R[i,k]
        * t[k];
    """
    assert Kernel(lines) == Kernel(TWO_STEPS)
    assert Kernel("y[i] = a[i] +\n b[i] == c[i]").expr == "y[i] = a[i] + b[i] == c[i]"


def test_inf_is_a_constant_unless_a_loop_has_that_name():
    assert Kernel("y[i] = x[i] * inf").right.factors[1] == Number(math.inf)
    assert Kernel("y[inf] = x[inf] * inf").right.factors[1] == LoopIndex("inf")


def test_numbers_are_exact_in_integer_types():
    assert Kernel(f"y[i] = {2**53 + 1} * x[i]", dtype="i64").right.factors[0].value == 2**53 + 1
    least = Kernel("y[i] = x[i] + -2147483648 * x[i]", dtype=np.int32)
    assert Kernel(**least.to_dict()).right == least.right
    assert Kernel("y[i] = (1 - 2j) * x[i]", dtype=complex).expr == "y[i] = (1 - 2j) * x[i]"


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("exp(A[i,k] + b[i])", {"k": "exp(A[i,k] + b[i])"}),
        ("(A[i,k] + b[i]) / d[i]", {"k": "A[i,k] / d[i]", "": "b[i] / d[i]"}),
        ("d[i] / (A[i,k] + b[i])", {"k": "d[i] / (A[i,k] + b[i])"}),
        ("A[i,k] + b[i] if d[i]", {"k": "A[i,k] if d[i]", "": "b[i] if d[i]"}),
        ("x[k] + b[i] if A[i,k]", {"k": "x[k] + b[i] if A[i,k]"}),
        ("A[i,k] + max[k](A[i,k])", {"k": "A[i,k]", "": "max[k](A[i,k])"}),
    ],
)
def test_what_is_summed_term_by_term(right, terms):
    assert {"".join(loops): str(part) for loops, part in Kernel(f"y[i] = {right}").terms.items()} == terms


def test_only_an_input_with_a_format_is_tested_for_entries():
    kernel = Kernel(
        "S[i,k] = A[i,k] if A[i,k] and D[i,k]; y[i] = any[k](A[i,k]) + (1 if S[i,k])", {"A": "csr"}
    )
    tested = [[str(n) for n in walk(s.right) if isinstance(n, Stored)] for s in kernel.statements]
    assert tested == [["A[i,k]"], ["A[i,k]"]]
    assert kernel.statements[1].expr.endswith("(1 if S[i,k] != 0)")


@pytest.mark.parametrize(
    ("right", "needed", "absent_without_both"),
    [
        ("A[i,k] * B[i,k]", "AB", True),
        ("A[i,k] + B[i,k]", "", True),
        ("A[i,k] / B[i,k]", "A", True),
        ("max(A[i,k], B[i,k])", "", True),
        ("relu(A[i,k]) * exp(B[i,k])", "A", True),
        ("A[i,k] ** 2 + (A[i,k] > 0.5)", "A", True),
        ("A[i,k] if B[i,k]", "AB", True),
        ("sum[k](A[i,k]) * B[i,k]", "B", True),
        ("(A[i,k] < 0.5) + B[i,k]", "", False),
        ("max[k](A[i,k] * B[i,k])", "", False),
    ],
)
def test_absence_follows_from_the_laws(right, needed, absent_without_both):
    tree = Kernel(f"C[i,k] = {right}", {"A": "csr", "B": "csr"} if "B" in right else {"A": "csr"}).right
    assert "".join(access.tensor for access in needed_accesses(tree)) == needed
    assert absent_without(tree, lambda access: True) == absent_without_both
    assert never_absent(tree, lambda access: True) == (not absent_without_both)


def test_comparisons_of_indices_are_allowed_in_every_type():
    for dtype in ("bool", "c64", "i32"):
        condition = Kernel("y[i] = x[k] if k - 1 < 2 * i + 3", dtype=dtype).right.condition
        assert tuple(map(str, compared_indices(condition))) == ("k-1", "2*i+3")


@pytest.mark.parametrize(
    ("expr", "fields", "message"),
    [
        ("y[i] = rellu(x[i])", {}, 'Unknown function "rellu". Did you mean "relu"?'),
        ("y[i] = sum(A[i,k])", {}, "A reduction names its loops, as in sum[k](...)."),
        ("y[i] = max(x[i])", {}, "max takes 2 arguments, but is given 1."),
        ("y[i] = mx[k](A[i,k])", {}, 'Unknown reduction "mx". Did you mean "max"?'),
        ("y[i] = sum[k,k](A[i,k])", {}, "must list one loop or more, each once"),
        ("y[i] = alpha * x[i]", {}, "a scalar is alpha[]"),
        ("y[i] = x[i] ^ 2", {}, "A power is a ** b."),
        ("y[i] = x[i] else 2", {}, 'has no "if"'),
        ("t[i] = x[i] y[i] = t[i]", {}, "column 13: unexpected 'y'"),
        ("t[i] = x[i]; y[i] = t[i] *", {}, "statement 2 at column 14: it ends too soon"),
        ("y[i] = x[i] / 2", {"dtype": "i32"}, '"/" is not defined for the dtype i32. Use one of f64, f32,'),
        ("y[] = max[i](x[i])", {"dtype": "c64"}, '"max" is not defined for the dtype c64'),
        ("y[i] = a[i] - b[i]", {"dtype": "bool"}, '"-" is not defined for the dtype bool'),
        ("y[i] = 2.5 * x[i]", {"dtype": "i64"}, "2.5 is no value of the dtype i64"),
        ("y[i] = 2147483648 * x[i]", {"dtype": "i32"}, "is no value of the dtype i32"),
        ("y[i] = x[i] ** -1", {"dtype": "i64"}, "negative exponent"),
        ("y[i] = 2j * x[i]", {}, "2j is complex, but the dtype is f64"),
        ("y[] = x[i]", {"dtype": "bf16"}, 'Compute in "f32", and give "bf16" to the tensors in [types]'),
        ("y[i] = u8(max(x[i], -1))", {}, "-1 is no value of the dtype u8"),
        ("y[i] = x[i]", {"dtypes": {"y": "f32"}}, "dtypes is for the statements of a program"),
        (TWO_STEPS, {"dtypes": {"x": "f32"}}, 'dtypes names "x", which is no statement'),
        ("y[i] = x[i]", {"types": {"x": "c64"}}, "whose imaginary part the dtype f64 would lose"),
        ("y[i] = x[i]", {"types": {"x": "bf17"}}, 'The type of x: Unknown type "bf17". Did you mean "bf16"?'),
        ("y[i] = x[i]; y[i] = z[i]", {}, "y is assigned twice"),
        ("y[i] = t[i]; t[i] += x[i]", {}, "t is read before the statement that assigns it"),
        ("t[i] = x[i]; y[i] = t[i,i]", {}, "t has two ranks"),
        ("t[i] = x[i]; y[i] = t[i-1]", {}, "The statement for y: t[i-1] reaches below index 0"),
        ("y[i] += x[i]", {"formats": {"y": "sparse"}}, "+= adds in place to a plain array"),
        (TWO_STEPS, {"outputs": ["x"]}, 'outputs names "x", which no statement assigns'),
        (TWO_STEPS, {"outputs": []}, "outputs must be a list of one name or more"),
        ("y[i] = x[k] if A[i,k]", {"formats": {"A": "bsr(2,2)"}}, "its format pads with zeros"),
    ],
)
def test_an_error_names_its_cause(expr, fields, message):
    with refused(message):
        Kernel(expr, **fields)


def test_a_long_product_is_fine():
    kernel = Kernel("y[i] = (A[i,k] + b[i])" + "*2" * 500)
    assert [len(part.factors) for part in kernel.terms.values()] == [501, 501]


@pytest.mark.parametrize(
    "right",
    [
        "x[i]" + "**2" * 2000,
        "x[i]" + "/2" * 2000,
        "not " * 2000 + "x[i]",
        "x[i]" + " if 1" * 1500,
        "x[i]" + " or 1" * 1500,
        "x[i]" + "<1" * 2000,
        "1 if i else " * 700 + "x[i]",
        "(1 if " * 30 + "x[i]" + " else 2)" * 30,
        "x[i]" + "".join(f"; t{n}[i] = x[i]" for n in range(70)),
    ],
    ids=lambda right: right[:16],
)
def test_a_long_chain_meets_a_limit(right):
    with refused("past the limit", LimitError):
        Kernel(f"y[i] = {right}")


def test_the_deepest_tree_can_be_printed_and_pickled():
    kernel = Kernel("y[i] = x[i]" + " / 2" * 79)
    assert pickle.loads(pickle.dumps(kernel)).terms == Kernel(kernel.expr).terms


def test_inputs_outputs_and_intermediates():
    expr = "q[i] = A[i,k] * p[k]; r[i] += q[i]; d[] = p[i] * r[i]"
    kernel = Kernel(expr)
    assert (kernel.inputs, kernel.intermediates, kernel.outputs) == (("A", "p", "r"), ("q",), ("r", "d"))
    assert Kernel(expr, outputs=["d", "q"]).outputs == ("q", "r", "d")
    assert kernel.loops == ("q.i", "q.k", "r.i", "d.i")
    assert [statement.adds for statement in kernel.statements] == [False, True, False]


@pytest.mark.parametrize(
    ("right", "formats", "expected"),
    [
        ("exp(D[i,j]) if A[i,j]", {"A": "csc"}, CSC),
        ("A[i,j] + B[i,j]", {"A": "dcsr", "B": "csr"}, DCSR),
        ("A[i,k] * B[k,j]", {"A": "csc", "B": "csc"}, CSR),
        ("A[i,j] * 2", {"A": "bsr(2,2)"}, CSR),
        ("A[i,j] * 2", {"A": "csr", "T": "dense"}, None),
        ("A[i,k] * D[k,j]", {"A": "csr"}, None),
        ("A[i,j] + D[i,j]", {"A": "csr"}, None),
        ("exp(A[i,j])", {"A": "csr"}, None),
    ],
)
def test_the_format_of_an_intermediate(right, formats, expected):
    kernel = Kernel(f"T[i,j] = {right}; y[i] = T[i,j]", formats)
    for copy in (kernel, Kernel(**kernel.to_dict())):
        assert [statement.formats.get("T") for statement in copy.statements] == [expected] * 2
    assert "T" not in kernel.replace(outputs=["T", "y"]).statements[0].formats


def test_a_kernel_file_with_every_new_key(tmp_path):
    tables = '[types]\nR = "i8"\n[sizes]\nk = 3\ny.k = 4'
    (tmp_path / "mine.toml").write_text(
        f'expr = "{TWO_STEPS}"\noutputs = ["t", "y"]\ndtype = "i32"\n{tables}'
    )
    kernel = load_kernel(tmp_path / "mine.toml")
    assert (kernel.type_of("R").numpy, kernel.type_of("y").numpy) == (np.int8, np.int32)
    assert kernel.sizes == {"t.k": 3, "y.k": 4}
    for copy in (Kernel(**json.loads(kernel.key)), pickle.loads(pickle.dumps(kernel))):
        assert (copy, copy.outputs, copy.statements) == (kernel, ("t", "y"), kernel.statements)


def test_a_kernel_of_the_first_release_keeps_its_key():
    assert Kernel("y[i]=-A[i,k]*1e20+-2*b[i]", {"A": "csr", "b": "dense"}, {"k": 3}).key == (
        '{"dtype": "f64", "expr": "y[i] = -A[i,k] * 1e+20 - 2 * b[i]", "formats": {"A": "(d0, d1) -> '
        '(d0 : dense, d1 : compressed)"}, "loops": ["i", "k"], "matrix": "A", "sizes": {"k": 3}, "views": {}}'
    )


def test_the_format_dense_is_told_apart_from_none():
    kernel = Kernel(SPMV, {"A": "dense"})
    changed = kernel.replace(formats={"x": "sparse"}, dtype="f32")
    assert pickle.loads(pickle.dumps(changed)).stated_dense == {"A"}
    assert not kernel.replace(formats={"A": "csr"}).stated_dense


def test_loop_names_are_local_and_extents_pass_through_intermediates():
    problem = infer_problem(Kernel(TWO_STEPS, sizes={"i": 2}), {"R": (6, 9)})
    assert [part.extents for part in problem.statements] == [{"i": 9, "k": 6}, {"i": 6, "k": 9}]
    assert problem.shapes == {"t": (9,), "y": (6,), "R": (6, 9), "x": (6,)}


def test_windows_shrink_from_statement_to_statement():
    kernel = Kernel("t[i] = x[i+p] * w[p]; y[i] = t[i+p] * w[p]", sizes={"i": 4})
    signal, window = np.ones(20), np.ones(3)
    expected = np.correlate(np.correlate(signal, window), window).shape
    assert infer_problem(kernel, {"x": signal.shape, "w": window.shape}).output_shape == expected


def test_a_clash_across_statements_names_both_operands():
    with refused("i is 4 in a[i], but k, its equal, is 5 in b[k]", MisfitError):
        infer_problem(Kernel("t[i] = a[i]; d[] = t[k] * b[k]"), {"a": (4,), "b": (5,)})


def test_all_missing_extents_are_listed_with_the_way_to_give_them(tmp_path):
    expr = "C[i,l] = A[i,k] * B[k,j] * W[j,l]"
    (tmp_path / "mine.toml").write_text(f'expr = "{expr}"')
    for kernel, how in [
        (Kernel(expr), 'as in sizes={"l": 32, "j": 32}'),
        (load_kernel(tmp_path / "mine.toml"), "under [sizes], as in l = 32 and j = 32"),
    ]:
        with refused(f"Nothing settles the extents of l, j. Give them {how}", UnknownExtentError) as caught:
            infer_problem(kernel, {"A": (2, 3)})
        assert str(caught.value).endswith("--size l=32 --size j=32, or pass an operand that has them: B, W.")


def test_dynamic_extents_spread_over_equal_dimensions():
    problem = infer_problem(Kernel(TWO_STEPS), {"R": (6, 9)})
    assert problem.with_dynamic(["y.i"]).dynamic == {"t.k", "y.i"}
    assert problem.with_dynamic(["i"]) == problem.with_dynamic(True)
    assert [part.dynamic for part in problem.with_dynamic(["y.i"]).statements] == [{"k"}, {"i"}]
    with refused('dynamic names "q", which is no loop'):
        problem.with_dynamic(["q"])


def test_a_window_keeps_its_size():
    problem = infer_problem(Kernel("Y[b,i] = X[b,i+p] * w[p]"), {"X": (2, 9), "w": (3,)})
    assert problem.with_dynamic(True).resized({"X": (5, 9)}).output_shape == (5, 7)
    with refused("The extent of i cannot be dynamic"):
        problem.with_dynamic(["i"])


def test_resizing_checks_the_shapes():
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j] + A[2,k]")
    problem = infer_problem(kernel, {"A": (4, 5), "B": (5, 8)}).with_dynamic(["i", "k"])
    shapes = {"A": (7, 3), "B": (3, 8)}
    assert problem.resized(shapes) == infer_problem(kernel, shapes).with_dynamic(["i", "k"])
    for wrong, message in [
        ({"B": (4, 8)}, "k is 3 in A[i,k], but 4 in B[k,j]"),
        ({"B": (3, 9)}, "B has the shape (3, 9), but the kernel was compiled for (?, 8)"),
        ({"A": (2, 3)}, "In A[2,k], 2 runs from 2 to 2"),
    ]:
        with refused(message, MisfitError):
            problem.resized(shapes | wrong)
