"""Prints the nest tree. `|i|` is an extent that is read in each call."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import MISSING, fields

from autotune.nests import walking
from autotune.nests.tree import Copy, Fallback, For, Nest, Panels, Sequence, Tree, Update
from autotune.nests.values import Storage

_SYMBOLS = {"sum": "+", "prod": "*"}


def tree_text(tree: Tree) -> str:
    local = walking.declared(*tree.nests)
    storages = dict.fromkeys(element.storage for element in walking.elements(*tree.nests))
    header = [f"{storage.role} {_described(storage)}" for storage in storages if storage not in local]
    sections = [header, *map(_lines, tree.nests)]
    return "\n\n".join(map("\n".join, sections))


def _described(storage: Storage) -> str:
    notes = [
        str(storage.type),
        storage.format,
        storage.kept != "fused" and f"kept {storage.kept}",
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
            yield f"{target} {_SYMBOLS.get(reducer, reducer)}= {value}{_marks(nest)}"
        case Copy(source, target):
            yield f"copy {source} to {target}{_marks(nest)}"
        case For(loop, body):
            yield f"for {loop} in {loop.extent}{_marks(nest)}:"
            yield from _indented(body)
        case Sequence(parts, temporaries):
            yield from (f"temporary {_described(storage)}" for storage in temporaries)
            for part in parts:
                yield from _lines(part)
        case Panels(start, size, _, body):
            yield f"for each panel of {size} iterations of {body.loop}, from {start}:"
            for part in nest.children:
                yield from _indented(part)
        case Fallback(checked):
            names = " or ".join(storage.name for storage in checked)
            yield f"if {names} is not finite, all again with flags for the absent elements"


def _marks(nest: Nest) -> str:
    """A node's marks are its fields that have a default, and depart from it."""
    values = ((f.name, getattr(nest, f.name), f.default) for f in fields(nest) if f.default is not MISSING)
    marks = (name if value is True else f"{name} {value}" for name, value, unset in values if value != unset)
    return "".join(f", {mark}" for mark in marks)


def _indented(nest: Nest) -> Iterator[str]:
    return ("  " + line for line in _lines(nest))
