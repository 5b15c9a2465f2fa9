"""The pass plug-in is built with its CMakeLists.txt, and must pick what the rule picks in Python."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from mlir_modules import MODULES, assert_same_results, operands_of, run, with_main
from test_pin import PRODUCT

import autotune
from autotune import folders
from autotune.lab.generator import generated_kernel
from autotune.language.extents import infer_problem
from autotune.mlir.hazards import keeps_result
from autotune.mlir.pinning.sites import sites_in
from autotune.mlir.running.own_pick import unpinned_module, unpinned_nests
from autotune.mlir.running.scheduled import Scheduled
from autotune.mlir.writing.generics import nests_for
from autotune.ordering import Choice
from autotune.ordering.strategy import load_strategy
from autotune.planning.rule import terms
from autotune.planning.strategy_files import bundled

SUITE = "conv1d conv2d conv2d-channels conv2d-strided mttkrp mttkrp-coo sddmm spgemm spmm-2to4 spmm-bsr ttm"


def cases():
    """Each kernel with its text. Every other generated one has dynamic extents for its matrix."""
    suite = [autotune.load_kernel(name) for name in SUITE.split()]
    for number, kernel in enumerate([*map(generated_kernel, range(1, 311)), *suite]):
        dynamic = number % 2 and kernel not in suite and not kernel.blocks
        problem = infer_problem(
            kernel, {}, terms.UNKNOWN_EXTENT if dynamic else (1024, 1500)[number % 4 // 2]
        )
        if load_strategy("default").pick(Choice(kernel)):
            text = unpinned_module(problem, unpinned_nests(problem))
            if dynamic:
                text = with_dynamic_extents(text)
            yield problem, kernel if dynamic else kernel.replace(sizes=problem.extents), text


def with_dynamic_extents(text):
    text = re.sub(rf"(?<=[<x]){terms.UNKNOWN_EXTENT}x", "?x", text)

    def with_sizes(match):
        result, operation, rest = match.groups()
        size = f"%size_of_{result}"
        sizes = ", ".join([size] * rest.count("?"))
        return (
            f"{size} = arith.constant {terms.UNKNOWN_EXTENT} : index\n%{result} = {operation}({sizes}){rest}"
        )

    return re.sub(r"%(\w+) = (bufferization.alloc_tensor|memref.alloc)\(\)(.*)", with_sizes, text)


def test_it_picks_what_the_rule_picks(ordered):
    listed = list(cases())
    outputs = ordered("\n// -----\n".join(text for *_, text in listed), "--split-input-file").split(
        "// -----"
    )
    assert len(outputs) == len(listed) >= 300
    differing, left_default = [], 0
    for (problem, kernel, _), output in zip(listed, outputs):
        default = load_strategy("default").pick(Choice(kernel))
        safe = [c for c in autotune.orders(kernel) if keeps_result(kernel, c.order, default.order)]
        pick = load_strategy("adaptive-static").pick(Choice(kernel, safe, backend="mlir"))
        left_default += pick != default
        aliases, module = output.split("module {", 1)
        scheduled = Scheduled(f"// -----//\n{aliases}module {{{module}")
        if not all(map(scheduled.has, nests_for(problem, pick))):
            differing.append(kernel.name)
    assert not differing
    assert left_default > 100


@pytest.mark.parametrize("path", sorted(MODULES.glob("*.mlir")), ids=lambda path: path.stem)
def test_its_output_compiles_and_computes_the_same(ordered, path):
    module = with_main(path.read_text())
    result = ordered(module)
    assert {site.operation.function for site in sites_in(result) if not site.pinned} <= {"in_place"}
    assert_same_results(module, result)


@pytest.mark.parametrize("loop", range(3))
def test_a_body_that_reads_a_loops_index_keeps_its_meaning(ordered, loop):
    """MLIR's sorter moves the loops of the product, and the rule moves them again."""
    scaled = f"""%j = linalg.index {loop} : index
    %n = arith.index_cast %j : index to i32
    %x = arith.sitofp %n : i32 to f32
    %y = arith.mulf %x, %b : f32
    %1 = arith.mulf %a, %y"""
    text = PRODUCT.replace("%1 = arith.mulf %a, %b", scaled).replace("(i, j, k) ->", "(k, j, i) ->")
    text = text.replace('"parallel", "parallel", "reduction"', '"reduction", "parallel", "parallel"')
    a, b, c = (values for _, values in operands_of(PRODUCT)["f"])
    index = np.indices((16, 8, 12))[loop]
    np.testing.assert_allclose(
        run(ordered(with_main(text)))[0], (c + np.einsum("ik,jk,kji->ij", a, b, index)).ravel()
    )


def test_it_keeps_an_order_that_is_pinned(ordered, here):
    command("export", "spmm", "--order", "j,i,k", "--size", "i=50", "--size", "k=60", "-o", "slow.mlir")
    (site,) = sites_in(ordered(Path("slow.mlir").read_text()))
    assert site.generic.iterators == ["parallel", "parallel", "reduction"]


def test_the_source_is_short_and_holds_each_formula_with_its_weight(here):
    fields = json.loads((folders.bundled("strategies") / "adaptive-static.json").read_text())
    fields["fits"]["mlir"]["weights"]["row repeat"] = 123.25
    Path("mine.json").write_text(json.dumps(fields))
    command("plugin", "-o", "my plug-in", "--strategy", "mine.json")
    source = Path("my plug-in/autotune_plugin.cpp").read_text()
    assert len(source.splitlines()) < 450
    weights = {**bundled("adaptive-static").fit("mlir").weights, "row repeat": 123.25}
    for term in terms.PORTABLE_TERMS:
        assert f"{weights[term.name]} * {term.formula}" in source


@pytest.mark.parametrize(
    ("strategy", "message"),
    [
        ("adaptive", "no static rule"),
        ("dense-outer", "no static rule"),
        (Path(__file__).parent / "stored" / "1" / "adaptive-static.json", "no weights for MLIR"),
        ("ours.json", "no weights for MLIR"),
    ],
)
def test_another_strategy_is_refused(here, strategy, message):
    Path("ours.json").write_text(
        '{"format_version": 2, "strategy": "adaptive-static", "fits": {"llvm": {"weights": {}}}}'
    )
    assert message in command("plugin", "-o", "p", "--strategy", strategy, status=2).stderr
    assert not Path("p").exists()


def test_another_projects_build_file_is_not_overwritten(here):
    Path("CMakeLists.txt").write_text("project(mine)")
    assert "another project" in command("plugin", "-o", ".", status=2).stderr
    assert Path("CMakeLists.txt").read_text() == "project(mine)"
