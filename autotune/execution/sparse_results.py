"""The arrays that a call builds a sparse result in, and how they become what the caller gets."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune import limits
from autotune.errors import LimitError, located
from autotune.execution.counts import END, FIELDS, LIMIT, SPARE, START, regions
from autotune.execution.interface import Interface, Port
from autotune.execution.results import poison
from autotune.execution.slots import Slots
from autotune.frozen import replace
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.levels.layout import coordinate_array, layout_of
from autotune.memory import require_memory
from autotune.native.arrays import Array, aligned_copy, empty, zeros
from autotune.storage.pack import pack
from autotune.storage.packed import Packed, require_width
from autotune.storage.unpack import compressed_matrix, shares_with_scipy, to_scipy

# Room that is never written costs no memory. A first guess is this many times the entries that are read.
_GENEROSITY = 4
# A later guess is this many times the last result.
_GROWTH = 1.25
# Fewer entries always fit, and aligning their arrays would take a good part of the call.
_FEW_ENTRIES = 2**18
_RELEASED: Any = None


def sparse_result(
    port: Port, shape: tuple[int, ...], interface: Interface, slots: Slots, last_sizes: Mapping[str, Any]
) -> SparseResult:
    assert port.format
    kind: type[SparseResult] = CountedResult
    if port.pattern or port.structure:
        kind = PatternResult
    elif port.threads == len(regions(port.format)) == 1 and not port.format.pads:
        kind = GrowingResult
    result = kind(port, shape, interface, slots)
    result.sizes = last_sizes.get(port.tensor)
    return result


class SparseResult(ABC):
    """It has arrays from `allocate` until `release`."""

    def __init__(self, port: Port, shape: tuple[int, ...], interface: Interface, slots: Slots) -> None:
        assert port.format
        self.port, self._format, self._shape, self._slots = port, port.format, shape, slots
        self._kernel, self._name = interface.problem.kernel, port.tensor
        self.converts = port.tensor in self._kernel.outputs and self.needs_converting(port, self._kernel)
        self._is_fixed = interface.structure_is_fixed
        """Whether the entries of one run are those of the later ones."""
        self.sizes: Any = None
        """What the last call needed."""
        self.release()

    @abstractmethod
    def allocate(self, read: Mapping[str, Packed]) -> None:
        """Puts new arrays into its slots. `read` has the sparse tensors that the code reads, by storage."""

    def is_stale(self, read: Mapping[str, Packed]) -> bool:
        """Whether its arrays were made for other entries than `read` now has."""
        return False

    @abstractmethod
    def outgrown(self) -> bool:
        """Whether the last run lacked room. If so, it now has enough, and the run must be redone."""

    @property
    def packed(self) -> Packed:
        """The same object for as long as the code writes the same arrays."""
        return self._held

    def release(self) -> None:
        self.has_arrays = False
        self.unsized = True
        """Whether the next run may find that it lacks room."""
        self.merged: Packed | None = None
        """The last run's list of entries, as it was first summed."""
        self._held = self._view = self._view_arrays = self._whole = _RELEASED

    def accept(self, out: Any, free: Mapping[str, Any], used: list[Array]) -> bool:
        """Only a dense result can go to an `out`."""
        return out is None

    def poison(self) -> None:
        if self.has_arrays:
            poison(self.packed.arrays["values"])

    @staticmethod
    def needs_converting(port: Port, kernel: Kernel) -> bool:
        """Whether an output is built in another form than the kernel gives it."""
        assert port.format
        same_levels = port.format.levels == kernel.formats[port.tensor].levels
        return not (same_levels and port.in_order and port.type == kernel.type_of(port.tensor))

    def packed_for(self, reader: Port) -> Packed:
        """As a later phase reads it. Where that needs no converting, it shows what later calls write."""
        assert reader.format
        if self.port.in_order and (reader.format, reader.type) == (
            self.port.format,
            self.port.type,
        ):
            return self.packed
        return self._converted(reader.format, reader.type.numpy, reader.index_types)

    def structure_for(self, inspected: Port) -> Packed:
        """Its entries, for code that will compute only values. For a list, `places` has where each went."""
        if self.port.in_order:
            return self.packed
        merged, listed = self.packed_for(inspected), self.packed.arrays
        places = np.arange(len(merged.arrays["values"]))
        if len(places):
            numbered = compressed_matrix(replace(merged, arrays={**merged.arrays, "values": places}))
            places = numbered[listed["crd0"], listed["crd1"]]
        return replace(
            merged, arrays={**merged.arrays, "places": aligned_copy(places, merged.arrays["pos1"].dtype)}
        )

    def _converted(self, format: Format, dtype: Any, types: Any = None) -> Packed:
        # A result has no repeats, even where its format would allow them.
        unique = replace(format, levels=(*format.levels[:-1], replace(format.levels[-1], unique=True)))
        # Another format would add the repeats up in another order, and its readers would see other values.
        source = self.merged if self.merged and self.merged.format != unique else self.packed
        with located(self._name):
            summed = pack(source, unique, self.packed.arrays["values"].dtype, False, types)
        if not (self.port.in_order or self.merged or format.pads):
            self.merged = summed
        values = summed.arrays["values"]
        # As generated code does, a narrowing drops the imaginary part, and is silent about what does not fit.
        with np.errstate(invalid="ignore", over="ignore"):
            values = (values if np.dtype(dtype).kind in "cb" else values.real).astype(dtype, copy=False)
        return Packed(format, summed.shape, {**summed.arrays, "values": np.ascontiguousarray(values)})

    def _hold(self, arrays: dict[str, Array]) -> None:
        self._held, self._view, self.has_arrays = Packed(self._format, self._shape, arrays), None, True

    def hand_over(self) -> Any:
        """The value, for a caller who will keep it."""
        if not self.converts:
            return to_scipy(self.packed)
        kernel = self._kernel
        return to_scipy(self._converted(kernel.formats[self._name], kernel.type_of(self._name).numpy))

    def value(self) -> Any:
        """Where it can be, the same view as after the last call."""
        if self.converts or not shares_with_scipy(self.packed):
            return SparseResult.hand_over(self)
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
    """It has the entries of an operand, or those that an inspector found."""

    def allocate(self, read: Mapping[str, Packed]) -> None:
        port = self.port
        self._source = self._source_in(read)
        arrays = {name: self._source.arrays[name] for name in (*port.index_types, "values")}
        # The code may skip an operand's padding, but no entry that an inspector found.
        new = empty if port.structure else zeros
        values = new(arrays.pop("values").shape, port.type.numpy, "The result")
        # The caller gets a copy of the structure, so that nothing it does can reach what the code reads.
        own = (
            {name: array.copy() for name, array in arrays.items()}
            if port.tensor in self._kernel.outputs
            else arrays
        )
        self._hold({**own, "values": values})
        self._slots.put_parts(port.name, self.packed.arrays)
        self._pattern, self._needs_structure, self.unsized = arrays, False, False

    def release(self) -> None:
        super().release()
        self._pattern, self._source = {}, _RELEASED

    def is_stale(self, read: Mapping[str, Packed]) -> bool:
        return not self._is_fixed and self._source_in(read) is not self._source

    def outgrown(self) -> bool:
        # The code writes only values. The caller may have edited the structure, or its entries have moved.
        if self._needs_structure:
            for name, array in self._pattern.items():
                self.packed.arrays[name][...] = array
            self._needs_structure = False
        return False

    def value(self) -> Any:
        self._needs_structure = shares_with_scipy(self.packed) or self.converts or not self._is_fixed
        return super().value()

    def _source_in(self, read: Mapping[str, Packed]) -> Packed:
        return read[self.port.structure or self.port.pattern or ""]


class AppendedResult(SparseResult):
    """The code appends its entries, and only counts those that it lacks room for."""

    def __init__(self, port: Port, shape: tuple[int, ...], interface: Interface, slots: Slots) -> None:
        super().__init__(port, shape, interface, slots)
        format = self._format
        self._layout, self._regions = layout_of(format, shape), regions(format)
        self._types = {**port.index_types, "values": port.type.numpy}
        self._counts = np.zeros((port.threads, len(self._regions), FIELDS), np.uint64)
        slots.put(f"{port.name}.counts", self._counts)
        with located(self._name):
            for depth, level in enumerate(format.levels):
                if not level.dense:
                    type = self._types[coordinate_array(format, depth)[0]]
                    require_width(level.size(shape) - 1, type, "coordinate")

    def _array_sizes(self, totals: list[int], spare: int = 0) -> dict[str, int]:
        """`totals` has the entries of each region."""
        return self._layout.array_sizes({region.start: n + spare for region, n in zip(self._regions, totals)})

    def _require_room(self, totals: list[int]) -> None:
        sizes = self._array_sizes(totals)
        needed = sum(size * self._types[name].itemsize for name, size in sizes.items())
        with located(self._name):
            require_memory(needed * (4 if self.converts else 1), f"A result of {sizes['values']:,} entries")
            for region, total in zip(self._regions, totals):
                limits.require_within(total, limits.MAX_ENTRIES, "The number of entries in the result")
                require_width(total, self._types[f"pos{region.start}"], "position")


class CountedResult(AppendedResult):
    """Its room must be exact, since one thread's entries end where the next one's start."""

    def allocate(self, read: Mapping[str, Packed]) -> None:
        self._make_room(np.zeros_like(self._counts[:, :, END]) if self.sizes is None else self.sizes)

    def outgrown(self) -> bool:
        if self._is_fixed and not self.unsized:
            return False
        needed = self._counts[:, :, END] - self._counts[:, :, START]
        if lacked_room := bool((needed != self.sizes).any()):
            self._make_room(needed)
        self.unsized = False
        return lacked_room

    def _make_room(self, entries: Array) -> None:
        """For this many entries, by thread and by region, and for a spare one for each thread."""
        threads, counts, totals = self.port.threads, self._counts, entries.sum(axis=0).tolist()
        self._require_room(totals)
        sizes = self._array_sizes(totals, threads)
        whole = {name: empty((size,), self._types[name], "The result") for name, size in sizes.items()}
        counts[:, :, LIMIT] = np.cumsum(entries, axis=0)
        counts[:, :, START] = counts[:, :, LIMIT] - entries
        counts[:, :, SPARE] = counts[-1, :, LIMIT] + np.arange(threads, dtype=np.uint64)[:, None]
        self._slots.put_parts(self.port.name, whole)
        self._hold({name: whole[name][:size] for name, size in self._array_sizes(totals).items()})
        self.sizes = entries


class GrowingResult(AppendedResult):
    """One thread fills one list of entries. So it may have more room than it needs, and is given plenty."""

    def __init__(self, port: Port, shape: tuple[int, ...], interface: Interface, slots: Slots) -> None:
        super().__init__(port, shape, interface, slots)
        none, one = self._array_sizes([0]), self._array_sizes([1])
        self._parts = [(name, f"{port.name}.{name}", none[name], one[name] - none[name]) for name in none]
        """Each array's name, its buffer's, its length with no entries, and what each entry adds to that."""
        largest_position = 2 ** (8 * self._types[f"pos{self._regions[0].start}"].itemsize) - 1
        self._most_room = min(limits.MAX_ENTRIES, largest_position, _GENEROSITY * math.prod(shape))
        self._room = 0
        self._fields = self._counts.ravel().data
        self._is_matrix = self._format.kinds == ("dense", "compressed") and not self.converts

    @property
    def packed(self) -> Packed:
        """The start of each array. The code has the whole of it."""
        if self._held is _RELEASED:
            entries = min(self.sizes or 0, self._room)
            self._hold(
                {name: self._whole[name][: base + step * entries] for name, _, base, step in self._parts}
            )
        return self._held

    def allocate(self, read: Mapping[str, Packed]) -> None:
        entries_read = sum(len(packed.arrays["values"]) for packed in read.values()) if read else 0
        guess = _GENEROSITY * entries_read if self.sizes is None else int(_GROWTH * self.sizes)
        room = min(max(guess, entries_read), self._most_room)
        try:
            if room > max(_FEW_ENTRIES, self._room):
                self._require_room([room])
            self._make_room(room)
        except LimitError:
            self._require_room([0])
            self._make_room(0)

    def outgrown(self) -> bool:
        if self._is_fixed and not self.unsized:
            return False
        needed = self._fields[END]
        if lacked_room := needed > self._room:
            self._require_room([needed])
            self._make_room(needed)
        if self.unsized or needed != self.sizes:
            self._held = self._view = _RELEASED
        self.sizes, self.unsized = needed, False
        return lacked_room

    def hand_over(self) -> Any:
        if self._room > _GENEROSITY * self.sizes:
            self._hold({name: array.copy() for name, array in self.packed.arrays.items()})
        elif self._is_matrix:
            return compressed_matrix(Packed(self._format, self._shape, self._whole))
        return super().hand_over()

    def _make_room(self, room: int) -> None:
        """For this many entries, and a spare one."""
        whole = {}
        for name, _, base, step in self._parts:
            size, type = base + step * (room + 1), self._types[name]
            whole[name] = np.empty(size, type) if size < _FEW_ENTRIES else empty((size,), type, "The result")
        for name, buffer, _, _ in self._parts:
            self._slots.put(buffer, whole[name])
        self._whole, self.has_arrays, self.unsized = whole, True, True
        self._room = self._fields[LIMIT] = self._fields[SPARE] = room
