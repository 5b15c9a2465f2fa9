"""What a user's process, terminal and cache can be like, none of which may end in a traceback or a hang."""

import os
import signal
import subprocess
import sys

import pytest
from commandline import PROGRAM

from autotune.lab.learning.journal import stored_study
from autotune.measure.environment import worker_environment

pytestmark = pytest.mark.usefixtures("here")
TUNES = """
import numpy as np, scipy.sparse, autotune
A, x = scipy.sparse.eye_array(5, format="csr"), np.arange(5.0)
assert (autotune.tune(autotune.load_kernel("spmv"), {"A": A, "x": x}, budget=0.1)(A=A, x=x) == x).all()
"""


def python(code, **options):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=120, **options
    )


def command(*words, stdout=subprocess.PIPE, **options):
    done = subprocess.run([*PROGRAM, *words], stdout=stdout, stderr=subprocess.PIPE, timeout=120, **options)
    assert b"Traceback" not in done.stderr and b"Errno" not in done.stderr, done.stderr
    return done


def leave_and_delete_the_folder():
    os.mkdir("gone")  # noqa: PTH102
    os.chdir("gone")
    os.rmdir("../gone")  # noqa: PTH106


def test_tune_works_with_a_default_timeout_on_sockets_and_in_a_deleted_folder():
    done = python(
        f"import socket; socket.setdefaulttimeout(30){TUNES}", preexec_fn=leave_and_delete_the_folder
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_a_deleted_folder_is_named_only_where_it_is_needed(here):
    elsewhere = command("run", "spmv", "--results", here / "kept", preexec_fn=leave_and_delete_the_folder)
    assert elsewhere.returncode == 0
    inside = command("export", "spmv", "--order", "i,k", "-o", "a.ll", preexec_fn=leave_and_delete_the_folder)
    assert inside.returncode == 2 and b"working folder has been deleted" in inside.stderr


def test_an_ascii_terminal_gets_ascii(here):
    (here / "größe.tns").write_text("1 1 1.5\n900 900 2.5\n")
    done = command("run", "spmm", "größe.tns", env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert done.returncode == 0
    assert done.stdout.isascii() and rb"gr\xf6\xdfe" in done.stdout
    assert b"\\" not in done.stdout.replace(rb"gr\xf6\xdfe", b"")


@pytest.mark.parametrize(
    ("words", "unbuffered"), [(["--help"], "1"), (["--help"], ""), (["show", "spmv"], "")]
)
def test_a_failed_write_names_standard_output(words, unbuffered):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = command(*words, stdout=full, env={**os.environ, "PYTHONUNBUFFERED": unbuffered})
    assert done.returncode == 2
    assert done.stderr == b"Error: Standard output cannot be written: No space left on device.\n"


def test_a_closed_standard_output_is_named():
    done = command("orders", "spmv", preexec_fn=lambda: os.close(1))
    assert done.returncode == 2 and b"Standard output is closed" in done.stderr


def test_no_setting_of_the_allocator_reaches_the_timing_process():
    asks = "import psutil; from autotune.measure.zygote import zygote; z = zygote(); z.fork()\n"
    asks += "print(*psutil.Process(z.process.pid).environ())"
    names = python(asks, env={**os.environ, "MALLOC_TRIM_THRESHOLD_": "65536", "MINE": "1"}).stdout.split()
    assert "MINE" in names and "MALLOC_TRIM_THRESHOLD_" not in names
    inherited = {
        "PYTHONMALLOC": "debug",
        "NUMPY_MADVISE_HUGEPAGE": "0",
        "LD_PRELOAD": "/lib/libjemalloc.so.2 /malloc/libstdc++.so.6",
        "GLIBC_TUNABLES": "glibc.malloc.trim_threshold=1:glibc.rtld.nns=2",
    }
    kept = {name: value for name, value in worker_environment(inherited).items() if name in inherited}
    assert kept == {"LD_PRELOAD": "/malloc/libstdc++.so.6", "GLIBC_TUNABLES": "glibc.rtld.nns=2"}


def test_a_study_goes_on_after_a_kill_in_the_middle_of_a_write(here):
    killed_holding_the_lock = """
import os, pathlib
from autotune.lab.learning.journal import stored_study
study = stored_study(pathlib.Path("studies/a.journal"))
study.set_user_attr("before", 1)
def half_a_record(descriptor):
    os.write(descriptor, b'{"op_code": 2, "wor')
    os.kill(os.getpid(), 9)
os.fsync = half_a_record
study.set_user_attr("during", 2)
"""
    assert python(killed_holding_the_lock).returncode == -signal.SIGKILL
    path = here / "studies" / "a.journal"
    # As release 0.1 left its lock.
    path.with_suffix(".journal.lock").symlink_to("studies/a.journal")
    stored_study(path).set_user_attr("after", 3)
    assert stored_study(path).user_attrs == {"before": 1, "during": 2, "after": 3}
