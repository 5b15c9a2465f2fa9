"""From the options of `run` to its method, and back to the words that repeat a case."""

from __future__ import annotations

from typing import Any

import click

from autotune.campaigns.method import Method
from autotune.commands import arguments
from autotune.errors import KernelError
from autotune.tuning.tune import DEFAULT_BUDGET

_REPEATED = ("backend", "vl", "calls", "threads", "max_orders", "timeout", "budget")
_REPEATED_FLAGS = ("convert", "cold", "filter_loops", "tune")


def method_from(options: dict[str, Any]) -> Method:

    tuned = options["tune"] or options["budget"] is not None
    if options["backend"] == "mlir" and (tuned or options["threads"] > 1 or options["filter_loops"]):
        raise KernelError("--backend mlir has no knobs, so it takes no --tune, --threads or --filter-loops.")
    if options["vl"] and options["backend"] != "mlir":
        raise KernelError("--vl is an option of MLIR's sparsifier. Add --backend mlir.")
    return Method(
        backend=options["backend"],
        mlir_folder=arguments.mlir_folder(),
        vector_length=options["vl"],
        calls=options["calls"] or (0 if tuned else 1),
        budget=(options["budget"] or DEFAULT_BUDGET) if tuned else None,
        **{name: options[name] for name in ("cold", "threads", "filter_loops", "timeout")},
    )


def repeated_options(options: dict[str, Any]) -> tuple[str, ...]:
    """The options that a command needs to measure one of these cases again."""
    source, default = click.get_current_context().get_parameter_source, click.core.ParameterSource.DEFAULT
    words = [word for name, text in options["inputs"] for word in ("--input", f"{name}={text}")]
    for name in (name for name in (*_REPEATED, *_REPEATED_FLAGS) if source(name) != default):
        words += [f"--{name.replace('_', '-')}", *[str(options[name])] * (name in _REPEATED)]
    return tuple(words)
