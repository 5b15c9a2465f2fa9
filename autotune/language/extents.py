"""Infers every loop's extent and every tensor's shape, from the operands' shapes and the kernel's sizes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

from autotune import limits
from autotune.errors import KernelError, MisfitError, located
from autotune.language.expression import Access
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.views import Pad, Shape, shapes_through, smallest_stored_shape

_REMEMBERED_SIZES = 256


@dataclass(frozen=True)
class Problem:
    """A kernel with its sizes, which is what gets compiled."""

    kernel: Kernel
    extents: dict[str, int]
    """By variable, that is before blocks split any loop. A dynamic variable has the sample's extent."""
    shapes: dict[str, Shape]
    """Of every tensor, as it is stored."""
    dynamic: frozenset[str] = frozenset()
    """The variables whose extents are read at run time."""

    def __hash__(self) -> int:
        return hash((self.kernel, frozenset(self.extents.items()), self.dynamic))

    @property
    def output_shape(self) -> Shape:
        return self.shapes[self.kernel.output.tensor]

    @property
    def statements(self) -> tuple[Problem, ...]:
        """One problem for each statement, with its own loop names."""
        return self._parts if self.kernel.is_program else (self,)

    @cached_property
    def _parts(self) -> tuple[Problem, ...]:
        qualified = self.kernel.qualified
        return tuple(
            Problem(
                statement,
                {name: self.extents[qualified(statement, name)] for name in statement.variables},
                {tensor: self.shapes[tensor] for tensor in statement.tensors},
                frozenset(name for name in statement.variables if qualified(statement, name) in self.dynamic),
            )
            for statement in self.kernel.statements
        )

    def with_dynamic(self, names: Iterable[str] | bool | None) -> Problem:
        """With these extents, and those that must equal them, read at run time. True: all that can be."""
        possible = resizable(self.kernel)
        if names is True:
            return replace(self, dynamic=possible)
        wanted = self.kernel.variables_named(names or (), "dynamic")
        if refused := [variable for variable in self.kernel.variables if variable in wanted - possible]:
            raise KernelError(
                f"The extent of {', '.join(refused)} cannot be dynamic: it is tied to a compound subscript "
                "or to a view, whose sizes are fixed."
            )
        groups = _structure(self.kernel).groups
        return replace(self, dynamic=frozenset(other for variable in wanted for other in groups[variable]))

    def dynamic_dimensions(self, tensor: str) -> tuple[str | None, ...]:
        """For each dimension of the stored tensor: a dynamic variable that has its extent, or None."""
        indexed_by = _structure(self.kernel).indexed_by
        variables = (indexed_by.get((tensor, dimension)) for dimension in range(self.kernel.rank(tensor)))
        return tuple(variable if variable in self.dynamic else None for variable in variables)

    def resized(self, shapes: Mapping[str, Shape]) -> Problem:
        """The problem for operands of these shapes. Extents that they do not give stay as they are."""
        key = tuple(shapes.items())
        if (found := self._resized.get(key)) is None:
            if len(self._resized) >= _REMEMBERED_SIZES:
                self._resized.clear()
            found = self._resized[key] = self._fitted_to(shapes)
        return found

    @cached_property
    def _resized(self) -> dict[tuple[tuple[str, Shape], ...], Problem]:
        return {}

    @cached_property
    def _dynamic_dimensions(self) -> dict[str, tuple[str | None, ...]]:
        return {tensor: self.dynamic_dimensions(tensor) for tensor in self.shapes}

    def _fitted_to(self, given: Mapping[str, Shape]) -> Problem:
        for tensor, shape in given.items():
            self._check_fixed_dimensions(tensor, shape)
        structure = _structure(self.kernel)
        found = _bare_extents(structure, _seen_shapes(self.kernel, given))
        extents = self.extents | structure.shared(found)
        shapes = {
            tensor: tuple(extents[v] if v else n for v, n in zip(self._dynamic_dimensions[tensor], shape))
            for tensor, shape in self.shapes.items()
        }
        _check_reach(structure, _seen_shapes(self.kernel, {**shapes, **given}), extents)
        return Problem(self.kernel, extents, shapes, self.dynamic)

    def _check_fixed_dimensions(self, tensor: str, shape: Shape) -> None:
        expected = ["?" if v else n for v, n in zip(self._dynamic_dimensions[tensor], self.shapes[tensor])]
        if len(shape) != len(expected) or any(e not in ("?", n) for e, n in zip(expected, shape)):
            compiled = str(tuple(expected)).replace("'", "")
            raise MisfitError(
                f"{tensor} has the shape {tuple(shape)}, but the kernel was compiled for {compiled}. "
                "An extent may change between calls only if dynamic= names its loop."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Without the caches."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


class UnknownExtentError(KernelError):
    """No operand and no size gives some loop's extent."""


@dataclass(frozen=True)
class _Subscript:
    """One subscript of one access."""

    access: Access
    dimension: int
    index: Index
    """In terms of the kernel's variables, which a program qualifies."""

    @property
    def written(self) -> Index:
        return self.access.subscripts[self.dimension]

    @property
    def place(self) -> tuple[str, int]:
        return self.access.tensor, self.dimension


class _Structure:
    """What a kernel's subscripts say about its extents, whatever the data."""

    def __init__(self, kernel: Kernel) -> None:
        self.by_statement = [list(_subscripts_of(kernel, statement)) for statement in kernel.statements]
        self.subscripts = [subscript for subscripts in self.by_statement for subscript in subscripts]
        self.indexed_by: dict[tuple[str, int], str] = {}
        """For a tensor's dimension, the first variable that is its bare subscript."""
        self.groups = {variable: frozenset([variable]) for variable in kernel.variables}
        """Variables that index the same dimension of a tensor have one extent."""
        for subscript in self.subscripts:
            if variable := subscript.index.bare:
                first = self.indexed_by.setdefault(subscript.place, variable)
                joined = self.groups[first] | self.groups[variable]
                self.groups.update(dict.fromkeys(joined, joined))

    def shared(self, extents: Mapping[str, int]) -> dict[str, int]:
        """These extents, and those of the other variables in their groups."""
        return {other: n for variable, n in extents.items() for other in self.groups[variable]} | {**extents}


_structure = lru_cache(maxsize=1024)(_Structure)


def _subscripts_of(kernel: Kernel, statement: Kernel) -> Iterator[_Subscript]:
    names = {name: Index.of(kernel.qualified(statement, name)) for name in statement.variables}
    for access in (*statement.accesses, statement.output):
        for dimension, index in enumerate(access.subscripts):
            yield _Subscript(access, dimension, index.substituted(names, {}))


def equal_extents(kernel: Kernel) -> dict[str | tuple[str, int], frozenset[str]]:
    """The variables that must have the same extent as each variable, and as a tensor's numbered dimension."""
    structure = _structure(kernel)
    found: dict[str | tuple[str, int], frozenset[str]] = dict(structure.groups.items())
    return found | {
        place: found[v] for place, v in structure.indexed_by.items() if place[0] not in kernel.views
    }


def resizable(kernel: Kernel) -> frozenset[str]:
    """The variables whose extents can be read at run time: those tied to no compound subscript or view."""
    structure = _structure(kernel)
    fixed = [s.index for s in structure.subscripts if not s.index.bare or s.access.tensor in kernel.views]
    return frozenset(kernel.variables).difference(*(structure.groups[v] for i in fixed for v in i.loops))


def infer_problem(kernel: Kernel, given: Mapping[str, Shape], fallback: int | None = None) -> Problem:
    """`fallback` is the extent of any loop that nothing else gives one; without it, that is an error."""
    structure = _structure(kernel)
    seen = _seen_shapes(kernel, given)
    for tensor, views in kernel.views.items():
        if tensor not in seen and not all(isinstance(view, Pad) for view in views):
            seen |= _seen_shapes(kernel, {tensor: smallest_stored_shape(views, ())})
    extents = _infer_extents(kernel, seen, fallback)
    if missing := [variable for variable in kernel.variables if variable not in extents]:
        raise UnknownExtentError(_describe_missing(kernel, missing))

    shapes = {}
    for tensor in (*(statement.output.tensor for statement in kernel.statements), *kernel.inputs):
        needed = seen.get(tensor) or _needed_shape(structure, tensor, extents)
        stored = (
            given[tensor] if tensor in given else smallest_stored_shape(kernel.views.get(tensor, ()), needed)
        )
        shapes[tensor] = tuple(stored)
    _check_reach(structure, _seen_shapes(kernel, shapes), extents)
    return Problem(kernel, {variable: extents[variable] for variable in kernel.variables}, shapes)


def _infer_extents(kernel: Kernel, seen: dict[str, Shape], fallback: int | None) -> dict[str, int]:
    """Goes statement by statement, and adds to `seen` each result whose shape it finds."""
    structure = _structure(kernel)
    stated = structure.shared(kernel.sizes)
    firm = structure.shared(_bare_extents(structure, seen))
    for statement, subscripts in zip(kernel.statements, structure.by_statement):
        variables = [kernel.qualified(statement, name) for name in statement.variables]
        output = [kernel.qualified(statement, name) for name in statement.output.loops]
        compound = [(s.index, extent) for s, extent in _with_extents(subscripts, seen) if not s.index.bare]
        extents = stated | firm
        _fit_compound(compound, extents, yielding=set(output) - firm.keys())
        while fallback is not None and (
            missing := [v for v in variables if v not in structure.shared(extents)]
        ):
            extents = structure.shared(extents | {missing[-1]: fallback})
            _fit_compound(compound, extents, yielding=set())
        firm = structure.shared(firm | {v: extents[v] for v in variables if v in extents})
        if all(variable in firm for variable in output):
            seen.setdefault(statement.output.tensor, tuple(firm[variable] for variable in output))
    return firm


def _seen_shapes(kernel: Kernel, stored: Mapping[str, Shape]) -> dict[str, Shape]:
    """The shapes that the expression sees, through any views."""
    seen = {}
    for tensor, shape in stored.items():
        if len(shape) != kernel.rank(tensor):
            raise MisfitError(
                f"{tensor} must have rank {kernel.rank(tensor)}, but is given the shape {tuple(shape)}."
            )
        if tensor in kernel.inputs:
            limits.require_within(max(shape, default=0), limits.MAX_EXTENT, f"An extent of {tensor}")
        seen[tensor] = tuple(shape)
        if tensor in kernel.views:
            with located(f"The view of {tensor}"):
                seen[tensor] = shapes_through(kernel.views[tensor], seen[tensor])[-1]
    return seen


def _with_extents(
    subscripts: Iterable[_Subscript], seen: Mapping[str, Shape]
) -> Iterator[tuple[_Subscript, int]]:
    return ((s, seen[s.access.tensor][s.dimension]) for s in subscripts if s.access.tensor in seen)


def _bare_extents(structure: _Structure, seen: Mapping[str, Shape]) -> dict[str, int]:
    extents = {}
    sources: dict[frozenset[str], tuple[_Subscript, int]] = {}
    for subscript, extent in _with_extents(structure.subscripts, seen):
        if variable := subscript.index.bare:
            source, earlier = sources.setdefault(structure.groups[variable], (subscript, extent))
            if earlier != extent:
                other = "" if subscript.written == source.written else f"{subscript.written}, its equal, is "
                raise MisfitError(
                    f"The sizes clash: {source.written} is {earlier} in {source.access}, "
                    f"but {other}{extent} in {subscript.access}."
                )
            extents[variable] = extent
    return extents


def _fit_compound(compound: Sequence[tuple[Index, int]], extents: dict[str, int], yielding: set[str]) -> None:
    """Gives the last unknown loop of each compound subscript the largest extent that fits its dimension."""
    for subscript, _ in compound:
        if all(loop in extents for loop in subscript.loops):
            for loop in [loop for loop in subscript.loops if loop in yielding][:1]:
                del extents[loop]
    while True:
        fits: dict[str, int] = {}
        for subscript, extent in compound:
            match [loop for loop in subscript.loops if loop not in extents]:
                case [loop]:
                    least, greatest = subscript.without([loop]).span(extents)
                    stride = subscript.stride(loop) or 1
                    room = extent - 1 - greatest if stride > 0 else least
                    largest = max(1, int(room // abs(stride)) + 1)
                    fits[loop] = min(largest, fits.get(loop, largest))
        if not fits:
            return
        extents.update(fits)


def _needed_shape(structure: _Structure, tensor: str, extents: Mapping[str, int]) -> Shape:
    needed: dict[int, int] = {}
    for subscript in structure.subscripts:
        if subscript.access.tensor == tensor:
            index = subscript.index
            reach = extents[index.bare] if index.bare else int(index.span(extents)[1]) + 1
            needed[subscript.dimension] = max(reach, needed.get(subscript.dimension, reach))
    return tuple(needed.values())


def _check_reach(structure: _Structure, seen: Mapping[str, Shape], extents: Mapping[str, int]) -> None:
    for subscript, extent in _with_extents(structure.subscripts, seen):
        if variable := subscript.index.bare:
            if extents[variable] != extent:
                raise MisfitError(
                    f"The sizes clash: {subscript.written} is {extents[variable]}, "
                    f"but {extent} in {subscript.access}."
                )
            continue
        least, greatest = subscript.index.span(extents)
        if least < 0 or greatest >= extent:
            raise MisfitError(
                f"In {subscript.access}, {subscript.written} runs from {least} to {greatest}, "
                f"but that dimension has extent {extent}."
            )


def _describe_missing(kernel: Kernel, missing: Sequence[str]) -> str:
    """Lists the extents that are missing, and says how to give them to a kernel from this source."""
    structure = _structure(kernel)
    names, left = [], set(missing)
    for name, variables in kernel.variables_by_name.items():
        if left.intersection(variables) and set(missing).issuperset(variables):
            names.append(name)
            left.difference_update(*(structure.groups[variable] for variable in variables))
    options = " ".join(f"--size {name}=32" for name in names)
    lines = " and ".join(f"{name} = 32" for name in names)
    sizes = json.dumps(dict.fromkeys(names, 32))
    them = "them" if names[1:] else "it"
    how = {
        "python": f"Give {them} as in sizes={sizes}, or on the command line {options}",
        "toml": f"Give {them} under [sizes], as in {lines}, or with {options}",
        "mlir": f"The types have ? there. Give {them} with {options}, or with replace(sizes={sizes})",
    }[kernel.origin]
    holders = dict.fromkeys(
        s.access.tensor
        for s in structure.subscripts
        if s.access.tensor in kernel.inputs and s.index.bare in missing
    )
    operands = f", or pass an operand that has {them}: {', '.join(holders)}" if holders else ""
    return f"Nothing settles the extent{'s' if names[1:] else ''} of {', '.join(names)}. {how}{operands}."
