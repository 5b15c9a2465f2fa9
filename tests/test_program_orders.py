"""Orders of programs, and of kernels too large to list."""

import itertools
from random import Random

import pytest

from autotune import Kernel, KernelError, LimitError, orders
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import candidate_for, converted_uses, obstacles
from autotune.ordering.candidates import confined_picks, pool
from autotune.ordering.sorter import reachable
from autotune.ordering.spelling import all_orders, statement_orders
from autotune.ordering.strategy import Strategy, load_strategy

TWO_STEPS = Kernel("t[i] = R[k,i] * x[k]; Y[i,j] = R[i,k] * t[k] * w[j]", {"R": "csr"})
LETTERS = "abcdefghijklmnop"


def test_the_orders_of_a_program_are_those_of_its_statements_combined():
    found = [statement_orders(TWO_STEPS, candidate.order) for candidate in orders(TWO_STEPS)]
    assert sorted(found) == [(("k", "i"), tuple(second)) for second in ("ijk", "ikj", "jik")]
    assert list(pool(TWO_STEPS).candidates) == orders(TWO_STEPS)
    assert {c.order for c in orders(TWO_STEPS, convert=True)} == set(all_orders(TWO_STEPS))


@pytest.mark.parametrize(
    "order", ["i,k;i,k,j", "i k i k j", [["i", "k"], ["i", "k", "j"]], "t.i,t.k,Y.i,Y.k,Y.j"], ids=str
)
def test_ways_to_write_an_order(order):
    assert candidate_for(TWO_STEPS, order) == Candidate(("t.i", "t.k", "Y.i", "Y.k", "Y.j"), ("R",))


@pytest.mark.parametrize("order", ["i,k", "i,k,j;i,k", "t.i,Y.i,t.k,Y.k,Y.j", "i,k;i,k,j;j"])
def test_an_order_must_go_statement_by_statement(order):
    with pytest.raises(KernelError, match="each of the loops i,k;i,j,k once, statement by statement"):
        candidate_for(TWO_STEPS, order)


def test_a_tensor_is_converted_only_for_the_statement_that_needs_it():
    order = candidate_for(TWO_STEPS, "i,k;i,k,j").order
    assert [u.format.dimensions for u in converted_uses(TWO_STEPS, order) if u.format] == [(1, 0), (0, 1)]
    (obstacle,) = obstacles(TWO_STEPS, order)
    assert obstacle.reason == "in the statement for t, i outside k: R stores k first"


def test_a_sparse_intermediate_constrains_its_readers():
    kernel = Kernel("S[i,k] = 2 * A[i,k]; y[k] = max[i](S[i,k])", {"A": "csr"})
    assert orders(kernel) == [Candidate(("S.i", "S.k", "y.i", "y.k"))]
    assert candidate_for(kernel, "i,k;k,i").convert == ("S",)


def test_strategies_pick_statement_by_statement():
    for name, pick in confined_picks(TWO_STEPS).items():
        own = tuple(load_strategy(name).pick(Choice(s)).order for s in TWO_STEPS.statements)
        assert statement_orders(TWO_STEPS, pick.order) == own
        assert load_strategy(name).pick(Choice(TWO_STEPS)) == pick
        assert reachable(TWO_STEPS, [pick]) == [pick]


def test_a_plug_in_sees_each_statement_with_its_candidates_and_shapes():
    seen = []

    def last(choice):
        seen.append((len(choice.candidates), choice.shapes))
        return max(choice.candidates, key=lambda candidate: candidate.order)

    pick = Strategy("mine", last).pick(Choice(TWO_STEPS, orders(TWO_STEPS), {"R": (6, 9), "w": (2,)}))
    assert pick == candidate_for(TWO_STEPS, "k,i;j,i,k")
    assert seen == [(1, {"R": (6, 9), "x": (6,)}), (3, {"R": (6, 9), "t": (9,), "w": (2,)})]


def test_every_strategy_keeps_a_pinned_order():
    kernel = Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": "csr"}, pinned=["j", "i", "k"])
    for name in ("default", "adaptive-rules", "adaptive"):
        assert load_strategy(name).pick(Choice(kernel, orders(kernel))) == Candidate(("j", "i", "k"))


def test_a_long_program_is_sampled():
    kernel = Kernel(";".join(f"t{n + 1}[a,b] = t{n}[a,c] * M[c,d] * N[d,b]" for n in range(12)), {"M": "csr"})
    found = pool(kernel)
    assert not found.complete
    assert set(confined_picks(kernel).values()) <= set(found.candidates)
    assert all(candidate_for(kernel, c) == Candidate(c.order) for c in found.candidates)
    with pytest.raises(LimitError):
        orders(kernel)


def test_many_operands_that_disagree_still_get_orders_with_few_conversions():
    """Each pair of loops is stored both ways, so half of the operands must be converted, and no more."""
    pairs = Random(0).sample(list(itertools.combinations(LETTERS, 2)), 16)
    factors = [f"{t}{n}[{u},{v}]" for n, (u, v) in enumerate(pairs) for t in "RC"]
    formats = {f"{t}{n}": format for n in range(16) for t, format in [("R", "csr"), ("C", "csc")]}
    kernel = Kernel(f"t[] = {' * '.join(factors)}", formats)
    assert {len(candidate.convert) for candidate in pool(kernel).candidates} == {16}
