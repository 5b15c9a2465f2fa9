"""Works around PyTorch, which can neither add two CSC gradients nor store one in a leaf's `grad`."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor


class Readers:
    """The autograd nodes that take one CSC tensor's values. The last one to run passes on their total."""

    def __init__(self) -> None:
        self._nodes: WeakSet[Any] = WeakSet()
        self._waiting: dict[int, list[Tensor | None]] = {}
        """By backward pass."""

    @staticmethod
    def joined_by(node: Any) -> Readers:
        source, output = node.next_functions[0]
        readers: Readers = source.metadata.setdefault((Readers, output), Readers())
        readers._nodes.add(node)
        return readers

    def total(self, node: Any, gradient: Tensor | None) -> Tensor | None:
        task = torch._C._current_graph_task_id()
        self._waiting.setdefault(task, []).append(gradient)
        running = sum(other is node or torch._C._will_engine_execute_node(other) for other in self._nodes)
        if len(self._waiting[task]) < running:
            return None
        parts = [part for part in self._waiting.pop(task) if part is not None]
        return sum(parts[1:], parts[0]) if parts else None


def is_stored(node: Any) -> bool:
    """Whether this backward pass puts what the node gives into a leaf's `grad`."""
    source = node.next_functions[0][0]
    try:
        return hasattr(source, "variable") and torch._C._will_engine_execute_node(source)
    except RuntimeError:
        # PyTorch raises for a leaf whose gradient autograd.grad returns.
        return False
