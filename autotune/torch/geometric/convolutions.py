"""The layers that sum or average their neighbours."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from autotune.torch.functions import function
from autotune.torch.geometric.graphs import graph_of
from autotune.torch.geometric.projections import projected
from autotune.torch.geometric.support import (
    StandIn,
    added,
    as_pair,
    averages,
    is_supported,
    plain_edges,
    sums,
)

# `scale` also says how many destinations there are.
_SCALED = function("H[dst[e],j] = X[src[e],j] * scale[dst[e]]")
_WEIGHTED = function("H[dst[e],j] = w[e] * X[src[e],j] * scale[dst[e]]")
_NORMALISED = function("H[dst[e],j] = scale[src[e]] * X[src[e],j] * scale[dst[e]]")
_RECTIFIED = function("H[dst[e],j] = relu(X[src[e],j] + F[e,j]) * scale[dst[e]]")


class GCNConv(StandIn, nn.GCNConv):
    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if not (
            isinstance(x, Tensor) and sums(self) and is_supported(self, x, edge_index, None, edge_weight)
        ):
            return super().forward(x, edge_index, edge_weight)
        edges, nodes = plain_edges(edge_index), len(x)
        if self.normalize and edge_weight is None and not (self.improved or self.cached):
            graph = graph_of(edges).with_self_loops(nodes) if self.add_self_loops else graph_of(edges)
            scale = graph.in_degrees(nodes).rsqrt().nan_to_num(posinf=0).to(x.dtype)
            out = _NORMALISED(X=projected(self.lin, x), scale=scale, **graph.edges)
        else:
            edges, weights = (
                self._normalised(edges, edge_weight, x) if self.normalize else (edges, edge_weight)
            )
            operands = {
                "X": projected(self.lin, x),
                "scale": x.new_ones(nodes, dtype=torch.bool),
                **graph_of(edges).edges,
            }
            out = _SCALED(**operands) if weights is None else _WEIGHTED(w=weights.view(-1), **operands)
        return added(out, self.bias)

    def _normalised(self, edges: Tensor, weights: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
        found = self._cached_edge_index  # type: ignore[has-type]
        if found is None:
            found = gcn_norm(edges, weights, len(x), self.improved, self.add_self_loops, self.flow, x.dtype)
            self._cached_edge_index = found if self.cached else None
        return plain_edges(found[0]), found[1]


class SAGEConv(StandIn, nn.SAGEConv):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        if not ((sums(self) or averages(self)) and is_supported(self, x, edge_index, size)):
            return super().forward(x, edge_index, size)
        (sources, own), graph = as_pair(x), graph_of(plain_edges(edge_index))
        sources = projected(self.lin, sources).relu() if self.project else sources
        if averages(self):
            scale = graph.in_degrees(len(own)).clamp(min=1).reciprocal().to(sources.dtype)
        else:
            scale = own.new_ones(len(own), dtype=torch.bool)
        out = projected(self.lin_l, _SCALED(X=sources, scale=scale, **graph.edges))
        out = out + projected(self.lin_r, own) if self.root_weight else out
        return torch.nn.functional.normalize(out, dim=-1) if self.normalize else out


class GINEConv(StandIn, nn.GINEConv):
    def forward(self, x: Any, edge_index: Any, edge_attr: Any = None, size: Any = None) -> Tensor:
        sources, own = as_pair(x)
        if not (
            sums(self)
            and is_supported(self, x, edge_index, size, edge_attr)
            and edge_attr is not None
            and edge_attr.dim() == 2
            and (self.lin is not None or edge_attr.shape == (edge_index.shape[1], sources.shape[1]))
        ):
            return super().forward(x, edge_index, edge_attr, size)
        features = edge_attr if self.lin is None else projected(self.lin, edge_attr)
        edges, scale = graph_of(plain_edges(edge_index)).edges, own.new_ones(len(own), dtype=torch.bool)
        out = added(_RECTIFIED(X=sources, F=features, scale=scale, **edges), (1 + self.eps) * own)
        return projected(self.nn, out)
