"""Fuses perfect nests: a temporary's producers with its consumers, and the terms of one sum.

Nests share their outer loop where each iteration depends only on the same iteration of the others. A
temporary whose producers and consumers all share a loop is declared inside it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from autotune.frozen import cached_property, replace
from autotune.language.expression import add
from autotune.nests import walking
from autotune.nests.loop import NestLoop
from autotune.nests.tree import For, Nest, Sequence, Update
from autotune.nests.values import Element


def fused(nests: tuple[Nest, ...], kept: Mapping[str, str]) -> tuple[Nest, ...]:
    temporaries = (target for target in walking.writes(*nests) if target.storage.role == "temporary")
    free = {t.tensor for t in temporaries if kept.get(t.tensor) != "whole" and not t.storage.recurs}
    return tuple(_in_runs(nests, 0, free, frozenset(), kept))


def _in_runs(
    nests: Collection[Nest], depth: int, free: set[str], bound: frozenset[str], kept: Mapping[str, str]
) -> Iterator[Nest]:
    """The nests of a recurrence share what their marks say, and no other nest is fused across them."""
    runs = [
        (key, list(run)) for key, run in groupby(nests, lambda n: walking.perfect(n)[1].sweeps[depth:][:1])
    ]
    for key, run in runs:
        elsewhere = (e.tensor for _, other in runs if other is not run for e in walking.elements(*other))
        own = free.difference(elsewhere)
        if not key:
            yield from _Siblings(run, own, set(), bound, kept).parts()
        elif depth == 0:
            whole = _with_temporaries(list(_in_runs(run, 1, own, bound, kept)), own)
            yield walking.map_updates(whole, lambda update: replace(update, sweeps=()))
        else:
            sweep, bodies = walking.perfect(run[0])[0][0], [nest.children[0] for nest in run]
            parts = _in_runs(bodies, depth + 1, own, bound | {sweep.loop.name}, kept)
            yield replace(sweep, body=_with_temporaries(list(parts), own))


def _with_temporaries(parts: list[Nest], names: set[str]) -> Nest:
    """One nest, which declares those of these temporaries that the parts write and do not declare."""
    here = names.difference(storage.name for storage in walking.declared(*parts))
    temporaries = dict.fromkeys(t.storage for t in walking.writes(*parts) if t.tensor in here)
    return Sequence(tuple(parts), tuple(temporaries)) if parts[1:] else parts[0]


def _target(nest: Nest) -> Element:
    return walking.perfect(nest)[1].target


def _reads(nest: Nest, tensor: str) -> bool:
    return any(element.tensor == tensor for element in walking.reads(nest))


@dataclass
class _Group:
    """Perfect nests that share a loop, by their places in the list that they come from."""

    loop: NestLoop
    members: dict[int, For]
    inside: set[str]
    """The temporaries that are made and used up within one iteration."""
    sparse: bool
    """Whether it builds a sparse tensor, and so must do nothing else and keep to the loop's order."""


@dataclass
class _Siblings:
    """Perfect nests that stand side by side, inside the `bound` loops."""

    nests: list[Nest]
    free: Collection[str]
    """The temporaries that may be declared further in."""
    local: Collection[str]
    """Those that are declared this far in already, and so are dense."""
    bound: frozenset[str]
    kept: Mapping[str, str]

    @cached_property
    def _tensors(self) -> list[set[str]]:
        """For each nest, the computed tensors that it uses. Only these are a reason to share a loop."""
        return [
            {e.tensor for e in walking.elements(nest) if e.storage.role != "input"} for nest in self.nests
        ]

    def parts(self) -> list[Nest]:
        waiting = dict(enumerate(self.nests))
        done: list[Nest] = []
        while waiting:
            place, last = waiting.popitem()
            if isinstance(last, For):
                done.insert(0, self._merged(self._gathered(place, last, waiting)))
            elif done and _adds_to_the_same(last, done[0]):
                assert isinstance(last, Update) and isinstance(done[0], Update)
                done[0] = replace(last, value=add([last.value, done[0].value]))
            else:
                done.insert(0, last)
        return done

    def _gathered(self, place: int, last: For, waiting: dict[int, Nest]) -> _Group:
        """Takes from `waiting` the nests that can share the loop of `last`. The others will run before."""
        target = _target(last)
        sparse = target.storage.format is not None and target.tensor not in self.local
        group = _Group(last.loop, {place: last}, set(), sparse)
        for earlier in reversed(list(waiting)):
            if earlier not in waiting:
                continue
            tensor = _target(waiting[earlier]).tensor
            used = set[str]().union(*(self._tensors[place] for place in group.members))
            if used.isdisjoint(self._tensors[earlier]):
                continue
            consumed = any(_reads(member, tensor) for member in group.members.values())
            places = [n for n in waiting if _target(waiting[n]).tensor == tensor] if consumed else [earlier]
            joining = {n: nest for n in places if (nest := _renamed(waiting[n], group.loop))}
            if len(joining) < len(places) or not self._same_walk(group, joining):
                continue
            if not self._written_one_way(tensor, group.members | joining):
                continue
            if self._may_feed(group, joining) if consumed else self._may_accompany(group, joining, waiting):
                group.members |= joining
                group.inside |= {tensor} if consumed else set()
                for n in places:
                    del waiting[n]
        return group

    def _written_one_way(self, tensor: str, members: Mapping[int, Nest]) -> bool:
        """All updates of a tensor in one outermost loop share its sink, so need the same subscripts."""
        nests = {**dict(enumerate(self.nests if self.bound else ())), **members}.values()
        return len({target.subscripts for target in map(_target, nests) if target.tensor == tensor}) == 1

    def _same_walk(self, group: _Group, joining: Mapping[int, For]) -> bool:
        """Slices visit their rows out of order and pad them, so only equal slices share their loop."""
        name, nests = group.loop.name, [*group.members.values(), *joining.values()]
        orders = {e.row_order for e in walking.reads(*nests) if e.lockstep and name in e.free_loops}
        return not orders or (
            len(orders) == 1 and name not in walking.listed_loops(*nests) and not group.sparse
        )

    def _may_feed(self, group: _Group, producers: Mapping[int, For]) -> bool:
        target = _target(next(iter(producers.values())))
        readers = {place for place, nest in enumerate(self.nests) if _reads(nest, target.tensor)}
        a_row_is_left = not {*self.bound, group.loop.name}.issuperset(target.loops)
        return (
            target.tensor in self.free
            and (a_row_is_left or self.kept.get(target.tensor) != "row")
            and readers <= group.members.keys()
            and _in_step(target.tensor, group.loop, [*producers.values(), *group.members.values()])
        )

    def _may_accompany(self, group: _Group, joining: Mapping[int, For], waiting: Mapping[int, Nest]) -> bool:
        """Whether a nest whose result the group does not read may join it, and has reason to."""
        (nest,) = joining.values()
        target, nests = _target(nest), [nest, *group.members.values()]
        if any(_reads(other, target.tensor) for other in waiting.values()):
            return False
        if any(_target(member).tensor == target.tensor for member in group.members.values()):
            # A sparse tensor needs its terms merged. For a dense one, a loop for each is quicker.
            quick = group.loop.name not in walking.listed_loops(*nests)
            return (quick or group.sparse) and _in_step(target.tensor, group.loop, nests)
        if group.sparse or (target.storage.format and target.tensor not in self.local):
            return False
        return any(
            element.tensor in self.free
            and any(_reads(member, element.tensor) for member in group.members.values())
            and _in_step(element.tensor, group.loop, nests)
            for element in walking.reads(nest)
        )

    def _merged(self, group: _Group) -> For:
        members = [group.members[place] for place in sorted(group.members)]
        if len(members) == 1:
            return members[0]
        bodies = [member.body for member in members]
        local, bound = {*self.local, *group.inside}, self.bound | {group.loop.name}
        parts = _Siblings(bodies, group.inside, local, bound, self.kept).parts()
        body = _with_temporaries(parts, group.inside)
        tile, jam = max(m.tile for m in members), max(m.jam for m in members)
        return replace(members[-1], body=body, tile=tile, jam=jam)


def _renamed(nest: Nest, loop: NestLoop) -> For | None:
    """The nest with `loop` for its outer loop, if that can stand in for its own."""
    if not isinstance(nest, For):
        return None
    if nest.loop == loop:
        return nest
    if nest.loop.whole or loop.whole or loop.name in walking.loops(nest):
        return None
    return replace(nest, loop=loop, body=walking.with_indices(nest.body, {nest.loop.name: loop.index}))


def _in_step(tensor: str, loop: NestLoop, nests: list[For]) -> bool:
    """Whether, in one iteration of the loop, all the nests keep to the same part of the tensor."""
    accesses = (element.subscripts for element in walking.elements(*nests) if element.tensor == tensor)
    return _in_one_group(tensor, nests) or any(
        len(set(column)) == 1
        and (column[0].bare == loop.name or (loop.whole and loop.name in column[0].loops))
        for column in zip(*accesses)
    )


def _in_one_group(tensor: str, nests: list[For]) -> bool:
    """Whether they group the same index array, and index the tensor as they do that array."""
    ways = set()
    for nest in nests:
        for element in (element for element in walking.elements(nest) if element.tensor == tensor):
            array, own = nest.grouping, element.subscripts
            if not array or element.storage.format or not all(index.bare for index in own):
                return False
            if not set(array.subscripts[:-1]) <= set(own):
                return False
            ways.add((array.storage, tuple(map(own.index, array.subscripts[:-1]))))
    return len(ways) == 1


def _adds_to_the_same(first: Nest, second: Nest) -> bool:
    if not (isinstance(first, Update) and isinstance(second, Update)):
        return False
    return first.reducer == "sum" and replace(first, value=second.value) == second
