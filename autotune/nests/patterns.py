"""The entries of a sparse recurrence, which are those of an input.

The output is only an array of values beside that input's structure. Each read of it comes with a guard by the
input, which lists the loops. If the two store their levels in the same order, the guard also finds the value.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from autotune.frozen import replace
from autotune.language import formats
from autotune.language.absence import Present
from autotune.language.expression import MIRRORED, Expression, Stored, multiply, rewritten
from autotune.language.formats import Format, includes
from autotune.language.index import Index
from autotune.nests import walking
from autotune.nests.flattening import flattened
from autotune.nests.statement import OrderedStatement
from autotune.nests.tree import Update
from autotune.nests.triangles import confining_guard, part_tested
from autotune.nests.updates import Updates
from autotune.nests.values import Element, Storage, factors, needed_elements, substituted, when


class OwnPattern:
    """`loops` are the output's, in the order in which its elements are finished."""

    def __init__(self, statement: OrderedStatement, loops: Sequence[str]) -> None:
        pattern = statement.kernel.pattern
        assert pattern
        self._statement, self._input = statement, statement.element(pattern.input)
        self._output = tuple(statement.indices[loop] for loop in statement.kernel.output.loops)
        self._dimensions = [pattern.input.loops.index(loop) for loop in loops]
        """Of the input, as the levels that the values lie in hold them."""
        tests = list(map(self.test, pattern.tests))
        levels = [self._input.subscripts[dimension] for dimension in self._dimensions]
        parts = ((test, part_tested(test, *levels)) for test in tests if len(levels) == 2)
        guard, self._part = next((pair for pair in parts if pair[1]), (None, ""))
        self.part_guards = [guard] if guard else []
        """The one that the input is stored without the other entries of."""
        self._tests = [test for test in tests if test is not guard]

    def test(self, condition: Expression) -> Expression:
        """A test of indices, as a guard in the tree's terms."""
        values = Updates(self._statement, self._statement.kernel.arithmetic)
        return when(values.value_of(flattened(condition, ())))

    def storage_for(self, output: Storage) -> Storage:
        """Under a test that no part of the input stands for, the values are a temporary."""
        order = [self._output.index(self._input.subscripts[dimension]) for dimension in self._dimensions]
        values = replace(output, format=_plain(order), recurs=True)
        if self._tests:
            return replace(values, name=self._statement.program.fresh(output.name), role="temporary")
        return values

    def finished(self, values: Storage, output: Storage) -> Storage:
        """Where later statements find the output. The entries that pass any tests are copied there."""
        statement, kernel = self._statement, self._statement.kernel
        values, format = replace(values, recurs=False), statement.formats[kernel.output]
        if not self._tests:
            return values
        assert format
        output = replace(output, format=format)
        order = [kernel.output.loops.index(loop) for loop in statement.in_order(kernel.output.free_loops)]
        source = statement.at(replace(values, format=_plain(order)), self._output)
        update = Update(statement.target(output), "sum", multiply([source, *self._tests]), kernel.arithmetic)
        statement.program.nests.append(statement.nest(kernel.output.free_loops, update))
        return output

    def guard(self, loops: Sequence[str]) -> Expression:
        """Holds at the output's entries, in a nest with these loops."""
        return when(Stored(self._entry(self._input.subscripts, loops)))

    def following(self, update: Update, loops: Sequence[str]) -> Update:
        """With a guard for each read of the output. The input is read from the pattern where it can be."""

        def guarded(element: Element) -> Expression:
            if element.tensor == self._input.tensor and self._is_among_entries(element):
                return replace(self._entry(element.subscripts, loops), written=element.written)
            if not (element.storage.recurs and element.storage.format and element.written):
                return element
            at = {own.loops[0]: index for own, index in zip(self._output, element.subscripts)}
            entry = self._entry(tuple(at[index.loops[0]] for index in self._input.subscripts), loops)
            tests = (substituted(test, at, {}) for test in self._tests)
            return multiply([element, when(Stored(replace(entry, bounds=element.bounds))), *tests])

        update = walking.perfect(walking.map_reads(update, guarded))[1]
        return replace(update, value=multiply(f for f in factors(update.value) if f not in self.part_guards))

    def from_row(self, update: Update, output: Element, row: Storage, inner: Collection[Index]) -> Update:
        """Reads the output's own row from a dense copy, along each `inner` loop that something else lists."""
        for read in (e for e in update.reads if e.storage == output.storage and not e.bounds):
            if read.levels[:-1] != output.levels[:-1] or read.levels[-1] not in inner:
                continue
            entry = self._entry_in_place(read)
            needed = [other for other in needed_elements(update.value) if other != entry]
            if any(read.levels[-1].bare in other.listed_loops for other in needed):
                copy = Element.of(row, read.levels[-1:])
                # The guard may serve the whole update, so the copy's flags stand in for it.
                changes = {read: copy, Stored(entry): Present.of(copy)}
                update = replace(update, value=rewritten(update.value, lambda n: changes.get(n, n)))  # noqa: B023
        return update

    def with_parts(self, update: Update, swept: Collection[str]) -> Update:
        """Uses the diagonal's marks to find it, and to bound each walk that a guard keeps to one side."""
        shared = [self._statement.indices[loop] for loop in swept]
        for entry in dict.fromkeys(
            e for e in update.reads if e.storage.format and e.storage.format.marks_diagonal
        ):
            guard, part = None, "==" * (entry.levels[0] == entry.levels[1])
            if entry.levels[1] not in shared and entry in needed_elements(update.value):
                guard, part = confining_guard(update.value, entry) or (guard, part)
            if part:
                update = _with_part(update, entry, part, guard)
        return update

    def _is_among_entries(self, element: Element) -> bool:
        is_diagonal = len(element.subscripts) == 2 and len(set(element.subscripts)) == 1
        return element.subscripts == self._input.subscripts or (is_diagonal and includes(self._part, "=="))

    def _entry_in_place(self, read: Element) -> Element:
        subscripts = tuple(read.levels[self._dimensions.index(d)] for d in range(len(read.levels)))
        return self._stored(subscripts, self._dimensions)

    def _entry(self, subscripts: tuple[Index, ...], loops: Sequence[str]) -> Element:
        """The input, with its levels in the order in which these loops come to know them."""
        places = {self._statement.indices[loop].loops[0]: place for place, loop in enumerate(loops)}
        known_at = [max(map(places.__getitem__, index.loops), default=-1) for index in subscripts]
        return self._stored(subscripts, sorted(self._dimensions, key=known_at.__getitem__))

    def _stored(self, subscripts: tuple[Index, ...], dimensions: Sequence[int]) -> Element:
        part = self._part if dimensions == self._dimensions else MIRRORED.get(self._part, "")
        format = replace(_plain(dimensions), part=part, marks_diagonal=len(dimensions) == 2)
        return self._statement.at(replace(self._input.storage, format=format), subscripts)


def _plain(dimensions: Sequence[int]) -> Format:
    kinds = ["dense", *["compressed"] * (len(dimensions) - 1)] if dimensions[1:] else ["compressed"]
    return formats.of_kinds(*kinds).permuted(dimensions)


def _with_part(update: Update, entry: Element, part: str, guard: Expression | None) -> Update:
    """The output's element at the same place takes the same mark, by which it finds its guard."""

    def marked(element: Element) -> Element:
        is_beside = element.storage.recurs and element.storage.format and element.levels == entry.levels
        return replace(element, part=part) if element == entry or is_beside else element

    update = replace(update, value=multiply(f for f in factors(update.value) if f != guard))
    return walking.perfect(walking.map_elements(update, marked))[1]
