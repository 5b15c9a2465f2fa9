"""The knob `residual`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import permutations, product

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs.knob import Knob, Options, PlanningContext
from autotune.frozen import frozen, replace
from autotune.language.expression import NEGATED, Access, Expression, Number, Sum, multiply, rewritten
from autotune.language.index import Index
from autotune.nests import walking
from autotune.nests.tree import Nest, Tree, Update
from autotune.nests.values import (
    ZERO,
    Element,
    IndexTest,
    always_present,
    factors,
    substituted,
    when,
    without_guards,
)

_MOST_LOOPS = 4


@frozen
class Residual(Knob):
    """Fuses a later product with the sweep that already computes a part of it.

    A sweep sums `A[i,k] * y[k]` for `k < i`. It keeps those sums, so the residual walks only the rest.
    """

    name = "residual"
    example = True

    def apply(self, tree: Tree, cpu: Cpu) -> Tree:
        fused = tree
        while changed := next(_fusions(fused), None):
            fused = changed
        self.require(
            fused is not tree, "it takes a later product that a sweep sums under one guard, such as k < i"
        )
        return fused

    @classmethod
    def options(cls, tree: Tree, context: PlanningContext) -> Options:
        if tree.problem.kernel.recurs and tree.problem.kernel.is_program:
            yield (cls(),)


def _fusions(tree: Tree) -> Iterator[Tree]:
    updates = [walking.perfect(nest)[1] for nest in tree.nests]
    partials = [n for n, u in enumerate(updates) if u.sweeps and u.reducer == "sum" and not u.assigns]
    for early, late in product(partials, range(len(updates))):
        partial, later = updates[early], updates[late]
        readers = [
            n for n, u in enumerate(updates) if any(e.tensor == partial.target.tensor for e in u.reads)
        ]
        final = updates[readers[0]]
        is_simple = len(readers) == 1 and final.assigns and not final.target.storage.format
        suits = late > readers[0] and is_simple and later.type == partial.type and _may_be_split(later, tree)
        if suits and (names := _same_sum(tree.nests[early], tree.nests[late])):
            yield _fused(tree, partial, readers[0], late, names)


def _may_be_split(update: Update, tree: Tree) -> bool:
    """A kept sum is never absent, which must make no difference."""
    target = update.target
    if update.sweeps or update.reducer != "sum" or target.storage.format:
        return False
    computed = {element.tensor for element in walking.writes(*tree.nests)}
    terms = walking.updates_of(target.tensor, *tree.nests)
    return target.storage.role == "output" or any(always_present(term.value, (), computed) for term in terms)


def _same_sum(early: Nest, late: Nest) -> dict[str, Index] | None:
    """The later nest's loop for each of the earlier one's, if only a guard and numbers differ."""
    (own, partial), (theirs, later) = walking.perfect(early), walking.perfect(late)
    value, guards = without_guards(partial.value)
    if len(guards) != 1 or not isinstance(guards[0].children[1], IndexTest):
        return None
    wanted = Counter(_as_written(factor) for factor in factors(later.value) if not isinstance(factor, Number))
    for loops in permutations(theirs) if len(own) == len(theirs) <= _MOST_LOOPS else ():
        names = {old.loop.name: new.loop.index for old, new in zip(own, loops)}
        is_alike = all(old.loop.extent.sample == new.loop.extent.sample for old, new in zip(own, loops))
        is_alike &= partial.target.substituted(names, {}).free_loops == later.target.free_loops
        if is_alike and Counter(map(_as_written, factors(substituted(value, names, {})))) == wanted:
            return names if value.free_loops == names.keys() else None
    return None


def _as_written(value: Expression) -> Expression:
    """Whatever formats its tensors are read in."""
    return rewritten(
        value, lambda e: Access(e.tensor, e.subscripts) if isinstance(e, Element) and not e.bounds else e
    )


def _fused(tree: Tree, partial: Update, finish: int, late: int, names: Mapping[str, Index]) -> Tree:
    (sweep, final), (around, later) = (walking.perfect(tree.nests[place]) for place in (finish, late))
    name = walking.unused_name("kept", walking.tensor_names(tree))
    storage = replace(partial.target.storage, name=name, recurs=True)
    read = next(element for element in final.reads if element.tensor == partial.target.tensor)
    keeping = replace(
        final, target=Element.of(storage, read.subscripts), value=Sum((read, ZERO)), type=partial.type
    )
    kept = Element.of(storage, partial.target.substituted(names, {}).subscripts)
    numbers = [factor for factor in factors(later.value) if isinstance(factor, Number)]
    test = substituted(without_guards(partial.value)[1][0].children[1], names, {})
    assert isinstance(test, IndexTest)
    rest = multiply([later.value, when(replace(test, comparison=NEGATED[test.comparison]))])
    rows = [outer for outer in around if outer.loop.name in later.target.loops]
    nests = list(tree.nests)
    nests[late : late + 1] = [
        walking.nested(rows, replace(later, value=multiply([*numbers, kept]))),
        walking.nested(around, replace(later, value=rest)),
    ]
    loops = [outer for outer in sweep if outer.loop.name in read.loops]
    nests.insert(finish + 1, walking.nested(loops, keeping))
    return replace(tree, nests=tuple(nests))
