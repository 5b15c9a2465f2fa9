"""The ten programs of `applications`, each run in a new process. Importing autotune counts."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common
import generated
import numpy as np
from applications import APPLICATIONS, Application
from scipy import sparse

_TURNS = 2


def _undirected(name: str) -> Any:
    links = sparse.triu(abs(common.load(name)) + abs(common.load(name)).T, 1, "csr").sign()
    return sparse.csr_array(links + links.T)


def _weighted(graph: Any) -> Any:
    upper = sparse.triu(graph, 1, "csr")
    upper.data = np.random.default_rng(0).uniform(1, 10, upper.nnz)
    return sparse.csr_array(upper + upper.T)


MATRICES: dict[str, Callable[[], Any]] = {
    "trust": lambda: _undirected("SNAP/soc-Epinions1"),
    "weighted trust": lambda: _weighted(_undirected("SNAP/soc-Epinions1")),
    "coauthors": lambda: _undirected("SNAP/ca-AstroPh"),
    "links": lambda: common.load("powerlaw:1e7").sign(),
    "grid": lambda: common.load("stencil:5e6"),
    "documents": lambda: generated.tf_idf(generated.counts_of_words()),
}


def _times(application: Application, scratch: Path) -> dict[str, float]:
    """Python's bytecode is cached, as it is in an installed package."""
    environment = {**os.environ, "AUTOTUNE_CACHE": str(scratch), "PYTHONDONTWRITEBYTECODE": ""}
    sparse.save_npz(matrix := scratch / "matrix.npz", MATRICES[application.matrix](), compressed=False)
    times: dict[str, float] = {}
    for run in ("first run", *("SciPy", "warm cache") * _TURNS):
        version, result = "with_scipy" if run == "SciPy" else "with_autotune", scratch / f"{run}.npy"
        command = [sys.executable, "-m", "applications", application.name, version, matrix, result]
        seconds = float(subprocess.check_output(command, cwd=Path(__file__).parent, env=environment))
        times[run] = min(seconds, times.get(run, seconds))
    for run in ("first run", "warm cache"):
        common.require_close(*(np.load(scratch / f"{own}.npy") for own in (run, "SciPy")), application.name)
    return common.logged(application.name, times)


def programs() -> None:
    times = {}
    for name, application in APPLICATIONS.items():
        with tempfile.TemporaryDirectory() as scratch:
            times[name] = _times(application, Path(scratch))
    for run, aim in (("warm cache", "2; none under 1"), ("first run", "")):
        ratios = {name: own["SciPy"] / own[run] for name, own in times.items()}
        common.summary(f"a whole program, {run}, over SciPy", ratios, aim)


if __name__ == "__main__":
    common.command([programs], __doc__)()
