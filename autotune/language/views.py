"""Views of an operand. Each translates indices of what the expression sees into those of what lies below."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from autotune import limits
from autotune.errors import KernelError, MisfitError, suggestion
from autotune.frozen import frozen
from autotune.language.index import Index

Shape = tuple[int, ...]


@frozen
class Slice:
    windows: tuple[tuple[int, ...], ...]
    """Offset, size and stride for each dimension."""

    @property
    def ranks(self) -> tuple[int, int]:
        return len(self.windows), len(self.windows)

    def shape(self, below: Shape) -> Shape:
        if any(needed > extent for needed, extent in zip(self.shape_below(()), below)):
            raise MisfitError(f"The slice needs a shape of at least {self.shape_below(())}, but has {below}.")
        return tuple(size for _, size, _ in self.windows)

    def shape_below(self, shape: Shape) -> Shape:
        return tuple(offset + (size - 1) * stride + 1 for offset, size, stride in self.windows)

    def translate(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(index * stride + offset for index, (offset, _, stride) in zip(indices, self.windows))

    def to_dict(self) -> dict[str, Any]:
        return {"slice": [list(window) for window in self.windows]}


@frozen
class Pad:
    margins: tuple[tuple[int, ...], ...]
    """The zeros before and after, for each dimension."""

    @property
    def ranks(self) -> tuple[int, int]:
        return len(self.margins), len(self.margins)

    def shape(self, below: Shape) -> Shape:
        return tuple(extent + sum(margin) for extent, margin in zip(below, self.margins))

    def shape_below(self, shape: Shape) -> Shape:
        return tuple(max(1, extent - sum(margin)) for extent, margin in zip(shape, self.margins))

    def translate(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        return tuple(index + -before for index, (before, _) in zip(indices, self.margins))

    def to_dict(self) -> dict[str, Any]:
        return {"pad": [list(margin) for margin in self.margins]}


@frozen
class Reshape:
    """Row-major, like NumPy's."""

    source: Shape
    target: Shape

    @property
    def ranks(self) -> tuple[int, int]:
        return len(self.source), len(self.target)

    def shape(self, below: Shape) -> Shape:
        if below != self.source:
            raise MisfitError(f"The reshape starts from the shape {self.source}, but is given {below}.")
        return self.target

    def shape_below(self, shape: Shape) -> Shape:
        return self.source

    def translate(self, indices: Sequence[Index]) -> tuple[Index, ...]:
        """Works on the smallest groups of dimensions that match, so the others stay free of divisions."""
        below: list[Index] = []
        flat, seen = Index(), 1
        for index, extent in zip(indices, self.target):
            flat, seen = flat * extent + index, seen * extent
            for end in range(len(below), len(self.source) + 1):
                if math.prod(self.source[len(below) : end]) == seen:
                    below += _unflatten(flat, self.source[len(below) : end])
                    flat, seen = Index(), 1
                    break
        return (*below, *[Index()] * (len(self.source) - len(below)))

    def to_dict(self) -> dict[str, Any]:
        return {"reshape": {"from": list(self.source), "to": list(self.target)}}


View = Slice | Pad | Reshape


def _unflatten(flat: Index, shape: Shape) -> list[Index]:
    indices = []
    for dimension, extent in enumerate(shape):
        index = flat.divided(math.prod(shape[dimension + 1 :]), False, {})
        indices.append(index.divided(extent, True, {}) if dimension else index)
    return indices


def shapes_through(views: Sequence[View], stored: Shape) -> list[Shape]:
    """The stored shape, and the shape after each view."""
    shapes = [stored]
    for view in views:
        shapes.append(view.shape(shapes[-1]))
    return shapes


def smallest_stored_shape(views: Sequence[View], seen: Shape) -> Shape:
    for view in reversed(views):
        seen = view.shape_below(seen)
    return seen


def stored_indices(views: Sequence[View], subscripts: Sequence[Index]) -> tuple[Index, ...]:
    indices = tuple(subscripts)
    for view in reversed(views):
        indices = view.translate(indices)
    return indices


def parse_views(steps: object) -> tuple[View, ...]:
    """From the tables of a kernel file, which apply to the stored operand from first to last."""
    listed = steps if isinstance(steps, list | tuple) else [steps]
    limits.require_within(len(listed), limits.MAX_VIEWS, "The number of views")
    views = tuple(map(_parse_view, listed))
    for earlier, later in pairwise(views):
        if earlier.ranks[1] != later.ranks[0]:
            raise KernelError(
                f"One view gives {earlier.ranks[1]} dimensions, but the next takes {later.ranks[0]}."
            )
    return views


def _parse_view(step: object) -> View:
    if not isinstance(step, Mapping) or len(step) != 1:
        raise KernelError("A view is a table with one key, such as { pad = [[1, 1], [1, 1]] }.")
    ((name, value),) = step.items()
    match name, value:
        case "slice", [*windows] if all(_whole_numbers(window, (0, 1, 1)) for window in windows):
            return Slice(tuple(map(tuple, windows)))
        case "slice", _:
            raise KernelError(
                "A slice has [offset, size, stride] for each dimension; size and stride are at least 1."
            )
        case "pad", [*margins] if all(_whole_numbers(margin, (0, 0)) for margin in margins):
            return Pad(tuple(map(tuple, margins)))
        case "pad", _:
            raise KernelError("A pad has [before, after] for each dimension; neither is negative.")
        case "reshape", {"from": [*source], "to": [*target], **rest} if not rest and all(
            _whole_numbers(shape, [1] * len(shape)) for shape in (source, target)
        ):
            if math.prod(source) != math.prod(target):
                raise KernelError(f"A reshape from {source} to {target} changes the number of elements.")
            limits.require_within(max(len(source), len(target)), limits.MAX_RANK, "The rank of a reshape")
            limits.require_within(math.prod(source), limits.MAX_ELEMENTS, "The size of a reshape")
            return Reshape(tuple(source), tuple(target))
        case "reshape", _:
            raise KernelError("Write a reshape as { reshape = { from = [6, 4], to = [24] } }.")
    raise KernelError(f'Unknown view "{name}". {suggestion(str(name), ["slice", "pad", "reshape"])}')


def _whole_numbers(values: object, least: Sequence[int]) -> bool:
    return (
        isinstance(values, list | tuple)
        and len(values) == len(least)
        and all(type(n) is int and low <= n <= limits.MAX_EXTENT for n, low in zip(values, least))
    )
