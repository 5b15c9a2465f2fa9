"""Whether a layer's call is one that the kernels compute. Any other runs PyG's own code."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr

_STEPS = ("message", "aggregate", "update", "edge_update", "message_and_aggregate")
_HOOKED = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{step}_forward_{kind}" for step in _HOOKED for kind in ("pre_hooks", "hooks"))
_FLOATS = torch.float32, torch.float64, torch.bfloat16, torch.float16


class StandIn(MessagePassing):
    """The first base of a layer that has the name of its other base, which is PyG's."""

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        # PyG reads the arguments of `propagate` from its layer's source, which it looks up by class name.
        pygs = _pygs_class(self)
        self.inspector._source_dict[pygs.__name__] = inspect.getsource(pygs)
        super()._set_jittable_templates(raise_on_error)

    def __prepare_scriptable__(self) -> MessagePassing:
        """TorchScript gets PyG's layer, with the same parameters."""
        twin = copy.copy(self)
        twin.__class__ = _pygs_class(self)
        twin._set_jittable_templates()
        return twin


def _pygs_class(layer: StandIn) -> type:
    classes = type(layer).__mro__
    return classes[classes.index(StandIn) + 1]


def as_pair(x: Any) -> tuple[Any, Any]:
    """The features of the sources, and of the destinations."""
    return (x, x) if isinstance(x, Tensor) else (x[0], x[1])


def plain_edges(edge_index: Any) -> Any:
    return edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index


def is_supported(layer: StandIn, x: Any, edge_index: Any, size: Any = None, per_edge: Any = None) -> bool:
    """`per_edge` are any weights or features of the edges."""
    nodes, edges = as_pair(x), plain_edges(edge_index)
    return (
        _is_as_built(layer)
        and is_plain(edges, (torch.int64, torch.int32))
        and edges.dim() == 2
        and edges.shape[0] == 2
        and all(is_plain(side, _FLOATS) and side.dim() == 2 for side in nodes)
        and (size is None or all(n is None or n == len(side) for n, side in zip(size, nodes)))
        and (per_edge is None or (is_plain(per_edge, _FLOATS) and per_edge.dim() in (1, 2)))
        and (torch.compiler.is_compiling() or not _is_transformed())
    )


def added(result: Tensor, other: Tensor | None) -> Tensor:
    """In place where the type allows, which spares an array. Nobody else has a kernel's result."""
    if other is None:
        return result
    return (
        result.add_(other)
        if torch.promote_types(result.dtype, other.dtype) == result.dtype
        else result + other
    )


def sums(layer: MessagePassing) -> bool:
    return type(layer.aggr_module) is aggr.SumAggregation


def averages(layer: MessagePassing) -> bool:
    return type(layer.aggr_module) is aggr.MeanAggregation


def _is_as_built(layer: StandIn) -> bool:
    """A subclass, a hook or an explainer may change a step that the kernels would skip."""
    return (
        all(getattr(type(layer), step) is getattr(_pygs_class(layer), step) for step in _STEPS)
        and not any(getattr(layer, hooks) for hooks in _HOOKS)
        and layer.flow == "source_to_target"
        and layer.node_dim in (0, -2)
        and not layer.explain
    )


def is_plain(tensor: Any, dtypes: tuple[torch.dtype, ...]) -> bool:
    return (
        isinstance(tensor, Tensor)
        and tensor.layout == torch.strided
        and tensor.is_cpu
        and tensor.dtype in dtypes
    )


def _is_transformed() -> bool:
    """By forward mode or `torch.func`, which the kernels have no rules for."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()
