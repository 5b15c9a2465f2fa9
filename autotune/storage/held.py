"""A bound sparse operand: a private copy, the forms that it is stored in, and new values for them all."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from scipy import sparse

from autotune import pickles
from autotune.errors import DataError, MisfitError, located
from autotune.frozen import cached_property
from autotune.language.extents import Problem
from autotune.language.formats import Format
from autotune.levels.packing import starts_of_runs
from autotune.native.arrays import Array, aligned_copy, contiguous
from autotune.native.indexing import equal, gather
from autotune.storage.checking import Checked, Prepared, checked, numeric_array, values_of, with_values
from autotune.storage.entries import Entries, sort_order
from autotune.storage.foreign import SparseArrays, adopted, is_sparse
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Packed, index_types
from autotune.storage.unpack import to_entries
from autotune.storage.values import DType, converted

_WITH_INDEX_ARRAYS = ("coo", "csr", "csc", "bsr", "gcxs")
_Form = tuple[Format, tuple[tuple[str, DType], ...]]
"""A format, and the types of its index arrays."""


class HeldTensor(Prepared):
    """Its values stay in the order in which the caller's array had them, with any duplicates."""

    def __init__(self, operand: Any, dtype: DType, takes_data: bool = True, copy: bool = True) -> None:
        """Without `copy`, it uses the arrays themselves, which nothing else may then write to."""
        operand = adopted(operand)
        self._takes_data = takes_data and getattr(operand, "format", None) in _WITH_INDEX_ARRAYS
        self._arrays = _own_arrays(_with_index_arrays(operand), dtype, aligned_copy if copy else contiguous)
        self._source = checked(self._arrays)
        self._values = values_of(self._source)
        may_move = self._takes_data and isinstance(self._source, Entries) and sparse.issparse(operand)
        self._unsorted_original = operand if may_move and not operand.has_canonical_format else None
        """SciPy may yet sort it in place, as `A.max()` does, which changes the order of its `data`."""
        self.shape, self.dtype, self.count = self._arrays.shape, dtype, len(self._values)
        self.by_columns = self._arrays.format == "csc"
        # A form that no call uses any more is neither kept nor updated.
        self._forms: WeakValueDictionary[_Form, Packed] = WeakValueDictionary()
        self._gathers: dict[_Form, Array | None] = {}
        self._ahead: tuple[Array, Array] | None = None
        """The values of a form, and its gather, while they are newer than the copy's."""
        self._was_read = False
        self.repackings = 0
        """Rises when new values make it drop a form, which the calls that used it must then ask for again."""

    @property
    def arrays(self) -> SparseArrays:
        """The copy, as a sparse operand."""
        self.catch_up()
        return self._arrays

    @property
    def source(self) -> Checked:
        self.catch_up()
        return self._source

    def packed(self, format: Format, types: Mapping[str, DType]) -> Packed:
        form = format, tuple(types.items())
        if (packed := self._forms.get(form)) is None:
            packed = self._forms[form] = pack(self.source, format, self.dtype, False, types)
            self._gathers.pop(form, None)
        return packed

    def values_from(self, given: Any) -> Array:
        """The values to `assign`, from a sparse array of the same pattern or from its `data`."""
        given = adopted(given)
        if not is_sparse(given):
            return self._from_data(numeric_array(given))
        if tuple(given.shape) != self.shape:
            raise DataError(f"It has the shape {tuple(given.shape)}, but was bound with {self.shape}.")
        given = _with_index_arrays(given)
        if _same_layout(given, self._arrays):
            return converted(numeric_array(given.data), self.dtype).ravel()[: self.count]
        return self._reordered(to_entries(checked(given)))

    def assign(self, values: Array) -> None:
        stored = {form: packed.arrays["values"] for form, packed in self._forms.items()}
        apart = {
            form: array for form, array in stored.items() if not np.may_share_memory(array, self._values)
        }
        for form in apart.keys() - self._gathers.keys():
            self._gathers[form] = self._gather_for(form)
        copy_is_used = self._was_read or len(apart) < len(stored)
        self._ahead, self._was_read = None, False
        for form, array in apart.items():
            if (sources := self._gathers[form]) is None:
                del self._forms[form]
                self.repackings += 1
            elif self._merges(form[0]):
                gather(array, self._pattern.summed(values), sources)
            else:
                gather(array, values, sources)
                # Filling the copy would take half as long again, and can wait until it is read.
                self._ahead = self._ahead if copy_is_used or form[0].part else (array, sources)
        if self._ahead is None:
            self._values[...] = values

    def catch_up(self) -> None:
        """Gives the copy the latest values."""
        self._was_read = True
        if self._ahead is not None:
            stored, sources = self._ahead
            values = np.empty(self.count + 1, self.dtype)
            values[sources] = stored
            self._values[...], self._ahead = values[1:], None

    def __reduce__(self) -> tuple[Any, ...]:
        # The copy cannot watch the original. Sorting a COO array with duplicates shortens it, which shows.
        shows = self._unsorted_original is None or (self._arrays.format == "coo" and self._has_duplicates)
        return pickles.reduced("held operand", **vars(self.arrays), takes_data=self._takes_data and shows)

    def _from_data(self, data: Array) -> Array:
        if data.ndim == 2 and data.shape == self.shape:
            raise DataError("A dense matrix has no pattern. Pass a sparse array with the one that was bound.")
        if not self._takes_data:
            raise DataError(
                "The order of its data is not known: it was bound in a form that keeps no list of its "
                "values, or was unsorted and has been pickled since. Pass a sparse array with its pattern, "
                "or bind a sorted CSR, CSC, COO or BSR array."
            )
        if (original := self._unsorted_original) is not None:
            if data is original.data:
                return self.values_from(original)
            if original.data.shape == self._arrays.data.shape and not _same_layout(original, self._arrays):
                raise DataError(
                    "SciPy has sorted the array in place since it was bound, so these values could be in "
                    "either order. Pass a sparse array with its pattern, or call sum_duplicates() on the "
                    "array before you bind it."
                )
        if data.shape != self._arrays.data.shape:
            raise DataError(
                f"The new values have the shape {data.shape}, but its data has {self._arrays.data.shape}. "
                "Pass a sparse array with its pattern, or that array's data."
            )
        return converted(data, self.dtype).ravel()[: self.count]

    def _reordered(self, entries: Entries) -> Array:
        """The values of an array that lists the same coordinates in another way."""
        own, other = self._pattern, _Pattern(entries)
        if not all(map(np.array_equal, own.coordinates, other.coordinates)):
            raise DataError(
                f"Its pattern, of {other.count:,} entries, differs from the one of {own.count:,} that was "
                "bound. Explicit zeros count as entries. For another pattern, start again from the new array."
            )
        values = _negative_zeros(self.count, self.dtype)
        new = converted(entries.values, self.dtype)
        if other.count < len(new) and new.itemsize < 8:
            # A sum of duplicates that the type cannot hold is refused, like any other such value.
            new = new.astype(np.int64 if new.dtype.kind in "iub" else np.float64)
        values[own.firsts] = converted(other.summed(new), self.dtype)
        return values

    @cached_property
    def _pattern(self) -> _Pattern:
        return _Pattern(to_entries(self._source))

    @property
    def _has_duplicates(self) -> bool:
        return isinstance(self._source, Entries) and self._pattern.count < self.count

    def _merges(self, format: Format) -> bool:
        return format.levels[-1].unique and self._has_duplicates

    def _gather_for(self, form: _Form) -> Array | None:
        """For each stored value, which entry it is, counting from 1 after any merging, or 0 for padding.

        It is found by packing those numbers in place of the values, so it serves any format. None if the
        values decide more than that, as where they are coded.
        """
        if form[0].values or form[0].triangle:
            return None
        (format, types), values, real = form, values_of(self.source), self._forms[form].arrays
        values = self._pattern.summed(values) if self._merges(format) else values
        numbers = np.arange(1, len(values) + 1, dtype=np.float64)
        numbered = (
            Entries(self.shape, self._pattern.coordinates, numbers)
            if self._merges(format)
            else with_values(self.source, numbers)
        )
        try:
            arrays = dict(pack(numbered, format, numbers.dtype, False, dict(types)).arrays)
        except MisfitError:
            return None
        sources = arrays.pop("values").astype(np.uint32)
        if sources.shape != real["values"].shape or sources.max(initial=0) > len(values):
            return None
        if np.count_nonzero(sources) < len(values) and not format.part:
            return None
        if not all(np.array_equal(array, real[name]) for name, array in arrays.items()):
            return None
        gathered = np.empty_like(real["values"])
        gather(gathered, values, sources)
        # Duplicates may be summed in another order than in packing.
        same = np.allclose if self._merges(format) else np.array_equal
        return sources if same(gathered, real["values"], equal_nan=True) else None


def unpickled(takes_data: bool, **arrays: Any) -> HeldTensor:
    return HeldTensor(SparseArrays(**arrays), arrays["data"].dtype, takes_data)


class HeldOperands(Operands):
    """Operands of which some are `HeldTensor`. Those are not checked again, and keep their packed forms."""

    def __init__(self, problem: Problem, given: Mapping[str, Any]) -> None:
        self._held = {name: operand for name, operand in given.items() if isinstance(operand, HeldTensor)}
        self.held_forms: list[Packed] = []
        """Those that were asked for. They follow new values for as long as this list is kept."""
        sources = {name: held.source for name, held in self._held.items()}
        super().__init__(problem, {**given, **sources}, copy=False)

    def prepared(self, tensor: str) -> Prepared | None:
        return self._held.get(tensor) or super().prepared(tensor)

    def packed(self, tensor: str, format: Format, types: Mapping[str, DType] | None = None) -> Packed:
        if tensor not in self._held:
            return super().packed(tensor, format, types)
        types = types or index_types(format, self._compiled_for.shapes[tensor])
        with located(tensor):
            self.held_forms.append(self._held[tensor].packed(format, types))
        return self.held_forms[-1]


class _Pattern:
    """The distinct coordinates of a list of entries, sorted."""

    def __init__(self, entries: Entries) -> None:
        order = sort_order(entries.coordinates, entries.shape)
        order = np.arange(len(entries.values)) if order is None else order
        starts = starts_of_runs([column[order] for column in entries.coordinates], len(order))
        self.firsts = order[starts]
        """For each, the first entry that has it."""
        self.coordinates = tuple(column[self.firsts] for column in entries.coordinates)
        self.count = len(self.firsts)
        self._places = np.empty(len(order), np.intp)
        self._places[order] = np.cumsum(starts) - 1

    def summed(self, values: Array) -> Array:
        sums = _negative_zeros(self.count, values.dtype)
        with np.errstate(all="ignore"):
            np.add.at(sums, self._places, values)
        return sums


def _negative_zeros(count: int, dtype: DType) -> Array:
    """Adding one changes no value, where adding 0.0 would change a -0.0."""
    return np.full(count, complex(-0.0, -0.0) if dtype.kind == "c" else -0.0).astype(dtype)


def _with_index_arrays(operand: Any) -> Any:
    if getattr(operand, "format", None) in _WITH_INDEX_ARRAYS:
        return operand
    entries = to_entries(checked(operand))
    return SparseArrays("coo", entries.shape, entries.values, entries.coordinates)


def _index_arrays(operand: Any) -> tuple[Any, ...]:
    return tuple(operand.coords) if operand.format == "coo" else (operand.indptr, operand.indices)


def _own_arrays(operand: Any, dtype: DType, taken: Callable[[Array], Array]) -> SparseArrays:
    # What is no array of integers stays as it is, for the check to refuse.
    indices = tuple(
        taken(array) if isinstance(array, np.ndarray) and array.dtype.kind in "iu" else array
        for array in _index_arrays(operand)
    )
    shape, data = tuple(map(int, operand.shape)), taken(converted(numeric_array(operand.data), dtype))
    if operand.format == "coo":
        return SparseArrays("coo", shape, data, indices)
    axes = getattr(operand, "compressed_axes", ())
    return SparseArrays(operand.format, shape, data, (), indices[0], indices[1], axes)


def _same_layout(given: Any, own: SparseArrays) -> bool:
    if (given.format, np.shape(given.data)) != (own.format, own.data.shape):
        return False
    same_axes = getattr(given, "compressed_axes", ()) == own.compressed_axes
    return same_axes and all(map(equal, _index_arrays(given), _index_arrays(own)))
