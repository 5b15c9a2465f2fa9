"""`autotune run`, as a user types it."""

import sqlite3
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune, lines
from scipy import io, sparse
from test_mlir_support import needs_mlir

from autotune.lab.results.store import read_cases
from autotune.ordering.strategy import BUNDLED

pytestmark = pytest.mark.usefixtures("here")
SPMV = "y[i] = A[i,k] * x[k]"


def assert_each_pick_is_timed_against_the_best(line):
    best = min(c["seconds"] for c in line["candidates"] if c["status"] == "ok")
    plain = {(*c["order"], *c["convert"]): c["seconds"] for c in line["candidates"] if not c["knobs"]}
    for pick in line["strategies"].values():
        seconds = plain[*pick["order"], *pick["convert"]]
        assert pick["slowdown"] == pytest.approx(max(seconds, best) / best)


def test_the_json_line_keeps_the_contract():
    Path("m.mtx").write_text("%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n1 1 1\n3 1 2\n3 1 4\n")
    (line,) = lines("run", "spmm", "m.mtx")
    assert (line["kernel"], line["matrix"], line["shape"], line["nnz"]) == ("spmm", "m", [3, 3], 3)
    candidates = line["candidates"]
    assert {"".join(c["order"]) for c in candidates} == {"ikj", "ijk", "jik"}
    assert all(c["status"] == "ok" and c["low"] <= c["seconds"] <= c["high"] for c in candidates)
    seconds = {tuple(c["order"]): c["seconds"] for c in candidates}
    assert list(seconds.values()) == sorted(seconds.values())
    assert tuple(line["strategies"]) == BUNDLED
    assert_each_pick_is_timed_against_the_best(line)


def test_every_bundled_kernel_runs_with_no_matrix():
    found = lines("run", "kernels", "--max-orders", 1)
    assert len(found) >= 40
    assert {c["status"] for line in found for c in line["candidates"]} == {"ok"}


def test_the_table_shows_picks_and_conversions():
    text = autotune("run", "spgemm-outer").stdout
    assert "B is the same matrix" in text
    assert "nothing: it gives up" in text
    assert " in " in next(line for line in text.splitlines() if "i,k,j" in line)


def test_calls_spread_an_inputs_conversion():
    (line,) = lines("run", "spmv", "--convert", "--calls", 10)
    (converting,) = (c for c in line["candidates"] if c["convert"])
    assert converting["seconds"] == pytest.approx(
        converting["kernel_seconds"] + converting["conversions"]["A"] / 10
    )


def test_a_sample_of_orders_keeps_every_pick_and_says_so():
    (line,) = lines("run", "gnn", "--max-orders", 2)
    assert line["sampled"]
    assert len(line["candidates"]) < 12
    assert_each_pick_is_timed_against_the_best(line)


def test_a_second_sparse_input_takes_the_transpose_where_that_fits():
    (line,) = lines("run", "spgemm", "rectangular")
    assert line["notes"] == ["B is its transpose"]


def test_an_expression_takes_formats_sizes_and_inputs():
    io.mmwrite("x.mtx", np.ones((320, 1)))
    (line,) = lines("run", SPMV, "rectangular", "--format", "A=coo", "--input", "x=x.mtx")
    assert line["notes"] == []
    (line,) = lines(
        "run", "ik,kj->ij", "--format", "A = CSC", "--size", "j=1e1", "--size", "i=7", "--size", "k=9"
    )
    assert line["shape"] == [7, 9]


def test_a_plug_in_is_scored_and_cannot_see_the_ranking():
    Path("first.py").write_text("def strategy(choice):\n    return choice.candidates[0]\n")
    (line,) = lines("run", "spmm", "--strategy", "first.py")
    assert line["strategies"]["first"]["order"] == ["i", "j", "k"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["y[i] = A[i,k] * * x[k]"], "17"),
        (["spmmm"], 'Did you mean "spmm"'),
        (["spmm", "absent.mtx"], "no such file"),
        (["spmm", "tensor3"], "rank 2"),
        (["spmm", "--format", "Q=csr"], 'names "Q"'),
        (["spmm", "--format", "A=cssr"], "cssr"),
        (["spmm", "--size", "j=many"], "size of j"),
        (["spmm", "--size", "j=2", "--size", "j=3"], "twice"),
        (["spmm", "--strategy", "fastest"], "Unknown strategy"),
        (["spmm", "graph", "--input", "B=rectangular"], "sizes clash"),
        (["spmm", "graph", "--input", "A=graph"], "given twice"),
        (["spmm", "--size", "j=1e11"], "of memory"),
        (["spmm-2to4", "graph"], "group of 4"),
        (["ik,kj->ij", "--format", "A=csr"], "extent of j"),
        (["spmm", "--budget", "nan"], "seconds"),
        (["spmm", "--backend", "mlir", "--mlir", "."], "mlir-opt"),
        (["generated:0"], "names no kernels"),
    ],
)
def test_a_mistake_gives_one_message_and_status_2(words, message):
    done = autotune("run", *words, status=2)
    assert message in done.stderr
    assert not done.stdout


def test_a_campaign_skips_misfits_and_reports_failures_at_the_end():
    Path("mine").mkdir()
    Path("mine/good.toml").write_text(f'expr = "{SPMV}"\n[formats]\nA = "csr"\n')
    Path("mine/bad.toml").write_text('expr = "y[i] ="\n')
    Path("cut.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 1\n")
    done = autotune("run", "mine", "cut.mtx", "tensor3", "graph", status=1)
    assert "good on graph" in done.stdout
    progress, failures = done.stderr.split("2 failed:")
    assert "Skipped good on tensor3" in progress
    assert "bad.toml" in failures
    assert "cut.mtx" in failures
    assert len(lines("run", "spmv", "tensor3", "graph")) == 1


def test_resume_reuses_only_what_is_the_same():
    sparse.save_npz("m.npz", sparse.eye_array(5, format="csr"))
    first = lines("run", "spmm", "m.npz")
    assert lines("run", "spmm", "m.npz", "graph", "--resume")[:1] == first
    for changed in (["--cold"], ["--convert"], ["--size", "j=3"], ["--threads", 2]):
        assert lines("run", "spmm", "m.npz", "--resume", *changed) != first
    sparse.save_npz("m.npz", 2 * sparse.eye_array(5, format="csr"))
    assert lines("run", "spmm", "m.npz", "--resume") != first
    assert len(read_cases([Path("results")])) == 7


def test_a_stored_case_names_the_command_that_repeats_it():
    lines("run", "generated:2", "graph", "--max-orders", 3, "--dtype", "f32")
    case = read_cases([Path("results")])[1]
    lines("run", *case.arguments, "--results", "again")
    assert read_cases([Path("again")])[0].identity == case.identity


def test_results_of_a_newer_format_or_another_program_are_left_alone():
    lines("run", "spmv")
    with sqlite3.connect("results/results.sqlite") as database:
        database.execute("PRAGMA user_version = 999")
    assert "format version 999" in autotune("run", "spmv", status=2).stderr
    Path("results/results.sqlite").write_text("my notes, which are no database" * 9)
    assert "no sound results file" in autotune("run", "spmv", status=2).stderr
    assert Path("results/results.sqlite").read_text().startswith("my notes")


def test_tuning_records_the_knobs_beside_the_plain_picks():
    (line,) = lines("run", "gnn", "--budget", 1)
    assert {c["status"] for c in line["candidates"]} <= {"ok", "cut"}
    assert any(c["knobs"] for c in line["candidates"])
    assert_each_pick_is_timed_against_the_best(line)


@needs_mlir
def test_mlir_is_timed_by_the_same_harness():
    (line,) = lines("run", "spgemm-outer", "--backend", "mlir")
    statuses = {"".join(c["order"]): c["status"] for c in line["candidates"]}
    assert (line["backend"], statuses["ikj"], statuses["kij"]) == ("mlir", "ok", "rejected")
