"""Proposes ways to split a product into temporaries, by summing its loops out one after another.

Work is counted roughly here, with no loop order. The cost model then prices the few proposals in full.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from autotune.nests.values import elements_in, factors, needed_elements
from autotune.planning.cost.estimate import Estimate, merged_entries

_BEAM = 4
_MOST_PROPOSALS = 4
_WORST_OVER_BEST = 4
# In products: making one element of a dense temporary, and one entry of a sparse one.
_DENSE_ELEMENT, _SPARSE_ENTRY = 1, 10


@dataclass(frozen=True)
class _Factor:
    places: frozenset[int]
    """Empty for one that no temporary can take."""
    loops: int
    density: float | None = None
    """None if it is dense."""
    novelty: float = 1.0


@dataclass(frozen=True)
class Contraction:
    temporaries: tuple[frozenset[int], ...]
    """The places of each one's accesses, as the knob `temporary` takes them."""
    steps: tuple[int, ...]
    """The loops of each one's nest."""
    rest: tuple[_Factor, ...]
    spent: float = 0.0


def contractions(estimate: Estimate) -> list[tuple[Contraction, int]]:
    """The likeliest first, each with the loops that are left to the last nest."""
    whole = Contraction((), (), tuple(_factors(estimate)))
    found, beam = [whole], [whole] * (estimate.update.reducer == "sum")

    def total(each: Contraction) -> float:
        return each.spent + _work(estimate, each.rest, estimate.parallel)

    while beam:
        longer = sorted(
            (new for old in beam for new in _one_more(estimate, old)), key=lambda c: (c.spent, total(c))
        )
        distinct = {frozenset(each.temporaries): each for each in reversed(longer)}
        found += distinct.values()
        beam = [each for each in longer if distinct[frozenset(each.temporaries)] is each][:_BEAM]
    found.sort(key=total)
    likely = [each for each in found[:_MOST_PROPOSALS] if total(each) <= _WORST_OVER_BEST * total(found[0])]
    return [(each, estimate.parallel | _loops(each.rest)) for each in likely]


def _factors(estimate: Estimate) -> Iterator[_Factor]:
    known = {o.element: o.statistics for o in estimate.sparse if o.statistics}
    for factor in factors(estimate.update.value):
        places = frozenset[int]().union(*(element.places for element in elements_in(factor)))
        needed = [known[element] for element in needed_elements(factor) if element in known]
        densities = [statistics.entries / max(1, math.prod(statistics.shape)) for statistics in needed]
        if places or factor.free_loops:
            novelty = min((statistics.novelty[0] for statistics in needed), default=1.0)
            yield _Factor(places, estimate.mask(factor.free_loops), min(densities, default=None), novelty)


def _loops(parts: tuple[_Factor, ...]) -> int:
    loops = 0
    for part in parts:
        loops |= part.loops
    return loops


def _work(estimate: Estimate, parts: tuple[_Factor, ...], also: int = 0) -> float:
    """The products of one nest. It reads every entry of each sparse factor, however few of them meet."""
    sparse = [(part.density, part.loops) for part in parts if part.density is not None]
    products = estimate.space(_loops(parts) | also) * math.prod(density for density, _ in sparse)
    return products + sum(density * estimate.space(loops) for density, loops in sparse)


def _one_more(estimate: Estimate, so_far: Contraction) -> Iterator[Contraction]:
    """A temporary takes the factors that have a loop, and the sparse ones that can mask their product."""
    for loop in estimate.extents:
        if loop & estimate.parallel or not (loops := _loops(tuple(f for f in so_far.rest if f.loops & loop))):
            continue
        taken = [
            bool(f.loops & loop or (f.density is not None and not f.loops & ~loops)) for f in so_far.rest
        ]
        if sum(taken) == 1:
            # A temporary needs two factors, so one that sums alone takes those that add no loop.
            taken = [bool(factor.places) and not factor.loops & ~loops for factor in so_far.rest]
        inside = tuple(factor for factor, is_taken in zip(so_far.rest, taken) if is_taken)
        outside = tuple(factor for factor, is_taken in zip(so_far.rest, taken) if not is_taken)
        if len(inside) < 2 or not any(f.places for f in outside) or not all(f.places for f in inside):
            continue
        kept, work = loops & (estimate.parallel | _loops(outside)), _work(estimate, inside)
        is_sparse = (kept & _loops(tuple(f for f in inside if f.density is not None))).bit_count() > 1
        size = estimate.space(kept)
        novelty = [factor.novelty for factor in inside if factor.density is not None]
        density = merged_entries(work, size, novelty) / size if is_sparse else None
        made = _Factor(
            frozenset[int]().union(*(factor.places for factor in inside)),
            kept,
            density,
            min(novelty, default=1.0),
        )
        spent = so_far.spent + work + size * (_DENSE_ELEMENT if density is None else _SPARSE_ENTRY * density)
        yield Contraction((*so_far.temporaries, made.places), (*so_far.steps, loops), (*outside, made), spent)
