"""Times the layers of autotune.torch.geometric, forward and backward, against PyG's own."""

from __future__ import annotations

import copy
import multiprocessing
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import common
import numpy as np
import torch
from autograd import each_planned_anew
from torch import Tensor
from torch_geometric import EdgeIndex, nn, utils

from autotune.torch import geometric

_WIDTH, _HEADS = 64, 4
_ATTENTION = {"in_channels": _WIDTH, "out_channels": _WIDTH // _HEADS, "heads": _HEADS}
_PLAIN = {"in_channels": _WIDTH, "out_channels": _WIDTH}
_LAYERS: dict[str, tuple[str, dict[str, Any]]] = {
    "GCN": ("GCNConv", _PLAIN),
    "SAGE": ("SAGEConv", _PLAIN),
    "GAT": ("GATConv", _ATTENTION),
    "GAT with dropout": ("GATConv", _ATTENTION | {"dropout": 0.5}),
    "GATv2": ("GATv2Conv", _ATTENTION),
    "Transformer": ("TransformerConv", _ATTENTION),
    "GINE": ("GINEConv", {"nn": torch.nn.Linear(_WIDTH, _WIDTH)}),
}


@dataclass
class _Graph:
    """A matrix's entries as edges, in a random order."""

    edge_index: Tensor
    features: Tensor
    edge_features: Tensor
    seed: Tensor

    @staticmethod
    def of(matrix: str) -> _Graph:
        entries = common.load(matrix).tocoo()
        order = np.random.default_rng(0).permutation(entries.nnz)
        counts = (entries.shape[0], entries.nnz, entries.shape[0])
        x, edges, seed = (
            torch.tensor(common.dense(n, _WIDTH, dtype="f4", seed=s)) for s, n in enumerate(counts)
        )
        return _Graph(
            torch.tensor(np.stack(entries.coords)[::-1, order]).long().contiguous(),
            x.requires_grad_(),
            edges,
            seed,
        )

    def step(self, layer: Any, edges: Callable[[], Any], edge_features: Tensor | None = None) -> Any:
        per_edge = self.edge_features if edge_features is None else edge_features
        out = layer(self.features, edges(), *[per_edge] * isinstance(layer, nn.GINEConv))
        gradient, *_ = torch.autograd.grad(out, [self.features, *layer.parameters()], self.seed)
        return out.detach().numpy(), gradient.numpy()


def _twins(name: str, **more: Any) -> tuple[Any, Any]:
    kind, options = _LAYERS[name]
    ours, theirs = (getattr(module, kind)(**copy.deepcopy(options), **more) for module in (geometric, nn))
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def _cases() -> Iterator[tuple[str, str, _Graph]]:
    torch.set_num_threads(common.options.threads)
    for matrix in each_planned_anew(common.matrices(common.SQUARE_MATRICES, quick=5)):
        graph = _Graph.of(matrix)
        yield from ((name, matrix, graph) for name in _LAYERS)


def _seeded_result(step: Callable[[], Any]) -> Any:
    torch.manual_seed(0)
    return step()[0]


def _raced(case: str, calls: dict[str, Callable[[], Any]]) -> float:
    # A rounding error may flip a relu, and its gradient with it, so the check leaves gradients to the tests.
    common.require_close(_seeded_result(calls["autotune"]), _seeded_result(calls["PyG"]), case)
    times = common.logged(case, common.race({name: common.timer(call) for name, call in calls.items()}))
    return common.fastest(times, "PyG") / times["autotune"]


def _summaries(title: str, ratios: dict[tuple[str, str], float], aim: str) -> None:
    common.summary(title, {" on ".join(case): ratio for case, ratio in ratios.items()}, aim)
    for name in _LAYERS:
        common.summary(f"- {name}", {matrix: r for (layer, matrix), r in ratios.items() if layer == name})


def raw() -> None:
    """Each step gets a new tensor, as from a sampler, so nothing is kept from the one before."""
    ratios = {}
    for name, matrix, graph in _cases():
        steps = (partial(graph.step, layer, graph.edge_index.clone) for layer in _twins(name))
        ratios[name, matrix] = _raced(f"{name} on {matrix}", dict(zip(("autotune", "PyG"), steps)))
    _summaries("the layers from a new edge_index in each step, over PyG", ratios, "4; none under 2")


def prepared() -> None:
    ratios = {}
    for name, matrix, graph in _cases():
        ours, theirs = _twins(name, **{"cached": True} if name == "GCN" else {})
        index, nodes = graph.edge_index, len(graph.features)
        by_destination, order = EdgeIndex(index, sparse_size=(nodes, nodes)).sort_by("col")
        ways = {
            "PyG": (index, None),
            "PyG, sorted": (by_destination.fill_cache_(), graph.edge_features[order]),
        }
        if name in ("GCN", "SAGE"):
            ways["PyG, CSR"] = utils.to_torch_csr_tensor(index.flip(0), size=nodes), None
        calls = {"autotune": partial(graph.step, ours, lambda index=index: index)}
        for way, (edges, features) in ways.items():
            calls[way] = partial(graph.step, copy.deepcopy(theirs), lambda edges=edges: edges, features)
        ratios[name, matrix] = _raced(f"{name} on {matrix}", calls)
    _summaries("the layers on one graph, over PyG's fastest path", ratios, "2.5; none under 1.5")


def _peak_of_a_step(matrix: str, side: int) -> int:
    torch.set_num_threads(1)
    graph = _Graph.of(matrix)
    return common.peak_bytes(partial(graph.step, _twins("GAT")[side], graph.edge_index.clone))


def memory() -> None:
    ratios = {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for matrix in common.matrices(common.SQUARE_MATRICES, quick=3):
            ours, theirs = pool.map(partial(_peak_of_a_step, matrix), (0, 1))
            ratios[matrix] = ours / theirs
    common.summary("peak memory of a GAT step, over PyG's", ratios, "at most 0.5", max)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse ")
    common.command([raw, prepared, memory], __doc__)()
