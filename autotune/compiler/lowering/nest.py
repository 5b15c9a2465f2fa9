"""Lowers one loop nest, from the outside in."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from autotune.compiler.lowering.descent import added, multiplied, settle
from autotune.compiler.lowering.levels import Dense, Grouped, Sliced
from autotune.compiler.lowering.merging import Merge
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Accumulator, Sink
from autotune.compiler.lowering.terms import Node, Term, Value, cursors, factors, presence, product, terms
from autotune.compiler.lowering.windows import iterator_kind
from autotune.loops.arithmetic import less, number
from autotune.loops.builder import Builder
from autotune.loops.ir import FALSE, TRUE, Const


@dataclass(frozen=True)
class Nest:
    node: Node
    loops: tuple[str, ...]
    parallel: frozenset[str]
    extents: Mapping[str, int]
    """By loop, and by the variables that are split into two."""
    dtype: str
    factor: bool = False
    scan: bool = False

    @property
    def writes_once(self) -> bool:
        """Whether no element of the output is reached twice."""
        opening = self.loops[: len(self.parallel)]
        # The padding of a slice points at a real element.
        if any(isinstance(level, Sliced) for cursor in cursors(self.node) for level, _ in cursor.ahead):
            return False
        # A scalar is reached once for each panel.
        return len(terms(self.node)) == 1 and bool(opening) and self.parallel.issuperset(opening)

    @property
    def covering(self) -> tuple[str, ...]:
        """The parallel loops that open the nest and visit every coordinate, whatever the data."""
        tested = [
            set(index.loops)
            for cursor in cursors(self.node)
            for index in [
                *(index for level, index in cursor.ahead if not isinstance(level, Dense | Grouped)),
                *(index for index, _ in cursor.guards),
            ]
        ]
        for count, loop in enumerate(self.loops):
            if loop not in self.parallel or any(loop in loops or not loops for loops in tested):
                return self.loops[:count]
        return self.loops


def within_extent(builder: Builder, loop: str, scope: Scope, emit: Callable[[Scope], None]) -> None:
    """The last block may stick out of the tensor. It gets its own code, so that all bounds stay constant."""
    variable = loop.removesuffix(".i")
    whole, rest = divmod(scope.extents[variable], scope.extents[loop]) if variable != loop else (0, 0)
    if not rest:
        return emit(scope)
    with builder.when(less(scope.values[f"{variable}.o"], whole)):
        emit(scope)
    with builder.otherwise():
        return emit(scope.limiting(loop, Const(0), Const(rest)))


def _first_value(term: Term) -> Value | None:
    return next((factor for factor in factors(term.body) if isinstance(factor, Value)), None)


class NestLowering:
    def __init__(self, builder: Builder, nest: Nest) -> None:
        self._builder, self._nest = builder, nest

    def lower(self, node: Node, loops: Sequence[str], sink: Sink, scope: Scope) -> None:
        with ExitStack() as branches:
            node, scope = settle(self._builder, branches, node, scope, self._nest.scan)
            sink = branches.enter_context(sink.within(scope))
            parts = terms(node)
            loops = [loop for loop in loops if any(self._runs(term, loop) for term in parts)]
            if isinstance(sink, Accumulator) and loops and not (self._nest.factor and _first_value(parts[0])):
                self._loop(node, loops, sink, scope)
            elif not self._nest.parallel.intersection(loops):
                sink.write(added([self._total(term, loops, sink, scope) for term in parts]), scope)
            elif self._share_next_loop(node, loops, sink, scope):
                self._loop(node, loops, sink, scope)
            else:
                with sink.gathering(scope) as gathered:
                    if len(parts) == 1:
                        self._loop(node, loops, gathered, scope)
                    for term in parts if len(parts) > 1 else ():
                        self.lower(term, loops, gathered, scope)

    def _runs(self, term: Term, loop: str) -> bool:
        return loop in self._nest.parallel or loop in term.summed

    def _share_next_loop(self, node: Node, loops: Sequence[str], sink: Sink, scope: Scope) -> bool:
        """A sparse output needs its terms merged. For a dense one, a nest for each is quicker."""
        if loops[0] not in self._nest.parallel:
            return False
        merging = any(iterator_kind(cursor, loops[0], scope, self._nest.scan) for cursor in cursors(node))
        return sink.needs_order or not merging or len(terms(node)) == 1

    def _loop(self, node: Node, loops: Sequence[str], sink: Sink, scope: Scope) -> None:
        loop, *inner = loops

        def body(entered: Node, bound: Scope) -> None:
            self.lower(entered, inner, sink, bound)

        def emit(limited: Scope) -> None:
            Merge(self._builder, node, loop, limited, body).emit(not inner, self._nest.scan)

        within_extent(self._builder, loop, scope, emit)

    def _never_empty(self, term: Term, loops: Sequence[str]) -> bool:
        dense = presence(term) == TRUE and all(cursor.dense for cursor in cursors(term))
        return dense and all(self._nest.extents[loop] for loop in loops)

    def _total(self, term: Term, loops: Sequence[str], sink: Sink, scope: Scope) -> Value:
        """The term, summed in a register over the reduction loops that are left."""
        loops = [loop for loop in loops if loop in term.summed]
        if not loops:
            assert isinstance(term.body, Value)
            return term.body
        # A factor always leaves an innermost dense sum, and leaves the others by the knob.
        hoists = self._nest.factor or (len(loops) == 1 and self._never_empty(term, loops))
        scale = _first_value(term) if hoists and len(factors(term.body)) > 1 else None
        if scale:
            term = Term(
                product([factor for factor in factors(term.body) if factor is not scale]), term.summed
            )
        # An empty sum is absent, not zero: it makes no sparse entry, and no NaN of an infinite factor.
        tracked = (scale or sink.needs_presence) and not self._never_empty(term, loops)
        accumulator = Accumulator(
            self._builder,
            self._builder.declare("sum", number(0, self._nest.dtype)),
            self._builder.declare("touched", FALSE) if tracked else None,
        )
        with ExitStack() as branches:
            settled, inner = settle(self._builder, branches, term, scope, self._nest.scan)
            self._loop(settled, loops, accumulator, inner)
        total = Value(accumulator.total, accumulator.touched or TRUE)
        return multiplied([scale, total]) if scale else total
