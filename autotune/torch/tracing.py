"""The two operators that stand for a kernel in the graphs of PyTorch's tracers. They take flat lists."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.autograd import forward_ad

from autotune.errors import DataError
from autotune.torch.autograd import converted, gradients
from autotune.torch.eager import require_eager_gradients
from autotune.torch.tensors import INDEX_TENSORS, Operand, Sparse, pattern_of, values_of
from autotune.torch.variants import Backward, Variant, variant


def traced_call(described: str, operands: Sequence[Operand]) -> list[Tensor]:
    """For a kernel whose outputs are dense."""
    _refuse_transforms()
    sparse = [operand for operand in operands if isinstance(operand, Sparse)]
    layouts = " ".join([operand.layout if isinstance(operand, Sparse) else "dense" for operand in operands])
    indices = [tensor for operand in sparse for tensor in operand.indices]
    extents = [extent for operand in sparse for extent in operand.shape]
    if any(isinstance(extent, Tensor) for extent in extents):
        raise DataError(
            "A Sparse's shape holds a tensor, as any size is under torch.jit.trace. "
            "Make the Sparse outside, or fix its shape in the graph with int()."
        )
    return list(_forward(described, layouts, [values_of(operand) for operand in operands], indices, extents))


def _refuse_transforms() -> None:
    """The operators have no rules for these, and PyTorch would take a missing tangent for zero."""
    if forward_ad._current_level >= 0:
        raise DataError("Kernels have no forward mode, as in dual tensors, jvp and jacfwd. Use reverse mode.")
    if torch._C._are_functorch_transforms_active() and any(
        transform.key() != TransformType.Functionalize for transform in get_interpreter_stack()
    ):
        raise DataError(
            "Of torch.func, only functionalize can take a kernel. In place of vmap, give the kernel a "
            "subscript for the batch. In place of grad, vjp and jacrev, use torch.autograd."
        )


def _rebuilt(
    described: str, layouts: str, values: Sequence[Tensor], indices: Sequence[Tensor], extents: Sequence[int]
) -> tuple[Variant, list[Operand]]:
    # A graph that was traced without a transform may be run under one.
    _refuse_transforms()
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
    new = values_of(operands[0]).new_empty
    return [
        new(found.output_shape(name, shapes), dtype=getattr(torch, kernel.type_of(name).numpy_name))
        for name in kernel.outputs
    ]


def _backward_for(found: Variant, seeds: Sequence[Tensor | None], wanted: Sequence[int]) -> Backward | None:
    inputs = tuple(n in wanted for n in range(len(found.names)))
    return found.backward(inputs, tuple(seed is not None for seed in seeds))


def _gradients(
    described: str,
    layouts: str,
    values: list[Tensor],
    indices: list[Tensor],
    extents: list[int],
    seeds: list[Tensor | None],
    wanted: list[int],
) -> list[Tensor]:
    found, operands = _rebuilt(described, layouts, values, indices, extents)
    backward = _backward_for(found, seeds, wanted)
    patterns, shapes = list(map(pattern_of, operands)), [operand.shape for operand in operands]
    results = gradients(backward, dict(enumerate(operands)), patterns, shapes, seeds) if backward else {}
    return [
        converted(results[n], values[n].dtype).contiguous()
        if n in results
        else values[n].new_zeros(values[n].shape)
        for n in wanted
    ]


_backward = torch.library.custom_op("autotune::backward", _gradients, mutates_args=())


@_backward.register_fake
def _(described: str, layouts: str, values: list[Tensor], *others: Any) -> list[Tensor]:
    return [values[n].new_empty(values[n].shape) for n in others[-1]]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.described, ctx.layouts, values, indices, ctx.extents = inputs
    ctx.count, ctx.wanted = len(values), [n for n, tensor in enumerate(values) if tensor.requires_grad]
    ctx.save_for_backward(*values, *indices)
    # Zeros in place of a missing gradient would make a NaN of any infinite derivative.
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, seeds: list[Tensor | None]) -> tuple[Any, ...]:
    saved = list(ctx.saved_tensors)
    values, indices = saved[: ctx.count], saved[ctx.count :]
    # With create_graph, the gradients come from a call that autograd records, and not from the operator.
    if create_graph := torch.is_grad_enabled():
        require_eager_gradients(seeds)
    run = _gradients if create_graph else _backward
    arguments = ctx.described, ctx.layouts, values, indices, ctx.extents
    backward = _backward_for(_rebuilt(*arguments)[0], seeds, ctx.wanted)
    reached = sorted(backward.results) if backward else []
    by_number = dict(zip(reached, run(*arguments, seeds, reached))) if reached else {}
    # PyTorch takes an empty list of extents for one of tensors.
    no_extents: list[None] | None = None if ctx.extents else []
    return None, None, [by_number.get(n) for n in range(ctx.count)], [None] * len(indices), no_extents


_forward.register_autograd(_differentiate, setup_context=_save)
