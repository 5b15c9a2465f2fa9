"""A worker process's own loop. It builds schedules, or else has a bench on which it runs them."""

from __future__ import annotations

import gc
import pickle
import socket
import time
import traceback
from contextlib import suppress

from autotune import pickles, system
from autotune.codegen.cpu import Cpu, host
from autotune.compiler.driver import LlvmBackend
from autotune.compiler.schedule import Knobs, Schedule
from autotune.errors import Error
from autotune.execution import entry
from autotune.language.extents import Problem, infer_problem
from autotune.language.kernel import Kernel
from autotune.measure.backend import Backend, Built, Unbuildable
from autotune.measure.bench import Bench
from autotune.ordering import Candidate


def preload() -> None:
    """What every worker would otherwise do for itself. A process's first build takes twice as long."""
    entry.library()
    problem = infer_problem(Kernel("C[i,j] = A[i,k] * B[k,j]", {"A": "csr"}), {}, 8)
    build(LlvmBackend(), problem, Schedule(Candidate(("i", "k", "j")), Knobs.parse("tile=j:8")), host())
    gc.freeze()


def build(backend: Backend, problem: Problem, schedule: Schedule, cpu: Cpu) -> tuple[Built, float]:
    start = time.perf_counter()
    return backend.build(problem, schedule, cpu), time.perf_counter() - start


def serve(connection: socket.socket) -> None:
    """A request is a method's name and arguments. An answer is a value and an exception, or None."""
    system.forgo_core_dumps()
    # When memory runs out, the system should take the worker and spare the campaign.
    system.volunteer_for_the_memory_killer()
    bench, stream = None, connection.makefile("rwb")
    with suppress(EOFError, OSError):
        while True:
            method, *arguments = pickle.load(stream)
            try:
                if method == "start":
                    bench, value = Bench(*arguments), None
                else:
                    value = (build if method == "build" else getattr(bench, method))(*arguments)
                answer: tuple[object, Exception | None] = value, None
            except (Error, Unbuildable) as error:
                answer = None, error
            except MemoryError as error:
                answer = None, MemoryError(str(error))
            except Exception as error:
                answer = None, RuntimeError(traceback.format_exception_only(error)[-1].strip())
            pickles.write_for_this_installation(answer, stream)
