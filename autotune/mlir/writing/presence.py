"""Records where a dense tensor that the generics compute is absent, since MLIR holds a zero there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from autotune.frozen import replace
from autotune.language.absence import absence_causes, absent_without
from autotune.language.conversions import computed_in
from autotune.language.expression import (
    Call,
    Expression,
    Guard,
    Stored,
    Sum,
    add,
    multiply,
    rewritten,
)
from autotune.language.operators import REDUCERS
from autotune.language.types import TYPES
from autotune.mlir.writing.guards import has_format
from autotune.nests import walking
from autotune.nests.presence import observed
from autotune.nests.tree import Nest, Update
from autotune.nests.values import ONE, ZERO, Element, Storage, always_present, when

# It counts the points that are present, and cannot wrap to zero. MLIR's vectoriser would misread an i1.
_FLAG = TYPES["f32"]


def with_flags(nests: Sequence[Nest], names: set[str]) -> list[Nest]:
    """Where a zero in place of an absent element could make a NaN, its reader is guarded by a flag.

    The flags are a temporary of their own, which one more nest fills.
    """
    partial = _partial(nests)
    flags: dict[str, Storage] = {}
    result: list[Nest] = []
    for nest in reversed(nests):
        around, update = walking.perfect(nest)
        target = update.target
        tested = [
            e for e in observed(update.value, update, target.tensor in flags, False) if e.tensor in partial
        ]
        for element in tested:
            if element.tensor not in flags:
                names.add(name := walking.unused_name("present", names))
                flags[element.tensor] = Storage(name, element.storage.shape, _FLAG, "temporary")
        value = _guarded(update.value, {e: _when_set(_in(flags[e.tensor], e)) for e in tested})
        if target.tensor in flags:
            present = _presence(_deciding(replace(update, value=value)))
            flagging = Update(_in(flags[target.tensor], target), "sum", present, update.type)
            result.append(walking.nested(around, flagging))
        result.append(walking.nested(around, replace(update, value=value)))
    return result[::-1]


def _partial(nests: Sequence[Nest]) -> set[str]:
    """The dense tensors that may be absent somewhere."""
    partial: set[str] = set()
    for update in walking.updates(*nests):
        storage = update.target.storage
        values = map(_deciding, walking.updates_of(storage.name, *nests))
        if not (storage.format or storage.initialised or any(always_present(v, (), partial) for v in values)):
            partial.add(storage.name)
    return partial


def _deciding(update: Update) -> Expression:
    """The target's element is absent if this is at every point."""
    if REDUCERS[update.reducer].skips_absent:
        return update.value
    match update.value:
        case Sum((value, zero)) if zero == ZERO and absent_without(value, has_format):
            return value
    return ONE


def _guarded(value: Expression, guards: Mapping[Expression, Expression]) -> Expression:
    return rewritten(value, lambda node: multiply([node, guards[node]]) if node in guards else node)


def _when_set(flag: Element) -> Expression:
    return when(computed_in(_FLAG, Call("!=", (flag, ZERO))))


def _in(storage: Storage, element: Element) -> Element:
    return replace(element, tensor=storage.name, storage=storage, written=None)


def _presence(node: Expression) -> Expression:
    """A value that is positive where the node is present, and absent elsewhere."""
    if isinstance(node, Element):
        return when(Stored(node)) if node.storage.format else ONE
    if isinstance(node, Guard):
        return node
    groups = (list(map(_presence, group)) for group in absence_causes(node))
    return multiply([add(group) for group in groups if ONE not in group] or [ONE])
