"""The environment of the processes that time. It is the caller's, less what would change a time."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

# A library's idle threads would spin beside the timed code, and a fork is safe only with one thread.
_ONE_THREAD = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# These tune, replace or watch the allocator, which conversions and MLIR's code call. dask's nanny sets one.
_ALLOCATION = re.compile(r"MALLOC|^NUMPY_MADVISE_HUGEPAGE$|^PYTHONDEVMODE$|^HUGETLB_", re.IGNORECASE)
# These are lists, whose other items may be needed for anything to load.
_LISTS = ("LD_PRELOAD", "GLIBC_TUNABLES")


def worker_environment(inherited: Mapping[str, str]) -> dict[str, str]:
    kept = {name: value for name, value in inherited.items() if not _ALLOCATION.search(name)}
    for name in kept.keys() & _LISTS:
        items = re.split("[: ]", kept[name])
        kept[name] = ":".join(item for item in items if not _ALLOCATION.search(Path(item).name))
    return {**kept, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(_import_path())}


def _import_path() -> list[str]:
    found = []
    for entry in (*sys.path, str(Path(__file__).parents[2])):
        # A relative entry means nothing once the working folder is deleted.
        with suppress(FileNotFoundError):
            found.append(str(Path(entry).absolute()))
    return found
