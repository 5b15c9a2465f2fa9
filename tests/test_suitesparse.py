import csv
import gzip
import io
import os
import socket
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from autotune import DataError, LimitError, ToolError, limits, load_tensor
from autotune.commands import main
from autotune.storage import download
from autotune.storage.sources import resolve

SHARED = Path(__file__).parent.parent.parent / "shared" / "suitesparse"

INDEX = b"""5
01-Jan-2020 00:00:00
HB,small,2,2,1,1,0,0,0,0,0,structural problem,1
HB,twin,2000,2000,9000,1,0,0,0,0,0,structural problem,9000
HB,wave,2,2,1,0,0,0,0,0,0,acoustics problem,1
Web,twin,50,70,300,1,1,0,0,0,0,directed graph,300
Web,v1.5,2,2,1,1,0,0,0,0,0,directed graph,1
"""
SMALL = "/MM/HB/small.tar.gz"


def archive(name):
    contents = b"%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 3\n"
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as tar:
        member = tarfile.TarInfo(f"{name}/{name}.mtx")
        member.size = len(contents)
        tar.addfile(member, io.BytesIO(contents))
    return stream.getvalue()


class Site(BaseHTTPRequestHandler):
    """Serves `files` in the collection's layout, after acting out any `faults` listed for a path."""

    def do_GET(self):
        self.server.requests.append(self.path)
        faults = self.server.faults.get(self.path)
        fault = faults.pop(0) if faults else None
        body = b"<html>" if fault == "login" else self.server.files.get(self.path.removeprefix("/moved"))
        if isinstance(fault, int):
            self.send_response(429)
            self.send_header("Retry-After", str(fault))
            self.end_headers()
            return
        if fault == "busy" or body is None:
            self.send_error(503 if fault else 404)
            return
        self.send_response(302 if fault == "redirect" else 200)
        self.send_header("Location", f"/moved{self.path}")
        packs = fault == "packed unasked" or (fault == "packed" and "gzip" in self.headers["Accept-Encoding"])
        if packs or fault == "labelled as packed":
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body) if packs else body
        if fault != "cut, with no length":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault in ("cut", "cut, with no length") else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Site) as server:
        server.files = {
            "/files/ssstats.csv": INDEX,
            SMALL: archive("small"),
            "/MM/Web/v1.5.tar.gz": archive("v1.5"),
        }
        server.requests, server.faults = [], {}
        monkeypatch.setenv("AUTOTUNE_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("AUTOTUNE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def cached():
    return sorted(path.name for path in Path("cache").rglob("*") if path.is_file())


def fetch(*arguments):
    return CliRunner().invoke(main, ["fetch", *arguments])


def test_a_matrix_is_downloaded_once_and_only_when_loaded(site):
    [source] = resolve("small")
    assert (source.group, source.name, source.reference) == ("HB", "small", "HB/small")
    assert site.requests == ["/files/ssstats.csv"]
    for text in ("HB/small", "small", "hb/SMALL"):
        assert load_tensor(text).toarray().tolist() == [[0, 3], [0, 0]]
    assert site.requests == ["/files/ssstats.csv", SMALL]
    assert resolve("v1.5")[0].name == "v1.5"


@pytest.mark.parametrize("fault", ["redirect", "busy", "cut", "cut, with no length", "login"])
def test_a_passing_fault_is_overcome(site, fault):
    site.faults[SMALL] = [fault]
    assert load_tensor("HB/small").nnz == 1
    assert cached() == ["small.tar.gz", "ssstats.csv"]


@pytest.mark.parametrize("fault", ["cut", "cut, with no length"])
def test_a_body_that_is_always_cut_leaves_no_file(site, fault):
    site.faults[SMALL] = [fault] * 3
    with pytest.raises(ToolError, match=r"small\.tar\.gz .* 3 tries.*cut short"):
        load_tensor("HB/small")
    assert cached() == ["ssstats.csv"]


def test_an_index_that_is_cut_is_not_kept(site):
    site.faults["/files/ssstats.csv"] = ["cut, with no length"] * 3
    with pytest.raises(DataError, match="cut short"):
        resolve("small")
    assert cached() == []


@pytest.mark.parametrize("fault", ["busy", "cut", "packed"])
def test_the_index_outlasts_a_passing_fault(site, fault):
    site.faults["/files/ssstats.csv"] = [fault, fault]
    assert resolve("small")[0].reference == "HB/small"


@pytest.mark.parametrize(
    ("fault", "tries"), [("packed", 1), ("labelled as packed", 1), ("packed unasked", 2)]
)
def test_an_archive_with_a_content_encoding_is_cached_as_published(site, fault, tries):
    site.faults[SMALL] = [fault]
    assert load_tensor("HB/small").nnz == 1
    assert Path(f"cache/suitesparse{SMALL}").read_bytes() == site.files[SMALL]
    assert (cached(), site.requests.count(SMALL)) == (["small.tar.gz", "ssstats.csv"], tries)


def test_faults_of_different_kinds_share_the_tries(site):
    site.faults[SMALL] = ["busy", "cut", "busy"]
    with pytest.raises(ToolError, match=r"3 tries.*503"):
        load_tensor("HB/small")
    assert site.requests.count(SMALL) == 3


def test_retry_after_is_obeyed_within_reason(site, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    site.faults[SMALL] = [7, 3600]
    with pytest.raises(ToolError, match="come back in 60 minutes"):
        load_tensor("HB/small")
    assert waits == [7]


def test_cached_files_follow_the_umask():
    before = os.umask(0o002)
    try:
        load_tensor("HB/small")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in Path("cache").rglob("*.*")} == {0o664}


def test_a_matrix_past_the_entry_limit_is_not_downloaded(site, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ENTRIES", 1000)
    with pytest.raises(LimitError, match="HB/twin is 9,000"):
        load_tensor("HB/twin")
    assert fetch("HB/twin", "small").exit_code == 1
    assert site.requests == ["/files/ssstats.csv", SMALL]


def test_a_404_is_not_tried_again(site):
    with pytest.raises(ToolError, match="404"):
        load_tensor("HB/twin")
    assert site.requests.count("/MM/HB/twin.tar.gz") == 1


def test_without_a_network_the_cache_serves_and_the_message_says_what_was_tried(monkeypatch):
    load_tensor("HB/small")
    Path("cache/suitesparse/files/ssstats.csv").unlink()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("AUTOTUNE_MIRROR", url)
        assert load_tensor("HB/small").nnz == 1
        with pytest.raises(DataError, match=f"files/ssstats.csv.*{url}.*connection failed.*local file"):
            resolve("HB/twin")


@pytest.mark.parametrize(
    ("text", "advice"), [("twin", "HB/twin or Web/twin"), ("smal", '"HB/small"'), ("Web/small", '"HB/small"')]
)
def test_unknown_and_ambiguous_names(text, advice):
    with pytest.raises(DataError, match=advice):
        resolve(text)


@pytest.mark.parametrize("text", ["lost.mtx", "HB/small.mtx.gz", "./small", "../small", "a/b/c", "/small"])
def test_a_missing_file_asks_no_server(site, text):
    with pytest.raises(DataError, match="no such file"):
        resolve(text)
    assert site.requests == []


def test_a_folder_in_the_layout_of_the_site_is_read_in_place(site, monkeypatch):
    for path, contents in site.files.items():
        Path(f"copy{path}").parent.mkdir(parents=True)
        Path(f"copy{path}").write_bytes(contents)
    monkeypatch.setenv("AUTOTUNE_MIRROR", "copy")
    assert load_tensor("small").nnz == 1
    assert cached() == []
    with pytest.raises(ToolError, match=r"neither MM/HB/twin\.tar\.gz"):
        load_tensor("HB/twin")


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ([], ["HB/small", "HB/twin", "HB/wave", "Web/twin", "Web/v1.5"]),
        (["tw*"], ["HB/twin", "Web/twin"]),
        (["--group", "web", "--limit", "1"], ["Web/twin"]),
        (["--kind", "Graph", "--entries", "1e2:"], ["Web/twin"]),
        (["--rows", "10:1e4", "--columns", ":100"], ["Web/twin"]),
    ],
)
def test_fetch_searches_and_writes_suites(search, expected):
    listed = fetch(*search, "--list").stdout.splitlines()[1:]
    assert [line.split()[0] for line in listed] == expected
    assert fetch(*search, "--suite", "mine").exit_code == 0
    assert [source.reference for source in resolve("mine")] == expected
    assert cached() == ["ssstats.csv"]


def test_fetch_goes_on_after_a_failure():
    Path("mine").write_text("HB/twin\nsmall\n")
    result = fetch("mine")
    assert (result.exit_code, cached()) == (1, ["small.tar.gz", "ssstats.csv"])
    assert "HB/twin" in result.stderr


def test_fetch_refreshes_the_index(site):
    fetch("--list")
    site.files["/files/ssstats.csv"] = INDEX.replace(b"small", b"newer")
    assert "HB/newer" in fetch("--list", "--refresh").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--group", "Wbe"], "no group"),
        (["--rows", "9:1"], "no range"),
        (["--kind", "optics"], "No matrix matches"),
        (["smoke"], "nothing"),
    ],
)
def test_fetch_mistakes(arguments, cause):
    result = fetch(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.skipif(not SHARED.is_dir(), reason="../shared/suitesparse is absent")
def test_the_standard_suite_works_offline_from_a_folder(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_MIRROR", str(SHARED))
    manifest = list(csv.DictReader((SHARED / "manifest.csv").read_text().splitlines()))
    assert [(s.group, s.name) for s in resolve("standard")] == [
        (row["group"], row["name"]) for row in manifest
    ]
    assert load_tensor("bcsstk13").nnz == 83883
    assert fetch("standard").exit_code == 0
    assert "--limit" in fetch().stderr


@pytest.mark.parametrize(
    "mirror",
    [
        "http://me:hush@{}/gone",
        "http://hush@{}/gone",
        "http://{}/t/hush",
        "http://{}/gone?token=hush",
        "http://me:hush@{}x/",
        "http://me:hush€@{}/",
        "http://127.0.0.1:hush/hush@{}/",
        "htp://me:hush@{}/",
        "me:hush@{}",
        "127.0.0.1/hush",
        "~hush/mirror",
        pytest.param("hush" * 100, id="too long for a folder"),
        "http://127.0.0.1:hush/",
    ],
)
def test_no_message_or_log_shows_the_mirrors_secret(site, monkeypatch, caplog, mirror):
    monkeypatch.setenv("AUTOTUNE_MIRROR", mirror.format(f"127.0.0.1:{site.server_port}"))
    site.faults["/t/hush/files/ssstats.csv"] = ["busy"]
    caplog.set_level("DEBUG")
    done = fetch("HB/small")
    assert done.exit_code == 2 and "AUTOTUNE_MIRROR" in done.output
    assert "hush" not in done.output + caplog.text


def test_a_token_in_the_query_reaches_the_mirror_and_is_not_stored(site, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_MIRROR", f"http://me:hush@127.0.0.1:{site.server_port}/?token=hush")
    site.files = {f"{path}?token=hush": body for path, body in site.files.items()}
    done = CliRunner().invoke(main, ["run", "spmv", "HB/small", "--results", "kept"])
    assert done.exit_code == 0 and f"{SMALL}?token=hush" in site.requests and "hush" not in done.output
    assert not any(b"hush" in path.read_bytes() for path in Path().rglob("*") if path.is_file())
