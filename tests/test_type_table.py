"""Every operator and reduction, over pairs of types, against NumPy and PyTorch, in value and in type.

The cases of a pair are the statements of one program. `--all-cases` runs every pair, and not a sample.
"""

import itertools
import operator
import random

import numpy as np
import pytest
import scipy.special
from scipy import sparse

import autotune
from autotune.language.operators import OPERATORS, REDUCERS
from autotune.language.types import TYPES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Sparse")
PAIRS = list(itertools.product(TYPES, repeat=2))
ROWS, COLUMNS = 19, 7
COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
ORDERED = ["<", "<=", ">", ">=", "min", "max", "relu", "%", "//", "leaky_relu"]
ORDERED += (REAL := ["log1p", "log2", "expm1", "erf", "sign", "floor", "ceil", "round"])
UNARY = ["exp", "log", "sqrt", "abs", "tanh", "sigmoid", "relu", "sin", "cos", "conj", "real", "imag", "not"]
UNARY += ["isnan", *REAL]
BINARY = ["+", "-", "*", "/", "**", "%", "//", "min", "max", *COMPARISONS, "and", "or"]


def pytest_generate_tests(metafunc):
    everything, rng = metafunc.config.getoption("all_cases"), random.Random(metafunc.function.__name__)
    hosts = {"numpy": 2, "torch": 1}
    for names, cases in (("first, second", PAIRS), ("first", [(name,) for name in TYPES])):
        if "host" in metafunc.fixturenames and names.split(", ")[-1] in metafunc.fixturenames:
            chosen = [
                (h, *c) for h, n in hosts.items() for c in (cases if everything else rng.sample(cases, n))
            ]
            return metafunc.parametrize(f"host, {names}", chosen, indirect=["host"])
    return None


class NumPy:
    name, library = "numpy", np

    def tensor(self, array):
        return array

    def array(self, tensor):
        return np.asarray(tensor)

    def sparse(self, array):
        return sparse.csr_array(array) if array.dtype.itemsize > 2 or array.dtype.kind in "iub" else None

    def run(self, program, **operands):
        return autotune.evaluate(program, **operands)

    def function(self, name):
        special = {"relu": lambda a: np.maximum(a, a.dtype.type(0)), "sigmoid": self.sigmoid}
        return special.get(name) or getattr(scipy.special if name == "erf" else np, name)

    def sigmoid(self, a):
        return (1 / (1 + np.exp(-a.astype(np.result_type(a.dtype, np.float64))))).astype(np.exp(a).dtype)


class PyTorch:
    name = "torch"

    def __init__(self):
        self.library = pytest.importorskip("torch")
        import autotune.torch  # noqa: F401

    def tensor(self, array):
        if array.dtype == TYPES["bf16"].numpy:
            return self.library.from_numpy(array.astype("f")).bfloat16()
        return self.library.from_numpy(array)

    def array(self, tensor):
        if tensor.dtype == self.library.bfloat16:
            return tensor.float().numpy().astype(TYPES["bf16"].numpy)
        return tensor.resolve_conj().numpy()

    def sparse(self, array):
        indices = np.nonzero(array)
        values = self.tensor(array[indices])
        return autotune.torch.Sparse("coo", array.shape, (self.tensor(np.array(indices)),), values)

    def run(self, program, **operands):
        return autotune.torch.function(program)(**operands)

    def function(self, name):
        return getattr(self.library, name)


@pytest.fixture
def host(request):
    return {"numpy": NumPy, "torch": PyTorch}[request.param]()


def samples(type, seed, shape=(61,), small=False):
    """With the type's extremes and special values, unless they are to be `small`."""
    rng, element = np.random.default_rng(seed), TYPES[type]
    if element.kind == "bool":
        return rng.random(shape) < 0.5
    if element.exact:
        limits = np.iinfo(element.numpy)
        pool = [0, 1, 2, 3, 7, 100, 127, *([-1, -2, -100] if limits.min else [200])]
        return rng.choice(np.array(pool + ([] if small else [limits.min, limits.max]), element.numpy), shape)
    pool = [0, 1, -1, 2, 0.5, -2.5, 3, *([] if small else [0.1, 100, 127])]
    if element.kind == "complex":
        return (rng.choice(pool[:8], shape) + 1j * rng.choice(pool[:8], shape)).astype(element.numpy)
    return rng.choice(pool + ([] if small else [np.inf, -np.inf, np.nan]), shape).astype(element.numpy)


def answer(compute, *arguments):
    """None where the host has none."""
    try:
        return compute(*arguments)
    except (TypeError, RuntimeError, NotImplementedError, OverflowError):
        return None


def assert_same(found, expected, label):
    assert found.dtype == expected.dtype, label
    if found.dtype.kind in "iub":
        np.testing.assert_array_equal(found, expected, label)
        return
    epsilon = {"float16": 2**-10, "bfloat16": 2**-7}.get(found.dtype.name) or 32 * np.finfo(found.dtype).eps
    # The parts of a complex infinity or NaN are anyone's guess.
    kept = np.isfinite(expected) if found.dtype.kind == "c" else slice(None)
    found, expected = (
        each[kept].astype(complex if each.dtype.kind == "c" else float) for each in (found, expected)
    )
    np.testing.assert_allclose(found, expected, 2 * epsilon, epsilon / 8, err_msg=label)


def check(host, cases, **operands):
    """`cases` has what the host gives for each right side. A kernel has at most 32 statements."""
    cases = {right: expected for right, expected in cases.items() if expected is not None}
    if not cases:
        return
    program = "\n".join(f"r{n}[i] = {right}" for n, right in enumerate(cases))
    results = host.run(program, **{name: x for name, x in operands.items() if f"{name}[" in program})
    for (right, expected), found in zip(cases.items(), results if len(cases) > 1 else [results], strict=True):
        assert_same(
            host.array(found), expected if isinstance(expected, np.ndarray) else host.array(expected), right
        )


def binary(host, name):
    named = {"min": "minimum", "max": "maximum", "and": "logical_and", "or": "logical_or"}
    symbols = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "**": "pow", **COMPARISONS}
    symbols |= {"%": "mod", "//": "floordiv"}
    return host.function(named[name]) if name in named else getattr(operator, symbols[name])


def spelled(name, left, right):
    return f"{name}({left}, {right})" if name in ("min", "max") else f"{left} {name} {right}"


def defined(names, *types):
    """NumPy orders complex numbers, which the language refuses."""
    is_complex = any(TYPES[type].kind == "complex" for type in types)
    return [name for name in names if not (is_complex and name.removeprefix("arg") in ORDERED)]


def common_type(host, x, y):
    """Where the host has none, a statement that mixes the two is refused."""
    tensors = [host.tensor(each.ravel()[:1]) for each in (x, y)]
    dtype = answer(np.result_type if host.name == "numpy" else host.library.result_type, *tensors)
    if dtype is None:
        with pytest.raises(autotune.DataError, match="no common type"):
            host.run("r[i] = x[i] + y[i]", x=tensors[0], y=tensors[1])
        return None
    return dtype if host.name == "numpy" else host.array(host.library.empty(0, dtype=dtype)).dtype


def test_the_table_has_every_operator():
    assert {*UNARY, *BINARY, *TYPES} == {*OPERATORS, "-"} - {"leaky_relu"}


def test_operators_of_two_values(host, first, second):
    # PyTorch rounds an integer to the half beside it, which may overflow. We round only the result.
    rounds = host.name == "torch" and (TYPES[first].is_half or TYPES[second].is_half)
    x, y = (samples(t, seed, small=rounds and TYPES[t].exact) for seed, t in enumerate((first, second), 1))
    if common_type(host, x, y) is None:
        return
    n = samples(second, 3, small=True)
    n = np.minimum(np.abs(n), 7).astype(n.dtype) if n.dtype.kind in "iu" else n
    x, y, n = map(host.tensor, (x, y, n))
    cases = {
        spelled(name, "x[i]", "y[i]"): answer(binary(host, name), x, y)
        for name in defined(BINARY, first, second)
        if name != "**"
    }
    base = host.tensor(samples(first, 4, small=True))
    cases["b[i] ** n[i]"] = answer(operator.pow, base, n)
    cases["x[i] if y[i] else n[i]"] = answer(lambda: host.library.where(y != 0, x, n))
    cases["x[i] if y[i]"] = answer(lambda: host.library.where(y != 0, x, host.library.zeros_like(x)))
    check(host, cases, x=x, y=y, b=base, n=n)


def test_operators_of_one_value(host, first):
    x = host.tensor(samples(first, 1, small=TYPES[first].exact))
    cases = {
        f"{name}(x[i])": answer(host.function("logical_not" if name == "not" else name), x)
        for name in defined(UNARY, first)
        # SciPy has no 16-bit floats.
        if not (name == "erf" and host.name == "numpy" and TYPES[first].is_half)
    }
    check(host, cases | {"-x[i]": answer(operator.neg, x)}, x=x)


@pytest.mark.parametrize("number", [3, 0.1, 2.0])
def test_operators_with_a_number(host, first, number):
    """As a literal, and as an operand."""
    x, cases = host.tensor(samples(first, 1)), {}
    for name in defined(["+", "-", "*", "/", "**", "<", "==", *(["max"] * (host.name == "numpy"))], first):
        expected = answer(binary(host, name), x, number)
        cases |= {spelled(name, "x[i]", each): expected for each in (repr(number), "a[]")}
    check(host, cases, x=x, a=number)


def test_reductions(host, first, second):
    A, x = samples(first, 1, (ROWS, COLUMNS), small=True), samples(second, 2, (COLUMNS,), small=True)
    A[np.random.default_rng(0).random(A.shape) < 0.4], A[3] = 0, 0
    if (common := common_type(host, A, x)) is None:
        return
    is_exact, stored = common.kind in "iub", A != 0
    total = np.dtype("u8" if common == np.uint64 else "i8") if is_exact else common
    wide = total if is_exact else np.result_type(common.newbyteorder("="), np.float64)
    a, b = A.astype(common), x.astype(common)
    terms = a.astype(wide) + b.astype(wide)
    cases = {
        "A[i,k] * x[k]": a @ b if common.kind == "b" else (a.astype(wide) @ b.astype(wide)).astype(total),
        "sum[k](A[i,k] + x[k])": terms.sum(1).astype(total),
        "prod[k](A[i,k] + x[k])": terms.prod(1).astype(total),
        "any[k](A[i,k] and x[k])": (stored & (x != 0)).any(1),
        "all[k](A[i,k] or x[k])": (stored | (x != 0)).all(1),
        "sum[k](1 if A[i,k] and x[k])": (stored & (x != 0)).sum(1),
    }
    for name, reduce in ({"min": np.min, "max": np.max} if common.kind != "c" else {}).items():
        limits = (False, True) if common.kind == "b" else (-np.inf, np.inf)
        least, greatest = (np.iinfo(common).min, np.iinfo(common).max) if common.kind in "iu" else limits
        start = greatest if name == "min" else least
        cases[f"{name}[k](A[i,k] * x[k])"] = reduce(a * b, 1)
        cases[f"{name}[k](A[i,k] + x[k] if A[i,k])"] = reduce(a + b, 1, where=stored, initial=start)
        cases[f"arg{name}[k](A[i,k] * x[k])"] = getattr(a * b, f"arg{name}")(1)
    assert {right.partition("[")[0] for right in cases} >= set(defined(REDUCERS, first, second))
    matrix = host.sparse(A)
    check(host, cases, A=host.tensor(A) if matrix is None else matrix, x=host.tensor(x))
