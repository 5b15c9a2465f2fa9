"""Inputs of a gradient's kernel that follow from shapes alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotune.differentiation.program import Extent, Program, Seen, indexed
from autotune.frozen import frozen, replace
from autotune.language.expression import Access, Reduction, multiply
from autotune.language.extents import Problem
from autotune.language.index import Division, Index
from autotune.language.statement import Assignment
from autotune.language.views import shapes_through
from autotune.memory import require_memory


def size(extent: Extent, problem: Problem) -> int:
    if isinstance(extent, Seen):
        return shapes_through(problem.kernel.views[extent.tensor], problem.shapes[extent.tensor])[-1][
            extent.dimension
        ]
    return problem.extents[extent] if isinstance(extent, str) else problem.shapes[extent[0]][extent[1]]


@frozen
class Ones:
    """A vector that gives its length to a loop which no other operand would settle."""

    extent: Extent

    def array(self, problem: Problem) -> Any:
        return np.ones(size(self.extent, problem), bool)


@frozen
class Readers:
    """Inverts compound subscripts and views: it has an entry at [a, i, p] if `x[i+p]` reads x[a].

    It is indexed by some `dimensions` of the stored tensor, and then by the `loops` that reach into them.
    """

    access: Access
    dimensions: tuple[int, ...]
    loops: tuple[tuple[str, Extent], ...]

    def array(self, problem: Problem) -> Any:
        tensor, lengths = self.access.tensor, [size(extent, problem) for _, extent in self.loops]
        count, stored = int(np.prod(lengths, dtype=object)), problem.shapes[tensor]
        require_memory(24 * count * (len(lengths) + len(self.dimensions)), f"The gradient of {self.access}")
        points = dict(zip(dict(self.loops), np.indices(lengths).reshape(len(lengths), count)))
        views = problem.kernel.views.get(tensor, ())
        indices, inside = self.access.subscripts, np.ones(count, bool)
        for view, shape in reversed(list(zip(views, shapes_through(views, stored)))):
            indices = view.translate(indices)
            for index, extent in zip(indices, shape):
                if points.keys() >= set(index.loops):
                    values = _values(index, points, count)
                    inside &= (values >= 0) & (values < extent)
        columns = [*(_values(indices[d], points, count) for d in self.dimensions), *points.values()]
        coordinates = np.stack(columns)[:, inside]
        coordinates = coordinates[:, np.lexsort(coordinates[::-1])]
        shape = (*(stored[d] for d in self.dimensions), *lengths)
        return sparse.coo_array((np.ones(coordinates.shape[1], bool), tuple(coordinates)), shape)


def _values(index: Index, points: Mapping[str, Any], count: int) -> Any:
    total = np.full(count, index.constant)
    for atom, factor in index.terms:
        if isinstance(atom, str):
            total += factor * points[atom]
        else:
            assert isinstance(atom, Division)
            total += factor * divmod(_values(atom.numerator, points, count), atom.divisor)[atom.remainder]
    return total


def with_extents_settled(
    statements: Sequence[Assignment], outputs: Collection[str], program: Program
) -> tuple[list[Assignment], dict[str, Ones]]:
    """Multiplies by ones wherever a loop is not tied to an input by a chain of bare subscripts."""
    settled, ones = list(statements), dict[str, Ones]()
    for number, dimension in _loose_scatters(statements, outputs):
        output = statements[number].output
        vector = Access(program.new_tensor("ones"), (output.subscripts[dimension],))
        ones[vector.tensor] = Ones(program.scattered_extents[output.tensor, dimension])
        # The first dimension that an index array reads gives its extent to the one that it writes.
        settled[number] = replace(settled[number], right=multiply([vector, settled[number].right]))
    while loose := _loose_loops(settled):
        number, loop = loose[0]
        statement, vector = settled[number], indexed(program.new_tensor("ones"), [loop])
        ones[vector.tensor] = Ones(program.extents[loop])
        factor = vector if loop in statement.output.loops else Reduction("all", (loop,), vector)
        settled[number] = replace(statement, right=multiply([statement.right, factor]))
    return settled, ones


def _loose_scatters(statements: Sequence[Assignment], outputs: Collection[str]) -> list[tuple[int, int]]:
    """The statements and dimensions that an index array writes, unless only that array reads them again."""
    reads = [access for statement in statements for access in statement.accesses]
    return [
        (number, dimension)
        for number, statement in enumerate(statements)
        for dimension, index in enumerate(statement.output.subscripts)
        if index.lookup
        if statement.output.tensor in outputs
        or any(
            _array_of(a, dimension) != index.lookup.array
            for a in reads
            if a.tensor == statement.output.tensor
        )
    ]


def _array_of(access: Access, dimension: int) -> str | None:
    return lookup.array if (lookup := access.subscripts[dimension].lookup) else None


def _loose_loops(statements: Sequence[Assignment]) -> list[tuple[int, str]]:
    """Each with the number of its statement."""
    links = [
        ((number, index.bare), (access.tensor, dimension))
        for number, statement in enumerate(statements)
        for access in (statement.output, *statement.uses)
        for dimension, index in enumerate(access.subscripts)
        if index.bare
    ]
    outputs = (statement.output for statement in statements)
    loose = {
        (output.tensor, d) for output in outputs for d, index in enumerate(output.subscripts) if index.bare
    }
    tied: Collection[object] = {place for _, place in links if place not in loose}
    while len(more := {end for link in links if any(e in tied for e in link) for end in link}) > len(tied):
        tied = more
    loops = ((n, v) for n, s in enumerate(statements) for v in s.variables if v not in s.lookups.values())
    return [loop for loop in loops if loop not in tied]
