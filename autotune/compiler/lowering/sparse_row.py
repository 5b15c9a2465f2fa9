"""A sparse temporary of which one row is kept at a time, as a list of its entries."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

from autotune.compiler.lowering.arrays import LINE_ELEMENTS, Arrays, spanned, whole_lines
from autotune.compiler.lowering.cursors import Cursor, MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Sink
from autotune.compiler.lowering.workspace import Workspace
from autotune.frozen import replace
from autotune.language import formats
from autotune.levels.base import Position
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.ir import PART, Buffer, Expr
from autotune.nests import walking
from autotune.nests.tree import Nest, Update
from autotune.nests.values import Element


class SparseRow(Sink):
    """Entries that come in order are appended at once. Others are first gathered in a workspace."""

    def __init__(self, arrays: Arrays, nest: Nest, update: Update) -> None:
        target, storage = update.target, update.target.storage
        assert storage.format
        self._arrays, self._builder, self._index = arrays, arrays.builder, target.levels[-1]
        extent, threads = storage.shape[storage.format.dimensions[-1]], arrays.copies(storage)
        name, room = arrays.scratch_name(storage), whole_lines(arrays.extent(extent))

        def scratch(part: str, type: str, size: Expr | int) -> Buffer:
            return self._builder.buffer(f"{name}.{part}", type, "scratch", a.multiply(size, threads))

        buffers = {
            "pos0": scratch("pos0", "uint64", LINE_ELEMENTS),
            "crd0": scratch("crd0", "uint64", room),
            "values": scratch("values", storage.type.name, room),
        }
        self._tensor = Tensor(storage.name, formats.of_kinds("compressed"), (arrays.extent(extent),), buffers)
        part = PART if threads > 1 else 0
        self._parent, self._first = a.multiply(part, LINE_ELEMENTS), a.multiply(part, room)
        self._next = self._builder.declare(f"{name}.next", self._first)
        self._workspace = None
        if all(outer.loop.index != self._index for outer in walking.opening(nest, target)):
            self._workspace = Workspace(
                self._builder, self._tensor, self._index, threads, extent, update.reducer
            )

    @property
    def needs_presence(self) -> bool:
        return True

    def within(self, nest: Nest, scope: Scope) -> AbstractContextManager[Sink]:
        return nullcontext(self._workspace or self)

    def write(self, value: MaybeValue, scope: Scope) -> None:
        with self._builder.when(value.exists):
            self._append(scope.evaluate(self._index), value.expr)

    def finish(self) -> None:
        if self._workspace:
            self._workspace.drain(self._append)
        self._builder.store(self._tensor.buffers["pos0"], self._parent, self._first)
        self._builder.store(self._tensor.buffers["pos0"], a.add(self._parent, 1), self._next)

    def cursor(self, element: Element, scope: Scope) -> Cursor:
        index = element.levels[-1]
        tensor = replace(self._tensor, shape=(spanned(index, scope) or self._tensor.shape[0],))
        return Cursor(self._arrays.number(element), tensor, (index,), position=Position(self._parent))

    def _append(self, coordinate: Expr, value: Expr) -> None:
        self._builder.store(self._tensor.buffers["crd0"], self._next, coordinate)
        self._builder.store(self._tensor.values, self._next, value)
        self._builder.assign(self._next, a.add(self._next, 1))
