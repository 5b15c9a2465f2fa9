"""The cache of tuned schedules. It holds no code, so nothing in it is ever executed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from autotune import folders
from autotune.compiler.driver import generate
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import Error, KernelError
from autotune.measure.records import Setting
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import Operands

_FORMAT_VERSION = 2


def folder() -> Path:
    return folders.cache() / "tuned"


class Winners:
    """The key has the sparse operands' patterns. No value changes a speed, so none is part of it."""

    def __init__(self, operands: Operands, setting: Setting) -> None:
        problem = operands.problem
        self._problem, self._setting = problem, setting
        key = json.dumps(
            [
                _FORMAT_VERSION,
                problem.kernel.key,
                problem.shapes,
                sorted(problem.dynamic),
                _patterns(operands),
                asdict(setting),
            ]
        )
        self._path = folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def read(self, budget: float) -> list[Schedule]:
        """What a search of at least this budget found. A damaged entry counts as none."""
        with suppress(Error, OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            stored = json.loads(self._path.read_bytes())
            if stored["budget"] >= budget:
                return [self._schedule(order, knobs) for order, knobs in stored["schedules"]]
        return []

    def _schedule(self, order: Sequence[str], changed: Mapping[str, Any]) -> Schedule:
        """Checked as a user's would be: each knob by its spelling, and all of them by the compiler."""
        knobs = Knobs.parse(str(Knobs.from_dict(changed)))
        if knobs.changed.get("threads", 1) > self._setting.threads:
            raise KernelError("The schedule has more threads than were allowed.")
        schedule = Schedule(candidate_for(self._problem.kernel, order), knobs)
        generate(self._problem, schedule, self._setting.cpu)
        return schedule

    def write(self, budget: float, schedules: Sequence[Schedule]) -> None:
        """A cache that cannot be written costs only the next search."""
        listed = [(schedule.candidate.order, schedule.knobs.changed) for schedule in schedules]
        with suppress(OSError):
            folders.write_whole(self._path, json.dumps({"budget": budget, "schedules": listed}))


def _patterns(operands: Operands) -> str:
    """A hash of the positions and coordinates as the code reads them, whatever storage they came in."""
    kernel, digest = operands.problem.kernel, hashlib.sha256()
    for tensor in kernel.sparse_inputs:
        for name, array in operands.packed(tensor, kernel.formats[tensor]).arrays.items():
            digest.update(f"{tensor}.{name}[{array.size}]".encode())
            if name != "values":
                digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
