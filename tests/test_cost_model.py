"""The cost model: its counts against what SciPy says of the data, its network, and surveys."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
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
from autotune.ordering import Candidate, Choice
from autotune.ordering.candidates import pool
from autotune.planning.adaptive import context_of, problem_of
from autotune.planning.cost.counts import Counter
from autotune.planning.cost.model import facts_of
from autotune.planning.strategy_files import bundled, load_learned
from autotune.runtime.compiling import choice_for
from autotune.storage.inputs import inputs_for

pytestmark = pytest.mark.usefixtures("here")
A = sparse.random_array((200, 150), density=0.2, format="csr", rng=0)
LOWER = sparse.tril(sparse.random_array((300, 300), density=0.08, rng=0), -1, "csr").sign()
ROWS, WIDTH = A.shape[0], 64
PADDED = {"B": [{"pad": [[0, 0], [1, 1]]}]}


def counts_of(order, knobs="", bits=256, expr="C[i,j] = A[i,k] * B[k,j]", a=A, width=WIDTH, **fields):
    kernel = autotune.Kernel(expr, {"A": "csr"}, {"j": width} if "j" in order else {}, **fields)
    choice = replace(choice_for(kernel, {"A": a}), cpu=replace(host(), vector_bits=bits))
    tree = Schedule(Candidate(tuple(order)), Knobs.parse(knobs)).tree(problem_of(choice), choice.cpu)
    return Counter(context_of(choice, "llvm")).counts(tree)


@pytest.mark.parametrize(("dtype", "bits", "lanes"), [("f64", 256, 4), ("f32", 256, 8), ("f64", 512, 8)])
def test_the_vector_operations_follow_the_products_the_type_and_the_cpu(dtype, bits, lanes):
    counts = counts_of("ikj", dtype=dtype, bits=bits)
    assert counts["vector operation"] == pytest.approx(A.nnz * WIDTH / lanes, rel=0.05)


def test_a_tile_is_seen_to_keep_the_output_in_registers():
    plain, tiled = counts_of("ikj"), counts_of("ikj", "tile=j:32")
    assert tiled["vector store"] == pytest.approx(ROWS * WIDTH / 4, rel=0.05)
    assert tiled["vector operation"] == pytest.approx(plain["vector operation"], rel=0.05)


@pytest.mark.parametrize("rows", [200, 198])
def test_the_totals_of_sorted_rows_are_seen_to_stay_in_memory_however_many_rows_are_left_over(rows):
    counts = counts_of("ikj", "jam=i:4 restore=sliced(4)", a=A[:rows], width=4)
    assert counts["vector store"] == pytest.approx(A[:rows].nnz, rel=0.15)


def test_only_the_inner_of_two_tiles_is_seen_to_have_lanes():
    both, inner = (counts_of("ikj", f"restore=sliced(4) tile=j:8 {more}") for more in ("tile=i:4", ""))
    assert both["vector operation"] == inner["vector operation"] >= A.nnz * WIDTH / 4


@pytest.mark.parametrize("knobs", ["", "tile=j:32"])
def test_a_loop_that_decides_the_bound_of_a_view_is_seen_to_have_no_lanes(knobs):
    counts = counts_of("ikj", knobs, views=PADDED)
    assert counts["scalar store"] >= ROWS * WIDTH and counts["vector store"] == 0


def test_a_jam_is_seen_to_share_no_loop_under_the_test_of_a_bound():
    plain, padded = (counts_of("jik", "jam=j:4", views=views) for views in ({}, PADDED))
    assert (plain["row start"], padded["row start"]) == pytest.approx((ROWS * WIDTH / 4, ROWS * WIDTH))


def test_sorted_rows_are_seen_to_gather_a_factor_that_has_left_their_sum():
    counts = counts_of("ik", "restore=sliced(4) tile=i:4 factor", expr="y[] = A[i,k] * u[i] * v[i]")
    assert counts["gathered lane"] == pytest.approx(2 * ROWS, rel=0.05)


@pytest.mark.parametrize(("power", "is_called"), [("2", False), ("2.5", True), ("40", True)])
def test_a_power_is_a_library_call_unless_it_is_multiplied_out(power, is_called):
    counts = counts_of("ik", expr=f"y[i] = A[i,k] * x[k] ** {power}")
    assert counts["library call"] == pytest.approx(A.nnz * is_called, rel=0.05)


def test_a_panel_is_seen_to_spare_the_misses_of_a_whole_copy():
    tall = sparse.random_array((200_000, 150), density=0.01, format="csr", rng=0)
    whole, panel = (
        counts_of("ikj", f"tile=j:32 repack=C {more}", expr="C[j,i] = A[i,k] * B[k,j]", a=tall)
        for more in ("", "panel=16")
    )
    lines = 200_000 * WIDTH * 8 / 64
    assert panel["L2 write"] == pytest.approx(lines, rel=0.05) and whole["L2 write"] > 1.5 * lines


def test_repacking_is_seen_to_copy_each_line():
    plain, copied = (counts_of("ikj", knobs, expr="C[i,j] = A[i,k] * B[j,k]") for knobs in ("", "repack=B"))
    assert (plain["copied line"], copied["gathered lane"]) == (0, 0)
    assert plain["gathered lane"] == pytest.approx(A.nnz * WIDTH, rel=0.05)
    assert copied["copied line"] == pytest.approx(2 * WIDTH * A.shape[1] * 8 / 64)


@pytest.mark.parametrize("knobs", ["repack=B", "repack=B panel=16", "repack=B panel=16 jam=j:8"])
def test_a_panel_leaves_every_product_to_be_done(knobs):
    counts = counts_of("jik", knobs)
    assert counts["scalar operation"] + 4 * counts["vector operation"] >= A.nnz * WIDTH


@pytest.mark.parametrize(("width", "torn_share"), [(64, 0), (12, 0), (14, 1)])
def test_a_row_that_is_not_whole_vectors_is_seen_to_tear_a_bypassing_line(width, torn_share):
    counts = counts_of("ikj", "tile=j:4 nontemporal", width=width)
    assert counts["torn line"] == pytest.approx(ROWS * torn_share)


def test_bypassing_the_caches_costs_the_caller_an_output_that_they_would_have_held():
    counts = counts_of("ikj", "tile=j:32 nontemporal")
    assert counts["bypassing line"] == pytest.approx(ROWS * WIDTH * 8 / 64)
    assert counts["lost line"] == pytest.approx(counts["bypassing line"], rel=0.05)


def test_a_row_is_walked_again_for_each_column_outside_it():
    counts = counts_of("ijk")
    assert (counts["row start"], counts["row restart"]) == pytest.approx((ROWS, ROWS * (WIDTH - 1)))
    assert counts["scalar store"] == pytest.approx(ROWS * WIDTH)


def test_a_band_on_diagonals_is_seen_to_need_no_gather():
    band = sparse.diags_array([1.0] * 5, offsets=[-40, -1, 0, 1, 40], shape=(4000, 4000)).tocsr()
    sliced, aligned = (
        counts_of("ik", f"restore={kind}(8) tile=i:8", expr="y[i] = A[i,k] * x[k]", a=band)
        for kind in ("sliced", "diagonals")
    )
    assert sliced["gathered lane"] == pytest.approx(band.nnz, rel=0.05)
    assert aligned["gathered lane"] < 0.02 * band.nnz


REST_OF_A_LINE = 7 / 8


@pytest.mark.parametrize(("columns", "crowded"), [(8192, 1), (8191, 0)])
def test_rows_a_power_of_two_apart_are_counted_as_crowded(columns, crowded):
    a = sparse.random_array((100, columns), density=0.01, format="csr", rng=0)
    across, along = (counts_of(o, expr="C[i,j] = A[i,k] * B[j,k]", a=a, width=500) for o in ("ikj", "jik"))
    assert across["far access"] == pytest.approx(500 * a.nnz, rel=0.01)
    for term in ("L1 crowded access", "L2 crowded access"):
        assert across[term] == pytest.approx(crowded * 500 * a.nnz * REST_OF_A_LINE, rel=0.01)
        assert along[term] == 0


def test_a_sweep_across_such_rows_is_crowded_even_outside_a_short_sparse_loop():
    def crowded(columns):
        a = sparse.random_array((100, columns), density=4 / columns, format="csr", rng=0)
        return counts_of("ijk", expr="C[j,k] = A[i,k] * B[i,j]", a=a, width=100)["L1 crowded access"]

    assert (crowded(8192), crowded(8191)) == (pytest.approx(100 * 400 * REST_OF_A_LINE), 0)


@pytest.mark.parametrize("width", [1000, 1024])
def test_a_loop_of_many_tiles_misses_each_line_about_once(width):
    counts = counts_of("ikj", "tile=j:32", width=width)
    lines = (A.nnz + A.shape[0]) * width / 8
    assert counts["L1 miss"] < 1.3 * lines


def test_the_gaps_of_blocks_are_tested_even_where_only_the_pattern_is_read():
    read, guarding = (
        counts_of("ik", "restore=bsr(4,4)", expr=f"y[i] = {value}")
        for value in ("A[i,k] * x[k]", "x[k] if A[i,k]")
    )
    assert guarding["gap test"] == read["gap test"] > A.nnz / 4


@pytest.mark.parametrize(("bits", "is_slow"), [(256, True), (512, False)])
def test_a_masked_store_is_counted_on_a_cpu_without_mask_registers(bits, is_slow):
    scattering, gathering = (
        counts_of("ik", "tile=i:8 restore=diagonals(8)", bits, expr)["masked store"]
        for expr in ("y[k] = A[i,k] * x[i]", "y[i] = A[i,k] * x[k]")
    )
    assert (scattering > 0, gathering) == (is_slow, 0)


def test_a_jam_counts_in_the_size_of_the_loop_inside_and_can_spill_its_sums():
    def counts(jam):
        expr = "C[i,j] = W[i,l] * B[l,j] + A[i,k] * X[k,j]"
        kernel = autotune.Kernel(expr, {"A": "csr"}, {"j": 8, "l": 32})
        choice = replace(choice_for(kernel, {"A": A}), cpu=replace(host(), vector_bits=256))
        schedule = Schedule(Candidate(tuple("ilkj")), Knobs.parse(f"tile=j:8 jam=i:{jam}"))
        return Counter(context_of(choice, "llvm")).counts(schedule.tree(problem_of(choice), choice.cpu))

    assert counts(4)["spilled total"] == 0 < counts(8)["spilled total"]


def test_the_padding_of_diagonals_follows_the_long_rows_that_a_sample_misses():
    lengths = np.where(np.arange(40_000) % 4001 == 0, 20_000, 4)
    columns = np.random.default_rng(0).integers(0, 10**6, lengths.sum())
    a = sparse.csr_array((np.ones(len(columns)), (np.repeat(np.arange(40_000), lengths), columns)))
    slots = 8 * lengths.reshape(-1, 8).max(axis=1).sum()
    counts = counts_of("ik", "tile=i:8 restore=diagonals(8)", expr="y[i] = A[i,k] * x[k]", a=a)
    assert 8 * counts["inner step"] == pytest.approx(slots, rel=0.5)


def counts_on_a_triangle(name, order, knobs):
    kernel = autotune.load_kernel(name)
    choice = choice_for(kernel, dict.fromkeys(kernel.inputs, LOWER))
    tree = Schedule(Candidate(tuple(order)), Knobs.parse(knobs)).tree(problem_of(choice), host())
    return Counter(context_of(choice, "llvm")).counts(tree)


def test_a_masked_product_of_triangles_counts_the_paths_and_at_most_the_mask():
    counts = counts_on_a_triangle("spgemm-masked", "ikj", "scatter=2")
    assert counts["masked update"] == pytest.approx((LOWER @ LOWER).sum(), rel=0.05)
    assert counts["workspace entry"] <= LOWER.nnz < (LOWER @ LOWER).nnz


def test_a_known_structure_is_never_predicted_to_cost_more():
    model, facts = bundled("adaptive").model(), facts_of(host(), {})
    unknown, known = (counts_on_a_triangle("spgemm", "ikj", knobs) for knobs in ("", "inspect"))
    assert model.nanoseconds([known], facts).sum() < model.nanoseconds([unknown], facts).sum()


def test_weights_of_one_back_end_are_never_given_the_counts_of_another():
    both = bundled("adaptive")
    ours_only = replace(both, fits={"llvm": both.fits["llvm"]})
    kernel = autotune.load_kernel("trace")
    choice = Choice(kernel, tuple(autotune.orders(kernel)), {}, {})
    assert ours_only.prices(replace(choice, backend="mlir")) == both.prices(choice)
    assert both.prices(replace(choice, backend="mlir")) != both.prices(choice)


def test_a_sum_of_sparse_operands_is_not_converted():
    kernel = autotune.load_kernel("add")
    assert not autotune.pick(kernel, operands=inputs_for(kernel, A).arrays).convert


@pytest.mark.parametrize("name", ["spmm-bt", "gnn-t", "attention"])
def test_the_pick_has_the_least_explained_cost(name):
    kernel = autotune.load_kernel(name)
    operands = inputs_for(kernel, autotune.load_tensor("graph")).arrays
    prices = bundled("adaptive").prices(
        replace(choice_for(kernel, operands), candidates=pool(kernel).candidates)
    )
    assert all(seconds >= 0 for price in prices.values() for seconds in price.seconds.values())
    least = min(price.total for price in prices.values())
    assert prices[autotune.pick(kernel, operands=operands)].total == pytest.approx(least)


def test_a_strategy_with_a_network_is_written_as_it_was_read():
    bundled("adaptive").save(Path("copy.json"))
    assert json.loads(Path("copy.json").read_text())["format_version"] == 4
    assert load_learned(Path("copy.json")) == bundled("adaptive")


@pytest.mark.parametrize(
    "damage", [lambda text: text[:-8], lambda text: "!" + text, lambda text: "/3//" + text[4:]]
)
def test_a_damaged_network_is_refused(damage):
    fields = json.loads((folders.bundled("strategies") / "adaptive.json").read_text())
    fields["fits"]["llvm"]["network"] = damage(fields["fits"]["llvm"]["network"])
    Path("mine.json").write_text(json.dumps(fields))
    assert "mine.json" in command("orders", "spmm", "--strategy", "mine.json", status=2).stderr


def test_a_survey_times_different_schedules_and_scores_no_strategy():
    (case,) = lines("run", "spmm", "graph", "--survey", 4)
    assert {each["status"] for each in case["candidates"]} == {"ok"}
    assert any(each["knobs"] for each in case["candidates"])
    stored = read_cases([Path("results")])
    assert len({timing.code for timing in stored[0].timings}) >= 4
    assert list(scoring.surveys(stored).values()) == [stored] and not scoring.comparable(stored)
    assert "Give one" in command("run", "spmm", "--survey", 4, "--tune", status=2).stderr


def test_a_function_stays_in_vectors_along_a_dimension_that_has_no_padding():
    expr = "C[i,j] = A[i,k] * exp(B[k,j])"
    plain, padded = (counts_of("ijk", expr=expr, views=views)["function"] for views in ({}, PADDED))
    assert padded == pytest.approx(plain) and plain < 0.4 * A.nnz * WIDTH


def test_a_row_that_a_guard_cuts_short_is_seen_to_call_its_function_for_each_entry():
    expr = "y[i] = sum[k](tanh(A[i,k] * x[k]) if k < i)"
    assert counts_of("ik", expr=expr, a=LOWER)["function"] == pytest.approx(LOWER.nnz, rel=0.05)


def test_a_short_vector_is_seen_to_stay_in_the_last_cache_while_a_tall_matrix_streams_by():
    rows, columns = np.arange(4_000_001) // 8, np.random.default_rng(0).integers(8000, size=4_000_001)
    tall = sparse.csr_array((np.ones(len(rows)), (rows, columns)))
    assert counts_of("ik", expr="y[k] = A[i,k] * x[i]", a=tall)["L3 jump"] < tall.nnz / 20


def test_sorted_rows_are_seen_to_jump_through_an_operand_that_follows_them():
    a, expr = sparse.random_array((100_000, 4), density=0.5, format="csr", rng=0), "y[k] = A[i,k] * x[i]"
    plain, sorted_ = (
        counts_of("ik", knobs, expr=expr, a=a)["L1 jump"] for knobs in ("", "restore=sliced(1)")
    )
    assert sorted_ - plain == pytest.approx(a.shape[0] / 8, rel=0.2)
