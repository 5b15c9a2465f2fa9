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
from autotune import installed
from autotune.errors import AutotuneWarning
from autotune.lab.results.rows import from_rows, to_rows
from autotune.lab.results.store import read_cases
from autotune.planning.strategy_files import load_learned

STORED = Path(__file__).parent / "stored"
VERSIONS = sorted(path.parent for path in STORED.glob("*/results.sqlite"))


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


@pytest.mark.parametrize(
    ("file", "term", "old_term"),
    [
        ("1/adaptive.json", "gathered lane", "gathered element"),
        ("1/adaptive-static.json", "row repeat", "row restart"),
        ("2/adaptive.json", "row exit", "row exit"),
    ],
)
def test_old_weights_are_carried_over_and_a_refit_is_asked_for_once(here, file, term, old_term):
    path = Path(shutil.copy(STORED / file, here))
    written = json.loads(content := path.read_bytes())["fits"]["llvm"]
    kernel, A = autotune.load_kernel("spmm"), sparse.random_array((50, 50), density=0.1, format="csr", rng=0)
    operands = {"A": A, "B": np.arange(1600.0).reshape(50, 32)}
    with pytest.warns(AutotuneWarning, match="refit is due") as warnings:
        assert autotune.pick(kernel, path) in autotune.orders(kernel, convert=True)
        result = autotune.compile(kernel, operands, strategy=path).bind(**operands)()
        fit = load_learned(path).fit("llvm")
    np.testing.assert_allclose(result, A @ operands["B"])
    assert len(warnings) == 1 and path.read_bytes() == content
    assert fit.weights[term] == written.get("network", written)["weights"][old_term]
    assert (fit.held_out.keys(), fit.cases) == (written["held_out"].keys(), written["cases"])


def test_an_old_installed_refit_still_serves_and_stays_as_it_is(here):
    installed.install("adaptive", text := (STORED / "2" / "adaptive.json").read_text())
    assert command("orders", "spmm").stderr.count("refit is due") == 1
    assert installed.path("adaptive").read_text() == text


def test_the_static_rule_of_the_last_release_opens_unchanged():
    path = STORED / "2" / "adaptive-static.json"
    assert json.loads(load_learned(path).as_json()) == json.loads(path.read_text())


def test_kernel_files_mean_what_they_meant():
    kernel = autotune.load_kernel(STORED / "1" / "kernel.toml")
    image = sparse.random_array((6, 7), density=0.4, format="csr", rng=0, dtype=np.float32)
    weights = np.arange(3, dtype=np.float32)
    padded = np.pad(image.toarray(), ((0, 0), (1, 1)))
    expected = sum(weights[p] * padded[:, p : p + 7] for p in range(3))
    operands = {"I": image, "w": weights}
    np.testing.assert_allclose(autotune.compile(kernel, operands)(**operands), expected, rtol=1e-5)
