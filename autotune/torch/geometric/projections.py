"""A layer's own linear maps, as kernels with their widths compiled in."""

from __future__ import annotations

from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module
from torch_geometric import nn

from autotune.language.kernel import Kernel
from autotune.storage.tensor_memory import active_tracer
from autotune.torch.functions import function
from autotune.torch.geometric.support import is_plain

# The search drops this order before it tries repacking W, with which it is the fastest.
_PRODUCTS = {
    dtype: function(Kernel("Y[i,o] = X[i,j] * W[o,j]", dtype=name, dynamic=["i"], pinned=("i", "j", "o")))
    for dtype, name in ((torch.float32, "f32"), (torch.float64, "f64"))
}
# A kernel's call costs about as much as this many multiplications.
_FEWEST_PRODUCTS = 2**22
# Larger weights need blocking for the caches, which BLAS has.
_MOST_WEIGHT_BYTES = 2**17
# The weights' gradient is one running sum over the rows, whose rounding error grows with their number.
_MOST_ROWS = 2**17
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def projected(part: Any, features: Any) -> Any:
    """What `part(features)` gives. The part may be any module."""
    if torch.compiler.is_compiling() or not _runs_as_written(part):
        return part(features)
    if type(part) is torch.nn.Sequential:
        return reduce(lambda given, step: projected(step, given), part, features)
    if not (_is_plain_product(part, features) and _pays(part, features)):
        return part(features)
    out = _PRODUCTS[features.dtype](X=features, W=part.weight)
    return out if part.bias is None else out.add_(part.bias)


def _runs_as_written(part: Any) -> bool:
    """A lazy map finds its width in a hook too."""
    return (
        type(part) in (nn.Linear, torch.nn.Linear, torch.nn.Sequential)
        and "forward" not in vars(part)
        and not any(getattr(part, hooks) or getattr(module, f"_global{hooks}") for hooks in _HOOKS)
    )


def _is_plain_product(linear: Any, features: Any) -> bool:
    return (
        type(features) in (Tensor, torch.nn.Parameter)
        and is_plain(features, tuple(_PRODUCTS))
        and not (torch.is_autocast_enabled("cpu") or active_tracer())
        and all(
            type(own) is torch.nn.Parameter and is_plain(own, (features.dtype,))
            for own in (linear.weight, linear.bias)
            if own is not None
        )
        and features.shape[1:] == linear.weight.shape[1:]
    )


def _pays(linear: Any, features: Tensor) -> bool:
    rows, weights = len(features), linear.weight
    is_matrix = min(weights.shape) > 1
    is_small = weights.nbytes <= _MOST_WEIGHT_BYTES and rows <= _MOST_ROWS
    return is_matrix and is_small and rows * weights.numel() >= _FEWEST_PRODUCTS
