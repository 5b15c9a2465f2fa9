"""Judges a refit against the weights that it would replace."""

from __future__ import annotations

from collections.abc import Sequence

from autotune.frozen import frozen, replace
from autotune.lab import scoring
from autotune.lab.learning.fitting import kernels_in
from autotune.lab.scoring import Estimate, Pick
from autotune.planning.learned import Fit

FEWEST_TO_JUDGE = 10
"""Kernels. Resampling fewer gives an interval that is too narrow to trust."""


@frozen
class Verdict:
    gain: Estimate | None
    """How many times as fast the refit's picks are. None where no case has a time for both picks."""
    kernels: int

    @staticmethod
    def of(refit: Sequence[Pick], bundled: Sequence[Pick]) -> Verdict:
        return Verdict(scoring.gain(refit, bundled), kernels_in([pick.case for pick in refit]))

    @property
    def helped(self) -> bool:
        """Only if the interval, as it is printed, lies wholly above 1."""
        return self.gain is not None and self.kernels >= FEWEST_TO_JUDGE and round(self.gain.low, 3) > 1

    def __str__(self) -> str:
        if self.gain is None:
            return "The refit cannot be judged, since no case has a time for both picks."
        if self.kernels < FEWEST_TO_JUDGE:
            opening = f"It takes {FEWEST_TO_JUDGE} different kernels to tell whether the refit helped"
        elif self.helped:
            opening = "The refit helped"
        else:
            opening = "The refit did harm" if round(self.gain.high, 3) < 1 else "The refit made no clear gain"
        return (
            f"{opening}: its picks are {self.gain.value:.3f} times as fast as those of the bundled weights "
            f"(95 % interval {self.gain.low:.3f} to {self.gain.high:.3f})."
        )


def declined(refit: Fit, bundled: Fit) -> Fit:
    """The record of the refit's study, with the bundled weights in place of its own."""
    return replace(refit, weights=bundled.weights, held_out={}, network=bundled.network, held_out_networks={})
