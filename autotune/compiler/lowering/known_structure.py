"""Sparse results whose structure is known before the call, so that it computes only their values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from autotune.compiler.lowering.arrays import Arrays, sample_shape
from autotune.compiler.lowering.cursors import MaybeValue
from autotune.compiler.lowering.scope import Scope
from autotune.compiler.lowering.sinks import Destination, Sink, comes_in_order
from autotune.compiler.lowering.workspace import Row
from autotune.frozen import replace
from autotune.levels.base import Position
from autotune.levels.listed import Listed
from autotune.loops import arithmetic as a
from autotune.loops.ir import Clear, Const, Load
from autotune.nests import walking
from autotune.nests.tree import Nest
from autotune.nests.values import Element, Storage
from autotune.storage.packed import index_types


def structure_of(storage: Storage) -> Storage:
    """The input that holds the positions and coordinates of an inspected result."""
    return replace(storage, name=f"{storage.name}.structure", role="input")


class _KnownStructure(Destination, Sink):
    def __init__(self, arrays: Arrays, nest: Nest, target: Element) -> None:
        self._arrays, self._builder, self._nest, self._target = arrays, arrays.builder, nest, target
        storage = target.storage
        self._values = self._builder.buffer(f"{storage.name}.values", storage.type.name, "output")

    def sink(self) -> AbstractContextManager[Sink]:
        return nullcontext(self)

    def _clear(self, structure: Storage) -> None:
        entries = self._arrays.tensor(structure).levels[-1].positions
        with self._builder.stage(f"clear {self._target.storage.name}"):
            self._builder.emit(Clear(self._values, Const(0), entries))


class PatternOutput(_KnownStructure):
    """A result with an operand's entries: each value goes to the position of that operand's entry."""

    def __init__(self, arrays: Arrays, nest: Nest, target: Element) -> None:
        super().__init__(arrays, nest, target)
        assert target.storage.pattern
        self._pattern, self._once = target.storage.pattern, walking.written_once(nest, target)

    def before(self) -> None:
        if not self._once:
            self._clear(self._pattern.storage)

    def write(self, value: MaybeValue, scope: Scope) -> None:
        at = scope.places[self._arrays.cursor(self._pattern, scope).key].at
        self._builder.store(self._values, at, value.or_identity(), None if self._once else "sum")


class InspectedOutput(_KnownStructure):
    """Each row is gathered in a dense one, and then picked out of it by the structure found at `bind`."""

    @contextmanager
    def within(self, nest: Nest, scope: Scope) -> Iterator[Sink]:
        builder, (*above, last) = self._builder, self._target.levels
        if comes_in_order(nest, self._target, scope):
            yield self
            return
        structure = self._arrays.tensor(structure_of(self._target.storage))
        level = structure.levels[-1]
        assert isinstance(level, Listed)
        yield (row := Row(builder, structure, last, walking.threads(self._nest)))
        parent = Position(structure.position_of(map(scope.evaluate, above)))
        with builder.loop("entry", *level.children(parent)) as at:
            builder.store(self._values, at, row.take(builder.let("column", level.coordinate(at, parent))))

    def write(self, value: MaybeValue, scope: Scope) -> None:
        raise AssertionError("The knob inspect applies only where the last level is gathered.")


class PlacedOutput(_KnownStructure):
    """Its values come in any order, but in the same one in each call. `bind` has listed where each goes."""

    @property
    def needs_presence(self) -> bool:
        return True

    def before(self) -> None:
        self._clear(structure_of(self._target.storage))

    def sink(self) -> AbstractContextManager[Sink]:
        structure = structure_of(self._target.storage)
        assert structure.format
        width = index_types(structure.format, sample_shape(structure))["pos1"]
        self._places = self._builder.buffer(f"{structure.name}.places", width.name, "input")
        self._next = self._builder.declare(f"{self._target.storage.name}.next", 0)
        return nullcontext(self)

    def write(self, value: MaybeValue, scope: Scope) -> None:
        builder = self._builder
        with builder.when(value.exists):
            builder.store(
                self._values, builder.let("entry", Load(self._places, self._next)), value.expr, "sum"
            )
            builder.assign(self._next, a.add(self._next, 1))
