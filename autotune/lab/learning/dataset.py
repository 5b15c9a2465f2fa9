"""Cases as arrays, so that a set of weights is scored in one product."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from autotune.frozen import cached_property, frozen
from autotune.lab.predictions import counts_of, timed
from autotune.measure.harness import WARMING_ALLOWANCE
from autotune.measure.records import Case, Timing
from autotune.native.arrays import Array
from autotune.ordering import Candidate


def likely_time(timing: Timing) -> float:
    """In seconds. A cut timing gets its likely time, not its bound."""
    return (timing.seconds or 0.0) / (WARMING_ALLOWANCE if timing.status == "cut" else 1)


def likely_seconds(case: Case) -> dict[Candidate, float]:
    """Of each timed candidate."""
    return {
        timing.candidate: likely_time(timing)
        for timing in sorted(case.timings, key=lambda timing: timing.candidate.order)
        if timing.seconds
    }


@frozen
class Dataset:
    """One row for each timed schedule, case after case."""

    counts: Array
    seconds: Array
    case: Array

    def only(self, chosen: Array) -> Dataset:
        """`chosen` has a flag for each case."""
        rows = chosen[self.case]
        return Dataset(self.counts[rows], self.seconds[rows], (np.cumsum(chosen) - 1)[self.case[rows]])

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.case, prepend=-1))

    @cached_property
    def log_nanoseconds(self) -> Array:
        return np.log(1e9 * self.seconds)

    @cached_property
    def log_slowdowns(self) -> Array:
        return self.above_least(np.log(self.seconds))

    @cached_property
    def importance(self) -> Array:
        """Each candidate's share of its case: the faster it is, the more its predicted time matters."""
        speeds = np.exp(-self.log_slowdowns)
        return speeds / self.totals(speeds)

    def log_costs(self, weights: Array) -> Array:
        return np.log(self.counts @ weights + 1e-9)

    def above_least(self, values: Array) -> Array:
        return values - np.minimum.reduceat(values, self.starts)[self.case]

    def totals(self, values: Array) -> Array:
        """For each row, the sum over its case."""
        return np.add.reduceat(values, self.starts)[self.case]

    def chances(self, weights: Array, softness: float) -> Array:
        """Of each candidate's being picked, if predicted costs that differ by `softness` are a toss-up."""
        return self._chances(self.log_costs(weights), softness)

    def _chances(self, log_costs: Array, softness: float) -> Array:
        odds = np.exp(-self.above_least(log_costs) / softness)
        return odds / self.totals(odds)

    def lost_by(self, log_costs: Array, softness: float) -> tuple[float, Array]:
        """The summed logarithms of the picks' slowdowns, and their slopes in the costs' logarithms."""
        chances = self._chances(log_costs, softness)
        slopes = chances * (self.totals(chances * self.log_slowdowns) - self.log_slowdowns) / softness
        return float(chances @ self.log_slowdowns), slopes

    def mean_log_slowdown(self, weights: Array, softness: float = 1e-9) -> float:
        return float(self.chances(weights, softness) @ self.log_slowdowns) / len(self.starts)

    def time_scale(self, weights: Array) -> float:
        """The factor that makes the weights predict nanoseconds on average."""
        return float(
            np.exp(np.average(self.log_nanoseconds - self.log_costs(weights), weights=self.importance))
        )

    def pick_loss(self, logs: Array, softness: float) -> tuple[float, Array]:
        """What the picks lose, and its gradient in the weights' logarithms."""
        lost, slopes = self.lost_by(self.log_costs(np.exp(logs)), softness)
        return lost, self._gradient(logs, slopes)

    def time_error(self, logs: Array) -> tuple[float, Array]:
        """The squared error of the predicted times' logarithms, and its gradient likewise."""
        errors = self.log_costs(np.exp(logs)) - self.log_nanoseconds
        # An error that a whole case shares changes no pick, so it counts for little.
        slopes = self.importance * (errors - 0.99 * self.totals(self.importance * errors))
        return float(slopes @ errors), 2 * self._gradient(logs, slopes)

    def _gradient(self, logs: Array, slopes: Array) -> Array:
        """From the slopes in the logarithms of the predicted costs."""
        weights = np.exp(logs)
        return (slopes / (self.counts @ weights + 1e-9)) @ self.counts * weights


@frozen
class NestDataset(Dataset):
    """It also has a row of counts for each outermost nest, which the network prices by itself."""

    nest_counts: Array
    schedule: Array
    """The row of the schedule that each nest is part of."""

    @staticmethod
    def of(cases: Sequence[Case], terms: Sequence[str]) -> NestDataset:
        schedules = [nests for case in cases for nests in counts_of(case, case.setting.backend)]
        nests = np.array([np.array([own.get(t, 0.0) for t in terms]) for nests in schedules for own in nests])
        lengths = [len(own) for own in schedules]
        seconds, numbers = zip(*((likely_time(t), n) for n, case in enumerate(cases) for t in timed(case)))
        counts = np.add.reduceat(nests, np.cumsum(lengths) - lengths)
        schedule = np.repeat(np.arange(len(lengths)), lengths)
        return NestDataset(counts, np.array(seconds), np.array(numbers), nests, schedule)

    def only(self, chosen: Array) -> NestDataset:
        kept, rows = super().only(chosen), chosen[self.case]
        nests = rows[self.schedule]
        schedule = (np.cumsum(rows) - 1)[self.schedule[nests]]
        return NestDataset(kept.counts, kept.seconds, kept.case, self.nest_counts[nests], schedule)
