"""`orders`, `show` and `export`."""

import subprocess
import sys
from pathlib import Path

import pytest
from commandline import autotune, lines

from autotune import load_kernel

pytestmark = pytest.mark.usefixtures("here")


def test_help_imports_nothing_heavy():
    script = "import sys, autotune.commands; print({'numpy', 'llvmlite', 'lark'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_orders_gives_reasons_and_picks():
    assert "k outside i: A stores i first" in autotune("orders", "spmm").stdout
    (line,) = lines("orders", "ki,kj->ij", "--format", "A=csr", "--format", "B=csr", "--format", "Z=csr")
    assert line["strategies"]["default"] is None
    assert all(candidate["convert"] for candidate in line["candidates"])
    assert len(lines("orders", "spmm", "--convert")[0]["candidates"]) == 6


def test_orders_explains_each_candidate_by_terms():
    explained = autotune("orders", "spmm", "graph", "--explain").stdout.split("predicts")[1]
    assert all(text in explained for text in ("i,k,j", "i,j,k", "j,i,k", "%"))


def test_show_prints_loops_ir_and_assembly():
    loops = autotune("show", "spmm", "--order", "i,k,j", "--knob", "tile=j:16", "--knob", "narrow").stdout
    assert "knobs: tile=j:16 narrow" in loops
    assert "for i in 0 .. 256" in loops
    assert "define" in autotune("show", "spmm", "--order", "i,k,j", "--llvm").stdout
    assert "ret" in autotune("show", "ik,kj->ij", "--format", "A=csr", "--asm").stdout
    assert "temporary" in autotune("show", "gnn", "--predict").stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["show", "spmm", "--order", "i,k"], "each of the loops"),
        (["show", "spmm", "--knob", "tiles=j:8"], 'Did you mean "tile"'),
        (["show", "spmm", "--knob", "tile=j"], "tile=j:32"),
        (["show", "spmm", "--knob", "tile=k:8"], "does not apply"),
        (["show", "kernels"], "Give one"),
        (["export", "spmm", "-o", "k.txt"], "suffix"),
        (["export", "spmm", "-o", "k.mlir", "--tune"], "no knobs"),
        (["export", "spmm", "-o", "k.o", "--order", "i,k,j", "--tune"], "Give one"),
        (["export", "spgemm-outer", "-o", "k.o", "--strategy", "default"], "gives up"),
    ],
)
def test_a_mistake_writes_nothing(words, message, here):
    assert message in autotune(*words, status=2).stderr
    assert not list(here.iterdir())


def test_export_writes_a_winner_a_pick_or_an_order():
    autotune("export", "spmm", "graph", "-o", "winner.o")
    assert Path("winner.o").read_bytes().startswith(b"\x7fELF")
    assert "void winner(" in Path("winner.h").read_text()
    autotune("export", "spmm", "--strategy", "default", "-o", "out/pick.ll")
    assert "@pick(" in Path("out/pick.ll").read_text()
    autotune("export", "spmm", "rectangular", "--order", "j,i,k", "-o", "order.mlir")
    assert load_kernel("order.mlir") == load_kernel("spmm").replace(sizes={"i": 96, "j": 32, "k": 320})
    assert "sorted = true" in Path("order.mlir").read_text()


def test_orders_explains_the_strategy_that_is_named():
    words = "orders", "spmm", "--explain", "--strategy", "adaptive-static"
    assert "What adaptive-static predicts" in autotune(*words).stdout
    (line,) = lines(*words)
    cheapest = min(line["costs"], key=lambda cost: sum(cost["seconds"].values()))
    assert cheapest["order"] == line["strategies"][line["explained_by"]]["order"]


def test_a_plug_in_cannot_spoil_the_output_or_end_the_command():
    Path("loud.py").write_text("def strategy(choice):\n    print('hello')\n")
    assert lines("orders", "spmm", "--strategy", "loud.py")[0]["strategies"]["loud"] is None
    Path("quits.py").write_text("raise SystemExit(0)\n")
    assert "SystemExit at line 1" in autotune("orders", "spmm", "--strategy", "quits.py", status=2).stderr


def test_export_overwrites_only_its_own_headers():
    Path("mine.h").write_text("int mine;\n")
    autotune("export", "spmv", "--order", "i,k", "-o", "mine.o", status=2)
    assert Path("mine.h").read_text() == "int mine;\n"
    for _ in range(2):
        autotune("export", "spmv", "--order", "i,k", "-o", "other.o")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["export", "spmm", "--cpu", "haswell", "-o", "t.mlir"], "--name and --cpu"),
        (["export", "spmm", "--backend", "mlir", "--tune", "-o", "t.o"], "--backend mlir"),
        (["orders", "spmm", "--operation", "2"], "Only a .mlir file"),
        (["orders", ""], "name is empty"),
        (["show", "spmm", "--knob", "tile=z:8"], "no loop z"),
        (["show", "spmv", "--knob", "restore=sliced(6)"], "power of two"),
        (["run", "y[i] = A[i,k] * x[k]", "graph"], "--format A=csr"),
        (["run", "conv2d", "--format", "I=bsr(2,2)"], "the storage of I[i+p,j+q]"),
    ],
)
def test_a_refusal_names_its_cause(words, cause):
    assert cause in autotune(*words, status=2).stderr


@pytest.mark.parametrize("kernel", ["spgemm", "spmm"])
def test_an_infinity_in_the_data_leaves_nothing_unchecked(kernel):
    Path("inf.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 1 inf\n2 2 1\n")
    (line,) = lines("run", kernel, "inf.mtx", "--format", "B=bsr(2,2)")
    assert {candidate["status"] for candidate in line["candidates"]} == {"ok"}
    assert not any("could not judge" in note for note in line["notes"])


def test_elements_that_no_values_make_checkable_are_noted():
    (line,) = lines("run", "y[i] = A[i,k] * x[k] * inf", "graph", "--format", "A=bsr(2,2)")
    assert {candidate["status"] for candidate in line["candidates"]} == {"ok"}
    assert any("could not judge" in note for note in line["notes"])


def test_a_size_that_the_matrix_overrides_is_noted():
    assert "i = 160" in "".join(lines("run", "spmv", "graph", "--size", "i=10")[0]["notes"])


def test_orders_that_need_the_same_conversion_share_its_time():
    (line,) = lines("run", "t[] = A[i,j] * A[j,i]", "graph", "--format", "A=coo")
    first, second = line["candidates"]
    assert first["conversions"] == second["conversions"]
