"""Our objects in pickles. Each is a call of `load` with a version, a kind and plain data.

So a pickle names none of our classes but the tuple `torch.tensors.Sparse`, and any other module may move.
"""

from __future__ import annotations

import copyreg
import io
import pickle
from pkgutil import resolve_name
from typing import Any

from autotune import forks
from autotune.errors import DataError

VERSION = 3
"""Raise it when a kind's data changes, and have `migrations` carry the old data over."""

# What makes an object of each kind. It takes the data as keyword arguments.
_MAKERS = {
    "kernel": "autotune.language.kernel:Kernel.unpickled",
    "code": "autotune.runtime.code:unpickled",
    "compiled kernel": "autotune.runtime.compiled:CompiledKernel.unpickled",
    "held operand": "autotune.storage.held:unpickled",
    "bound call": "autotune.runtime.calls:unpickled",
    "shared matrix": "autotune.dropin.products:SharedMatrix",
    "operator": "autotune.dropin.linear_operator:Operator",
    "accelerated array": "autotune.dropin.accelerated:unpickled",
    "solves": "autotune.linalg.solves:Solves",
    "solver": "autotune.linalg.solves:Solver",
    "triangular": "autotune.linalg.solves:Triangular",
    "factorisation": "autotune.linalg.factorisations:Factorisation",
    "torch function": "autotune.torch:function",
    "bound torch function": "autotune.torch.functions:unpickled",
}


def reduced(kind: str, /, **data: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns. The data holds builtins, arrays, and objects of the other kinds."""
    return load, (VERSION, kind, data)


def load(version: int, kind: str, data: dict[str, Any]) -> Any:
    """Pickles name this function, so it keeps its place and its name."""
    if version > VERSION or kind not in _MAKERS:
        raise DataError(
            f"This {kind} was pickled by a later autotune, in version {version} of the format, and this one "
            f"reads up to version {VERSION}. Upgrade autotune."
        )
    with forks.importing():
        make = resolve_name(_MAKERS[kind])
    return make(**data)


def for_this_installation(value: object) -> bytes:
    stream = io.BytesIO()
    write_for_this_installation(value, stream)
    return stream.getvalue()


def write_for_this_installation(value: object, stream: io.BufferedIOBase) -> None:
    """A pickle for the cache or a worker. Its kernels stay parsed, so loading it imports no parser."""
    # This protocol writes an array without copying it.
    pickler = pickle.Pickler(stream, protocol=5)
    pickler.dispatch_table = copyreg.dispatch_table | {resolve_name("autotune:Kernel"): _by_attributes}
    pickler.dump(value)
    stream.flush()


def _by_attributes(value: object) -> tuple[Any, ...]:
    return _assembled, (type(value), vars(value))


def _assembled(cls: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(cls)
    vars(made).update(attributes)
    return made
