"""Whether a temporary is sparse, and in what format."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from autotune.language import formats
from autotune.language.formats import Format
from autotune.language.index import Index
from autotune.language.types import ElementType
from autotune.nests.loop import Extent
from autotune.nests.values import Element, Storage

# Past this many rows, a dense first level could take more memory than the entries.
_MOST_DENSE_ROWS = 2**26


def format_for(shape: Sequence[Extent]) -> Format:
    first = "dense" if len(shape) > 1 and shape[0].sample <= _MOST_DENSE_ROWS else "compressed"
    return formats.of_kinds(first, *["compressed"] * (len(shape) - 1))


def temporary_for(
    name: str,
    dimensions: Mapping[Index, Extent],
    type: ElementType,
    needed: Sequence[Element],
    listed: Collection[Index] = (),
) -> Element:
    """A temporary for a value that is absent without the `needed` elements.

    It is sparse if sparse elements decide at least two of its subscripts, or those are `listed` otherwise.
    Where one of them has just its subscripts it takes that one's format, so that it may share its structure.
    """
    sparse = [element for element in needed if element.sparse]
    decided = [index for index in dimensions if any(e.free_loops.intersection(index.loops) for e in sparse)]
    subscripts = tuple(dimensions)
    format = format_for(list(dimensions.values())) if len({*decided, *listed}) > 1 else None
    for element in sparse:
        own = element.storage.format
        same = len(element.subscripts) == len(dimensions) and set(element.subscripts) == set(dimensions)
        # A dense last level starts from zeros and is added to, which only a sum could use.
        if format and same and own and own.buildable and not own.levels[-1].dense:
            subscripts, format = element.subscripts, Format(own.levels)
    shape = tuple(dimensions[index] for index in subscripts)
    return Element.of(Storage(name, shape, type, "temporary", format), subscripts)
