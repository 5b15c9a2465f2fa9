"""The cache gives back the value that it was given, or computes it again."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from autotune import cache
from autotune.cache import Cache, cached


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def in_a_new_process(folder, key, otherwise):
    return Cache(folder).get(key, lambda: otherwise)


def test_an_entry_is_made_once_and_serves_another_process(tmp_path):
    assert [in_a_new_process(tmp_path, key, n) for n, key in enumerate("aab")] == [0, 0, 2]


def test_an_entry_that_does_not_suffice_is_replaced(tmp_path):
    own = Cache(tmp_path)
    assert [own.get("k", lambda n=n: n, lambda found, n=n: found >= n) for n in (2, 1, 3)] == [2, 2, 3]
    assert in_a_new_process(tmp_path, "k", 0) == 3


def test_an_edited_installation_is_a_miss(monkeypatch):
    monkeypatch.setattr(cache, "_installation", cache._installation.__wrapped__)
    assert [cached("k", lambda n=n: n) for n in (1, 2)] == [1, 1]
    monkeypatch.setattr(cache, "_files", lambda folder: [("edited.py", 1, 1)])
    assert cached("k", lambda: 3) == 3


def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path):
    in_a_new_process(tmp_path, "k", "old")
    (path,) = files_in(tmp_path)
    sound = path.read_bytes()
    flipped = [sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :] for n in range(len(sound))]
    for damaged in [*flipped, *(sound[:n] for n in range(len(sound))), sound + b"\0"]:
        path.write_bytes(damaged)
        assert in_a_new_process(tmp_path, "k", "new") == "new"
    assert in_a_new_process(tmp_path, "k", "newer") == "new"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    for name in "ab":
        in_a_new_process(tmp_path, name, name)
    first, second = files_in(tmp_path)
    second.write_bytes(first.read_bytes())
    assert [in_a_new_process(tmp_path, name, "new") for name in "ab"] in (["a", "new"], ["new", "b"])


@pytest.mark.parametrize("is_folder", [False, True])
def test_entries_are_private_and_one_that_others_could_write_is_a_miss(tmp_path, is_folder):
    in_a_new_process(tmp_path / "code", "k", "old")
    (path,) = files_in(tmp_path)
    place = path.parent if is_folder else path
    mode = stat.S_IMODE(place.stat().st_mode)
    assert not mode & 0o077
    place.chmod(mode | stat.S_IWGRP)
    assert in_a_new_process(tmp_path / "code", "k", "new") == "new"


def test_another_users_entry_is_a_miss(tmp_path, monkeypatch):
    in_a_new_process(tmp_path, "k", "old")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert in_a_new_process(tmp_path, "k", "new") == "new"


def test_it_works_from_memory_where_the_folder_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "file"))
    assert [cached("k", lambda n=n: n) for n in (1, 2)] == [1, 1]


def test_the_disk_stays_within_its_bound(tmp_path):
    small = Cache(tmp_path, memory_entries=0, disk_bytes=2**18)
    for number in range(200):
        small.get(str(number), lambda: bytes(4000))
    small.get("too large", lambda: bytes(2**18))
    assert 2**17 < sum(path.stat().st_size for path in files_in(tmp_path)) <= 2**18
    assert small.get("0", lambda: "new") == "new"


def test_memory_drops_what_was_used_least_recently():
    small = Cache(None, memory_entries=2)
    for name in "abaca":
        small.get(name, lambda: "old")
    assert [small.get(name, lambda: "new") for name in "acb"] == ["old", "old", "new"]


@pytest.mark.parametrize("memory_entries", [0, 3])
def test_writers_and_readers_at_once_see_whole_entries(tmp_path, memory_entries):
    shared = Cache(tmp_path, memory_entries, disk_bytes=2**17)

    def is_whole(number):
        content = bytes([number % 50]) * 3000
        return shared.get(str(number % 50), lambda: content) == content

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(is_whole, range(600)))


def test_a_write_looks_at_few_of_the_entries(tmp_path, monkeypatch):
    full, listed, listdir = Cache(tmp_path), [], os.listdir
    for number in range(1000):
        full.get(str(number), lambda: "code")
    monkeypatch.setattr(os, "listdir", lambda folder: listed.extend(names := listdir(folder)) or names)
    full.get("one more", lambda: "code")
    assert 0 < len(listed) < 20


def test_a_value_that_changes_while_it_is_written_is_still_given(tmp_path):
    class Meddler:
        def __reduce__(self):
            value["filled"] = True
            return int, ()

    value = {"first": Meddler(), "second": 2}
    assert Cache(tmp_path).get("k", lambda: value) is value
