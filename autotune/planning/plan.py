"""A schedule as the search holds it: an order, and the option that it has taken for each kind of knob."""

from __future__ import annotations

from autotune.compiler.knobs import IN_TURN
from autotune.compiler.knobs.knob import Knob, Option
from autotune.compiler.schedule import Knobs, Schedule
from autotune.frozen import cached_property, frozen, replace
from autotune.ordering import Candidate


@frozen
class Plan:
    candidate: Candidate
    options: tuple[tuple[type[Knob], Option], ...] = ()
    """An option may bring knobs of other kinds, which go when it is replaced."""

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.candidate, Knobs(*(knob for _, option in self.options for knob in option)))

    @cached_property
    def knob_count(self) -> int:
        return sum(len(option) for _, option in self.options)

    def option(self, kind: type[Knob]) -> Option:
        return dict(self.options).get(kind, ())

    def taking(self, kind: type[Knob], option: Option) -> Plan:
        taken = {**dict(self.options), kind: option}
        ordered = sorted((pair for pair in taken.items() if pair[1]), key=lambda pair: IN_TURN.index(pair[0]))
        return replace(self, options=tuple(ordered))
