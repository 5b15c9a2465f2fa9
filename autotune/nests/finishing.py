"""The rewrites that turn perfect nests into the tree that is lowered."""

from __future__ import annotations

from autotune.frozen import replace
from autotune.nests import walking
from autotune.nests.grouping import with_shared_groupings
from autotune.nests.hoisting import hoist_factors, with_factored
from autotune.nests.speculation import speculating
from autotune.nests.temporaries import fuse_temporaries
from autotune.nests.tree import Tree
from autotune.nests.values import Element, Storage


def finished(tree: Tree) -> Tree:
    fused = tree = _numbered(with_shared_groupings(tree))
    if tree.nests[1:] or any(update.sweeps for update in walking.updates(*tree.nests)):
        # Marks that have been acted on go, so that trees are equal where they made no difference.
        fused = walking.with_kept(fuse_temporaries(tree), dict.fromkeys(walking.kept(*tree.nests), "fused"))
    return speculating(tree.nests, with_factored(hoist_factors(fused), False))


def _numbered(tree: Tree) -> Tree:
    """Gives each format that a sparse tensor is read in a name of its own: A, A.2, A.3."""
    ways: dict[str, list[Storage]] = {}
    # An index array may be read for its values too.
    plain = {element.tensor for element in walking.reads(*tree.nests) if not element.storage.format}
    for element in walking.reads(*tree.nests):
        if (
            element.storage.format
            and not element.storage.recurs
            and element.storage not in ways.setdefault(element.tensor, [])
        ):
            ways[element.tensor].append(element.storage)

    def numbered(element: Element) -> Element:
        if not element.storage.format or element.storage.recurs:
            return element
        # The storage that a computed tensor is built in keeps the bare name.
        is_taken = element.storage.role != "input" or element.tensor in plain
        number = ways[element.tensor].index(element.storage) + is_taken
        name = f"{element.tensor}.{number + 1}" if number else element.tensor
        same = name == element.storage.name
        return element if same else replace(element, storage=replace(element.storage, name=name))

    return walking.with_nests(tree, lambda nest: walking.map_reads(nest, numbered))
