"""The report for a reviewer: Markdown and JSON, each strategy's risk, and the causes of its losses."""

import json
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner
from test_report import CASES, HOSTILE, MLIR, Page, case, plug_in, report, spmm

from autotune.commands import main
from autotune.commands.arguments import all_strategies
from autotune.lab import scoring
from autotune.lab.report import page, picks, wording
from autotune.lab.report.findings import sections_of
from autotune.ordering import Candidate


def sections(folder, cases, *options):
    return json.loads(report(folder, cases, "--json", *options).stdout)["sections"]


def test_a_plug_in_has_its_risk_and_its_worst_loss_explained(tmp_path):
    (section,) = sections(tmp_path, CASES, "--strategy", plug_in(tmp_path, "ijk"))
    mine = section["strategies"]["my rule"]
    counts = {"cases": 3, "faster": 2, "slower": 1, "much_slower": 1, "twice_as_slow": 1}
    assert mine["risk"] == pytest.approx({**counts, "worst": 3})
    (loss,) = mine["worst_losses"]
    assert (loss["matrix"], loss["expr"], loss["ratio"]) == ("a", spmm().expr, pytest.approx(3))
    assert (loss["pick"]["order"], loss["rival"]["order"]) == (list("ijk"), list("ikj"))
    assert "compressed" in loss["formats"]["A"]
    (cause,) = loss["causes"]
    assert cause["dearer"]
    assert all(term["count"] > term["rival_count"] and term["seconds"] > 0 for term in cause["dearer"])
    assert not (tmp_path / "report").exists()


def test_against_chooses_the_baseline(tmp_path):
    (section,) = sections(tmp_path, CASES, "--against", plug_in(tmp_path, "ijk"))
    default = section["strategies"]["default"]
    assert section["against"] == "my rule"
    assert default["gain"]["value"] == pytest.approx((3 / 8) ** (1 / 3))
    assert (default["risk"]["slower"], default["risk"]["worst"]) == (2, pytest.approx(4))


def test_backend_chooses_the_section_and_a_real_build_is_scored(tmp_path):
    picked = {"mlir": Candidate(tuple("jik"))}
    theirs = [case("a", {"ikj": 2, "ijk": 1, "jik": 6}, setting=MLIR, recorded_picks=picked)]
    (section,) = sections(tmp_path, CASES + theirs, "--backend", "mlir", "--against", "mlir")
    assert (section["backend"], section["against"]) == ("mlir", "mlir")
    assert section["strategies"]["mlir"]["mean"]["value"] == pytest.approx(6)
    assert section["strategies"]["default"]["gain"]["value"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--backend", "mlir"], "no results on MLIR's code"),
        (["--against", "defualt"], 'Did you mean "default"'),
        (["--against", "mlir"], "own pick"),
        (["--markdown", "--json"], "Give one"),
    ],
)
def test_mistakes_are_named(tmp_path, options, words):
    report(tmp_path, CASES, "--json")
    result = CliRunner().invoke(main, ["report", str(tmp_path), *options])
    assert result.exit_code == 2
    assert words in result.stderr


def test_markdown_is_short_and_names_stay_text(tmp_path):
    cases = [case(f"{HOSTILE} | [x](y) @someone", {"ikj": 1, "ijk": 2}, spmm(HOSTILE))]
    text = report(tmp_path, cases, "--markdown", "--strategy", plug_in(tmp_path, "ijk")).stdout
    assert len(text.splitlines()) < 40
    assert len({line.count("|") for line in text.splitlines() if line.startswith("|")}) == 1
    assert re.search(r"^\| my rule \| 2\.00 .* 1 \(100\.0 %\) \| 0 \| 2\.00x \|$", text, re.MULTILINE)
    assert f"`{spmm().expr}`; `A: csr; j = 8; f64`" in text
    assert not re.search(r"<script>|\x1b|(?<!\\)@someone|(?<!\\)\[x\]", text)


def test_the_suite_and_generated_kernels_are_given_apart(tmp_path):
    generated = case("a", {"ikj": 9, "ijk": 1}, spmm("generated-7"))
    (section,) = sections(tmp_path, [*CASES, generated])
    means = {name: part["strategies"]["default"]["mean"]["value"] for name, part in section["parts"].items()}
    assert means == pytest.approx({"bundled suite": 2, "generated kernels": 9})


def test_a_tie_is_called_a_tie(tmp_path):
    strategies = all_strategies([plug_in(tmp_path, "ijk")])
    (close,) = sections_of([case("a", {"ikj": 1.01, "ijk": 1})], strategies)
    assert "no strategy is measurably better than MLIR's default" in wording.headline(close)
    (clear,) = sections_of([case("a", {"ikj": 2, "ijk": 1})], strategies)
    assert "my rule" in [standing.name for standing in clear.leaders]
    assert "MLIR's default 2.00 times" in wording.headline(clear)


def test_the_page_gives_the_answer_and_the_losses_first(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_PLOTS", {})
    report(tmp_path, [*CASES, case("a", {"ikj": 2, "ijk": 1}, setting=MLIR)])
    text = Page(tmp_path).text
    assert text.index("On autotune's code") < text.index("On MLIR's code") < text.index("What each strategy")
    assert text.rindex("The worst losses\n") < text.index("Kernel by kernel")


def test_cached_picks_are_the_asked_ones_and_follow_the_cases(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path))
    strategies = all_strategies([])
    changed = [*CASES[:2], replace(CASES[2], kernel=spmm().replace(formats={"A": "csc"}))]
    asked, asked_changed = (picks.picks_by_strategy(cases, strategies) for cases in (CASES, changed))
    monkeypatch.setattr(picks, "FEWEST_CASES_TO_CACHE", 1)
    assert picks.picks_by_strategy(CASES, strategies) == asked
    with monkeypatch.context() as patch:
        patch.delattr(scoring, "picks_of")
        assert picks.picks_by_strategy(CASES, strategies) == asked
    assert picks.picks_by_strategy(changed, strategies) == asked_changed != asked


def test_orders_explains_for_each_back_end_with_raw_counts():
    def costs(backend, strategy="adaptive-static"):
        words = ["orders", "spmm", "--explain", "--json", "--backend", backend, "--strategy", strategy]
        return json.loads(CliRunner().invoke(main, words).stdout)["costs"]

    ours, theirs = costs("llvm"), costs("mlir")
    assert ours != theirs and costs("llvm", "adaptive") != costs("mlir", "adaptive")
    for cost in costs("llvm", "adaptive"):
        assert all(cost["counts"][term] > 0 for term, seconds in cost["seconds"].items() if seconds)
    for listed in (ours, theirs):
        first, second = listed[:2]
        shared = [t for t in first["seconds"] if first["seconds"][t] and second["seconds"].get(t)]
        assert shared
        for term in shared:
            weights = [cost["seconds"][term] / cost["counts"][term] for cost in (first, second)]
            assert weights[0] == pytest.approx(weights[1])


def test_orders_prices_a_program_as_the_sum_of_its_statements():
    def listed(expr, *options):
        words = ["orders", expr, "--format", "A=csr", "--explain", "--strategy", "adaptive-static", *options]
        return CliRunner().invoke(main, words, catch_exceptions=False).stdout

    statements = "T[i,j] = A[i,k] * B[k,j]", "y[i] = A[i,k] * T[k,j]"
    whole, *parts = (json.loads(listed(expr, "--json")) for expr in ("; ".join(statements), *statements))
    assert len(whole["candidates"]) == len(parts[0]["candidates"]) * len(parts[1]["candidates"])
    assert all(order["order"][0].startswith("T.") for order in whole["excluded"])
    least = [min(sum(cost["seconds"].values()) for cost in line["costs"]) for line in (whole, *parts)]
    assert least[0] == pytest.approx(least[1] + least[2])
    assert listed("; ".join(statements)).count("predicts") == 2
