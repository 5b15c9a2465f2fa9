"""The cache of tuned schedules. It holds no code, so nothing in it is ever executed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from autotune import folders
from autotune.compiler.plan import Plan
from autotune.compiler.schedule import Knobs, Schedule
from autotune.measure.records import Setting
from autotune.ordering import candidate_for
from autotune.storage.operands import Operands

_FORMAT_VERSION = 1


def folder() -> Path:
    return folders.cache() / "tuned"


class Winners:
    """The values in the dense operands change no speed, so they are no part of the key."""

    def __init__(self, operands: Operands, setting: Setting) -> None:
        self._problem = problem = operands.problem
        data = operands.digest_of(problem.kernel.sparse_inputs)
        key = json.dumps([_FORMAT_VERSION, problem.kernel.key, problem.shapes, data, asdict(setting)])
        self._path = folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"

    def read(self, budget: float) -> list[Schedule]:
        """What a search of at least this budget found. A damaged entry counts as none."""
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            stored = json.loads(self._path.read_bytes())
            schedules = [
                Schedule(candidate_for(self._problem.kernel, order), Knobs.from_dict(knobs))
                for order, knobs in stored["schedules"]
            ]
            if stored["budget"] >= budget and all(Plan(self._problem, schedule) for schedule in schedules):
                return schedules
        return []

    def write(self, budget: float, schedules: Sequence[Schedule]) -> None:
        """A cache that cannot be written costs only the next search."""
        listed = [(schedule.candidate.order, schedule.knobs.changed) for schedule in schedules]
        with suppress(OSError):
            folders.write_whole(self._path, json.dumps({"budget": budget, "schedules": listed}))
