"""Settles every loop's extent and every tensor's shape, from the operands' shapes and the kernel's sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from autotune import limits
from autotune.errors import KernelError, MisfitError, located
from autotune.language.expression import Access
from autotune.language.index import Index
from autotune.language.kernel import Kernel
from autotune.language.views import Pad, Shape, shapes_through, smallest_stored_shape


@dataclass(frozen=True)
class Problem:
    """A kernel at fixed sizes, which is what gets compiled."""

    kernel: Kernel
    extents: dict[str, int]
    """By variable, that is before blocks split any loop."""
    shapes: dict[str, Shape]
    """Of each input as it is stored, and of the output."""

    @property
    def output_shape(self) -> Shape:
        return self.shapes[self.kernel.output.tensor]


class UnknownExtentError(KernelError):
    """No operand and no size gives some loop's extent."""


def infer_problem(kernel: Kernel, given: Mapping[str, Shape], fallback: int | None = None) -> Problem:
    """`fallback` is the extent of any loop that nothing settles; without it, such a loop is an error."""
    seen = {tensor: _seen_shape(kernel, tensor, shape) for tensor, shape in given.items()}
    for tensor, views in kernel.views.items():
        if tensor not in seen and not all(isinstance(view, Pad) for view in views):
            seen[tensor] = _seen_shape(kernel, tensor, smallest_stored_shape(views, ()))
    from_operands = _bare_extents(kernel, seen)
    extents = {**kernel.sizes, **from_operands}
    _share_between_accesses(kernel, seen, extents)
    yielding = {loop for loop in kernel.output.loops if loop not in from_operands}
    _fit_sums(kernel, seen, extents, yielding)
    while missing := [loop for loop in kernel.variables if loop not in extents]:
        if fallback is None:
            raise UnknownExtentError(
                f"Nothing settles the extent of {missing[-1]}. "
                f"Give it in [sizes], as in --size {missing[-1]}=32, or pass an operand that has it."
            )
        extents[missing[-1]] = fallback
        _share_between_accesses(kernel, seen, extents)
        _fit_sums(kernel, seen, extents, set())

    shapes = {kernel.output.tensor: tuple(extents[loop] for loop in kernel.output.loops)}
    for tensor in kernel.inputs:
        if tensor in given:
            shapes[tensor] = tuple(given[tensor])
        else:
            needed = seen.get(tensor) or _needed_shape(kernel, tensor, extents)
            shapes[tensor] = smallest_stored_shape(kernel.views.get(tensor, ()), needed)
    _check_reach(
        kernel, {tensor: _seen_shape(kernel, tensor, shapes[tensor]) for tensor in kernel.inputs}, extents
    )
    return Problem(kernel, {loop: extents[loop] for loop in kernel.variables}, shapes)


def _seen_shape(kernel: Kernel, tensor: str, stored: Shape) -> Shape:
    if len(stored) != kernel.rank(tensor):
        raise MisfitError(
            f"{tensor} must have rank {kernel.rank(tensor)}, but is given the shape {tuple(stored)}."
        )
    limits.require_within(max(stored, default=0), limits.MAX_EXTENT, f"An extent of {tensor}")
    with located(f"The view of {tensor}"):
        return shapes_through(kernel.views.get(tensor, ()), tuple(stored))[-1]


def _subscripts(kernel: Kernel, seen: Mapping[str, Shape]) -> Iterator[tuple[Access, Index, int]]:
    for access in kernel.accesses:
        for subscript, extent in zip(access.subscripts, seen.get(access.tensor, ())):
            yield access, subscript, extent


def _bare_extents(kernel: Kernel, seen: Mapping[str, Shape]) -> dict[str, int]:
    settled: dict[str, tuple[int, Access]] = {}
    for access, subscript, extent in _subscripts(kernel, seen):
        if loop := subscript.bare:
            earlier, source = settled.setdefault(loop, (extent, access))
            if earlier != extent:
                raise MisfitError(
                    f"The sizes clash: {loop} is {earlier} in {source}, but {extent} in {access}."
                )
    return {loop: extent for loop, (extent, _) in settled.items()}


def _share_between_accesses(kernel: Kernel, seen: Mapping[str, Shape], extents: dict[str, int]) -> None:
    """Two loops that index the same dimension of one tensor have the same extent."""
    for _ in kernel.variables:
        known: dict[tuple[str, int], int] = {}
        for access in kernel.accesses * 2:
            for dimension, subscript in enumerate(access.subscripts):
                if subscript.bare is None or access.tensor in seen:
                    continue
                if subscript.bare in extents:
                    known[access.tensor, dimension] = extents[subscript.bare]
                elif (access.tensor, dimension) in known:
                    extents[subscript.bare] = known[access.tensor, dimension]
        if len(extents) == len(kernel.variables):
            return


def _fit_sums(kernel: Kernel, seen: Mapping[str, Shape], extents: dict[str, int], yielding: set[str]) -> None:
    sums = [(subscript, extent) for _, subscript, extent in _subscripts(kernel, seen) if not subscript.bare]
    for subscript, _ in sums:
        if all(loop in extents for loop in subscript.loops):
            for loop in [loop for loop in subscript.loops if loop in yielding][:1]:
                del extents[loop]
    while True:
        fits: dict[str, int] = {}
        for subscript, extent in sums:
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


def _needed_shape(kernel: Kernel, tensor: str, extents: Mapping[str, int]) -> Shape:
    uses = zip(*(access.subscripts for access in kernel.accesses if access.tensor == tensor))
    return tuple(
        max(extents[index.bare] if index.bare else int(index.span(extents)[1]) + 1 for index in indices)
        for indices in uses
    )


def _check_reach(kernel: Kernel, seen: Mapping[str, Shape], extents: Mapping[str, int]) -> None:
    for access, subscript, extent in _subscripts(kernel, seen):
        if subscript.bare:
            if extents[subscript.bare] != extent:
                raise MisfitError(
                    f"The sizes clash: {subscript} is {extents[subscript.bare]}, but {extent} in {access}."
                )
            continue
        least, greatest = subscript.span(extents)
        if least < 0 or greatest >= extent:
            raise MisfitError(
                f"In {access}, {subscript} runs from {least} to {greatest}, "
                f"but that dimension has extent {extent}."
            )
