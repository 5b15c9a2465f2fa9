"""The caller's own arrays that a call writes: `out=`, and the targets of `+=`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from autotune.errors import DataError, located
from autotune.language.kernel import Kernel
from autotune.native.arrays import Array
from autotune.storage.foreign import adopted
from autotune.storage.operands import Operands
from autotune.storage.pack import arrays_of
from autotune.storage.tensor_memory import announce_write, is_tensor


def written_by(kernel: Kernel, operands: Mapping[str, Any], out: Any) -> dict[str, Any]:
    """The caller's own objects that a call changes, by output: targets of `+=`, and `out`."""
    targets = {name: operands[name] for name in kernel.outputs if name in operands}
    return targets | by_output(kernel, out)


def with_own(kernel: Kernel, result: Any, written: Mapping[str, Any]) -> Any:
    """The caller's own objects come back, which may be tensors."""
    outputs = kernel.outputs
    if not outputs[1:]:
        return written.get(outputs[0], result)
    return tuple(written.get(name, x) for name, x in zip(outputs, result))


def by_output(kernel: Kernel, out: Any) -> dict[str, Any]:
    outputs = kernel.outputs
    if out is None:
        return {}
    if not outputs[1:]:
        return {outputs[0]: out}
    if not isinstance(out, tuple | list) or len(out) != len(outputs):
        raise DataError(f"out must be a tuple with an array or None for each of {', '.join(outputs)}.")
    return {name: array for name, array in zip(outputs, out) if array is not None}


def checked_outs(out: Any, operands: Operands) -> dict[str, Array]:
    if out is None:
        return {}
    kernel = operands.problem.kernel
    given = by_output(kernel, out)
    with located("out"):
        outs = {name: adopted(array) for name, array in given.items()}
    for name, array in outs.items():
        if name in kernel.formats:
            raise DataError(f"out= fills a dense array, but {name} is sparse.")
        if name in operands.targets:
            raise DataError(f"out= cannot take {name}, since += adds to the operand itself.")
        dtype, shape = kernel.type_of(name).numpy, operands.problem.shapes[name]
        is_array = isinstance(array, np.ndarray)
        if not is_array or array.shape != shape or array.dtype != dtype:
            has = f"{array.dtype} of shape {array.shape}" if is_array else type(array).__name__
            raise DataError(f"out must be a NumPy array of {dtype} and of shape {shape}, not {has}.")
        if not array.flags.writeable:
            raise DataError("out is read-only.")
        others = (x for other, x in {**outs, **operands.targets}.items() if other != name)
        if any(np.shares_memory(array, other) for other in others):
            raise DataError(f"The out for {name} shares memory with another result.")
    return outs


def written_in_place(outs: Mapping[str, Array], operands: Operands) -> dict[str, Array]:
    """The code assumes that nothing it reads lies in its output."""
    if not outs:
        return {}
    read = [array for source in operands.sources.values() for array in arrays_of(source)]
    return {
        name: array
        for name, array in outs.items()
        if array.flags.carray and not any(np.may_share_memory(array, other) for other in read)
    }


def announce_writes(written: Mapping[str, Any]) -> None:
    for name, operand in written.items():
        if is_tensor(operand):
            try:
                announce_write(operand)
            except DataError:
                with located(name):
                    raise
