"""Files that each release wrote. They are never rewritten: a new format gets a new folder."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from commandline import autotune as command
from scipy import sparse

import autotune
from autotune.lab.results.rows import from_rows, to_rows
from autotune.lab.results.store import read_cases
from autotune.planning.cost.model import load_model

VERSIONS = sorted(path.parent for path in (Path(__file__).parent / "stored").glob("*/results.sqlite"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, here):
    return Path(shutil.copytree(request.param, here / "stored"))


def test_results_open_whole(stored):
    with closing(sqlite3.connect(stored / "results.sqlite")) as database:
        written = database.execute("SELECT status, seconds FROM timings").fetchall()
    read = [(timing.status, timing.seconds) for case in read_cases([stored]) for timing in case.timings]
    assert written
    assert sorted(read, key=repr) == sorted(written, key=repr)
    command("report", stored)
    assert "spmm-ct" in (stored / "report" / "timings.csv").read_text()


def test_results_keep_the_sum_that_was_timed(stored):
    """Release 0.1 multiplied a centred product out, so its times are not those of today's kernel."""
    text, X, m = "v[j] = (X[i,j] - m[j]) * (X[i,j] - m[j])", np.arange(6.0).reshape(3, 2), np.array([2.0, 3])
    row, _ = to_rows(read_cases([stored])[0])
    kernel = from_rows(row._replace(kernel=json.dumps({"expr": text})), []).kernel
    assert kernel != autotune.Kernel(text)
    np.testing.assert_allclose(autotune.evaluate(kernel.expr, X=X, m=m), (X * (X - 2 * m)).sum(0) + m * m)


@pytest.mark.parametrize("name", ["adaptive.json", "adaptive-static.json"])
def test_strategies_open_whole_and_pick(stored, name):
    written = json.loads((stored / name).read_text())["fits"]["llvm"]
    fit = load_model(stored / name).fit("llvm")
    assert (fit.weights, fit.held_out) == (written["weights"], written["held_out"])
    kernel = autotune.load_kernel("spmm")
    assert autotune.pick(kernel, stored / name) in autotune.orders(kernel, convert=True)


def test_kernel_files_mean_what_they_meant(stored):
    kernel = autotune.load_kernel(stored / "kernel.toml")
    image = sparse.random_array((6, 7), density=0.4, format="csr", rng=0, dtype=np.float32)
    weights = np.arange(3, dtype=np.float32)
    padded = np.pad(image.toarray(), ((0, 0), (1, 1)))
    expected = sum(weights[p] * padded[:, p : p + 7] for p in range(3))
    operands = {"I": image, "w": weights}
    np.testing.assert_allclose(autotune.compile(kernel, operands)(**operands), expected, rtol=1e-5)
