"""Between two loops: takes each operand as far down as the known loops allow, and loads the values met."""

from __future__ import annotations

from autotune.compiler.lowering.cursors import Cursor, MaybeValue
from autotune.compiler.lowering.iterators import children_span
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.search import end_of_run, seek
from autotune.frozen import replace
from autotune.language.types import TYPES, ElementType
from autotune.levels.base import Position
from autotune.levels.dense import Dense
from autotune.levels.listed import Listed
from autotune.loops import arithmetic as a
from autotune.loops.builder import Builder
from autotune.loops.ir import TRUE, Load, type_of


def step(builder: Builder, cursor: Cursor, scope: Scope, loaded: ElementType) -> Cursor | MaybeValue | None:
    """The cursor one step further on, or None if it must wait for another loop."""
    if due := [bound for bound in cursor.bounds if not scope.unbound(bound[0])]:
        tests = [(a.at_most(0, scope.evaluate(i)), a.less(scope.evaluate(i), bound)) for i, bound in due]
        inside = builder.let("inside", a.all_of(cursor.present, *(test for pair in tests for test in pair)))
        return replace(cursor, bounds=tuple(b for b in cursor.bounds if b not in due), present=inside)
    if not cursor.ahead:
        return None if cursor.bounds else _load(builder, cursor, loaded)
    level, index = cursor.ahead[0]
    if scope.unbound(index):
        waits = scope.filters or cursor.sought or cursor.window
        return None if waits else _seek_ahead(builder, cursor, scope)
    coordinate = scope.evaluate(index)
    if isinstance(level, Dense):
        return cursor.descended(level.locate(cursor.position, coordinate))
    assert isinstance(level, Listed)
    parent = cursor.position
    begin, end = children_span(builder, cursor, level)
    if cursor.tensor.part == "==":
        is_on_diagonal = TRUE if coordinate == parent.at else a.equal(coordinate, parent.at)
        found = builder.let("found", a.all_of(a.less(begin, end), is_on_diagonal))
        return cursor.descended(Position(begin), found)
    at = seek(builder, level, parent, (begin, end), coordinate, scope.filters)
    found = builder.let("found", a.all_of(a.less(at, end), a.equal(level.coordinate(at, parent), coordinate)))
    run_end = end_of_run(builder, level, parent, at, end, coordinate) if level.repeats else None
    return cursor.descended(Position(at, run_end), found)


def _seek_ahead(builder: Builder, cursor: Cursor, scope: Scope) -> Cursor | None:
    """For `I[i+p]`, finds the window as soon as `i` is known, and not again in each loop outside `p`."""
    level, index = cursor.ahead[0]
    loop, *others = scope.unbound(index)
    stride = index.stride(loop) or 0
    if others or stride <= 0 or len(index.loops) == 1 or not isinstance(level, Listed):
        return None
    first = a.add(a.multiply(scope.range(loop)[0], stride), scope.evaluate(index.without([loop])))
    span = children_span(builder, cursor, level)
    return replace(cursor, sought=seek(builder, level, cursor.position, span, first, scan=False))


def _load(builder: Builder, cursor: Cursor, loaded: ElementType) -> MaybeValue:
    tensor, position = cursor.tensor, cursor.position
    name, at = tensor.name.lower(), a.add(tensor.offset, position.at)
    stored = tensor.value_at(at)
    type = loaded.name if TYPES[type_of(stored)].is_narrow else type_of(stored)
    if position.end is None:
        value = builder.guarded(name, cursor.present, a.cast(stored, type), 0)
    else:
        # From 0.0, the sum would lose a stored -0.0.
        value = total = builder.declare(name, a.number(-0.0, loaded.for_sums.name))
        with builder.loop("duplicate", position.at, position.end) as duplicate:
            builder.assign(total, tensor.value_at(duplicate), "sum")
    if tensor.flags:
        return MaybeValue(value, cursor.present, builder.let(f"{name}.flag", Load(tensor.flags, at)))
    # It may load, and in a vector `and` does not skip its right side.
    is_entry = position.is_entry
    if is_entry != TRUE and cursor.present != TRUE:
        is_entry = builder.guarded(f"{name}.is.entry", cursor.present, is_entry, 0)
    return MaybeValue(value, cursor.present, is_entry)
