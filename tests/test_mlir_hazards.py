"""Modules on which a careless pin changes the result. NumPy, or MLIR's own order, gives the right one."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from mlir_modules import CASES, SPARSIFIERS, numbers_in, printed_by
from test_mlir_support import needs_mlir
from test_pin import CSR, PRODUCT, pinned

from autotune.mlir.pinning.sites import sites_in

pytestmark = [needs_mlir, pytest.mark.usefixtures("here")]


def constants_of(text):
    return [
        np.array(ast.literal_eval(found))
        for found in re.findall(r"%d\d? = arith.constant dense<(.*?)>", text)
    ]


@pytest.mark.parametrize(
    ("name", "sparsifier", "expected"),
    [
        ("coo-result", SPARSIFIERS[0], lambda a, b: a @ b.T),
        ("coo-vectorised", SPARSIFIERS[3], lambda a, b, c: np.einsum("ijl,k,jk->", a, b, c)),
        ("transpose", SPARSIFIERS[0], lambda a: a.T[a.T != 0]),
        ("mixed-reduction", SPARSIFIERS[0], None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_result_stays(name, sparsifier, expected, ordered):
    original = (CASES / f"{name}.mlir").read_text()
    stock = printed_by(original, sparsifier)
    if expected:
        assert numbers_in(stock.split("values")[-1]) == expected(*constants_of(original)).ravel().tolist()
    choices = [pinned(original)[0]]
    if len(sites_in(original)[0].candidates) > 1:
        choices.append(pinned(original, "--strategy", "contrary.py")[0])
    for text in (*choices, ordered(original)):
        assert printed_by(text, sparsifier) == stock


@pytest.mark.parametrize("options", [(), ("--fuse",)], ids=["as written", "fused"])
def test_a_module_that_prints_a_sparse_tensor_is_checked(options):
    Path("in.mlir").write_text(
        PRODUCT.replace("  return", "  sparse_tensor.print %A : tensor<12x16xf32, #CSR>\n  return")
    )
    assert not command("pin", "in.mlir", "-o", "out.mlir", *options).stderr
    assert "sorted = true" in Path("out.mlir").read_text()


@pytest.mark.parametrize("name", ["transpose", "coo-result"])
def test_without_mlir_nothing_is_pinned_beside_a_conversion(name, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_MLIR", ".")
    original = re.sub(r"%l = sparse_tensor.load.*\n", "", (CASES / f"{name}.mlir").read_text()).replace(
        "%l ", "%q "
    )
    text, (said,) = pinned(original)
    assert text == original
    assert "only a pin that mlir-opt has checked" in said["notes"][0]


def test_the_plug_in_leaves_a_function_that_mlir_would_fuse_again(ordered):
    """Once sorted, the second operation has the maps with which MLIR merges it with the first."""
    text = f"""{CSR}
    func.func @f(%A: tensor<4x4xf32, #CSR>, %B: tensor<4x4xf32>) -> tensor<4x4xf32, #CSR> {{
      %zeros = arith.constant dense<0.0> : tensor<4x4xf32>
      %0 = linalg.matmul ins(%B, %B : tensor<4x4xf32>, tensor<4x4xf32>)
          outs(%zeros : tensor<4x4xf32>) -> tensor<4x4xf32>
      %empty = tensor.empty() : tensor<4x4xf32, #CSR>
      %1 = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
          affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (j, i)>]}}
          ins(%A, %0 : tensor<4x4xf32, #CSR>, tensor<4x4xf32>) outs(%empty : tensor<4x4xf32, #CSR>) {{
      ^bb0(%a: f32, %b: f32, %c: f32):
        %2 = arith.mulf %a, %b : f32
        linalg.yield %2 : f32
      }} -> tensor<4x4xf32, #CSR>
      return %1 : tensor<4x4xf32, #CSR>
    }}"""
    (restored, other) = sites_in(ordered(text + PRODUCT.removeprefix(CSR).replace("@f", "@g")))
    assert (restored.pinned, other.pinned) == (False, True)


def test_a_pin_does_not_keep_mlir_from_fusing():
    """The second operation would convert its operand, behind which the first could not be fused into it."""
    matrix = "tensor<4x4xf32, #CSR>"
    operations = [
        f"""%empty{number} = tensor.empty() : {matrix}
        %{number} = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [
            affine_map<(i, j) -> ({loops})>, affine_map<(i, j) -> (i, j)>]}}
            ins({operand} : {matrix}) outs(%empty{number} : {matrix}) {{
        ^bb0(%a: f32, %c: f32):
          %square = arith.mulf %a, %a : f32
          linalg.yield %square : f32
        }} -> {matrix}
        """
        for number, (operand, loops) in enumerate([("%A", "i, j"), ("%0", "j, i")])
    ]
    original = f"{CSR}func.func @f(%A: {matrix}) -> {matrix} {{ {''.join(operations)} return %1 : {matrix} }}"
    text, said = pinned(original)
    assert text == original
    assert all("would not survive" in each["notes"][0] for each in said)


def test_the_innermost_loop_over_bits_stays(ordered):
    """With j innermost, MLIR's vectoriser would read four bytes of B as one."""
    original = PRODUCT.replace("f32", "i1").replace("mulf", "andi").replace("addf", "ori")
    original = original.replace("8x16", "?x?").replace("12x8", "12x?")
    assert sites_in(ordered(original.replace("i1", "i8")))[0].generic.iterators[-1] == "parallel"
    for text in (ordered(original), pinned(original)[0], pinned(original, "--strategy", "contrary.py")[0]):
        assert sites_in(text)[0].generic.iterators[-1] == "reduction"
