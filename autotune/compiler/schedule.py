"""A schedule: a loop order, and the knobs that depart from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import field
from functools import lru_cache
from typing import Any

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs import AFTER_FUSION, BEFORE_FUSION, IN_TURN, KNOBS
from autotune.compiler.knobs.knob import IllegalKnob, Knob
from autotune.errors import KernelError, suggestion
from autotune.frozen import frozen
from autotune.language.extents import Problem
from autotune.nests.finishing import finished
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Tree
from autotune.ordering import Candidate

_PRINTED_AT = {name: place for place, name in enumerate(KNOBS)}


class Knobs:
    """An immutable set of knobs. Of two for the same subject, the later counts."""

    def __init__(self, *knobs: Knob) -> None:
        last = {(knob.name, knob.subject): knob for knob in knobs}
        used = (knob for knob in last.values() if knob.value != knob.unset)
        self._knobs = tuple(sorted(used, key=lambda knob: _PRINTED_AT[knob.name]))

    @property
    def changed(self) -> dict[str, Any]:
        """The stored form: each knob's value by name, or a tuple of values for one used several times."""
        values: dict[str, list[Any]] = {}
        for knob in self:
            values.setdefault(knob.name, []).append(knob.value)
        return {name: tuple(found) if found[1:] else found[0] for name, found in values.items()}

    @staticmethod
    def from_dict(changed: Mapping[str, Any]) -> Knobs:
        knobs: list[Knob] = []
        for name, value in changed.items():
            kind = _kind(name)
            several = _depth(value) > _depth(kind.example)
            knobs += (
                kind.of(each) for each in (value if several else [value]) if each not in (None, kind.unset)
            )
        return Knobs(*knobs)

    @staticmethod
    def parse(text: str) -> Knobs:
        """From the way that they print, such as "tile=j:32 narrow"."""
        return Knobs(*map(_parsed, text.split()))

    def of(self, *kinds: type[Knob]) -> tuple[Knob, ...]:
        """Those of these kinds, in the order of the kinds."""
        return tuple(sorted((k for k in self if type(k) in kinds), key=lambda k: kinds.index(type(k))))

    def without(self, knobs: Iterable[Knob]) -> Knobs:
        dropped = set(knobs)
        return Knobs(*(knob for knob in self if knob not in dropped))

    def __iter__(self) -> Iterator[Knob]:
        return iter(self._knobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Knobs) and self._knobs == other._knobs

    def __hash__(self) -> int:
        return hash(self._knobs)

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def __repr__(self) -> str:
        return f"Knobs.parse({str(self)!r})"


def _depth(value: Any) -> int:
    """How deeply it is nested."""
    return 1 + max(map(_depth, value), default=0) if isinstance(value, tuple | list) else 0


def _kind(name: str) -> type[Knob]:
    if name not in KNOBS:
        raise KernelError(f'Unknown knob "{name}". {suggestion(name, KNOBS)}')
    return KNOBS[name]


def _parsed(word: str) -> Knob:
    name, _, value = word.partition("=")
    kind = _kind(name.lower().replace("-", "_"))
    if (knob := kind.parse(value)) is None:
        raise KernelError(f'The knob "{word}" is written like {kind.of(kind.example)}.')
    return knob


@frozen
class Schedule:
    candidate: Candidate
    knobs: Knobs = field(default_factory=Knobs)

    def tree(self, problem: Problem, cpu: Cpu, up_to: type[Knob] = AFTER_FUSION[-1]) -> Tree:
        """What the schedule runs, or that as the knobs up to some kind leave it. Raises `IllegalKnob`."""
        kinds = IN_TURN[: IN_TURN.index(up_to) + 1]
        steps: tuple[Knob | None, ...] = self.knobs.of(*kinds[: len(BEFORE_FUSION)])
        if after_fusion := kinds[len(BEFORE_FUSION) :]:
            steps += (None, *self.knobs.of(*after_fusion))
        return Tree(problem, _after(steps, problem, self.candidate.order, cpu).nests)

    def applicable(self, problem: Problem, cpu: Cpu) -> Schedule:
        """Without the knobs that do not apply, as those of another release may not."""
        kept: list[Knob] = []
        for knob in self.knobs.of(*IN_TURN):
            with suppress(IllegalKnob):
                Schedule(self.candidate, Knobs(*kept, knob)).tree(problem, cpu)
                kept.append(knob)
        return Schedule(self.candidate, Knobs(*(knob for knob in self.knobs if knob in kept)))

    def __str__(self) -> str:
        return f"{self.candidate} {self.knobs}".strip()


@lru_cache(maxsize=1024)
def _after(steps: tuple[Knob | None, ...], problem: Problem, order: tuple[str, ...], cpu: Cpu) -> Tree:
    """None is the step that finishes the tree. The schedules of a search share most of their first steps."""
    if not steps:
        return plain_tree(problem, order)
    tree, last = _after(steps[:-1], problem, order, cpu), steps[-1]
    return last.apply(tree, cpu) if last else finished(tree)
