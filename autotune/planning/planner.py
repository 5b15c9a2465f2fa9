"""Plans a kernel without measuring: first each statement by itself, and then the whole with its knobs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate

from autotune.compiler.knobs.factor import Factor
from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.knobs.knob import Option, PlanningContext
from autotune.compiler.knobs.repack import Repack, repackable
from autotune.compiler.knobs.scatter import Scatter
from autotune.compiler.knobs.temporary import Temporary
from autotune.compiler.knobs.threads import Threads
from autotune.frozen import cached_property, replace
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.nests import walking
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Tree
from autotune.ordering import Candidate
from autotune.ordering.admissible import candidate_for, joined
from autotune.ordering.lookups import grouping_loop
from autotune.ordering.spelling import statement_orders
from autotune.planning import statements
from autotune.planning.cost.model import CostModel
from autotune.planning.plan import Plan
from autotune.planning.predicted_cost import PredictedCost
from autotune.planning.search import Search
from autotune.storage.statistics import Statistics

_MOST_STARTS = 12
# For a bound call and a direct one: how many plans begin to get their knobs, and how many go on to the end.
# A direct call is often a program's only one, and would not repay a longer search.
_SHORTLISTED = {True: (6, 3), False: (3, 1)}

_Planned = Callable[[Search, Plan, Sequence[Candidate]], list[Plan]]


class Planner:
    """It chooses among the `offered` orders, or with none among all. A pinned order stands."""

    def __init__(
        self, problem: Problem, context: PlanningContext, model: CostModel, offered: Sequence[Candidate] = ()
    ) -> None:
        self._problem, self._kernel, self._context, self._model = problem, problem.kernel, context, model
        self._offered = [candidate_for(self._kernel, self._kernel.pinned)] if self._kernel.pinned else offered
        self.predicted_cost = PredictedCost(problem, context, model)
        self.search = Search(problem, context, self.predicted_cost)

    def pick(self) -> Candidate:
        """The plain order that is predicted to be fastest."""
        return self._joined(statements.ordered)[0].candidate

    def best(self) -> Plan:
        search, bound = self.search, self._context.bound
        started, finished = (min(most, search.tries // 8) for most in _SHORTLISTED[bound])
        # A merge may cost many times what the look-ups in its place do, so it must not rule its order out.
        starts = (search.decided(start, Scatter) for start in self.starts[: 2 * started])
        plan = search.with_knobs(search.shortlist(starts, started), finished)
        # An early decision may look different beside the later ones.
        return search.with_knobs([plan]) if bound and finished > 1 else plan

    @cached_property
    def starts(self) -> list[Plan]:
        """The likeliest orders with their temporaries and repacking, cheapest first."""
        movable = _movable(self._any_tree)
        # An order or a tile may gain only once factors leave its sums. Its own turn may drop the knob again.
        factored = next(iter(Factor.options(self._any_tree, self._context)), ())
        return self._joined(partial(statements.shaped, movable=movable), factored)

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        """Those that are given, and estimated ones for the sparse tensors that are computed."""
        return self.predicted_cost.counter.statistics(self._any_tree)

    def statement_costs(self) -> dict[str, float]:
        """By tensor: the cost of its statement alone, in its best plain order."""
        return {
            search.problem.kernel.output.tensor: search.cost(
                statements.ordered(search, Plan(Candidate(())), own)[0]
            )
            for search, own in self._statements()
        }

    def _joined(self, planned: _Planned, factored: Option = ()) -> list[Plan]:
        """A program's plans have the best of each statement, or another choice in one of them."""
        threads = self._context.threads
        start = (
            Plan(Candidate(())).taking(Threads, (Threads(threads),) * (threads > 1)).taking(Factor, factored)
        )
        if not self._kernel.is_program:
            return _distinct(self.search, planned(self.search, start, self._offered))
        searches = list(self._statements())
        free = [_distinct(search, planned(search, start, offered)) for search, offered in searches]
        plans = self._around_the_best(start, [search for search, _ in searches], free)
        # Statements are fused only if they all group the same index array, which none may choose alone.
        for array in self._kernel.index_arrays:
            grouped = free.copy()
            for number, (search, offered) in enumerate(searches):
                if own := _grouping(search.problem.kernel, array, offered):
                    grouped[number] = _distinct(search, planned(search, start, own))
            plans += self._around_the_best(start, [search for search, _ in searches], grouped)
        return self.search.ranked(plans)[:_MOST_STARTS]

    def _around_the_best(self, start: Plan, searches: list[Search], ranked: list[list[Plan]]) -> list[Plan]:
        """`ranked` has each statement's plans, cheapest first."""
        best = [own[0] for own in ranked]
        others = [
            (search.cost(plan) - search.cost(first), number, plan)
            for number, (search, (first, *rest)) in enumerate(zip(searches, ranked))
            for plan in rest
        ]
        others.sort(key=lambda other: other[0])
        changed = ([*best[:n], plan, *best[n + 1 :]] for _, n, plan in others[: self.search.tries])
        return [self._whole(start, parts) for parts in [best, *changed]]

    def _statements(self) -> Iterator[tuple[Search, list[Candidate]]]:
        """Each is searched with estimated statistics for the intermediates that it reads."""
        kernel, statistics = self._kernel, self.statistics
        computed = set(kernel.tensors) - set(kernel.inputs)
        orders = [statement_orders(kernel, candidate.order) for candidate in self._offered]
        for number, problem in enumerate(self._problem.statements):
            known = {tensor: own for tensor, own in statistics.items() if tensor in problem.kernel.inputs}
            context = replace(self._context, statistics=known)
            offered = [candidate_for(problem.kernel, o) for o in dict.fromkeys(own[number] for own in orders)]
            yield Search(problem, context, PredictedCost(problem, context, self._model, computed)), offered

    def _whole(self, start: Plan, parts: Sequence[Plan]) -> Plan:
        candidate = joined(self._kernel, (part.candidate for part in parts))
        assert candidate
        firsts = accumulate((len(statement.accesses) for statement in self._kernel.statements), initial=0)
        temporaries = (
            Temporary(tuple(first + place for place in knob.places))
            for first, part in zip(firsts, parts)
            for knob in part.option(Temporary)
            if isinstance(knob, Temporary)
        )
        repacking = [knob for part in parts for knob in part.option(Repack)]
        tensors = tuple(tensor for knob in repacking if isinstance(knob, Repack) for tensor in knob.tensors)
        plan = replace(start, candidate=candidate).taking(Temporary, tuple(temporaries))
        plan = plan.taking(Repack, (*repacking, Repack(tensors)) if tensors else ())
        return self.search.decided(plan, Inspect) if any(part.option(Inspect) for part in parts) else plan

    @cached_property
    def _any_tree(self) -> Tree:
        firsts = (statements.likely_orders(statement)[0] for statement in self._kernel.statements)
        candidate = self._offered[0] if self._offered else joined(self._kernel, firsts)
        assert candidate
        return plain_tree(self._problem, candidate.order)


def _grouping(statement: Kernel, array: str, offered: Sequence[Candidate]) -> list[Candidate]:
    """The statement's candidates that have the array grouped in their outermost loop."""
    if (first := grouping_loop(statement, array)) is None:
        return []
    return [
        candidate
        for candidate in offered or statements.likely_orders(statement)
        if candidate.order[0] == first
    ]


def _distinct(search: Search, plans: Sequence[Plan]) -> list[Plan]:
    """The first few. Where a product is split, many orders give the same tree, and so the same cost."""
    firsts = {search.cost(plan): plan for plan in reversed(plans)}
    return [plan for plan in plans if firsts[search.cost(plan)] is plan][:_MOST_STARTS]


def _movable(tree: Tree) -> set[str]:
    """The tensors that can be repacked, and have only one use for the layout to suit."""
    uses = Counter(
        access.tensor for s in tree.problem.kernel.statements for access in (*s.accesses, s.output)
    )
    return {e.tensor for e in walking.elements(*tree.nests) if uses[e.tensor] == 1 and repackable(tree, e)}
