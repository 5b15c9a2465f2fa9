"""Tall products through `operator`, scikit-learn's fits through `accelerate`, and pruned layers."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import common
import generated
import numpy as np
from scipy import sparse
from sklearn import decomposition, linear_model

import autotune

_TURNS = 2
_LAYERS = ((256, 1024, 1024), (512, 768, 3072), (128, 3072, 768), (32, 2000, 1000))
_ESTIMATORS: dict[str, tuple[Callable[[], Any], str]] = {
    "LogisticRegression": (partial(linear_model.LogisticRegression, max_iter=60), "classes_"),
    "Ridge": (partial(linear_model.Ridge, tol=1e-8), "coef_"),
    "TruncatedSVD": (partial(decomposition.TruncatedSVD, 12, random_state=0), "singular_values_"),
    "NMF": (partial(decomposition.NMF, 12, max_iter=30, random_state=0), "reconstruction_err_"),
    "PCA": (partial(decomposition.PCA, 12, random_state=0), "singular_values_"),
}


def _tall() -> Iterator[tuple[str, Any]]:
    yield "counts of words", (counts := generated.counts_of_words())
    yield "tf-idf", generated.tf_idf(counts)
    yield "eight features a row", generated.eight_features_a_row()


def products() -> None:
    ratios = {}
    for name, X in _tall():
        op = autotune.operator(X)
        for width, side in ((width, side) for width in (1, 12, 22) for side in ("X", "X.T")):
            ours, theirs = (op, X) if side == "X" else (op.T, X.T)
            B = common.dense(*[theirs.shape[1], width][: 1 + (width > 1)])
            while ours @ B is not None and "SciPy's" in op.schedules.values():
                pass
            calls = {"SciPy": partial(theirs.dot, B), "autotune": partial(ours.dot, B)}
            case = f"{name}: {side} @ {width}"
            times = common.checked_race(f"{case} [{[*op.schedules.values()][-1]}]", calls, theirs @ B)
            ratios[case] = times["SciPy"] / times["autotune"]
    common.summary("products with a tall matrix and its transpose, over SciPy", ratios, "1.9; none under 1.3")


def fits() -> None:
    """Each fit makes its own copy, and stores it again. Our first also warms the cache."""
    ratios = {}
    warnings.simplefilter("ignore")
    for name, X in _tall():
        scores = X @ common.dense(X.shape[1]) + common.dense(X.shape[0])
        labels = scores > np.median(scores)
        for title, (make, fitted) in _ESTIMATORS.items():
            times, found = {"SciPy": np.inf, "autotune": np.inf}, {}
            for own in ["autotune", *[*times] * _TURNS]:
                start = time.perf_counter()
                found[own] = make().fit(autotune.accelerate(X) if own == "autotune" else X, labels)
                times[own] = min(times[own], time.perf_counter() - start)
            case = f"{title} on {name}"
            assert np.allclose(*(getattr(fit, fitted) for fit in found.values()), 1e-4, 1e-6), case
            ratios[case] = common.logged(case, times)["SciPy"] / times["autotune"]
    common.summary("a whole fit, over one on SciPy's array", ratios, "1.3; none under 1")


def pruned() -> None:
    """A linear layer in float32, over the faster of NumPy's and PyTorch's dense products."""
    import torch

    kernel = autotune.Kernel("Y[b,o] = X[b,i] * W[o,i]", {"W": "csr"}, dtype="f32")
    for density in (0.1, 0.3, 0.5):
        ratios = {}
        for batch, inputs, outputs in _LAYERS:
            W = sparse.random_array((outputs, inputs), density=density, format="csr", dtype="f4", rng=0)
            X, dense = common.dense(batch, inputs, dtype="f4"), W.toarray()
            tuned = common.tuned(kernel, {"W": W, "X": X})
            calls = {
                "NumPy": partial(np.matmul, X, dense.T),
                "PyTorch": partial(torch.nn.functional.linear, *map(torch.from_numpy, (X, dense))),
                "autotune": partial(tuned.bind(W=W), X=X),
            }
            case = f"{batch} by {inputs} to {outputs}"
            times = common.checked_race(f"{case} [{tuned.schedule}]", calls, X @ dense.T)
            ratios[case] = common.fastest(times, "NumPy", "PyTorch") / times["autotune"]
        common.summary(f"a layer with {density:.0%} of its weights, over a dense one", ratios, "1")


if __name__ == "__main__":
    common.command([products, fits, pruned], __doc__)()
