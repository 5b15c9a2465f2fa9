"""A kernel as the caller holds it: it checks the operands, and hands them to autograd or to the tracer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from autotune import pickles
from autotune.differentiation.targets import without_targets
from autotune.errors import DataError, KernelError, located
from autotune.language.kernel import Kernel
from autotune.storage.index_arrays import IndexArray
from autotune.storage.operands import require_names
from autotune.storage.tensor_memory import active_tracer, require_on_cpu, require_plain
from autotune.torch.autograd import call
from autotune.torch.eager import assume_constant_result, break_graph, untraced
from autotune.torch.prepared import prepared_indices, prepared_pattern
from autotune.torch.tensors import INDEX_TENSORS, Operand, Sparse, densified, parts_of, to_torch, values_of
from autotune.torch.tracing import traced_call
from autotune.torch.variants import Signature, Variant, description, unspecialised, variant, with_numbers

_NUMBERS: dict[type, torch.dtype] = {
    **dict.fromkeys((bool, torch.SymBool), torch.bool),
    **dict.fromkeys((int, torch.SymInt), torch.int64),
    **dict.fromkeys((float, torch.SymFloat), torch.float64),
    complex: torch.complex128,
}
_EXTENTS = int, np.integer, torch.SymInt, Tensor
_NUMPY = np.generic, np.ndarray
_TRACEABLE = (
    "results must be dense, with shapes that no index array's values decide, "
    "and a sparse operand must be a Sparse. "
    "Pass Sparse.of(A), or make this call outside."
)


def function(kernel: Kernel | str) -> Function:
    """A differentiable function, which takes tensors by name. Given only text, they decide the dtype."""
    return Function(kernel)


class Function:
    """It compiles on first use, and again for other layouts, types or numbers of threads."""

    def __init__(self, kernel: Kernel | str) -> None:
        if not isinstance(kernel, Kernel | str):
            raise KernelError(f"function takes a Kernel or an expression, not a {type(kernel).__name__}.")
        self._given = kernel
        self.kernel = kernel if isinstance(kernel, Kernel) else unspecialised(kernel)
        plain, sums = without_targets(self.kernel)
        names = [sums.get(name, name) for name in self.kernel.inputs]
        self._described = description(plain, names, None if isinstance(kernel, Kernel) else kernel, sums)
        self._ranks = {name: self.kernel.rank(name) for name in self.kernel.inputs}
        self._outputs, self._targets = plain.outputs, tuple(sums)
        self._must_be_sparse = plain.sparse_inputs
        self._must_be_dense = (*sorted(plain.stated_dense), *sums)

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        """Several outputs come as a tuple."""
        if unnamed:
            raise DataError(f"Pass the operands by name: {', '.join(f'{name}=...' for name in self._ranks)}.")
        operands = _with_python_numbers(operands)
        if torch.compiler.is_dynamo_compiling():
            if self._can_trace(operands):
                return self._as_operator(operands)
            break_graph(f"Under torch.compile, {_TRACEABLE}")
        return untraced(Function._outside_compile)(self, operands)

    def bind(self, /, **operands: Any) -> BoundFunction:
        """Checks and copies index arrays and the patterns of sparse operands, which it then converts once.

        Dense operands, and a sparse operand's values, are read in each call, and get their gradients.
        """
        return BoundFunction(self, {}).bind(**operands)

    def backward_kernel(self, /, **operands: Any) -> Kernel | None:
        """The kernel that gives the gradients of those operands that require one, or None if all are zero."""
        operands = _with_python_numbers(operands)
        checked = self._checked(operands, torch.is_grad_enabled())
        wanted = tuple(values_of(operand).requires_grad for operand in checked)
        backward = self._variant(operands, checked).backward(wanted, (True,) * len(self._outputs))
        return backward.variant.kernel if backward else None

    def __repr__(self) -> str:
        return f"<function {self.kernel.expr}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("torch function", kernel=self._given)

    def _can_trace(self, operands: Mapping[str, Any]) -> bool:
        """The tracer knows no sparse layout, nor how many entries a sparse result will have."""
        takes_plain_tensors = all(
            isinstance(operand, Sparse)
            or (
                name not in self._must_be_sparse
                and (not isinstance(operand, Tensor) or operand.layout == torch.strided)
            )
            for name, operand in operands.items()
        )
        return takes_plain_tensors and _gives_dense(
            self._described_for(operands), _signature(self._checked(operands, may_differentiate=False))
        )

    def _outside_compile(self, operands: Mapping[str, Any]) -> Any:
        if not (tracer := active_tracer()):
            return self._eagerly(operands)
        if not self._can_trace(operands):
            raise DataError(f"Under {tracer}, {_TRACEABLE}")
        return self._as_operator(operands)

    def _as_operator(self, operands: Mapping[str, Any]) -> Any:
        # A graph that is traced with no gradients may be run with them.
        checked = self._checked(operands, may_differentiate=True)
        return self._returned(traced_call(self._described_for(operands), checked), operands)

    def _eagerly(self, operands: Mapping[str, Any]) -> Any:
        checked = self._checked(operands, torch.is_grad_enabled())
        for name, operand in zip(self._ranks, checked):
            require_plain(values_of(operand), name)
        return self._returned(
            [to_torch(result) for result in call(self._variant(operands, checked), checked)], operands
        )

    def _described_for(self, given: Mapping[str, Any]) -> str:
        numbers = [name for name in self._ranks if type(given.get(name)) in _NUMBERS]
        return with_numbers(self._described, numbers) if numbers else self._described

    def _variant(self, given: Mapping[str, Any], operands: list[Operand]) -> Variant:
        return variant(self._described_for(given), _signature(operands))

    def _returned(self, results: list[Tensor], operands: Mapping[str, Any]) -> Any:
        for target in self._targets:
            place = self._outputs.index(target)
            results[place] = operands[target].copy_(results[place])
        return tuple(results) if len(results) > 1 else results[0]

    def _checked(self, operands: Mapping[str, Any], may_differentiate: bool) -> list[Operand]:
        if operands.keys() != self._ranks.keys():
            require_names(self.kernel, operands)
        checked = []
        for name in self._ranks:
            try:
                checked.append(self._operand(name, operands[name], may_differentiate))
            except DataError:
                with located(name):
                    raise
        return checked

    def _operand(self, name: str, given: Any, may_differentiate: bool) -> Operand:
        if name in self._targets and getattr(given, "layout", None) != torch.strided:
            raise DataError("+= adds to it in place, so it must be a dense tensor.")
        if type(given) in _NUMBERS:
            given = _scalar(given)
        if isinstance(given, Sparse):
            given = _well_formed(given)
        elif not isinstance(given, Tensor):
            raise DataError(f"It must be a torch.Tensor, not a {type(given).__name__}.")
        require_on_cpu(values_of(given))
        if len(given.shape) != self._ranks[name]:
            raise DataError(f"It must have rank {self._ranks[name]}, but has the shape {tuple(given.shape)}.")
        if isinstance(given, Sparse):
            if name in self._must_be_dense:
                raise DataError('It is sparse, but the kernel gives it the format "dense".')
            return given
        if given.layout != torch.strided:
            if name in self._must_be_dense:
                return densified(given)
            return parts_of(given) if given.dim() else given.to_dense()
        if name in self._must_be_sparse:
            if given.requires_grad and may_differentiate:
                raise DataError(
                    "It is dense, but has a sparse format, so its zeros would get no gradient. "
                    "Pass its to_sparse(), or leave the format out."
                )
            return parts_of(given.to_sparse())
        # The backward pass may need a target's value from before the addition.
        return given.clone() if name in self._targets and may_differentiate else given


class BoundFunction:
    """A function with some of its operands bound. The others are passed, by name, in each call."""

    def __init__(self, function: Function, bound: Mapping[str, Any]) -> None:
        self.function, self.kernel, self._bound = function, function.kernel, bound

    def __call__(self, /, *unnamed: Any, **operands: Any) -> Any:
        return self.function(*unnamed, **self._with_bound(operands))

    def bind(self, /, **operands: Any) -> BoundFunction:
        require_names(self.kernel, operands, complete=False)
        everything = self._with_bound(operands)
        for name, operand in operands.items():
            with located(name):
                everything[name] = untraced(_prepared)(operand, name, self.kernel)
        return BoundFunction(self.function, everything)

    def backward_kernel(self, /, **operands: Any) -> Kernel | None:
        return self.function.backward_kernel(**self._with_bound(operands))

    def __repr__(self) -> str:
        return f"<function {self.kernel.expr}: bound to {', '.join(self._bound) or 'nothing'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickles.reduced("bound torch function", function=self.function, bound=dict(self._bound))

    def _with_bound(self, operands: Mapping[str, Any]) -> dict[str, Any]:
        for name in operands:
            if name in self._bound:
                raise DataError(f"{name} is bound already, so the call does not take it.")
        return {**self._bound, **operands}


def unpickled(function: Function, bound: Mapping[str, Any]) -> BoundFunction:
    return function.bind(**bound)


def _prepared(operand: Any, name: str, kernel: Kernel) -> Any:
    if name in kernel.index_arrays:
        return prepared_indices(IndexArray(operand).private())
    if isinstance(operand, Tensor) and operand.layout != torch.strided:
        # One that requires a gradient needs a new link to its values for each backward pass.
        if operand.requires_grad or name in kernel.stated_dense:
            return operand
        operand = Sparse.of(operand)
    if not isinstance(operand, Sparse):
        return operand
    operand = _well_formed(operand)
    return operand._replace(indices=prepared_pattern(operand))


def _with_python_numbers(operands: dict[str, Any]) -> dict[str, Any]:
    """NumPy's scalars count as Python's, as in PyTorch. To `torch.compile` they are arrays of rank 0."""
    return {name: x.item() if isinstance(x, _NUMPY) and x.ndim == 0 else x for name, x in operands.items()}


def _scalar(number: Any) -> Tensor:
    dtype = _NUMBERS[type(number)]
    if type(number) is int and not -(2**63) <= number < 2**63:
        raise DataError("It is an integer that does not fit in 64 bits. Pass its float().")
    if dtype == torch.float64:
        # Only in arithmetic does torch.compile keep a float as a symbol, and not compile for each value.
        return torch.ones((), dtype=dtype, device="cpu") * number
    return torch.tensor(number, dtype=dtype, device="cpu")


def _signature(operands: list[Operand]) -> Signature:
    return tuple(
        [(x.layout, x.values.dtype) if isinstance(x, Sparse) else ("dense", x.dtype) for x in operands]
    )


@assume_constant_result
def _gives_dense(described: str, signature: Signature) -> bool:
    found = variant(described, signature)
    return found.kernel.formats.keys().isdisjoint(found.kernel.outputs) and found.has_known_shapes


def _well_formed(operand: Sparse) -> Sparse:
    """Checks the parts' number and shapes. The call checks what the indices hold."""
    layout, shape, indices, values = operand
    if not isinstance(layout, str) or layout not in INDEX_TENSORS:
        raise DataError(f'Its layout is "{layout}", but must be "csr", "csc" or "coo".')
    if not isinstance(shape, Iterable) or not all(isinstance(extent, _EXTENTS) for extent in shape):
        raise DataError(f"Its shape is {shape}, but must be a tuple of integers.")
    indices = (
        tuple(indices) if isinstance(indices, Iterable) and not isinstance(indices, Tensor) else (indices,)
    )
    if values is None and isinstance(last := indices[-1], Tensor) and last.dim():
        values = torch.ones(last.shape[-1], dtype=torch.bool, device="cpu")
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
