"""The kernel that is read from a generic computes what mlir-runner does, whatever its output held."""

import ast
import re
from dataclasses import dataclass
from random import Random

import numpy as np
import pytest
from mlir_modules import CASES, numbers_in, printed_by
from scipy import sparse
from test_mlir_support import needs_mlir

import autotune
from autotune import KernelError
from autotune.mlir.reading.reader import read_mlir

pytestmark = needs_mlir

DATA = {
    "A": np.array([[3, 0, -2, 0], [0, 0, 0, 0], [-1, 0, 7, 2.0]]),
    "B": np.array([[1, 2, -3, 0], [0, -2, 0, 5], [0, 4, 6, 2.0]]),
    "Y": np.array([[0, 2, 1, 0], [0, 4, -3, 0], [4, 0, 0, -1.0]]),
}
LEVELS = {"": "", "csr": "i : dense, k : compressed", "csc": "k : dense, i : compressed"}
LEVELS |= {"dcsr": "i : compressed, k : compressed", "full": "i : dense, k : dense"}


def region(operation):
    return f"{{ ^bb0(%p: f64, %q: f64): %v = arith.{operation} %p, %q : f64 sparse_tensor.yield %v : f64 }}"


TIMES = "%m = arith.mulf %a, %b : f64"
SHIFTED_PRODUCT = "%s = arith.addf %a, %c : f64 %m = arith.mulf %s, {} : f64 %r = arith.addf %y, %m : f64"
KEEP = "present={ ^bb0(%p: f64): sparse_tensor.yield %p : f64 } absent={}"
FILLED_IN = f"%r = sparse_tensor.unary %y : f64 to f64 {KEEP[:-1]} sparse_tensor.yield %c : f64 }}"
UPDATES = {
    "least": f"%r = sparse_tensor.reduce %y, %a, %c : f64 {region('minimumf')}",
    "total": f"%r = sparse_tensor.reduce %y, %a, %c : f64 {region('addf')}",
    "product": f"{TIMES} %r = sparse_tensor.reduce %y, %m, %c : f64 {region('mulf')}",
    "greatest number": f"{TIMES} %r = sparse_tensor.reduce %m, %y, %c : f64 {region('maxnumf')}",
    "sum": f"{TIMES} %r = arith.addf %y, %m : f64",
}
ELEMENTWISE = {
    "stored": f"%r = sparse_tensor.unary %a : f64 to f64 {KEEP}",
    "times": "%r = arith.mulf %a, %b : f64",
    "scaled": "%r = arith.mulf %y, %a : f64",
    "doubled": "%r = arith.addf %y, %y : f64",
    "grown": "%m = arith.mulf %y, %c : f64 %r = arith.addf %y, %m : f64",
    "shifted": "%m = arith.mulf %y, %c : f64 %r = arith.addf %a, %m : f64",
    "overlap": f"%r = sparse_tensor.binary %a, %y : f64, f64 to f64 overlap={region('addf')}"
    " left={} right={}",
    "own entries": f"%u = sparse_tensor.unary %y : f64 to f64 {KEEP} %r = arith.mulf %u, %c : f64",
    "sum": UPDATES["sum"],
}


def compared(predicate, then="%r = arith.addf %t, %c : f64", sides="%a, %b"):
    return f"%g = arith.cmpf {predicate}, {sides} : f64 %t = arith.uitofp %g : i1 to f64 {then}"


@dataclass(frozen=True)
class Case:
    """A generic over A[i,k], B[i,k] and Y, whose elements are %a, %b and %y. %c is 5."""

    body: str
    loops: str
    """Those of Y."""
    start: str = "argument"
    """Or "empty", or a number."""
    A: str = "csr"
    B: str = ""
    Y: str = ""
    attributes: str = ""
    has_nan: bool = False

    def values(self, tensor):
        if tensor == "Y":
            return DATA["Y"][tuple(slice(None) if loop in self.loops else 2 for loop in "ik")]
        return np.where(self.has_nan & np.isin(DATA[tensor], [-3, 2]), np.nan, DATA[tensor])

    def type(self, tensor, encoded=True):
        loops = self.loops if tensor == "Y" else "ik"
        levels = LEVELS[getattr(self, tensor)] if encoded and loops else ""
        if levels and len(loops) == 1:
            levels = f"{loops} : {levels.split()[-1]}"
        encoding = levels and f", #sparse_tensor.encoding<{{ map = ({', '.join(loops)}) -> ({levels}) }}>"
        return f"tensor<{''.join(f'{n}x' for n in self.values(tensor).shape)}f64{encoding}>"

    @property
    def function(self):
        a, b, y = map(self.type, "ABY")
        start = {"argument": "", "empty": f"%S = tensor.empty() : {y}"}.get(
            self.start, f"%S = arith.constant dense<{self.start}> : {y}"
        )
        maps = ", ".join(f"affine_map<(i, k) -> ({', '.join(loops)})>" for loops in ("ik", "ik", self.loops))
        kinds = ", ".join('"parallel"' if loop in self.loops else '"reduction"' for loop in "ik")
        return f"""func.func @f(%A: {a}, %B: {b}, %Y: {y}) -> {y} {{
          %c = arith.constant 5.0 : f64
          {start}
          %0 = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
              ins(%A, %B : {a}, {b}) outs({"%S" if start else "%Y"} : {y}) attrs = {{{self.attributes}}} {{
          ^bb0(%a: f64, %b: f64, %y: f64):
            {self.body}
            linalg.yield %r : f64
          }} -> {y}
          return %0 : {y}
        }}"""

    def result_of_mlir(self):
        lines = []
        for tensor in "ABY":
            plain, values = self.type(tensor, encoded=False), self.values(tensor).tolist()
            lines += [
                f"%{tensor}.0 = arith.constant dense<{values}> : {plain}".replace(
                    "nan", "0x7FF8000000000000"
                ),
                f"%{tensor}.1 = bufferization.alloc_tensor() copy(%{tensor}.0) : {plain}",
                f"%{tensor} = sparse_tensor.convert %{tensor}.1 : {plain} to {self.type(tensor)}",
            ]
        printed = printed_by(f"""{self.function}
        func.func private @printMemrefF64(tensor<*xf64>)
        func.func @main() {{
          {" ".join(lines)}
          %0 = call @f(%A, %B, %Y) : ({", ".join(map(self.type, "ABY"))}) -> {self.type("Y")}
          %1 = sparse_tensor.convert %0 : {self.type("Y")} to {plain}
          %2 = tensor.cast %1 : {plain} to tensor<*xf64>
          call @printMemrefF64(%2) : (tensor<*xf64>) -> ()
          return
        }}""")
        return printed and numbers_in(printed.partition("data =")[2])

    def result_of_kernel(self):
        kernel = read_mlir(self.function, "case")
        result = computed(kernel, {tensor: self.values(tensor) for tensor in "ABY"})
        # Of a sum into an argument, the kernel is only what is added.
        adds = self.start == "argument" and "Y" not in kernel.inputs and "addf" in self.body
        return result, result + self.values("Y").ravel() * adds


def computed(kernel, arrays):
    operands = {
        name: sparse.coo_array(arrays[name]) if name in kernel.formats else np.asarray(arrays[name])
        for name in kernel.inputs
    }
    result = autotune.compile(kernel, operands, order=autotune.orders(kernel)[0].order)(**operands)
    return np.ravel(result.toarray() if sparse.issparse(result) else result)


def assert_agrees(case, theirs):
    assert any(np.allclose(ours, theirs, equal_nan=True) for ours in case.result_of_kernel()), (case, theirs)


def test_a_random_generic_is_read_as_it_runs_or_is_refused(module_seed):
    random = Random(module_seed)
    loops = random.choice(["ik", "ik", "ik", "i", "k", "i", "k", ""])
    output = random.choice(["", "", "csr", "full"]) if loops else ""
    body = random.choice(list((ELEMENTWISE if loops == "ik" else UPDATES).values()))
    # A plain tensor.empty holds anything, and MLIR has no constant with an encoding.
    starts = ["empty"] if output else ["0.0", "5.0", "-1.0", *["empty"] * ("%y" not in body)]
    formats = random.choice(["csr", "csr", "dcsr", "csc"]), random.choice(["", "", "csr"]), output
    case = Case(body, loops, random.choice([*starts, "argument"]), *formats, has_nan="maxnumf" in body)
    if (theirs := case.result_of_mlir()) is None:
        pytest.skip("MLIR cannot compile it.")
    try:
        assert_agrees(case, theirs)
    except KernelError as error:
        assert re.search("Fill the output with the identity|uses no input", str(error))


@pytest.mark.parametrize(
    "case",
    [
        Case(UPDATES["least"], "k"),
        Case(UPDATES["least"], "i", "-1.0"),
        Case(UPDATES["least"], "i", "-1.0", A="csc"),
        Case(UPDATES["total"], "i", "empty", Y="csr"),
        Case(UPDATES["total"], "k", "empty", Y="csr"),
        Case(UPDATES["greatest number"], "k", has_nan=True),
        *(Case(SHIFTED_PRODUCT.format(factor), "i", "0.0") for factor in ("%s", "%b", "%c")),
        Case(ELEMENTWISE["stored"], "ik", Y="full"),
        Case(ELEMENTWISE["scaled"], "ik"),
        *(Case(compared(predicate), "ik", B="csr") for predicate in ("oeq", "ule", "oge", "ord", "one")),
        Case(compared("oeq"), "ik"),
        Case(compared("ole", sides="%a, %c"), "ik"),
        Case(compared("ole", "%r = arith.mulf %y, %t : f64"), "ik", B="csr"),
        Case(compared("oeq", "%r = arith.addf %y, %t : f64"), "i", "0.0", B="csr"),
        Case(ELEMENTWISE["overlap"], "ik"),
        Case(ELEMENTWISE["doubled"], "ik", Y="csr"),
        Case(ELEMENTWISE["grown"], "ik", Y="csr"),
        Case("%r = arith.maxnumf %b, %c : f64", "ik", A="", has_nan=True),
        Case("%n = arith.negf %y : f64 %r = arith.minnumf %b, %n : f64", "ik", A="", has_nan=True),
        Case("%r = arith.maxnumf %y, %b : f64", "i", A="", has_nan=True),
        Case("%t = arith.cmpf ogt, %b, %y : f64 %r = arith.select %t, %b, %y : f64", "i", A="", has_nan=True),
    ],
)
def test_a_generic_is_read_as_it_runs(case):
    assert_agrees(case, case.result_of_mlir())


@pytest.mark.parametrize("name", ["reduce-columns", "unary-into-fill", "f16-constant"])
def test_a_module_is_read_as_it_runs(name):
    text = (CASES / f"{name}.mlir").read_text()
    kernel = read_mlir(text, name)
    operands = map(ast.literal_eval, re.findall(r"%(?:d0|y) = arith.constant dense<(.*?)>", text))
    result = computed(kernel, {t: np.array(v, kernel.type_of("A").numpy) for t, v in zip("AY", operands)})
    assert result.tolist() == numbers_in(printed_by(text))


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case(UPDATES["least"], "i", A="dcsr"), "Fill the output with the identity"),
        (Case(UPDATES["product"], "i", B="csc"), "Fill the output with the identity"),
        (Case("%t = arith.cmpf ogt, %y, %b : f64 %r = arith.select %t, %y, %b : f64", "i"), "other is NaN"),
        (Case(FILLED_IN, "ik", Y="csr"), "cannot add entries"),
    ],
)
def test_what_has_no_one_result_in_mlir_is_refused(case, cause):
    with pytest.raises(KernelError, match=cause):
        read_mlir(case.function, "case")


@pytest.mark.parametrize("attribute", ["sorted = true", "sorted = false", "sorted"])
def test_mlir_keeps_an_order_whatever_the_value_of_sorted(attribute):
    case = Case(UPDATES["least"], "k", A="", attributes=attribute)
    assert read_mlir(case.function, "case").pinned == ("i", "k")
