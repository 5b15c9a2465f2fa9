"""A recurrence to perfect nests, one for each equation, with the marks by which fusion joins them.

A partial result whose producer and readers stand side by side is an ordinary temporary. Any other is
*carried* from one iteration of a sweep to the next, and like the output it is read and written in place.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Literal

from autotune.errors import KernelError
from autotune.frozen import replace
from autotune.language.background import worked_through
from autotune.language.dimensions import unlinked_dimensions
from autotune.language.equations import Equation
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    LoopIndex,
    Reduction,
    Sum,
    accesses,
    multiply,
    rewritten,
)
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.nests import walking
from autotune.nests.flattening import flattened
from autotune.nests.identities import with_stored_identity
from autotune.nests.loop import NestLoop
from autotune.nests.patterns import OwnPattern
from autotune.nests.shapes import tensor_shape
from autotune.nests.splitting import split_at_diagonal
from autotune.nests.statement import OrderedStatement, Program
from autotune.nests.tree import For, Nest, Update
from autotune.nests.updates import Updates, reduced_as
from autotune.nests.values import ZERO, Element, Storage, factors, is_diagonal_guard, needed_elements, when
from autotune.ordering.sweeps import Conflict, Placement, placements_for


def add_recurrence(program: Program, kernel: Kernel, order: Sequence[str]) -> None:
    if with_stored_identity(kernel, program.problem):
        output = kernel.output.tensor
        raise KernelError(f"{output} reads itself, so as a min or a max it must be stored in its own dtype.")
    placements = placements_for(kernel, tuple(order))
    assert not isinstance(placements, Conflict)
    is_sparse_matrix = kernel.pattern and len(kernel.output.loops) == 2
    _Recurrence(
        _Statement(program, kernel, order), split_at_diagonal(placements) if is_sparse_matrix else placements
    ).add()


class _Statement(OrderedStatement):
    """It also reads the tensors that its own equations write."""

    def __init__(self, program: Program, kernel: Kernel, order: Sequence[str]) -> None:
        super().__init__(program, kernel, order)
        self.own: dict[str, tuple[Storage, list[int]]] = {}
        """By the equations' names for them: each one's storage, and the dimensions that this keeps."""

    def element(self, access: Access) -> Element:
        if access.tensor not in self.own:
            return super().element(access)
        storage, dimensions = self.own[access.tensor]
        subscripts = tuple(self.in_loops(access.subscripts[dimension]) for dimension in dimensions)
        written = access if access.tensor == self.kernel.output.tensor else None
        bounds = (bound for bound in zip(subscripts, storage.shape) if not bound[0].bare)
        return replace(self.at(storage, subscripts), bounds=tuple(bounds), written=written)


class _Values(Updates):
    """The reductions that are left do not read the output, so their nests come before the recurrence."""

    def _value(self, node: Expression, term: Expression) -> Expression:
        value, kernel = super()._value(node, term), self._statement.kernel
        is_partial = isinstance(node, Access) and node.tensor not in kernel.tensors
        # A partial result is never absent, so that no order needs flags for it.
        return Sum((value, ZERO), is_group=True) if is_partial else value

    def _masks(self, reduction: Reduction, term: Expression) -> tuple[Expression, ...]:
        output = self._statement.kernel.output.tensor
        return tuple(m for m in super()._masks(reduction, term) if next(accesses(m)).tensor != output)

    def _merged_diagonals(self, node: Expression, merged: bool = False) -> Iterator[Expression]:
        return iter(())


class _Recurrence:
    def __init__(self, statement: _Statement, placements: Sequence[Placement]) -> None:
        self._statement, self._program, self._kernel = statement, statement.program, statement.kernel
        self._placements, self._number = placements, len(statement.program.nests)
        self._finals = [placement for placement in placements if not placement.equation.reduction]
        self._pattern = OwnPattern(statement, self._finals[0].loops) if self._kernel.pattern else None
        self._before: list[tuple[Placement, Update]] = []
        self._after: list[tuple[Placement, Update]] = []
        """The resets of rows. Each runs first, or last, within its sweeps."""

    def add(self) -> None:
        name, whole = self._kernel.output.tensor, self._program.kernel
        role: Literal["output", "temporary"] = "output" if name in whole.outputs else "temporary"
        output = Storage(name, tensor_shape(self._program.problem, name), whole.type_of(name), role)
        values = self._pattern.storage_for(output) if self._pattern else replace(output, recurs=True)
        self._statement.own[name] = values, list(range(len(output.shape)))
        for placement in self._placements:
            if placement.equation.reduction and placement.equation.target.tensor not in self._statement.own:
                self._declare_partial(placement)
        steps = [(placement, self._update(placement)) for placement in self._placements]
        if self._pattern:
            steps = [
                (own, self._pattern.with_parts(u, own.loops[: len(own.sweeps) - own.is_split]))
                for own, u in self._with_own_row(steps)
            ]
        for resets, is_last in ((self._before, False), (self._after, True)):
            for placement, reset in resets:
                sweeps = placement.sweeps
                within = [n for n, (own, _) in enumerate(steps) if own.sweeps[: len(sweeps)] == sweeps]
                steps.insert(within[-1] + 1 if is_last else within[0], (placement, reset))
        self._program.nests += [self._nest(placement, update) for placement, update in steps]
        self._program.computed[name] = self._pattern.finished(values, output) if self._pattern else values

    def _declare_partial(self, producer: Placement) -> None:
        """A carried one has a sparse output's entries, unless a dense row will do."""
        equation, placements = producer.equation, self._placements
        assert equation.reduction
        users = [
            n
            for n, p in enumerate(placements)
            if equation.target in (p.equation.target, *accesses(p.equation.value))
        ]
        paths = [list(zip(placements[n].sweeps, placements[n].loops)) for n in users]
        common = len(list(takewhile(lambda column: len(set(column)) == 1, zip(*paths))))
        between = placements[users[0] : users[-1] + 1]
        is_carried = common < len(producer.sweeps) or any(p.sweeps != producer.sweeps for p in between)
        loops, type = (
            equation.target.loops,
            reduced_as(equation.reduction.reducer, equation.value, equation.type)[2],
        )
        left = [d for d, loop in enumerate(loops) if loop not in producer.loops[:common]]
        is_sparse = is_carried and self._pattern and loops == self._kernel.output.loops
        is_row = is_sparse and common and len(left) < 2
        kept = left if is_row else list(range(len(loops)))
        shape = tuple(self._statement.extents[loops[dimension]] for dimension in kept)
        storage = Storage(
            self._program.fresh(equation.reduction.reducer), shape, type, "temporary", recurs=is_carried
        )
        if is_sparse and not is_row:
            storage = replace(storage, format=self._statement.own[self._kernel.output.tensor][0].format)
        self._statement.own[equation.target.tensor] = storage, kept
        if is_row:
            reducer = reduced_as(equation.reduction.reducer, equation.value, equation.type)[0]
            self._before.append(self._reset(self._statement.element(equation.target), reducer, common))

    def _reset(self, row: Element, reducer: str, depth: int) -> tuple[Placement, Update]:
        """At the output's entries, within so many sweeps."""
        assert self._pattern
        final = self._finals[0]
        update = Update(row, reducer, self._pattern.guard(final.loops), row.storage.type, resets=True)
        return final._replace(sweeps=final.sweeps[:depth], is_split=False), update

    def _update(self, placement: Placement) -> Update:
        equation, statement = (
            _on_outer_loops(placement, self._kernel),
            self._statement.in_another_order(placement.order),
        )
        reducer, value = self._combined(equation)
        term = multiply([value, *(flattened(when(condition), ()) for condition in equation.conditions)])
        found = _Values(statement, equation.type).value_of(term)
        update = Update(
            statement.element(equation.target), reducer, found, equation.type, assigns=not equation.reduction
        )
        if not self._pattern:
            return update
        update = self._pattern.following(update, placement.loops)
        return self._unmasked(update, placement) if self._is_row(update.target) else update

    def _combined(self, equation: Equation) -> tuple[str, Expression]:
        kernel = self._kernel
        value = worked_through(equation.value, kernel.formats, equation.type)
        if not equation.reduction:
            return "sum", Sum((flattened(value, kernel.output.loops), ZERO))
        flat = flattened(equation.reduction.with_children([value]), kernel.output.loops)
        return reduced_as(equation.reduction.reducer, flat.children[0], equation.type)[:2]

    def _is_row(self, target: Element) -> bool:
        return any(reset.target.tensor == target.tensor for _, reset in self._before)

    def _unmasked(self, update: Update, placement: Placement) -> Update:
        """A dense row may gather what nothing reads, which spares a merge, if its loop is listed anyway."""
        assert self._pattern
        mask = self._pattern.guard(placement.loops)
        others = [factor for factor in factors(update.value) if factor != mask]
        listed = [element.listed_loops for element in needed_elements(multiply(others))]
        listed += [factor.free_loops for factor in others if is_diagonal_guard(factor)]
        if not update.target.free_loops <= frozenset[str]().union(*listed):
            return update
        return replace(update, value=multiply([*others, *self._pattern.part_guards]))

    def _with_own_row(self, steps: list[tuple[Placement, Update]]) -> list[tuple[Placement, Update]]:
        """Where a sum meets the current row with another one, a dense copy of it spares a merge."""
        assert self._pattern
        (final, *others), output = self._finals, self._statement.element(self._kernel.output)
        depth = len(output.levels) - 1
        is_one_row = all(own.is_split and own.loops == final.loops for own in others)
        if not (is_one_row and 0 < depth <= len(final.sweeps)):
            return steps
        extent = self._statement.extents[final.loops[-1]]
        name = self._program.fresh(f"{output.tensor}.row")
        row = Storage(name, (extent,), output.storage.type, "temporary", flagged=True, recurs=True)
        changed = []
        for placement, update in steps:
            is_within = (
                placement.sweeps[:depth] == final.sweeps[:depth]
                and placement.loops[:depth] == final.loops[:depth]
            )
            inner = [self._statement.indices[loop] for loop in placement.loops[len(placement.sweeps) :]]
            changed.append(
                (placement, self._pattern.from_row(update, output, row, inner) if is_within else update)
            )
        if changed == steps:
            return steps
        target, value = (
            Element.of(row, output.levels[-1:]),
            multiply([output, self._pattern.guard(final.loops)]),
        )
        for piece in reversed(self._finals):
            tests = [self._pattern.test(test) for test in piece.equation.conditions[: piece.is_split]]
            copy = Update(target, "sum", multiply([value, *tests]), final.equation.type, assigns=True)
            changed.insert(self._placements.index(piece) + 1, (piece, copy))
        self._after.append(self._reset(target, "sum", depth))
        return changed

    def _nest(self, placement: Placement, update: Update) -> Nest:
        """A sweep has a name of its own, since it may run different loops of different equations."""
        statement, path = (
            self._statement.in_another_order(placement.order),
            [s.number for s in placement.sweeps],
        )
        update = replace(update, sweeps=(self._number, *path))
        around, update = walking.perfect(statement.nest(frozenset(placement.equation.loops), update))
        inner, shared, names = {outer.loop.name: outer for outer in around}, [], dict[str, Index]()
        for depth, (sweep, variable) in enumerate(zip(placement.sweeps, placement.loops)):
            own = inner.pop(statement.indices[variable].loops[0])
            # The rows of a sparse output take turns with the same dense ones.
            if sweep.direction != "any" or self._pattern:
                repeats = sum(earlier.loop == sweep.loop for earlier in placement.sweeps[:depth])
                name = f"{statement.indices[sweep.loop]}.sweep{repeats or ''}"
                names[own.loop.name] = Index.of(name)
                loop = NestLoop(name, statement.extents[sweep.loop])
                own = For(loop, own.body, sweep="backward" if sweep.direction == "backward" else "forward")
            shared.append(own)
        return walking.with_indices(walking.nested([*shared, *inner.values()], update), names)


def _on_outer_loops(placement: Placement, kernel: Kernel) -> Equation:
    """Under a test such as `i == j`, reads of the output take the outer loop, and so list those between."""
    equation, groups, outer = placement.equation, unlinked_dimensions(kernel).groups, {}
    for condition in equation.conditions if kernel.pattern and not placement.is_split else ():
        match condition:
            case Call("==", (LoopIndex(first), LoopIndex(second))) if groups[first] == groups[second]:
                first, second = sorted((first, second), key=placement.order.index)
                outer[second] = Index.of(first)

    def moved(node: Expression) -> Expression:
        if not (isinstance(node, Access) and node.tensor == kernel.output.tensor):
            return node
        return Access(node.tensor, tuple(outer.get(index.bare or "", index) for index in node.subscripts))

    return replace(equation, value=rewritten(equation.value, moved)) if outer else equation
