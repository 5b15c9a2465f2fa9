import contextlib
import re
from random import Random

import pytest
from commandline import autotune as command
from commandline import lines
from mlir_modules import MODULES
from test_mlir_support import needs_mlir
from test_pin import CSR as ALIAS
from test_pin import FUNCTION

import autotune
from autotune import Kernel, KernelError, ToolError
from autotune.language.extents import infer_problem
from autotune.mlir.reading.reader import read_mlir
from autotune.mlir.tools import find_mlir_opt
from autotune.mlir.writing.writer import write_mlir
from autotune.ordering.admissible import candidate_for

CSR = "(i, j) -> (i : dense, j : compressed)"
SPMV = f"""// y += A x, with a stray }} and "quote in this comment
#CSR = #sparse_tensor.encoding<{{ map = {CSR} }}>
!matrix = tensor<8x12xf64, #CSR>
#trait = {{
  indexing_maps = [affine_map<(i, k) -> (i, k)>, affine_map<(a, b) -> (b)>, affine_map<(i, k) -> (i)>],
  iterator_types = ["parallel", "reduction"],
  doc = "y(i) += A(i,k) // x(k)"
}}
func.func @spmv(%A: !matrix, %x: tensor<12xf64>, %y: tensor<8xf64>, %alpha: f64) -> tensor<8xf64> {{
  %two = arith.constant 2.0 : f64
  %0 = linalg.generic #trait ins(%A, %x : !matrix, tensor<12xf64>) outs(%y : tensor<8xf64>) {{
  ^bb0(%a: f64, %b: f64, %old: f64):
    %t = arith.mulf %a, %b : f64
    %s = arith.addf %old, %t : f64
    linalg.yield %s : f64
  }} -> tensor<8xf64>
  return %0 : tensor<8xf64>
}}
"""
PRODUCT = "%t = arith.mulf %a, %b : f64"
SLICED = "(i : #sparse_tensor<slice(1, 8, 2)>, j : #sparse_tensor<slice(0, 12, 1)>) ->"
BLOCKED = "(i, j) -> (i floordiv 2 : dense, j floordiv 4 : compressed, i mod 2 : dense, j mod 4 : dense)"


def changed(*replacements):
    text = SPMV
    for old, new in zip(replacements[::2], replacements[1::2]):
        assert old in text
        text = text.replace(old, new)
    return text


def spmv(right="A[i,k] * x[k]", format="csr", **more):
    return Kernel(f"y[i] = {right}", {"A": format}, **{"sizes": {"i": 8, "k": 12}, **more})


def filled(number):
    fill = "linalg.fill ins(%c : f64) outs(%y : tensor<8xf64>) -> tensor<8xf64>"
    start = f"%c = arith.constant {number} : f64 %z = {fill} %0 ="
    return changed("outs(%y", "outs(%z", "%0 =", start)


READABLE = {
    "plain": (SPMV, spmv()),
    "one line": (re.sub(r"(?m)^//.*|\s+", " ", SPMV), spmv()),
    "f32": (changed("f64", "f32"), spmv(dtype="f32")),
    "dynamic": (changed("8x", "?x", "12x", "?x"), spmv(sizes={})),
    "numbering": (
        changed(
            "<(i, k)", "<(k, i)", "<(a, b)", "<(b, a)", '"parallel", "reduction"', '"reduction", "parallel"'
        ),
        spmv(loops=["k", "i"]),
    ),
    "operand order": (changed("mulf %a, %b", "mulf %b, %a"), spmv()),
    "subtracted": (changed("addf", "subf"), spmv("-A[i,k] * x[k]")),
    "outer constant": (
        changed(PRODUCT, "%u = arith.subf %a, %b : f64 %t = arith.mulf %two, %u : f64"),
        spmv("2 * (A[i,k] - x[k])"),
    ),
    "hex constant": (
        changed(
            "2.0",
            "0x3FE0000000000000",
            PRODUCT,
            "%u = arith.mulf %a, %b : f64 %t = arith.mulf %u, %two : f64",
        ),
        spmv("A[i,k] * x[k] * 0.5"),
    ),
    "scalar argument": (changed("%a, %b : f64", "%a, %alpha : f64"), spmv("A[i,k] * alpha[]")),
    "affine": (
        changed("(b)>", "(2 * (b + a) - a + 1)>", "<12xf64>", "<31xf64>"),
        spmv("A[i,k] * x[2*k+i+1]"),
    ),
    "comma": (changed(CSR, f"{CSR},"), spmv()),
    "filled": (filled("1.5").replace("%z", "%out"), spmv().replace(expr="out[i] = 1.5 + A[i,k] * x[k]")),
    "product": (changed("addf", "mulf"), spmv().replace(expr="out[i] = y[i] * prod[k](A[i,k] * x[k])")),
    "term without k": (changed("mulf %a, %b", "addf %a, %two"), spmv("sum[k](A[i,k] + 2)")),
    "blocks": (changed(CSR, BLOCKED), spmv(format="bsr(2,4)")),
    "widths": (
        changed(CSR, f"{CSR}, posWidth = 16, crdWidth = 8"),
        spmv(format="csr, posWidth=16, crdWidth=8"),
    ),
    "slice": (changed("(i, j) ->", SLICED), spmv(views={"A": {"slice": [[1, 8, 2], [0, 12, 1]]}})),
}


@pytest.mark.parametrize("case", READABLE)
def test_a_generic_is_read_without_mlir(case, monkeypatch):
    monkeypatch.setenv("PATH", "")
    text, kernel = READABLE[case]
    assert read_mlir(text, "spmv") == kernel


def anonymous(kernel):
    """The kernel with its tensors and loops named by number, as mlir-opt keeps no names."""
    names = {
        name: f"n{n}" for n, name in enumerate([*kernel.variables, *kernel.inputs, kernel.output.tensor])
    }
    formats = {names[tensor]: format for tensor, format in kernel.formats.items()}
    expr = re.sub(r"[A-Za-z_]\w*", lambda word: names[word[0]], kernel.expr)
    return expr, formats, [kernel.sizes.get(v) for v in kernel.variables], list(kernel.views.values())


@needs_mlir
@pytest.mark.parametrize("case", ["numbering", "outer constant", "scalar argument", "blocks", "slice"])
@pytest.mark.parametrize(
    "options", ["--mlir-print-local-scope", "--mlir-print-op-generic --mlir-print-debuginfo"]
)
def test_what_mlir_opt_prints_is_read(case, options):
    text, kernel = READABLE[case]
    printed = find_mlir_opt().run(text, *options.split()).stdout
    assert anonymous(read_mlir(printed, "spmv")) == anonymous(kernel)


@needs_mlir
@pytest.mark.parametrize("level_map", [BLOCKED, "(i, j) -> (j : dense, i : compressed)"])
def test_a_scheduled_generic_is_read_by_dimension(level_map):
    scheduled = find_mlir_opt().run(changed(CSR, level_map), "--sparse-reinterpret-map").stdout
    kernel = read_mlir(scheduled, "spmv")
    assert "reinterpret_map" in scheduled
    assert anonymous(kernel.replace(loops=None)) == anonymous(spmv(format=level_map))


def test_an_output_filled_with_zero_starts_from_zero():
    assert anonymous(read_mlir(filled("0.0"), "spmv")) == anonymous(spmv())


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (changed("mulf", "remf"), 13, "arith.remf has no equivalent"),
        (changed("yield %s", "yield %t"), 15, "exactly once"),
        (changed(PRODUCT, "%t = arith.addf %a, %old : f64"), 15, "exactly once"),
        (changed("addf %old, %t", "subf %t, %old"), 15, "exactly once"),
        (changed("%a, %b : f64", "%a, %nowhere : f64"), 13, "%nowhere is not defined"),
        (changed("2.0", "0x7FF8000000000000", "%a, %b : f64", "%a, %two : f64"), 10, "not NaN"),
        (changed("f64", "f128"), 11, "Use ranked tensors of f64, f32"),
        (changed("<12xf64>", "<12xf32>"), 13, "must have the type of %b, f32"),
        (changed("tensor<12", "memref<12"), 11, "memref"),
        (changed(CSR, f"{CSR}, explicitVal = 1.0 : f64"), 11, "explicitVal"),
        (changed(CSR, f"{CSR}, implicitVal = 0.0 : f64"), 11, "implicitVal"),
        (changed("(i, j) ->", SLICED.replace("(1,", "(?,")), 11, "dynamic"),
        (changed('"reduction"', '"parallel"'), 11, "each parallel loop"),
        (changed("(b)>", "(b floordiv 2)>"), 11, "floordiv"),
        (changed("<12xf64>", "<13xf64>"), 11, "clash"),
        (changed("#trait ins", "#missing ins"), 11, "indexing_maps"),
        (changed("%old: f64)", "%old: f64]"), 12, "Syntax error"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_has_no_equivalent_is_refused_with_its_line(text, line, cause):
    with pytest.raises(KernelError, match=f"^line {line}: .*{re.escape(cause)}"):
        read_mlir(text, "spmv")


def test_question_marks_are_dynamic_and_say_how_to_give_them():
    kernel = read_mlir(changed("8x", "?x"), "spmv")
    assert (kernel.dynamic, kernel.replace(dtype="f32").dynamic, spmv().dynamic) == ({"i"}, {"i"}, set())
    with pytest.raises(KernelError, match=r"The types have \? there. Give it with --size i=32"):
        infer_problem(kernel, {})


def test_a_sorted_generic_keeps_its_order():
    kernel = autotune.load_kernel("spmm")
    text = write_mlir(infer_problem(kernel, {}, 4), candidate_for(kernel, "j,i,k"))
    pinned, free = read_mlir(text, "spmm"), read_mlir(text.replace("sorted = true, ", ""), "spmm")
    assert pinned == free
    for strategy in ("default", "adaptive"):
        assert autotune.pick(pinned, strategy).order == ("j", "i", "k") != autotune.pick(free, strategy).order


def test_several_operations_are_listed_and_one_is_chosen(tmp_path):
    path = tmp_path / "two.mlir"
    path.write_text(SPMV + SPMV[SPMV.index("func.func") :].replace("@spmv", "@minus").replace("addf", "subf"))
    for choice in (None, 3, "absent"):
        with pytest.raises(KernelError, match=r"--operation.*\n.*line 11, in @spmv\n.*line 21, in @minus"):
            autotune.load_kernel(path, choice)
    assert autotune.load_kernel(path, 1) == spmv()
    for choice in (2, "2", "minus", "@minus"):
        assert autotune.load_kernel(path, choice) == spmv("-A[i,k] * x[k]")
    assert autotune.load_kernel(path, 1).name != autotune.load_kernel(path, 2).name


def named(operation, left, right, result):
    a, b, c = f"tensor<{left}xf32, #CSR>", f"tensor<{right}xf32>", f"tensor<{result}xf32>"
    return f"""#CSR = #sparse_tensor.encoding<{{ map = {CSR} }}>
    func.func @f(%A: {a}, %B: {b}, %C: {c}) -> {c} {{
      %0 = linalg.{operation} ins(%A, %B : {a}, {b}) outs(%C : {c}) -> {c}
      return %0 : {c}
    }}"""


@needs_mlir
@pytest.mark.parametrize(
    ("text", "expr", "sizes"),
    [
        (named("matmul", "4x5", "5x6", "4x6"), "C[d0,d1] = A[d0,d2] * B[d2,d1]", [4, 6, 5]),
        (named("conv_2d", "8x9", "3x2", "6x8"), "C[d0,d1] = A[d0+d2,d1+d3] * B[d2,d3]", [6, 8, 3, 2]),
        (named("add", "4x5", "4x5", "4x5"), "C[d0,d1] = A[d0,d1] + B[d0,d1]", [4, 5]),
    ],
    ids=["matmul", "conv_2d", "add"],
)
@pytest.mark.parametrize("generic_form", [False, True])
def test_named_operations_are_generalised(text, expr, sizes, generic_form):
    kernel = Kernel(expr, {"A": "csr"}, {f"d{n}": size for n, size in enumerate(sizes)}, dtype="f32")
    if generic_form:
        text = find_mlir_opt().run(text, "--mlir-print-op-generic").stdout
    assert anonymous(read_mlir(text, "named")) == anonymous(kernel)


@needs_mlir
def test_a_named_operation_is_refused_with_its_own_line():
    with pytest.raises(KernelError, match=r"^line 3: math\.round"):
        read_mlir(
            named("round", "4x5", "4x5", "4x5")
            .replace(", %B :", " :")
            .replace(", tensor<4x5xf32>) outs", ") outs"),
            "named",
        )


def test_a_named_operation_without_mlir_says_how_to_install_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("AUTOTUNE_MLIR", raising=False)
    with pytest.raises(ToolError, match=r"line 3: linalg\.matmul .* apt install"):
        read_mlir(named("matmul", "4x5", "5x6", "4x6"), "named")


def test_damaged_text_raises_only_our_errors():
    random, read = Random(0), 0
    for _ in range(400):
        pieces = re.findall(r"[\w%#.]+|\s+|.", random.choice(list(READABLE.values()))[0])
        for _ in range(random.randint(1, 2)):
            pieces[random.randrange(len(pieces))] = random.choice(["", random.choice(pieces)])
        with contextlib.suppress(autotune.Error):
            read += isinstance(read_mlir("".join(pieces), "damaged"), Kernel)
    assert 0 < read < 400


@pytest.mark.parametrize(
    "text",
    [
        "",
        "(" * 5000 + ")" * 5000,
        "#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(60)),
        changed(
            PRODUCT,
            "%t0 = arith.negf %a : f64"
            + "".join(f" %t{n + 1} = arith.mulf %t{n}, %t{n} : f64" for n in range(60)),
        ),
    ],
    ids=["empty", "deep", "doubling aliases", "doubling values"],
)
def test_text_that_would_exhaust_the_reader_is_refused(text):
    with pytest.raises(autotune.Error):
        read_mlir(text, "vast")


@needs_mlir
def test_orders_lists_each_operation_of_a_module():
    module = MODULES / "network.mlir"
    listed = lines("orders", module)
    assert listed == [
        lines("orders", module, "--operation", number)[0] for number in range(1, len(listed) + 1)
    ]
    assert len(listed) >= 4
    assert "Operation 2: linalg.matmul on line 29, in @transposed" in command("orders", module).stdout


def test_orders_goes_on_past_an_operation_that_it_cannot_read(here):
    (here / "two.mlir").write_text(
        ALIAS + FUNCTION.replace("arith.mulf", "my.blend") + FUNCTION.replace("@f", "@g")
    )
    done = command("orders", "two.mlir")
    assert "Operation 1 is left out" in done.stderr and "my.blend" in done.stderr
    assert "two-2: C[i,j] = A[i,k] * B[j,k]" in done.stdout
