"""Times layers of graph networks in PyTorch, forward and backward, against PyTorch's own operations."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import common
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from autotune.runtime import plans, specialising
from autotune.torch import function, variants

_WIDTH = 64
_BATCHES = 4


def each_planned_anew(matrices: Iterable[str]) -> Iterator[str]:
    for matrix in matrices:
        variants._variant.cache_clear()
        specialising._family.cache_clear()
        with common.empty_cache():
            yield matrix


def _adjacency(pattern: Any) -> Tensor:
    """Each row averages its entries."""
    degrees = np.diff(pattern.indptr)
    values = torch.tensor(1 / np.repeat(degrees, degrees), dtype=torch.float32)
    indices = (torch.tensor(array, dtype=torch.int64) for array in (pattern.indptr, pattern.indices))
    return torch.sparse_csr_tensor(*indices, values, pattern.shape, check_invariants=True)


def _dense(rows: int, seed: int) -> Tensor:
    return torch.tensor(common.dense(rows, _WIDTH, dtype=np.float32, seed=seed))


def _step(layer: Callable[..., Tensor], seed: Tensor, *learned: Tensor) -> tuple[Any, ...]:
    result = layer(*learned)
    return result.detach().numpy(), *(x.numpy() for x in torch.autograd.grad(result, learned, seed))


def _batches(pattern: Any) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each is a random 40 to 60% of the rows, with the columns that they reach; its features; and a seed."""
    random, batches = np.random.default_rng(0), []
    for number in range(_BATCHES):
        rows = pattern[np.flatnonzero(random.random(pattern.shape[0]) < random.uniform(0.4, 0.6))]
        block = rows[:, np.unique(rows.indices)].sorted_indices()
        features = _dense(block.shape[1], number).requires_grad_()
        batches.append((_adjacency(block), features, _dense(block.shape[0], _BATCHES + number)))
    return batches


def _convolution(multiply: Callable[..., Tensor], a: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    return torch.relu(multiply(a, features) @ weights)


def _epoch(multiply: Callable[..., Tensor], batches: list[Any], weights: Tensor) -> tuple[Any, ...]:
    steps = (_step(partial(_convolution, multiply, a), seed, x, weights) for a, x, seed in batches)
    return tuple(array for step in steps for array in step)


def gcn() -> None:
    torch.set_num_threads(common.options.threads)
    ratios, late_compiles = {}, 0
    for matrix in each_planned_anew(common.matrices(common.LARGE_MATRICES)):
        batches, weights = _batches(sparse.csr_array(common.load(matrix))), _dense(_WIDTH, 0).requires_grad_()
        spmm = function("C[i,j] = A[i,k] * B[k,j]")
        products = {"autotune": lambda a, b, spmm=spmm: spmm(A=a, B=b), "torch.sparse.mm": torch.sparse.mm}
        _epoch(products["autotune"], batches[:1], weights)
        calls = {name: partial(_epoch, multiply, batches, weights) for name, multiply in products.items()}
        with patch.object(plans, "_best", wraps=plans._best) as planning:
            # A rounding error may flip a relu, and its gradient with it, so the check leaves those out.
            for a, x, seed in batches:
                steps = (_step(partial(multiply, a), seed, x) for multiply in products.values())
                common.require_close(*steps, f"GCN on {matrix}")
            times = common.race({name: common.timer(call) for name, call in calls.items()})
        late_compiles += planning.call_count
        common.logged(f"GCN on {matrix}", times)
        ratios[matrix] = times["torch.sparse.mm"] / times["autotune"]
    common.summary(
        "a GCN layer, forward and backward, on changing batches, over torch.sparse.mm", ratios, "1.5"
    )
    common.row("compiles after the first batch", len(ratios), "", str(late_compiles), "0")


def _gather_and_scatter(rows: Tensor, columns: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """As PyTorch Geometric does it."""
    scores = (q.index_select(0, rows) * k.index_select(0, columns)).sum(1)
    most = q.new_zeros(len(q)).scatter_reduce(0, rows, scores.detach(), "amax", include_self=False)
    weights = (scores - most.index_select(0, rows)).exp()
    weights = weights / q.new_zeros(len(q)).index_add(0, rows, weights).index_select(0, rows)
    return torch.zeros_like(q).index_add(0, rows, weights[:, None] * v.index_select(0, columns))


def attention() -> None:
    torch.set_num_threads(common.options.threads)
    ratios, bound = {}, {}
    for matrix in each_planned_anew(common.matrices(common.LARGE_MATRICES, quick=5)):
        a = _adjacency(sparse.csr_array(common.load(matrix)))
        extents = (a.shape[0], a.shape[1], a.shape[1])
        learned = [_dense(rows, seed).requires_grad_() for seed, rows in enumerate(extents)]
        attend = function(common.ATTENTION).bind(A=a)
        layers = {
            "autotune": lambda q, k, v, attend=attend, a=a: attend.function(A=a, Q=q, K=k, V=v),
            "bound": lambda q, k, v, attend=attend: attend(Q=q, K=k, V=v),
            "gather and scatter": partial(_gather_and_scatter, *a.to_sparse_coo().indices()),
        }
        calls = {name: partial(_step, layer, _dense(len(a), 3), *learned) for name, layer in layers.items()}
        times = common.checked_race(f"attention on {matrix}", calls, calls["gather and scatter"]())
        ratios[matrix], bound[matrix] = (
            times["gather and scatter"] / times[n] for n in ("autotune", "bound")
        )
    common.summary("attention, forward and backward, over PyTorch's gather and scatter", ratios, "12")
    common.summary("the same with the matrix bound", bound)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse CSR tensor support")
    common.command([gcn, attention], __doc__)()
