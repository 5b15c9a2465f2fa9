"""A kernel as it is specialised to its operands' layouts and types, and then to their extents."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import torch

from autotune import limits
from autotune.differentiation import Gradient, derive
from autotune.errors import DataError
from autotune.language import Format, Kernel, formats
from autotune.language.extents import equal_extents, infer_problem, resizable
from autotune.language.types import TYPES, ElementType
from autotune.language.views import Shape
from autotune.learn.model import default_model
from autotune.torch.tensors import Operand, from_arrays, to_arrays
from autotune.tuning.compiled import CompiledKernel
from autotune.tuning.predict import choice_for, dynamic_problem, predicted

# After code for this many sets of dense extents, one more serves all others.
_MOST_SPECIALISED = 4
_TYPES = {getattr(torch, type.numpy_name): type for type in TYPES.values()}

Signature = tuple[tuple[str, torch.dtype], ...]
"""For each input: its layout, which is "dense" or that of a `Sparse`, and its type."""


class Variant:
    """It takes its operands in the order of `names`."""

    def __init__(self, kernel: Kernel, names: Sequence[str], layouts: Mapping[str, Format]) -> None:
        self.names, self._layouts = tuple(names), layouts
        equals = self._equals = equal_extents(kernel)
        of_sparse = (equals.get((name, d), ()) for name in kernel.formats for d in range(kernel.rank(name)))
        dynamic = resizable(kernel) & frozenset[str]().union(*of_sparse, *(equals[v] for v in kernel.dynamic))
        self.kernel = kernel.replace(dynamic=dynamic)
        self._fixed, self._never_dynamic = (
            self._places_outside(dynamic),
            self._places_outside(resizable(kernel)),
        )
        self._compiled: dict[tuple[object, ...], CompiledKernel] = {}
        self._gradients: dict[tuple[tuple[bool, ...], ...], Backward | None] = {}

    def run(self, operands: Sequence[Operand]) -> list[Operand]:
        """Records nothing for autograd."""
        arrays = [to_arrays(operand) for operand in operands]
        given = dict(zip(self.names, arrays))
        threads = min(torch.get_num_threads(), limits.MAX_THREADS)
        key = (threads, *[arrays[n].shape[d] for n, d in self._fixed])
        results = (self._compiled.get(key) or self._compile(key, threads, given))(**given)
        return [from_arrays(result) for result in (results if self.kernel.outputs[1:] else [results])]

    def backward(self, wanted: tuple[bool, ...], seeded: tuple[bool, ...]) -> Backward | None:
        """For the inputs and the outputs that are marked. None if all those gradients are zero."""
        if (wanted, seeded) not in self._gradients:
            # An operand's entries are those that it arrives with, whatever padding its format adds.
            kernel = self.kernel.replace(formats={**self.kernel.formats, **self._layouts})
            inputs = [name for name, marked in zip(self.names, wanted) if marked]
            gradient = derive(
                kernel, inputs, [name for name, marked in zip(kernel.outputs, seeded) if marked]
            )
            self._gradients[wanted, seeded] = Backward(self, gradient) if gradient else None
        return self._gradients[wanted, seeded]

    def output_shape(self, output: str, shapes: Sequence[Shape]) -> list[int]:
        """Extents that are symbols stay so, where an operand has them."""
        equals = self._equals
        found: dict[frozenset[str] | None, int] = {}
        for name, shape in zip(self.names, shapes):
            found |= {equals.get((name, d)): extent for d, extent in enumerate(shape)}
        groups = [equals[output, d] for d in range(self.kernel.rank(output))]
        if all(group in found for group in groups):
            return [found[group] for group in groups]
        given = {name: tuple(map(int, shape)) for name, shape in zip(self.names, shapes)}
        return list(infer_problem(self.kernel, given).shapes[output])

    def _places_outside(self, variables: frozenset[str]) -> list[tuple[int, int]]:
        """The operands' dimensions, by their numbers, whose extents none of these variables has."""
        return [
            (n, d)
            for n, name in enumerate(self.names)
            for d in range(self.kernel.rank(name))
            if variables.isdisjoint(self._equals.get((name, d), ()))
        ]

    def _compile(self, key: tuple[object, ...], threads: int, given: dict[str, Any]) -> CompiledKernel:
        dynamic = self.kernel.dynamic
        if sum(other[0] == threads for other in self._compiled) >= _MOST_SPECIALISED:
            extents = (given[self.names[n]].shape[d] for n, d in self._never_dynamic)
            key, dynamic = (threads, "general", *extents), resizable(self.kernel)
        if key not in self._compiled:
            problem, choice = dynamic_problem(self.kernel, given, dynamic), choice_for(self.kernel, given)
            schedule = predicted(problem, choice, default_model("adaptive"), threads, bound=False)
            self._compiled[key] = CompiledKernel(problem, schedule)
        return self._compiled[key]


class Backward:
    """A gradient's kernel. It takes some of the forward operands, then seeds, and then constants."""

    def __init__(self, forward: Variant, gradient: Gradient) -> None:
        self._forward, self._gradient = forward, gradient
        self.variant = Variant(
            gradient.kernel, [*gradient.operands, *gradient.seeds, *gradient.constants], {}
        )
        self.operands = [forward.names.index(name) for name in gradient.operands.values()]
        self.seeds = [forward.kernel.outputs.index(name) for name in gradient.seeds.values()]
        self.results = [forward.names.index(gradient.results[name]) for name in gradient.kernel.outputs]
        self._last: tuple[Sequence[Shape], list[Operand]] | None = None

    def constants(self, shapes: Sequence[Shape]) -> list[Operand]:
        if not self._gradient.constants:
            return []
        if (last := self._last) is None or last[0] != shapes:
            problem = infer_problem(self._forward.kernel, dict(zip(self._forward.names, map(tuple, shapes))))
            arrays = [constant.array(problem) for constant in self._gradient.constants.values()]
            last = self._last = shapes, list(map(from_arrays, arrays))
        return last[1]


def description(kernel: Kernel, names: Sequence[str], typed: bool, sums: Mapping[str, str]) -> str:
    """All that `variant` needs, as text, which a graph of `torch.compile` can hold.

    Unless it is `typed`, the operands decide the dtype. `sums` names the input that each `+=` starts from.
    """
    arguments = {**kernel.to_dict(), "dynamic": sorted(kernel.dynamic), "pinned": kernel.pinned}
    arguments["formats"] |= dict.fromkeys(sorted(kernel.stated_dense), "dense")
    return json.dumps([arguments, list(names), typed, sums])


@lru_cache(maxsize=256)
def variant(described: str, signature: Signature) -> Variant:
    arguments, names, typed, sums = json.loads(described)
    kernel, layouts, types = Kernel(**arguments), {}, {}
    for name, (layout, dtype) in zip(names, signature):
        if dtype not in _TYPES:
            raise DataError(f"{name} has the type {dtype}, which no kernel reads. Convert it with to().")
        types[name] = _TYPES[dtype]
        if layout != "dense":
            layouts[name] = _format(layout, kernel.rank(name))
    stated = kernel.types
    if not typed:
        result = _promoted([dtype for _, dtype in signature], [kernel.rank(name) for name in names])
        arithmetic = result if result.computes else TYPES["i32" if result.exact else "f32"]
        stated = dict.fromkeys(kernel.outputs, result.name)
    else:
        arithmetic = kernel.arithmetic
    # The code converts values as it loads them. Those that may not fit go through the call's own checks.
    loaded = {name: type.name for name, type in types.items() if _fits(type, arithmetic)}
    for target, name in sums.items():
        if not _fits(arithmetic, types[name]):
            raise DataError(f"{target} has the type {types[name]}, which cannot hold a sum in {arithmetic}.")
        stated = stated | dict.fromkeys((target, name), types[name].name)
    in_memory = {name: type for name, type in (loaded | stated).items() if type != arithmetic.name}
    kernel = kernel.replace(dtype=arithmetic.name, types=in_memory, formats=layouts | kernel.formats)
    return Variant(kernel, names, layouts)


def _format(layout: str, rank: int) -> Format:
    if rank == 2:
        return formats.CSC if layout == "csc" else formats.CSR
    return formats.of_kinds(*["compressed"] * rank)


def _promoted(dtypes: Sequence[torch.dtype], ranks: Sequence[int]) -> ElementType:
    """As in PyTorch, a scalar widens the result only if it is of a higher kind."""
    of_all = reduce(torch.promote_types, dtypes)
    of_arrays = reduce(torch.promote_types, [dtype for dtype, rank in zip(dtypes, ranks) if rank] or dtypes)
    return _TYPES[of_arrays if torch.can_cast(of_all, of_arrays) else of_all]


def _fits(source: ElementType, target: ElementType) -> bool:
    """Whether converting loses nothing but precision."""
    if target.exact:
        return source.exact and (source == target or source.size < target.size or source.kind == "bool")
    return source.kind != "complex" or target.kind == "complex"
