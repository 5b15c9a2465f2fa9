"""Completes statements to a kernel: the formats and the types that their operands imply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from autotune.dropin.promotion import arithmetic_for, promoted, type_in_memory
from autotune.dropin.result_formats import result_format
from autotune.dropin.traits import Traits
from autotune.errors import DataError, KernelError
from autotune.language import Format, Kernel, dataflow, formats
from autotune.language.expression import Access, Expression, rewritten
from autotune.language.statement import Assignment
from autotune.language.typecheck import typed
from autotune.language.types import TYPES
from autotune.native.arrays import DType
from autotune.storage.operands import require_names


class Options(NamedTuple):
    """What the caller states, in place of what the operands imply."""

    formats: Any = None
    dtype: Any = None
    sizes: Any = None
    outputs: Any = None


class Completed(NamedTuple):
    kernel: Kernel
    axes: dict[str, tuple[int, ...]]
    """The dense operands that the kernel takes transposed, since they are then row-major."""
    dtype: DType
    """Of the results, in NumPy. The kernel's may be a wider one."""


def completed(statements: Sequence[Assignment], traits: Mapping[str, Traits], options: Options) -> Completed:
    dataflow.check_definitions(statements)
    stated = _stated_formats(options.formats, statements)
    targets = {statement.output.tensor for statement in statements if statement.adds}
    ranks = {access.tensor: len(access.subscripts) for s in statements for access in s.accesses}
    axes = {
        name: own.axes
        for name, own in traits.items()
        if own.axes and len(own.axes) == ranks.get(name) and name not in (*stated, *targets)
    }
    statements = [
        replace(s, right=rewritten(s.right, lambda node: _transposed(node, axes))) for s in statements
    ]

    dtype = _result_type(statements, traits, options.dtype)
    inputs = dataflow.inputs_of(statements)
    outputs = dataflow.outputs_of(statements, options.outputs)
    known = {name: own for name, own in traits.items() if name in inputs}
    types = dict.fromkeys(outputs, type_in_memory(dtype)) | _operand_types(known, dtype, targets)
    arriving = {name: own.format for name, own in known.items() if own.format and name not in targets}

    def kernel_with(given: Mapping[str, Any]) -> Kernel:
        source = statements[0] if len(statements) == 1 else "; ".join(map(str, statements))
        arithmetic = arithmetic_for(dtype)
        other = {name: type for name, type in types.items() if type != arithmetic}
        return Kernel(source, given, options.sizes, None, arithmetic, types=other, outputs=outputs)

    # Blocks would be padded with zeros, which a condition or a sparse result would take for entries.
    chosen = {name: formats.CSR if f.blocked else f for name, f in arriving.items()} | stated
    kernel = kernel_with(chosen)
    require_names(kernel, traits)
    for number, tensor in enumerate(statement.output.tensor for statement in statements):
        is_free = tensor in outputs and tensor not in (*stated, *targets)
        if is_free and (format := result_format(kernel.statements[number])):
            kernel = kernel_with(chosen := chosen | {tensor: format})
    return Completed(kernel, axes, dtype)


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


def _result_type(statements: Sequence[Assignment], traits: Mapping[str, Traits], stated: Any) -> DType:
    """The operands' common type or, as in NumPy, the next kind up that has the expression's operators."""
    if stated is not None:
        try:
            return TYPES[stated].numpy if isinstance(stated, str) and stated in TYPES else np.dtype(stated)
        except TypeError:
            raise KernelError(f'Unknown dtype "{stated}". Choose from: {", ".join(TYPES)}.') from None
    common = promoted(*(own.kind for own in traits.values())) if traits else np.dtype(float)
    for dtype in (promoted(common, number) for number in (False, 0, 0.0, 0j)):
        try:
            for statement in statements:
                typed(statement.right, TYPES[arithmetic_for(dtype)])
        except KernelError:
            continue
        return dtype
    return common


def _operand_types(traits: Mapping[str, Traits], dtype: DType, targets: set[str]) -> dict[str, str]:
    """An operand keeps its own type in memory, unless it must be checked to fit the arithmetic's."""
    types = {}
    for name, own in traits.items():
        if not isinstance(own.kind, np.dtype):
            continue
        if name in targets and not np.can_cast(dtype, own.kind, "same_kind"):
            raise DataError(f"{name}: += would add values of {dtype} to an array of {own.kind}.")
        if name in targets or np.can_cast(own.kind, dtype):
            types[name] = type_in_memory(own.kind)
    return types
