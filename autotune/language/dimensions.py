"""Which loops and dimensions must have the same extent, as a kernel's subscripts show."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from autotune.frozen import frozen
from autotune.language.expression import Access, access_of
from autotune.language.index import Index
from autotune.language.kernel import Kernel

Place = tuple[str, int]
"""A tensor, and the number of one of its dimensions."""


@frozen
class Subscript:
    """One subscript of one access."""

    access: Access
    dimension: int
    index: Index
    """In terms of the kernel's variables, which a program qualifies."""

    @property
    def written(self) -> Index:
        return self.access.subscripts[self.dimension]

    @property
    def place(self) -> Place:
        return self.access.tensor, self.dimension


class Link(NamedTuple):
    """An index array's variable, and a dimension that it indexes or another variable of the same array.

    The two have one extent, unless the operands give them different ones.
    """

    variable: str
    other: str | Place


class Dimensions:
    """What holds whatever the data, if all links but those that are `cut` hold."""

    def __init__(self, kernel: Kernel, cut: frozenset[Link]) -> None:
        self.by_statement = [
            [s for s in _subscripts_of(kernel, statement) if _link_of(s) not in cut]
            for statement in kernel.statements
        ]
        self.subscripts = [subscript for subscripts in self.by_statement for subscript in subscripts]
        self.indexed_by: dict[Place, str] = {}
        """For a tensor's dimension, the first variable that is its bare subscript."""
        self.groups = {variable: frozenset([variable]) for variable in kernel.variables}
        """Variables that index the same dimension of a tensor have one extent."""
        for subscript in self.subscripts:
            if variable := subscript.index.bare:
                self._join(variable, self.indexed_by.setdefault(subscript.place, variable))
        for variable, other in links_of(kernel):
            if isinstance(other, str) and Link(variable, other) not in cut:
                self._join(variable, other)
        given = {v for (tensor, _), v in self.indexed_by.items() if tensor in kernel.inputs} | {*kernel.sizes}
        self.sized_by_values = {
            variable: lookup.array
            for variable, lookup in kernel.lookups.items()
            if given.isdisjoint(self.groups[variable])
        }
        """The variables that only the largest value of an index array can give an extent, and that array."""

    def _join(self, variable: str, other: str) -> None:
        joined = self.groups[variable] | self.groups[other]
        self.groups.update(dict.fromkeys(joined, joined))

    def shared(self, extents: Mapping[str, int]) -> dict[str, int]:
        """These extents, and those of the other variables in their groups."""
        return {other: n for variable, n in extents.items() for other in self.groups[variable]} | {**extents}


@lru_cache(maxsize=1024)
def dimensions_of(kernel: Kernel, cut: frozenset[Link] = frozenset()) -> Dimensions:
    return Dimensions(kernel, cut)


def unlinked_dimensions(kernel: Kernel) -> Dimensions:
    return dimensions_of(kernel, frozenset(links_of(kernel)))


def dimensions_given(kernel: Kernel, *facts: Callable[[str | Place], Hashable]) -> Dimensions:
    """Each link holds in turn, unless it would join two that differ in some fact. None is not known."""
    strict, cut = unlinked_dimensions(kernel), set()
    classes: dict[str | Place, frozenset[str | Place]] = dict(strict.groups.items())
    for link in links_of(kernel):
        other = link.other if isinstance(link.other, str) else strict.indexed_by.get(link.other, link.other)
        joined = classes[link.variable] | classes.get(other, {other})
        if any(len(set(map(fact, joined)) - {None}) > 1 for fact in facts):
            cut.add(link)
        else:
            classes |= dict.fromkeys(joined, joined)
    return dimensions_of(kernel, frozenset(cut))


@lru_cache(maxsize=1024)
def dimensions_by_source(kernel: Kernel) -> Dimensions:
    """Each group has one source of its extent, whatever the data: no link joins two that have their own."""
    strict = unlinked_dimensions(kernel)
    given = {v for (tensor, _), v in strict.indexed_by.items() if tensor in kernel.inputs}
    given |= kernel.sizes.keys() - (kernel.lookups.keys() - kernel.parallel)

    def source(part: str | Place) -> Hashable:
        if isinstance(part, str):
            return strict.groups[part] if given & strict.groups[part] else None
        return part if part[0] in kernel.inputs else None

    return dimensions_given(kernel, source)


@lru_cache(maxsize=1024)
def links_of(kernel: Kernel) -> tuple[Link, ...]:
    """Those to dimensions come first, from left to right."""
    subscripts = (s for statement in kernel.statements for s in _subscripts_of(kernel, statement))
    links = list(filter(None, map(_link_of, subscripts)))
    arrays = [(variable, lookup.array) for variable, lookup in kernel.lookups.items()]
    for number, (variable, array) in enumerate(arrays):
        links += [Link(variable, earlier) for earlier, its_array in arrays[:number] if its_array == array]
    return tuple(dict.fromkeys(links))


def _link_of(subscript: Subscript) -> Link | None:
    return Link(str(subscript.index), subscript.place) if subscript.written.lookup else None


def _subscripts_of(kernel: Kernel, statement: Kernel) -> Iterator[Subscript]:
    names = {name: Index.of(kernel.qualified(statement, name)) for name in statement.variables}
    for access in (*statement.accesses, *map(access_of, statement.lookups.values()), statement.output):
        for dimension, index in enumerate(statement.in_variables(access)):
            # Past its edge, a statement's own output is absent.
            if index.bare or access.tensor != statement.output.tensor:
                yield Subscript(access, dimension, index.substituted(names, {}))


def equal_extents(kernel: Kernel, dimensions: Dimensions | None = None) -> dict[str | Place, frozenset[str]]:
    """The variables that must have the same extent as each variable, and as each dimension."""
    dimensions = dimensions or dimensions_of(kernel)
    found: dict[str | Place, frozenset[str]] = dict(dimensions.groups.items())
    return found | {
        place: found[v] for place, v in dimensions.indexed_by.items() if place[0] not in kernel.views
    }


def resizable(kernel: Kernel, dimensions: Dimensions | None = None) -> frozenset[str]:
    """The variables whose extents can be read at run time: those tied to no compound subscript or view."""
    dimensions = dimensions or dimensions_of(kernel)
    fixed = [s.index for s in dimensions.subscripts if not s.index.bare or s.access.tensor in kernel.views]
    return frozenset(kernel.variables).difference(*(dimensions.groups[v] for i in fixed for v in i.loops))
