"""Runs a campaign's jobs on a dask.distributed cluster. Only the client reads matrices and writes results."""

from __future__ import annotations

import logging
import os
import pickle
import pkgutil
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import Any

from filelock import FileLock, Timeout

from autotune import __version__, system
from autotune.errors import Error, ToolError
from autotune.frozen import replace
from autotune.lab.campaigns.campaign import Outcome, outcome_of, title_of
from autotune.lab.campaigns.job import Job
from autotune.lab.campaigns.method import Method
from autotune.measure.records import Setting

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.05
_COUNT_WORKERS_SECONDS = 1.0
_JOBS_A_WORKER = 2
_INSTALL = f'Install autotune {__version__} on every worker, with its extra: ".[cluster]".'


class Cluster:
    """`say` tells the user why nothing happens."""

    def __init__(self, address: str, per_host: int, say: Callable[[str], object]) -> None:
        try:
            import distributed
        except ImportError:
            raise ToolError(
                '--scheduler needs dask. Install autotune with its extra: ".[cluster]".'
            ) from None
        try:
            distributed.comm.get_address_host_port(address)
        except (ValueError, NotImplementedError):
            raise ToolError(f"No scheduler answers at {address}. Write it like tcp://host:8786.") from None
        # Their own reports of a lost connection are tracebacks, which the messages here replace.
        for library in ("distributed", "distributed.client", "asyncio", "tornado.application"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        try:
            self._client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ToolError(
                f"No scheduler answers at {address}. Start one with `dask scheduler`. {error}"
            ) from None
        self._per_host, self._say = per_host, say
        self._finishing = distributed.as_completed(loop=self._client.loop)
        self._titles: dict[Any, str] = {}

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    def settings(self, method: Method) -> Collection[Setting]:
        """Waits for a first worker, since a batch system may take its time."""
        self._require_a_worker("The scheduler has no workers yet.")
        with _reaching_the_scheduler():
            versions = self._client.run(pkgutil.resolve_name, "autotune:__version__", on_error="return")
            for worker, version in versions.items():
                if version != __version__:
                    has = "no autotune" if isinstance(version, Exception) else f"autotune {version}"
                    raise ToolError(f"The worker {worker} has {has}. {_INSTALL}")
            settings = self._client.run(pickle.loads, pickle.dumps(_Call(method.setting)), on_error="return")
        for worker, setting in settings.items():
            if isinstance(setting, Exception):
                raise ToolError(f"The worker {worker} cannot measure: {_explained(setting)}")
        return set(settings.values())

    def outcomes(self, work: Iterable[Job | Outcome]) -> Iterator[Outcome]:
        for item in work:
            if isinstance(item, Outcome):
                yield item
                continue
            self._submit(item)
            while self._finishing.has_ready() or len(self._titles) >= _JOBS_A_WORKER * max(1, self._workers):
                yield self._next()
        while self._titles:
            yield self._next()

    @property
    def _workers(self) -> int:
        with _reaching_the_scheduler():
            return len(self._client.nthreads())

    def _require_a_worker(self, lack: str) -> None:
        if not self._workers:
            self._say(f"{lack} Waiting for one: start it with `dask worker`.")
            with _reaching_the_scheduler():
                self._client.wait_for_workers(1)

    def _submit(self, job: Job) -> None:
        """The job is part of the task, so the scheduler can give it to another worker if this one dies."""
        # A copy of the job lacks the arrays that it has cached.
        call = pickle.dumps(_Call(_run, replace(job), self._per_host))
        with _reaching_the_scheduler(), warnings.catch_warnings():
            # dask advises scattering large data, but what is scattered is lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(pickle.loads, call, pure=False)
        self._titles[future] = title_of(job)
        self._finishing.add(future)

    def _next(self) -> Outcome:
        counted = time.monotonic()
        while not self._finishing.has_ready():
            time.sleep(_POLL_SECONDS)
            if time.monotonic() - counted > _COUNT_WORKERS_SECONDS:
                self._require_a_worker("The scheduler has no workers left.")
                counted = time.monotonic()
        future = next(self._finishing)
        title = self._titles.pop(future)
        try:
            return future.result()
        except Exception as error:
            # A lost scheduler ends the campaign, where any other failure costs one case.
            with _reaching_the_scheduler():
                self._client.nthreads()
            return Outcome(title, error=ToolError(f"The cluster failed on it: {_explained(error)}"))


def _explained(error: Exception) -> str:
    return f"{error}. {_INSTALL}" if isinstance(error, ImportError) else str(error)


@contextmanager
def _reaching_the_scheduler() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise ToolError(f"The cluster was lost ({type(error).__name__}).") from None


class _Call:
    """A call that is made by unpickling it.

    dask then sees only bytes. So the scheduler needs no autotune, and a worker that lacks it fails in the
    task, with an error that reaches the client.
    """

    def __init__(self, function: Callable[..., object], *arguments: object) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, self._arguments


def _run(job: Job, per_host: int) -> Outcome:
    """Once one of the host's slots is free. A slot is a file lock, which is freed however its holder dies."""
    slots = cycle(range(per_host))
    while True:
        path = system.host_wide_folder() / f"autotune-{os.getuid()}-{next(slots)}.lock"
        with suppress(Timeout), FileLock(path, timeout=_POLL_SECONDS):
            return outcome_of(job)
