"""A build of mlir-opt is judged as it is: by its own picks, and told apart from others by content."""

import shutil
import subprocess
from pathlib import Path

import pytest
from commandline import autotune as command
from commandline import lines
from test_mlir_support import needs_mlir

import autotune
from autotune.lab.generator import generated_kernel
from autotune.lab.results.store import read_cases
from autotune.language.extents import infer_problem
from autotune.mlir.running.backend import MlirBackend
from autotune.mlir.tools import find_mlir_opt
from autotune.ordering import Choice
from autotune.ordering.strategy import load_strategy

pytestmark = [needs_mlir, pytest.mark.usefixtures("here")]
DENSE_OUTER = "sparse-reinterpret-map{loop-ordering-strategy=dense-outer}"
KERNELS = {
    **{
        name: autotune.load_kernel(name)
        for name in ("spmm-ct", "spmm-bsr", "spmm-bias", "mttkrp-2", "conv1d")
    },
    "the strategies differ": generated_kernel(5),
    "only the conversion tells": autotune.Kernel("t[] = A[i,j] * B[i,j]", {"A": "csr", "B": "csc"}),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("strategy", "flags"),
    [("default", []), ("dense-outer", [f"--pass-pipeline=builtin.module({DENSE_OUTER})"])],
)
def test_the_order_that_is_read_back_is_the_sorters(name, strategy, flags):
    kernel = KERNELS[name]
    picked = MlirBackend(flags=flags).own_pick(infer_problem(kernel, {}, 64))
    assert picked == load_strategy(strategy).pick(Choice(kernel))


def test_run_scores_and_stores_what_the_flags_pick():
    flag = "--sparse-reinterpret-map=loop-ordering-strategy=dense-outer"
    (line,) = lines("run", "generated-7", "--backend", "mlir", "--max-orders", 1, f"--mlir-flag={flag}")
    picks = line["strategies"]
    assert picks["mlir"] == picks["dense-outer"] != picks["default"]
    assert picks["mlir"]["status"] == "ok"
    (case,) = read_cases([Path("results")])
    assert list(case.recorded_picks["mlir"].order) == picks["mlir"]["order"]
    assert case.setting.flags == (flag,)
    assert lines("run", *case.arguments, "--resume") == [line]


def test_a_build_that_finds_no_order_gives_up_with_its_reason():
    (line,) = lines("run", "spgemm-outer", "--backend", "mlir", "--max-orders", 1)
    assert line["strategies"]["mlir"] is line["strategies"]["default"] is None
    assert any(note.startswith("mlir-opt picks no order: ") for note in line["notes"])


def test_a_typed_program_is_timed_and_exported():
    words = "t[i] = A[i,k] * x[k]; y[i] += relu(t[i])", "--format", "A=csr", "--type", "A=f16"
    (line,) = lines("run", *words, "--backend", "mlir")
    assert [candidate["status"] for candidate in line["candidates"]] == ["ok"]
    assert line["strategies"]["mlir"]["order"] == ["t.i", "t.k", "y.i"]
    command("export", *words, "--strategy", "default", "-o", "a.mlir")
    assert Path("a.mlir").read_text().count("linalg.generic") == 2


def test_a_flag_that_mlir_refuses_ends_the_run_at_once():
    said = command("run", "kernels", "--backend", "mlir", "--mlir-flag=--no-such-pass", status=2).stderr
    assert "no-such-pass" in said and "--mlir-flag" in said
    assert "--backend mlir" in command("run", "spmv", "--mlir-flag=--cse", status=2).stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_builds_that_differ_only_in_a_library_are_told_apart(here):
    def build(folder, patch):
        """The installed tools, behind a script that loads one more library of MLIR's."""
        folder.mkdir(exist_ok=True)
        source = f"int patch = {patch};"
        library = ["cc", "-shared", "-x", "c", "-", "-o", folder / "libMLIRSorter.so"]
        subprocess.run(library, input=source, text=True, check=True)
        for name in ("mlir-opt", "mlir-translate"):
            real = find_mlir_opt().sibling(name).path
            (folder / name).write_text(
                f'#!/bin/sh\nLD_PRELOAD="${{0%/*}}/libMLIRSorter.so" exec {real} "$@"\n'
            )
            (folder / name).chmod(0o755)
        return MlirBackend(folder)

    def stored_after_resuming(folder):
        lines("run", "spmv", "--backend", "mlir", "--mlir", folder, "--resume")
        return read_cases([Path("results")])

    stock, copy = build(here / "stock", 0), build(here / "copy", 0)
    assert stock.digest == copy.digest
    assert stored_after_resuming("stock") == stored_after_resuming("copy")
    assert build(here / "copy", 1).version == stock.version
    first, second = stored_after_resuming("copy")
    assert first.setting != second.setting
    assert first.best.code == second.best.code != ""
