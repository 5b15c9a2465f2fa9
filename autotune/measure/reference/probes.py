"""The values that the check puts on the operands' patterns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from autotune.frozen import frozen
from autotune.language.expression import (
    Access,
    Call,
    Expression,
    Guard,
    Number,
    Product,
    Reduction,
    Stored,
    compared_indices,
    walk,
)
from autotune.language.kernel import Kernel
from autotune.language.types import ElementType
from autotune.measure.reference.operations import COMPARISONS, LOGICAL, ROUNDING, STEPS
from autotune.measure.reference.values import Precision
from autotune.memory import require_memory
from autotune.native.arrays import Array
from autotune.storage.operands import Operands
from autotune.storage.unpack import to_entries

# Of a type's digits, the share that one product may fill. The rest is room for the sum.
_SHARE_OF_DIGITS = 0.55
_SHARE_OF_TRUE = 0.25
# A row then sums to at most 1/8, which is half the least divisor that is drawn.
_DAMPING = 16


@frozen
class Probe:
    """Random multiples of `unit`, from one unit up to `most` of them."""

    kernel: Kernel
    most: int
    unit: float = 1.0
    signed: bool = True

    @property
    def random_signs(self) -> list[str]:
        kinds = ("float", "complex", "signed") if self.signed else ()
        drawn = (name for name in self.kernel.inputs if name not in self.kernel.index_arrays)
        return [name for name in drawn if self.kernel.type_of(name).kind in kinds]

    def arrays(self, own: Mapping[str, Any]) -> dict[str, Any]:
        random, conditions = np.random.default_rng(0), _tensors_used_as_conditions(self.kernel)
        arrays = {name: own[name] for name in self.kernel.index_arrays}
        for name, operand in ((name, operand) for name, operand in own.items() if name not in arrays):
            old = operand.data if sparse.issparse(operand) else operand
            require_memory(24 * old.size, f"Checking the result against {name}")
            values = self._values(random, old.shape, self.kernel.type_of(name))
            if sparse.issparse(operand):
                # A format such as 2:4 may only have room for the entries that are not zero.
                arrays[name] = operand.copy()
                arrays[name].data = np.where(old == 0, 0, values)
                arrays[name] = self._damped(arrays[name])
                continue
            if name in conditions or "bool" in (self.kernel.dtype, self.kernel.type_of(name).name):
                values = values * (random.random(old.shape) < _SHARE_OF_TRUE)
            arrays[name] = self._damped(np.asarray(values, self.kernel.type_of(name).numpy))
        return arrays

    def _damped(self, operand: Any) -> Any:
        """A square matrix gets a dominant, positive diagonal, so that a recurrence's errors die out."""
        is_square = operand.ndim == 2 and operand.shape[0] == operand.shape[1]
        if not (self.kernel.recurs and is_square and operand.dtype.kind in "fc"):
            return operand
        if sparse.issparse(operand):
            (rows, columns), values = operand.tocoo().coords, operand.data
        else:
            (rows, columns), values = np.indices(operand.shape).reshape(2, -1), operand.reshape(-1)
        longer = np.maximum(np.bincount(rows)[rows], np.bincount(columns)[columns])
        # Powers of two keep the values exact in any type.
        damped = values / 2 ** np.ceil(np.log2(_DAMPING * longer))
        values[...] = np.where(rows == columns, 1 + np.abs(values.real), damped)
        return operand

    def _values(self, random: np.random.Generator, shape: tuple[int, ...], type: ElementType) -> Array:
        most = min(self.most, 2 ** _digits(type) - 1)

        def drawn() -> Array:
            signed = self.signed and type.kind not in ("unsigned", "bool")
            whole = random.integers(
                -most if signed else 0, most, shape, np.int32 if most < 2**31 else np.int64
            )
            whole += whole >= 0
            return whole if type.exact or self.kernel.arithmetic.exact else whole * self.unit

        return np.asarray(
            drawn() + 1j * drawn() if type.kind == self.kernel.arithmetic.kind == "complex" else drawn()
        )


def probes(kernel: Kernel) -> Iterator[Probe]:
    """The most telling first. With large whole numbers, a term that is lost hardly ever goes unseen."""
    nodes = [node for statement in kernel.statements for node in walk(statement.right)]
    if any(map(_wants_small_values, nodes)) or kernel.recurs:
        yield Probe(kernel, 8, 0.25)
    else:
        most = max(1, int(2 ** (_digits(kernel.arithmetic) * _SHARE_OF_DIGITS / _degree(kernel))))
        yield Probe(kernel, most)
        while most > 1:
            most = min(math.isqrt(most), 16)
            yield Probe(kernel, most)
    # Sums of positive terms do not cancel, and logarithms and roots want positive arguments.
    yield Probe(kernel, 8, 0.25, signed=False)


def own_values(operands: Operands) -> dict[str, Any]:
    """The user's operands as NumPy's and SciPy's arrays, with no entry repeated."""
    own = {}
    for name, source in operands.sources.items():
        if name not in operands.problem.kernel.formats:
            own[name] = np.array(source) if name in operands.problem.kernel.outputs else source
            continue
        entries = to_entries(source)
        memory = Precision(operands.problem.kernel.type_of(name))
        # With the usual width of indices, packing them needs no routines but those that the operands did.
        index = sparse.get_index_dtype(maxval=max(entries.shape))
        coordinates = tuple(column.astype(index, copy=False) for column in entries.coordinates)
        array = sparse.coo_array((memory.cast(entries.values), coordinates), shape=entries.shape)
        if array.ndim == 2 and array.shape[0] <= 4 * array.nnz:
            array = array.tocsr()
        array.sum_duplicates()
        array.data = memory.cast(array.data)
        own[name] = array
    return own


def _digits(type: ElementType) -> int:
    """Whole numbers of this many bits are exact in the type."""
    if type.exact:
        return 1 if type.kind == "bool" else 8 * type.size - (type.kind == "signed")
    return 1 - int(math.log2(Precision(type).epsilon))


def _wants_small_values(node: Expression) -> bool:
    """Whether it rounds whatever the operands are, or would always go one way with large ones."""
    match node:
        case Number(value):
            return any(math.isfinite(part) and part * 4 % 1 for part in (value.real, value.imag))
        case Call(operator):
            return operator in ROUNDING | STEPS or (operator in COMPARISONS and not compared_indices(node))
    return isinstance(node, Reduction) and node.reducer == "prod"


def _degree(kernel: Kernel) -> int:
    """The most operands whose values are multiplied together."""
    degrees: dict[str, int] = {}

    def degree(node: Expression) -> int:
        if isinstance(node, Access | Stored):
            return degrees.get(node.tensor, 1) if isinstance(node, Access) else 0
        each = [degree(child) for child in node.children]
        return sum(each) if isinstance(node, Product) else max(each, default=0)

    for statement in kernel.statements:
        degrees[statement.output.tensor] = degree(statement.right)
    return max(1, *degrees.values())


def _tensors_used_as_conditions(kernel: Kernel) -> set[str]:
    conditions: list[Expression] = []
    for node in (node for statement in kernel.statements for node in walk(statement.right)):
        match node:
            case Guard(_, condition) | Reduction("any" | "all", _, condition):
                conditions.append(condition)
            case Call(operator, arguments) if operator in LOGICAL:
                conditions += arguments
    return {condition.tensor for condition in conditions if isinstance(condition, Access)}
