"""The static rule: its counts against SciPy, its caution, and its scores on the stored campaigns."""

from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import autotune
from autotune import folders
from autotune.lab import scoring
from autotune.lab.generator import generated_kernel
from autotune.lab.results.store import read_cases
from autotune.ordering import Candidate, Choice
from autotune.ordering.spelling import statement_orders
from autotune.ordering.strategy import load_strategy
from autotune.planning.learned import Fit
from autotune.planning.rule import terms
from autotune.planning.rule.strategy import Rule
from autotune.planning.strategy_files import bundled

RULE = bundled("adaptive-static")


def choice_of(kernel, backend="mlir"):
    return Choice(kernel, autotune.orders(kernel), backend=backend)


def test_the_counts_are_those_of_a_matrix_with_ten_entries_a_row():
    a = sparse.csr_array(np.tile(np.arange(150) < 10, (200, 1)))
    kernel = autotune.load_kernel("spmm").replace(sizes={"i": 200, "k": 150, "j": 64})
    counts = {candidate: price.counts for candidate, price in RULE.prices(choice_of(kernel)).items()}
    rows_first, columns_first = counts[Candidate(tuple("ikj"))], counts[Candidate(tuple("ijk"))]
    assert (rows_first["sparse step"], columns_first["sparse step"]) == (a.nnz, 64 * a.nnz)
    assert rows_first["vector access"] == 2 * a.nnz * np.ones(64).nbytes / 64
    assert (rows_first["row repeat"], columns_first["row repeat"]) == (0, 200 * 64)
    assert (rows_first["crossing read"], columns_first["crossing read"]) == (0, 64 * a.nnz)


@pytest.mark.parametrize(
    "kernel",
    [autotune.load_kernel("group-sums"), autotune.load_kernel("spmv").replace(sizes={"i": 10**6, "k": 20})],
    ids=["an index array", "a tall matrix"],
)
def test_fewer_rows_are_not_taken_for_fewer_entries(kernel):
    candidates = autotune.orders(kernel, convert=True)
    assert any(candidate.convert for candidate in candidates)
    assert not RULE(Choice(kernel, candidates, backend="llvm")).convert


def test_the_default_is_left_only_for_a_clear_gain():
    left = 0
    for number in range(1, 101):
        choice = choice_of(generated_kernel(number))
        default, picked = load_strategy("default").pick(choice), RULE(choice)
        if default and picked != default:
            prices = RULE.prices(choice)
            assert prices[default].total > terms.CLEAR_GAIN * prices[picked].total
            left += 1
    assert 20 < left < 80


def test_writes_across_rows_are_added_only_where_the_extents_show_them_harmless():
    rule = Rule({"mlir": Fit({"sparse step": 1.0})})
    kernel = autotune.Kernel("Z[j,k] = B[j,i] * A[i,k]", {"A": "csr"}, {"j": 32})
    assert rule(choice_of(kernel)).order == tuple("jik")
    assert rule(choice_of(kernel.replace(sizes={"i": 999, "k": 999, "j": 32}))).order == tuple("ikj")


def test_a_program_is_picked_statement_by_statement():
    lines = [
        "T[j,k] = relu(sum[i](B[i,j] * A[i,k]))",
        "m[j] = max[k](T[j,k])",
        "C[i,j] = A[i,k] * T[j,k] / m[j]",
    ]
    program = autotune.Kernel("\n".join(lines), {"A": "csr"}, {"j": 64})
    choice = choice_of(program, "llvm")
    picks = [RULE(own) for own in choice.statements()]
    assert statement_orders(program, RULE(choice).order) == tuple(p.order for p in picks)
    alone = sum(RULE.prices(own)[pick].total for own, pick in zip(choice.statements(), picks))
    assert RULE.prices(choice)[RULE(choice)].total == pytest.approx(alone)


@pytest.mark.parametrize(
    "path", sorted(folders.bundled("kernels").glob("*.toml")), ids=lambda path: path.stem
)
def test_every_bundled_kernel_gets_a_pick(path):
    kernel = autotune.load_kernel(path)
    assert autotune.pick(kernel, "adaptive-static").order


@pytest.fixture(scope="module")
def mlirs_cases():
    stored = read_cases([folders.bundled("results") / "training"])
    return [case for case in stored if case.setting.backend == "mlir"]


@pytest.mark.parametrize("cpu", ["znver5", "znver3"])
def test_held_out_it_gains_on_mlirs_code_and_seldom_loses(cpu, mlirs_cases):
    by_setting = scoring.comparable(mlirs_cases)
    cases = next(cases for setting, cases in by_setting.items() if setting.cpu.name == cpu)
    picks, defaults = (scoring.picks_of(load_strategy(s), cases) for s in ("adaptive-static", "default"))
    ratios = np.array([p.slowdown / d.slowdown for p, d in zip(picks, defaults) if d.slowdown])
    assert scoring.share_of_loss_removed(picks, defaults) > 0.72
    assert np.mean(ratios > 1.2) < 0.03
    assert ratios.max() < 2.3


def test_block_products_run_at_full_speed_with_narrow_vectors(mlirs_cases):
    cases = [c for c in mlirs_cases if (c.kernel.name, c.setting.cpu.vector_bits) == ("spmm-bsr", 256)]
    assert cases
    assert max(pick.slowdown for pick in scoring.picks_of(load_strategy("adaptive-static"), cases)) < 1.1


def test_the_docs_state_every_formula():
    page = (Path(__file__).parents[1] / "docs" / "rule.md").read_text()
    for term in (*terms.TERMS.values(), terms.RISK):
        assert f"| {term.name} | {term.meaning} | `{term.formula}` |" in page
