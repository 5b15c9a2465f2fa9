"""Declares the buffers of the tree's tensors, and makes the cursors that read them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial, reduce

from autotune.compiler.lowering.cursors import Cursor
from autotune.compiler.lowering.scope import Scope
from autotune.frozen import replace
from autotune.language import formats
from autotune.language.index import Index
from autotune.language.types import TYPES
from autotune.levels.tensor import Tensor
from autotune.loops import arithmetic as a
from autotune.loops.arithmetic import rounded_up
from autotune.loops.builder import Builder
from autotune.loops.ir import PART, Const, Expr
from autotune.nests import walking
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.tree import Panels, Tree
from autotune.nests.values import Element, Storage
from autotune.storage.packed import index_types
from autotune.storage.value_forms import TABLE

# Enough for a cache line of any type but the narrowest.
LINE_ELEMENTS = 16


def extent_variable(symbol: str) -> str:
    return f"|{symbol}|"


def sample_shape(storage: Storage) -> tuple[int, ...]:
    return tuple(extent.sample for extent in storage.shape)


def whole_lines(size: Expr) -> Expr:
    return a.multiply(rounded_up(size, LINE_ELEMENTS), LINE_ELEMENTS)


class Arrays:
    def __init__(self, builder: Builder, tree: Tree, local_suffix: str = "") -> None:
        """The suffix keeps the temporaries within nests apart from those of another tree in the program."""
        self.builder, self._tree, self._local_suffix = builder, tree, local_suffix
        self._numbers: dict[Element, int] = {}
        self._copies = {
            storage.name: walking.threads(nest)
            for nest in tree.nests
            for storage in (*walking.declared(nest), *_held_by_panel(nest))
        }

    def extent(self, extent: Extent) -> Expr:
        if extent.symbol is None:
            return Const(extent.sample)
        return rounded_up(self.builder.extent(extent_variable(extent.symbol)), extent.block)

    def size(self, storage: Storage) -> Expr:
        return reduce(a.multiply, map(self.extent, storage.shape), a.expr(storage.ranks))

    def copies(self, storage: Storage) -> int:
        """Each thread has its own of a temporary that lives within a nest."""
        return self._copies.get(storage.name, 1)

    def scratch_name(self, storage: Storage) -> str:
        return storage.name + self._local_suffix if storage.name in self._copies else storage.name

    def scope(self, loops: Iterable[NestLoop]) -> Scope:
        by_name = {own.name: own for loop in loops for own in (loop.whole, loop) if own}
        extents = {name: self.extent(loop.extent) for name, loop in by_name.items()}
        return Scope(by_name, extents)

    def tensor(self, storage: Storage) -> Tensor:
        name, type, shape = storage.name, storage.type.name, tuple(map(self.extent, storage.shape))
        if format := storage.format:
            types = {array: own.name for array, own in index_types(format, sample_shape(storage)).items()}
            role = "input" if storage.role == "input" else "output"
            buffers = {
                array: self.builder.buffer(f"{name}.{array}", own, role, decodes=array == "table")
                for array, own in {**types, **_value_types(format, type)}.items()
            }
            return Tensor(name, format, shape, buffers)
        plain = formats.of_kinds(*["dense"] * len(shape))
        if storage.role != "temporary":
            values = self.builder.buffer(name, type, storage.role, recurs=storage.recurs)
            return Tensor(name, plain, shape, {"values": values})
        scratch, copies = self.scratch_name(storage), self.copies(storage)
        size = whole_lines(self.size(storage))
        buffer = partial(
            self.builder.buffer, role="scratch", size=a.multiply(size, copies), recurs=storage.recurs
        )
        buffers = {"values": buffer(scratch, type)}
        if storage.flagged:
            buffers["flags"] = buffer(f"{scratch}.flags", "bool")
        return Tensor(name, plain, shape, buffers, offset=a.multiply(PART if copies > 1 else 0, size))

    def number(self, element: Element) -> int:
        return self._numbers.setdefault(element, len(self._numbers))

    def cursor(self, element: Element, scope: Scope) -> Cursor:
        tensor = replace(self.tensor(element.storage), part=element.part)
        if element.storage.format and element.tensor not in self._tree.problem.kernel.views:
            # Naming each size as its loop does shows that the loop runs over the whole of it.
            shape = [spanned(index, scope) or size for index, size in zip(element.subscripts, tensor.shape)]
            tensor = replace(tensor, shape=tuple(shape))
        bounds = [(index, self.extent(extent)) for index, extent in element.bounds]
        # Under a reshape, a level may be reached before the loops that decide the padding are all known.
        levels = zip(element.levels, tensor.levels, tensor.format.levels) if bounds else ()
        bounds += [(index, level.size) for index, level, stored in levels if stored.dense and element.sparse]
        needed = (bound for bound in dict.fromkeys(bounds) if not _always_within(*bound, scope))
        return Cursor(self.number(element), tensor, element.levels, tuple(needed))


def _value_types(format: formats.Format, type: str) -> dict[str, str]:
    if format.indexing:
        return {}
    if (form := format.values) == TABLE:
        return {"values": "uint8", "table": type}
    return {"values": form if form in TYPES else type}


def _held_by_panel(nest: object) -> list[Storage]:
    if not isinstance(nest, Panels):
        return []
    return [*(copy.target.storage for copy in nest.before), *(copy.source.storage for copy in nest.after)]


def spanned(index: Index, scope: Scope) -> Expr | None:
    """The extent of the loop that the index is, whole or split."""
    loop = scope.loops[index.loops[-1]] if index.loops else None
    if loop and loop.whole and loop.blocks and index == loop.unsplit_index:
        return scope.extents[loop.whole.name]
    return scope.extents[loop.name] if loop and index.bare else None


def _always_within(index: Index, bound: Expr, scope: Scope) -> bool:
    least, greatest = index.span(scope.fixed_extents)
    return least >= 0 and greatest < (a.constant(bound) or 0)
