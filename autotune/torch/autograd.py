"""Calls that autograd records. A backward pass is such a call too, so it can be differentiated in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from autotune.language.views import Shape
from autotune.torch.eager import require_eager_gradients, untraced
from autotune.torch.tensors import Operand, Sparse, pattern_of, values_at, values_of
from autotune.torch.variants import Backward, Variant


def call(variant: Variant, operands: Sequence[Operand]) -> list[Operand]:
    values = [values_of(operand) for operand in operands]
    if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in values)):
        return variant.run(operands)
    *results, patterns = _Call.apply(variant, operands, *values)
    return [_filled(pattern, result) for pattern, result in zip(patterns, results)]


def gradients(
    backward: Backward,
    operands: Mapping[int, Operand],
    patterns: Sequence[Sparse | None],
    shapes: Sequence[Shape],
    seeds: Sequence[Any],
    saved: Mapping[str, Operand] = {},
) -> dict[int, Tensor]:
    """By the number of the input: the gradient of its values. `operands` has at least those that are read."""
    given = [*(operands[n] for n in backward.operands), *(saved[name] for name in backward.saved)]
    given += [*(seeds[n] for n in backward.seeds), *backward.constants(shapes, operands)]
    results = call(backward.variant, given)
    return {
        n: values_of(result) if (pattern := patterns[n]) is None else values_at(result, pattern)
        for n, result in zip(backward.results, results)
    }


def converted(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    return (
        (gradient if dtype.is_complex else gradient.real).to(dtype) if gradient.dtype != dtype else gradient
    )


def _filled(pattern: Sparse | None, values: Tensor) -> Operand:
    return values if pattern is None else pattern.with_values(values)


class _Call(torch.autograd.Function):
    """From the operands' values to the results' values, which the results' patterns follow."""

    @staticmethod
    def forward(ctx: Any, variant: Variant, operands: Sequence[Operand], *values: Tensor) -> tuple[Any, ...]:
        saving = variant.saving(operands, ctx.needs_input_grad[2:])
        results, saved = saving.run(operands) if saving else (variant.run(operands), {})
        # A second derivative needs the history of the intermediates, so it computes them again.
        backward = variant.backward(ctx.needs_input_grad[2:], (True,) * len(results))
        index_arrays = map(variant.names.index, variant.kernel.index_arrays)
        ctx.variant, ctx.read = variant, sorted({*backward.operands, *index_arrays}) if backward else []
        ctx.saved_patterns = {name: pattern_of(operand) for name, operand in saved.items()}
        ctx.shapes, ctx.dtypes = [operand.shape for operand in operands], [tensor.dtype for tensor in values]
        ctx.patterns, ctx.result_patterns = list(map(pattern_of, operands)), list(map(pattern_of, results))
        # Saving the indices makes autograd notice if they change before the backward pass.
        indices = (tensor for pattern in ctx.patterns if pattern for tensor in pattern.indices)
        ctx.save_for_backward(*(values[n] for n in ctx.read), *map(values_of, saved.values()), *indices)
        ctx.set_materialize_grads(False)
        return *map(values_of, results), ctx.result_patterns

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *untraced(_backward)(ctx, seeds[:-1])


def _backward(ctx: Any, seeds: Sequence[Tensor | None]) -> list[Tensor | None]:
    require_eager_gradients(seeds)
    patterns = {} if torch.is_grad_enabled() else ctx.saved_patterns
    seeded = tuple(seed is not None for seed in seeds)
    backward = ctx.variant.backward(ctx.needs_input_grad[2:], seeded, tuple(patterns))
    found = {}
    if backward:
        tensors = iter(ctx.saved_tensors)
        operands = {n: _filled(ctx.patterns[n], next(tensors)) for n in ctx.read}
        saved = {name: _filled(pattern, next(tensors)) for name, pattern in patterns.items()}
        filled = [seed if seed is None else _filled(p, seed) for p, seed in zip(ctx.result_patterns, seeds)]
        found = gradients(backward, operands, ctx.patterns, ctx.shapes, filled, saved)
    return [converted(found[n], dtype) if n in found else None for n, dtype in enumerate(ctx.dtypes)]
