"""Adds up a kernel's terms, and compares a result with the total."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse

from autotune.language.expression import Access, Expression, Number, Product, Sum
from autotune.language.extents import Problem
from autotune.measure.reference.factors import DenseFactor, dense_factor, sparse_factor
from autotune.measure.reference.tables import BYTES_PER_ROW, Table, numbered
from autotune.measure.reference.terms import Blocks, summed_product
from autotune.memory import require_memory
from autotune.storage.packed import Array

_MOST_DRIFT = 0.05


@dataclass(frozen=True)
class Expected:
    """With `coordinates`, the values are a sorted list of entries, and every other element is zero."""

    values: Array
    tolerances: Array
    coordinates: tuple[Array, ...] | None
    allows_nan: bool = False
    """A format stores zeros that the data lacks, and an operand has an infinity or a NaN to multiply them."""

    @property
    def unchecked(self) -> int:
        return int(np.isinf(self.tolerances).sum())

    def fault(self, result: Any) -> str:
        """What is wrong with the result, or nothing."""
        if sparse.issparse(result):
            result = result.tocoo()
            if numbered(result.coords, result.nnz)[1] < result.nnz:
                return "the result repeats a coordinate"
            result = result.toarray() if self.coordinates is None else result
        found, strays = (result, 0) if self.coordinates is None else self._at_entries(result)
        with np.errstate(invalid="ignore"):
            right = np.abs(found - self.values) <= self.tolerances
        if self.allows_nan:
            right |= np.isnan(found)
        if right.all() or (right := right | np.isinf(self.tolerances)).all():
            return f"{strays:,} elements that should be zero are not" if strays else ""
        first = np.unravel_index(np.argmin(right), right.shape)
        place = first if self.coordinates is None else [column[first] for column in self.coordinates]
        return f"[{','.join(map(str, place))}] is {found[first]:.9g}, but should be {self.values[first]:.9g}"

    def _at_entries(self, result: Any) -> tuple[Array, int]:
        assert self.coordinates is not None
        if sparse.issparse(result):
            columns = [np.concatenate(pair) for pair in zip(self.coordinates, result.coords)]
            numbers, count = numbered(columns, len(columns[0]))
            elements = np.zeros(count)
            elements[numbers[len(self.values) :]] = result.data
            found, result = elements[numbers[: len(self.values)]], elements
        else:
            found = result[self.coordinates]
        strays = np.count_nonzero(result) - np.count_nonzero(found)
        excused = np.isnan(result).sum() - np.isnan(found).sum() if self.allows_nan else 0
        return found, int(strays - excused)


def expected_result(problem: Problem, arrays: Mapping[str, Any]) -> Expected:
    """`arrays` must have been checked: SciPy's native code trusts their indices."""
    kernel, extents = problem.kernel, problem.extents
    output = kernel.output.loops
    tables: dict[Access, Table] = {}
    dense: dict[Access, DenseFactor] = {}
    with np.errstate(all="ignore"):
        for access in kernel.accesses:
            arguments = access, arrays[access.tensor], kernel.views.get(access.tensor, ()), extents
            if access.tensor in kernel.formats:
                tables[access] = sparse_factor(*arguments)
            else:
                dense[access] = dense_factor(*arguments)
        terms = []
        for factors in _multiplied_out(kernel.right):
            scale = math.prod(factor.value for factor in factors if isinstance(factor, Number))
            constant = DenseFactor((), np.array(float(scale)), np.array(abs(float(scale))))
            accesses = [factor for factor in factors if isinstance(factor, Access)]
            # One access may be a factor twice, and each needs an identity of its own.
            plain = [DenseFactor(**vars(dense[access])) for access in accesses if access in dense]
            listed = [tables[access] for access in accesses if access in tables]
            terms.append(summed_product(listed, plain + [constant] * (scale != 1), output, extents))
        values, magnitudes, coordinates = _total(terms, output, extents)
        longest = sum(term.longest_sum for term in terms)
        tolerances = _tolerances(values, magnitudes, longest, kernel.numpy_dtype)
        last_levels = (kernel.formats[tensor].levels[-1] for tensor in kernel.sparse_inputs)
        filled = any(level.dense or level.kind == "structured" for level in last_levels)
        allows_nan = filled and not all(_finite(arrays[tensor]) for tensor in kernel.inputs)
        return Expected(values, tolerances, coordinates, allows_nan)


def _finite(operand: Any) -> bool:
    return bool(np.isfinite(operand.tocoo().data if sparse.issparse(operand) else operand).all())


def _multiplied_out(expression: Expression) -> list[list[Expression]]:
    if isinstance(expression, Sum):
        return [term for part in expression.terms for term in _multiplied_out(part)]
    if isinstance(expression, Product):
        choices = product(*map(_multiplied_out, expression.factors))
        return [[factor for part in choice for factor in part] for choice in choices]
    return [[expression]]


def _tolerances(values: Array, magnitudes: Array, terms: int, dtype: np.dtype[Any]) -> Array:
    """Rounding errors mostly cancel, and grow as the root of the terms. In a sum of like terms they drift."""
    limits = np.finfo(dtype)
    epsilon = float(limits.eps)
    tolerances = np.asarray(magnitudes * (epsilon * (16 + 4 * math.sqrt(terms))))
    tolerances += np.abs(values) * min(_MOST_DRIFT, epsilon * terms / 2)
    tolerances += float(limits.tiny) * 2**20
    # Past an overflow, an infinity or a NaN, the result depends on the order of the sum.
    tolerances[~(magnitudes < limits.max)] = np.inf
    return tolerances


def _total(
    terms: Sequence[Blocks], output: Sequence[str], extents: Mapping[str, int]
) -> tuple[Array, Array, tuple[Array, ...] | None]:
    shape = tuple(extents[loop] for loop in output)
    rests = [[loop for loop in output if loop not in term.columns] for term in terms]
    spread = [_broadcast(term, rest, extents) for term, rest in zip(terms, rests)]
    entries = sum(values.size for values, _ in spread)
    if math.prod(shape) <= max(1, 4 * entries):
        require_memory(48 * math.prod(shape), f"Checking a result of shape {shape}")
        totals = np.zeros((2, *shape))
        for term, parts in zip(terms, spread):
            axes = [output.index(loop) for loop in term.columns]
            for number, part in enumerate(parts):
                target = np.moveaxis(totals[number, ...], axes, range(len(axes)))
                target[tuple(term.columns.values())] += part if axes else part.sum(axis=0)
        return totals[0, ...], totals[1, ...], None
    require_memory(BYTES_PER_ROW * entries, f"Checking a result of {entries:,} entries")
    columns: dict[str, list[Array]] = {loop: [] for loop in output}
    for term, rest, (values, _) in zip(terms, rests, spread):
        row, *grid = np.ix_(*map(np.arange, values.shape))
        for loop, column in [*zip(rest, grid), *((v, listed[row]) for v, listed in term.columns.items())]:
            columns[loop].append(np.broadcast_to(column, values.shape).ravel())
    table = Table(
        {loop: np.concatenate(parts) for loop, parts in columns.items()},
        *(np.concatenate([parts[number].ravel() for parts in spread]) for number in range(2)),
    )
    groups, coordinates, count = table.grouped(output)
    values, magnitudes = (
        np.bincount(groups, part, count).astype(float) for part in (table.values, table.magnitudes)
    )
    return values, magnitudes, tuple(coordinates.values())


def _broadcast(term: Blocks, loops: Sequence[str], extents: Mapping[str, int]) -> tuple[Array, Array]:
    held = len(term.values), *(extents[loop] if loop in term.loops else 1 for loop in loops)
    whole = len(term.values), *(extents[loop] for loop in loops)
    return np.broadcast_to(term.values.reshape(held), whole), np.broadcast_to(
        term.magnitudes.reshape(held), whole
    )
