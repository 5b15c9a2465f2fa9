"""A kernel as it is specialised to its operands' layouts and types, and then to their extents."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import torch

from autotune import limits
from autotune.differentiation.gradient import Gradient, derive
from autotune.differentiation.saving import saveable, saved_formats
from autotune.differentiation.targets import without_targets
from autotune.dropin.result_formats import with_result_formats
from autotune.errors import KernelError
from autotune.frozen import cached_property
from autotune.language import dataflow, formats
from autotune.language.dimensions import dimensions_by_source, equal_extents, resizable
from autotune.language.extents import Problem, infer_problem
from autotune.language.formats import Format
from autotune.language.kernel import Kernel
from autotune.language.parser import parse_statements
from autotune.language.promotion import ValueType, Weight, promoted_program, require_addable
from autotune.language.types import TYPES, ElementType
from autotune.language.views import Shape
from autotune.runtime.plans import are_prepared, magnitude, saving_plan
from autotune.runtime.specialising import DirectCall, direct_call
from autotune.storage.index_arrays import IndexArray
from autotune.storage.operands import problem_for
from autotune.storage.tensor_memory import shared_array
from autotune.torch.prepared import indices_of, matrix_of
from autotune.torch.promotion import TorchHost, type_for
from autotune.torch.sharing import require_current
from autotune.torch.tensors import Operand, Sparse, from_arrays, values_of

_MOST_CALLS = 256

Signature = tuple[tuple[str, torch.dtype], ...]
"""For each input: its layout, which is "dense" or that of a `Sparse`, and its type."""


class Variant:
    """It takes its operands in the order of `names`."""

    def __init__(self, kernel: Kernel, names: Sequence[str], layouts: Mapping[str, Format]) -> None:
        self.names, self._layouts = tuple(names), layouts
        equals = self._equals = equal_extents(kernel)
        patterned = (*kernel.formats, *kernel.index_arrays)
        of_patterns = (equals.get((name, d), ()) for name in patterned for d in range(kernel.rank(name)))
        others = (equals[variable] for variable in (*kernel.dynamic, *kernel.lookups))
        dynamic = resizable(kernel) & frozenset[str]().union(*of_patterns, *others)
        self.kernel = kernel.replace(dynamic=dynamic)
        self._fixed = self._places_outside(dynamic)
        self._patterned = [name for name in self.names if name in patterned]
        self._calls: dict[Hashable, DirectCall] = {}
        self._savings: dict[Hashable, Saving | None] = {}
        self._gradients: dict[Hashable, Backward | None] = {}

    def run(self, operands: Sequence[Operand]) -> list[Operand]:
        """Records nothing for autograd."""
        threads = min(torch.get_num_threads(), limits.MAX_THREADS)
        with ExitStack() as held:
            given = self._given(operands, held)
            key = threads, *self._size_of(given)
            direct = self._calls.get(key) or self._new_call(key, threads, given)
            results = direct.serving(given)(**given)
        return [from_arrays(result) for result in (results if self.kernel.outputs[1:] else [results])]

    def saving(self, operands: Sequence[Operand], wanted: tuple[bool, ...]) -> Saving | None:
        """The forward pass that also gives the intermediates which are worth saving, if any are."""
        backward = self.backward(wanted, (True,) * len(self.kernel.outputs))
        if backward is None or not backward.saveable:
            return None
        with ExitStack() as held:
            given = self._given(operands, held)
            if (key := (wanted, *self._size_of(given))) not in self._savings:
                saved = saving_plan(self._problem_for(given), given, backward.needed, backward.saveable)
                self._savings[key] = Saving(self, saved) if saved else None
        return self._savings[key]

    def with_outputs(self, intermediates: Sequence[str]) -> Variant:
        kernel = self.kernel
        formats = kernel.formats | saved_formats(kernel, intermediates)
        return Variant(
            kernel.replace(outputs=[*kernel.outputs, *intermediates], formats=formats), self.names, {}
        )

    def backward(
        self, wanted: tuple[bool, ...], seeded: tuple[bool, ...], saved: tuple[str, ...] = ()
    ) -> Backward | None:
        """For the inputs and the outputs that are marked. None if all those gradients are zero."""
        if (wanted, seeded, saved) not in self._gradients:
            # An operand's entries are those that it arrives with, whatever padding its format adds.
            kernel = self.kernel.replace(formats={**self.kernel.formats, **self._layouts})
            inputs = [name for name, marked in zip(self.names, wanted) if marked]
            gradient = derive(
                kernel, inputs, [name for name, marked in zip(kernel.outputs, seeded) if marked], saved
            )
            self._gradients[wanted, seeded, saved] = Backward(self, gradient) if gradient else None
        return self._gradients[wanted, seeded, saved]

    @property
    def has_known_shapes(self) -> bool:
        """Whether those of the operands give those of the results."""
        sources = dimensions_by_source(self.kernel)
        places = ((name, d) for name in self.kernel.outputs for d in range(self.kernel.rank(name)))
        return sources.sized_by_values.keys().isdisjoint(sources.indexed_by[place] for place in places)

    def output_shape(self, output: str, shapes: Sequence[Shape]) -> list[int]:
        """Extents that are symbols stay so, where an operand has them."""
        equals = equal_extents(self.kernel, dimensions_by_source(self.kernel))
        found: dict[frozenset[str] | None, int] = {}
        for name, shape in zip(self.names, shapes):
            found |= {equals.get((name, d)): extent for d, extent in enumerate(shape)}
        groups = [equals[output, d] for d in range(self.kernel.rank(output))]
        if all(group in found for group in groups):
            return [found[group] for group in groups]
        given = {name: tuple(map(int, shape)) for name, shape in zip(self.names, shapes)}
        reaches = dict.fromkeys(self.kernel.index_arrays, 1)
        return list(infer_problem(self.kernel, given, reaches=reaches).shapes[output])

    def _given(self, operands: Sequence[Operand], held: ExitStack) -> dict[str, Any]:
        given = {}
        for name, operand in zip(self.names, operands):
            if isinstance(operand, Sparse):
                require_current(name, operand.values)
                given[name] = matrix_of(operand, self.kernel.type_of(name).numpy, held)
            else:
                given[name] = (
                    indices_of(operand) if name in self.kernel.index_arrays else shared_array(operand)
                )
        return given

    def _size_of(self, given: Mapping[str, Any]) -> tuple[int, ...]:
        """Equal for operands that one plan serves."""
        longest = max([extent for name in self._patterned for extent in given[name].shape], default=0)
        fixed = [given[self.names[number]].shape[dimension] for number, dimension in self._fixed]
        return are_prepared(self.kernel, given), magnitude(longest), *fixed

    def _problem_for(self, given: Mapping[str, Any]) -> Problem:
        return problem_for(self.kernel, given).with_dynamic(self.kernel.dynamic)

    def _places_outside(self, variables: frozenset[str]) -> list[tuple[int, int]]:
        """The operands' dimensions, by their numbers, whose extents none of these variables has."""
        return [
            (n, d)
            for n, name in enumerate(self.names)
            for d in range(self.kernel.rank(name))
            if variables.isdisjoint(self._equals.get((name, d), ()))
        ]

    def _new_call(self, key: tuple[int, ...], threads: int, given: dict[str, Any]) -> DirectCall:
        if len(self._calls) >= _MOST_CALLS:
            self._calls.clear()
        call = self._calls[key] = direct_call(self._problem_for(given), given, threads)
        return call


class Saving:
    """A forward pass that also gives some intermediates."""

    def __init__(self, forward: Variant, saved: tuple[str, ...]) -> None:
        self.names, self._outputs, self._variant = saved, forward.kernel.outputs, forward.with_outputs(saved)

    def run(self, operands: Sequence[Operand]) -> tuple[list[Operand], dict[str, Operand]]:
        found = dict(zip(self._variant.kernel.outputs, self._variant.run(operands)))
        return [found.pop(name) for name in self._outputs], found


class Backward:
    """A gradient's kernel. It takes some forward operands, then what was saved, seeds and constants."""

    def __init__(self, forward: Variant, gradient: Gradient) -> None:
        self._forward, self._gradient = forward, gradient
        self.variant = Variant(
            gradient.kernel, [*gradient.operands, *gradient.saved, *gradient.seeds, *gradient.constants], {}
        )
        self.operands = [forward.names.index(name) for name in gradient.operands.values()]
        self.seeds = [forward.kernel.outputs.index(name) for name in gradient.seeds.values()]
        self.results = [forward.names.index(gradient.results[name]) for name in gradient.kernel.outputs]
        self.saved = gradient.saved
        self._last: tuple[object, list[Operand]] | None = None

    @cached_property
    def saveable(self) -> list[str]:
        return saveable(self._forward.kernel, self._gradient.kernel)

    @cached_property
    def needed(self) -> set[str]:
        """The tensors of the forward pass that its own statements read."""
        forward, statements = self._forward.kernel.tensors, self._gradient.kernel.statements
        return {
            name for s in statements if s.output.tensor not in forward for name in s.inputs if name in forward
        }

    def constants(self, shapes: Sequence[Shape], operands: Mapping[int, Operand]) -> list[Operand]:
        if not self._gradient.constants:
            return []
        kernel, names = self._forward.kernel, self._forward.names
        sizing = set(dimensions_by_source(kernel).sized_by_values.values())
        reaches = {
            name: IndexArray.of(indices_of(values_of(operands[names.index(name)]))).reach for name in sizing
        }
        if (last := self._last) is None or last[0] != (shapes, reaches):
            problem = infer_problem(kernel, dict(zip(names, map(tuple, shapes))), reaches=reaches)
            arrays = [constant.array(problem) for constant in self._gradient.constants.values()]
            # They outlive this pass, and autograd cannot save an inference tensor.
            with torch.inference_mode(False):
                last = self._last = (shapes, reaches), list(map(from_arrays, arrays))
        return last[1]


def description(kernel: Kernel, names: Sequence[str], text: str | None, sums: Mapping[str, str]) -> str:
    """All that `variant` needs, as text, which a graph of `torch.compile` can hold.

    Given the `text` as it was written, the operands decide the types. `sums` names the input that each `+=`
    starts from.
    """
    arguments = {**kernel.to_dict(), "dynamic": sorted(kernel.dynamic), "pinned": kernel.pinned}
    arguments["formats"] |= dict.fromkeys(sorted(kernel.stated_dense), "dense")
    return json.dumps([arguments if text is None else {"expr": text}, list(names), text is None, sums])


def with_numbers(described: str, names: Sequence[str]) -> str:
    """The description for a call in which these operands were Python numbers before they became tensors."""
    return "\n".join([described, *names])


def variant(described: str, signature: Signature) -> Variant:
    return _variant(described, signature, torch.get_default_dtype())


def unspecialised(text: str) -> Kernel:
    """The kernel of an expression, for dense operands in f64."""
    try:
        return Kernel(text)
    except KernelError:
        statements = parse_statements(text)
        dataflow.check_definitions(statements)
        if not (inputs := dataflow.inputs_of(statements)):
            raise
    # With a complex constant, so is the target of a `+=`.
    targets = {statement.output.tensor for statement in statements}
    operands = {name: ValueType(TYPES["c128" if name in targets else "f64"], Weight.ARRAY) for name in inputs}
    return promoted_program(statements, operands, (), TorchHost(TYPES["f64"])).kernel()


@lru_cache(maxsize=256)
def _variant(described: str, signature: Signature, default: torch.dtype) -> Variant:
    described, *numbers = described.split("\n")
    arguments, names, typed, sums = json.loads(described)
    types = {name: type_for(dtype, name) for name, (_, dtype) in zip(names, signature)}
    sparse = {name: layout for name, (layout, _) in zip(names, signature) if layout != "dense"}
    if typed:
        kernel = _adding_to(_reading(Kernel(**arguments), types), types, sums)
        layouts = {name: _format(layout, kernel.rank(name)) for name, layout in sparse.items()}
        return Variant(kernel.replace(formats=layouts | kernel.formats), names, layouts)
    statements = parse_statements(arguments["expr"])
    ranks = {a.tensor: len(a.subscripts) for s in statements for a in (s.output, *s.uses)}
    types |= {target: types[name] for target, name in sums.items()}
    operands = {
        name: ValueType(
            types[name], Weight.NUMBER if name in numbers else Weight.ARRAY if ranks[name] else Weight.SCALAR
        )
        for name in dataflow.inputs_of(statements)
    }
    program = promoted_program(statements, operands, sparse, TorchHost(type_for(default, "The default")))
    layouts = {name: _format(layout, ranks[name]) for name, layout in sparse.items()}
    kernel, _ = without_targets(with_result_formats(program.kernel(formats=layouts)))
    return Variant(_adding_to(kernel, types, sums), names, layouts)


def _reading(kernel: Kernel, types: Mapping[str, ElementType]) -> Kernel:
    """The code converts values as it loads them. Those that may not fit go through the call's own checks."""
    loaded = {
        name: type.name
        for name, type in types.items()
        if type != kernel.arithmetic and all(_fits(type, own) for own in kernel.readers_of(name))
    }
    return kernel.replace(types=loaded | kernel.types)


def _adding_to(kernel: Kernel, types: Mapping[str, ElementType], sums: Mapping[str, str]) -> Kernel:
    """The target of each `+=` keeps its type."""
    stated = dict(kernel.types)
    for statement in (s for s in kernel.statements if s.output.tensor in sums):
        target = statement.output.tensor
        require_addable(target, own := types[sums[target]], statement.arithmetic)
        stated |= {name: own.name for name in (target, sums[target]) if own != kernel.type_of(name)}
    return kernel.replace(types=stated)


def _format(layout: str, rank: int) -> Format:
    if rank == 2:
        return formats.CSC if layout == "csc" else formats.CSR
    return formats.of_kinds(*["compressed"] * rank)


def _fits(source: ElementType, target: ElementType) -> bool:
    """Whether converting loses nothing but precision."""
    return target.holds(source) if target.exact else source.level <= target.level
