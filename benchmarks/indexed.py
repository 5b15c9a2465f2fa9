"""Times kernels with index arrays and ranks against SciPy and sparse_dot_topn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import common
import numpy as np
from scipy import sparse
from sparse_dot_topn import sp_matmul_topn

import autotune

_GROUPS, _NEIGHBOURS = 20, 10
_NEAREST = f"S[i,j] = A[i,k] * B[k,j]; T[i,j] = S[i,j] if top[j](S[i,j], {_NEIGHBOURS})"
_AIM = "1.5; none under 0.8"


def _matrices() -> Iterator[tuple[str, Any]]:
    """Their values are random and positive, so that there are no ties, and no absent zero is largest."""
    for name in common.matrices(common.LARGE_MATRICES):
        matrix = sparse.csr_array(common.load(name))
        yield (
            name,
            sparse.csr_array((common.dense(matrix.nnz) + 2, matrix.indices, matrix.indptr), matrix.shape),
        )


def _against(title: str, text: str, case: Callable[[Any], tuple[dict[str, Any], dict[str, Any]]]) -> None:
    """`evaluate` checks the matrices in each call, which no peer does. A bound call checks the rest."""
    direct, bound = {}, {}
    for name, matrix in _matrices():
        operands, peers = case(matrix)
        expected = next(iter(peers.values()))()
        matrices = {tensor: x for tensor, x in operands.items() if sparse.issparse(x)}
        results = autotune.Kernel(text).outputs * sparse.issparse(expected)
        kernel = autotune.Kernel(text, dict.fromkeys([*matrices, *results], "csr"))
        call = autotune.compile(kernel, operands).bind(**matrices)
        calls = {
            "autotune": partial(autotune.evaluate, text, **operands),
            "bound": partial(call, **{t: x for t, x in operands.items() if t not in matrices}),
        }
        times = common.checked_race(f"{title} on {name}", calls | peers, expected)
        direct[name], bound[name] = (common.fastest(times, *peers) / times[way] for way in calls)
    common.summary(title, direct, _AIM)
    common.summary("the same with the matrices bound", bound)


def rows() -> None:
    def case(a: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        chosen = np.random.default_rng(0).integers(a.shape[0], size=a.shape[0] // 2)
        return {"A": a, "rows": chosen}, {"SciPy": lambda: a[chosen]}

    _against("row selection, over SciPy", "Y[r,k] = A[rows[r],k]", case)


def groups() -> None:
    def case(a: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        count = a.shape[0]
        label = np.random.default_rng(0).integers(_GROUPS, size=count)

        def product() -> Any:
            return sparse.csr_array((np.ones(count), (label, np.arange(count))), (_GROUPS, count)) @ a

        return {"A": a, "label": label}, {"SciPy": product}

    _against("group sums, over SciPy's product with an indicator matrix", "M[label[i],k] = A[i,k]", case)


def argmax() -> None:
    def case(a: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        return {"A": a}, {"SciPy": lambda: a.argmax(1)}

    _against("argmax, over SciPy", "a[i] = argmax[k](A[i,k])", case)


def neighbours() -> None:
    def case(a: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        b = a.T.tocsr()
        pair = sparse.csr_matrix(a), sparse.csr_matrix(b)
        return {"A": a, "B": b}, {"sparse_dot_topn": partial(sp_matmul_topn, *pair, _NEIGHBOURS)}

    _against("the ten nearest neighbours, over sparse_dot_topn", _NEAREST, case)


def _elements(cells: int, dimensions: int) -> np.ndarray:
    """The corners of each square or cube of a grid."""
    nodes = np.arange((cells + 1) ** dimensions).reshape((cells + 1,) * dimensions)
    corners = (tuple(slice(o, o + cells) for o in offsets) for offsets in np.ndindex((2,) * dimensions))
    return np.stack([nodes[corner].ravel() for corner in corners], 1)


def _assembled_by_scipy(dof: np.ndarray, k: np.ndarray) -> Any:
    places = np.repeat(dof, dof.shape[1], 1).ravel(), np.tile(dof, dof.shape[1]).ravel()
    return sparse.coo_array((k.ravel(), places)).tocsr()


def assembly() -> None:
    text, first, again = "G[dof[e,a],dof[e,b]] = K[e,a,b]", {}, {}
    squares, cubes = _elements(300, 2), _elements(30, 3)
    meshes = {
        "squares": squares,
        "triangles": np.concatenate([squares[:, :3], squares[:, 1:]]),
        "cubes": cubes,
        "elastic cubes": (3 * _elements(16, 3)[:, :, None] + np.arange(3)).reshape(-1, 24),
        "shuffled cubes": np.random.default_rng(0).permutation(cubes),
    }
    for name, dof in meshes.items():
        operands = {"K": (k := common.dense(*dof.shape, dof.shape[1])), "dof": dof}
        bound = autotune.compile(autotune.Kernel(text, {"G": "csr"}), operands).bind(dof=dof)
        calls = {
            "autotune": partial(autotune.evaluate, text, **operands),
            "autotune, bound": partial(bound, K=k),
            "SciPy": partial(_assembled_by_scipy, dof, k),
        }
        times = common.checked_race(f"assembly of {name}", calls, calls["SciPy"]())
        first[name], again[name] = (times["SciPy"] / times[way] for way in ("autotune", "autotune, bound"))
    common.summary("assembly, over SciPy's COO to CSR", first, "1")
    common.summary("the same, bound, with new values", again, "5")


def memory() -> None:
    a = sparse.random_array((20_000, 2_000), density=0.005, rng=0, format="csr")
    product, ratios = a @ (b := a.T.tocsr()), {}
    texts = {"top": _NEAREST, "a threshold": "S[i,j] = A[i,k] * B[k,j]; T[i,j] = S[i,j] if S[i,j] > 1"}
    for name, text in texts.items():
        ratios[name] = common.peak_bytes(partial(autotune.evaluate, text, A=a, B=b)) / (12 * product.nnz)
    common.summary("peak memory of a filtered product, over the size of the whole one", ratios, "", max)


if __name__ == "__main__":
    common.command([rows, groups, argmax, neighbours, assembly, memory], __doc__)()
