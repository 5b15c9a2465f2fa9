"""`adaptive`'s close look: counts on the generated code, the network that prices them, and surveys."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from commandline import autotune as command
from commandline import lines
from scipy import sparse

import autotune
from autotune import folders
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Knobs, Schedule
from autotune.lab import scoring
from autotune.lab.results.store import read_cases
from autotune.ordering import Candidate
from autotune.ordering.candidates import pool
from autotune.planning.cost.code.counts import CodeFeatures
from autotune.planning.cost.model import bundled_model, load_model
from autotune.runtime.compiling import choice_for
from autotune.storage.inputs import inputs_for

pytestmark = pytest.mark.usefixtures("here")
A = sparse.random_array((200, 150), density=0.2, format="csr", rng=0)
ROWS, WIDTH = A.shape[0], 64


def counts_of(order, knobs="", dtype="f64", bits=256):
    kernel = autotune.Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": "csr"}, {"j": WIDTH}, dtype=dtype)
    choice = replace(choice_for(kernel, {"A": A}), cpu=replace(host(), vector_bits=bits))
    return Counter(CodeFeatures(choice).of_schedule(Schedule(Candidate(tuple(order)), Knobs.parse(knobs))))


@pytest.mark.parametrize(("dtype", "bits", "lanes"), [("f64", 256, 4), ("f32", 256, 8), ("f64", 512, 8)])
def test_the_vector_operations_follow_the_products_the_type_and_the_cpu(dtype, bits, lanes):
    counts = counts_of("ikj", dtype=dtype, bits=bits)
    assert counts["vector operation"] == pytest.approx(A.nnz * WIDTH / lanes, rel=0.05)


def test_a_tile_is_seen_to_keep_the_output_in_registers():
    plain, tiled = counts_of("ikj"), counts_of("ikj", "tile=j:32")
    assert tiled["vector store"] == pytest.approx(ROWS * WIDTH / 4, rel=0.05)
    assert tiled["vector operation"] == pytest.approx(plain["vector operation"], rel=0.05)


def test_repacking_is_seen_to_copy_each_line():
    kernel = autotune.Kernel("C[i,j] = A[i,k] * B[j,k]", {"A": "csr"}, {"j": WIDTH})
    features, candidate = CodeFeatures(choice_for(kernel, {"A": A})), Candidate(tuple("ikj"))
    plain, copied = (features.of_schedule(Schedule(candidate, k)) for k in (Knobs(), Knobs.parse("repack=B")))
    assert "copied line" not in plain
    assert plain["gathered lane"] == pytest.approx(A.nnz * WIDTH, rel=0.05)
    assert copied.get("gathered lane", 0) <= WIDTH * A.shape[1]
    assert copied["copied line"] == pytest.approx(2 * WIDTH * A.shape[1] * 8 / 64)


def test_a_sum_of_sparse_operands_is_not_converted():
    kernel = autotune.load_kernel("add")
    assert not autotune.pick(kernel, operands=inputs_for(kernel, A).arrays).convert


@pytest.mark.parametrize("name", ["spmm-bt", "gnn-t", "attention"])
def test_the_pick_has_the_least_explained_cost_of_the_shortlist(name):
    model, kernel = bundled_model("adaptive"), autotune.load_kernel(name)
    operands = inputs_for(kernel, autotune.load_tensor("graph")).arrays
    choice = replace(choice_for(kernel, operands), candidates=pool(kernel).candidates)
    costs = model.explain(replace(choice, candidates=model.shortlist(choice)))
    assert all(cost >= 0 for terms in costs.values() for cost in terms.values())
    least = min(sum(terms.values()) for terms in costs.values())
    assert sum(costs[autotune.pick(kernel, operands=operands)].values()) == pytest.approx(least)


def test_a_strategy_with_a_network_is_written_as_it_was_read():
    bundled_model("adaptive").save(Path("copy.json"))
    assert json.loads(Path("copy.json").read_text())["format_version"] == 3
    assert load_model(Path("copy.json")) == bundled_model("adaptive")


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-8], lambda text: "!" + text, lambda text: "/3//" + text[4:]]
)
def test_a_damaged_network_is_refused(damage):
    fields = json.loads((folders.bundled("strategies") / "adaptive.json").read_text())
    network = fields["fits"]["llvm"]["network"]
    network["parameters"] = damage(network["parameters"])
    Path("mine.json").write_text(json.dumps(fields))
    assert "mine.json" in command("orders", "spmm", "--strategy", "mine.json", status=2).stderr


def test_a_strategy_of_format_1_is_still_linear_in_its_own_terms():
    path = Path(__file__).parent / "stored" / "1" / "adaptive.json"
    weights, model = json.loads(path.read_text())["fits"]["llvm"]["weights"], load_model(path)
    kernel = autotune.load_kernel("spmm")
    choice = replace(choice_for(kernel, {"A": A}), candidates=pool(kernel).candidates)
    for candidate, counts in model.counts(choice).items():
        expected = 1e-9 * sum(count * weights.get(term, 0) for term, count in counts.items())
        assert sum(model.explain(choice)[candidate].values()) == pytest.approx(expected)


def test_a_survey_times_different_schedules_and_scores_no_strategy():
    (case,) = lines("run", "spmm", "graph", "--survey", 4)
    assert {each["status"] for each in case["candidates"]} == {"ok"}
    assert any(each["knobs"] for each in case["candidates"])
    stored = read_cases([Path("results")])
    assert len({timing.code for timing in stored[0].timings}) >= 4
    assert scoring.surveys(stored) == stored and not scoring.comparable(stored)
    assert "Give one" in command("run", "spmm", "--survey", 4, "--tune", status=2).stderr
