"""The arrays that a call writes its output to, and how they become what the caller gets."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from autotune import limits
from autotune.errors import LimitError, located
from autotune.execution.counts import END, FIELDS, LIMIT, SPARE, START, regions
from autotune.execution.interface import Port
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.levels.layout import layout_of
from autotune.memory import require_memory
from autotune.storage.pack import pack
from autotune.storage.packed import Array, Packed, aligned_copy, coordinate_array, empty, require_width, zeros
from autotune.storage.unpack import shares_with_scipy, to_scipy

# Room that is never written costs no memory. A first guess is this many times the entries that are read.
_GENEROSITY = 4
GROWTH = 1.25
"""A later guess is this many times the last result."""


def poison(values: Array) -> None:
    """Fills the array with what a right result is unlikely to hold."""
    values.fill(np.iinfo(values.dtype).max // 3 if values.dtype.kind in "iu" else np.nan)


class Result(ABC):
    unsized = False
    """Whether the next call may find that it lacks room."""
    sizes: Array | None = None
    arrays: dict[str, Array]
    """By the names of the code's buffers."""
    _values: Array

    def outgrown(self) -> bool:
        """Whether the last call lacked room. If so, `arrays` now has enough, and the call must be redone."""
        return False

    def trim(self) -> None:
        """After the last call: lets go of room that is mostly unused."""
        return

    def poison(self) -> None:
        poison(self._values)

    @abstractmethod
    def value(self) -> Any: ...


class DenseResult(Result):
    def __init__(self, port: Port, values: Array) -> None:
        self.arrays, self._values = {port.name: values}, values

    def value(self) -> Any:
        return self._values


class AddedResult(DenseResult):
    """The target of a `+=`. The code may work on a copy of the caller's array."""

    def __init__(self, port: Port, values: Array, target: Array) -> None:
        super().__init__(port, values)
        self._target = target

    def poison(self) -> None:
        """Its values are an input too, so they stay."""

    def value(self) -> Any:
        return self._target


class SparseResult(Result):
    def __init__(self, port: Port, kernel: Kernel) -> None:
        self._port, self._kernel, self._name = port, kernel, port.tensor
        self.converts = port.tensor in kernel.outputs and self.needs_converting(port, kernel)

    @staticmethod
    def needs_converting(port: Port, kernel: Kernel) -> bool:
        """Whether an output is built in another form than the kernel gives it."""
        assert port.format
        same_levels = port.format.levels == kernel.formats[port.tensor].levels
        return not (same_levels and port.in_order and port.type == kernel.type_of(port.tensor))

    def packed_for(self, reader: Port) -> Packed:
        """As a later phase reads it. Where that needs no converting, it shows what later calls write."""
        assert reader.format
        if self._port.in_order and (reader.format, reader.type) == (
            self._port.format,
            self._port.type,
        ):
            return self.packed
        return self._converted(reader.format, reader.type.numpy, reader.index_types)

    def _converted(self, format: Format, dtype: Any, types: Any = None) -> Packed:
        # A result has no repeats, even where its format would allow them.
        unique = replace(format, levels=(*format.levels[:-1], replace(format.levels[-1], unique=True)))
        with located(self._name):
            summed = pack(self.packed, unique, self._values.dtype, False, types)
        values = summed.arrays["values"]
        # As generated code does, a narrowing drops the imaginary part, and is silent about what does not fit.
        with np.errstate(invalid="ignore", over="ignore"):
            values = (values if np.dtype(dtype).kind in "cb" else values.real).astype(dtype, copy=False)
        return Packed(format, summed.shape, {**summed.arrays, "values": np.ascontiguousarray(values)})

    def _hold(self, shape: tuple[int, ...], arrays: dict[str, Array]) -> None:
        assert self._port.format
        self.packed = Packed(self._port.format, shape, arrays)
        self._values = arrays["values"]
        self._view: Any = None
        self.arrays = {f"{self._port.name}.{name}": array for name, array in arrays.items()}

    def value(self) -> Any:
        if self.converts:
            kernel = self._kernel
            return to_scipy(self._converted(kernel.formats[self._name], kernel.type_of(self._name).numpy))
        if not shares_with_scipy(self.packed):
            return to_scipy(self.packed)
        if self._view is None or not self._intact(self._view):
            self._view = view = to_scipy(self.packed)
            self._view_arrays = view.data, view.indices, view.indptr
            stored = (self.packed.arrays[name] for name in ("crd1", "pos1"))
            # Indices of a width that SciPy lacks are copied, and so miss what later calls write.
            self._view_is_live = all(map(np.may_share_memory, self._view_arrays[1:], stored))
        return self._view

    def _intact(self, view: Any) -> bool:
        """SciPy's in-place methods may have given the last result other arrays, or another shape."""
        data, indices, positions = self._view_arrays
        same = view.data is data and view.indices is indices and view.indptr is positions
        return same and self._view_is_live and view.shape == self.packed.shape


class PatternResult(SparseResult):
    def __init__(self, port: Port, kernel: Kernel, pattern: Packed) -> None:
        super().__init__(port, kernel)
        # The caller gets a copy of the structure, so that nothing it does can reach what the code reads.
        self._pattern = {name: array for name, array in pattern.arrays.items() if name != "values"}
        own = {
            name: array.copy() if port.tensor in kernel.outputs else array
            for name, array in self._pattern.items()
        }
        values = zeros(len(pattern.arrays["values"]), port.type.numpy, "The result")
        self._hold(pattern.shape, {**own, "values": values})
        self._lent = False

    def outgrown(self) -> bool:
        # The code writes only values, and the caller may have edited the structure of the last result.
        if self._lent:
            for name, array in self._pattern.items():
                self.packed.arrays[name][...] = array
            self._lent = False
        return False

    def value(self) -> Any:
        self._lent = shares_with_scipy(self.packed) or self.converts
        return super().value()


class AppendedResult(SparseResult):
    """A call that lacks room only counts. If the structure is `fixed`, that count holds for later ones.

    One thread that fills one list of entries may have more room than it needs, and is given plenty. Otherwise
    the room must be exact, since one thread's entries end where the next one's start.
    """

    def __init__(
        self,
        port: Port,
        kernel: Kernel,
        shape: tuple[int, ...],
        last_sizes: Array | None,
        fixed: bool,
        entries_read: int,
    ) -> None:
        super().__init__(port, kernel)
        format = port.format
        assert format
        self._layout, self._regions, self._fixed = layout_of(format, shape), regions(format), fixed
        self._counts = np.zeros((port.threads, len(self._regions), FIELDS), np.uint64)
        self._types = {**port.index_types, "values": port.type.numpy}
        self._takes_more_room = port.threads == len(self._regions) == 1 and not format.pads
        self.unsized = True
        with located(self._name):
            for depth, level in enumerate(format.levels):
                if not level.dense:
                    require_width(
                        level.size(shape) - 1, self._types[coordinate_array(format, depth)[0]], "coordinate"
                    )
            nothing = self._counts[:, :, END].copy()
            if self._takes_more_room:
                with suppress(LimitError):
                    self._allocate(nothing + self._plenty(last_sizes, entries_read))
                    return
            self._allocate(nothing if last_sizes is None or self._takes_more_room else last_sizes)

    def outgrown(self) -> bool:
        if self._fixed and not self.unsized:
            return False
        needed, self.unsized = self._counts[:, :, END] - self._counts[:, :, START], False
        if (needed == self.sizes).all():
            return False
        if self._takes_more_room and needed.item() <= self._room:
            self._use(needed)
            return False
        with located(self._name):
            self._allocate(needed)
        return True

    def trim(self) -> None:
        if self._takes_more_room and self._room > _GENEROSITY * len(self._values):
            copies = {name: aligned_copy(array) for name, array in self.packed.arrays.items()}
            self._hold(self.packed.shape, copies)

    def _plenty(self, last_sizes: Array | None, entries_read: int) -> int:
        guess = _GENEROSITY * entries_read if last_sizes is None else int(GROWTH * last_sizes.item())
        largest_position = 2 ** (8 * self._types[f"pos{self._regions[0].start}"].itemsize) - 1
        points = math.prod(self._layout.shape)
        return min(max(guess, entries_read), limits.MAX_ENTRIES, largest_position, _GENEROSITY * points)

    def _allocate(self, entries: Array) -> None:
        """Makes room for this many entries, by thread and by region, and for a spare one for each thread."""
        threads, counts, types = self._port.threads, self._counts, self._types
        counts[:, :, LIMIT] = np.cumsum(entries, axis=0)
        counts[:, :, START] = counts[:, :, LIMIT] - entries
        counts[:, :, SPARE] = counts[-1, :, LIMIT] + np.arange(threads, dtype=np.uint64)[:, None]
        totals = counts[-1, :, LIMIT].tolist()
        sizes = self._array_sizes(totals, threads)
        what = f"A result of {self._array_sizes(totals, 0)['values']:,} entries"
        needed = sum(size * types[name].itemsize for name, size in sizes.items())
        require_memory(needed * (4 if self.converts else 1), what)
        for region, total in zip(self._regions, totals):
            limits.require_within(total, limits.MAX_ENTRIES, "The number of entries in the result")
            require_width(total, types[f"pos{region.start}"], "position")
        self._room = sum(totals)
        self._whole = {name: empty((size,), types[name], what) for name, size in sizes.items()}
        self._use(entries)

    def _use(self, entries: Array) -> None:
        """The result is the start of each array, and the code has the whole of it."""
        self.sizes = entries
        used = self._array_sizes(entries.sum(axis=0).tolist(), 0)
        self._hold(self._layout.shape, {name: self._whole[name][:size] for name, size in used.items()})
        named = {**self._whole, "counts": self._counts}.items()
        self.arrays = {f"{self._port.name}.{name}": array for name, array in named}

    def _array_sizes(self, totals: list[int], spare: int) -> dict[str, int]:
        return self._layout.array_sizes({region.start: n + spare for region, n in zip(self._regions, totals)})
