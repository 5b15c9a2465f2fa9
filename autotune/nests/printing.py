"""Prints the nest tree. `|i|` is an extent that is read in each call."""

from __future__ import annotations

from collections.abc import Iterator

from autotune.nests import walking
from autotune.nests.tree import Copy, For, Nest, Panels, Sequence, Tree, Update
from autotune.nests.values import Storage

_SYMBOLS = {"sum": "+", "prod": "*"}


def tree_text(tree: Tree) -> str:
    local = walking.declared(*tree.nests)
    storages = dict.fromkeys(element.storage for element in walking.elements(*tree.nests))
    header = [f"{storage.role} {_described(storage)}" for storage in storages if storage not in local]
    settings = {"vector_bits": tree.vector_bits, "filter_loops": tree.filter_loops, "gallop": tree.gallop}
    header += [f"{name} = {value}" for name, value in settings.items() if value]
    sections = [header, *map(_lines, tree.nests)]
    if tree.fallback:
        checked = " or ".join(storage.name for storage in tree.fallback.checked)
        sections.append([f"if {checked} is not finite, all again with flags for the absent elements"])
    return "\n\n".join(map("\n".join, sections))


def _described(storage: Storage) -> str:
    notes = [
        str(storage.type),
        storage.format,
        storage.flagged and "with flags",
        storage.pattern and f"with the entries of {storage.pattern.storage.name}",
        not storage.in_order and "unsorted",
        storage.inspected and "inspected",
    ]
    return f"{storage.name}[{', '.join(map(str, storage.shape))}]: {', '.join(str(n) for n in notes if n)}"


def _lines(nest: Nest) -> Iterator[str]:
    match nest:
        case Update(target, _, value, _, True):
            yield f"reset {target} where {value}"
        case Update(target, reducer, value):
            yield f"{target} {_SYMBOLS.get(reducer, reducer)}= {value}"
        case Copy(source, target):
            yield f"copy {source} to {target}"
        case For(loop, body, tile, jam, threads):
            marks = {
                "tile": tile,
                "jam": jam,
                "threads": threads if threads > 1 else 0,
                "sharing": nest.divides,
            }
            yield f"for {loop} in {loop.extent}{''.join(f', {k} {n}' for k, n in marks.items() if n)}:"
            yield from _indented(body)
        case Sequence(parts, temporaries):
            yield from (f"temporary {_described(storage)}" for storage in temporaries)
            for part in parts:
                yield from _lines(part)
        case Panels(start, size, _, body):
            yield f"for each panel of {size} iterations of {body.loop}, from {start}:"
            for part in walking.parts(nest):
                yield from _indented(part)


def _indented(nest: Nest) -> Iterator[str]:
    return ("  " + line for line in _lines(nest))
