"""Native code neither ends the process nor holds it up: signals, forks, threads and the loader."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from handbuilt import compiled

import autotune
from autotune.loops import arithmetic as a
from autotune.loops import ir
from autotune.loops.builder import Builder

# Far above the second that a stop takes, and far below the hours that these calls would.
PATIENCE = 30
ENDLESS = 2**40
own_process = pytest.mark.skipif("QEMU_LD_PREFIX" in os.environ, reason="qemu-user cannot start itself")


def run_script(script):
    paths = [str(Path(autotune.__file__).parent.parent), str(Path(__file__).parent)]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def summing(shape, threads=1):
    """y[part] is the sum of x, n * m times over. A second stage then sets `done`."""
    builder = Builder()
    x, y = builder.buffer("x", "f64", "input"), builder.buffer("y", "f64", "output")
    pos, done = builder.buffer("pos", "uint32", "input"), builder.buffer("done", "bool", "output")
    n, m = builder.extent("n"), builder.extent("m")
    with builder.stage("sum", threads):
        total = builder.declare("total", a.number(0, "f64"))

        def add_x(**fields):
            with builder.loop("k", 0, ir.Load(pos, ir.Const(2)), loop="k", **fields) as k:
                builder.assign(total, ir.Load(x, k), "sum")

        if shape == "no memory":
            with builder.loop("i", 0, m), builder.loop("j", 0, n, loop="j") as j:
                builder.assign(total, ir.Load(x, ir.Const(0)), "sum")
                builder.assign(total, a.cast(a.less(j, 0), "f64"), "sum")
        elif shape == "while":
            count = builder.declare("count", 0)
            with builder.repeat_while(a.less(count, a.multiply(n, m))):
                add_x(level_size=ir.Load(pos, ir.Const(2)))
                builder.assign(count, a.add(count, 1))
        elif shape == "rows":
            with builder.loop("i", 0, a.multiply(n, m)):
                add_x(level_size=ir.Load(pos, ir.Const(2)))
        else:
            # With "helpers only", the calling thread soon has nothing to do but wait.
            trips = a.select(a.equal(ir.PART, 0), 1, n) if shape == "helpers only" else n
            with builder.loop("i", 0, m), builder.loop("j", 0, trips):
                add_x()
        builder.store(y, ir.PART, total)
    with builder.stage("finish"):
        builder.store(done, 0, 1)
    run = compiled(builder.program(), checked=False)
    arrays = {
        "x": np.ones(100),
        "pos": np.array([0, 0, 100], "u4"),
        "y": np.zeros(threads),
        "done": np.zeros(1, bool),
    }
    return lambda n, m=1, **options: run(n, m, **options, **arrays), arrays


@contextmanager
def signalled(number=signal.SIGINT, handler=signal.default_int_handler, every=None):
    """Sends the signal after 0.2 s, and perhaps again and again."""
    previous, over = signal.signal(number, handler), threading.Event()

    def send():
        delay = 0.2
        while not over.wait(delay):
            os.kill(os.getpid(), number)
            delay = every

    sender, start = threading.Thread(target=send), time.monotonic()
    sender.start()
    try:
        yield
    finally:
        over.set()
        sender.join()
        signal.signal(number, previous)
    assert time.monotonic() - start < PATIENCE


@pytest.mark.parametrize(
    ("shape", "threads"),
    [("dense", 1), ("rows", 1), ("while", 1), ("no memory", 1), ("dense", 6), ("helpers only", 2)],
)
def test_ctrl_c_stops_a_long_call_and_the_next_one_works(shape, threads):
    run, arrays = summing(shape, threads)
    with signalled(), pytest.raises(KeyboardInterrupt):
        run(ENDLESS)
    assert not arrays["done"][0]
    run(300_001, 3)
    assert arrays["y"][-1] == 900_003 * (1 if shape == "no memory" else 100)
    assert arrays["done"][0]


@pytest.mark.parametrize("length", [1, ENDLESS])
def test_ctrl_c_stops_a_timed_loop(length):
    run, _ = summing("dense")
    with signalled(), pytest.raises(KeyboardInterrupt):
        run(length, repeats=ENDLESS)


def test_the_users_handler_runs_during_a_call_which_ends_only_if_it_raises():
    (outer, _), (inner, arrays) = summing("dense", 2), summing("dense", 2)
    sums = []

    def handler(number, frame):
        inner(5)
        sums.append(arrays["y"].tolist())
        if len(sums) == 3:
            raise TimeoutError("the user's own")

    with signalled(signal.SIGUSR1, handler, every=0.3), pytest.raises(TimeoutError, match="the user's own"):
        outer(ENDLESS)
    assert sums[:3] == [[500, 500]] * 3


def test_ctrl_c_stops_a_compiled_kernel():
    kernel, x = autotune.Kernel("t[] = x[i + j + k + l]", sizes=dict.fromkeys("ijkl", 5000)), np.ones(19_997)
    compiled_kernel = autotune.compile(kernel, {"x": x})
    for call in (compiled_kernel.bind(x=x), lambda: compiled_kernel(x=x)):
        with signalled(), pytest.raises(KeyboardInterrupt):
            call()


@own_process
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit")
def test_threads_past_the_systems_limit_give_an_error_and_leave_the_pool_usable():
    printed = run_script("""
        import resource, psutil, autotune, numpy
        from test_runtime import summing
        (many, _), (few, arrays) = summing("dense", 256), summing("dense", 2)
        room = psutil.Process().memory_info().vms + 200 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (room, room))
        try:
            many(1)
        except autotune.Error as error:
            print(error)
        few(2)
        print(arrays["y"], numpy.ones(10**7).sum())
    """)
    assert "of 256 threads" in printed
    assert "[200. 200.] 10000000.0" in printed


@own_process
def test_a_child_forked_while_another_thread_compiles_can_compile_and_use_threads():
    run_script("""
        import os, signal, threading, time, numpy as np, autotune
        from test_runtime import summing

        def work(size):
            x = np.ones(size)
            assert autotune.compile(autotune.Kernel("t[] = x[i] * x[i]"), {"x": x})(x=x) == size
            run, arrays = summing("dense", 2)
            run(size)
            assert arrays["y"][1] == 100 * size

        over = threading.Event()
        def keep_working():
            for size in range(100, 10**6):
                if over.is_set():
                    return
                work(size)

        work(1)
        (thread := threading.Thread(target=keep_working, daemon=True)).start()
        for size in range(2, 8):
            time.sleep(0.01 * size)
            if not (child := os.fork()):
                signal.alarm(30)
                work(size)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        over.set()
        thread.join()
    """)


@own_process
def test_code_loads_wherever_the_system_maps_its_parts():
    """Each round leaves one free page on the far side of 3 GiB, which the loader's next mapping may take."""
    run_script("""
        import ctypes, mmap
        from autotune.codegen import jit
        from autotune.codegen.cpu import host
        text = '''declare double @cbrt(double)
        define double @f(double %x) {
          %root = call double @cbrt(double %x)
          %y = fmul double %root, 2.5
          ret double %y
        }'''
        code = jit.object_code(jit.optimise(text, host()), host())
        pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(2000)]
        gulf = mmap.mmap(-1, 3 * 2**30, prot=0, flags=mmap.MAP_PRIVATE)
        kept = []
        for page in pages[::2][-300:]:
            page.close()
            kept.append(jit.Library(code))
            assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(kept[-1].address("f"))(8) == 5
    """)
