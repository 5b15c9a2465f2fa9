"""Stages of copying and clearing, in which each thread takes an equal share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from autotune.compiler.lowering.arrays import LINE_ELEMENTS
from autotune.compiler.lowering.scope import Range
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import rounded_up
from autotune.loops.builder import Builder
from autotune.loops.ir import PART, Buffer, Clear, Const, Expr


@contextmanager
def even_stage(builder: Builder, title: str, extent: Expr, threads: int) -> Iterator[Range]:
    """It yields this thread's range, of whole cache lines."""
    with builder.stage(title, threads):
        if threads == 1:
            yield Const(0), extent
            return
        share = a.multiply(rounded_up(extent, threads * LINE_ELEMENTS), LINE_ELEMENTS)
        start = builder.let("start", a.minimum(a.multiply(PART, share), extent))
        yield start, builder.let("stop", a.minimum(a.add(start, share), extent))


def fill(builder: Builder, buffer: Buffer, start: Expr, stop: Expr, reducer: str) -> None:
    """Sets a range of elements to the reducer's identity."""
    identity = a.identity(reducer, buffer.type)
    if identity.value == 0:
        builder.emit(Clear(buffer, start, a.subtract(stop, start)))
    else:
        with builder.loop("element", start, stop, loop="element") as element:
            builder.store(buffer, element, identity)
