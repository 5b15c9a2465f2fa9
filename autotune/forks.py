"""Keeps a forked child from inheriting a lock that another thread held, which it would wait on for ever."""

from __future__ import annotations

import gc
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

# The thread that holds the lock might be waiting for the one that forks.
_PATIENCE_SECONDS = 60

_awaited: list[Any] = []


def wait_for(lock: Any) -> None:
    """Makes each fork wait until it holds this reentrant lock. They are taken in the order of these calls."""
    _awaited.append(lock)


def in_each_child(action: Callable[[], object]) -> None:
    _register(after_in_child=action)


def _register(**actions: Callable[[], object]) -> None:
    # Windows has no fork.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**actions)


def _acquire() -> None:
    for lock in _awaited:
        lock.acquire(timeout=_PATIENCE_SECONDS)


def _release() -> None:
    for lock in _awaited:
        with suppress(RuntimeError):
            lock.release()


_importing = threading.RLock()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Many new objects would set off a full collection, which with SciPy loaded takes as long as planning."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    """Goes around an import that is put off until first use, since Python locks a module while it loads."""
    with _importing, collector_paused():
        yield


wait_for(_importing)
_register(before=_acquire, after_in_parent=_release, after_in_child=_release)
