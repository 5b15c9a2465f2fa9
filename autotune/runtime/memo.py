"""Python objects in the code cache: what the parser, the planner and the compiler have made before."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autotune import folders, installed, pickles
from autotune.cache import code_cache, key
from autotune.codegen import jit
from autotune.codegen.cpu import host

T = TypeVar("T")
_MOST_LOADED = 256
_loaded: dict[str, Any] = {}


def remembered(question: object, answer: Callable[[], T]) -> T:
    """The answer that this installation gave before on this processor, or else a new one.

    The `repr` of `question` must hold all else that decides the answer.
    """
    name = key(_circumstances(), installed.digest(), os.environ.get("AUTOTUNE_CACHE", ""), repr(question))
    found = _loaded.get(name)
    if found is None:
        if (content := code_cache().get(name)) is not None:
            found = pickle.loads(content)
        else:
            found = answer()
            code_cache().put(name, pickles.for_this_installation(found))
        if len(_loaded) >= _MOST_LOADED:
            _loaded.clear()
        _loaded[name] = found
    return found


@cache
def _circumstances() -> str:
    """The sizes and times of the files stand for their contents, as in Python's own bytecode cache."""
    files = sorted([*_files(Path(__file__).parents[1]), *_files(folders.bundled("strategies"))])
    return key(repr((files, sys.version, np.__version__, jit.TOOLCHAIN, host())))


def _files(folder: str | Path) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".ll", ".json")):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name not in ("__pycache__", "bundled") and entry.is_dir():
                yield from _files(entry.path)
