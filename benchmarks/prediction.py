"""What `compile` loses by not measuring, and what a short search loses to a long one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from random import Random
from typing import Any

import common

import autotune
from autotune import Kernel
from autotune.lab.campaigns.campaign import least_work
from autotune.lab.generator import generated_kernel, wide_kernel
from autotune.measure.reference.statements import expected_result
from autotune.native.arrays import aligned_copy
from autotune.ordering.candidates import pool
from autotune.runtime.compiling import choice_for
from autotune.storage.inputs import inputs_for

_SHORT, _LONG = 0.5, 5.0
# The bundled weights were fitted, and the terms designed, on kernels of lower numbers.
_FIRST_UNSEEN = 10001
_KERNELS, _MOST_WORK = 20, 2e7
_MATRICES = (*common.SPEED_MATRICES, *common.SQUARE_MATRICES)


def _on_matrices(kernels: Iterable[Kernel]) -> Iterator[tuple[str, Kernel, dict[str, Any]]]:
    """Each on the first matrix, in a seeded order, that fits it and does not make a call too long."""
    for kernel in kernels:
        names = common.options.matrices or _MATRICES
        for name in Random(kernel.name).sample(names, len(names)):
            try:
                operands = inputs_for(kernel, common.load(name)).arrays
            except autotune.Error:
                continue
            if (
                least_work(replace(choice_for(kernel, operands), candidates=pool(kernel).candidates))
                <= _MOST_WORK
            ):
                yield f"{kernel.name} on {name}", kernel, operands
                break


def _compared(title: str, kernels: Iterable[Kernel]) -> None:
    predicted, brief = {}, {}
    for case, kernel, operands in _on_matrices(kernels):
        # The short search comes first, since a winner that is cached under a larger budget would end it.
        compiled = {
            "compile": autotune.compile(kernel, operands),
            "short": autotune.tune(kernel, operands, budget=_SHORT),
            "long": autotune.tune(kernel, operands, budget=_LONG),
        }
        times = _raced(kernel, operands, compiled)
        common.logged(f"{case} [{' | '.join(str(own.schedule) for own in compiled.values())}]", times)
        predicted[case], brief[case] = times["compile"] / times["long"], times["short"] / times["long"]
    common.summary(f"{title}: time of `compile` over a `tune` of {_LONG:g} s", predicted, "1.04", max)
    common.summary(f"{title}: time of a `tune` of {_SHORT:g} s over one of {_LONG:g} s", brief, "1.03", max)


def _raced(kernel: Kernel, operands: dict[str, Any], compiled: dict[str, Any]) -> dict[str, float]:
    """Equal schedules share a time."""
    distinct = {str(own.schedule): own for own in compiled.values()}
    expected = expected_result(inputs_for(kernel, bound=operands).problem, operands)
    timers = {}
    for name, own in distinct.items():
        # Each call adds to a `+=` target, so each schedule is checked on its own copy.
        targets = {tensor: aligned_copy(operands[tensor]) for tensor in kernel.outputs if tensor in operands}
        timers[name] = common.checked_timer(own.bind(**operands | targets), expected, name)
    times = common.race(timers)
    return {name: times[str(own.schedule)] for name, own in compiled.items()}


def _unseen() -> range:
    return range(_FIRST_UNSEEN, _FIRST_UNSEEN + _KERNELS * (3 if common.options.full else 1))


def suite() -> None:
    _compared("the speed set", map(autotune.load_kernel, common.SPEED_KERNELS))


def generated() -> None:
    _compared("generated kernels", map(generated_kernel, _unseen()))


def wide() -> None:
    _compared("the wider language", map(wide_kernel, _unseen()))


if __name__ == "__main__":
    common.command([suite, generated, wide], __doc__)()
