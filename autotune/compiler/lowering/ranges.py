"""Narrows a loop's range: to the tensor's edge in a last block, and to what a guard lets through."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.work import Work
from autotune.language.expression import MIRRORED, Expression, Guard
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Const
from autotune.nests.loop import NestLoop
from autotune.nests.values import IndexTest

# How far past the compared value the loop starts and stops.
_STARTS, _STOPS = {">": 1, ">=": 0, "==": 0}, {"<": 0, "<=": 1, "==": 1}


def within_extent(builder: Builder, loop: NestLoop, scope: Scope, emit: Callable[[Scope], None]) -> None:
    """The last block may stick out of the tensor. It gets its own code, so that all bounds stay constant."""
    if not (loop.whole and loop.blocks) or loop.extent.sample == 1:
        return emit(scope)
    extent, size = scope.extents[loop.whole.name], loop.extent.sample
    if a.constant(rest := a.binary("%", extent, size)) == 0:
        return emit(scope)
    with builder.when(a.less(scope.values[loop.blocks.name], a.divide(extent, size))):
        emit(scope)
    with builder.otherwise():
        return emit(scope.limiting(loop.name, Const(0), rest))


def bounded(builder: Builder, loop: str, work: Work, scope: Scope) -> tuple[Work, Scope]:
    """Turns guards such as `k < i`, which all the work needs, into bounds of the loop."""
    tests = [
        test
        for test in _needed_tests(work)
        if scope.unbound(test.index) == [loop]
        and test.index.stride(loop) in (1, -1)
        and test.comparison != "!="
    ]
    if not tests:
        return work, scope
    start, stop = scope.range(loop)
    for test in tests:
        rising = test.index.stride(loop) == 1
        comparison = test.comparison if rising else MIRRORED[test.comparison]
        other = scope.evaluate(test.index.without([loop]) * (-1 if rising else 1))
        start = a.maximum(start, a.add(other, _STARTS[comparison])) if comparison in _STARTS else start
        stop = a.minimum(stop, a.add(other, _STOPS[comparison])) if comparison in _STOPS else stop
    start = builder.let("start", start)
    limited = scope.limiting(loop, start, builder.let("stop", a.maximum(start, stop)))
    return work.replacing(dict.fromkeys(tests, MaybeValue(TRUE))), limited


def _needed_tests(work: Work) -> tuple[IndexTest, ...]:
    def own(node: Expression) -> tuple[IndexTest, ...] | None:
        if isinstance(node, Guard) and isinstance(node.condition, IndexTest):
            return (node.condition,)
        return None if node.children else ()

    def every(parts: Sequence[tuple[IndexTest, ...]]) -> tuple[IndexTest, ...]:
        return tuple(dict.fromkeys(test for part in parts for test in part))

    def some(parts: Sequence[tuple[IndexTest, ...]]) -> tuple[IndexTest, ...]:
        return tuple(test for test in parts[0] if all(test in part for part in parts))

    return work.demand(own, every, some)
