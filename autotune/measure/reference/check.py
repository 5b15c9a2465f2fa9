"""The check that built code must pass. It runs the code on the user's patterns, with values of its own.

The user's values can hide a fault: where a long sum cancels, its rounding errors outgrow the result. So the
check draws values that make the sums exact, or else well conditioned.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from autotune.frozen import cached_property, frozen
from autotune.language.extents import Problem
from autotune.measure.backend import Built
from autotune.measure.reference.expected import Expected
from autotune.measure.reference.probes import own_values, probes
from autotune.measure.reference.statements import expected_result
from autotune.native.arrays import Array
from autotune.storage.operands import Operands

# Values serve for the check if they hold every element to this relative tolerance.
_FINE_ENOUGH = 1e-3


@frozen
class Check:
    problem: Problem
    arrays: Mapping[str, Any]
    expected: Expected

    @property
    def unchecked(self) -> int:
        return self.expected.unchecked

    def fault(self, built: Built, out: Array | None = None) -> str:
        """Calls the code once, and says what is wrong with its result, or nothing."""
        runner = built.bind(self._operands, out)
        if self._added_to:
            # A first call may run twice, to size a sparse result.
            runner.repeat(1)
        runner.poison()
        for name in self._added_to:
            self._operands.dense(name)[...] = self.arrays[name]
        runner.repeat(1)
        return self.expected.fault(runner.result())

    def with_sparse_values_of(self, operands: Operands) -> Check:
        """For code that serves only such values as the user's. The dense operands keep the drawn ones."""
        own = own_values(operands)
        arrays = {**self.arrays, **{name: own[name] for name in self.problem.kernel.sparse_inputs}}
        return Check(self.problem, arrays, expected_result(self.problem, arrays))

    @cached_property
    def _added_to(self) -> list[str]:
        return [name for name in self.problem.kernel.outputs if name in self.arrays]

    @cached_property
    def _operands(self) -> Operands:
        copies = {name: self.arrays[name].copy() for name in self._added_to}
        return Operands(self.problem, {**self.arrays, **copies})


def check_for(operands: Operands) -> Check:
    """With the first values that leave every element finely checked, or else with those that come nearest."""
    best = None
    for check in _checks(operands):
        if best is None or _weakness(check) < _weakness(best):
            best = check
        if _weakness(best) <= (0, _FINE_ENOUGH):
            break
    assert best
    return best


def _checks(operands: Operands) -> Iterator[Check]:
    problem, own = operands.problem, own_values(operands)
    for probe in probes(problem.kernel):
        arrays = probe.arrays(own)
        yield Check(problem, arrays, expected_result(problem, arrays, probe.random_signs))
    yield Check(problem, own, expected_result(problem, own))


def _weakness(check: Check) -> tuple[int, float]:
    return check.unchecked, check.expected.coarseness
