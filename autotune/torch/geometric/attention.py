"""The layers that weigh their neighbours by a softmax of scores."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn, utils

from autotune.torch.functions import Function, function
from autotune.torch.geometric.graphs import Graph, graph_of
from autotune.torch.geometric.projections import projected
from autotune.torch.geometric.support import StandIn, added, as_pair, is_supported, plain_edges, sums

_SOFTMAX = """
m[dst[e],h] = max[e](S[e,h])
E[e,h] = exp(S[e,h] - m[dst[e],h])
z[dst[e],h] = E[e,h]
O[dst[e],h,j] = E[e,h] * {dropout}{message} / z[dst[e],h]
"""


def _programs(
    scores: str, message: str = "V[src[e],h,j]", with_features: str = ""
) -> dict[tuple[bool, bool], Function]:
    """By whether the edges have features, which go at each `{}`, and whether some are dropped."""
    return {
        (has_features, drops): function(
            scores.format(with_features * has_features)
            + _SOFTMAX.format(
                dropout="kept[e,h] * gain[] * " * drops, message=message.format(with_features * has_features)
            )
        )
        for has_features in (False, True)
        for drops in (False, True)
    }


_GAT = _programs(
    """
    L[i,h] = V[i,h,j] * left[h,j]
    R[i,h] = Q[i,h,j] * right[h,j]
    S[e,h] = leaky_relu(L[src[e],h] + R[dst[e],h]{}, slope[])""",
    with_features=" + F[e,h]",
)
_GATV2 = _programs(
    "S[e,h] = sum[j](leaky_relu(V[src[e],h,j] + Q[dst[e],h,j]{}, slope[]) * att[h,j])",
    with_features=" + F[e,h,j]",
)
_TRANSFORMER = _programs(
    "S[e,h] = sum[j](Q[dst[e],h,j] * (K[src[e],h,j]{}) * scale[])", "(V[src[e],h,j]{})", " + F[e,h,j]"
)


class GATConv(StandIn, nn.GATConv):
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Any = None,
        size: Any = None,
        return_attention_weights: Any = None,
    ) -> Any:
        if (
            return_attention_weights is not None
            or not _attends(self, x, edge_index, size, edge_attr)
            or None in (size or ())
        ):
            return super().forward(x, edge_index, edge_attr, size, return_attention_weights)
        sources, own = as_pair(x)
        if self.lin is None:
            values, queries = projected(self.lin_src, sources), projected(self.lin_dst, own)
        else:
            values = projected(self.lin, sources)
            queries = values if own is sources else projected(self.lin, own)
        graph, features = _with_self_loops(
            self, edge_index, edge_attr if self.lin_edge is not None else None, x
        )
        features = None if features is None else (features * self.att_edge).sum(-1)
        operands = {
            "V": _by_head(self, values),
            "Q": _by_head(self, queries),
            "slope": float(self.negative_slope),
        }
        out = _attended(self, _GAT, graph, features, left=self.att_src[0], right=self.att_dst[0], **operands)
        return _with_residual_and_bias(self, out, own)


class GATv2Conv(StandIn, nn.GATv2Conv):
    def forward(
        self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
    ) -> Any:
        expects_features = edge_attr is None or self.lin_edge is not None
        if return_attention_weights is not None or not (
            expects_features and _attends(self, x, edge_index, None, edge_attr)
        ):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        sources, own = as_pair(x)
        values = projected(self.lin_l, sources)
        queries = values if self.share_weights and own is sources else projected(self.lin_r, own)
        graph, features = _with_self_loops(self, edge_index, edge_attr, x)
        operands = {
            "V": _by_head(self, values),
            "Q": _by_head(self, queries),
            "slope": float(self.negative_slope),
        }
        return _with_residual_and_bias(
            self, _attended(self, _GATV2, graph, features, att=self.att[0], **operands), own
        )


class TransformerConv(StandIn, nn.TransformerConv):
    def forward(
        self, x: Any, edge_index: Any, edge_attr: Any = None, return_attention_weights: Any = None
    ) -> Any:
        expects_features = (edge_attr is None) == (self.lin_edge is None)
        if return_attention_weights is not None or not (
            expects_features and _attends(self, x, edge_index, None, edge_attr)
        ):
            return super().forward(x, edge_index, edge_attr, return_attention_weights)
        sources, own = as_pair(x)
        out = _attended(
            self,
            _TRANSFORMER,
            graph_of(plain_edges(edge_index)),
            None if edge_attr is None else _by_head(self, projected(self.lin_edge, edge_attr)),
            Q=_by_head(self, projected(self.lin_query, own)),
            K=_by_head(self, projected(self.lin_key, sources)),
            V=_by_head(self, projected(self.lin_value, sources)),
            scale=self.out_channels**-0.5,
        )
        if not self.root_weight:
            return _joined(out)
        skipped = projected(self.lin_skip, own)
        if self.lin_beta is None:
            return _joined(out, skipped)
        out = _joined(out)
        gate = self.lin_beta(torch.cat([out, skipped, out - skipped], -1)).sigmoid()
        return gate * skipped + (1 - gate) * out


def _attends(layer: Any, x: Any, edge_index: Any, size: Any, edge_attr: Any) -> bool:
    return sums(layer) and layer.dropout < 1 and is_supported(layer, x, edge_index, size, edge_attr)


def _by_head(layer: Any, features: Tensor) -> Tensor:
    return features.view(-1, layer.heads, layer.out_channels)


def _with_self_loops(
    layer: Any, edge_index: Any, edge_attr: Tensor | None, x: Any
) -> tuple[Graph, Tensor | None]:
    """The graph, with the loops that the layer asks for, and the projected features of its edges."""
    edges, nodes = plain_edges(edge_index), min(map(len, as_pair(x)))
    graph = graph_of(edges).with_self_loops(nodes) if layer.add_self_loops else graph_of(edges)
    if edge_attr is None:
        return graph, None
    if layer.add_self_loops:
        edges, edge_attr = utils.remove_self_loops(edges, edge_attr)
        _, edge_attr = utils.add_self_loops(edges, edge_attr, layer.fill_value, nodes)
    assert edge_attr is not None
    return graph, _by_head(
        layer, projected(layer.lin_edge, edge_attr[:, None] if edge_attr.dim() == 1 else edge_attr)
    )


def _attended(
    layer: Any,
    programs: dict[tuple[bool, bool], Function],
    graph: Graph,
    features: Tensor | None,
    **operands: Any,
) -> Tensor:
    """The heads are still apart, unless they are averaged. Dropout draws the same numbers as PyG's would."""
    if drops := layer.training and layer.dropout > 0:
        kept = torch.empty(len(graph.edges["dst"]), layer.heads, dtype=torch.bool, device="cpu")
        operands |= {"kept": kept.bernoulli_(1 - layer.dropout), "gain": 1 / (1 - layer.dropout)}
    if features is not None:
        operands["F"] = features
    out = programs[features is not None, drops](**operands, **graph.edges)
    return out if layer.concat else out.mean(1)


def _with_residual_and_bias(layer: Any, out: Tensor, own: Tensor) -> Tensor:
    return _joined(out, None if layer.res is None else projected(layer.res, own), layer.bias)


def _joined(out: Tensor, *terms: Tensor | None) -> Tensor:
    """Adds before it joins the heads, since autograd would copy a view that is changed in place."""
    for term in (term for term in terms if term is not None):
        out = added(out, term.unflatten(-1, out.shape[1:]))
    return out.flatten(1)
