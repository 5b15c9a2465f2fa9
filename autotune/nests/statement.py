"""A statement in its loop order: its variables as the tree's loops, and its accesses as elements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotune.language.absence import (
    listed_loops,
    needed_accesses,
)
from autotune.language.expression import (
    Access,
    Expression,
)
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.language.index import Division, Index
from autotune.language.kernel import Kernel
from autotune.language.types import ElementType
from autotune.language.views import Pad, shapes_through
from autotune.nests import walking
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.shapes import tensor_shape, variable_extent
from autotune.nests.sparsity import temporary_for
from autotune.nests.tree import Nest, Update
from autotune.nests.values import (
    Element,
    Storage,
)
from autotune.ordering.admissible import converted_uses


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
        self._blocks = {loop.name: loop.extent.sample for _, loop in self._order if loop.blocks}

    def in_order(self, variables: frozenset[str]) -> list[str]:
        """A variable that blocks have split comes twice."""
        return [variable for variable, _ in self._order if variable in variables]

    def target(self, storage: Storage) -> Element:
        subscripts = tuple(self.indices[variable] for variable in self.kernel.output.loops)
        return replace(Element.of(storage, subscripts, self._blocks), written=self.kernel.output)

    def nest(self, variables: frozenset[str], update: Update) -> Nest:
        nest = walking.nested([loop for variable, loop in self._order if variable in variables], update)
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
        subscripts = tuple(map(self.in_loops, self.kernel.stored_indices(access)))
        return replace(
            Element.of(storage, subscripts, self._blocks),
            bounds=tuple(self._padding_bounds(access)),
            places=frozenset([self._places[id(access)]] if id(access) in self._places else []),
            written=access,
        )

    def _padding_bounds(self, access: Access) -> Iterator[tuple[Index, Extent]]:
        views = self.program.kernel.views.get(access.tensor, ())
        shapes = shapes_through(views, self.program.problem.shapes[access.tensor])
        indices = access.subscripts
        for depth in reversed(range(len(views))):
            indices = views[depth].translate(indices)
            if isinstance(views[depth], Pad):
                yield from zip(map(self.in_loops, indices), map(Extent, shapes[depth]))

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
