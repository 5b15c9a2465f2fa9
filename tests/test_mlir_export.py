import re

import pytest
from commandline import autotune as command
from test_mlir_support import expected, needs_mlir, random_arrays, small_problem
from test_suite import MEANINGS, SUMS_OF_PRODUCTS

from autotune import Kernel, KernelError, load_kernel, orders
from autotune.language.extents import infer_problem
from autotune.mlir.reading.reader import read_mlir
from autotune.mlir.tools import find_mlir_opt
from autotune.mlir.writing.writer import write_mlir
from autotune.ordering.admissible import candidate_for

SPMM = "C[i,j] = A[i,k] * B[k,j]"
SCALED_SUMS = "T[i,k] = A[i,k] * x[i]; y[k] = T[i,k]"
WITH_DUPLICATES = "(i, k) -> (i : compressed(nonunique), k : singleton(nonunique))"
REPEATED_ROWS = "(i, k) -> (i : compressed(nonunique), k : compressed)"
OTHERS = {
    "signs": Kernel("C[i,j] = -A[i,j] * s[] - 2.5e-7 * (B[j,i] - A[i,j])", {"A": "csr"}, dtype="f32"),
    "slice": Kernel(SPMM, {"A": "dcsr, crdWidth = 16"}, views={"A": {"slice": [[1, 4, 1], [1, 5, 2]]}}),
    "reshape": Kernel(SPMM, {"A": "csr"}, views={"B": {"reshape": {"from": [24], "to": [6, 4]}}}, matrix="B"),
    "transposed output": Kernel("C[i,j] = A[i,j] * x[j]", {"A": "csr", "C": "csc"}),
    "window": Kernel("y[i] = x[i+p]", {"x": "sparse"}),
    "keywords": Kernel("out[mod] = in[mod,f32] * pad[f32]", {"in": "csr"}, loops=["f32", "mod"]),
    "blocked output": Kernel("C[i,j] = A[i,j] * B[i,j]", {"A": "bsr(2,4)", "C": "bsr(2,4)"}),
}


@pytest.mark.parametrize("kernel", [*SUMS_OF_PRODUCTS, *OTHERS.values()], ids=lambda kernel: kernel.name)
def test_an_export_reads_back_as_the_same_kernel(kernel):
    problem, written = infer_problem(kernel, {}, 16), 0
    candidates = orders(kernel)
    for candidate in {*candidates[:2], *candidates[-2:]}:
        # MLIR cannot build a sparse output under an outermost reduction.
        if kernel.output.tensor in kernel.formats and candidate.order[0] not in kernel.parallel:
            continue
        assert read_mlir(write_mlir(problem, candidate), "export") == kernel.replace(sizes=problem.extents)
        written += 1
    assert written


@pytest.mark.parametrize("name", MEANINGS)
def test_a_bundled_kernel_in_the_wider_language_is_written(name):
    """It may take several operations, so it need not read back as one kernel."""
    kernel = load_kernel(name)
    text = write_mlir(infer_problem(kernel, {}, 16), orders(kernel)[0])
    assert text.count("linalg.generic") >= len(kernel.statements)


def with_main(text, problem):
    """Adds a function that calls the kernel, and returns its squared distance from NumPy's result."""
    arrays, dtype = random_arrays(problem), problem.kernel.dtype
    wanted = expected(problem, arrays)
    header, result = re.search(r"@kernel\((.*?)\n\) -> (tensor<.*?>)", text, re.DOTALL).groups()
    parameters = dict(re.findall(r"%(\w+): (tensor<.*>)", header))
    dense, scalar = re.sub(r", #\w+", "", result), f"tensor<{dtype}>"
    lines = []
    for name, type in {**parameters, "wanted": dense}.items():
        plain, values = (
            re.sub(r", #\w+", "", type),
            wanted if name == "wanted" else arrays.get(name, 0 * wanted),
        )
        lines.append(f"%{name}.dense = arith.constant dense<{values.tolist()}> : {plain}")
        lines.append(f"%{name} = sparse_tensor.convert %{name}.dense : {plain} to {type}")
    loops = ", ".join(f"d{d}" for d in range(wanted.ndim))
    same = f"affine_map<({loops}) -> ({loops})>"
    body, arguments = "\n".join(lines), ", ".join(f"%{name}" for name in parameters)
    return f"""{text}
    func.func @main() -> f32 {{
      {body}
      %0 = call @kernel({arguments}) : ({", ".join(parameters.values())}) -> {result}
      %1 = sparse_tensor.convert %0 : {result} to {dense}
      %2 = arith.constant dense<0.0> : {scalar}
      %3 = linalg.generic {{indexing_maps = [{same}, {same}, affine_map<({loops}) -> ()>],
          iterator_types = [{", ".join(['"reduction"'] * wanted.ndim)}]}}
          ins(%1, %wanted : {dense}, {dense}) outs(%2 : {scalar}) {{
      ^bb0(%left: {dtype}, %right: {dtype}, %sum: {dtype}):
        %difference = arith.subf %left, %right : {dtype}
        %square = arith.mulf %difference, %difference : {dtype}
        %more = arith.addf %sum, %square : {dtype}
        linalg.yield %more : {dtype}
      }} -> {scalar}
      %4 = tensor.extract %3[] : {scalar}
      {"%5 = arith.truncf %4 : f64 to f32" if dtype == "f64" else "%5 = arith.addf %4, %4 : f32"}
      return %5 : f32
    }}"""


@needs_mlir
@pytest.mark.parametrize(
    ("name", "order"),
    [
        ("spmm", "k,j,i"),
        ("spmm-bias", "i,k,j"),
        ("spmm-bsr", "i.o,k.o,j,i.i,k.i"),
        ("spgemm", "j,k,i"),
        ("trace", "j,i,k"),
        ("conv2d-strided", "i,j,p,q"),
        ("signs", "i,j"),
        ("transposed output", "i,j"),
        ("slice", "i,k,j"),
        ("reshape", "i,k,j"),
    ],
)
def test_an_export_runs_and_matches_numpy(name, order):
    kernel = OTHERS.get(name) or load_kernel(name)
    problem = infer_problem(kernel, {}, 6) if name in OTHERS else small_problem(kernel)
    text = write_mlir(problem, candidate_for(kernel, order))
    mlir_opt = find_mlir_opt()
    lowered = mlir_opt.run(with_main(text, problem), "--sparsifier=enable-runtime-library=false").stdout
    printed = mlir_opt.sibling("mlir-runner").run(lowered, "--entry-point-result=f32").stdout
    assert float(printed) < 1e-9


@needs_mlir
def test_a_conversion_is_spelled_out_and_compiles_with_the_plain_pipeline():
    kernel = load_kernel("spmm")
    text = write_mlir(small_problem(kernel), candidate_for(kernel, "k,i,j"))
    assert "sparse_tensor.convert %A" in text
    assert "llvm.func @kernel" in find_mlir_opt().run(text, "--sparsifier").stdout


def test_a_name_and_a_description_stay_in_comments():
    kernel = Kernel(SPMM, {"A": "csr"}, name='a"\n}', description="one\rfunc.func @f(\n\0 {")
    problem = infer_problem(kernel, {}, 4)
    text, plain = (
        write_mlir(infer_problem(k, {}, 4), orders(k)[0]) for k in (kernel, Kernel(SPMM, {"A": "csr"}))
    )
    code = [[line for line in t.splitlines() if not line.startswith("//")] for t in (text, plain)]
    assert code[0] == code[1]
    assert read_mlir(text, "export") == kernel.replace(sizes=problem.extents)


@pytest.mark.parametrize(
    ("kernel", "order", "cause"),
    [
        (Kernel(SPMM, {"A": "csc", "B": "csr", "C": "csr"}), "k,i,j", "sparse output C in the order"),
        (Kernel("y[i] = A[i,k] * x[k] + b[i]", {"A": "csr", "y": "sparse"}), "i,k", "different reduction"),
        (Kernel(SPMM, {"A": "bsr(4,4)"}), "i.o,k.o,i.i,k.i,j", "whole blocks"),
        (Kernel("y[i] = A[i,i]", {"A": "csr"}), "i", "two of its dimensions"),
        (Kernel("y[i] = x[i]", {"x": "sparse"}, views={"x": {"slice": [[2, 4, 1]]}}), "i", "starts past 1"),
        (Kernel("y[i,j] = A[i+p,c,j+q] * w[p,q,c]", {"A": "csf"}), "i,p,c,j,q", "lies between"),
        (Kernel("y[i] = A[i,k] * A[i,k]", {"A": WITH_DUPLICATES}), "i,k", "duplicates of A"),
        (Kernel("y[i] = max[k](A[i,k] if A[i,k])", {"A": WITH_DUPLICATES}), "i,k", "duplicates of A"),
        (Kernel(SCALED_SUMS, {"A": REPEATED_ROWS}), "T.i,T.k,y.i,y.k", "no singleton follows"),
        (Kernel(SPMM, {"A": "csr", "B": "csr", "C": "coo"}), "i,k,j", "corrupts the COO levels of C"),
        (Kernel("y[i] = log(1 + sum[k](A[i,k])) * w[i]", {"A": "csr"}), "i,k", "NaN of an infinity"),
        (Kernel("y[i] = A[i,2]", {"A": "csr"}), "i", "which 2 is not"),
        (
            Kernel("y[i] = A[i]", {"A": "csr"}, views={"A": {"reshape": {"from": [2, 3], "to": [6]}}}),
            "i",
            "view",
        ),
    ],
)
def test_what_mlir_cannot_express_is_refused(kernel, order, cause):
    with pytest.raises(KernelError, match=cause):
        write_mlir(infer_problem(kernel, {}, 6), candidate_for(kernel, order))


CRASHES_MLIR = "y[i] = sum[j](x[i] + B[j,i] * c[j])", "--format", "B=csr", "--format", "c=sparse"


@needs_mlir
def test_the_command_writes_nothing_that_mlir_cannot_compile(here):
    (here / "a.mlir").write_text("kept")
    said = command("export", *CRASHES_MLIR, "--order", "j,i", "-o", "a.mlir", status=2).stderr
    assert "MLIR cannot compile the order j,i" in said
    assert (here / "a.mlir").read_text() == "kept"


@needs_mlir
def test_the_command_names_the_one_pipeline_that_compiles(here):
    (here / "k.toml").write_text(
        'expr = "y[i] = A[i,k] * x[k]"\n[formats]\nA = "csr"\n[views.A]\nslice = [[1, 4, 1], [1, 5, 2]]\n'
    )
    said = command("export", "k.toml", "--order", "i,k", "-o", "a.mlir").stderr
    assert "only with mlir-opt --sparsifier=enable-runtime-library=false" in said


def test_exporting_needs_no_mlir_unless_a_build_is_named(here, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("AUTOTUNE_MLIR", raising=False)
    words = "export", "spmm", "--order", "i,k,j", "-o", "a.mlir"
    assert "no mlir-opt in" in command(*words, "--mlir", here, status=2).stderr
    command(*words)
    assert "linalg.generic" in (here / "a.mlir").read_text()
