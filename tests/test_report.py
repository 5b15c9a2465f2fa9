"""`autotune report` on cases whose times are made up, so that every figure can be worked out by hand."""

import base64
import csv
import re
import shlex
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.stats import spearmanr

from autotune.codegen.cpu import Cpu
from autotune.commands import main
from autotune.commands.arguments import all_strategies
from autotune.compiler.schedule import Schedule
from autotune.lab import scoring
from autotune.lab.report import page
from autotune.lab.report.claims import claims_of
from autotune.lab.report.findings import sections_of
from autotune.lab.results.store import Store
from autotune.language.kernel import Kernel
from autotune.measure.records import Case, Setting, Timing
from autotune.ordering import Candidate
from autotune.planning.adaptive import Adaptive
from autotune.planning.learned import Fit
from autotune.planning.strategy_files import bundled

LLVM = Setting(Cpu("x86-64", "", "Test CPU", 256), "llvm", "1", "22")
MLIR = replace(LLVM, backend="mlir", generator="MLIR 22")
HOSTILE = "=1+<script>$\\x$</script> 'a\"; \x1b[2J/../é字"


def spmm(name="spmm"):
    """Dense B makes k enclose j, so every confined strategy picks i,k,j."""
    return Kernel("C[i,j] = A[i,k] * B[k,j]", formats={"A": "csr"}, sizes={"j": 8}, name=name)


def case(matrix, times, kernel=None, setting=LLVM, **fields):
    """`times` gives each order's milliseconds; a negative one is a cut at that time."""

    def timing(order, milliseconds):
        schedule, seconds = Schedule(Candidate(tuple(order))), abs(milliseconds) / 1000
        if milliseconds < 0:
            return Timing(schedule, "cut", seconds)
        return Timing(schedule, "ok", seconds, seconds, seconds, seconds)

    kernel = kernel or spmm()
    timings = tuple(sorted((timing(*pair) for pair in times.items()), key=lambda t: t.rank_key))
    shapes = {"A": (100, 100), "B": (100, 8)}
    return Case(
        kernel, matrix, "group", (kernel.name, matrix), matrix, shapes, {}, setting, timings, **fields
    )


# The order i,k,j has the slowdowns 1, 2 and 4; i,j,k has 3, 1 and 1.
CASES = [
    case("a", {"ikj": 1, "ijk": 3, "jik": 5}),
    case("b", {"ikj": 2, "ijk": 1, "jik": 5}, busy=True),
    case("c", {"ikj": -4, "ijk": 1}, complete=False),
]


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(page, "_PLOTS", {})


def report(folder, cases, *options):
    store = Store(folder)
    store.create()
    store.add(*cases)
    result = CliRunner().invoke(main, ["report", "--results", str(folder), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def sheet(folder, name):
    with (folder / "report" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def plug_in(folder, order):
    path = folder / "my rule.py"
    path.write_text(f"def strategy(choice):\n    return tuple({order!r})\n")
    return str(path)


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.text, self.tags, self.addresses = "", set(), []
        self.feed((folder / "report" / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_figures_are_those_worked_out_by_hand(tmp_path, no_plots):
    left_out = [
        case("single", {"ikj": 1}),
        case("a", {"ikj": 9, "ijk": 1}, setting=replace(LLVM, tuned=True)),
    ]
    result = report(tmp_path, CASES + left_out, "--strategy", plug_in(tmp_path, "ijk"))
    rows = {row["strategy"]: row for row in sheet(tmp_path, "strategies")}
    figures = ("cases", "mean", "p95", "worst", "wins", "gain", "cut")
    expected = {
        "default": (3, 2, 3.8, 4, 1 / 3, 1, 1),
        "best of the ready list": (3, 2, 3.8, 4, 1 / 3, 1, 1),
        "my rule": (3, 3 ** (1 / 3), 2.8, 3, 2 / 3, (8 / 3) ** (1 / 3), 0),
    }
    for name, values in expected.items():
        assert [float(rows[name][figure]) for figure in figures] == pytest.approx(values)
    assert re.search(r"^default +3 +>= 2\.00 .*1 cut$", result.stdout, re.MULTILINE)
    for words in ("1 run tuned", "1 run with a single candidate", "1 case ran while", "best of the sample"):
        assert words in result.stdout
        assert words in Page(tmp_path).text
    assert len(sheet(tmp_path, "timings")) == 11
    assert len(sheet(tmp_path, "picks")) == 3 * len(rows)


def test_flips_and_claims():
    (section,) = sections_of(CASES, all_strategies([]))
    (flip,) = section.flips
    assert {p.case.matrix: p.slowdown for p in (flip.first, flip.second)} == pytest.approx({"a": 3, "c": 4})
    assert {(claim.gain.value, claim.faster, claim.slower) for claim in claims_of(section)} == {(1, 0, 0)}


@pytest.mark.parametrize("statistic", [scoring.geometric_mean, scoring.percentile_95, scoring.share])
def test_the_quick_bootstrap_is_the_plain_one(statistic):
    kernels = [spmm(), spmm().replace(formats={"A": "csc"}), spmm().replace(formats={"A": "dcsr"})]
    cases = [replace(CASES[0], kernel=kernels[number % 7 % 3]) for number in range(40)]
    values = 1 + np.random.default_rng(1).exponential(size=40)
    quick, plain = (scoring.estimate(cases, values, f) for f in (statistic, lambda v: statistic(v)))
    assert (quick.value, quick.low, quick.high) == pytest.approx((plain.value, plain.low, plain.high))


def test_settings_are_never_mixed_but_back_ends_are_compared(tmp_path):
    theirs = [
        case("a", {"ikj": 8, "ijk": 1, "jik": 9}, setting=MLIR),
        case("b", {"ikj": 2, "ijk": 1, "jik": 3}, setting=MLIR),
    ]
    result = report(tmp_path, theirs + CASES)
    defaults = [row for row in sheet(tmp_path, "strategies") if row["strategy"] == "default"]
    assert [row["backend"] for row in defaults] == ["llvm", "mlir"]
    assert [float(row["mean"]) for row in defaults] == pytest.approx([2, 4])
    mean = (spearmanr([1, 3, 5], [8, 1, 9]).statistic + 1) / 2
    assert f"a mean of {mean:.2f}, over 2 cases" in result.stdout
    assert f"geometric mean of {8**0.5:.2f}" in result.stdout
    assert {"profile.png", "profile-2.svg"} <= {path.name for path in (tmp_path / "report").iterdir()}


def test_unmeasured_picks_come_with_their_commands(tmp_path, no_plots):
    path = plug_in(tmp_path, "jik")
    result = report(tmp_path, CASES, "--strategy", path)
    command = shlex.join(["autotune", "run", "spmm", "c", "--strategy", path, "--results", str(tmp_path)])
    assert "never measured in 1 of 3 cases" in result.stderr
    assert f"{command} --resume" in result.stderr
    assert f"{command} --resume" in Page(tmp_path).text
    # These cases are from another CPU, which the user need not have.
    assert "on this machine" in result.stderr and "same machine" not in result.stderr + Page(tmp_path).text
    (row,) = (row for row in sheet(tmp_path, "strategies") if row["strategy"] == "my rule")
    assert [float(row[name]) for name in ("mean", "gain", "not_measured")] == pytest.approx(
        [5, 2**0.5 / 5, 1]
    )


def test_hostile_names_stay_text_and_the_page_needs_no_network(tmp_path):
    cases = [case(HOSTILE, {"ikj": 2, "ijk": 1}, spmm(HOSTILE))]
    result = report(tmp_path, cases, "--strategy", plug_in(tmp_path, "jik"))
    found = Page(tmp_path)
    assert "script" not in found.tags
    assert "<script>$\\x$</script>" in found.text
    assert "\x1b" not in found.text + result.output
    assert not re.search(r"https?:|url\(|@import", found.text)
    pictures = [address for address in found.addresses if address.startswith("data:")]
    assert len(pictures) >= 4
    for picture in pictures:
        drawn = ElementTree.fromstring(base64.b64decode(picture.partition(",")[2]))
        assert not any(element.tag.endswith("script") for element in drawn.iter())
    for address in set(found.addresses) - set(pictures):
        assert address.startswith("#") or (tmp_path / "report" / address).is_file()
    for row in sheet(tmp_path, "timings") + sheet(tmp_path, "picks"):
        assert row["kernel"].startswith("'=1+")
        assert row["matrix"].startswith("'=1+")


def test_learned_files_are_scored_and_their_study_is_drawn(tmp_path):
    weights = bundled("adaptive").fit("llvm").weights
    fit = Fit(weights, cases=3, history=(1.5, 1.2, 1.3), importances={next(iter(weights)): 1.0})
    Adaptive({"llvm": fit}).save(tmp_path / "adaptive.json")
    (tmp_path / "adaptive-static.json").write_text("{}")
    result = report(tmp_path, CASES)
    assert "adaptive.json has no held-out weights for 3 cases" in result.stdout
    assert "adaptive-static.json" in result.stderr
    assert ">adaptive.json<" in (tmp_path / "report" / "history.svg").read_text(encoding="utf-8")
    assert (tmp_path / "report" / "importances.png").is_file()


def test_nothing_to_compare_still_gives_a_page(tmp_path):
    (tmp_path / "report").mkdir()
    (stale := tmp_path / "report" / "profile-2.png").touch()
    result = report(tmp_path, [case("a", {"ikj": 1})])
    assert "nothing to score" in result.stdout
    assert "1 run with a single candidate" in Page(tmp_path).text
    assert len(sheet(tmp_path, "timings")) == 1
    assert not stale.exists()


@pytest.mark.parametrize("created", [False, True])
def test_no_results_is_a_mistake(tmp_path, created):
    if created:
        Store(tmp_path).create()
    result = CliRunner().invoke(main, ["report", "--results", str(tmp_path)])
    assert result.exit_code == 2
    assert "has no results" in result.stderr
