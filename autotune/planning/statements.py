"""The decisions about one statement's shape: how its products are split, and in what order its loops run."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice

from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.knobs.knob import Knob
from autotune.compiler.knobs.repack import Repack
from autotune.compiler.knobs.temporary import Temporary
from autotune.frozen import replace
from autotune.language.kernel import Kernel
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import tidy_candidate
from autotune.ordering.candidates import grouped_candidate, pool
from autotune.ordering.conversions import graph_with_all_converted
from autotune.ordering.strategy import load_strategy
from autotune.planning.plan import Plan
from autotune.planning.search import Search

_LISTED_ORDERS = 24
# Most of these differ only in where an index array is read, and count as one.
_LISTED_WITH_LOOKUPS = 120
# However large the kernel, this many candidates that are on offer are all priced.
_MOST_OFFERED = 64
_SPLITS, _PARTIAL_SPLITS = 3, 2
# Repacking gains up to about this, where a stride is a power of two.
_WITHIN = 64


def ordered(search: Search, start: Plan, offered: Sequence[Candidate]) -> list[Plan]:
    """A plan for each order that is tried, cheapest first. With none `offered`, any order may be."""
    kernel = search.problem.kernel
    if 0 < len(offered) <= _MOST_OFFERED:
        return search.ranked(replace(start, candidate=candidate) for candidate in offered)
    conversions = {candidate.convert for candidate in offered}

    def is_offered(candidate: Candidate) -> bool:
        return not offered or candidate.convert in conversions

    likely = [*filter(is_offered, likely_orders(kernel))] or offered
    tried = [replace(start, candidate=candidate) for candidate in likely[: search.tries]]

    def moves(plan: Plan) -> Iterator[Plan]:
        for candidate in _neighbours(kernel, plan.candidate.order, is_offered):
            if (moved := replace(plan, candidate=candidate)) not in tried and len(tried) < search.tries:
                tried.append(moved)
                yield moved

    search.climbed(search.ranked(tried)[0], moves)
    return search.ranked(tried)


def shaped(search: Search, start: Plan, offered: Sequence[Candidate], movable: Collection[str]) -> list[Plan]:
    """The same for each likely split. An order comes with `movable` tensors repacked, if that pays."""
    first = replace(start, candidate=(offered or likely_orders(search.problem.kernel))[0])
    splits = search.shortlist(_splits(search, first), _SPLITS, _WITHIN)
    plans = [plan for split in splits for plan in ordered(search, split, offered)]
    if search.problem.kernel.lookups:
        # A scatter that sorts its entries may be the dearest order, and the cheapest once it is inspected.
        plans = [search.decided(plan, Inspect) for plan in plans]
    plans = search.shortlist(plans, search.tries, _WITHIN)
    return search.ranked(search.best(plan, _repacked(search, plan, movable)) for plan in plans)


def _splits(search: Search, whole: Plan) -> Iterator[Plan]:
    """Sums one more loop out into a temporary at each step, from the cheapest of the splits so far."""
    beam = [whole]
    while beam:
        yield from beam
        longer: dict[frozenset[Knob], Plan] = {}
        for plan in beam:
            tree = plan.schedule.tree(search.problem, search.context.cpu, up_to=Temporary)
            # Where two terms share a factor, a split that was taken may be on offer again.
            new = (o for o in Temporary.options(tree, search.context) if o[0] not in plan.option(Temporary))
            for option in islice(new, search.tries // 4):
                taken = (*plan.option(Temporary), *option)
                longer.setdefault(frozenset(taken), plan.taking(Temporary, taken))
        width = min(_PARTIAL_SPLITS, search.tries // 8)
        beam = [plan for plan in search.ranked(longer.values())[:width] if search.cost(plan) < math.inf]


def _repacked(search: Search, plan: Plan, movable: Collection[str]) -> Iterator[Plan]:
    for option in search.options(plan, Repack)[:1] if movable else ():
        knobs = (knob.only(movable) if isinstance(knob, Repack) else knob for knob in option)
        yield plan.taking(Repack, tuple(knobs))


def likely_orders(statement: Kernel) -> list[Candidate]:
    """All of them if they are few, those that convert least first. Otherwise, what simple strategies pick."""
    graph = graph_with_all_converted(statement)
    most = _LISTED_WITH_LOOKUPS if statement.lookups else _LISTED_ORDERS
    if graph.count_orders(most) <= most:
        found = [tidy_candidate(statement, order) for order in graph.topological_orders()]
    else:
        names = ("default", "dense-outer", "sparse-outer")
        found = [load_strategy(name).pick(Choice(statement)) for name in names]
        found += [grouped_candidate(statement, a, c) for c in found if c for a in statement.index_arrays]
    candidates = sorted(filter(None, dict.fromkeys(found)), key=lambda candidate: len(candidate.convert))
    return candidates or list(pool(statement).candidates[:_LISTED_ORDERS])


def _neighbours(
    statement: Kernel, order: tuple[str, ...], is_offered: Callable[[Candidate], bool]
) -> Iterator[Candidate]:
    """The orders with one loop moved. The innermost loops matter most, so they move first."""
    for old in reversed(range(len(order))):
        rest = order[:old] + order[old + 1 :]
        for new in reversed(range(len(order))):
            candidate = tidy_candidate(statement, (*rest[:new], order[old], *rest[new:]))
            if candidate and is_offered(candidate):
                yield candidate
