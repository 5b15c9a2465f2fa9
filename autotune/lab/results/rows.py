"""A case as rows of the results database, and back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

from autotune.codegen.cpu import Cpu
from autotune.compiler.schedule import Knobs, Schedule
from autotune.language.kernel import Kernel
from autotune.measure.records import Case, Setting, Timing
from autotune.migrations.results import timed_kernel
from autotune.ordering import Candidate
from autotune.storage.statistics import Statistics


class CaseRow(NamedTuple):
    """A row of `cases`, with its kernel and setting in full. The defaults stand for what format 1 lacks."""

    kernel: str
    setting: str
    matrix: str
    matrix_group: str
    digest: str
    arguments: str
    shapes: str
    statistics: str
    complete: int
    busy: int
    notes: str
    created: str
    picks: str = "{}"


class TimingRow(NamedTuple):
    rank: int
    loops: str
    convert: str
    knobs: str
    status: str
    seconds: float | None
    low: float | None
    high: float | None
    kernel_seconds: float | None
    conversions: str
    compile_seconds: float | None
    detail: str
    code: str = ""


def checksum(case: CaseRow, timings: Sequence[TimingRow]) -> str:
    return hashlib.sha256(_json([case, timings]).encode()).hexdigest()[:16]


def to_rows(case: Case) -> tuple[CaseRow, list[TimingRow]]:
    """Each value has the type that SQLite gives back, so that the checksum comes out the same."""
    kernel = {**case.kernel.to_dict(), "name": case.kernel.name, "description": case.kernel.description}
    row = CaseRow(
        kernel=_json(kernel),
        setting=_json(asdict(case.setting)),
        matrix=_text(case.matrix),
        matrix_group=_text(case.group),
        digest=case.digest,
        arguments=_json(case.arguments),
        shapes=_json(case.shapes),
        statistics=_json({tensor: asdict(statistics) for tensor, statistics in case.statistics.items()}),
        complete=int(case.complete),
        busy=int(case.busy),
        notes=_json(case.notes),
        created=case.created,
        picks=_json(
            {name: pick and [pick.order, pick.convert] for name, pick in case.recorded_picks.items()}
        ),
    )
    return row, [_timing_row(rank, timing) for rank, timing in enumerate(case.timings)]


def from_rows(row: CaseRow, timings: Sequence[TimingRow]) -> Case:
    setting = _setting(row.setting)
    return Case(
        kernel=_kernel(row.kernel),
        matrix=row.matrix,
        group=row.matrix_group,
        arguments=tuple(json.loads(row.arguments)),
        digest=row.digest,
        shapes={tensor: tuple(shape) for tensor, shape in json.loads(row.shapes).items()},
        statistics={t: Statistics.from_dict(fields) for t, fields in json.loads(row.statistics).items()},
        setting=setting,
        timings=tuple(_timing(timing, setting.drift) for timing in timings),
        complete=bool(row.complete),
        busy=bool(row.busy),
        notes=tuple(json.loads(row.notes)),
        created=row.created,
        recorded_picks={
            name: pick and Candidate(*map(tuple, pick)) for name, pick in _table(row.picks).items()
        },
    )


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _table(text: str) -> dict[str, Any]:
    """Most are empty, and a folder has tens of thousands."""
    return {} if text == "{}" else json.loads(text)


def _text(text: str) -> str:
    """A file's name need not be valid Unicode, but SQLite's text must be."""
    return text.encode(errors="backslashreplace").decode()


def _real(seconds: float | None) -> float | None:
    return None if seconds is None else float(seconds)


def _timing_row(rank: int, timing: Timing) -> TimingRow:
    return TimingRow(
        rank=rank,
        loops=",".join(timing.candidate.order),
        convert=",".join(timing.candidate.convert),
        knobs=_json(timing.schedule.knobs.changed),
        status=timing.status,
        seconds=_real(timing.seconds),
        low=_real(timing.low),
        high=_real(timing.high),
        kernel_seconds=_real(timing.kernel_seconds),
        conversions=_json(timing.conversions),
        compile_seconds=_real(timing.compile_seconds),
        detail=_text(timing.detail),
        code=timing.code,
    )


def _timing(row: TimingRow, drift: float) -> Timing:
    return Timing(
        schedule=_schedule(row.loops, row.convert, row.knobs),
        status=row.status,
        seconds=row.seconds,
        low=row.low,
        high=row.high,
        kernel_seconds=row.kernel_seconds,
        conversions=_table(row.conversions),
        compile_seconds=row.compile_seconds,
        detail=row.detail,
        code=row.code,
        drift=drift,
    )


@lru_cache(maxsize=4096)
def _kernel(fields: str) -> Kernel:
    return timed_kernel(json.loads(fields))


@lru_cache(maxsize=256)
def _setting(text: str) -> Setting:
    fields = json.loads(text)
    cpu = Cpu(**{**fields["cpu"], "caches": tuple(fields["cpu"]["caches"])})
    return Setting(**{**fields, "cpu": cpu, "flags": tuple(fields.get("flags", ()))})


@lru_cache(maxsize=4096)
def _schedule(loops: str, convert: str, knobs: str) -> Schedule:
    order, converted = (tuple(filter(None, names.split(","))) for names in (loops, convert))
    return Schedule(Candidate(order, converted), Knobs.from_dict(json.loads(knobs)))
