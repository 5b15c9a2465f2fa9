"""An `edge_index` as the kernels take it. It is prepared once for as long as it lives and does not change."""

from __future__ import annotations

import weakref

import numpy as np
import torch
from torch import Tensor
from torch_geometric import utils

from autotune.errors import located
from autotune.language.formats import index_format
from autotune.native.arrays import Array
from autotune.storage.index_arrays import IndexArray
from autotune.storage.tensor_memory import active_tracer, shared_array
from autotune.storage.values import fitting
from autotune.torch.prepared import prepared_indices

_INT32 = np.dtype(np.int32)


class Graph:
    """Any tracer can follow this one, which prepares nothing."""

    def __init__(self, src: Tensor, dst: Tensor) -> None:
        self.edges = {"src": src, "dst": dst}

    def with_self_loops(self, nodes: int) -> Graph:
        """In PyG's order: the other edges as they were, and then one loop for each node."""
        edge_index, _ = utils.remove_self_loops(torch.stack(list(self.edges.values())))
        return Graph(*utils.add_self_loops(edge_index, num_nodes=nodes)[0])

    def in_degrees(self, nodes: int) -> Tensor:
        return utils.degree(self.edges["dst"], nodes, torch.float64)


class _PreparedGraph(Graph):
    def __init__(self, src: Array, dst: Array) -> None:
        """Nobody else may have the arrays."""
        with located("edge_index"):
            self._src, self._dst = IndexArray(src), IndexArray(dst)
        super().__init__(prepared_indices(self._src), prepared_indices(self._dst))
        self._looped: dict[int, Graph] = {}
        self._degrees: dict[int, Tensor] = {}

    def has(self, edge_index: Array) -> bool:
        return all(map(np.array_equal, edge_index, (self._src.array, self._dst.array)))

    def with_self_loops(self, nodes: int) -> Graph:
        if nodes not in self._looped:
            src, dst = self._src.array, self._dst.array
            if not (others := src != dst).all():
                src, dst = src[others], dst[others]
            loops = np.arange(nodes, dtype=src.dtype)
            self._looped[nodes] = _PreparedGraph(np.concatenate([src, loops]), np.concatenate([dst, loops]))
        return self._looped[nodes]

    def in_degrees(self, nodes: int) -> Tensor:
        if nodes not in self._degrees:
            with located("edge_index"):
                self._dst.require_within(nodes)
            starts = self._dst.packed(index_format([1, 0]), nodes).arrays["pos1"]
            with torch.inference_mode(False):
                self._degrees[nodes] = torch.from_numpy(np.diff(starts).astype(np.float64))
        return self._degrees[nodes]


_BY_TENSOR: dict[int, _PreparedGraph] = {}


def graph_of(edge_index: Tensor) -> Graph:
    """Its contents are compared in each call, since a write through NumPy or `data` leaves no other trace."""
    if torch.compiler.is_compiling() or active_tracer():
        return Graph(*edge_index)
    array, known = shared_array(edge_index), _BY_TENSOR.get(key := id(edge_index))
    if known is None:
        weakref.finalize(edge_index, _BY_TENSOR.pop, key, None)
    if known is None or not known.has(array):
        with located("edge_index"):
            src, dst = fitting(array, _INT32).astype(_INT32, order="C")
        known = _BY_TENSOR[key] = _PreparedGraph(src, dst)
    return known
