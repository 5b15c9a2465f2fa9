"""`autotune compare` on made-up times, and on the repeated cases of a stored campaign."""

import json
from dataclasses import replace
from random import Random

import pytest
from click.testing import CliRunner
from test_report import LLVM, MLIR, case

from autotune import folders
from autotune.commands import main
from autotune.lab.report.comparison import as_built, compared
from autotune.lab.results.store import Store, read_cases
from autotune.measure.records import Timing
from autotune.ordering import Candidate

STOCK = replace(MLIR, build="stock")
PATCHED = replace(MLIR, build="patched", flags=("--some-flag",))
TIMES = {"ikj": 1, "ijk": 3, "jik": 5}


def run(matrix, pick="ikj", setting=STOCK, times=TIMES, speed=1.0, code="same"):
    """Each order's code is the same wherever `code` is."""
    picks = {"mlir": pick and Candidate(tuple(pick))} if setting.backend == "mlir" else {}
    made = case(
        matrix, {order: speed * t for order, t in times.items()}, setting=setting, recorded_picks=picks
    )
    timings = (replace(t, code=code and code + "".join(t.candidate.order)) for t in made.timings)
    return replace(made, timings=tuple(timings))


def noisy(random, count, slower=(), factor=1.0, **fields):
    """As on a shared machine: the run drifts, each case drifts, and each order scatters."""
    pace = random.lognormvariate(0, 0.08)
    return [
        run(
            f"m{n}",
            "ijk" if n in slower else "ikj",
            times={order: t * random.lognormvariate(0, 0.1) for order, t in TIMES.items()},
            speed=factor * pace * random.lognormvariate(0, 0.25),
            **fields,
        )
        for n in range(count)
    ]


def compare(folder, old, new, *options):
    for name, cases in (("old", old), ("new", new)):
        (store := Store(folder / name)).create()
        store.add(*cases)
    words = ["compare", str(folder / "old"), str(folder / "new"), *options]
    return CliRunner().invoke(main, words, catch_exceptions=False)


def test_two_builds_are_compared_by_what_each_picked_with_the_drift_taken_out(tmp_path):
    old = [run("a"), run("b"), run("c", "ijk"), run("gone")]
    new = [run(m, pick, PATCHED, speed=1.3) for m, pick in (("a", "jik"), ("b", "ikj"), ("c", "ijk"))]
    result = compare(tmp_path, old, new, "--json", "--fail-above", "5")
    found = json.loads(result.stdout)
    (only,) = found["comparisons"]
    assert (result.exit_code, found["failed"], found["only_in_old"], found["only_in_new"]) == (1, True, 1, 0)
    assert only["ratio"]["value"] == pytest.approx(5 ** (1 / 3))
    assert only["ratio"]["low"] < only["ratio"]["value"] < only["ratio"]["high"]
    assert only["drift"]["value"] == pytest.approx(1.3)
    assert {c["matrix"]: c["ratio"]["value"] for c in only["cases"]} == pytest.approx(
        {"a": 5, "b": 1, "c": 1}
    )
    assert only["cases"][0]["new"]["order"] == list("jik")


def test_the_tables_name_regressions_and_gains_and_only_the_gate_fails(tmp_path):
    new = [run("a", "jik", PATCHED), run("b", "ikj", PATCHED)]
    result = compare(tmp_path, [run("a"), run("b", "ijk")], new)
    assert result.exit_code == 0
    regressions, gains = result.stdout.split("worst regressions")[1].split("largest gains")
    assert "spmm on a" in regressions and "+400 %" in regressions
    assert "spmm on b" in gains and "-67 %" in gains


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("setting", [STOCK, LLVM])
def test_two_runs_of_one_build_pass_on_a_noisy_machine(count, setting):
    random = Random(count)
    for _ in range(40):
        (found,) = compared(*(noisy(random, count, setting=setting) for _ in range(2)), as_built)
        assert not found.fails_above(5)


def test_one_bad_pick_in_ten_fails_on_a_noisy_machine():
    random = Random(0)
    for _ in range(40):
        (found,) = compared(noisy(random, 10), noisy(random, 10, slower=[4], setting=PATCHED), as_built)
        assert found.fails_above(5)
        assert found.changes[0].pair.new.matrix == "m4"


@pytest.mark.parametrize(("factor", "least", "most"), [(1, 0, 2), (2, 39, 40)])
def test_where_all_code_changed_the_interval_covers_the_drift(factor, least, most):
    random = Random(1)
    runs = ((noisy(random, 30), noisy(random, 30, factor=factor, code="other")) for _ in range(40))
    assert least <= sum(compared(*both, as_built)[0].fails_above(5) for both in runs) <= most


def test_a_slowdown_too_large_for_drift_counts_though_the_code_is_the_same(tmp_path):
    old, new = ([run(f"m{n}", speed=speed) for n in range(6)] for speed in (1, 3))
    result = compare(tmp_path, old, new, "--fail-above", "5")
    assert result.exit_code == 1
    assert "too much for drift" in result.stdout


def test_the_two_runs_of_a_campaigns_repeated_cases_pass():
    runs = {}
    for stored in read_cases([folders.bundled("results") / "reference"]):
        runs.setdefault(stored.identity, []).append(stored)
    first, second = zip(*(both[:2] for both in runs.values() if len(both) > 1))
    for old, new in ((first, second), (second, first)):
        comparisons = compared(old, new, as_built)
        assert len(comparisons[0].pairs) > 35
        assert not any(found.fails_above(5) for found in comparisons)


@pytest.mark.parametrize("reason", ["wrong", "finds no order"])
def test_a_pick_that_no_longer_runs_fails(tmp_path, reason):
    new = run("a", "ikj" if reason == "wrong" else None, PATCHED)
    first, *others = new.timings
    new = replace(new, timings=(*others, Timing(first.schedule, "wrong")))
    result = compare(tmp_path, [run("a")], [new], "--fail-above", "500")
    assert result.exit_code == 1
    assert reason in result.stdout


def test_a_named_strategy_and_results_with_no_recorded_pick(tmp_path):
    old = [replace(run("a", times={"ikj": 2, "ijk": 1}, code=""), recorded_picks={})]
    new = [run("a", "ijk", PATCHED, times={"ikj": 2, "ijk": 1})]
    for folder, options, ratio in (("own", (), 0.5), ("named", ("--strategy", "default"), 1)):
        (found,) = json.loads(compare(tmp_path / folder, old, new, "--json", *options).stdout)["comparisons"]
        assert found["ratio"]["value"] == pytest.approx(ratio)


def test_each_setting_is_paired_with_the_one_most_like_it():
    wide = replace(STOCK, generator="MLIR 22, vl=8")
    old = [run("a"), run("a", setting=wide)]
    new = [run("a", setting=replace(setting, build="patched")) for setting in (wide, STOCK)]
    assert [found.old.generator == found.new.generator for found in compared(old, new, as_built)] == [
        True
    ] * 2


def test_nothing_in_common_is_a_mistake_not_a_pass(tmp_path):
    result = compare(tmp_path, [run("a")], [run("a", setting=LLVM), run("b")], "--fail-above", "5")
    assert result.exit_code == 2
    assert "no case in common" in result.stderr
