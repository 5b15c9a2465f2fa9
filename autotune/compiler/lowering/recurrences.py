"""The tensors that a recurrence reads and writes in place.

Any other operand is loaded as early as its subscripts allow. These wait for a nest that does not write them.
"""

from __future__ import annotations

from autotune.compiler.lowering.arrays import Arrays
from autotune.compiler.lowering.cursors import Cursor, MaybeValue
from autotune.compiler.lowering.descent import step
from autotune.compiler.lowering.scope import Place, Scope
from autotune.compiler.lowering.sharing import fill
from autotune.compiler.lowering.work import Work
from autotune.loops import arithmetic as a
from autotune.loops.ir import FALSE, TRUE, Buffer, Const, Expr, Load
from autotune.nests import walking
from autotune.nests.tree import Nest, Update
from autotune.nests.values import Element, Storage, entry_of


def clear_carried(arrays: Arrays, nest: Nest, target: Element) -> None:
    """Before the nest, unless that sets the tensor's elements itself."""
    first, *_ = updates = walking.updates_of(target.tensor, nest)
    if not any(update.assigns or update.resets for update in updates):
        storage = target.storage
        with arrays.builder.stage(f"clear {storage.name}"):
            values, size = values_in_place(arrays, storage), size_in_place(arrays, storage)
            fill(arrays.builder, values, Const(0), size, first.reducer)


def write_in_place(arrays: Arrays, update: Update, value: MaybeValue, scope: Scope) -> None:
    """It needs no sink, which could not serve updates of one tensor that have different subscripts."""
    builder, target = arrays.builder, update.target
    values = values_in_place(arrays, target.storage)
    flags = None if target.storage.pattern else arrays.tensor(target.storage).flags
    combines = not (update.assigns or update.resets)
    with builder.when(value.present if combines else value.exists):
        at, is_there = _place(arrays, target, scope)
        with builder.when(is_there):
            if combines:
                builder.store(values, at, value.masked(update.reducer), update.reducer)
            else:
                builder.store(
                    values, at, value.expr if update.assigns else a.identity(update.reducer, values.type)
                )
            if flags:
                builder.store(flags, at, TRUE if update.assigns else FALSE)


def with_final_reads(arrays: Arrays, work: Work, scope: Scope) -> Work:
    """Starts the reads of those that the nest leaves alone, or writes only after it has read them."""
    waiting = [leaf for leaf in work.leaves if isinstance(leaf, Element) and leaf.storage.recurs]
    if not waiting:
        return work
    written = () if isinstance(work.nest, Update) else walking.results(work.nest)
    started: dict[Element, Cursor | MaybeValue] = {}
    for element in (element for element in dict.fromkeys(waiting) if element.tensor not in written):
        if not element.storage.pattern:
            started[element] = arrays.cursor(element, scope)
        elif element.free_loops <= scope.values.keys():
            at, is_there = _place(arrays, element, scope)
            loaded = arrays.builder.guarded(
                element.tensor.lower(), is_there, Load(values_in_place(arrays, element.storage), at), 0
            )
            started[element] = MaybeValue(loaded, is_there)
    return work.replacing(dict(started.items())) if started else work


def size_in_place(arrays: Arrays, storage: Storage) -> Expr:
    pattern = storage.pattern
    return arrays.tensor(pattern.storage).levels[-1].positions if pattern else arrays.size(storage)


def values_in_place(arrays: Arrays, storage: Storage) -> Buffer:
    if storage.pattern:
        return arrays.builder.buffer(f"{storage.name}.values", storage.type.name, "output", recurs=True)
    return arrays.tensor(storage).values


def _place(arrays: Arrays, element: Element, scope: Scope) -> Place:
    """That of a sparse one is where its guard stands or, if that has other levels, is searched for."""
    if not element.storage.pattern:
        return Place(arrays.tensor(element.storage).position_of(map(scope.evaluate, element.levels)))
    cursor = arrays.cursor(entry_of(element), scope)
    if cursor.key in scope.places:
        return scope.places[cursor.key]
    while isinstance(moved := step(arrays.builder, cursor, scope, element.storage.type), Cursor):
        cursor = moved
    return Place(cursor.position.at, cursor.present)
