"""Lets a regrouped product run without flags for its absent elements, and checks afterwards that it could.

In `y[i] = A[i,j] * t[j]`, a zero can stand in for an absent `t[j]` unless `A[i,j]` is infinite or NaN.
Such values are rare, and reading a flag for each element takes up to three times as long. So the nests run
on zeros. If a zero has made a NaN, then the product's result is not finite, and nor are its other factors.
The smaller of these is checked, and only if that fails does the tree run again, with flags.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autotune.language.expression import Expression, Guard, Number
from autotune.nests import walking
from autotune.nests.phases import phases
from autotune.nests.presence import with_presence
from autotune.nests.tree import Fallback, Nest, Tree, Update
from autotune.nests.values import Element, Storage, always_present, factors, needed_elements

# The tree does not know how many entries a sparse operand has.
_TYPICAL_ROW = 8


def speculating(perfect: Sequence[Nest], fused: Tree) -> Tree:
    """`with_presence(fused)`, or a quicker tree that falls back on it. `perfect` is `fused` before fusion."""
    exact = with_presence(fused)
    # Only what the last native call computes can be computed again.
    again = tuple(phases(exact)[-1])
    earlier = exact.nests[: -len(again)]
    written = {target.tensor: target.storage for target in walking.writes(*again)}
    if any(s.format for s in written.values()) or any(t.tensor in written for t in walking.writes(*earlier)):
        return exact
    saved = tuple(s for s in written.values() if s.initialised and s.role == "output")
    checked: dict[str, list[Storage]] = {}
    for name in (name for name, storage in written.items() if storage.regrouped and storage.flagged):
        readers = list(_readers(name, walking.updates(*perfect)))
        if _is_present_where_read(walking.updates_of(name, *perfect)[0], readers[0]):
            checked[name] = []
            continue
        beside_flags = (written.get(e.tensor, e.storage) for e in walking.reads(readers[0]))
        if sum(map(_size, saved)) > max(map(_size, beside_flags)):
            # Saving the outputs would take longer than reading the flags.
            continue
        result = written[readers[-1].target.tensor]
        choices = [] if result in walking.declared(*exact.nests) else [[result]]
        choices += _other_operands(name, readers)
        # A flagged result must itself know where it is absent.
        if choices and not result.flagged:
            checked[name] = min(choices, key=lambda storages: sum(map(_size, storages)))
    if not checked:
        return exact
    storages = tuple(dict.fromkeys(storage for own in checked.values() for storage in own))
    quick = with_presence(fused, checked.keys())
    # The fallback may need flags from earlier nests that the quick tree does not write.
    if quick.nests[: len(earlier)] != earlier:
        return exact
    return replace(quick, nests=(*quick.nests, Fallback(storages, again, saved))) if storages else quick


def _is_present_where_read(producer: Update, reader: Update) -> bool:
    """As in Aᵀ·(A·x): the reader has an entry of the very row that the temporary sums."""
    target, reads = producer.target, list(walking.reads(producer))
    sparse = [element for element in reads if element.storage.format]
    computed = {element.tensor for element in reads if element.storage.role != "input"}
    if len(sparse) != 1 or not always_present(producer.value, sparse, computed):
        return False
    (summed,), read = sparse, next(e for e in walking.reads(reader) if e.tensor == target.tensor)
    is_plain = not summed.bounds and [index.bare for index in summed.subscripts] == list(summed.loops)
    if not is_plain or not producer.value.free_loops <= summed.free_loops | target.free_loops:
        return False
    at = dict(zip(target.subscripts, read.subscripts))
    return any(
        other.tensor == summed.tensor
        and all(at.get(own, theirs) == theirs for own, theirs in zip(summed.subscripts, other.subscripts))
        for other in needed_elements(reader.value)
    )


def _readers(temporary: str, updates: Sequence[Update]) -> Iterator[Update]:
    """The update that reads it, and so on for as long as the product goes through temporaries."""
    reader = next(update for update in updates if any(e.tensor == temporary for e in walking.reads(update)))
    yield reader
    if reader.target.storage.regrouped:
        yield from _readers(reader.target.tensor, updates)


def _other_operands(temporary: str, readers: Sequence[Update]) -> Iterator[list[Storage]]:
    """What the temporary is multiplied by, if nothing but operands could fail to be finite."""
    own = {temporary, *(reader.target.tensor for reader in readers)}
    others = [f for reader in readers for f in factors(reader.value) if not _is_finite(f)]
    elements = [
        f for f in others if isinstance(f, Element) and (f.tensor in own or f.storage.role == "input")
    ]
    if len(elements) == len(others):
        yield [element.storage for element in elements if element.tensor not in own]


def _is_finite(factor: Expression) -> bool:
    return isinstance(factor, Guard) or (isinstance(factor, Number) and cmath.isfinite(factor.value))


def _size(storage: Storage) -> int:
    extents = [extent.sample for extent in storage.shape]
    return _TYPICAL_ROW * max(extents) if storage.format else math.prod(extents)
