"""Finds the fastest loop order for a sparse tensor kernel."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from autotune import forks
from autotune.errors import DataError, Error, KernelError, LimitError, ToolError
from autotune.migrations import pickles as _old_pickles

__version__ = "0.2.0"

_old_pickles.install()

if TYPE_CHECKING:
    from autotune.dropin.accelerated import accelerate
    from autotune.dropin.expressions import einsum, evaluate
    from autotune.dropin.linear_operator import operator
    from autotune.kernel_files import load_kernel
    from autotune.language.kernel import Kernel
    from autotune.ordering import Candidate
    from autotune.ordering.candidates import orders
    from autotune.runtime.calls import BoundCall
    from autotune.runtime.compiled import CompiledKernel
    from autotune.runtime.compiling import compile, pick, tune
    from autotune.storage.sources import load_tensor

# Imported on first use, so that `autotune --help` does not wait for SciPy and LLVM.
_HOMES = {
    "accelerate": "dropin.accelerated",
    "einsum": "dropin.expressions",
    "evaluate": "dropin.expressions",
    "operator": "dropin.linear_operator",
    "BoundCall": "runtime.calls",
    "Kernel": "language.kernel",
    "load_kernel": "kernel_files",
    "Candidate": "ordering",
    "orders": "ordering.candidates",
    "load_tensor": "storage.sources",
    "CompiledKernel": "runtime.compiled",
    "compile": "runtime.compiling",
    "pick": "runtime.compiling",
    "tune": "runtime.compiling",
}

__all__ = [
    "BoundCall",
    "Candidate",
    "CompiledKernel",
    "DataError",
    "Error",
    "Kernel",
    "KernelError",
    "LimitError",
    "ToolError",
    "accelerate",
    "compile",
    "einsum",
    "evaluate",
    "load_kernel",
    "load_tensor",
    "operator",
    "orders",
    "pick",
    "tune",
]


def __getattr__(name: str) -> Any:
    if name == "linalg":
        with forks.importing():
            return import_module("autotune.linalg")
    if name not in _HOMES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    with forks.importing():
        found = globals()[name] = getattr(import_module(f"autotune.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return __all__
