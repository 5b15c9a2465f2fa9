"""What a generic's output holds before its loops run, as MLIR's sparsifier has it."""

from __future__ import annotations

import cmath
from collections.abc import Iterable, Sequence
from itertools import combinations, product

from autotune.errors import KernelError
from autotune.language.expression import Expression, Number
from autotune.language.formats import Format
from autotune.language.types import ElementType
from autotune.mlir.reading.affine import dimension
from autotune.mlir.reading.constants import filled_with, rounded
from autotune.mlir.reading.generic import Generic
from autotune.mlir.reading.operands import Operand
from autotune.mlir.reading.operations import Operation
from autotune.mlir.reading.types import parse_type
from autotune.mlir.reading.values import ZERO

_ALLOCATIONS = ("tensor.empty", "bufferization.alloc_tensor")


def is_sparse(format: Format | None) -> bool:
    return format is not None and format.sparse


def known_start(generic: Operation, output: Operand, dtype: ElementType) -> Expression | None:
    """The number that the output is filled with, or zero for a new tensor. None if it holds data."""
    producer = generic.producer(output.value)
    while producer and producer.name == "sparse_tensor.reinterpret_map" and producer.operands:
        producer = producer.producer(producer.operands[0])
    if producer and producer.name in _ALLOCATIONS and "copy" not in producer.items:
        return ZERO
    number = filled_with(producer)
    return None if number is None or cmath.isnan(number) else Number(rounded(number, output.type, dtype))


def has_stated_start(generic: Generic) -> bool:
    """Whether the output starts as a constant, a fill or one of the inputs."""
    *inputs, start = (value for value, _ in generic.operands)
    return start in inputs or filled_with(generic.operation.producer(start)) is not None


def starts_from_identity(generic: Generic, is_new_sparse: bool, holds_identity: bool) -> bool:
    """Whether a `sparse_tensor.reduce` starts from its identity, and not from the output's old value.

    MLIR takes the identity each time that it enters reduction loops which close the nest, and for each new
    entry of a sparse result. Raises KernelError where that gives no one start for every element.
    """
    loops = {dimension(number): kind for number, kind in enumerate(generic.iterators)}
    parallel = [loop for loop, kind in loops.items() if kind == "parallel"]
    reductions = [loop for loop in loops if loop not in parallel]
    formats = [parse_type(type).format for _, type in generic.operands]
    levels = [
        [map.results[d].loops for d in (format.dimensions if format else range(len(map.results)))]
        for format, map in zip(formats, generic.maps)
    ]
    if generic.pinned:
        preferred = forced = set(combinations(loops, 2))
    else:
        preferred, forced = _nesting(levels), _nesting(own for own, format in zip(levels, formats) if format)
        # On a cycle MLIR converts an operand, whose levels then force nothing.
        forced = set() if any(outer == inner for outer, inner in forced) else forced
    # MLIR's sorter takes a parallel loop whenever one is ready.
    innermost = preferred.isdisjoint(product(reductions, parallel)) or forced >= set(
        product(parallel, reductions)
    )
    outer = bool(parallel) and all(any((loop, other) in forced for other in parallel) for loop in reductions)
    if reductions[1:] and not (innermost or outer):
        raise KernelError(
            "With reduction loops both innermost and outside a parallel loop, sparse_tensor.reduce starts "
            "anew in the middle of a reduction. Pin another order with sorted = true."
        )
    if is_new_sparse or holds_identity or outer:
        return is_new_sparse or holds_identity
    skips_elements = any(
        not level.dense and not set(own).isdisjoint(parallel)
        for format, subscripts in zip(formats[:-1], levels)
        for level, own in zip(format.levels if format else (), subscripts)
    )
    if innermost and not skips_elements:
        return True
    raise KernelError(
        "Whether sparse_tensor.reduce starts from its identity or from the output's old value depends here "
        "on the loop order, or on which rows are stored. Fill the output with the identity."
    )


def _nesting(operands: Iterable[Sequence[Sequence[str]]]) -> set[tuple[str, str]]:
    """Each pair of an outer and an inner loop, given the loops of each operand's levels."""
    pairs = {pair for levels in operands for two in combinations(levels, 2) for pair in product(*two)}
    while implied := {(a, d) for a, b in pairs for c, d in pairs if b == c} - pairs:
        pairs |= implied
    return pairs
