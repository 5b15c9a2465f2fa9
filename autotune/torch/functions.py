"""A kernel as the caller holds it: it checks the operands, and hands them to autograd or to the tracer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from autotune.differentiation import without_targets
from autotune.errors import DataError, KernelError, located
from autotune.language import Kernel
from autotune.storage.operands import require_names
from autotune.torch.autograd import call, untraced
from autotune.torch.tensors import INDEX_TENSORS, Operand, Sparse, to_torch, values_of
from autotune.torch.tracing import traced_call
from autotune.torch.variants import Variant, description, variant

_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


def function(kernel: Kernel | str) -> Function:
    """A differentiable function, which takes tensors by name. Given only text, they decide the dtype."""
    return Function(kernel)


class Function:
    """It compiles on first use, and again for other layouts, types, dense extents or numbers of threads."""

    def __init__(self, kernel: Kernel | str) -> None:
        if not isinstance(kernel, Kernel | str):
            raise KernelError(f"function takes a Kernel or an expression, not a {type(kernel).__name__}.")
        self.kernel = kernel if isinstance(kernel, Kernel) else _parsed(kernel)
        plain, sums = without_targets(self.kernel)
        names = [sums.get(name, name) for name in self.kernel.inputs]
        self._described = description(plain, names, isinstance(kernel, Kernel), sums)
        self._ranks = {name: self.kernel.rank(name) for name in self.kernel.inputs}
        self._outputs, self._targets = plain.outputs, tuple(sums)
        self._must_be_sparse = plain.sparse_inputs
        self._must_be_dense = (*sorted(plain.stated_dense), *sums)
        self._has_dense_outputs = plain.formats.keys().isdisjoint(plain.outputs)

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        """Several outputs come as a tuple."""
        if unnamed:
            raise DataError(f"Pass the operands by name: {', '.join(f'{name}=...' for name in self._ranks)}.")
        if torch.compiler.is_compiling() and self._can_trace(operands):
            return self._returned(traced_call(self._described, self._checked(operands)), operands)
        return untraced(Function._eagerly)(self, operands)

    def backward_kernel(self, /, **operands: Any) -> Kernel | None:
        """The kernel that gives the gradients of those operands that require one, or None if all are zero."""
        checked = self._checked(operands)
        wanted = tuple(values_of(operand).requires_grad for operand in checked)
        backward = self._variant(checked).backward(wanted, (True,) * len(self._outputs))
        return backward.variant.kernel if backward else None

    def __repr__(self) -> str:
        return f"<function {self.kernel.expr}>"

    def _can_trace(self, operands: Mapping[str, Any]) -> bool:
        """The tracer knows no sparse layout, nor how many entries a sparse result will have."""
        return self._has_dense_outputs and all(
            isinstance(operand, Sparse)
            or (
                name not in self._must_be_sparse
                and getattr(operand, "layout", torch.strided) == torch.strided
            )
            for name, operand in operands.items()
        )

    def _eagerly(self, operands: Mapping[str, Any]) -> Any:
        checked = self._checked(operands)
        return self._returned(
            [to_torch(result) for result in call(self._variant(checked), checked)], operands
        )

    def _variant(self, operands: list[Operand]) -> Variant:
        signature = [
            (x.layout, x.values.dtype) if isinstance(x, Sparse) else ("dense", x.dtype) for x in operands
        ]
        return variant(self._described, tuple(signature))

    def _returned(self, results: list[Tensor], operands: Mapping[str, Any]) -> Any:
        for target in self._targets:
            place = self._outputs.index(target)
            results[place] = operands[target].copy_(results[place])
        return tuple(results) if len(results) > 1 else results[0]

    def _checked(self, operands: Mapping[str, Any]) -> list[Operand]:
        if operands.keys() != self._ranks.keys():
            require_names(self.kernel, operands)
        checked = []
        for name in self._ranks:
            try:
                checked.append(self._operand(name, operands[name]))
            except DataError:
                with located(name):
                    raise
        return checked

    def _operand(self, name: str, given: Any) -> Operand:
        if name in self._targets and getattr(given, "layout", None) != torch.strided:
            raise DataError("+= adds to it in place, so it must be a dense tensor.")
        if type(given) in _NUMBERS:
            given = torch.tensor(given, dtype=_NUMBERS[type(given)])
        if isinstance(given, Sparse):
            given = _well_formed(given)
        elif not isinstance(given, Tensor):
            raise DataError(f"It must be a torch.Tensor, not a {type(given).__name__}.")
        if len(given.shape) != self._ranks[name]:
            raise DataError(f"It must have rank {self._ranks[name]}, but has the shape {tuple(given.shape)}.")
        if not values_of(given).is_cpu:
            raise DataError(
                f"It is on {values_of(given).device}, and kernels run on the CPU. Pass its cpu()."
            )
        if isinstance(given, Sparse):
            if name in self._must_be_dense:
                raise DataError('It is sparse, but the kernel gives it the format "dense".')
            return given
        if given.layout != torch.strided:
            return given.to_dense() if name in self._must_be_dense or not given.dim() else Sparse.of(given)
        if name in self._must_be_sparse:
            if given.requires_grad and torch.is_grad_enabled():
                raise DataError(
                    "It is dense, but has a sparse format, so its zeros would get no gradient. "
                    "Pass its to_sparse(), or leave the format out."
                )
            return Sparse.of(given.to_sparse())
        # The backward pass may need a target's value from before the addition.
        return given.clone() if name in self._targets and torch.is_grad_enabled() else given


def _parsed(expression: str) -> Kernel:
    try:
        return Kernel(expression)
    except KernelError as error:
        try:
            return Kernel(expression, dtype="c128")
        except KernelError:
            raise error from None


def _well_formed(operand: Sparse) -> Sparse:
    """Checks the parts' number and shapes. The call checks what the indices hold."""
    layout, shape, indices, values = operand
    if layout not in INDEX_TENSORS:
        raise DataError(f'Its layout is "{layout}", but must be "csr", "csc" or "coo".')
    indices = (indices,) if isinstance(indices, Tensor) else tuple(indices)
    parts = (values, *indices)
    if not all(isinstance(part, Tensor) and part.layout == torch.strided and part.is_cpu for part in parts):
        raise DataError("Its indices and its values must be dense tensors on the CPU.")
    if layout == "coo":
        if len(indices) != 1 or indices[0].dim() != 2 or indices[0].shape[0] != len(shape):
            raise DataError(f"Its indices must be one tensor with {len(shape)} rows.")
    elif len(shape) != 2 or [tensor.dim() for tensor in indices] != [1, 1]:
        raise DataError("It must be a matrix, and its indices two vectors: positions and coordinates.")
    if values.dim() != 1 or values.shape[0] != indices[-1].shape[-1]:
        raise DataError(
            f"It has {indices[-1].shape[-1]} entries, but values of the shape {tuple(values.shape)}."
        )
    return Sparse(layout, tuple(shape), indices, values)
