"""Runs a campaign's jobs on a dask.distributed cluster. Only the client reads matrices and writes results."""

from __future__ import annotations

import fcntl
import logging
import os
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from typing import Any

from autotune.campaigns.campaign import Outcome, outcome_of, title_of
from autotune.campaigns.job import Job
from autotune.campaigns.method import Method
from autotune.errors import Error, ToolError
from autotune.measure.records import Setting

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.05
_JOBS_A_WORKER = 2


class Cluster:
    def __init__(self, address: str, per_host: int) -> None:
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
        self._per_host = per_host
        self._finishing = distributed.as_completed(loop=self._client.loop)
        self._titles: dict[Any, str] = {}

    def close(self) -> None:
        with suppress(OSError):
            self._client.close()

    @property
    def workers(self) -> int:
        with _reaching_the_scheduler():
            return len(self._client.nthreads())

    def settings(self, method: Method) -> Collection[Setting]:
        """Waits for a first worker, since a batch system may take its time."""
        with _reaching_the_scheduler():
            self._client.wait_for_workers(1)
            return set(self._client.run(method.setting).values())

    def outcomes(self, work: Iterable[Job | Outcome]) -> Iterator[Outcome]:
        for item in work:
            if isinstance(item, Outcome):
                yield item
                continue
            # The job is part of the task, so the scheduler can give it to another worker if this one dies.
            with _reaching_the_scheduler():
                future = self._client.submit(_run, _Opaque(item.without_arrays()), self._per_host, pure=False)
            self._titles[future] = title_of(item)
            self._finishing.add(future)
            while self._finishing.has_ready() or len(self._titles) >= _JOBS_A_WORKER * max(1, self.workers):
                yield self._next()
        while self._titles:
            yield self._next()

    def _next(self) -> Outcome:
        future = next(self._finishing)
        title = self._titles.pop(future)
        try:
            return future.result()
        except Exception as error:
            # A lost scheduler ends the campaign, where any other failure costs one case.
            with _reaching_the_scheduler():
                self._client.nthreads()
            return Outcome(title, error=ToolError(f"The cluster failed on it: {error}"))


@contextmanager
def _reaching_the_scheduler() -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise ToolError(f"The cluster was lost ({type(error).__name__}).") from None


class _Opaque:
    """dask would take a dataclass apart, in search of futures."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _run(wrapped: _Opaque, per_host: int) -> Outcome:
    with _turn_on_this_host(per_host):
        return outcome_of(wrapped.job.without_arrays())


@contextmanager
def _turn_on_this_host(slots: int) -> Iterator[None]:
    """A file lock, which the system frees however its holder dies. Batch jobs do not share a TMPDIR."""
    folder = Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else Path(tempfile.gettempdir())
    for slot in cycle(range(slots)):
        with (folder / f"autotune-{os.getuid()}-{slot}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(_POLL_SECONDS)
                continue
            yield
            return
