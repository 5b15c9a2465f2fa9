"""What a generic's body is read as, and that this computes what MLIR's own code does on the same data."""

import contextlib
import re
from dataclasses import dataclass
from random import Random

import numpy as np
import pytest
from scipy import sparse
from test_mlir_support import needs_mlir

from autotune import Error, KernelError
from autotune.language.extents import infer_problem
from autotune.measure.reference.statements import expected_result
from autotune.mlir.reading.reader import read_mlir
from autotune.mlir.tools import find_mlir_opt

ENCODINGS = """#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#SV = #sparse_tensor.encoding<{ map = (i) -> (i : compressed) }>
"""
DATA = {
    "A": np.array([[3, 0, -2, 0], [0, 0, 0, 0], [-1, -4, 0, 2]]),
    "B": np.array([[1, 2, -3, 0], [0, -2, 0, 5], [0, 4, 0, 2]]),
    "Y": np.array([[0, 2, 1, 0], [0, 0, -3, 0], [4, 0, 0, -1]]),
}
C64, C128 = "complex<f32>", "complex<f64>"


@dataclass(frozen=True)
class Case:
    """A generic over `A[i,k]`, `B[i,k]` and `Y[i,k]` or `Y[i]`, whose elements are %a, %b and %y."""

    right: str
    """What it should be read as."""
    body: str
    """It defines %r. A `T` stands for the type of A's elements."""
    types: str = "f64 f64 f64"
    formats: str = "A"
    """The tensors with an encoding."""
    reduces: bool = False
    start: str | None = None
    """The number that Y is filled with, "empty", or None if it is an argument."""
    scale: int = 1

    def element(self, tensor):
        return self.types.split()["ABY".index(tensor)]

    def type(self, tensor, encoded=True):
        vector = tensor == "Y" and self.reduces
        encoding = (", #SV" if vector else ", #CSR") if encoded and tensor in self.formats else ""
        return f"tensor<{'3' if vector else '3x4'}x{self.element(tensor)}{encoding}>"

    def values(self, tensor):
        values = DATA[tensor][:, 2] if tensor == "Y" and self.reduces else DATA[tensor]
        if self.element(tensor) == "i1":
            return values > 0
        return values * (1 - 0.5j if "complex" in self.element(tensor) else self.scale)

    def function(self, name="f"):
        a, b, y = map(self.type, "ABY")
        start = {None: "", "empty": f"%S = tensor.empty() : {y}"}.get(
            self.start, f"%S = arith.constant dense<{self.start}> : {y}"
        )
        maps = ", ".join(
            f"affine_map<(i, k) -> ({s})>" for s in ("i, k", "i, k", "i" if self.reduces else "i, k")
        )
        inner = "reduction" if self.reduces else "parallel"
        body = re.sub(r"\bT\b", self.element("A"), self.body).replace(";", "\n")
        return f"""func.func @{name}(%A: {a}, %B: {b}, %Y: {y}) -> {y} {{
          %one = arith.constant 1.0 : f64
          %zero = arith.constant 0.0 : f64
          %inf = arith.constant 0x7FF0000000000000 : f64
          {start}
          %0 = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel", "{inner}"]}}
              ins(%A, %B : {a}, {b}) outs({"%S" if start else "%Y"} : {y}) {{
          ^bb0(%a: {self.element("A")}, %b: {self.element("B")}, %y: {self.element("Y")}):
            {body}
            linalg.yield %r : {self.element("Y")}
          }} -> {y}
          return %0 : {y}
        }}
        """


def region(arguments, steps, yielded="%v : f64"):
    label = f"^bb0({', '.join(f'%{name}: f64' for name in arguments)}):" if arguments else ""
    return f"{{ {label} {steps}; sparse_tensor.yield {yielded} }}"


PLUS, TIMES = region("pq", "%v = arith.addf %p, %q : f64"), region("pq", "%v = arith.mulf %p, %q : f64")
LEAST = region("pq", "%c = arith.cmpf olt, %p, %q : f64; %v = arith.select %c, %p, %q : f64")
INDICES = "%i = linalg.index 0 : index; %k = linalg.index 1 : index"
BINARY = "sparse_tensor.binary %a, %b : f64, f64 to f64"
CASES = {
    "functions": Case(
        "exp(A[i,k]) / sqrt(abs(B[i,k]) + 1)",
        "%e = math.exp %a : T; %m = math.absf %b : T; %s = arith.addf %m, %one : T; %q = math.sqrt %s : T;"
        "%r = arith.divf %e, %q : T",
    ),
    "more functions": Case(
        "sin(A[i,k]) / cos(A[i,k]) * tanh(B[i,k]) + 2 ** B[i,k]",
        "%t = math.tan %a : T; %h = math.tanh %b : T; %e = math.exp2 %b : T; %r = math.fma %t, %h, %e : T",
    ),
    "relu as a select": Case(
        "relu(A[i,k])", "%c = arith.cmpf ugt, %a, %zero : T; %r = arith.select %c, %a, %zero : T"
    ),
    "a select that drops NaN": Case(
        "A[i,k] if A[i,k] > 0", "%c = arith.cmpf ogt, %a, %zero : T; %r = arith.select %c, %a, %zero : T"
    ),
    "a comparison": Case("A[i,k] <= B[i,k]", "%r = arith.cmpf ole, %a, %b : T", "f32 f32 i1"),
    "an unordered comparison": Case(
        "B[i,k] if A[i,k] < 1 or A[i,k] != A[i,k] else A[i,k]",
        "%c = arith.cmpf ult, %a, %one : T; %r = arith.select %c, %b, %a : T",
    ),
    "a triangle": Case(
        "A[i,k] if k <= i",
        f"{INDICES}; %c = arith.cmpi ule, %k, %i : index; %r = arith.select %c, %a, %zero : T",
    ),
    "an index as a number": Case(
        "A[i,k] * k",
        f"{INDICES}; %n = arith.index_cast %k : index to i64; %f = arith.sitofp %n : i64 to T;"
        "%r = arith.mulf %a, %f : T",
    ),
    "bytes in 32 bits": Case(
        "A[i,k] * B[i,k]",
        "%p = arith.extsi %a : i8 to i32; %q = arith.extui %b : i8 to i32; %m = arith.muli %p, %q : i32;"
        "%r = arith.addi %y, %m : i32",
        "i8 i8 i32",
        reduces=True,
        start="0",
        scale=25,
    ),
    "bytes that wrap": Case(
        "A[i,k] * B[i,k]",
        "%m = arith.muli %a, %b : T; %r = arith.addi %m, %y : T",
        "i8 i8 i8",
        reduces=True,
        start="0",
        scale=25,
    ),
    "a large integer": Case(
        f"A[i,k] * {2**53 + 1}",
        f"%c = arith.constant {2**53 + 1} : T; %r = arith.muli %a, %c : T",
        "i64 i64 i64",
    ),
    "halves": Case(
        "A[i,k] * B[i,k]",
        "%p = arith.extf %a : f16 to f32; %q = arith.extf %b : f16 to f32; %m = arith.mulf %p, %q : f32;"
        "%r = arith.truncf %m : f32 to f16",
        "f16 f16 f16",
    ),
    "the error of rounding": Case(
        "A[i,k] - bf16(A[i,k])",
        "%n = arith.truncf %a : T to bf16; %w = arith.extf %n : bf16 to T; %r = arith.subf %a, %w : T",
        "f32 f32 f32",
        scale=257,
    ),
    "a sum of rounded products": Case(
        "f16(f32(A[i,k] * B[i,k]))",
        "%m = arith.mulf %a, %b : T; %n = arith.truncf %m : T to f16; %w = arith.extf %n : f16 to T;"
        "%r = arith.addf %y, %w : T",
        "f32 f32 f32",
        reduces=True,
        start="0.0",
        scale=67,
    ),
    "a widened product": Case(
        "f16(f32(A[i,k] * B[i,k]))",
        "%m = arith.mulf %a, %b : T; %r = arith.extf %m : T to f32",
        "f16 f16 f32",
        scale=67,
    ),
    "integers through a narrow float": Case(
        "f16(A[i,k])",
        "%n = arith.sitofp %a : T to f16; %r = arith.extf %n : f16 to f32",
        "i32 i32 f32",
        scale=2049,
    ),
    "to integers": Case(
        "A[i,k] * 0.75",
        "%c = arith.constant 0.75 : T; %m = arith.mulf %a, %c : T; %r = arith.fptosi %m : T to i32",
        "f32 f32 i32",
    ),
    "from integers": Case(
        "min(A[i,k], B[i,k])", "%m = arith.minsi %a, %b : T; %r = arith.sitofp %m : T to f64", "i32 i32 f64"
    ),
    "a complex dot": Case(
        "conj(A[i,k]) * B[i,k] * (0.5 + 2j)",
        "%c = complex.conj %a : T; %m = complex.mul %c, %b : T; %z = complex.constant [0.5, 2.0] : T;"
        "%n = complex.mul %m, %z : T; %r = complex.add %y, %n : T",
        f"{C128} {C128} {C128}",
        reduces=True,
        start="(0.0, 0.0)",
    ),
    "complex parts": Case(
        "abs(A[i,k]) + imag(B[i,k])",
        "%m = complex.abs %a : T; %p = complex.im %b : T; %r = arith.addf %m, %p : f32",
        f"{C64} {C64} f32",
    ),
    "logic": Case(
        "any[k](A[i,k] != 0 and not B[i,k])",
        "%t = arith.constant true; %n = arith.xori %b, %t : T; %m = arith.andi %a, %n : T;"
        "%r = arith.ori %y, %m : T",
        "i1 i1 i1",
        reduces=True,
        start="false",
    ),
    "a maximum": Case(
        "max[k](A[i,k])", "%r = arith.maximumf %y, %a : T", reduces=True, start="0xFFF0000000000000"
    ),
    "a minimum with its start": Case(
        "min(Y[i], min[k](B[i,k]))",
        "%c = arith.cmpi sgt, %y, %b : T; %r = arith.select %c, %b, %y : T",
        "i32 i32 i32",
        reduces=True,
    ),
    "a product": Case(
        "2 * prod[k](A[i,k] + 1)",
        "%s = arith.addf %a, %one : T; %r = arith.mulf %y, %s : T",
        reduces=True,
        start="2.0",
    ),
    "a masked sum": Case(
        "1 + (B[i,k] if A[i,k] != 0)",
        "%c = arith.cmpf une, %a, %zero : T; %s = arith.addf %y, %b : T; %r = arith.select %c, %s, %y : T",
        reduces=True,
        start="1.0",
    ),
    "a term without k": Case(
        "sum[k](A[i,k] + 1)",
        "%s = arith.addf %a, %one : T; %r = arith.addf %y, %s : T",
        reduces=True,
        start="0.0",
    ),
    "scaling in place": Case("Y[i,k] * B[i,k]", "%r = arith.mulf %y, %b : T", formats="Y"),
    "unary": Case(
        "A[i,k] + 1 if A[i,k]",
        f"%r = sparse_tensor.unary %a : T to T present={region('p', '%v = arith.addf %p, %one : T')}"
        " absent={}",
        formats="AY",
        start="empty",
    ),
    "unary with both regions": Case(
        "-A[i,k] if A[i,k] else 1",
        f"%r = sparse_tensor.unary %a : T to T present={region('p', '%v = arith.negf %p : T')}"
        f" absent={region('', '', '%one : T')}",
        formats="AY",
        start="empty",
    ),
    "a difference of sets": Case(
        "A[i,k] if A[i,k] and not B[i,k]",
        f"%r = {BINARY} overlap={{}} left=identity right={{}}",
        formats="ABY",
        start="empty",
    ),
    "a union": Case(
        "(A[i,k] * B[i,k] if A[i,k] and B[i,k]) + (A[i,k] if A[i,k] and not B[i,k])"
        " + (-B[i,k] if B[i,k] and not A[i,k])",
        f"%r = {BINARY} overlap={TIMES} left=identity right={region('q', '%v = arith.negf %q : T')}",
        formats="ABY",
        start="empty",
    ),
    "select": Case(
        "A[i,k] if A[i,k] and k > i",
        f"{INDICES}; %r = sparse_tensor.select %a : T "
        f"{region('p', '%v = arith.cmpi ugt, %k, %i : index', '%v : i1')}",
        formats="AY",
        start="empty",
    ),
    "a product of the entries": Case(
        "prod[k](A[i,k] if A[i,k]) if any[k](A[i,k])",
        f"%r = sparse_tensor.reduce %a, %y, %one : T {TIMES}",
        formats="AY",
        reduces=True,
        start="empty",
    ),
    "a sum of the entries": Case(
        "1 + A[i,k]", f"%r = sparse_tensor.reduce %a, %y, %one : T {PLUS}", reduces=True, start="1.0"
    ),
    "a sum where the output has an entry": Case(
        "B[i,k] if Y[i]",
        f"%u = sparse_tensor.unary %y : T to T present={region('p', '', '%b : T')} absent={{}};"
        f"%r = sparse_tensor.reduce %y, %u, %zero : T {PLUS}",
        formats="Y",
        reduces=True,
    ),
    "min-plus": Case(
        "min[k](A[i,k] + B[i,k] if A[i,k] and A[i,k] + B[i,k] == A[i,k] + B[i,k])",
        f"%s = {BINARY} overlap={PLUS} left={{}} right={{}};"
        f"%r = sparse_tensor.reduce %s, %y, %inf : T {LEAST}",
        reduces=True,
        start="0x7FF0000000000000",
    ),
}


def kernel_of(case):
    return read_mlir(ENCODINGS + case.function(), "case")


@pytest.mark.parametrize("name", CASES)
def test_a_body_is_read(name):
    assert str(kernel_of(CASES[name]).right) == CASES[name].right


@pytest.mark.parametrize(
    ("name", "dtype", "types"),
    [
        ("bytes in 32 bits", "i32", {"A": "i8", "B": "u8"}),
        ("halves", "f32", {"A": "f16", "B": "f16", "Y": "f16"}),
        ("from integers", "i32", {"Y": "f64"}),
        ("complex parts", "c64", {"Y": "f32"}),
        ("logic", "bool", {}),
    ],
)
def test_casts_become_types_in_memory(name, dtype, types):
    kernel = kernel_of(CASES[name])
    assert (kernel.dtype, kernel.types) == (dtype, types)


@needs_mlir
def test_the_generic_form_is_read_alike():
    text = ENCODINGS + "".join(case.function(f"f{n}") for n, case in enumerate(CASES.values()))
    printed = find_mlir_opt().run(text, "--mlir-print-op-generic", "--mlir-print-local-scope").stdout
    functions = printed[printed.index('"func.func"') : printed.rindex("})")].split('"func.func"')[1:]
    assert len(functions) == len(CASES)
    for function, case in zip(functions, CASES.values()):
        found = str(read_mlir(f'"func.func"{function}', "case").right).replace("d0", "i").replace("d1", "k")
        assert re.sub(r"arg\d+", "_", found) == re.sub(r"\b[ABY]\b", "_", case.right)


def literal(values):
    if isinstance(values, np.ndarray):
        return f"[{', '.join(map(literal, values))}]"
    return f"({values.real}, {values.imag})" if np.iscomplexobj(values) else str(values).lower()


def printing_bits(value, type):
    """Prints an integer, or the bits of a double for each part of any other number."""
    lines, parts = [], [(value, type)]
    if "complex" in type:
        lines += [f"{value}.{part} = complex.{part} {value} : {type}" for part in ("re", "im")]
        parts = [(f"{value}.{part}", type[-4:-1]) for part in ("re", "im")]
    for part, own in parts:
        wide = "f64" if own[0] == "f" else "i64"
        widen = {wide: "bitcast", "i1": "extui"}.get(own, "extf" if wide == "f64" else "extsi")
        lines += [
            f"{part}.wide = arith.{widen} {part} : {own} to {wide}",
            f"{part}.bits = arith.bitcast {part}.wide : {wide} to i64",
            f"vector.print {part}.bits : i64",
        ]
    return lines


def running(case, name):
    """The case's function, and one that calls it. Without an encoding, linalg's own meaning is what runs."""
    lines = []
    for tensor in "ABY":
        plain, values = case.type(tensor, encoded=False), case.values(tensor)
        values = values.astype(float) if case.element(tensor)[0] == "f" else values
        lines.append(f"%{tensor}.0 = arith.constant dense<{literal(values)}> : {plain}")
        lines.append(f"%{tensor} = sparse_tensor.convert %{tensor}.0 : {plain} to {case.type(tensor)}")
    lines.append(f"%R = call @{name}(%A, %B, %Y) : ({', '.join(map(case.type, 'ABY'))}) -> {case.type('Y')}")
    lines.append(f"%D = sparse_tensor.convert %R : {case.type('Y')} to {plain}")
    lines += [f"%c{n} = arith.constant {n} : index" for n in range(4)]
    for number, place in enumerate(np.ndindex(values.shape)):
        lines.append(f"%e{number} = tensor.extract %D[{', '.join(f'%c{n}' for n in place)}] : {plain}")
        lines += printing_bits(f"%e{number}", case.element("Y"))
    text = case.function(name) + f"func.func @run_{name}() {{\n" + "\n".join(lines) + "\nreturn\n}\n"
    return text if "sparse_tensor" in case.body else re.sub(r", #(CSR|SV)", "", text)


@pytest.fixture(scope="module")
def results_of_mlir():
    mlir_opt = find_mlir_opt()
    library = mlir_opt.path.resolve().parents[1] / "lib" / "libmlir_c_runner_utils.so"
    if not library.exists():
        pytest.skip(f"There is no {library.name}.")
    text = ENCODINGS + "".join(running(case, f"f{n}") for n, case in enumerate(CASES.values()))
    calls = "\n".join(f"call @run_f{n}() : () -> ()" for n in range(len(CASES)))
    lowered = mlir_opt.run(f"{text} func.func @main() {{ {calls} return }}", "--sparsifier").stdout
    runner = mlir_opt.sibling("mlir-runner")
    printed = runner.run(lowered, "--entry-point-result=void", f"--shared-libs={library}").stdout
    words, results = np.array(printed.split(), np.int64), {}
    for name, case in CASES.items():
        dtype = {"f": np.float64, "c": np.complex128, "i": np.int64}[case.element("Y")[0]]
        own, words = np.split(words, [case.values("Y").size * np.dtype(dtype).itemsize // 8])
        results[name] = own.view(dtype).reshape(case.values("Y").shape)
    return results


@needs_mlir
@pytest.mark.parametrize("name", CASES)
def test_the_kernel_computes_what_mlir_does(name, results_of_mlir):
    case, kernel = CASES[name], kernel_of(CASES[name])
    arrays = {tensor: case.values(tensor).astype(kernel.type_of(tensor).numpy) for tensor in kernel.inputs}
    for tensor in kernel.sparse_inputs:
        arrays[tensor] = sparse.coo_array(case.values(tensor))
    expected = expected_result(infer_problem(kernel, {}), arrays)
    assert not expected.fault(results_of_mlir[name])
    assert expected.fault(results_of_mlir[name] + 1)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (Case("", "%r = arith.divsi %a, %b : T", "i32 i32 i32"), "arith.divsi has no equivalent"),
        (Case("", "%r = arith.andi %a, %b : T", "i32 i32 i32"), "on the type that it is given"),
        (Case("", "%r = math.cbrt %a : T"), "math.cbrt has no equivalent"),
        (
            Case("", "%m = arith.muli %a, %b : T; %r = arith.maxsi %m, %a : T", "i8 i8 i8"),
            "takes an i8 after wrapping",
        ),
        (
            Case(
                "",
                "%m = arith.mulf %a, %b : T; %n = arith.fptosi %m : T to i32;%r = arith.sitofp %n : i32 to T",
            ),
            "takes an i32 after truncation",
        ),
        (
            Case("", "%c = arith.cmpf olt, %a, %one : T; %r = arith.select %c, %b, %y : i64", "f64 i64 i64"),
            "computes in both i64 and f64",
        ),
        (
            Case("", "%c = arith.cmpi slt, %a, %a : T; %r = arith.select %c, %b, %y : f32", "i32 f32 f32"),
            "computes in both i32 and f32",
        ),
        (
            Case("", "%f = arith.sitofp %a : T to f32; %r = arith.fptosi %f : f32 to T", "i32 i32 i32"),
            "computes in both f32 and i32",
        ),
        (
            Case(
                "",
                "%x = arith.index_cast %a : T to index; %n = arith.index_cast %x : index to i8;"
                "%r = arith.extsi %n : i8 to T",
                "i32 i32 i32",
            ),
            "takes an i8 after wrapping",
        ),
        (Case("", "%r = arith.cmpi ult, %a, %b : T", "i32 i32 i1"), "reads an i32 as unsigned"),
        (
            Case(
                "",
                "%p = arith.extsi %a : T to i32; %q = arith.extui %a : T to i32;%r = arith.addi %p, %q : i32",
                "i8 i8 i32",
            ),
            "A is read both as signed and as unsigned",
        ),
        (
            Case(
                "",
                "%c = arith.cmpf olt, %y, %one : T; %s = arith.addf %y, %a : T;"
                "%r = arith.select %c, %s, %y : T",
                reduces=True,
            ),
            "exactly once",
        ),
        (
            Case("", "%m = arith.mulf %y, %a : T; %r = arith.addf %m, %b : T", reduces=True),
            "must combine the output's old value with one other value exactly once",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_one_dtype_cannot_do_is_refused(case, cause):
    with pytest.raises(KernelError, match=rf"^line \d+: .*{re.escape(cause)}"):
        kernel_of(case)


def test_a_damaged_body_raises_only_our_errors():
    random, read = Random(0), 0
    words = re.findall(r"[\w%.]+", " ".join(case.body for case in CASES.values()))
    for _ in range(300):
        head, body = random.choice(list(CASES.values())).function().split("^bb0", 1)
        pieces = re.findall(r"[\w%#.]+|\s+|.", body)
        places = [place for place, piece in enumerate(pieces) if piece.strip() not in "(){}<>[]"]
        pieces[random.choice(places)] = random.choice(["", random.choice(pieces), random.choice(words)])
        with contextlib.suppress(Error):
            read += bool(read_mlir(f"{ENCODINGS}{head}^bb0{''.join(pieces)}", "damaged"))
    assert 0 < read < 300
