"""Campaigns as real processes: interrupted, killed, out of disk, side by side, and on a cluster."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from commandline import autotune, lines, started

from autotune.lab.results.store import Store, read_cases
from autotune.measure.records import Timing

pytestmark = pytest.mark.usefixtures("here")
CAMPAIGN = "run", "generated:4", "graph", "rectangular", "--max-orders", 3
PAIRS = 8


def stored():
    return Counter((case.kernel.name, case.matrix) for case in read_cases([Path("results")]))


def assert_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 30
    while any(map(alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(map(alive, processes))


def assert_resumes(before):
    resumed = lines(*CAMPAIGN, "--resume")
    assert resumed[: len(before)] == before
    assert list(stored().values()) == [1] * PAIRS


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_campaign_leaves_no_worker_and_resumes(how):
    run = started(*CAMPAIGN, "--json", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    first = json.loads(run.stdout.readline())
    while len(workers := psutil.Process(run.pid).children(recursive=True)) < 2:
        assert run.poll() is None
    run.send_signal(how)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert_gone(workers)
    assert_resumes([first])


def test_a_full_disk_ends_the_campaign_with_every_result_whole():
    lines("run", "generated:1", "graph", "--max-orders", 3)
    size = Path("results/results.sqlite").stat().st_size // 2
    cap = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))  # noqa: E731
    run = started(*CAMPAIGN, "--json", "--resume", preexec_fn=cap)
    out, errors = run.communicate(timeout=120)
    assert run.returncode == 1
    assert "cannot be written" in errors
    assert "Traceback" not in errors
    assert_resumes(list(map(json.loads, out.splitlines())))


def test_two_runs_share_a_folder():
    runs = [started("run", "generated:3", matrix, "--max-orders", 2) for matrix in ("graph", "rectangular")]
    assert [(run.communicate(timeout=120), run.returncode)[1] for run in runs] == [0, 0]
    assert list(stored().values()) == [1] * 6


def test_a_refusal_under_a_memory_cap_names_the_size():
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))  # noqa: E731
    run = started("run", "spmm", "--size", "j=2000000", preexec_fn=cap)
    assert "GiB of memory" in run.communicate(timeout=60)[1]
    assert run.returncode == 2


@pytest.fixture
def cluster(here):
    """A scheduler on loopback, its address, and a function that starts more of dask's processes."""
    pytest.importorskip("distributed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (elsewhere := here / "elsewhere").mkdir()
    with ExitStack() as stack:

        def dask(*words, **options):
            shared = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *shared],
                cwd=elsewhere,
                stderr=subprocess.DEVNULL,
                **options,
            )
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        yield dask("scheduler", "--port", str(port)), f"tcp://127.0.0.1:{port}", dask


def test_a_lost_scheduler_ends_the_campaign_with_one_message(cluster):
    scheduler, address, dask = cluster
    dask("worker", address, "--nthreads", "1", "--no-nanny")
    with started("run", "generated:40", "graph", "--json", "--scheduler", address) as run:
        assert run.stdout.readline()
        scheduler.kill()
        _, messages = run.communicate(timeout=120)
    assert run.returncode == 1
    assert "The cluster was lost" in messages and "--resume" in messages and "Traceback" not in messages


def test_a_cluster_loses_and_doubles_nothing_when_a_worker_dies(cluster):
    _, address, dask = cluster
    with ExitStack() as stack:
        workers = [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]
        run = started(*CAMPAIGN, "--json", "--scheduler", address)
        stack.callback(run.kill)
        first = run.stdout.readline()
        assert first, run.stderr.read()
        working = lambda worker: len(psutil.Process(worker.pid).children(recursive=True)) > 1  # noqa: E731
        while not (victims := list(filter(working, workers))):
            assert run.poll() is None
        orphans = psutil.Process(victims[0].pid).children(recursive=True)
        victims[0].kill()
        rest = run.stdout.read()
        assert run.wait(timeout=120) == 0, run.stderr.read()
        assert_gone(orphans)
        assert len((first + rest).splitlines()) == PAIRS
        assert len(lines(*CAMPAIGN, "--resume", "--scheduler", address)) == PAIRS
    assert list(stored().values()) == [1] * PAIRS


def test_a_worker_without_autotune_is_named(cluster, here):
    _, address, dask = cluster
    (here / "hiding").mkdir()
    (here / "hiding" / "autotune.py").write_text("raise ModuleNotFoundError('No module named autotune')")
    dask("worker", address, "--no-nanny", env={**os.environ, "PYTHONPATH": str(here / "hiding")})
    said = autotune("run", "spmv", "--scheduler", address, status=2).stderr
    assert "has no autotune. Install" in said and "lost" not in said


def test_the_client_says_when_no_worker_is_left_and_nothing_of_large_operands(cluster):
    _, address, dask = cluster
    worker = dask("worker", address, "--nthreads", "1", "--no-nanny")
    with ExitStack() as stack:
        run = started("run", "spmv", "graph", "uniform:1e6", "--json", "--scheduler", address)
        stack.callback(run.kill)
        assert run.stdout.readline()
        worker.kill()
        said = ""
        while "no workers left" not in said:
            said += run.stderr.readline()
            assert run.poll() is None, said
        dask("worker", address, "--nthreads", "1", "--no-nanny")
        rest, messages = run.communicate(timeout=120)
    assert (run.returncode, len(rest.splitlines())) == (0, 1)
    assert "UserWarning" not in said + messages


@pytest.mark.parametrize("address", ["nonsense://x", "tcp://127.0.0.1:87a6"])
def test_a_scheduler_that_is_no_address_is_named(address):
    pytest.importorskip("distributed")
    assert "No scheduler answers" in autotune("run", "spmv", "--scheduler", address, status=2).stderr


def test_a_smaller_sample_of_matrices_is_part_of_a_larger_one():
    def pairs(count):
        ran = lines("run", "spmv", "graph", "rectangular", "unsymmetric", "--sample", count)
        return {line["matrix"] for line in ran}

    one, two = pairs(1), pairs(2)
    assert (len(one), len(two)) == (1, 2)
    assert one < two


def test_a_pair_past_max_work_is_skipped_before_its_operands_are_made():
    # The dense operands on the mesh would take terabytes.
    done = autotune("run", "spmm", "mesh:1e5", "graph", "--size", "j=10000000", "--max-work", "1e9")
    assert done.stderr.count("past --max-work") == 2
    # With 1,203 entries and 160 rows: 32 * (1,203 + 2 * 160) steps.
    assert lines("run", "spmm", "graph", "--max-work", 48_737)[0]["nnz"] == 1203
    assert "past --max-work" in autotune("run", "spmm", "graph", "--max-work", 48_735, status=2).stderr


def test_resuming_measures_a_crashed_case_again():
    lines("run", "spmm", "graph", "--results", "first")
    (case,) = read_cases([Path("first")])
    crashed = tuple(Timing(timing.schedule, "crashed") for timing in case.timings)
    Store(Path()).add(replace(case, timings=crashed))
    (line,) = lines("run", "spmm", "graph", "--resume", "--results", ".")
    assert {candidate["status"] for candidate in line["candidates"]} == {"ok"}


def test_matrices_with_one_file_name_are_told_apart(here):
    for number, folder in enumerate(["m/a", "m/b", "n/b"], start=1):
        (here / folder).mkdir(parents=True)
        (here / folder / "x.tns").write_text(f"{number} 2 1.5\n")
    assert [line["matrix"] for line in lines("run", "spmv", "m", "n")] == ["a/x", "m/b/x.tns", "n/b/x.tns"]
