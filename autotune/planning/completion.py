"""Completes an outline into a schedule, by asking each knob in turn for its options."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, islice

from autotune.compiler.knobs import AFTER_FUSION, BEFORE_FUSION, KNOBS
from autotune.compiler.knobs.knob import IllegalKnob, Knob, Option, Situation
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.extents import Problem
from autotune.nests.finishing import finished
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Tree


@dataclass(frozen=True)
class Completion:
    schedule: Schedule
    exhausted: frozenset[str]
    """The knobs that have fewer options than were asked for, and so were left unused."""
    trees: Mapping[str, Tree]
    """By knob: the tree for which it was asked for its options."""


def completed(
    problem: Problem, outline: Schedule, situation: Situation, picks: Mapping[str, int] = {}
) -> Completion:
    """`picks` says which option to take, by the knob's name. The default, 0, is its best guess."""
    knobs, exhausted, trees = list(outline.knobs), set(), {}
    tree = plain_tree(problem, outline.candidate.order)
    for kinds in (BEFORE_FUSION, AFTER_FUSION):
        tree = finished(tree) if kinds is AFTER_FUSION else tree
        for kind in kinds:
            for knob in [knob for knob in knobs if type(knob) is kind]:
                try:
                    tree = knob.apply(tree, situation.cpu)
                except IllegalKnob:
                    knobs.remove(knob)
            trees[kind.name] = tree
            if picked := next(islice(_usable(kind, tree, situation), picks.get(kind.name, 0), None), None):
                knobs += picked[0]
                tree = picked[1]
            else:
                exhausted.add(kind.name)
    return Completion(replace(outline, knobs=Knobs(*knobs)), frozenset(exhausted), trees)


def priced_options(completion: Completion, situation: Situation) -> Iterator[tuple[str, int]]:
    """The options that the cost model can judge against a knob's best guess, by name and number."""
    for name, tree in completion.trees.items():
        if not (kind := KNOBS[name]).is_priced(()):
            continue
        options = (option for option, _ in _usable(kind, tree, situation))
        if kind.is_priced(next(options)):
            yield from ((name, number) for number, option in enumerate(options, 1) if kind.is_priced(option))


def _usable(kind: type[Knob], tree: Tree, situation: Situation) -> Iterator[tuple[Option, Tree]]:
    """The options that are legal and change something, each once, with the trees that they give."""
    seen: set[Option] = set()
    for option in chain(kind.options(tree, situation), [()]):
        if option not in seen:
            seen.add(option)
            with suppress(IllegalKnob):
                own = (knob for knob in option if type(knob) is kind)
                changed = reduce(lambda so_far, knob: knob.apply(so_far, situation.cpu), own, tree)
                if not option or changed != tree:
                    yield option, changed
