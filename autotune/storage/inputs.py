"""Gives a kernel its inputs: a matrix, any operands that the user binds, and seeded ones for the rest."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from autotune.errors import DataError, MisfitError, located
from autotune.frozen import frozen
from autotune.language.dimensions import equal_extents
from autotune.language.expression import Call, walk
from autotune.language.extents import Problem, UnknownExtentError, infer_problem
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.language.operators import OPERATORS
from autotune.language.types import TYPES
from autotune.memory import require_memory
from autotune.native.arrays import Array, aligned_copy, empty
from autotune.storage import sources
from autotune.storage.dominance import divided_matrices, with_dominant_diagonal
from autotune.storage.operand_statistics import sparse_statistics
from autotune.storage.operands import Operands, problem_for, require_names
from autotune.storage.statistics import Statistics
from autotune.storage.values import converted, fitting, for_scipy, is_half

_DENSEST = 0.3
_MOST_ENTRIES = 2**20
_MOST_PER_ROW = 32
_LARGEST_INTEGER = 3


@frozen
class Inputs:
    problem: Problem
    arrays: dict[str, Any]
    notes: tuple[str, ...] = ()
    """Where each input that the user did not give came from."""

    def operands(self) -> Operands:
        """Packed once here, so that data which does not fit its format is refused before any build."""
        # A call changes what it adds to, and `arrays` must stay as the reference found them.
        targets = {t: aligned_copy(self.arrays[t]) for t in self.problem.kernel.outputs if t in self.arrays}
        operands = Operands(self.problem, self.arrays | targets)
        for tensor in self.problem.kernel.sparse_inputs:
            operands.packed(tensor, self.problem.kernel.formats[tensor])
        return operands

    def statistics(self) -> dict[str, Statistics]:
        return sparse_statistics(self.problem.kernel, self.arrays)


def matrix_rank(kernel: Kernel) -> int:
    """Of the data that the kernel takes. A matrix stands for index arrays of any rank."""
    assert kernel.matrix
    return 2 if kernel.matrix in kernel.index_arrays else kernel.rank(kernel.matrix)


def default_source(kernel: Kernel, bound: Mapping[str, Any]) -> sources.Source | None:
    """The sample for when no matrix is named. None where the sizes or the format ask for other data."""
    if kernel.matrix is None or kernel.matrix in bound:
        return None
    sample = sources.sample(matrix_rank(kernel))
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
    generated |= {t: with_dominant_diagonal(generated[t]) for t in _divided(kernel) if t in generated}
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
        give = _give_entries if kernel.matrix in kernel.index_arrays else _give_matrix
        notes += give(kernel, kernel.matrix, matrix, given)
    for tensor in (tensor for tensor in given if tensor not in (*bound, *kernel.index_arrays)):
        if not _holds(kernel, tensor, given[tensor]):
            given[tensor] = _with_generated_values(kernel, tensor, given[tensor])
            notes.append(
                f"{tensor} has generated values, since {kernel.type_of(tensor)} cannot hold the matrix's"
            )
    problem = problem_for(kernel, given)
    for tensor in (tensor for tensor in _divided(kernel) if tensor in given and tensor not in bound):
        given[tensor] = with_dominant_diagonal(given[tensor])
        notes.append(
            f"{tensor} has a new diagonal that outweighs its rows, since the recurrence divides by it"
        )
    if changed := [
        f"{v} = {problem.extents[v]:,}" for v, n in kernel.sizes.items() if problem.extents[v] != n
    ]:
        notes.append(f"the data overrides the stated sizes with {', '.join(changed)}")
    return Inputs(problem, given, tuple(notes))


def _divided(kernel: Kernel) -> list[str]:
    return [tensor for tensor in divided_matrices(kernel) if not kernel.type_of(tensor).exact]


def _give_matrix(kernel: Kernel, name: str, matrix: Any, given: dict[str, Any]) -> list[str]:
    """Other sparse inputs share it, or its transpose, where the shape allows. Returns the notes."""
    given |= _fitted(kernel, {name: matrix})
    first, notes = given[name], []
    for tensor in (tensor for tensor in kernel.sparse_inputs if tensor not in given):
        for shared, wording in [(first, "the same"), *([(first.T, "its transpose")] * (first.ndim == 2))]:
            if _shares(kernel, given, tensor, shared.shape):
                given[tensor] = shared
                notes.append(f"{tensor} is {wording}{' matrix' * (shared is first)}")
                break
    return notes


def _give_entries(kernel: Kernel, name: str, matrix: Any, given: dict[str, Any]) -> list[str]:
    """A vector gets the entries' rows, and the next of its length their columns. A table gets both."""
    coordinates = np.array(sparse.coo_array(matrix).coords, np.int64)
    if kernel.rank(name) == 2:
        given[name] = np.ascontiguousarray(coordinates.T)
        return [f"{name} has the coordinates of each of the matrix's entries"]
    if kernel.rank(name) != 1:
        raise MisfitError(
            f"The index array {name} has rank {kernel.rank(name)}, so no matrix can stand for it."
        )
    equals = equal_extents(kernel)
    beside = (
        other
        for other in kernel.index_arrays
        if other != name and other not in given and kernel.rank(other) == 1
        if equals[other, 0] == equals[name, 0]
    )
    lists = dict(zip([name, *beside], coordinates))
    given |= lists
    nouns = "rows", "columns", *(f"coordinates {number}" for number in range(2, len(lists)))
    return [f"{array} has the {noun} of the matrix's entries" for array, noun in zip(lists, nouns)]


def _fitted(kernel: Kernel, given: Mapping[str, Any]) -> dict[str, Any]:
    """Matrix files hold a vector as one column or row, and a scalar as one element."""
    require_names(kernel, given, complete=False)
    fitted = dict(given)
    for tensor, array in given.items():
        if kernel.rank(tensor) == 1 and array.ndim == 2 and 1 in array.shape:
            fitted[tensor] = (sparse.coo_array(array) if sparse.issparse(array) else array).reshape(-1)
        elif kernel.rank(tensor) == 0 and math.prod(array.shape) == 1:
            fitted[tensor] = np.asarray(array.sum())
        if tensor in (*kernel.outputs, *kernel.index_arrays):
            target = fitted[tensor].toarray() if sparse.issparse(fitted[tensor]) else fitted[tensor]
            with located(tensor):
                fitted[tensor] = converted(target, kernel.type_of(tensor).numpy)
    return fitted


def _holds(kernel: Kernel, tensor: str, matrix: Any) -> bool:
    """False where an exact type cannot hold a matrix's values, though its pattern is still worth timing."""
    if (element := kernel.type_of(tensor)).exact:
        try:
            fitting(matrix.data if sparse.issparse(matrix) else matrix, element.numpy)
        except MisfitError:
            return False
    return True


def _with_generated_values(kernel: Kernel, tensor: str, matrix: Any) -> Any:
    listed = matrix.copy() if sparse.issparse(matrix) else sparse.coo_array(matrix)
    listed.data = _entry_values(_generator(tensor), len(listed.data), kernel, tensor)
    return listed


def _shares(kernel: Kernel, given: Mapping[str, Any], tensor: str, shape: tuple[int, ...]) -> bool:
    """Whether one more input can take this shape, and leave the stated sizes as they are without it."""
    shapes = {name: array.shape for name, array in given.items()}
    without = infer_problem(kernel, shapes, fallback=1).extents
    try:
        extents = infer_problem(kernel, {**shapes, tensor: shape}, fallback=1).extents
    except MisfitError:
        return False
    return all(extents[loop] == without[loop] for loop in kernel.sizes)


def _generator(tensor: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(tensor.encode()))


def _generated(problem: Problem, tensor: str) -> Any:
    random = _generator(tensor)
    shape, kernel = problem.shapes[tensor], problem.kernel
    if tensor in kernel.index_arrays:
        dtype = kernel.type_of(tensor).numpy
        require_memory(math.prod(shape) * dtype.itemsize, f"The operand {tensor}, of shape {shape},")
        return random.integers(
            max(1, min(problem.room_for[tensor], np.iinfo(dtype).max)), size=shape, dtype=dtype
        )
    if tensor not in kernel.formats:
        return _values(random, shape, kernel, tensor, kernel.type_of(tensor).numpy)
    size = math.prod(shape)
    count = min(_DENSEST * size, 2 * size**0.7, _MOST_ENTRIES)
    count = min(count, _MOST_PER_ROW * max(shape)) if len(shape) == 2 else count
    columns = np.unique([random.integers(max(1, n), size=math.ceil(count)) for n in shape], axis=1)
    columns = _thinned(columns, kernel.formats[tensor], random)
    values = _entry_values(random, columns.shape[1], kernel, tensor)
    generated = sparse.coo_array((values, tuple(columns)), shape=shape)
    return generated.tocsr() if len(shape) == 2 and shape[0] <= _MOST_ENTRIES else generated


def _entry_values(random: np.random.Generator, count: int, kernel: Kernel, tensor: str) -> Array:
    element = kernel.type_of(tensor)
    if "bool" in (element.kind, kernel.arithmetic.kind):
        return for_scipy(np.ones(count, element.numpy))
    # As in a matrix file, so that a kernel in f32 meets the same numbers as in f64.
    dtype = TYPES["f64"].numpy if element.name == "f32" else element.numpy
    return for_scipy(_values(random, (count,), kernel, tensor, dtype))


def _values(
    random: np.random.Generator, shape: tuple[int, ...], kernel: Kernel, tensor: str, dtype: np.dtype[Any]
) -> Array:
    """Never near zero but in bool, so that the check notices any one term that is lost."""
    what = f"The operand {tensor}, of shape {shape},"
    require_memory(2 * math.prod(shape) * max(4, dtype.itemsize), what)
    values, types = empty(shape, dtype, what), (kernel.type_of(tensor), kernel.arithmetic)
    if any(type.kind == "bool" for type in types):
        values[...] = random.integers(2, size=shape, dtype=bool)
    elif any(type.exact for type in types):
        whole = random.integers(-_LARGEST_INTEGER, _LARGEST_INTEGER, shape, np.int8)
        whole += whole >= 0
        values[...] = np.abs(whole) if dtype.kind == "u" else whole
    elif is_half(dtype):
        values[...] = _fill_with_reals(random, np.empty(shape, np.float32))
    else:
        _fill_with_reals(random, values.reshape(-1).view(values.real.dtype))
    if dtype.kind != "c" and _needs_positive_values(kernel):
        np.abs(values, out=values)
    return values


def _fill_with_reals(random: np.random.Generator, values: Array) -> Array:
    """Of either sign, between 0.5 and 1.5."""
    random.random(dtype=values.dtype, out=values)
    values *= 2
    values -= 1
    values += np.copysign(values.dtype.type(0.5), values)
    return values


def _needs_positive_values(kernel: Kernel) -> bool:
    """Whether a negative operand might make the result NaN, which no check could tell from another NaN."""
    nodes = (node for statement in kernel.statements for node in walk(statement.right))
    return any(isinstance(node, Call) and OPERATORS[node.operator].nan_if_negative for node in nodes)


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
