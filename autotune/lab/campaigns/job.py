"""One unit of a campaign: every candidate of one kernel on one matrix, timed in one place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from autotune.call_counts import calls_for
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Schedule
from autotune.frozen import cached_property, frozen, replace
from autotune.lab.campaigns.method import Method
from autotune.lab.campaigns.survey import survey
from autotune.language.kernel import Kernel
from autotune.measure.harness import ROUNDS, Harness
from autotune.measure.records import Case, Timing
from autotune.ordering import Candidate
from autotune.planning.planners import planner_for
from autotune.progress import Progress, silent
from autotune.runtime.tune import finalists
from autotune.storage.inputs import Inputs, inputs_for
from autotune.storage.operands import Operands

_PATIENCE_SECONDS = 0.6
_BUILT_AHEAD = 16


@frozen
class Data:
    """A matrix, and any operands that are bound by name. `arguments` name the matrix on the command line."""

    name: str = "generated"
    group: str = "generated"
    arguments: tuple[str, ...] = ()
    matrix: Any = None
    bound: Mapping[str, Any] = field(default_factory=dict)


@dataclass
class Job:
    """It carries its data, so that another machine can run it. Generated operands are made again there."""

    kernel: Kernel
    data: Data
    method: Method
    arguments: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    picks: tuple[Candidate, ...] = ()
    """The candidates that strategies pick, which are timed in full even where they are hopeless."""
    complete: bool = True

    @cached_property
    def inputs(self) -> Inputs:
        return inputs_for(self.kernel, self.data.matrix, self.data.bound)

    @cached_property
    def operands(self) -> Operands:
        return self.inputs.operands()

    @cached_property
    def blank(self) -> Case:
        """The case, with no timings yet."""
        problem = self.inputs.problem
        return Case(
            self.kernel,
            self.data.name,
            self.data.group,
            self.arguments,
            self.operands.digest,
            {tensor: problem.shapes[tensor] for tensor in self.kernel.inputs},
            self.inputs.statistics(),
            self.method.setting(),
            notes=self.inputs.notes,
        )

    def run(self, progress: Progress = silent) -> Case:
        method, blank, plain = self.method, self.blank, self.blank.setting.plain
        own_picks, notes = method.own_picks(self.inputs.problem)
        picks = (*self.picks, *filter(None, own_picks.values()))
        candidates = tuple(dict.fromkeys([*self.candidates, *picks]))
        harness = Harness(self.operands, method.code_generator(), blank.setting, method.timeout)
        with closing(harness):
            schedules = self._tuned(harness, progress) if method.budget is not None else []
            schedules += [*(self._surveyed() if method.survey else []), *map(plain, candidates)]
            schedules = list(dict.fromkeys(schedules))
            for done, schedule in enumerate(schedules):
                progress("compiling and checking", done, len(schedules))
                if done % _BUILT_AHEAD == 0:
                    harness.build(schedules[done : done + _BUILT_AHEAD])
                harness.screen(schedule)
            harness.cut_hopeless(spared=[harness.trials[plain(pick)] for pick in picks])
            rounds = iter(range(1, ROUNDS + 1))
            trials = list(dict.fromkeys(harness.trials[schedule] for schedule in schedules))
            harness.race(
                trials, advance=lambda: progress("timing", next(rounds), ROUNDS), patience=_PATIENCE_SECONDS
            )
            timings = sorted(map(harness.timing, schedules), key=lambda timing: timing.rank_key)
        created = datetime.now(UTC).isoformat(timespec="microseconds")
        notes = blank.notes + notes + self._idle_options(timings)
        if unchecked := harness.reference.unchecked:
            notes += (f"the check could not judge {unchecked:,} of the elements",)
        return replace(
            blank,
            notes=notes,
            timings=tuple(timings),
            complete=self.complete,
            busy=harness.busy,
            created=created,
            recorded_picks=own_picks,
        )

    def _tuned(self, harness: Harness, progress: Progress) -> list[Schedule]:
        assert self.method.budget is not None
        blank = self.blank
        found = finalists(
            harness, self.operands, blank.choice(()), blank.setting, self.method.budget, progress
        )
        return [self._without_idle_knobs(schedule, harness) for schedule in found]

    def _surveyed(self) -> list[Schedule]:
        problem, setting = self.inputs.problem, self.blank.setting
        calls = calls_for(setting.calls != 1)
        planner = planner_for(problem, self.blank.choice(()), setting.threads, calls, self.operands.sources)
        return survey(planner, self.method.survey, self.kernel.key + self.blank.digest)

    def _without_idle_knobs(self, schedule: Schedule, harness: Harness) -> Schedule:
        """The code is the same, so the trial is too."""
        if (trial := harness.trials[schedule]).built:
            schedule = generate(self.inputs.problem, schedule, self.blank.setting.cpu).schedule
            harness.trials.setdefault(schedule, trial)
        return schedule

    def _idle_options(self, timings: Sequence[Timing]) -> tuple[str, ...]:
        """Notes on the knobs that the setting gives every order, where they change the code of none."""
        setting = self.blank.setting
        built = [t.schedule for t in timings if t.code and t.schedule == setting.plain(t.candidate)]
        return tuple(
            f"the knob {knob} has no effect on any order"
            for knob in (built[0].knobs if built else ())
            if all(knob in generate(self.inputs.problem, each, setting.cpu).idle for each in built)
        )
