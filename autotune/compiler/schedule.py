"""A schedule: a loop order, and the knobs that depart from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from autotune.codegen.cpu import Cpu
from autotune.compiler.knobs import KNOBS
from autotune.compiler.knobs.knob import IllegalKnob, Knob, Step
from autotune.errors import KernelError, suggestion
from autotune.language.extents import Problem
from autotune.nests.finishing import finished
from autotune.nests.plain import plain_tree
from autotune.nests.tree import Tree
from autotune.ordering import Candidate


class Knobs:
    """An immutable set of knobs, as in `Knobs(tile=("j", 32), narrow=True)`. With none, the order is plain.

    Each knob's value is also an attribute. A knob that is used several times has a tuple of values.
    """

    def __init__(self, *knobs: Knob, **values: Any) -> None:
        for name, value in values.items():
            kind = _kind(name)
            several = isinstance(value, tuple | list) and value and isinstance(value[0], tuple | list)
            knobs += tuple(
                kind.of(each) for each in (value if several else [value]) if each not in (None, kind.unset)
            )
        last = {(knob.name, knob.subject): knob for knob in knobs}
        used = (knob for knob in last.values() if knob.value != knob.unset)
        self._knobs = tuple(sorted(used, key=lambda knob: list(KNOBS).index(knob.name)))

    @property
    def changed(self) -> dict[str, Any]:
        values: dict[str, list[Any]] = {}
        for knob in self:
            values.setdefault(knob.name, []).append(knob.value)
        return {name: tuple(found) if found[1:] else found[0] for name, found in values.items()}

    @staticmethod
    def from_dict(changed: Mapping[str, Any]) -> Knobs:
        return Knobs(**changed)

    @staticmethod
    def parse(text: str) -> Knobs:
        """From the way that they print, such as "tile=j:32 narrow"."""
        return Knobs(*map(_parsed, text.split()))

    def replacing(self, **values: Any) -> Knobs:
        return Knobs(*(knob for knob in self if knob.name not in values), **values)

    def without(self, knobs: Iterable[Knob]) -> Knobs:
        dropped = set(knobs)
        return Knobs(*(knob for knob in self if knob not in dropped))

    def __getattr__(self, name: str) -> Any:
        if name not in KNOBS:
            raise AttributeError(name)
        return self.changed.get(name, KNOBS[name].unset)

    def __iter__(self) -> Iterator[Knob]:
        return iter(self._knobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Knobs) and self._knobs == other._knobs

    def __hash__(self) -> int:
        return hash(self._knobs)

    def __getstate__(self) -> dict[str, Any]:
        return {"threads": 1, **self.changed}

    def __setstate__(self, values: dict[str, Any]) -> None:
        self._knobs = Knobs(**values)._knobs

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def __repr__(self) -> str:
        return f"Knobs.parse({str(self)!r})"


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


@dataclass(frozen=True)
class Schedule:
    candidate: Candidate
    knobs: Knobs = field(default_factory=Knobs)

    def tree(self, problem: Problem, cpu: Cpu, before: Step | None = None) -> Tree:
        """What the schedule runs, or that as it stands before some step. Raises `IllegalKnob`."""
        tree = plain_tree(problem, self.candidate.order)
        for step in Step:
            if step == before:
                break
            tree = finished(tree) if step == Step.FUSION else tree
            for knob in (knob for knob in self.knobs if knob.step == step):
                tree = knob.apply(tree, cpu)
        return tree

    def applicable(self, problem: Problem, cpu: Cpu) -> Schedule:
        """Without the knobs that do not apply, as those of another release may not."""
        kept: list[Knob] = []
        for knob in sorted(self.knobs, key=lambda knob: knob.step):
            with suppress(IllegalKnob):
                Schedule(self.candidate, Knobs(*kept, knob)).tree(problem, cpu)
                kept.append(knob)
        return Schedule(self.candidate, Knobs(*(knob for knob in self.knobs if knob in kept)))

    def __str__(self) -> str:
        return f"{self.candidate} {self.knobs}".strip()
