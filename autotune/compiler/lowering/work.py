"""What is left to compute in a nest: each update's value, with the cursors where they now stand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from autotune.compiler.lowering.cursors import Cursor, MaybeValue
from autotune.frozen import cached_property, frozen
from autotune.language.absence import absence_causes
from autotune.language.expression import Expression, walk
from autotune.language.operators import REDUCERS
from autotune.loops.arithmetic import all_of, any_of
from autotune.loops.ir import TRUE, Expr
from autotune.nests import walking
from autotune.nests.tree import Nest, Update
from autotune.nests.values import ZERO, Element, elements_in, pruned

T = TypeVar("T")


@frozen
class Work:
    """An update that is known to be absent here, or whose result nothing needs, is left out.

    A read of a temporary that the nest has yet to compute is still an `Element`.
    """

    nest: Nest
    values: Mapping[int, Expression]
    """By the `id` of the update."""

    @cached_property
    def updates(self) -> list[Update]:
        return [update for update in walking.updates(self.nest) if id(update) in self.values]

    @cached_property
    def leaves(self) -> list[Expression]:
        nodes = (node for value in self.values.values() for node in walk(value))
        return [node for node in nodes if not node.children]

    @cached_property
    def cursors(self) -> list[Cursor]:
        return list({leaf.number: leaf for leaf in self.leaves if isinstance(leaf, Cursor)}.values())

    def within(self, part: Nest) -> Work:
        return Work(part, {id(u): self.values[id(u)] for u in walking.updates(part) if id(u) in self.values})

    def mapped(self, change: Callable[[Expression, Update], Expression]) -> Work:
        return Work(self.nest, {id(u): change(self.values[id(u)], u) for u in self.updates})

    def moving(self, cursors: Mapping[int, Expression | None]) -> Work:
        """Replaces cursors, by number. None says that the operand is absent."""
        moved = (leaf for leaf in self.leaves if isinstance(leaf, Cursor) and leaf.number in cursors)
        return self.replacing({cursor: cursors[cursor.number] for cursor in moved})

    def replacing(self, leaves: Mapping[Expression, Expression | None]) -> Work:
        values = {key: kept for key, value in self.values.items() if (kept := pruned(value, leaves))}
        work = Work(self.nest, values)
        return work._tidied() if None in leaves.values() else work

    def _tidied(self) -> Work:
        """Drops the reads of temporaries with no update left, and the updates with no read left."""
        computed = {update.target.tensor for update in self.updates if not update.resets}
        absent = {
            update.target.tensor
            for update in walking.updates(self.nest)
            if update.target.tensor not in computed and REDUCERS[update.reducer].skips_absent
            if not update.target.storage.recurs
        }
        if gone := [leaf for leaf in self.leaves if isinstance(leaf, Element) and leaf.tensor in absent]:
            return self.replacing(dict.fromkeys(gone))
        needed, values = set(walking.results(self.nest)), {}
        for update in reversed(self.updates):
            if update.target.tensor in needed:
                values[id(update)] = self.values[id(update)]
                needed.update(element.tensor for element in elements_in(values[id(update)]))
        # A reset may come after the last read, to leave the temporary clear for its next use.
        kept = (u for u in self.updates if id(u) in values or (u.resets and u.target.tensor in needed))
        return Work(self.nest, {id(update): self.values[id(update)] for update in kept})

    def demand(
        self,
        leaf: Callable[[Expression], T | None],
        every: Callable[[Sequence[T]], T],
        some: Callable[[Sequence[T]], T],
    ) -> T:
        """Sums up where the nest has anything to do, from what `leaf` says of the nodes that it knows.

        `every` combines parts that are all needed, and `some` parts of which one will do.
        """
        always, temporaries = leaf(ZERO), dict[str, T]()
        assert always is not None

        def visit(node: Expression) -> T:
            if isinstance(node, Element):
                return always if node.storage.recurs else temporaries.get(node.tensor, always)
            if (known := leaf(node)) is not None:
                return known
            children = {id(child): visit(child) for child in node.children}
            groups = absence_causes(node)
            optional = children.keys() - {id(child) for group in groups for child in group}
            parts = [some([children[id(child)] for child in group]) for group in groups]
            return every([always, *parts, *(some([children[key], always]) for key in optional)])

        for update in (update for update in self.updates if not update.resets):
            name, own = update.target.tensor, [visit(self.values[id(update)])]
            local_identity = name in self._local and not REDUCERS[update.reducer].skips_absent
            earlier = [temporaries[name]] if name in temporaries else [always] if local_identity else []
            temporaries[name] = some([*earlier, *own])
        resets = [
            visit(self.values[id(u)]) for u in self.updates if u.resets and u.target.tensor not in self._local
        ]
        return some([*resets, *(found for name, found in temporaries.items() if name not in self._local)])

    @cached_property
    def _local(self) -> set[str]:
        return {storage.name for storage in walking.declared(self.nest)}

    def presence(self, cursors: Mapping[int, Expr] = {}) -> Expr:
        """Whether there is anything to do. `cursors` says, by number, whether to take some as present."""

        def present(node: Expression) -> Expr | None:
            if isinstance(node, Cursor):
                return cursors.get(node.number, node.present)
            return node.present if isinstance(node, MaybeValue) else None if node.children else TRUE

        return self.demand(present, lambda parts: all_of(*parts), lambda parts: any_of(*parts))
