"""Exported objects, linked into C programs, against NumPy and SciPy."""

import re
import shutil
import subprocess
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import pytest
from cases.indexed import CASES as INDEXED
from cases.recurrences import CASES as RECURRENCES
from scipy import sparse
from test_suite import MEANINGS, drawn

import autotune
from autotune import Kernel, KernelError, load_kernel
from autotune.c_export.export import llvm_ir, unsuited_knobs, write_object
from autotune.c_export.names import function_name
from autotune.c_export.targets import architecture, target_cpu, target_names
from autotune.codegen import jit
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Knobs, Schedule
from autotune.kernel_files import kernel_files
from autotune.language.extents import infer_problem
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import problem_for

ROOT = Path(__file__).parent.parent
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
C_TYPES = {"float64": "double", "float32": "float", "bool": "bool"} | {
    name: f"{name}_t" for name in ("uint64", "uint32", "uint16", "uint8", "int8", "int32", "int64")
}
PRELUDE = r"""
#include <stdio.h>
#include <stdlib.h>
#define SHOW(array, length) do { \
    for (size_t at = 0; at < (size_t)(length); at++) printf("%.17g ", (double)(array)[at]); \
    puts(""); } while (0)
"""

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="There is no C compiler, cc, on PATH.")
needs_x86 = pytest.mark.skipif(architecture() != "x86-64", reason="The CPUs named here are x86-64.")


def whole_numbers(*shape, density=1.0):
    """Sums of these are exact in any order."""
    random = np.random.default_rng(shape)
    return random.integers(1, 9, shape) * (random.random(shape) < density).astype(float)


A, B = (
    sparse.csr_array(whole_numbers(21, 17, density=0.1)),
    sparse.csr_array(whole_numbers(17, 70, density=0.1)),
)


def compressed(name, matrix, coordinates=np.uint32):
    return {
        f"{name}_pos1": matrix.indptr.astype(np.uint32),
        f"{name}_crd1": matrix.indices.astype(coordinates),
        f"{name}_values": matrix.data,
    }


def schedule_for(kernel, order=None, **knobs):
    return Schedule(
        candidate_for(kernel, tuple(order)) if order else autotune.orders(kernel)[0], Knobs.from_dict(knobs)
    )


def export(path, kernel, shapes, order=None, name=None, dynamic=(), **knobs):
    problem = infer_problem(kernel, shapes, fallback=16).with_dynamic(dynamic)
    return write_object(problem, schedule_for(kernel, order, **knobs), host(), path, name, dynamic)


def prose(header):
    return header.read_text().replace("\n * ", " ")


def build(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def libraries(headers):
    return ["-lm"] * any("Link with -lm" in header.read_text() for header in headers)


def run(header, arrays, body):
    """Runs `body` as C's main, with `arrays` defined. Returns what each SHOW printed."""
    definitions = [
        f"static const {C_TYPES[array.dtype.name]} {name}[] = {{{', '.join(map(str, (array + 0).ravel()))}}};"
        for name, array in arrays.items()
    ]
    source, program = header.with_name("main.c"), header.with_name("main")
    main = f"int main(void) {{\n{body}\nreturn 0;\n}}\n"
    source.write_text("\n".join([f'#include "{header.name}"', PRELUDE, *definitions, main]))
    build("cc", "-std=c99", *STRICT, source, header.with_suffix(".o"), *libraries([header]), "-o", program)
    printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return [np.array(line.split(), float) for line in printed.splitlines()]


def run_dense(header, arrays, expected):
    """Calls twice, with an output that is not cleared, and any workspace misaligned."""
    name, real = header.stem, C_TYPES[expected.dtype.name]
    size = f"{name.upper()}_WORKSPACE_BYTES"
    scratch = size in header.read_text()
    call = f"{name}({', '.join(arrays)}, out{', workspace + 1' * scratch});"
    body = f"""
        static {real} out[{expected.size}];
        {f"static char workspace[{size} + 1];" * scratch}
        for (int n = 0; n < {expected.size}; n++) out[n] = 77;
        {call} {call}
        SHOW(out, {expected.size});
    """
    np.testing.assert_array_equal(run(header, arrays, body)[0], expected.ravel())


def run_product(header, arrays, *shown):
    arguments = f"{', '.join(arrays)}, &C" + ", workspace" * ("WORKSPACE_BYTES" in header.read_text())
    body = f"""
        struct product_result C;
        {"static char workspace[PRODUCT_WORKSPACE_BYTES];" * arguments.endswith("workspace")}
        if (product_allocate({arguments}) || product({arguments}) || product({arguments})) return 1;
        {" ".join(f"SHOW({array});" for array in shown)}
        product_free(&C);
    """
    return run(header, arrays, body)


def export_product(folder, output, order="ikj", left="csr"):
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": left, "B": "csr", "C": output})
    return export(folder / "product.o", kernel, {"A": A.shape, "B": B.shape}, order)


def assert_all_equal(found, expected):
    assert [array.tolist() for array in found] == [np.ravel(array).tolist() for array in expected]


@needs_cc
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_dense_output(tmp_path, dtype):
    left, right = A.astype(dtype), whole_numbers(17, 11).astype(dtype)
    kernel = load_kernel("spmm").replace(dtype=dtype)
    header = export(tmp_path / "spmm.o", kernel, {"A": A.shape, "B": right.shape}, "ikj")
    assert header == tmp_path / "spmm.h"
    assert "#define SPMM_EXTENT_j 11\n" in header.read_text()
    assert "NOT THE KERNEL'S" not in prose(header)
    run_dense(header, {**compressed("A", left), "B": right}, left @ right)


@needs_cc
def test_scratch_arrays_share_one_workspace(tmp_path):
    right, weights = whole_numbers(17, 11), whole_numbers(11, 5)
    shapes = {"A": A.shape, "B": right.shape, "W": weights.shape}
    knobs = {"temporary": (1, 2), "repack": ("W", "C"), "tile": ("l", 4)}
    header = export(tmp_path / "gnn.o", load_kernel("gnn"), shapes, "ikjl", **knobs)
    assert "GNN_WORKSPACE_BYTES" in header.read_text()
    assert "tile=l:4" in header.read_text()
    run_dense(header, {**compressed("A", A), "B": right, "W": weights}, A @ right @ weights)


def as_dcsr(matrix):
    rows = np.flatnonzero(np.diff(matrix.indptr))
    outer = {"A_pos0": np.array([0, len(rows)], np.uint32), "A_crd0": rows.astype(np.uint16)}
    return outer | compressed("A", matrix[rows], np.uint16)


def as_padded_blocks(matrix):
    blocks = sparse.bsr_array(np.pad(matrix.toarray(), [(0, 1), (0, 1)]), blocksize=(2, 3))
    blocks.sort_indices()
    arrays, bits = (
        compressed("A", blocks, np.uint16),
        np.packbits(blocks.data != 0, axis=2, bitorder="little"),
    )
    values = arrays.pop("A_values")
    return arrays | {"A_bits3": bits.ravel(), "A_values": values}


@needs_cc
@pytest.mark.parametrize(
    ("order", "knobs", "stored"),
    [
        ("ik", {"narrow": True}, compressed("A", A, np.uint16)),
        ("ik", {"narrow": True, "restore": "dcsr"}, as_dcsr(A)),
        ("ik", {"narrow": True, "restore": "bsr(2,3)"}, as_padded_blocks(A)),
        ("ki", {}, compressed("A", A.tocsc())),
    ],
)
def test_an_input_is_taken_as_converted_or_restored(tmp_path, order, knobs, stored):
    x = whole_numbers(17)
    header = export(tmp_path / "spmv.o", load_kernel("spmv"), {"A": A.shape}, order, **knobs)
    assert "pass A already in the form below" in prose(header)
    run_dense(header, {**stored, "x": x}, A @ x)


@needs_cc
@pytest.mark.parametrize(("height", "narrow"), [(1, False), (8, True)])
def test_the_header_slices_a_matrix(tmp_path, height, narrow):
    matrix, x = sparse.csr_array(whole_numbers(1101, 30, density=0.1)), whole_numbers(30)
    knobs = {"restore": f"sliced({height})", "narrow": narrow}
    header = export(tmp_path / "spmv.o", load_kernel("spmv"), {"A": matrix.shape}, "ik", **knobs)
    body = """
        static double y[SPMV_EXTENT_i];
        struct spmv_sliced S;
        if (spmv_slice(A_pos1, A_crd1, A_values, &S)) return 1;
        spmv(S.crd0, S.pos1, S.end1, S.crd1, S.values, x, y);
        SHOW(y, SPMV_EXTENT_i);
        spmv_free_sliced(&S);
    """
    assert_all_equal(run(header, {**compressed("A", matrix), "x": x}, body), [matrix @ x])


@needs_cc
def test_an_output_with_the_pattern_of_an_input(tmp_path):
    left, right = whole_numbers(21, 9), whole_numbers(17, 9)
    header = export(tmp_path / "sddmm.o", load_kernel("sddmm"), {"A": A.shape, "U": left.shape}, "ikj")
    assert "exactly the entries of A" in prose(header)
    expected = A.data * (left @ right.T)[A.tocoo().coords]
    run_dense(header, {**compressed("A", A), "U": left, "V": right}, expected)


PRODUCT = sparse.csr_array((A @ B).toarray())
FACTORS = compressed("A", A) | compressed("B", B)


@needs_cc
def test_a_csr_output(tmp_path):
    found = run_product(
        export_product(tmp_path, "csr"), FACTORS, "C.pos1, 22", "C.crd1, C.n1", "C.values, C.n1"
    )
    assert_all_equal(found, [PRODUCT.indptr, PRODUCT.indices, PRODUCT.data])


@needs_cc
def test_a_dcsr_output(tmp_path):
    shown = "C.pos0, 2", "C.crd0, C.n0", "C.pos1, C.n0 + 1", "C.crd1, C.n1", "C.values, C.n1"
    assert_all_equal(
        run_product(export_product(tmp_path, "dcsr"), FACTORS, *shown), as_dcsr(PRODUCT).values()
    )


@needs_cc
def test_a_coo_output_is_interleaved(tmp_path):
    header = export_product(tmp_path, "(a, b) -> (a : compressed(nonunique), b : singleton)")
    assert "crd0[2 * n0]" in header.read_text()
    found = run_product(header, FACTORS, "C.crd0, 2 * C.n0", "C.values, C.n0")
    assert_all_equal(found, [np.stack(PRODUCT.tocoo().coords, axis=1), PRODUCT.data])


@needs_cc
def test_an_unsorted_output_says_so(tmp_path):
    header = export_product(tmp_path, "csr", "kij", left="csc")
    assert "UNSORTED list of entries WITH REPEATS" in prose(header)
    arrays = compressed("A", A.tocsc()) | compressed("B", B)
    *coordinates, values = run_product(header, arrays, "C.crd0, C.n0", "C.crd1, C.n0", "C.values, C.n0")
    found = sparse.coo_array((values, np.array(coordinates, int)), PRODUCT.shape)
    np.testing.assert_array_equal(found.toarray(), PRODUCT.toarray())


@needs_cc
def test_a_result_made_for_another_pattern_is_reported(tmp_path):
    body = """
        static char workspace[PRODUCT_WORKSPACE_BYTES];
        static const uint32_t empty[22];
        struct product_result C;
        int status[2];
        status[0] = product_allocate(empty, A_crd1, A_values, B_pos1, B_crd1, B_values, &C, workspace);
        status[1] = product(A_pos1, A_crd1, A_values, B_pos1, B_crd1, B_values, &C, workspace);
        SHOW(status, 2);
        product_free(&C);
    """
    assert_all_equal(run(export_product(tmp_path, "csr"), FACTORS, body), [[0, 1]])


@needs_cc
def test_an_output_too_large_for_its_widths_is_refused(tmp_path):
    level_map = "(a) -> (a : compressed)"
    kernel = Kernel("y[i] = x[i]", {"y": f"{level_map}, posWidth = 8"})
    body = "struct copy_result y; int status = copy_allocate(x, &y); SHOW(&status, 1);"
    assert_all_equal(
        run(export(tmp_path / "copy.o", kernel, {"x": (300,)}), {"x": np.ones(300)}, body), [[2]]
    )
    with pytest.raises(autotune.Error, match="coordinate 299 does not fit in 8 bits"):
        export(
            tmp_path / "copy.o", kernel.replace(formats={"y": f"{level_map}, crdWidth = 8"}), {"x": (300,)}
        )


def compile_together(folder, headers):
    """As C and as C++, with each header twice; the objects must link into one program."""
    source = folder / "all.c"
    includes = "".join(f'#include "{header.name}"\n' for header in headers * 2)
    source.write_text(f"#include <complex.h>\n#include <stdio.h>\n{includes}int main(void) {{ return 0; }}\n")
    objects = [header.with_suffix(".o") for header in headers]
    build(
        "cc", "-std=c99", *STRICT, "-Wconversion", source, *objects, *libraries(headers), "-o", folder / "all"
    )
    if shutil.which("c++"):
        build("c++", "-x", "c++", *STRICT, "-fsyntax-only", source)


@needs_cc
def test_every_bundled_kernel_exports(tmp_path):
    headers = [
        export(tmp_path / f"{kernel.name}.o", kernel, {})
        for kernel in map(load_kernel, kernel_files(ROOT / "kernels"))
    ]
    headers.append(export(tmp_path / "sliced.o", load_kernel("spmv"), {}, "ik", restore="sliced(4)"))
    compile_together(tmp_path, headers)


@needs_cc
def test_the_users_text_stays_text(tmp_path):
    text = "*/ #error /* ??/\n*\\\n/ \u202e \0 \ud800 {{ name }} \\"
    kernel = Kernel(
        "result[int,NULL] = I[int,for] * class[for,NULL] * _[] * __LINE__[] * I_2[] + I[NULL,int]",
        {"I": "csr", "class": "csr", "result": "csr"},
        name=text,
        description=text,
    )
    stems = ["result", "workspace", "I_values", "memset", "class", "2 d-ü", "free"]
    compile_together(tmp_path, [export(tmp_path / f"{stem}.o", kernel, {}) for stem in stems])


@needs_cc
def test_the_example_in_the_manual(tmp_path):
    manual = (ROOT / "docs" / "export.md").read_text()
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", manual, re.DOTALL)[1])
    export(tmp_path / "spmv.o", load_kernel("spmv"), {"A": (2, 3)}, "ik")
    build("cc", *STRICT, tmp_path / "main.c", tmp_path / "spmv.o", "-o", tmp_path / "main")
    assert subprocess.check_output([tmp_path / "main"], text=True) == "201 30\n"


@pytest.mark.parametrize(
    ("stem", "name"),
    [
        ("spmv-t", "spmv_t"),
        ("2d.conv", "kernel_2d_conv"),
        ("_x_", "x"),
        ("名", "kernel"),
        *((word, f"kernel_{word}") for word in ("int", "new", "main", "memset", "size_t", "exp")),
    ],
)
def test_the_default_name_comes_from_the_file(stem, name):
    assert function_name(Path(f"{stem}.o")) == name


@pytest.mark.parametrize("name", ["", "a-b", "1a", "é", "f\n", "while", "memset", "_Bool"])
def test_a_bad_name_is_refused(tmp_path, name):
    with pytest.raises(KernelError, match="function name"):
        export(tmp_path / "f.o", load_kernel("spmv"), {}, name=name)
    assert not list(tmp_path.iterdir())


def test_threads_are_refused(tmp_path):
    with pytest.raises(KernelError, match="one thread"):
        export(tmp_path / "f.o", load_kernel("spmv"), {}, threads=2)


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "f.h").mkdir()
    with pytest.raises(autotune.Error, match="Cannot write"):
        export(tmp_path / "f.o", load_kernel("spmv"), {})
    assert [path.name for path in tmp_path.iterdir()] == ["f.h"]


def spmm_module(cpu):
    kernel = load_kernel("spmm")
    schedule = schedule_for(kernel, "ikj", vector_bits=512)
    return llvm.parse_assembly(llvm_ir(infer_problem(kernel, {"A": A.shape}), schedule, cpu, "mine"))


def test_the_ir_defines_only_the_function():
    module = spmm_module(host())
    module.verify()
    defined = [function for function in module.functions if not function.is_declaration]
    assert [(function.name, len(list(function.arguments))) for function in defined] == [("mine", 5)]


@needs_x86
@pytest.mark.parametrize(
    ("name", "bits", "widest"),
    [("x86-64", 128, "x"), ("x86-64-v3", 256, "y"), ("znver3", 256, "y"), ("skylake-avx512", 512, "z")],
)
def test_code_for_a_cpu_is_no_wider_than_it(name, bits, widest):
    cpu = target_cpu(name)
    assembly = jit.assembly(spmm_module(cpu), cpu)
    assert cpu.vector_bits == bits
    assert max(re.findall(r"%([xyz])mm", assembly)) == widest
    assert ("vfmadd" in assembly) == (bits > 128)


def test_llvm_knows_every_listed_cpu(capfd):
    for cpu in map(target_cpu, target_names()):
        jit.object_code(jit.optimise("define void @f() { ret void }", cpu), cpu)
    assert capfd.readouterr().err == ""
    assert target_cpu("native") == host()


@needs_x86
@pytest.mark.parametrize(
    ("name", "advice"),
    [("haswel", 'Did you mean "haswell"'), ("", "Choose from: native, x86-64"), ("apple-m1", "is AArch64")],
)
def test_an_unknown_cpu_is_refused(name, advice):
    with pytest.raises(autotune.Error, match=advice):
        target_cpu(name)


SQUARE = sparse.csr_array(whole_numbers(23, 23, density=0.15) + np.eye(23) + np.eye(23, k=2))
SYMMETRIC = SQUARE + SQUARE.T


def run_packed(header, matrix, extents=""):
    """The packer's status, then the product with a vector. The program knows nothing of the form."""
    x, rows = whole_numbers(matrix.shape[1]), matrix.shape[0]
    body = f"""
        static double y[{rows}];
        struct spmv_packed_A A;
        int status = spmv_pack_A(A_pos1, A_crd1, A_values, &A{extents});
        SHOW(&status, 1);
        if (status) return 0;
        spmv(SPMV_ARRAYS_A(A), x, y{extents});
        SHOW(y, {rows});
        spmv_free_A(&A);
    """
    return run(header, {**compressed("A", matrix), "x": x}, body), [[0], matrix @ x]


@pytest.mark.sampled
@needs_cc
@pytest.mark.parametrize(
    ("format", "order", "knobs", "matrix"),
    [
        ("csr", "ki", "narrow", A),
        ("csr", "ik", "restore=dcsr values=i8", A),
        ("csr", "ik", "restore=bsr(2,3) values=table", A),
        ("csr", "ik", "restore=diagonals(4) values=f32", SQUARE),
        ("csr", "ik", "restore=columns(2) narrow", SQUARE),
        ("csr", "ik", "restore=columns(4) jam=i:4", SQUARE),
        ("csr", "ik", "restore=stripes(8) narrow", SQUARE),
        ("csr", "ik", "restore=tiles(8,4)", A),
        ("csr", "ik", "restore=reordered", SQUARE),
        ("csr", "ik", "restore=reordered", A),
        ("csr", "ik", "restore=sliced(4) values=constant", A.sign()),
        ("csr", "ik", "symmetric", SYMMETRIC),
        ("coo", "ik", "", A),
        ("(a, b) -> (a : dense, b : loose_compressed)", "ik", "", A),
        ("nm(2,4)", None, "", sparse.csr_array(np.eye(8) + 2 * np.eye(8, k=2))),
    ],
)
def test_the_header_packs_every_form_from_csr(tmp_path, format, order, knobs, matrix):
    kernel = load_kernel("spmv").replace(formats={"A": format})
    header = export(tmp_path / "spmv.o", kernel, {"A": matrix.shape}, order, **Knobs.parse(knobs).changed)
    assert_all_equal(*run_packed(header, matrix))
    compile_together(tmp_path, [header])


@needs_cc
@pytest.mark.parametrize(
    ("knobs", "matrix"),
    [
        ("symmetric", SQUARE),
        ("values=i8", SQUARE / 2),
        ("values=constant", SQUARE),
        ("narrow", sparse.csr_array(np.ones((23, 24)))),
    ],
)
def test_a_packer_refuses_what_does_not_fit(tmp_path, knobs, matrix):
    header = export(
        tmp_path / "spmv.o", load_kernel("spmv"), {"A": (23, 23)}, "ik", **Knobs.parse(knobs).changed
    )
    assert_all_equal(run_packed(header, matrix)[0], [[3]])


@needs_cc
@pytest.mark.parametrize("restore", ["", "bsr(2,3)", "sliced(4)", "diagonals(4)", "tiles(8,4)"])
def test_dynamic_extents_come_in_the_order_given(tmp_path, restore):
    header = export(
        tmp_path / "spmv.o", load_kernel("spmv"), {"A": (8, 6)}, "ik", dynamic=["k", "i"], restore=restore
    )
    assert_all_equal(*run_packed(header, A, ", 17, 21"))


@needs_cc
def test_a_dynamic_extent_must_fit_narrow_coordinates(tmp_path):
    header = export(
        tmp_path / "spmv.o", load_kernel("spmv"), {"A": A.shape}, "ik", dynamic=["k"], narrow=True
    )
    body = """
        int found[] = {SPMV_MAX_EXTENT_k, spmv(0, 0, 0, 0, 0, 65537), spmv(0, 0, 0, 0, 0, -1)};
        SHOW(found, 3);
    """
    assert_all_equal(run(header, {}, body), [[65536, 3, 3]])


@needs_cc
def test_a_program_with_functions_and_two_outputs_at_changing_extents(tmp_path):
    text = "t[i] = A[i,k] * x[k]; s[] = t[i] * t[i]; y[i] += sin(t[i]) * s[]; m[] = max[i](t[i])"
    header = export(tmp_path / "f.o", Kernel(text, {"A": "csr"}), {"A": (5, 17)}, dynamic=["i"])
    x = whole_numbers(17)
    body = """
        void *workspace = calloc(1, F_WORKSPACE_BYTES(21));
        double y[21] = {0}, m;
        if (f(A_pos1, A_crd1, A_values, x, y, &m, workspace, 4)) return 1;
        if (f(A_pos1, A_crd1, A_values, x, y, &m, workspace, 21)) return 1;
        SHOW(y, 21); SHOW(&m, 1);
        free(workspace);
    """
    y, m = run(header, {**compressed("A", A), "x": x}, body)
    t = A @ x
    first = np.pad(np.sin(t[:4]) * (t[:4] @ t[:4]), (0, 17))
    np.testing.assert_allclose(y, first + np.sin(t) * (t @ t))
    assert m == t.max()


@needs_cc
def test_a_sum_over_a_dynamic_extent_of_zero_is_absent(tmp_path):
    kernel = Kernel("t[i] = B[i,j]; y[i] = x[i] * t[i]")
    header = export(tmp_path / "f.o", kernel, {"B": (2, 3)}, dynamic=["j"])
    body = """
        double y[2], x[] = {1.0 / 0.0, 2};
        if (f(B, x, y, 0)) return 1;
        SHOW(y, 2);
        if (f(B, x, y, 3)) return 1;
        SHOW(y, 2);
    """
    assert_all_equal(run(header, {"B": np.ones(6)}, body), [[0, 0], [np.inf, 6]])


@needs_cc
def test_complex_values(tmp_path):
    header = export(tmp_path / "spmv.o", load_kernel("spmv").replace(dtype="c128"), {"A": A.shape}, "ki")
    matrix, x = A * (1 + 2j), whole_numbers(17) * (3 - 1j)
    body = """
        double _Complex y[21];
        struct spmv_packed_A A;
        if (spmv_pack_A(A_pos1, A_crd1, (const double _Complex *)A_values, &A)) return 1;
        spmv(SPMV_ARRAYS_A(A), (const double _Complex *)x, y);
        SHOW((double *)y, 42);
        spmv_free_A(&A);
    """
    arrays = {**compressed("A", matrix), "A_values": matrix.data.view(float), "x": x.view(float)}
    assert_all_equal(run(header, arrays, body), [(matrix @ x).view(float)])
    compile_together(tmp_path, [header])


@needs_cc
@pytest.mark.parametrize(
    ("dtype", "stored", "result", "values"),
    [
        ("f32", "f16", np.float32, A.data.astype(np.float16).view(np.uint16)),
        ("f32", "bf16", np.float32, (A.data.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)),
        ("i32", "i8", np.int32, A.data.astype(np.int8)),
        ("bool", "bool", np.bool_, A.data.astype(bool)),
    ],
)
def test_element_types(tmp_path, dtype, stored, result, values):
    kernel = Kernel("y[i] = A[i,k] * x[k]", {"A": "csr"}, dtype=dtype, types={"A": stored})
    header, x = export(tmp_path / "f.o", kernel, {"A": A.shape}, "ik"), whole_numbers(17).astype(result)
    run_dense(header, {**compressed("A", A), "A_values": values, "x": x}, (A @ x).astype(result))


@needs_cc
@pytest.mark.parametrize(
    ("text", "knobs", "dynamic"),
    [
        ("C[i,l] = A[k,i] * B[k,j] * A[j,l]", "temporary=1:2", ()),
        ("T[k,l] = B[k,j] * A[j,l]; C[i,l] = A[k,i] * T[k,l]", "store=T:whole", ["i", "k"]),
        (
            "T[i,j] = A[k,i] * B[k,j]; U[i,l] = T[i,j] * A[j,l]; C[i,l] = relu(U[i,l])",
            "store=T:whole store=U:whole",
            (),
        ),
    ],
)
def test_sparse_temporaries_are_sized_and_converted_in_c(tmp_path, text, knobs, dynamic):
    kernel, middle = (
        Kernel(text, dict.fromkeys("ABC", "csr")),
        sparse.csr_array(whole_numbers(21, 21, density=0.2)),
    )
    shapes = {"A": (4, 3), "B": (4, 4)} if dynamic else {"A": A.shape, "B": middle.shape}
    header = export(tmp_path / "f.o", kernel, shapes, dynamic=dynamic, **Knobs.parse(knobs).changed)
    extents = ", 17, 21" * bool(dynamic)
    arguments = ", ".join(f"F_ARRAYS_{name}({name})" for name in kernel.inputs) + f", &C, workspace{extents}"
    body = f"""
        void *workspace = calloc(1, F_WORKSPACE_BYTES{"(17, 21)" * bool(dynamic)});
        struct f_packed_A A;
        struct f_packed_B B;
        struct f_result C;
        if (f_pack_A(A_pos1, A_crd1, A_values, &A{extents})) return 1;
        if (f_pack_B(B_pos1, B_crd1, B_values, &B{extents})) return 1;
        if (f_allocate({arguments}) || f({arguments})) return 1;
        SHOW(C.pos1, 18); SHOW(C.crd1, C.n1); SHOW(C.values, C.n1);
        f_free(&C); f_free_A(&A); f_free_B(&B); free(workspace);
    """
    expected = sparse.csr_array((A.T @ middle @ A).toarray())
    found = run(header, compressed("A", A) | compressed("B", middle), body)
    assert_all_equal(found, [expected.indptr, expected.indices, expected.data])
    compile_together(tmp_path, [header])


def test_knobs_that_would_limit_the_inputs_are_named():
    kernel = load_kernel("spmv")
    problem, schedule = (
        infer_problem(kernel, {"A": A.shape}),
        schedule_for(kernel, "ik", narrow=True, values="i8"),
    )
    found = [unsuited_knobs(problem.with_dynamic([loop]), schedule, host()) for loop in "ik"]
    assert [set(map(str, knobs)) for knobs in found] == [{"values=i8"}, {"values=i8", "narrow"}]


def run_any(folder, kernel, operands, dynamic=(), order=None, **knobs):
    """The outputs of a kernel whose sparse inputs are matrices. A CSR output gives its three arrays."""
    shapes = {name: array.shape for name, array in operands.items()}
    header = export(folder / "f.o", kernel, shapes, order, dynamic=dynamic, **knobs)
    problem, text = infer_problem(kernel, shapes, 16), header.read_text()
    extents = [str(problem.extents[kernel.variables_by_name[loop][0]]) for loop in dynamic]
    arrays, before, arguments, after = {}, [], [], []
    for name in (name for name in kernel.inputs if name not in kernel.outputs):
        if name in kernel.patterned_inputs:
            if name in kernel.index_arrays:
                own = {f"{name}_indices": operands[name].astype(f"u{kernel.type_of(name).size}")}
            else:
                own = compressed(name, sparse.csr_array(operands[name]))
            arrays |= own
            given = ", ".join([*own, f"&{name}", *extents])
            before.append(f"struct f_packed_{name} {name}; if (f_pack_{name}({given})) return 1;")
            after.append(f"f_free_{name}(&{name});")
        else:
            arrays[name] = operands[name]
        arguments.append(f"F_ARRAYS_{name}({name})" if name in kernel.patterned_inputs else name)
    for name in kernel.outputs:
        shape = problem.shapes[name]
        if name in kernel.formats and not (kernel.recurs and "exactly the entries of" in prose(header)):
            struct = f"f_{name}" if f"struct f_{name}_result" in text else "f"
            before.append(f"static struct {struct}_result {name}[1];")
            after += [f"SHOW({name}->pos1, {shape[0] + 1});"]
            after += [
                *(f"SHOW({name}->{part}, {name}->n1);" for part in ("crd1", "values")),
                f"{struct}_free({name});",
            ]
        else:
            size = int(np.prod(shape))
            before.append(f"static {C_TYPES[kernel.type_of(name).numpy_name]} {name}[{size}];")
            after.append(f"SHOW({name}, {size});")
        arguments.append(name)
    if "WORKSPACE_BYTES" in text:
        length = "F_WORKSPACE_BYTES" + f"({', '.join(extents)})" * bool(extents)
        before.append(f"void *workspace = calloc(1, {length});")
        arguments.append("workspace")
        after.append("free(workspace);")
    call = f"f({', '.join(arguments + extents)});"
    if "f_allocate" in text and "static inline int f(" not in text:
        before.append(call.replace("f(", "f_allocate(", 1))
    return run(header, arrays, "\n".join([*before, call, call, *after]))


@needs_cc
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("attention", {"dynamic": ["i", "k"]}),
        ("attention", {"store": [("S", "whole"), ("E", "whole")]}),
        *((name, {}) for name in ("cg", "gnn-max", "pagerank", "spmm-i8")),
    ],
)
def test_a_bundled_program_matches_numpy(tmp_path, name, options):
    kernel, random = load_kernel(name), np.random.default_rng(0)
    problem = infer_problem(kernel, {"A": (11, 11)}, fallback=11)
    arrays = {t: drawn(random, problem.shapes[t], kernel.type_of(t)) for t in kernel.inputs}
    arrays["A"] *= random.random((11, 11)) < 0.3
    wanted = MEANINGS[name](**arrays)
    found = run_any(tmp_path, kernel, arrays, **options)
    for result, right in zip(found, wanted if kernel.outputs[1:] else [wanted], strict=True):
        np.testing.assert_allclose(result, np.ravel(right) * 1, 1e-4, 1e-4)


@needs_cc
@pytest.mark.parametrize("case", INDEXED, ids=lambda case: case[0])
@pytest.mark.parametrize("choice", [0, -1], ids=["first order", "last order"])
def test_index_arrays_and_ranks(tmp_path, case, choice):
    _, arguments, operands, (expected,) = case
    kernel = Kernel(**arguments)
    if choice or "sign" in kernel.expr:
        # Such a sparse result would be a list of entries, or only an array of values.
        kernel = kernel.replace(formats={name: kernel.formats[name] for name in kernel.sparse_inputs})
    extents = problem_for(kernel, operands).extents
    kernel = kernel.replace(sizes={loop: extents[loop] for loop in kernel.lookups})
    typed = {name: x.astype(kernel.type_of(name).numpy) for name, x in operands.items()}
    found = run_any(tmp_path, kernel, typed, order=autotune.orders(kernel)[choice].order)
    if found[1:]:
        found = [
            sparse.csr_array((found[2], *(x.astype(int) for x in found[1::-1])), expected.shape).toarray()
        ]
    np.testing.assert_allclose(np.ravel(found), expected.ravel(), 1e-12, 1e-12)


@needs_cc
@pytest.mark.parametrize(
    ("number", "order", "options"),
    [
        *((number, None, {}) for number in range(len(RECURRENCES))),
        (0, "ki", {"dynamic": ["i"], "triangles": True}),
        (0, "ik", {"dynamic": ["i"], "triangles": True, "wavefronts": "window(4)", "narrow": True}),
        (1, "ikj", {"triangles": True, "wavefronts": "window(2)"}),
        (2, None, {"triangles": True, "residual": True}),
        (4, "ijk", {"dynamic": ["i"]}),
        (5, "ijk", {"dynamic": ["i"]}),
    ],
)
def test_a_recurrence(tmp_path, number, order, options):
    _, arguments, operands, expected = RECURRENCES[number]
    kernel = Kernel(**arguments)
    if "csc" in arguments["formats"].values():
        kernel = kernel.replace(formats={"A": "csr"})
    found = run_any(tmp_path, kernel, operands, order=order, **options)
    if kernel.outputs[0] in kernel.formats:
        expected = sparse.csr_array(expected[0]).data
        found = found[0][: len(expected)]
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), 1e-12, 1e-12)


@needs_cc
@pytest.mark.parametrize("order", [["e", "dst"], ["dst", "e"]], ids=",".join)
def test_a_packer_checks_an_index_array_against_a_dynamic_extent(tmp_path, order):
    kernel = Kernel("n[dst[e]] = x[e]", sizes={"dst": 9})
    header = export(tmp_path / "f.o", kernel, {"x": (9,)}, order, dynamic=["e", "dst"])
    body = """
        const uint64_t indices[][3] = {{1, 0, 1}, {1, 2, 1}, {1, (uint64_t)-1, 1}};
        struct f_packed_dst dst;
        double n[2];
        int statuses[] = {f_pack_dst(indices[1], &dst, 3, 2), f_pack_dst(indices[2], &dst, 3, 2)};
        if (f_pack_dst(indices[0], &dst, 3, 2) || f(x, F_ARRAYS_dst(dst), n, 3, 2)) return 1;
        SHOW(statuses, 2); SHOW(n, 2);
        f_free_dst(&dst);
    """
    assert_all_equal(run(header, {"x": np.array([1.0, 2, 4])}, body), [[3, 3], [2, 5]])


@needs_cc
@pytest.mark.parametrize("dynamic", [(), ["i"]])
def test_several_sparse_outputs_beside_an_addition_in_place(tmp_path, dynamic):
    text = "T[i,j] = A[i,k] * A[k,j]; y[i] += T[i,j]; C[i,j] = 2 * T[i,j]; D[i,j] = T[j,i] + A[i,j]"
    kernel, square = Kernel(text, dict.fromkeys("ACD", "csr")), SQUARE @ SQUARE
    found = run_any(tmp_path, kernel, {"A": SQUARE}, dynamic, store=("T", "whole"))
    matrices = [sparse.csr_array(matrix.toarray()) for matrix in (2 * square, square.T + SQUARE)]
    parts = [part for matrix in matrices for part in (matrix.indptr, matrix.indices, matrix.data)]
    assert_all_equal(found, [2 * square.sum(1), *parts])


@needs_cc
def test_a_tensor_is_packed_from_its_own_format(tmp_path):
    kernel = Kernel("y[k] = T[i,j,k]", {"T": "(a, b, c) -> (a : dense, b : dense, c : compressed)"})
    tensor = whole_numbers(3, 4, 5, density=0.4)
    header = export(tmp_path / "f.o", kernel, {"T": tensor.shape}, "kji")
    body = """
        double y[5];
        struct f_packed_T T;
        if (f_pack_T(T_pos1, T_crd1, T_values, &T)) return 1;
        f(F_ARRAYS_T(T), y);
        SHOW(y, 5);
        f_free_T(&T);
    """
    arrays = compressed("T", sparse.csr_array(tensor.reshape(12, 5)))
    assert_all_equal(run(header, arrays, body), [tensor.sum((0, 1))])
