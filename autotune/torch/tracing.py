"""The two operators that stand for a kernel in the graphs of `torch.compile`. They take flat lists."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from autotune.torch.autograd import converted, gradients, pattern_of
from autotune.torch.tensors import INDEX_TENSORS, Operand, Sparse, values_of
from autotune.torch.variants import Variant, variant


def traced_call(described: str, operands: Sequence[Operand]) -> list[Tensor]:
    """For a kernel whose outputs are dense."""
    sparse = [operand for operand in operands if isinstance(operand, Sparse)]
    layouts = " ".join([operand.layout if isinstance(operand, Sparse) else "dense" for operand in operands])
    indices = [tensor for operand in sparse for tensor in operand.indices]
    extents = [extent for operand in sparse for extent in operand.shape]
    return _forward(described, layouts, [values_of(operand) for operand in operands], indices, extents)


def _rebuilt(
    described: str, layouts: str, values: Sequence[Tensor], indices: Sequence[Tensor], extents: Sequence[int]
) -> tuple[Variant, list[Operand]]:
    found = variant(described, tuple(zip(layouts.split(), (tensor.dtype for tensor in values))))
    next_indices, next_extents = iter(indices), iter(extents)
    operands: list[Operand] = list(values)
    for n, layout in enumerate(layouts.split()):
        if layout != "dense":
            shape = tuple(islice(next_extents, found.kernel.rank(found.names[n])))
            operands[n] = Sparse(layout, shape, tuple(islice(next_indices, INDEX_TENSORS[layout])), values[n])
    return found, operands


@torch.library.custom_op("autotune::forward", mutates_args=())
def _forward(
    described: str, layouts: str, values: list[Tensor], indices: list[Tensor], extents: list[int]
) -> list[Tensor]:
    found, operands = _rebuilt(described, layouts, values, indices, extents)
    return list(map(values_of, found.run(operands)))


@_forward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    found, operands = _rebuilt(*arguments)
    kernel, shapes = found.kernel, [operand.shape for operand in operands]
    return [
        torch.empty(found.output_shape(name, shapes), dtype=getattr(torch, kernel.type_of(name).numpy_name))
        for name in kernel.outputs
    ]


@torch.library.custom_op("autotune::backward", mutates_args=())
def _backward(
    described: str,
    layouts: str,
    values: list[Tensor],
    indices: list[Tensor],
    extents: list[int],
    seeds: list[Tensor],
    wanted: list[int],
) -> list[Tensor]:
    found, operands = _rebuilt(described, layouts, values, indices, extents)
    backward = found.backward(tuple(n in wanted for n in range(len(values))), (True,) * len(seeds))
    patterns, shapes = list(map(pattern_of, operands)), [operand.shape for operand in operands]
    with torch.no_grad():
        results = gradients(backward, dict(enumerate(operands)), patterns, shapes, seeds) if backward else {}
    return [
        converted(results[n], values[n].dtype).contiguous()
        if n in results
        else values[n].new_zeros(values[n].shape)
        for n in wanted
    ]


@_backward.register_fake
def _(described: str, layouts: str, values: list[Tensor], *others: Any) -> list[Tensor]:
    return [values[n].new_empty(values[n].shape) for n in others[-1]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.described, ctx.layouts, values, indices, ctx.extents = inputs
    ctx.count, ctx.wanted = len(values), [n for n, tensor in enumerate(values) if tensor.requires_grad]
    ctx.save_for_backward(*values, *indices)


def _differentiate(ctx: Any, seeds: list[Tensor]) -> tuple[Any, ...]:
    saved = list(ctx.saved_tensors)
    values, indices = saved[: ctx.count], saved[ctx.count :]
    results = _backward(ctx.described, ctx.layouts, values, indices, ctx.extents, seeds, ctx.wanted)
    by_number = dict(zip(ctx.wanted, results))
    # PyTorch takes an empty list of extents for one of tensors.
    no_extents: list[None] | None = None if ctx.extents else []
    return None, None, [by_number.get(n) for n in range(ctx.count)], [None] * len(indices), no_extents


_forward.register_autograd(_differentiate, setup_context=_save)
