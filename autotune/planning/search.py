"""The search: it takes one decision at a time, and keeps whichever option costs least."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice

from autotune.compiler.knobs import IN_TURN
from autotune.compiler.knobs.factor import Factor
from autotune.compiler.knobs.inspect import Inspect
from autotune.compiler.knobs.jam import Jam
from autotune.compiler.knobs.knob import IllegalKnob, Knob, Option, PlanningContext
from autotune.compiler.knobs.residual import Residual
from autotune.compiler.knobs.restore import Restore
from autotune.compiler.knobs.scatter import Scatter
from autotune.compiler.knobs.store import Store
from autotune.compiler.knobs.temporary import Temporary
from autotune.compiler.knobs.threads import Threads
from autotune.compiler.knobs.tile import Tile
from autotune.compiler.knobs.triangles import Triangles
from autotune.compiler.knobs.wavefronts import Wavefronts
from autotune.language.extents import Problem
from autotune.language.kernel import Kernel
from autotune.planning.plan import Plan

Cost = Callable[[Plan], float]
"""Infinite for a plan that cannot be built, or is not worth trying."""
Moves = Callable[[Plan], Iterable[Plan]]

# A tree takes time in step with its accesses and loops, and has as many more alternatives. A bound on those,
# and not on time, keeps planning quick for any kernel and gives the same answer on a busy machine.
_EFFORT, _FEWEST_TRIES = 6000, 8
WITHIN = 2.5
"""Until its main knobs are chosen, a plan stays in the running at up to this many times the least cost."""
_WITHIN_AT_THE_END = 1.1
# These tell most about which order will win. The first kinds have few options, so more plans can try them.
_QUICK, _MAIN = (Triangles, Residual, Store, Tile, Jam, Factor, Scatter, Inspect), (Wavefronts, Restore)
_MINOR = tuple(kind for kind in IN_TURN if kind not in (*_QUICK, *_MAIN, Temporary, Threads))
_STRIPS = (Tile, Jam)
DECISIONS = (*_QUICK, *_MAIN, *_MINOR)


def tries_for(kernel: Kernel) -> int:
    """How many alternatives one decision may weigh."""
    return max(_FEWEST_TRIES, _EFFORT // max(1, len(kernel.accesses) + len(kernel.loops)) ** 2)


class Search:
    def __init__(self, problem: Problem, context: PlanningContext, cost: Cost) -> None:
        self.problem, self.context, self.cost = problem, context, cost
        self.tries = tries_for(problem.kernel)

    def ranked(self, plans: Iterable[Plan]) -> list[Plan]:
        """Cheapest first. How they are listed must not decide, since stored ones come fastest first."""

        def rank(plan: Plan) -> tuple[float, int, tuple[str, ...]]:
            return float(f"{self.cost(plan):.6g}"), len(plan.candidate.convert), plan.candidate.order

        return sorted(dict.fromkeys(plans), key=rank)

    def shortlist(self, plans: Iterable[Plan], most: int, within: float = WITHIN) -> list[Plan]:
        first, *others = self.ranked(plans)[:most]
        return [first, *(plan for plan in others if self.cost(plan) < within * self.cost(first))]

    def best(self, holder: Plan, rivals: Iterable[Plan]) -> Plan:
        """A tie goes to the earlier."""
        for rival in islice(rivals, self.tries):
            holder = rival if self.cost(rival) < self.cost(holder) else holder
        return holder

    def climbed(self, plan: Plan, moves: Moves) -> Plan:
        while (better := self.best(plan, moves(plan))) != plan:
            plan = better
        return plan

    def with_knobs(self, plans: Sequence[Plan], most: int = 1) -> Plan:
        """Decides each kind of knob in turn. After the quick kinds, only so many of the plans go on."""
        for kinds, within in ((_QUICK, WITHIN), (_MAIN, _WITHIN_AT_THE_END), (_MINOR, 1)):
            plans = self.shortlist((reduce(self.decided, kinds, plan) for plan in plans), most, within)
        return plans[0]

    def options(self, plan: Plan, kind: type[Knob]) -> list[Option]:
        tree = plan.taking(kind, ()).schedule.tree(self.problem, self.context.cpu, up_to=kind)
        return list(dict.fromkeys(filter(None, kind.options(tree, self.context))))

    def decided(self, plan: Plan, kind: type[Knob]) -> Plan:
        for moves in self._moves(plan, kind):
            plan = self.best(plan, moves(plan))
        return plan

    def neighbours(self, plan: Plan) -> Iterator[Plan]:
        """Those that take one decision otherwise."""
        for moves in (moves for kind in DECISIONS for moves in self._moves(plan, kind)):
            yield from islice(moves(plan), self.tries)

    def _moves(self, plan: Plan, kind: type[Knob]) -> Iterator[Moves]:
        """To any other option, and then to the options of one subject at a time."""
        options = self.options(plan, kind)
        yield lambda own: (self._taking(own, kind, o) for o in [(), *options] if o != own.option(kind))
        knobs = [knob for option in options for knob in option if type(knob) is kind]
        subjects = dict.fromkeys(knob.subject for knob in knobs)
        for subject in islice(subjects, self.tries // 2) if len(subjects) > 1 else ():
            yield partial(_for_one_subject, kind=kind, subject=subject, knobs=knobs)

    def _taking(self, plan: Plan, kind: type[Knob], option: Option) -> Plan:
        """If that makes a later knob illegal, as slices do a panel's size, this takes its first option.

        An earlier strip gives way to the one that slices bring.
        """
        changed = plan.taking(kind, option)
        tiled = [{k.subject for k in own if isinstance(k, Tile)} for own in (option, plan.option(Tile))]
        changed = changed.taking(Tile, ()) if kind in _MAIN and tiled[0] >= tiled[1] else changed
        yielding = (*_MINOR, *(_STRIPS if kind in _MAIN else ()))
        others = (other for other, _ in plan.options if other in yielding and other is not kind)
        for other in () if self._is_legal(changed) else others:
            if self._is_legal(without := changed.taking(other, ())):
                options = [] if other in _STRIPS else self.options(without, other)
                return without.taking(other, next(iter(options), ()))
        return changed

    def _is_legal(self, plan: Plan) -> bool:
        try:
            plan.schedule.tree(self.problem, self.context.cpu)
        except IllegalKnob:
            return False
        return True


def _for_one_subject(plan: Plan, kind: type[Knob], subject: object, knobs: Iterable[Knob]) -> Iterator[Plan]:
    """The options of one loop, temporary or operand, with the others as they are."""
    others = tuple(knob for knob in plan.option(kind) if (type(knob), knob.subject) != (kind, subject))
    yield plan.taking(kind, others)
    yield from (
        plan.taking(kind, (*others, knob)) for knob in dict.fromkeys(knobs) if knob.subject == subject
    )
