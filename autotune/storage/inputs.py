"""Gives a kernel its inputs: a matrix, any operands that the user binds, and seeded ones for the rest."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from autotune.errors import DataError, MisfitError
from autotune.language import Format, Kernel
from autotune.language.extents import Problem, UnknownExtentError, infer_problem
from autotune.memory import require_memory
from autotune.storage import sources
from autotune.storage.operands import Operands, problem_for, require_names
from autotune.storage.packed import Array, empty
from autotune.storage.statistics import Statistics, statistics_of

_DENSEST = 0.3
_MOST_ENTRIES = 2**20
_MOST_PER_ROW = 32


@dataclass(frozen=True)
class Inputs:
    problem: Problem
    arrays: dict[str, Any]
    notes: tuple[str, ...] = ()
    """Where each input that the user did not give came from."""

    def operands(self) -> Operands:
        """Packed once here, so that data which does not fit its format is refused before any build."""
        operands = Operands(self.problem, self.arrays)
        for tensor in self.problem.kernel.sparse_inputs:
            operands.packed(tensor, self.problem.kernel.formats[tensor])
        return operands

    def statistics(self) -> dict[str, Statistics]:
        present = (tensor for tensor in self.problem.kernel.sparse_inputs if tensor in self.arrays)
        return {tensor: statistics_of(self.arrays[tensor]) for tensor in present}


def default_source(kernel: Kernel, bound: Mapping[str, Any]) -> sources.Source | None:
    """The sample for when no matrix is named. None where the sizes or the format ask for other data."""
    if kernel.matrix is None or kernel.matrix in bound:
        return None
    sample = sources.sample(kernel.rank(kernel.matrix))
    if sample is None:
        return None
    tensor = sample.load()
    with suppress(UnknownExtentError):
        if problem_for(kernel, _fitted(kernel, bound)).shapes[kernel.matrix] != tensor.shape:
            return None
    try:
        inputs_for(kernel, tensor, bound).operands()
    except MisfitError:
        return None
    except UnknownExtentError:
        pass
    return sample


def inputs_for(kernel: Kernel, matrix: Any = None, bound: Mapping[str, Any] | None = None) -> Inputs:
    given = given_inputs(kernel, matrix, bound or {})
    if not (missing := [tensor for tensor in kernel.inputs if tensor not in given.arrays]):
        return given
    generated = {tensor: _generated(given.problem, tensor) for tensor in missing}
    note = f"{', '.join(missing)} {'are' if missing[1:] else 'is'} generated from a fixed seed"
    return Inputs(given.problem, given.arrays | generated, (*given.notes, note))


def given_inputs(kernel: Kernel, matrix: Any, bound: Mapping[str, Any]) -> Inputs:
    """Without those that are yet to be generated."""
    given, notes = _fitted(kernel, bound), []
    if matrix is not None:
        if kernel.matrix is None:
            advice = (
                "Run it alone"
                if kernel.sparse_inputs
                else f"Give an input a format, as in --format {kernel.inputs[0]}=csr"
            )
            raise MisfitError(f"The kernel takes no matrix. {advice}, or bind an operand with --input.")
        if kernel.matrix in given:
            raise DataError(f"{kernel.matrix} is given twice: as the MATRIX, and with --input.")
        given |= _fitted(kernel, {kernel.matrix: matrix})
        first = given[kernel.matrix]
        for tensor in (tensor for tensor in kernel.sparse_inputs if tensor not in given):
            for shared, wording in [(first, "the same"), *([(first.T, "its transpose")] * (first.ndim == 2))]:
                if _shares(kernel, given, tensor, shared.shape):
                    given[tensor] = shared
                    notes.append(f"{tensor} is {wording}{' matrix' * (shared is first)}")
                    break
    problem = problem_for(kernel, given)
    if changed := [
        f"{v} = {problem.extents[v]:,}" for v, n in kernel.sizes.items() if problem.extents[v] != n
    ]:
        notes.append(f"the data overrides the stated sizes with {', '.join(changed)}")
    return Inputs(problem, given, tuple(notes))


def _fitted(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, Any]:
    """Matrix files hold a vector as one column or row, and a scalar as one element."""
    require_names(kernel, given, complete=False)
    fitted = dict(given)
    for tensor, array in given.items():
        if kernel.rank(tensor) == 1 and array.ndim == 2 and 1 in array.shape:
            fitted[tensor] = (sparse.coo_array(array) if sparse.issparse(array) else array).reshape(-1)
        elif kernel.rank(tensor) == 0 and math.prod(array.shape) == 1:
            fitted[tensor] = np.asarray(array.sum())
    return fitted


def _shares(kernel: Kernel, given: Mapping[str, Any], tensor: str, shape: tuple[int, ...]) -> bool:
    """Whether one more input can take this shape, and leave the stated sizes as they are without it."""
    shapes = {name: array.shape for name, array in given.items()}
    without = infer_problem(kernel, shapes, fallback=1).extents
    try:
        extents = infer_problem(kernel, {**shapes, tensor: shape}, fallback=1).extents
    except MisfitError:
        return False
    return all(extents[loop] == without[loop] for loop in kernel.sizes)


def _generated(problem: Problem, tensor: str) -> Any:
    random = np.random.default_rng(zlib.crc32(tensor.encode()))
    shape, kernel = problem.shapes[tensor], problem.kernel
    if tensor not in kernel.formats:
        return _values(random, shape, kernel.numpy_dtype, f"The operand {tensor}, of shape {shape},")
    size = math.prod(shape)
    count = min(_DENSEST * size, 2 * size**0.7, _MOST_ENTRIES)
    count = min(count, _MOST_PER_ROW * max(shape)) if len(shape) == 2 else count
    columns = np.unique([random.integers(max(1, n), size=math.ceil(count)) for n in shape], axis=1)
    columns = _thinned(columns, kernel.formats[tensor], random)
    values = _values(random, (columns.shape[1],), np.dtype(np.float64), tensor)
    generated = sparse.coo_array((values, tuple(columns)), shape=shape)
    return generated.tocsr() if len(shape) == 2 and shape[0] <= _MOST_ENTRIES else generated


def _values(random: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> Array:
    """Of either sign and never near zero, so that the check notices any one term that is lost."""
    require_memory(2 * math.prod(shape) * dtype.itemsize, what)
    values = empty(shape, dtype, what)
    random.random(dtype=dtype, out=values)
    values *= 2
    values -= 1
    values += np.copysign(dtype.type(0.5), values)
    return values


def _thinned(columns: Array, format: Format, random: np.random.Generator) -> Array:
    """As many entries as the format holds: n in a structured group, one under a lone singleton's parent."""
    columns = columns[:, random.permutation(columns.shape[1])]
    if format.position_width:
        columns = columns[:, : 2**format.position_width - 1]
    for depth, level in enumerate(format.levels):
        lone_singleton = format.kinds[format.region(depth).start] == "singleton"
        if depth and (most := level.group or int(lone_singleton)):
            above = [columns[v.dimension] // (v.block or 1) for v in format.levels[:depth]]
            order = np.lexsort(above)
            parents = np.unique(np.array(above)[:, order], axis=1, return_index=True, return_inverse=True)
            columns = columns[:, order[np.arange(len(order)) - parents[1][parents[2].ravel()] < most]]
    return columns
