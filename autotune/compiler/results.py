"""The arrays that a call writes its output to, and how they become what the caller gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from autotune import limits
from autotune.compiler.lowering.sparse_output import END, FIELDS, LIMIT, SPARE, START, regions
from autotune.compiler.plan import Plan
from autotune.errors import located
from autotune.language import Format
from autotune.memory import require_memory
from autotune.storage.operands import Operands
from autotune.storage.pack import pack
from autotune.storage.packed import Array, Packed, coordinate_array, empty, index_types, require_width, zeros
from autotune.storage.unpack import shares_with_scipy, to_scipy


class Result:
    """A dense output."""

    converts = False
    unsized = False
    sizes: Array | None = None

    def __init__(self, name: str, values: Array) -> None:
        self.arrays = {name: values}
        self._values = values

    def outgrown(self) -> bool:
        """Whether the last call lacked room. If so, `arrays` now has enough, and the call must be redone."""
        return False

    def poison(self) -> None:
        self._values.fill(np.nan)

    def value(self) -> Any:
        return self._values


class SparseResult(Result):
    def __init__(self, plan: Plan, format: Format) -> None:
        self._plan, self._format = plan, format
        self._name = plan.kernel.output.tensor
        wanted = plan.kernel.formats[self._name]
        self.converts = format.levels != wanted.levels or not plan.output.in_order
        # A result has no repeats, even where its format would allow them.
        self._wanted = replace(wanted, levels=(*wanted.levels[:-1], replace(wanted.levels[-1], unique=True)))

    def _hold(self, arrays: dict[str, Array]) -> None:
        self.packed = Packed(self._format, self._plan.problem.output_shape, arrays)
        self._values = arrays["values"]
        self._view: Any = None
        self.arrays = {f"{self._name}.{name}": array for name, array in arrays.items()}

    def value(self) -> Any:
        if self.converts:
            with located(self._name):
                return to_scipy(pack(self.packed, self._wanted, self._values.dtype, copy=False))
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
    def __init__(self, plan: Plan, pattern: Packed) -> None:
        super().__init__(plan, pattern.format)
        # The caller gets a copy of the structure, so that nothing it does can reach what the code reads.
        self._pattern = {name: array for name, array in pattern.arrays.items() if name != "values"}
        values = zeros(len(pattern.arrays["values"]), plan.kernel.numpy_dtype, "The result")
        self._hold({**{name: array.copy() for name, array in self._pattern.items()}, "values": values})
        self._lent = False

    def value(self) -> Any:
        # The code writes only values, and the caller may have edited the structure of the last result.
        if self._lent:
            for name, array in self._pattern.items():
                self.packed.arrays[name][...] = array
        self._lent = shares_with_scipy(self.packed) or self.converts
        return super().value()


class _AppendedResult(SparseResult):
    """The first call only counts. The sparse operands alone decide the structure, so the count holds."""

    def __init__(self, plan: Plan, format: Format, guess: Array | None) -> None:
        super().__init__(plan, format)
        self._regions = regions(format)
        self._counts = np.zeros((plan.threads, len(self._regions), FIELDS), np.uint64)
        self._types = index_types(format, plan.problem.output_shape)
        self.unsized = True
        with located(self._name):
            for depth, level in enumerate(format.levels):
                if not level.dense:
                    largest = level.size(plan.problem.output_shape) - 1
                    require_width(largest, self._types[coordinate_array(format, depth)[0]], "coordinate")
            self._allocate(self._counts[:, :, END].copy() if guess is None else guess)

    def outgrown(self) -> bool:
        if not self.unsized:
            return False
        needed = self._counts[:, :, END] - self._counts[:, :, START]
        if outgrown := bool((needed != self.sizes).any()):
            with located(self._name):
                self._allocate(needed)
        self.unsized = False
        return outgrown

    def _allocate(self, entries: Array) -> None:
        """Makes room for this many entries, by thread and by region, and for a spare one for each thread."""
        threads, counts, self.sizes = self._plan.threads, self._counts, entries
        counts[:, :, LIMIT] = np.cumsum(entries, axis=0)
        counts[:, :, START] = counts[:, :, LIMIT] - entries
        counts[:, :, SPARE] = counts[-1, :, LIMIT] + np.arange(threads, dtype=np.uint64)[:, None]
        totals = [int(total) for total in counts[-1, :, LIMIT]]
        sizes = self._array_sizes(totals, threads)
        types = {**self._types, "values": self._plan.kernel.numpy_dtype}
        what = f"A result of {self._array_sizes(totals, 0)['values']:,} entries"
        require_memory(
            sum(size * types[name].itemsize for name, size in sizes.items()) * (4 if self.converts else 1),
            what,
        )
        for region, total in zip(self._regions, totals):
            limits.require_within(total, limits.MAX_ENTRIES, "The number of entries in the result")
            require_width(total, types[f"pos{region.start}"], "position")
        arrays = {name: empty((size,), types[name], what) for name, size in sizes.items()}
        self._hold({name: arrays[name][:size] for name, size in self._array_sizes(totals, 0).items()})
        self.arrays = {f"{self._name}.{name}": array for name, array in {**arrays, "counts": counts}.items()}

    def _array_sizes(self, totals: list[int], spare: int) -> dict[str, int]:
        sizes, parents = {}, 1
        for depth, level in enumerate(self._format.levels):
            if level.dense:
                parents *= level.size(self._plan.problem.output_shape)
                continue
            if level.kind != "singleton":
                sizes[f"pos{depth}"] = 2 * parents if level.kind == "loose_compressed" else parents + 1
            parents = totals[self._regions.index(self._format.region(depth))] + spare
            name, stride, _ = coordinate_array(self._format, depth)
            sizes[name] = parents * stride
        return {**sizes, "values": parents}


def result_for(plan: Plan, operands: Operands, out: Array | None, sizes: Array | None) -> Result:
    kernel, output = plan.kernel, plan.output
    if output.format is None:
        fresh = empty(plan.problem.output_shape, kernel.numpy_dtype, "The result") if out is None else out
        return Result(kernel.output.tensor, fresh)
    if output.pattern is None:
        return _AppendedResult(plan, output.format, sizes)
    source = plan.inputs[output.pattern]
    assert source.format
    return PatternResult(plan, operands.packed(source.access.tensor, source.format))
