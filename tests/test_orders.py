"""The iteration graph, the enumeration of orders, and the strategies."""

import itertools
import json
from pathlib import Path

import pytest

from autotune import Kernel, KernelError, LimitError, load_kernel, orders
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import candidate_for, obstacles
from autotune.ordering.candidates import confined_picks, pool, sample
from autotune.ordering.sorter import reachable
from autotune.ordering.strategy import CONFINED, bundled_module, load_strategy

CASES = [
    json.loads(line)
    for line in (Path(__file__).parent / "cases/mlir22-orders.jsonl").read_text().splitlines()
]
MATMUL = "C[i,j] = A[i,k] * B[k,j]"


def pick(kernel, strategy):
    return load_strategy(strategy).pick(Choice(kernel))


def spelled(candidates):
    return {"".join(candidate.order): "".join(candidate.convert) for candidate in candidates}


@pytest.mark.parametrize("strategy", ["default", "dense-outer"])
def test_the_picks_are_those_of_mlir_22(strategy):
    assert len(CASES) == 600
    for case in CASES:
        theirs = case["mlir22"][strategy]
        expected = theirs and Candidate(tuple(theirs["order"]), tuple(theirs["convert"]))
        assert pick(Kernel(**case["kernel"]), strategy) == expected, case


def is_direct(kernel, order):
    """The definition, for distinct bare subscripts and no blocks."""
    for access in (*kernel.accesses, kernel.output):
        if format := kernel.formats.get(access.tensor):
            places = [order.index(access.subscripts[level.dimension].bare) for level in format.levels]
            if places != sorted(places):
                return False
    opening = order[: len(kernel.output.loops) - 1] if kernel.output.tensor in kernel.formats else ()
    return set(opening) <= set(kernel.output.loops)


def test_enumeration_equals_filtering_permutations():
    kernels = [Kernel(**case["kernel"]) for case in CASES[::2] if "+" not in case["kernel"]["expr"]]
    kernels = [k for k in kernels if all(len(a.loops) == len(a.subscripts) for a in k.accesses)]
    assert len(kernels) > 100
    for kernel in kernels:
        permutations = list(itertools.permutations(kernel.loops))
        direct = [candidate.order for candidate in orders(kernel) if not candidate.convert]
        assert sorted(direct) == sorted(order for order in permutations if is_direct(kernel, order)), kernel
        assert sorted(candidate.order for candidate in orders(kernel, convert=True)) == sorted(permutations)


def test_converting_orders_name_the_tensors_in_their_way():
    expected = {"ikj": "", "ijk": "B", "kij": "AC", "kji": "AC", "jik": "BC", "jki": "ABC"}
    assert spelled(orders(load_kernel("spgemm"), convert=True)) == expected


def test_with_no_direct_order_the_fewest_conversions_are_listed():
    kernel = Kernel("Z[i,j] = A[k,i] * B[k,j]", dict.fromkeys("ABZ", "csr"))
    assert pick(kernel, "default") is None
    assert spelled(orders(kernel)) == {"ikj": "A", "kij": "Z", "kji": "Z"}


def test_block_loops_take_part_in_ordering():
    kernel = load_kernel("spmm-bsr")
    assert kernel.loops == ("i.o", "i.i", "j", "k.o", "k.i")
    blocks = ["i.o", "k.o", "i.i", "k.i"]
    assert {c.order for c in orders(kernel, convert=True)} == {
        (*blocks[:place], "j", *blocks[place:]) for place in range(5)
    }


def test_blocks_times_an_unblocked_matrix_has_an_order():
    kernel = Kernel("Z[i,j] = A[i,j] * B[i,j]", {"A": "bsr(2,2)", "B": "csr"})
    assert orders(kernel) == [Candidate(("i.o", "j.o", "i.i", "j.i"))]


@pytest.mark.parametrize(
    ("expr", "direct"), [("Z[j,i] = A[i,2,j]", {"ij": ""}), ("z[i] = A[i,k,i]", {"ik": ""})]
)
def test_constants_and_repeats_keep_the_order_of_their_neighbours(expr, direct):
    assert spelled(orders(Kernel(expr, {"A": "csf"}))) == direct


@pytest.mark.parametrize(
    ("name", "order", "reason"),
    [
        ("spmm", "kij", "k outside i: A stores i first"),
        ("spmm-csc", "ikj", "i outside k: A stores k first"),
        ("spgemm-outer", "kij", "k outside i: only the last level of C can be built under a sum"),
        ("conv2d", "pijq", "p outside i: I[i+p,j+q] walks its windows by i first"),
    ],
)
def test_an_excluded_order_has_a_reason(name, order, reason):
    assert [obstacle.reason for obstacle in obstacles(load_kernel(name), order)] == [reason]


def test_an_order_that_no_conversion_allows_is_refused():
    with pytest.raises(
        KernelError, match=r"k\.o outside i\.o: A stores i\.o first, and A cannot be converted"
    ):
        candidate_for(load_kernel("spmv-bsr"), "k.o,i.o,i.i,k.i")


# Its graph has no edges and all its loops are reductions, so each step offers every loop left.
THREE_VECTORS = Kernel("t[] = a[i] * b[j] * c[k] * d[k]", {"b": "sparse"}, loops=["j", "i", "k"])


@pytest.mark.parametrize(
    ("strategy", "kernel", "order"),
    [
        # The ready list is j, i, k, and their ranks are 1, 0, 0.
        ("default", THREE_VECTORS, "kij"),
        ("dense-outer", THREE_VECTORS, "ikj"),
        ("sparse-outer", THREE_VECTORS, "jik"),
        # k is next for two inputs; j and i tie with one each.
        ("sequential-first", THREE_VECTORS, "kji"),
        # i has 10 - 5 points, p has -5 and j has 10.
        ("sequential-first", Kernel("t[] = x[i+p] * a[i] * b[j]"), "jip"),
        # Only j indexes a dense level of an input with a format.
        ("parallel-first", Kernel("t[] = a[i] * b[j]", {"a": "sparse", "b": "(a) -> (a : dense)"}), "ji"),
        # i scores 0.7 * 1.15, p the same, j 1.15, and k, which is sequential, 1.15 * 1.2.
        ("memory-aware", Kernel("t[] = x[i+p] * b[j] * c[k]", {"c": "sparse"}), "kjip"),
        # i has an edge out, so it scores 1.15 / 1.1 to the 1.15 of j.
        ("memory-aware", Kernel("t[] = A[i,k] * b[j]", {"A": "csr"}), "jik"),
    ],
)
def test_a_strategy_on_a_case_worked_by_hand(strategy, kernel, order):
    assert pick(kernel, strategy) == Candidate(tuple(order))


@pytest.mark.parametrize(
    ("kernel", "successor"),
    [
        (Kernel("abcdefghij->abcdefg", sizes=dict.fromkeys("abcdefghij", 2)), "parallel-first"),
        (load_kernel("mttkrp"), "sequential-first"),
        (load_kernel("spmm"), "parallel-first"),
        (Kernel(MATMUL, {"A": "csr"}, dict.fromkeys("ijk", 100)), "memory-aware"),
        (load_kernel("spmv"), "dense-outer"),
        (Kernel("abcde->abc", sizes=dict.fromkeys("abcde", 2)), "memory-aware"),
        (Kernel("abcdefghi->abcde"), "parallel-first"),
        (Kernel("t[] = a[i+p] * b[2*i]"), "memory-aware"),
    ],
)
def test_adaptive_rules_hands_over_by_the_first_rule_that_holds(kernel, successor):
    assert bundled_module("adaptive-rules").successor(kernel) == successor
    assert pick(kernel, "adaptive-rules") == pick(kernel, successor)


def test_confined_strategies_obey_the_first_mask_that_sorts():
    kernel = load_kernel("spmm")
    assert spelled(reachable(kernel, orders(kernel))) == {"ikj": ""}


@pytest.fixture
def plug_in(tmp_path):
    def write(source, name="mine.py"):
        (tmp_path / name).write_text(f"from autotune.ordering import greedy\n{source}\n")
        return tmp_path / name

    return write


def test_a_greedy_plug_in(plug_in):
    path = plug_in("strategy = greedy(lambda step: min(step.offered, key=lambda loop: loop.name))")
    assert pick(THREE_VECTORS, path) == Candidate(("i", "j", "k"))


def test_a_plug_in_may_name_any_order(plug_in):
    path = plug_in("def strategy(choice): return ('k', 'i', 'j')", "default.py")
    assert pick(load_kernel("spmm"), path) == Candidate(("k", "i", "j"), ("A",))
    assert load_strategy(path).name == "default.py"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "must define a function named strategy"),
        ("def strategy(:", "SyntaxError"),
        ("import no_such_module", "ModuleNotFoundError at line 2"),
        (
            "def strategy(choice):\n    return 1 / 0",
            "The strategy mine: It raised ZeroDivisionError at line 3",
        ),
        ("def strategy(choice): return ['i']", "must name each of the loops i,j,k once"),
        ("def strategy(choice): return 7", "must name each of the loops"),
        ("strategy = greedy(lambda step: 'i')", "not one of step.offered"),
    ],
)
def test_a_faulty_plug_in_gets_a_message(plug_in, source, message):
    with pytest.raises(KernelError, match=message):
        pick(load_kernel("spmm"), plug_in(source))


def test_a_sample_keeps_every_pick():
    kernel = Kernel("t[] = A[a,b] * c[c] * d[d] * e[e] * f[f] * g[g] * h[h]", {"A": "csr", "e": "sparse"})
    found, picks = pool(kernel), confined_picks(kernel)
    chosen = sample(found.candidates, picks.values(), 48)
    assert not found.complete
    assert list(picks) == list(CONFINED)
    assert len(set(chosen)) == 48
    assert set(picks.values()) <= set(chosen)
    assert all(is_direct(kernel, candidate.order) for candidate in chosen)
    assert chosen == sample(found.candidates, picks.values(), 48)
    assert set(sample(found.candidates, picks.values(), 1)) == set(picks.values())


def test_too_many_orders_are_not_listed():
    with pytest.raises(LimitError, match="500,000"):
        orders(Kernel("abcdefghijklmnop->"))
