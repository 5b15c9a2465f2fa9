"""Chooses a loop order for each sparse operation of an MLIR module, by a strategy or by timing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from autotune.errors import KernelError, MisfitError
from autotune.frozen import frozen, replace
from autotune.lab.campaigns.campaign import default_data
from autotune.lab.campaigns.job import Data, Job
from autotune.lab.campaigns.method import Method
from autotune.language.kernel import Kernel
from autotune.mlir.pinning.decisions import Decision, without_choice
from autotune.mlir.pinning.sites import Site
from autotune.ordering import Choice
from autotune.ordering.candidates import sample
from autotune.ordering.strategy import Strategy
from autotune.planning.learned import Learned
from autotune.planning.strategy_files import in_use
from autotune.progress import Progress
from autotune.storage.inputs import given_inputs

ASSUMED_WIDTH = 32
"""With data, the extent of a dynamic loop that only plain arrays have."""


@frozen
class Pinner:
    strategy: Strategy
    method: Method
    measure: bool
    matrix: Data | None
    bound: Mapping[str, Any]
    """Operands and `sizes` serve every operation that has their names."""
    sizes: Mapping[str, int]
    max_orders: int
    progress: Progress

    def decide(self, site: Site) -> Decision:
        """A fault of the strategy or of the data is raised. One of the operation becomes a note."""
        if settled := without_choice(site):
            return settled
        decision = self._measured(site) if self.measure else self._predicted(site)
        return replace(decision, notes=(*decision.notes, *site.remarks))

    def fits(self, site: Site) -> bool:
        """Whether the matrix can be the operation's first sparse input."""
        kernel = site.stand_in.kernel
        if self.matrix is None or kernel.matrix is None or kernel.matrix in self.bound:
            return False
        return site.takes(kernel.matrix, self.matrix.matrix.shape)

    def _predicted(self, site: Site) -> Decision:
        kernel, data, notes = self._subject(site)
        choice = Choice(kernel, site.candidates, backend="mlir")
        if data:
            given = given_inputs(kernel, data.matrix, data.bound)
            shapes = {tensor: given.problem.shapes[tensor] for tensor in kernel.inputs}
            choice = replace(choice, shapes=shapes, statistics=given.statistics())
        old, new = site.default, self.strategy.pick(choice)
        if new is None:
            return Decision(site, old).left(f"{self.strategy.name} gives up on it")
        if not site.admits(new):
            return Decision(site, old).left(f"{self.strategy.name} picks {new}, which is not safe to pin")
        function = self.strategy.function
        model = function if isinstance(function, Learned) else in_use("adaptive")
        prices = model.prices(replace(choice, candidates=[new, old or new]))
        gain = (prices[old].total + 1e-12) / (prices[new].total + 1e-12) if old else None
        return Decision(site, old, new, gain, notes=notes)

    def _measured(self, site: Site) -> Decision:
        kernel, data, notes = self._subject(site)
        old = site.default
        try:
            job = Job(kernel, data or default_data(kernel, {}), self.method)
            picks = old, self.strategy.pick(job.blank.choice(tuple(site.candidates)))
            job.picks = tuple(pick for pick in picks if pick and site.admits(pick))
            job.candidates = tuple(sample(site.candidates, job.picks, self.max_orders))
            case = job.run(lambda phase, done, total: self.progress(f"{site.title}: {phase}", done, total))
        except (KernelError, MisfitError) as error:
            return Decision(site, old).left(f"it cannot be timed. {str(error).rstrip('.')}")
        best = next((t for t in case.timings if t.status == "ok" and site.admits(t.candidate)), None)
        if best is None:
            return Decision(site, old).left(f"no order could be timed: {case.timings[0].detail}")
        if (before := case.timing(old)) and before.status == "ok" and before.ties_with(best):
            best = before
        gain = before.seconds / best.seconds if before and before.seconds and best.seconds else None
        generated = job.data.matrix is None and not job.data.bound
        notes += (f"timed on {'generated data' if generated else job.data.name}",)
        return Decision(site, old, best.candidate, gain, True, notes + ("the machine was busy",) * case.busy)

    def _subject(self, site: Site) -> tuple[Kernel, Data | None, tuple[str, ...]]:
        """The stand-in with the sizes that are known, the data that fits it, and what was assumed."""
        kernel, notes = site.stand_in.kernel, []
        bound = {tensor: array for tensor, array in self.bound.items() if tensor in kernel.inputs}
        for tensor, array in bound.items():
            if not site.takes(tensor, array.shape):
                raise MisfitError(
                    f"--input {tensor} has the shape {array.shape}, which {site.title} cannot take."
                )
        data = Data("the given operands", "given", bound=bound) if bound else None
        if self.matrix and self.fits(site):
            data = replace(self.matrix, bound=bound)
        elif self.matrix and kernel.matrix not in bound:
            notes.append(f"{self.matrix.name} does not fit it")
        sizes = {loop: size for loop, size in self.sizes.items() if loop in kernel.variables} | kernel.sizes
        if data or self.measure:
            sized = (a for a in kernel.accesses if a.tensor in kernel.formats or a.tensor in bound)
            known = {*sizes, *(loop for access in sized for loop in access.loops)}
            if assumed := [loop for loop in kernel.variables if loop not in known]:
                sizes |= dict.fromkeys(assumed, ASSUMED_WIDTH)
                notes.append(f"assumed {' = '.join(assumed)} = {ASSUMED_WIDTH} (see --size)")
        return kernel.replace(sizes=sizes), data, tuple(notes)
