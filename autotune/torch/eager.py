"""Guards for the code that works on tensors' memory, which no tracer of PyTorch's can follow."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from autotune.errors import DataError
from autotune.storage.tensor_memory import active_tracer, require_plain

F = TypeVar("F", bound=Callable[..., Any])
_disabled = cache(torch.compiler.disable)


def untraced(function: F) -> F:
    """Hidden from `torch.compile`. Hiding imports that compiler, so it waits until another has."""
    return _disabled(function) if "torch._dynamo" in sys.modules else function


def assume_constant_result(function: F) -> F:
    """As `torch.compiler`'s, which sets this mark too, but takes a second to import that compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def break_graph(reason: str) -> None:
    """Under `torch.compile`. With `fullgraph=True`, its error then gives the reason."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.graph_break(msg=reason)


def require_eager_gradients(gradients: Iterable[Tensor | None]) -> None:
    """At the start of a backward pass that is not one operator."""
    if tracer := active_tracer():
        raise DataError(
            f"This backward pass cannot run under {tracer}. Trace its forward pass too, "
            "with no create_graph, or run it outside."
        )
    for gradient in gradients:
        if gradient is not None:
            require_plain(gradient, "A result's gradient")
