"""Splits a product in two: a nest of their own multiplies some factors first, into a dense temporary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from autotune.compiler.lowering.dense_output import row_major
from autotune.compiler.lowering.nest import Nest
from autotune.compiler.lowering.repacking import by_depth
from autotune.compiler.lowering.terms import Cursor, Term, factors, product
from autotune.compiler.plan import Plan
from autotune.language.index import Index

_MOST_JAMMED = 8


def _own(loop: str) -> str:
    """The temporary's loops have names of their own, so that the main nest's knobs leave them alone."""
    return f"{loop}.t"


class Temporary:
    """Its last dimension is tiled and, if all its factors are dense, the one before is jammed."""

    def __init__(self, plan: Plan, lanes: int, registers: int) -> None:
        self._plan, self._chosen = plan, plan.knobs.temporary
        kept, self._summed = plan.temporary_variables
        self._kept = by_depth(plan, kept)
        self.shape = tuple(plan.extents[loop] for loop in self._kept)
        self.indices = [Index.of(_own(loop)) for loop in self._kept]
        self.element = row_major([Index.of(loop) for loop in self._kept], self.shape)
        inputs = [plan.inputs[number] for number in self._chosen]
        self.title = (
            f"temporary[{','.join(self._kept)}] = {' * '.join(str(input.access) for input in inputs)}"
        )

        sparse = {loop for input in inputs if input.format for loop in input.access.loops}
        self._tiled = next((loop for loop in self._kept[-1:] if loop not in sparse), None)
        loops = [loop for loop in plan.loops if loop in sparse]
        loops += [loop for loop in (*self._kept, *self._summed) if loop not in sparse]
        self.tiles: dict[str, int] = {}
        self.jams: dict[str, int] = {}
        if self._tiled:
            loops.remove(self._tiled)
            loops.insert(max((n + 1 for n, loop in enumerate(loops) if loop in kept), default=0), self._tiled)
            vectors = max(1, min(-(-self.shape[-1] // lanes), registers // (2 if sparse else 8)))
            self.tiles[_own(self._tiled)] = vectors * lanes
            if len(kept) > 1 and not sparse:
                self.jams[_own(self._kept[-2])] = min(_MOST_JAMMED, registers // 2 // vectors)
        self._loops = tuple(loops)

    def by_depth(self, variables: Sequence[str]) -> tuple[str, ...]:
        return tuple(sorted(variables, key=lambda loop: (loop == self._tiled, self._loops.index(loop))))

    def nest(self, cursors: Sequence[Cursor]) -> Nest:
        names = {loop: Index.of(_own(loop)) for loop in self._loops}
        chosen = [
            replace(
                cursors[number],
                indices=tuple(index.substituted(names, {}) for index in cursors[number].indices),
            )
            for number in self._chosen
        ]
        return Nest(
            Term(product(list(chosen)), frozenset(map(_own, self._summed))),
            tuple(map(_own, self._loops)),
            frozenset(map(_own, self._kept)),
            {_own(loop): self._plan.extents[loop] for loop in self._loops},
            self._plan.kernel.dtype,
            self._plan.knobs.factor,
        )

    def remainder(self, term: Term, temporary: Cursor) -> Term:
        """The main product, with the temporary in place of its factors."""
        others = [f for f in factors(term.body) if not (isinstance(f, Cursor) and f.number in self._chosen)]
        return Term(product([*others, temporary]), term.summed - set(self._summed))
