"""A statement in its loop order: its variables as the tree's loops, and its accesses as elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Self

from autotune.frozen import replace
from autotune.language.absence import (
    listed_loops,
    needed_accesses,
)
from autotune.language.expression import (
    Access,
    Expression,
    Stored,
    multiply,
)
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.language.index import Division, Index, Lookup
from autotune.language.kernel import Kernel
from autotune.language.types import TYPES, ElementType
from autotune.language.views import Pad, shapes_through, stored_indices
from autotune.nests import walking
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.shapes import tensor_shape, variable_extent
from autotune.nests.sparsity import temporary_for
from autotune.nests.tree import Nest, Update
from autotune.nests.values import (
    Element,
    Storage,
    factors,
    when,
)
from autotune.ordering.admissible import converted_uses
from autotune.ordering.uses import index_pattern


class Program:
    """What the statements share while their nests are written."""

    def __init__(self, problem: Problem, as_written: bool) -> None:
        self.problem, self.kernel, self.as_written = problem, problem.kernel, as_written
        self.nests: list[Nest] = []
        self.computed: dict[str, Storage] = {}
        """Where later statements find each tensor that an earlier one names."""
        self.accesses = 0
        self._names = set(problem.shapes)

    def fresh(self, stem: str) -> str:
        self._names.add(name := walking.unused_name(stem, self._names))
        return name


class OrderedStatement:
    def __init__(self, program: Program, kernel: Kernel, order: Sequence[str]) -> None:
        self.program, self.kernel = program, kernel
        self.formats = {use.access: use.format for use in converted_uses(kernel, order)}
        self._places = {id(access): n for n, access in enumerate(kernel.accesses, program.accesses)}
        program.accesses += len(kernel.accesses)

        self.extents: dict[str, Extent] = {}
        self.indices: dict[str, Index] = {}
        by_name: dict[str, tuple[str, NestLoop]] = {}
        for variable in kernel.variables:
            name = program.kernel.qualified(kernel, variable)
            whole = NestLoop(name, variable_extent(program.problem, name))
            own = whole.split(size) if (size := kernel.blocks.get(variable)) else (whole,)
            self.extents[variable] = whole.extent
            self.indices[variable] = own[-1].unsplit_index if size else whole.index
            by_name |= {local: (variable, loop) for local, loop in zip(kernel.split(variable), own)}
        self._order = [by_name[local] for local in order]
        self._variable_of = {lookup: variable for variable, lookup in kernel.lookups.items()}
        self._blocks = {loop.name: loop.extent.sample for _, loop in self._order if loop.blocks}

    def in_another_order(self, order: Sequence[str]) -> Self:
        """Of a statement with no blocks."""
        other = copy(self)
        other.formats = {use.access: use.format for use in converted_uses(self.kernel, order)}
        other._order = sorted(self._order, key=lambda pair: order.index(pair[0]))
        return other

    def in_order(self, variables: frozenset[str]) -> list[str]:
        """A variable that blocks have split comes twice."""
        return [variable for variable, _ in self._order if variable in variables]

    def target(self, storage: Storage) -> Element:
        subscripts = tuple(self.indices[variable] for variable in self.kernel.output.loops)
        return replace(self.at(storage, subscripts), written=self.kernel.output)

    def at(self, storage: Storage, subscripts: tuple[Index, ...]) -> Element:
        return Element.of(storage, subscripts, self._blocks)

    def nest(self, variables: frozenset[str], update: Update) -> Nest:
        """It has the loops over these variables, and over the values of the index arrays that it reads."""
        gathers = dict(pair for element in update.reads for pair in self._gathers(element.written))
        meets = {loop for variable, loop in self._order if variable in variables}
        guards = [when(Stored(replace(array, gathers=loop not in meets))) for loop, array in gathers.items()]
        guards = [guard for guard in dict.fromkeys(guards) if guard not in factors(update.value)]
        update = replace(update, value=multiply([update.value, *guards])) if guards else update
        loops = [loop for variable, loop in self._order if loop in meets or loop in gathers]
        for loop, array in gathers.items():
            if loop not in loops:
                last = max((n for n, own in enumerate(loops, 1) if own.name in array.array_loops), default=0)
                loops.insert(last, loop)
        nest = walking.nested(loops, update)
        for name, size in _collapsed(update):
            if name in walking.loops(nest) and not walking.loops(nest)[name].whole:
                nest = walking.with_split(nest, name, size)
        return nest

    def listed(self, value: Expression) -> frozenset[str]:
        return listed_loops(value, lambda access: self.element(access).sparse)

    def temporary(self, stem: str, over: frozenset[str], type: ElementType, value: Expression) -> Element:
        """One that can hold the value, and is sparse where that is."""
        return temporary_for(
            self.program.fresh(stem),
            {self.indices[variable]: self.extents[variable] for variable in self.in_order(over)},
            type,
            [self.element(access) for access in needed_accesses(value)],
            [self.indices[variable] for variable in self.listed(value) & over],
        )

    def element(self, access: Access) -> Element:
        tensor, format = access.tensor, self.formats[access]
        if computed := self.program.computed.get(tensor):
            storage = replace(computed, format=_readable(format, computed.format))
        else:
            shape = tensor_shape(self.program.problem, tensor)
            storage = Storage(tensor, shape, self.program.kernel.type_of(tensor), "input", format)
        subscripts = stored_indices(self.program.kernel.views.get(tensor, ()), self._seen_subscripts(access))
        subscripts = tuple(index.substituted({}, self._blocks) for index in subscripts)
        return replace(
            self.at(storage, subscripts),
            bounds=tuple(self._padding_bounds(access)),
            places=frozenset([self._places[id(access)]] if id(access) in self._places else []),
            written=access,
        )

    def index_array(self, lookup: Lookup, loop: NestLoop | None = None) -> Element:
        """As a pattern, whose last subscript is the lookup's variable. Another `loop` can only walk it."""
        variable, problem = self._variable_of[lookup], self.program.problem
        access = index_pattern(lookup, variable)
        subscripts, format = [*map(self.in_loops, access.subscripts)], self.formats[access]
        extent = variable_extent(problem, min(problem.dimensions.groups[self._qualified(variable)]))
        if loop and loop.name != self._qualified(variable):
            subscripts[-1], extent, format = (
                loop.index,
                loop.extent,
                self.kernel.arriving_format(lookup.array),
            )
        shape = *tensor_shape(problem, lookup.array), extent
        storage = Storage(lookup.array, shape, TYPES["bool"], "input", format)
        return self.at(storage, tuple(subscripts))

    def _gathers(self, access: Access | None) -> Iterator[tuple[NestLoop, Element]]:
        """The loops that stand for the access's lookups, each with its index array."""
        for dimension, index in enumerate(access.subscripts if access else ()):
            if access and index.lookup:
                for loop in self._loops_for(index.lookup, access.tensor, dimension):
                    yield loop, self.index_array(index.lookup, loop.whole or loop)

    def _loops_for(self, lookup: Lookup, tensor: str, dimension: int) -> list[NestLoop]:
        """A loop spans each dimension that it indexes. So one of another extent gets a loop of its own."""
        variable, problem = self._variable_of[lookup], self.program.problem
        dimensions, name = problem.dimensions, self._qualified(variable)
        if dimensions.indexed_by.get((tensor, dimension)) in dimensions.groups[name]:
            return [loop for own, loop in self._order if own == variable]
        views = problem.kernel.views.get(tensor)
        seen = Extent(shapes_through(views, problem.shapes[tensor])[-1][dimension]) if views else None
        return [NestLoop(f"{name}.{tensor}{dimension}", seen or tensor_shape(problem, tensor)[dimension])]

    def _qualified(self, variable: str) -> str:
        return self.program.kernel.qualified(self.kernel, variable)

    def _seen_subscripts(self, access: Access) -> tuple[Index, ...]:
        """In the tree's loops, before any views."""

        def looked_up(lookup: Lookup, dimension: int) -> Index:
            loop = self._loops_for(lookup, access.tensor, dimension)[0]
            return self.indices[self._variable_of[lookup]] if loop.whole else loop.index

        return tuple(
            looked_up(index.lookup, dimension) if index.lookup else self.in_loops(index)
            for dimension, index in enumerate(access.subscripts)
        )

    def _padding_bounds(self, access: Access) -> Iterator[tuple[Index, Extent]]:
        views = self.program.kernel.views.get(access.tensor, ())
        shapes = shapes_through(views, self.program.problem.shapes[access.tensor])
        indices = self._seen_subscripts(access)
        for depth in reversed(range(len(views))):
            indices = views[depth].translate(indices)
            if isinstance(view := views[depth], Pad):
                for index, extent, margin in zip(indices, shapes[depth], view.margins):
                    if any(margin):
                        yield index.substituted({}, self._blocks), Extent(extent)

    def in_loops(self, index: Index) -> Index:
        return index.substituted(self.indices, self._blocks)


def _readable(wanted: Format | None, built: Format | None) -> Format | None:
    return wanted if wanted and built and wanted.buildable else built


def _collapsed(update: Update) -> Iterator[tuple[str, int]]:
    """A loop that a reshape spreads over two sparse levels is split, so that each part follows one."""
    for element in walking.reads(update) if update.target.storage.format is None else ():
        for index in element.subscripts if element.storage.format else ():
            for atom, _ in index.terms:
                if isinstance(atom, Division) and atom.numerator.bare:
                    yield atom.numerator.bare, atom.divisor
