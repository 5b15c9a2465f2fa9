"""Infers every loop's extent and every tensor's shape, from the operands' shapes and the kernel's sizes."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import partial
from typing import Any

from autotune import limits
from autotune.errors import KernelError, MisfitError, located
from autotune.frozen import cached_property, frozen, replace
from autotune.language.dimensions import (
    Dimensions,
    Place,
    Subscript,
    dimensions_given,
    dimensions_of,
    links_of,
    resizable,
    unlinked_dimensions,
)
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.statement import PADDING
from autotune.language.views import Pad, Shape, shapes_through, smallest_stored_shape

_REMEMBERED_SIZES = 256


@frozen
class Problem:
    """A kernel with its sizes, which is what gets compiled."""

    kernel: Kernel
    extents: dict[str, int]
    """By variable, that is before blocks split any loop. A dynamic variable has the sample's extent."""
    shapes: dict[str, Shape]
    """Of every tensor, as it is stored."""
    dynamic: frozenset[str] = frozenset()
    """The variables whose extents are read at run time."""
    serves_empty: bool = False
    """Whether its code must be right for a dynamic extent of 0 too. A call from Python gets other code."""

    def __hash__(self) -> int:
        return hash((self.kernel, frozenset(self.extents.items()), self.dynamic))

    @property
    def may_have_empty_loop(self) -> bool:
        return 0 in self.extents.values() or (self.serves_empty and bool(self.dynamic))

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

    @cached_property
    def dimensions(self) -> Dimensions:
        """An index array may index dimensions of different extents. Those that are equal count as one."""
        if not self.kernel.lookups:
            return dimensions_of(self.kernel)
        seen = _seen_shapes(self.kernel, self.shapes)
        return dimensions_given(
            self.kernel,
            partial(_known_extent, self.extents, seen),
            lambda part: part in self.dynamic if isinstance(part, str) else None,
        )

    def with_dynamic(self, names: Iterable[str] | bool | None) -> Problem:
        """With these extents, and those that must equal them, read at run time. True: all that can be."""
        dimensions = (replace(self, dynamic=frozenset()) if self.dynamic else self).dimensions
        possible = resizable(self.kernel, dimensions)
        if names is True:
            return replace(self, dynamic=possible)
        wanted = self.kernel.variables_named(names or (), "dynamic")
        if refused := [variable for variable in self.kernel.variables if variable in wanted - possible]:
            raise KernelError(
                f"The extent of {', '.join(refused)} cannot be dynamic: it is tied to a compound subscript "
                "or to a view, whose sizes are fixed."
            )
        groups = dimensions.groups
        return replace(self, dynamic=frozenset(other for variable in wanted for other in groups[variable]))

    def dynamic_dimensions(self, tensor: str) -> tuple[str | None, ...]:
        """For each dimension of the stored tensor: a dynamic variable that has its extent, or None."""
        indexed_by = self.dimensions.indexed_by
        variables = (indexed_by.get((tensor, dimension)) for dimension in range(self.kernel.rank(tensor)))
        return tuple(variable if variable in self.dynamic else None for variable in variables)

    def resized(self, shapes: Mapping[str, Shape], reaches: Mapping[str, int] = {}) -> Problem:
        """The problem for operands of these shapes. Extents that they do not give stay as they are.

        `reaches` has the largest value plus one of index arrays.
        """
        by_values = _reached(self.dimensions, self.dimensions.sized_by_values, reaches) if reaches else {}
        by_values = {variable: extent for variable, extent in by_values.items() if variable in self.dynamic}
        key = *shapes.items(), *by_values.items()
        if (found := self._resized.get(key)) is None:
            if len(self._resized) >= _REMEMBERED_SIZES:
                self._resized.clear()
            found = self._resized[key] = self._fitted_to(shapes, by_values)
        return found

    @cached_property
    def room_for(self) -> dict[str, int]:
        """By index array: its values must be below this, to be within all the dimensions that they index."""
        seen, room = _seen_shapes(self.kernel, self.shapes), dict[str, int]()
        for variable, lookup in self.kernel.lookups.items():
            places = [link.other for link in links_of(self.kernel) if link.variable == variable]
            least = min(_known_extent(self.extents, seen, part) or 0 for part in (variable, *places))
            room[lookup.array] = min(least, room.get(lookup.array, least))
        return room

    @cached_property
    def _resized(self) -> dict[Hashable, Problem]:
        return {}

    @cached_property
    def _dynamic_dimensions(self) -> dict[str, tuple[str | None, ...]]:
        return {tensor: self.dynamic_dimensions(tensor) for tensor in self.shapes}

    def _fitted_to(self, given: Mapping[str, Shape], by_values: Mapping[str, int]) -> Problem:
        for tensor, shape in given.items():
            self._check_fixed_dimensions(tensor, shape)
        dimensions = self.dimensions
        found = _bare_extents(dimensions, _seen_shapes(self.kernel, given))
        extents = {**self.extents, **by_values, **dimensions.shared(found)}
        shapes = {
            tensor: tuple(extents[v] if v else n for v, n in zip(self._dynamic_dimensions[tensor], shape))
            for tensor, shape in self.shapes.items()
        }
        _check_reach(dimensions, _seen_shapes(self.kernel, {**shapes, **given}), extents)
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


def infer_problem(
    kernel: Kernel, given: Mapping[str, Shape], fallback: int | None = None, reaches: Mapping[str, int] = {}
) -> Problem:
    """`reaches` has the largest value plus one of index arrays.

    `fallback` is the extent of any loop that nothing else gives one; without it, that is an error.
    """
    seen = _seen_shapes(kernel, given)
    for tensor, views in kernel.views.items():
        if tensor not in seen and not all(isinstance(view, Pad) for view in views):
            seen |= _seen_shapes(kernel, {tensor: smallest_stored_shape(views, ())})
    dimensions = _linked(kernel, dict(seen)) if kernel.lookups else dimensions_of(kernel)
    extents = _infer_extents(kernel, dimensions, seen, fallback, reaches)
    if missing := [variable for variable in kernel.variables if variable not in extents]:
        raise UnknownExtentError(_describe_missing(kernel, missing))

    shapes = {}
    for tensor in (*(statement.output.tensor for statement in kernel.statements), *kernel.inputs):
        needed = seen.get(tensor) or _needed_shape(dimensions, tensor, extents)
        stored = (
            given[tensor] if tensor in given else smallest_stored_shape(kernel.views.get(tensor, ()), needed)
        )
        shapes[tensor] = tuple(stored)
    _check_reach(dimensions, _seen_shapes(kernel, shapes), extents)
    return Problem(kernel, {variable: extents[variable] for variable in kernel.variables}, shapes)


def _linked(kernel: Kernel, seen: dict[str, Shape]) -> Dimensions:
    """A size that is stated for an index array is that of what it scatters to, and yields elsewhere."""
    extents = _infer_extents(kernel, unlinked_dimensions(kernel), seen, None, {})
    firm = {v: n for v, n in extents.items() if v not in kernel.lookups or v in kernel.parallel}
    return dimensions_given(kernel, partial(_known_extent, firm, seen))


def _known_extent(extents: Mapping[str, int], seen: Mapping[str, Shape], part: str | Place) -> int | None:
    if isinstance(part, str):
        return extents.get(part)
    return seen[part[0]][part[1]] if part[0] in seen else None


def _reached(dimensions: Dimensions, arrays: Mapping[str, str], reaches: Mapping[str, int]) -> dict[str, int]:
    """`arrays` has the index array of each of some variables. Those that share an extent get the largest."""
    found = {variable: reaches[array] for variable, array in arrays.items() if array in reaches}
    return {
        other: max(found.get(each, 0) for each in dimensions.groups[variable])
        for variable in found
        for other in dimensions.groups[variable]
    }


def _infer_extents(
    kernel: Kernel,
    dimensions: Dimensions,
    seen: dict[str, Shape],
    fallback: int | None,
    reaches: Mapping[str, int],
) -> dict[str, int]:
    """Goes statement by statement, and adds to `seen` each result whose shape it finds."""
    stated = dimensions.shared(kernel.sizes)
    reached = _reached(dimensions, {v: lookup.array for v, lookup in kernel.lookups.items()}, reaches)
    firm = dimensions.shared(_bare_extents(dimensions, seen))
    for statement, subscripts in zip(kernel.statements, dimensions.by_statement):
        variables = [kernel.qualified(statement, name) for name in statement.variables]
        output = [kernel.qualified(statement, name) for name in statement.output.loops]
        compound = [(s.index, extent) for s, extent in _with_extents(subscripts, seen) if not s.index.bare]
        extents = stated | firm
        _fit_compound(compound, extents, yielding=set(output) - firm.keys())
        extents = {v: reached[v] for v in variables if v in reached} | dimensions.shared(extents)
        while fallback is not None and (
            missing := [v for v in variables if v not in dimensions.shared(extents)]
        ):
            extents = dimensions.shared(extents | {missing[-1]: fallback})
            _fit_compound(compound, extents, yielding=set())
        firm = dimensions.shared(firm | {v: extents[v] for v in variables if v in extents})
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
    subscripts: Iterable[Subscript], seen: Mapping[str, Shape]
) -> Iterator[tuple[Subscript, int]]:
    return ((s, seen[s.access.tensor][s.dimension]) for s in subscripts if s.access.tensor in seen)


def _bare_extents(dimensions: Dimensions, seen: Mapping[str, Shape]) -> dict[str, int]:
    extents = {}
    sources: dict[frozenset[str], tuple[Subscript, int]] = {}
    for subscript, extent in _with_extents(dimensions.subscripts, seen):
        if variable := subscript.index.bare:
            source, earlier = sources.setdefault(dimensions.groups[variable], (subscript, extent))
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


def _needed_shape(dimensions: Dimensions, tensor: str, extents: Mapping[str, int]) -> Shape:
    needed: dict[int, int] = {}
    for subscript in dimensions.subscripts:
        if subscript.access.tensor == tensor:
            index = subscript.index
            reach = extents[index.bare] if index.bare else int(index.span(extents)[1]) + 1
            needed[subscript.dimension] = max(reach, needed.get(subscript.dimension, reach))
    return tuple(needed.values())


def _check_reach(dimensions: Dimensions, seen: Mapping[str, Shape], extents: Mapping[str, int]) -> None:
    for subscript, extent in _with_extents(dimensions.subscripts, seen):
        if variable := subscript.index.bare:
            if extents[variable] != extent:
                shifted = (s.access for s in dimensions.subscripts if variable in _in_compound(s.index))
                cause = next((f" It must also keep {access} in range. {PADDING}" for access in shifted), "")
                raise MisfitError(
                    f"The sizes clash: {subscript.written} is {extents[variable]}, "
                    f"but {extent} in {subscript.access}.{cause}"
                )
            continue
        least, greatest = subscript.index.span(extents)
        if least < 0 or greatest >= extent:
            raise MisfitError(
                f"In {subscript.access}, {subscript.written} runs from {least} to {greatest}, "
                f"but that dimension has extent {extent}. {PADDING}"
            )


def _in_compound(index: Index) -> tuple[str, ...]:
    return () if index.bare else index.loops


def _describe_missing(kernel: Kernel, missing: Sequence[str]) -> str:
    """Lists the extents that are missing, and says how to give them to a kernel from this source."""
    dimensions = dimensions_of(kernel)
    names, left = [], set(missing)
    for name, variables in kernel.variables_by_name.items():
        if left.intersection(variables) and set(missing).issuperset(variables):
            names.append(name)
            left.difference_update(*(dimensions.groups[variable] for variable in variables))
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
        for s in dimensions.subscripts
        if s.access.tensor in kernel.inputs and s.index.bare in missing
    )
    operands = f", or pass an operand that has {them}: {', '.join(holders)}" if holders else ""
    return f"Nothing settles the extent{'s' if names[1:] else ''} of {', '.join(names)}. {how}{operands}."
