"""autotune pin: the pinned module is run beside the original, and MLIR is asked which order it compiled."""

import re
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from commandline import lines
from mlir_modules import MODULES, assert_same_results, operands_of, run, with_main
from scipy import io, sparse
from test_mlir_support import needs_mlir

from autotune.mlir.running.scheduled import PRINT_SCHEDULED, Scheduled
from autotune.mlir.tools import find_mlir_opt

pytestmark = pytest.mark.usefixtures("here")

CONTRARY = """
from autotune.ordering.strategy import load_strategy

def strategy(choice):
    default = load_strategy("default").pick(choice)
    return next(candidate for candidate in reversed(choice.candidates) if candidate != default)
"""
CSR = "#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>\n"
FUNCTION = """
func.func @f(%A: tensor<12x16xf32, #CSR>, %B: tensor<8x16xf32>, %C: tensor<12x8xf32>) -> tensor<12x8xf32> {
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>,
                       affine_map<(i, j, k) -> (i, j)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%A, %B : tensor<12x16xf32, #CSR>, tensor<8x16xf32>) outs(%C : tensor<12x8xf32>) {
  ^bb0(%a: f32, %b: f32, %c: f32):
    %1 = arith.mulf %a, %b : f32
    %2 = arith.addf %c, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<12x8xf32>
  return %0 : tensor<12x8xf32>
}
"""
PRODUCT = CSR + FUNCTION


def pinned(text, *options):
    """The new text, and what is said of each operation."""
    Path("in.mlir").write_bytes(text.encode())
    Path("contrary.py").write_text(CONTRARY)
    said = lines("pin", "in.mlir", "-o", "out.mlir", *options)
    return Path("out.mlir").read_bytes().decode(), said


def compiled_generics(text):
    printed = find_mlir_opt().run(text, "--sparsifier", *PRINT_SCHEDULED).stderr
    return [generic for generic in Scheduled(printed).generics if generic.pinned]


@needs_mlir
@pytest.mark.parametrize("options", [(), ("--strategy", "contrary.py")], ids=["adaptive", "contrary"])
@pytest.mark.parametrize("name", ["network", "formats"])
def test_the_pinned_module_computes_the_same(name, options):
    original = (MODULES / f"{name}.mlir").read_text()
    text, said = pinned(original, *options)
    assert all(each["new"] for each in said)
    assert any(each["new"] != each["old"] for each in said)
    assert_same_results(with_main(original), with_main(text))


@needs_mlir
def test_mlir_compiles_the_orders_that_are_printed():
    original = (MODULES / "network.mlir").read_text()
    text, said = pinned(original, "--strategy", "contrary.py")
    # The loops of each operation, in the order in which its second operand has them.
    second_operands = [("d2", "d1"), ("d1", "d2"), ("d2", "d1"), ("d2", "d1"), ("i", "j")]
    for module, which in ((original, "old"), (text, "new")):
        for generic, each, loops in zip(compiled_generics(module), said, second_operands, strict=True):
            depths = [f"d{each[which]['order'].index(loop)}" for loop in loops]
            assert [index.bare for index in generic.maps[1].results] == depths


@needs_mlir
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_all_else_stays_as_it_is_written(newline):
    original = (MODULES / "network.mlir").read_text().replace("\n", newline)
    text, said = pinned(original, "--strategy", "adaptive-static")
    assert [each["pinned"] for each in said[:2]] == [False, True]
    removed = [line for line in original.split(newline) if line not in text.split(newline)]
    assert all(
        re.search(r"indexing_maps|iterator_types|model\.layer|linalg\.matmul", line) for line in removed
    )
    assert text.partition("@transposed")[0] == original.partition("@transposed")[0]
    for kept in ('model.layer = "second"', 'model.layer = "third"', "xf32> loc(#loc)"):
        assert text.count(kept) == original.count(kept)
    assert text.count("\n") == text.count(newline)


@needs_mlir
def test_pinning_again_changes_nothing():
    once, said = pinned((MODULES / "formats.mlir").read_text(), "--strategy", "contrary.py")
    twice, again = pinned(once)
    assert twice == once
    assert len(again) == len(said)
    assert all("pinned already" in each["notes"][0] for each in again)


@needs_mlir
@pytest.mark.parametrize("name", ["network", "formats"])
def test_the_generic_form_with_locations_is_pinned_alike(name):
    original = with_main((MODULES / f"{name}.mlir").read_text())
    generic = find_mlir_opt().run(original, "--mlir-print-op-generic", "--mlir-print-debuginfo").stdout
    text, said = pinned(generic, "--strategy", "contrary.py")
    assert all(each["pinned"] for each in said)
    assert_same_results(original, text)


@needs_mlir
def test_it_says_which_pins_fusion_would_drop_and_fuse_keeps_them():
    original = with_main((MODULES / "fusing.mlir").read_text())
    text, said = pinned(original)
    assert text == original
    assert [each["notes"][0].count("would not survive") for each in said] == [1, 1]
    text, said = pinned(original, "--fuse", "--strategy", "contrary.py")
    for generic, each in zip(compiled_generics(text), said, strict=True):
        assert each["new"] != each["old"]
        assert generic.iterators.index("reduction") == each["new"]["order"].index("d2")
    assert_same_results(original, text)


@needs_mlir
def test_a_result_that_mlir_stores_in_another_format_is_not_pinned():
    csc = "#sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>"
    text = PRODUCT.replace("  %0 = linalg", "  %E = tensor.empty() : tensor<12x8xf32>\n  %0 = linalg")
    text = text.replace("outs(%C", "outs(%E").replace(
        "-> tensor<12x8xf32> {", f"-> tensor<12x8xf32, {csc}> {{"
    )
    convert = f"%3 = sparse_tensor.convert %0 : tensor<12x8xf32> to tensor<12x8xf32, {csc}>"
    text = text.replace("return %0 : tensor<12x8xf32>", f"{convert}\n  return %3 : tensor<12x8xf32, {csc}>")
    assert pinned(text)[0] == text


@needs_mlir
def test_a_body_that_reads_a_loops_index_keeps_its_meaning():
    scaled = """%j = linalg.index 1 : index
    %n = arith.index_cast %j : index to i32
    %x = arith.sitofp %n : i32 to f32
    %y = arith.mulf %x, %b : f32
    %1 = arith.mulf %a, %y"""
    text, (said,) = pinned(PRODUCT.replace("%1 = arith.mulf %a, %b", scaled), "--strategy", "contrary.py")
    a, b, c = (values for _, values in operands_of(PRODUCT)["f"])
    assert said["new"]["order"] == ["j", "i", "k"]
    np.testing.assert_allclose(run(with_main(text))[0], (c + a @ b.T * np.arange(8)).ravel())


@pytest.mark.parametrize("element", ["i8", "bf16", "complex<f64>", "f8E4M3FN"])
def test_any_body_and_element_type_is_pinned_without_mlir(element, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_MLIR", ".")
    text = PRODUCT.replace("f32", element).replace("arith.mulf", "my.blend")
    Path("in.mlir").write_text(text.replace("compressed) }", "compressed), explicitVal = 1 : i8 }"))
    Path("contrary.py").write_text(CONTRARY)
    for strategy in ("adaptive", "contrary.py"):
        assert "not checked" in command("pin", "in.mlir", "-o", "out.mlir", "--strategy", strategy).stderr
    assert "affine_map<(j, i, k) -> (j, k)>" in Path("out.mlir").read_text()


@needs_mlir
def test_a_reduction_that_is_no_sum_stays_where_it_is():
    _, (said,) = pinned(
        PRODUCT.replace("arith.addf %c, %1", "arith.subf %1, %c"), "--strategy", "contrary.py"
    )
    assert said["new"]["order"] == ["j", "i", "k"]
    _, (said,) = pinned(PRODUCT.replace("arith.addf %c, %1", "arith.subf %1, %c"))
    assert said["new"]["order"][-1] == "k"


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("-> (j, k)", "-> (j floordiv 2, k)", "floordiv"),
        ("-> (i, j)", "-> (i, k)", "not indexed by exactly its parallel loops"),
        ("outs(%C : tensor<12x8xf32>)", "outs(%C, %C : tensor<12x8xf32>, tensor<12x8xf32>)", "2 outputs"),
    ],
)
def test_what_cannot_be_pinned_is_left_with_a_note(old, new, note):
    text, (said,) = pinned(PRODUCT.replace(old, new))
    assert text == PRODUCT.replace(old, new)
    assert not said["pinned"]
    assert note in said["notes"][0]


@needs_mlir
def test_measuring_times_the_operations_that_the_matrix_fits():
    io.mmwrite("a.mtx", sparse.random_array((12, 16), density=0.3, rng=0))
    other = FUNCTION.replace("@f", "@g").replace("12x", "?x").replace("x16x", "x20x")
    text, (first, second) = pinned(PRODUCT + other, "a.mtx", "--measure", "--max-orders", 2)
    assert first["measured"], first["notes"]
    assert first["gain"] == 1 if first["new"] == first["old"] else first["gain"] > 1
    assert "timed on a" in first["notes"]
    assert "a does not fit it" in second["notes"]
    assert_same_results(with_main(PRODUCT + other), with_main(text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["graph"], "no operation has that shape"),
        (["--input", "X=graph"], "no input"),
        (["--input", "B=graph"], "cannot take"),
        (["--size", "j=4"], "no dynamic loop"),
        (["--size", "j=big"], "whole number"),
        (["--strategy", "fastest"], "Unknown strategy"),
        (["--mlir", "nowhere"], "no mlir-opt in"),
    ],
)
def test_a_mistake_is_refused_and_nothing_is_written(options, message):
    Path("in.mlir").write_text(PRODUCT)
    assert message in command("pin", "in.mlir", "-o", "out.mlir", *options, status=2).stderr
    assert not Path("out.mlir").exists()


@pytest.mark.parametrize(
    ("content", "message"), [(b"ML\xefR", "bytecode"), (PRODUCT[:-3].encode(), "bracket")]
)
def test_a_file_that_is_no_module_is_refused(content, message):
    Path("in.mlir").write_bytes(content)
    assert message in command("pin", "in.mlir", "-o", "out.mlir", status=2).stderr


@needs_mlir
def test_an_index_beside_blocks_is_left_with_a_note():
    blocks = "i floordiv 2 : dense, j floordiv 2 : compressed, i mod 2 : dense, j mod 2 : dense"
    original = PRODUCT.replace("i : dense, j : compressed", blocks)
    original = original.replace("%1 = arith", "%i = linalg.index 0 : index\n%1 = arith")
    text, (said,) = pinned(original)
    assert text == original
    assert "blocks split its loops" in said["notes"][0]
