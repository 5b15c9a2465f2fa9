"""Completes statements to a kernel: the formats and the types that their operands imply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from autotune.dropin.numpy_host import NumPyHost, value_type
from autotune.dropin.promotion import (
    arithmetic_of_products,
    stated_type,
    type_for,
)
from autotune.dropin.result_formats import with_result_formats
from autotune.dropin.traits import Traits, traits_of
from autotune.errors import KernelError, located
from autotune.frozen import replace
from autotune.language import dataflow, fields, formats
from autotune.language.expression import Access, Expression, Product, rewritten, walk
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.language.promotion import TypedProgram, promoted_program, require_addable
from autotune.language.statement import Assignment
from autotune.language.typecheck import accumulates
from autotune.language.types import TYPES, ElementType
from autotune.storage.operands import require_names


class Options(NamedTuple):
    """What the caller states, in place of what the operands imply."""

    formats: Any = None
    dtype: Any = None
    sizes: Any = None
    outputs: Any = None
    filled: tuple[bool, ...] = ()
    """For each output, whether `out=` has an array for it."""


class Completed(NamedTuple):
    kernel: Kernel
    axes: dict[str, tuple[int, ...]]
    """The dense operands that the kernel takes transposed, since they are then row-major."""


def completed(statements: Sequence[Assignment], traits: Mapping[str, Traits], options: Options) -> Completed:
    dataflow.check_definitions(statements)
    stated = _stated_formats(options.formats, statements)
    targets = {statement.output.tensor for statement in statements if statement.adds}
    index_arrays = dataflow.index_arrays_of(statements)
    ranks = {access.tensor: len(access.subscripts) for s in statements for access in s.accesses}
    axes = {
        name: own.axes
        for name, own in traits.items()
        if own.axes and len(own.axes) == ranks.get(name) and name not in (*stated, *targets, *index_arrays)
    }
    statements = [
        replace(s, right=rewritten(s.right, lambda node: _transposed(node, axes))) for s in statements
    ]

    outputs = dataflow.outputs_of(statements, options.outputs)
    # A missing operand is reported once there is a kernel to say what it takes.
    known = {name: traits.get(name, traits_of(0.0)) for name in dataflow.inputs_of(statements)}
    arriving = {name: own.format for name, own in known.items() if own.format and name not in targets}
    # Blocks would be padded with zeros, which a condition or a sparse result would take for entries.
    chosen: dict[str, Any] = {name: formats.CSR if f.blocked else f for name, f in arriving.items()}
    chosen |= dict.fromkeys(compress(outputs, options.filled), "dense") | stated

    def kernel_of(program: TypedProgram) -> Kernel:
        return with_result_formats(program.kernel(formats=chosen, sizes=options.sizes, outputs=outputs))

    if options.dtype is not None:
        kernel = kernel_of(_in_stated_type(statements, known, type_for(stated_type(options.dtype)), outputs))
    else:
        kernel = kernel_of(_promoted(statements, known, chosen, NumPyHost()))
        # Whether a result is sparse depends on the types, and its type on whether it is.
        if halves := [name for name in outputs if name in kernel.formats and kernel.type_of(name).is_half]:
            kernel = kernel_of(_promoted(statements, known, chosen, NumPyHost(halves)))
    require_names(kernel, traits)
    return Completed(kernel, axes)


def _stated_formats(stated: Any, statements: Sequence[Assignment]) -> dict[str, Any]:
    if isinstance(stated, str | Format):
        return {statements[-1].output.tensor: stated}
    if stated is not None and not isinstance(stated, Mapping):
        raise KernelError(f"formats must be the result's format, or a table by tensor name, not {stated!r}.")
    return dict(stated or {})


def _transposed(node: Expression, axes: Mapping[str, tuple[int, ...]]) -> Expression:
    if isinstance(node, Access) and node.tensor in axes:
        return Access(node.tensor, tuple(node.subscripts[axis] for axis in axes[node.tensor]))
    return node


def _promoted(
    statements: Sequence[Assignment],
    traits: Mapping[str, Traits],
    spellings: Mapping[str, Any],
    host: NumPyHost,
) -> TypedProgram:
    operands = {}
    for name, own in traits.items():
        with located(name):
            operands[name] = value_type(own.kind)
    sparse = [name for name in traits if not fields.is_dense(spellings.get(name, "dense"))]
    return promoted_program(statements, operands, sparse, host)


def _in_stated_type(
    statements: Sequence[Assignment], traits: Mapping[str, Traits], type: ElementType, outputs: Sequence[str]
) -> TypedProgram:
    """An operand keeps its own type in memory, unless it must be checked to fit the stated one."""
    nodes = [node for statement in statements for node in walk(statement.right)]
    if all(isinstance(node, Access | Product) for node in nodes):
        arithmetic = arithmetic_of_products(type)
    else:
        sums = any(map(accumulates, nodes)) or any(s.summed_loops or s.sums_what_meets for s in statements)
        arithmetic = type.for_sums if sums else type
    stored = dict.fromkeys(outputs, type) | {
        s.output.tensor: TYPES["i64"] for s in statements if s.gives_index
    }
    index_arrays = dataflow.index_arrays_of(statements)
    for name, own in traits.items():
        if isinstance(own.kind, np.dtype) and (
            name in (*outputs, *index_arrays) or np.can_cast(own.kind, type.numpy)
        ):
            stored[name] = type_for(own.kind)
            if name in outputs:
                require_addable(name, stored[name], type)
    return TypedProgram(statements, {s.output.tensor: arithmetic for s in statements}, stored)
