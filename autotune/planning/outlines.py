"""Ranks outlines by predicted cost.

An outline is a schedule with only the choices that the first look sees: the loop order with its conversions,
the temporaries, and the repacking.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from autotune.codegen.cpu import host
from autotune.compiler.knobs.knob import IllegalKnob, Situation
from autotune.compiler.knobs.repack import Repack
from autotune.compiler.knobs.temporary import Temporary
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.nests import walking
from autotune.nests.plain import plain_tree
from autotune.nests.temporaries import fuse_temporaries
from autotune.nests.tree import Nest
from autotune.ordering import Candidate, Choice
from autotune.ordering.admissible import candidate_for, candidate_if_possible, joined
from autotune.ordering.candidates import pool
from autotune.ordering.conversions import graph_with_all_converted
from autotune.ordering.spelling import statement_orders
from autotune.ordering.strategy import load_strategy
from autotune.planning.completion import completed
from autotune.planning.contraction import contractions
from autotune.planning.cost.features import Features, estimates_of
from autotune.planning.cost.linear import Model, Rule
from autotune.planning.cost.model import bundled_model, default_model
from autotune.planning.pricing import Price, Pricing, copyable_tensors
from autotune.planning.refinement import Guess, Refinement

MOST_OUTLINES = 16
# Pricing an order takes about the square of its accesses and loops in steps. A bound on those, and not on
# time, keeps planning quick for any kernel and gives the same answer on a busy machine.
_EFFORT = 16_000
_LISTED_ORDERS = 60
_FIRST_ORDERS = 24
# For a bound call and a direct one: how many outlines get a close look, within what factor of the cheapest.
_SHORTLISTS = {True: (5, 2.5), False: (3, 1.5)}


@dataclass(frozen=True)
class Outline:
    schedule: Schedule
    nanoseconds: float


@dataclass(frozen=True)
class _Split:
    """One way to compute a statement."""

    temporaries: tuple[tuple[int, ...], ...]
    nests: tuple[frozenset[str], ...]
    """The loops of each nest. Orders that agree within each give the same code."""


@dataclass(frozen=True)
class _Priced:
    split: _Split
    candidate: Candidate
    price: Price


class Outlines:
    """Each statement is planned by itself, with estimated statistics for the intermediates that it reads."""

    def __init__(self, problem: Problem, choice: Choice, model: Model) -> None:
        self._problem, self._cpu, kernel = problem, choice.cpu or host(), problem.kernel
        pinned = statement_orders(kernel, kernel.pinned) if kernel.pinned else [()] * len(kernel.statements)
        firsts = [_first_orders(statement, own) for statement, own in zip(kernel.statements, pinned)]
        start = joined(kernel, (own[0] for own in firsts))
        assert start
        tree, statistics = plain_tree(problem, start.order), {**choice.statistics}
        estimates_of(tree.nests, statistics)
        computed, effort = set(kernel.tensors) - set(kernel.inputs), _EFFORT / len(firsts)
        # The static rule ranks plain orders only, and has no weights for these counts.
        weighing = default_model("adaptive") if isinstance(model, Rule) else model
        fit, bundled = weighing.fit(choice.backend), bundled_model("adaptive").fit("llvm").network
        self._choice = choice
        self._network = fit.network if weighing.sees_programs(choice.backend) else None
        # Plain orders neither copy nor hand on, so only a network has weights for that.
        weights = {**getattr(self._network or bundled, "weights", {}), **fit.weights}
        self._statements, self._intermediate_bytes = [], _temporary_bytes(tree.nests)
        for own, first, fixed in zip(problem.statements, firsts, pinned):
            shapes = {tensor: own.shapes[tensor] for tensor in own.kernel.inputs}
            known = replace(choice, kernel=own.kernel, shapes=shapes, statistics=statistics)
            pricing = Pricing(own, known, weights, copyable_tensors(tree), computed)
            if model.static and not fixed:
                fixed = model.ranked(replace(known, candidates=pool(own.kernel).candidates))[0].order
                first = _first_orders(own.kernel, fixed)
            self._statements.append(_Statement(own, known, pricing, first, bool(fixed), effort))

    def best(self, situation: Situation) -> Schedule:
        """The schedule that is predicted to be fastest."""
        guess = self.guess(situation)
        return completed(self._problem, guess.outline, situation, guess.picks).schedule

    def guess(self, situation: Situation) -> Guess:
        most, within = _SHORTLISTS[situation.bound]
        first, *others = self.ranked(situation.bound)[:most]
        if not self._network:
            return Guess(first.schedule)
        likely = [first, *(other for other in others if other.nanoseconds <= within * first.nanoseconds)]
        refinement = Refinement(self._problem, self._choice, self._network, situation)
        return refinement.best([outline.schedule for outline in likely])

    def ranked(self, bound: bool) -> list[Outline]:
        """Cheapest first. A program's have the best of each statement, or another choice in one of them."""
        options = [statement.ranked(bound)[:MOST_OUTLINES] for statement in self._statements]
        best = [own[0] for own in options]
        chosen = [
            best,
            *([*best[:n], other, *best[n + 1 :]] for n, own in enumerate(options) for other in own[1:]),
        ]
        chosen.sort(key=lambda parts: _rounded(sum(part.price.total(bound) for part in parts)))
        outlines = [self._joined(parts, bound) for parts in chosen[:MOST_OUTLINES]]
        if options[1:] and self._statements[0].pricing.overflow(self._intermediate_bytes):
            outlines = sorted(map(self._with_stored_intermediates, outlines), key=lambda o: o.nanoseconds)
        return outlines

    def _joined(self, parts: Sequence[_Priced], bound: bool) -> Outline:
        kernel = self._problem.kernel
        starts = accumulate((len(statement.accesses) for statement in kernel.statements), initial=0)
        temporaries = (
            Temporary(tuple(start + place for place in places))
            for start, part in zip(starts, parts)
            for places in part.split.temporaries
        )
        knobs = Knobs(*temporaries, Repack(tuple(tensor for part in parts for tensor in part.price.repack)))
        candidate = joined(kernel, (part.candidate for part in parts))
        assert candidate
        return Outline(Schedule(candidate, knobs), sum(part.price.total(bound) for part in parts))

    def _with_stored_intermediates(self, outline: Outline) -> Outline:
        """Statements fuse only where their orders agree, which none of them can see alone."""
        nests = fuse_temporaries(outline.schedule.unfused(self._problem, self._cpu)).nests
        cost = self._statements[0].pricing.overflow(_temporary_bytes(nests))
        return replace(outline, nanoseconds=outline.nanoseconds + cost)


class _Statement:
    """Searches a statement's orders, for each split: from some likely ones, it moves one loop at a time."""

    def __init__(
        self,
        problem: Problem,
        choice: Choice,
        pricing: Pricing,
        first: list[Candidate],
        fixed: bool,
        effort: float,
    ) -> None:
        self._problem, self._kernel, self._choice = problem, problem.kernel, choice
        self.pricing, self._first, self._fixed, self._effort = pricing, first, fixed, effort
        self._priced: dict[object, list[_Priced]] = {}

    def ranked(self, bound: bool) -> list[_Priced]:
        size = max(1, len(self._kernel.accesses) + len(self._kernel.loops))
        for number, split in enumerate(self._splits):
            # The likeliest split gets half the effort, the next a quarter, and so on.
            self._climb(split, bound, int(self._effort / size**2 / 2 ** (number + 1)) + (not self._priced))
        found = (priced for options in self._priced.values() for priced in options)
        return sorted(found, key=lambda p: (_rounded(p.price.total(bound)), len(p.candidate.convert)))

    def _climb(self, split: _Split, bound: bool, tries: int) -> None:
        seen: set[object] = set()
        best, least = None, math.inf
        waiting: Iterator[Candidate] = iter(self._first)
        while True:
            start = best
            for candidate in waiting:
                key = split, tuple(tuple(v for v in candidate.order if v in nest) for nest in split.nests)
                if key in seen:
                    continue
                if len(seen) >= tries:
                    return
                seen.add(key)
                if key not in self._priced:
                    self._priced[key] = self._price(split, candidate)
                if (cost := min((p.price.total(bound) for p in self._priced[key]), default=math.inf)) < least:
                    best, least = candidate, cost
            if best is None or best is start or self._fixed:
                return
            waiting = _neighbours(self._kernel, best.order)

    def _price(self, split: _Split, candidate: Candidate) -> list[_Priced]:
        schedule = Schedule(candidate, Knobs(*map(Temporary, split.temporaries)))
        with suppress(IllegalKnob):
            tree = schedule.unfused(self._problem, self._choice.cpu or host())
            return [_Priced(split, candidate, price) for price in self.pricing.prices(tree, candidate)]
        return []

    @cached_property
    def _splits(self) -> list[_Split]:
        """The n-th has the n-th proposal for each term. With no temporary is always one."""
        loops = frozenset(self._kernel.loops)
        plain = _Split((), (loops,))
        estimates = Features(self._choice).plain_estimates(self._first[0])
        proposals = [contractions(estimate) for estimate in estimates]
        splits = []
        for number in range(max(map(len, proposals), default=0)):
            temporaries: dict[tuple[int, ...], None] = {}
            nests = []
            for estimate, own in zip(estimates, proposals):
                contraction, last = own[min(number, len(own) - 1)]
                temporaries |= dict.fromkeys(tuple(sorted(places)) for places in contraction.temporaries)
                nests += [
                    frozenset(v for v, bit in estimate.bits.items() if bit & step)
                    for step in (*contraction.steps, last)
                ]
            splits.append(_Split(tuple(temporaries), tuple(nests)) if temporaries else plain)
        # A proposal for one term may not apply beside those for the others.
        while splits and splits[0] != plain and not self._price(splits[0], self._first[0]):
            del splits[0]
        return list(dict.fromkeys(splits or [plain]))


def _temporary_bytes(nests: Sequence[Nest]) -> int:
    written = {element.storage for element in walking.writes(*nests)}
    return sum(
        storage.dense_bytes for storage in written if storage.role == "temporary" and not storage.format
    )


def _first_orders(statement: Kernel, fixed: Sequence[str]) -> list[Candidate]:
    """All of them if they are few, those that convert least first. Otherwise, what simple strategies pick."""
    if fixed:
        return [candidate_for(statement, fixed)]
    graph = graph_with_all_converted(statement)
    if graph.count_orders(_LISTED_ORDERS) <= _LISTED_ORDERS:
        found = [candidate_if_possible(statement, order) for order in graph.topological_orders()]
    else:
        found = [
            load_strategy(name).pick(Choice(statement)) for name in ("default", "dense-outer", "sparse-outer")
        ]
    candidates = sorted(filter(None, dict.fromkeys(found)), key=lambda candidate: len(candidate.convert))
    return candidates or list(pool(statement).candidates[:_FIRST_ORDERS])


def _neighbours(statement: Kernel, order: tuple[str, ...]) -> Iterator[Candidate]:
    """The orders with one loop moved. The innermost loops matter most, so they move first."""
    for old in reversed(range(len(order))):
        rest = order[:old] + order[old + 1 :]
        for new in reversed(range(len(order))):
            if candidate := candidate_if_possible(statement, (*rest[:new], order[old], *rest[new:])):
                yield candidate


def _rounded(nanoseconds: float) -> float:
    return float(f"{nanoseconds:.6g}")
