"""A damaged results file is named as that, and its whole cases are kept."""

import shutil
import sqlite3
import warnings
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from random import Random

import pytest
from commandline import autotune

from autotune.errors import AutotuneWarning, DataError
from autotune.lab.results.store import FILE_NAME, FORMAT_VERSION, Store, read_cases
from autotune.ordering import Candidate

RELEASED = Path(__file__).parent / "stored" / "1" / FILE_NAME
COPIES = 400


@pytest.fixture
def old(tmp_path):
    shutil.copy(RELEASED, tmp_path)
    return Store(tmp_path)


@pytest.fixture
def new(tmp_path):
    cases = Store(RELEASED.parent).cases()
    store = Store(tmp_path / "new")
    store.create()
    store.add(*(replace(case, matrix=f"{case.matrix}-{n}") for n in range(8) for case in cases))
    return store


def run_sql(store, statement):
    with closing(sqlite3.connect(store.path)) as database, database:
        return database.execute(statement).fetchall()


def damaged(whole, random):
    data, kind = bytearray(whole), random.choice(["flipped bits", "cut", "zeroed block"])
    if kind == "cut":
        return data[: random.choice([random.randrange(len(data)), random.randrange(0, len(data), 4096)])]
    if kind == "zeroed block":
        size = random.choice([16, 512, 4096])
        start = random.randrange(0, len(data), size)
        data[start : start + size] = bytes(size)
    for _ in range(random.choice([1, 1, 4]) if kind == "flipped bits" else 0):
        data[random.randrange(len(data))] ^= 1 << random.randrange(8)
    return data


def readings(store):
    """Of each damaged copy: its cases, and whether the user was told."""
    whole = store.path.read_bytes()
    for seed in range(COPIES):
        store.path.write_bytes(damaged(whole, Random(seed)))
        with warnings.catch_warnings(record=True, action="always", category=AutotuneWarning) as warned:
            try:
                yield seed, read_cases([store.path.parent]), any(FILE_NAME in str(w.message) for w in warned)
            except DataError as error:
                assert FILE_NAME in str(error)
                yield seed, [], True


def test_no_damage_changes_a_case_or_loses_one_in_silence(new):
    whole, partly_kept = read_cases([new.path.parent]), 0
    for seed, cases, told in readings(new):
        assert all(case in whole for case in cases), seed
        assert told or cases == whole, seed
        partly_kept += 0 < len(cases) < len(whole)
    assert partly_kept > COPIES / 3


def test_no_damage_to_format_1_changes_a_time_or_loses_one_in_silence(old):
    def times(cases):
        return [[timing.seconds for timing in case.timings] for case in cases]

    whole = sorted(times(old.cases()))
    for seed, cases, told in readings(old):
        assert told or sorted(times(cases)) == whole, seed


def test_a_file_that_lost_its_end_keeps_its_first_cases_and_takes_no_more(new):
    whole = new.cases()
    new.path.write_bytes(new.path.read_bytes()[:-4096])
    before = new.path.read_bytes()
    with pytest.warns(AutotuneWarning, match="cut short"):
        kept = new.cases()
    assert len(whole) / 2 < len(kept) < len(whole)
    assert kept == whole[: len(kept)]
    assert "another --results" in autotune("run", "spmv", "--results", new.path.parent, status=2).stderr
    assert new.path.read_bytes() == before


def test_a_command_names_the_damage_and_goes_on(new):
    count = len(new.cases())
    run_sql(new, "UPDATE timings SET low = low * 0.999 WHERE case_id = 2")
    said = autotune("report", new.path.parent).stderr
    assert f"Warning: {new.path}: The file is damaged" in said
    assert f"Cases kept: {count - 1}. Cases left out: 1." in said


@pytest.mark.filterwarnings("error")
def test_format_1_is_read_as_it_is_and_upgraded_whole_by_a_write(old):
    before = old.cases()
    assert old.path.read_bytes() == RELEASED.read_bytes()
    first = before[0]
    added = replace(
        first,
        setting=replace(first.setting, build="0123", flags=("--a", "--b=c d"), moved=True),
        timings=tuple(replace(timing, code="abc") for timing in first.timings),
        recorded_picks={"mlir": Candidate(("k", "i"), ("A",)), "other": None},
    )
    old.add(added)
    assert run_sql(old, "PRAGMA user_version") == [(FORMAT_VERSION,)]
    assert old.cases() == [*before, added]


def test_an_upgrade_does_not_vouch_for_a_damaged_case(old):
    whole = old.cases()
    run_sql(old, "UPDATE timings SET seconds = seconds * 1.001 WHERE case_id = 1")
    old.create()
    with pytest.warns(AutotuneWarning, match="left out: 1"):
        assert old.cases() == whole[1:]
    assert run_sql(old, "SELECT count(*) FROM cases") == [(len(whole),)]
