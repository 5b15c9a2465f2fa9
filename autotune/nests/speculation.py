"""Lets products run without flags for the absent elements of a temporary, and checks later that they could.

In `y[i] = A[i,j] * t[j]`, a zero can stand in for an absent `t[j]` unless `A[i,j]` is infinite or NaN.
Such values are rare, and reading a flag for each element takes up to three times as long. So the nests run
on zeros. If a zero has made a NaN, then the product's result is not finite, and nor are its other factors.
The smaller of these is checked, and only if that fails does the tree run again, with flags.
"""

from __future__ import annotations

import cmath
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np

from autotune.frozen import replace
from autotune.language.expression import Call, Expression, Guard, Number, Product, Stored, Sum
from autotune.language.operators import OPERATORS
from autotune.nests import walking
from autotune.nests.loop import Extent, NestLoop
from autotune.nests.phases import phases
from autotune.nests.presence import observed, with_presence
from autotune.nests.tree import Copy, Fallback, Nest, Tree, Update
from autotune.nests.values import (
    Element,
    IndexTest,
    Storage,
    always_present,
    elements_in,
    factors,
    needed_elements,
)

# The tree does not know how many entries a sparse operand has.
_TYPICAL_ROW = 8


def speculating(perfect: Sequence[Nest], fused: Tree) -> Tree:
    """`with_presence(fused)`, or a quicker tree that falls back on it. `perfect` is `fused` before fusion."""
    exact = with_presence(fused)
    if not any(target.storage.flagged for target in walking.writes(*exact.nests)):
        return exact
    if quick := _without_flags_in_own_rows(exact):
        return quick
    # Only what the last native call computes can be computed again.
    again = tuple(phases(exact)[-1])
    earlier = exact.nests[: -len(again)]
    written = {target.tensor: target.storage for target in walking.writes(*again)}
    if any(s.format or s.recurs for s in written.values()) or any(
        t.tensor in written for t in walking.writes(*earlier)
    ):
        return exact
    flow = _Flow(perfect, written, {storage.name for storage in walking.declared(*again)})
    checks = {name: flow.checks(name) for name, storage in written.items() if storage.flagged}
    assumed = {name: own for name, own in checks.items() if own is not None}
    if not assumed:
        return exact
    quick = with_presence(fused, assumed.keys())
    # The fallback may need flags from earlier nests that the quick tree does not write.
    if quick.nests[: len(earlier)] != earlier:
        return exact
    checked = tuple(dict.fromkeys(storage for own in assumed.values() for storage in own))
    fallback = Fallback(checked, again, tuple(map(_backup, flow.added_to)))
    return replace(quick, nests=(*quick.nests, fallback)) if checked else quick


def _without_flags_in_own_rows(exact: Tree) -> Tree | None:
    """A sparse recurrence may multiply a dense copy of its row by its other entries, so those are checked."""
    last = exact.nests[-1:]
    rows = {t.storage for t in walking.writes(*last) if t.storage.recurs and t.storage.flagged}
    if not rows:
        return None
    output = next(u.target.storage for u in walking.updates(*last) if u.assigns and u.target.storage.pattern)
    readers = (u for u in walking.updates(*last) if any(e.storage in rows for e in u.reads))
    if not all(_multiplies_two_entries(update, rows, output) for update in readers):
        return None
    quick = walking.with_storages(exact, {row: replace(row, flagged=False) for row in rows})
    return replace(quick, nests=(*quick.nests, Fallback((output,), last)))


def _multiplies_two_entries(update: Update, rows: Collection[Storage], output: Storage) -> bool:
    def entries(value: Expression) -> list[Storage | None]:
        """None stands for any other factor that may not be finite."""
        match value:
            case Element():
                return [value.storage]
            case Product() | Call("conj"):
                return [entry for child in value.children for entry in entries(child)]
            case Guard(_, Stored() | IndexTest()) | Number(1 | -1):
                return []
        return [None]

    found = Counter(entries(update.value))
    is_pair = any(found == Counter([row, output]) for row in rows)
    return is_pair and update.reducer == "sum" and update.type == output.type and not update.assigns


class _Flow:
    """Where the values of the last phase go. Its storages are `written`, and the `fused` ones do not last."""

    def __init__(
        self, perfect: Sequence[Nest], written: Mapping[str, Storage], fused: Collection[str]
    ) -> None:
        self._perfect, self._written, self._fused = perfect, written, fused
        self.added_to = [s for s in written.values() if s.initialised and s.role == "output"]
        # Each temporary of a chain asks about all the later ones.
        self._observers = cache(self._find_observers)

    def checks(self, name: str) -> list[Storage] | None:
        """What must be finite for zeros to stand in for this temporary. None if it is to keep its flags."""
        if not self._is_factor(name):
            return None
        producer, readers = walking.updates_of(name, *self._perfect)[0], self._observers(name)
        if all(_is_present_where_read(producer, walking.perfect(reader)[1]) for reader in readers):
            return []
        beside_flags = (self._written.get(e.tensor, e.storage) for e in walking.reads(*readers))
        if _size(*self.added_to) > max(map(_size, beside_flags)):
            # Saving the outputs would take longer than reading the flags.
            return None
        products = self._products(name)
        results = [update.target.tensor for update in products if not update.target.storage.regrouped]
        # Such a result must itself know where it is absent.
        if any(self._written[result].flagged and not self._is_factor(result) for result in results):
            return None
        choices = [self._showing_nans(results), _other_operands(name, products)]
        return min((c for c in choices if c is not None), key=lambda c: _size(*c), default=None)

    def _is_factor(self, name: str) -> bool:
        """Whether it is regrouped, or is whole and has flags only for the sake of sums of products."""
        storage = self._written[name]
        # The flags of a fused one are at hand, and cost little.
        is_costly = storage.flagged and name not in self._fused
        return storage.regrouped or (is_costly and all(_sums(name, nest) for nest in self._observers(name)))

    def _find_observers(self, name: str) -> list[Nest]:
        """The nests that may tell its absence from a zero."""

        def observes(update: Update) -> bool:
            if all(element.tensor != name for element in update.reads):
                return False
            seen = observed(update.value, update, self._written[update.target.tensor].flagged, False)
            return self._written[name].regrouped or any(element.tensor == name for element in seen)

        return [nest for nest in self._perfect if observes(walking.perfect(nest)[1])]

    def _products(self, name: str) -> list[Update]:
        """The updates that observe it, and so on for as long as their results are factors too."""
        found = walking.updates(*self._observers(name))
        later = dict.fromkeys(u.target.tensor for u in found if self._is_factor(u.target.tensor))
        return [*found, *(update for target in later for update in self._products(target))]

    def _showing_nans(self, names: Sequence[str]) -> list[Storage] | None:
        """The tensors that last, into which a NaN in these would pass. None if it might go unseen."""
        found: list[Storage] = []
        for name in dict.fromkeys(names):
            if name not in self._fused:
                found.append(self._written[name])
                continue
            readers = [update for update in walking.updates(*self._perfect) if _reads(update.value, name)]
            passing = all(_adds_floats(update) and _passes_nans(update.value, name) for update in readers)
            if not passing or (later := self._showing_nans([u.target.tensor for u in readers])) is None:
                return None
            found += later
        return found


def _reads(value: Expression, tensor: str) -> bool:
    return any(element.tensor == tensor for element in elements_in(value))


def _adds_floats(update: Update) -> bool:
    return update.reducer == "sum" and not update.type.exact and not update.target.storage.type.exact


def _sums(tensor: str, nest: Nest) -> bool:
    """Whether the tensor is a factor in the nest's innermost loop, where a flag is dear.

    The products must be summed, or a zero that stood in could turn the result into -0.0.
    """
    around, update = walking.perfect(nest)
    if not _adds_floats(update) or walking.is_elementwise(nest, update.target):
        return False
    own = [factor for factor in factors(update.value) if _reads(factor, tensor)]
    return all(isinstance(factor, Element) and around[-1].loop.name in factor.free_loops for factor in own)


def _passes_nans(value: Expression, tensor: str) -> bool:
    """Whether a NaN in the tensor makes the value NaN. A zero must not, or the check would often fail."""
    match value:
        case Call(operator, (argument,)) if _reads(argument, tensor) and operator in OPERATORS:
            with np.errstate(all="ignore"):
                of_nan, of_zero = OPERATORS[operator].numpy(np.array([np.nan, 0.0]))
            return bool(np.isnan(of_nan) and np.isfinite(of_zero)) and _passes_nans(argument, tensor)
        case Sum() | Product():
            return all(_passes_nans(child, tensor) for child in value.children)
    return isinstance(value, Element) or not _reads(value, tensor)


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


def _other_operands(temporary: str, products: Sequence[Update]) -> list[Storage] | None:
    """What the temporary is multiplied by, if nothing but operands could fail to be finite."""
    own = {temporary, *(update.target.tensor for update in products)}
    others = [f for update in products for f in factors(update.value) if not _is_finite(f)]
    operands = [f for f in others if isinstance(f, Element) and f.storage.role == "input"]
    passed_on = [f for f in others if isinstance(f, Element) and f.tensor in own]
    is_chain = len(passed_on) == len(products) == len(others) - len(operands)
    return [operand.storage for operand in operands] if is_chain else None


def _is_finite(factor: Expression) -> bool:
    return isinstance(factor, Guard) or (isinstance(factor, Number) and cmath.isfinite(factor.value))


def _size(*storages: Storage) -> int:
    shapes = ((storage.format, [extent.sample for extent in storage.shape]) for storage in storages)
    return sum(_TYPICAL_ROW * max(shape) if format else math.prod(shape) for format, shape in shapes)


def _backup(output: Storage) -> Copy:
    """A scalar is copied as a vector of one."""
    shape = output.shape or (Extent(1),)
    loops = tuple(NestLoop(f"{output.name}.{dimension}", extent) for dimension, extent in enumerate(shape))
    storages = replace(output, shape=shape), Storage(f"{output.name}.before", shape, output.type, "temporary")
    source, target = (Element.of(storage, tuple(loop.index for loop in loops)) for storage in storages)
    return Copy(source, target, loops)
