"""Splits the sweep along a sparse row at the diagonal, so that no entry tests which side of it it is on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, groupby

from autotune.frozen import replace
from autotune.language.equations import Equation
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    LoopIndex,
    Reduction,
    accesses,
    conjuncts,
    grouped,
    joined,
    rewritten,
)
from autotune.language.inequalities import Case, cases_of, together
from autotune.language.operators import REDUCERS
from autotune.nests.values import ZERO, pruned
from autotune.ordering.sweeps import Placement

_SIDES = ("<", "==", ">")
_ABSENT = Access("absent value", ())


def split_at_diagonal(placements: Sequence[Placement]) -> list[Placement]:
    """Of a recurrence on a matrix. Each side becomes a sweep of its own, if their equations differ."""
    numbers = count(1 + max((sweep.number for own in placements for sweep in own.sweeps), default=0))
    split: list[Placement] = []
    for sweeps, run in groupby(placements, lambda own: own.sweeps):
        members = list(run)
        sides = _sides(members, placements) if len(sweeps) == 2 else {}
        for side in list(sides)[:: -1 if sides and sweeps[1].direction == "backward" else 1]:
            own_sweeps = sweeps[0], sweeps[1]._replace(number=next(numbers))
            split += (own._replace(sweeps=own_sweeps, is_split=True) for own in sides[side])
        split += () if sides else members
    return split


def _sides(members: Sequence[Placement], placements: Sequence[Placement]) -> dict[str, list[Placement]]:
    """Empty where splitting would gain nothing."""
    local = [own.equation.target for own in members if _is_local(own, members, placements)]
    sides = {side: kept for side in _SIDES if (kept := list(_on_side(members, side, local))[::-1])}
    carried = {own.equation.target for own in members}.difference(local)
    written = {own.equation.target for kept in sides.values() for own in kept}
    values = {tuple(own.equation.value for own in kept) for kept in sides.values()}
    if len(values) < 2 or not carried <= written:
        return {}
    return {
        side: [own._replace(equation=_renamed(own.equation, local, side)) for own in kept]
        for side, kept in sides.items()
    }


def _is_local(producer: Placement, members: Sequence[Placement], placements: Sequence[Placement]) -> bool:
    """Whether it gives a partial result that is used up in the same iteration."""
    readers = (own for own in placements if producer.equation.target in accesses(own.equation.value))
    return bool(producer.equation.reduction) and all(
        own in members and own.loops[:2] == producer.loops[:2] for own in readers
    )


def _on_side(members: Sequence[Placement], side: str, local: Sequence[Access]) -> Iterator[Placement]:
    """Those that have work there, from the last to the first."""
    read: set[Access] = set()
    for own in reversed(members):
        row, column = map(LoopIndex, own.loops[:2])
        equation, test = own.equation, Call(side, (column, row))
        cases = together(map(cases_of, (test, *equation.conditions)))
        # Under a min or a max, a guard also decides whether there are zeros to see.
        folds = not equation.reduction or REDUCERS[equation.reduction.reducer].skips_absent
        value = pruned(_decided(equation.value, cases), {_ABSENT: None}) if folds else equation.value
        has_work = cases and (value or not equation.reduction)
        if equation.target in read if equation.target in local else has_work:
            conditions = (test, *_open(equation.conditions, cases_of(test)))
            read.update(accesses(value or ZERO))
            yield own._replace(equation=replace(equation, value=value or ZERO, conditions=conditions))


def _decided(node: Expression, cases: list[Case]) -> Expression:
    """Without the guards that always hold in these cases, and absent under those that never do."""
    if isinstance(node, Reduction):
        return node
    if not isinstance(node, Guard):
        return node.with_children([_decided(child, cases) for child in node.children])
    if not together([cases, cases_of(node.condition)]):
        return _ABSENT
    value, left = _decided(node.value, cases), _open(conjuncts(node.condition), cases)
    return Guard(value, joined("and", left)) if left else grouped(value)


def _open(conditions: Sequence[Expression], cases: list[Case]) -> list[Expression]:
    """Those that may fail."""
    return [condition for condition in conditions if together([cases, cases_of(condition, holds=False)])]


def _renamed(equation: Equation, local: Sequence[Access], side: str) -> Equation:
    """Each side has partial results of its own."""

    def renamed(node: Expression) -> Expression:
        return (
            Access(f"{node.tensor} {side}", node.subscripts)
            if isinstance(node, Access) and node in local
            else node
        )

    target = renamed(equation.target)
    assert isinstance(target, Access)
    return replace(equation, target=target, value=rewritten(equation.value, renamed))
