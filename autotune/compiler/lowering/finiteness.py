"""Checks whether all that some tensors store is finite."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.recurrences import size_in_place, values_in_place
from autotune.loops import arithmetic as a
from autotune.loops.ir import FALSE, Expr, Load, element, type_of
from autotune.nests.values import Storage


def some_not_finite(arrays: Arrays, storages: Iterable[Storage]) -> Expr:
    """Adds a stage that finds it out. A sum is the quickest test; one that overflows costs only time."""
    builder = arrays.builder
    outcome = builder.buffer("not.finite", "bool", "scratch", 1)
    with builder.stage("check for infinities and NaNs"):
        builder.store(outcome, 0, FALSE)
        for value_at, count in (_values(arrays, storage) for storage in storages):
            stored = element(type_of(value_at(a.expr(0))))
            if stored.exact:
                continue
            total = builder.declare("total", a.number(0, stored.for_sums.name))
            with builder.loop("element", 0, count, loop="element") as at:
                builder.assign(total, value_at(at), "sum")
            builder.store(outcome, 0, a.binary("!=", a.subtract(total, total), 0), "any")
    return Load(outcome, a.expr(0))


def _values(arrays: Arrays, storage: Storage) -> tuple[Callable[[Expr], Expr], Expr]:
    """What gives the value at a position, and how many positions there are."""
    if storage.recurs:
        return partial(Load, values_in_place(arrays, storage)), size_in_place(arrays, storage)
    tensor = arrays.tensor(storage)
    return tensor.value_at, tensor.value_count
