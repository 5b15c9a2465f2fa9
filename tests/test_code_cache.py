"""The code cache gives back the bytes that it was given, or nothing."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from autotune.cache import CodeCache, code_cache, key


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_an_entry_is_made_once_and_serves_another_process(tmp_path):
    made = []
    for _ in range(2):
        assert CodeCache(tmp_path).get_or_make("k", lambda: made.append(1) or b"code") == b"code"
    assert made == [1]
    assert CodeCache(tmp_path).get("other") is None


def test_a_key_tells_where_its_parts_end():
    assert len({key("ab", "c"), key("a", "bc"), key("abc"), key("abc", "")}) == 4


def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path):
    CodeCache(tmp_path).put("k", b"code")
    (path,) = files_in(tmp_path)
    sound = path.read_bytes()
    flipped = [sound[:n] + bytes([sound[n] ^ 1]) + sound[n + 1 :] for n in range(len(sound))]
    for damaged in [*flipped, *(sound[:n] for n in range(len(sound))), sound + b"\0"]:
        path.write_bytes(damaged)
        assert CodeCache(tmp_path).get("k") is None
    CodeCache(tmp_path).put("k", b"code")
    assert CodeCache(tmp_path).get("k") == b"code"


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    for name in "ab":
        CodeCache(tmp_path).put(name, name.encode())
    first, second = files_in(tmp_path)
    second.write_bytes(first.read_bytes())
    assert {CodeCache(tmp_path).get(name) for name in "ab"} in ({b"a", None}, {b"b", None})


def test_entries_are_private_and_one_that_others_could_write_is_a_miss(tmp_path):
    CodeCache(tmp_path / "code").put("k", b"code")
    (path,) = files_in(tmp_path)
    for place in (path, path.parent):
        mode = stat.S_IMODE(place.stat().st_mode)
        assert not mode & 0o077
        place.chmod(mode | stat.S_IWGRP)
        assert CodeCache(tmp_path / "code").get("k") is None
        place.chmod(mode)
    assert CodeCache(tmp_path / "code").get("k") == b"code"


def test_another_users_entry_is_a_miss(tmp_path, monkeypatch):
    CodeCache(tmp_path).put("k", b"code")
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert CodeCache(tmp_path).get("k") is None


def test_it_works_from_memory_where_the_folder_cannot_be_made(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "file"))
    code_cache().put("k", b"code")
    assert code_cache().get("k") == b"code"


def test_the_disk_stays_within_its_bound(tmp_path):
    cache = CodeCache(tmp_path, memory_bytes=0, disk_bytes=2**18)
    for number in range(200):
        cache.put(str(number), bytes(4000))
    cache.put("too large", bytes(2**18))
    assert 2**17 < sum(path.stat().st_size for path in files_in(tmp_path)) <= 2**18
    assert cache.get("0") is None


def test_memory_drops_what_was_used_least_recently(tmp_path):
    cache = CodeCache(tmp_path, memory_bytes=20, disk_bytes=0)
    for name in "abc":
        cache.put(name, bytes(10))
        cache.get("a")
    assert [name for name in "abc" if cache.get(name)] == ["a", "c"]


@pytest.mark.parametrize("memory_bytes", [0, 10_000])
def test_writers_and_readers_at_once_see_whole_entries(tmp_path, memory_bytes):
    cache = CodeCache(tmp_path, memory_bytes, disk_bytes=2**17)

    def is_whole(number):
        content = bytes([number % 50]) * 3000
        return cache.get_or_make(str(number % 50), lambda: content) == content

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(is_whole, range(600)))


def test_a_write_looks_at_few_of_the_entries(tmp_path, monkeypatch):
    cache, listed, listdir = CodeCache(tmp_path), [], os.listdir
    for number in range(1000):
        cache.put(str(number), b"code")
    monkeypatch.setattr(os, "listdir", lambda folder: listed.extend(names := listdir(folder)) or names)
    cache.put("one more", b"code")
    assert 0 < len(listed) < 20
