"""Recurrences and `autotune.linalg`, against MKL, AOCL-Sparse, ilupp, SciPy and pyamg."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import common
import ilupp
import numpy as np
import pyamg
import skfem
from peers import aocl, mkl, native
from scipy import sparse
from scipy.sparse import linalg as scipy_linalg
from skfem.models.poisson import laplace

import autotune
from autotune import linalg
from autotune.storage.dominance import with_dominant_diagonal

# Those of the standard suite's square matrices that come from a discretised equation.
MATRICES = (
    "Averous/epb1", "Bai/dw8192", "Bai/mhd3200a", "Boeing/crystm03", "Cannizzo/sts4098",
    "DIMACS10/delaunay_n16", "DRIVCAV/cavity14", "Engwirda/airfoil_2d", "FIDAP/ex31", "Garon/garon1",
    "HB/bcsstk13", "HB/bcsstk25", "Hohn/fd18", "MaxPlanck/shallow_water1", "TKK/cyl6", "TOKAMAK/utm5940",
)  # fmt: skip
# The shared matrices that keep SciPy's cg busy for a second, and the iterations that do so.
STIFF = {"Cannizzo/sts4098": 18_000, "HB/bcsstk13": 20_000, "HB/bcsstk25": 5_500}
_SOLVES = 3


def _dominant(name: str, symmetric: bool = False) -> Any:
    matrix = sparse.csr_array(common.load(name)).astype(float)
    return native.with_32_bit_indices(with_dominant_diagonal(matrix + matrix.T if symmetric else matrix))


def triangular() -> None:
    ratios = {}
    for name in common.matrices(MATRICES, len(MATRICES)):
        lower = sparse.tril(_dominant(name), format="csr")
        b = common.dense(lower.shape[0])
        calls = {"autotune": partial(linalg.triangular(lower).matvec, b)}
        for peer, inspect in ((peer, inspect) for peer in (mkl, aocl) for inspect in (True, False)):
            title = f"{peer.__name__.rpartition('.')[2]}{', inspected' * inspect}"
            calls[title] = peer.forward_substitution(lower, b, common.dense(len(b)), inspect)
        times = common.checked_race(name, calls, scipy_linalg.spsolve_triangular(lower, b))
        ratios[name] = common.fastest(times, "mkl", "aocl") / times["autotune"]
    common.summary("a triangular solve, over the faster of MKL and AOCL", ratios, "1.5; none under 0.9")


def factors() -> None:
    for ours, theirs, title in ((linalg.ic0, ilupp.ichol0, "IC(0)"), (linalg.ilu0, ilupp.ilu0, "ILU(0)")):
        first, again = {}, {}
        for name in common.matrices(MATRICES, len(MATRICES)):
            matrix = sparse.csr_matrix(_dominant(name, symmetric=ours is linalg.ic0))
            known, expected = ours(matrix), theirs(matrix)
            common.require_close(known.factors[0], expected if ours is linalg.ic0 else expected[0], name)
            calls = {"ilupp": partial(theirs, matrix), "autotune": partial(ours, matrix)}
            calls["update"] = partial(known.update, matrix.data)
            times = common.logged(
                f"{title} of {name}", common.race({k: common.timer(f) for k, f in calls.items()})
            )
            first[name], again[name] = (times["ilupp"] / times[own] for own in ("autotune", "update"))
        common.summary(f"{title}, over ilupp", first, "1")
        common.summary(f"{title} with new values, over ilupp", again, "2")


def _poisson(mesh: Any, element: Any) -> Any:
    basis = skfem.Basis(mesh, element)
    matrix = skfem.condense(laplace.assemble(basis), D=basis.get_dofs(), expand=False)
    return sparse.csr_matrix(native.with_32_bit_indices(matrix))


def _problems() -> dict[str, Callable[[], Any]]:
    """Each takes SciPy's cg about a second."""
    squares, cubes = np.linspace(0, 1, 520) ** 1.1, np.linspace(0, 1, 62) ** 2
    return {
        "linear triangles on a disc": lambda: _poisson(skfem.MeshTri.init_circle(8), skfem.ElementTriP1()),
        "quadratic triangles": lambda: _poisson(skfem.MeshTri.init_circle(7), skfem.ElementTriP2()),
        "graded squares": lambda: _poisson(
            skfem.MeshQuad.init_tensor(squares, squares), skfem.ElementQuad1()
        ),
        "graded tetrahedra": lambda: _poisson(skfem.MeshTet.init_tensor(*[cubes] * 3), skfem.ElementTetP1()),
        "a 5-point stencil": lambda: sparse.csr_matrix(pyamg.gallery.poisson((700, 700))),
    }


def _best_times(solves: Mapping[str, Callable[[], Any]]) -> tuple[dict[str, float], dict[str, Any]]:
    """Each one's best of a few turns, with its set-up, and its result. Our first also warms the cache."""
    times, results = dict.fromkeys(solves, np.inf), {"autotune": solves["autotune"]()}
    for name in [*solves] * _SOLVES:
        start = time.perf_counter()
        results[name] = solves[name]()
        times[name] = min(times[name], time.perf_counter() - start)
    return times, results


def _timed_solves(case: str, solves: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    times, results = _best_times(solves)
    (x, failed), (expected, _) = results["autotune"], results["SciPy"]
    assert not failed and np.linalg.norm(x - expected) < 1e-5 * np.linalg.norm(expected), case
    return common.logged(case, times)


def solves() -> None:
    plain, preconditioned, cycles, whole = {}, {}, {}, {}
    for name, build in _problems().items():
        A = build()
        b = common.dense(A.shape[0])
        theirs, ours = (partial(cg, A, b, rtol=1e-10) for cg in (scipy_linalg.cg, linalg.cg))
        times = _timed_solves(f"cg on {name}", {"SciPy": theirs, "autotune": ours})
        plain[name] = times["SciPy"] / times["autotune"]
        rivals = {"SciPy": (theirs, ilupp.IChol0Preconditioner), "autotune": (ours, linalg.ic0)}
        times = _timed_solves(f"IC(0) on {name}", {k: partial(_solved, *own, A) for k, own in rivals.items()})
        preconditioned[name] = times["SciPy"] / times["autotune"]
        hierarchy = pyamg.smoothed_aggregation_solver(A)
        cycles[name] = _cycle_ratio(name, hierarchy, b)
        rivals = {"SciPy": (theirs, type(hierarchy).aspreconditioner), "autotune": (ours, linalg.multigrid)}
        times = _timed_solves(
            f"multigrid on {name}", {k: partial(_solved, *own, hierarchy) for k, own in rivals.items()}
        )
        whole[name] = times["SciPy"] / times["autotune"]
    common.summary("`cg`, over SciPy's", plain, "2")
    common.summary("`cg` with `ic0`, over SciPy's with ilupp", preconditioned, "2")
    common.summary("a multigrid cycle on those problems, over pyamg's", cycles, "2.5")
    common.summary("`cg` with `multigrid` on a hierarchy that is built, over SciPy's with pyamg", whole)


def stiff() -> None:
    """These do not converge in a second, and rounding soon parts the iterates, so early ones are checked."""
    ratios = {}
    for name, iterations in STIFF.items():
        A = native.with_32_bit_indices(sparse.csr_array(common.load(name)))
        b, solvers = common.dense(A.shape[0]), {"SciPy": scipy_linalg.cg, "autotune": linalg.cg}
        common.require_close(*(cg(A, b, maxiter=5)[0] for cg in solvers.values()), name)
        calls = {own: partial(cg, A, b, rtol=1e-12, maxiter=iterations) for own, cg in solvers.items()}
        times, results = _best_times(calls)
        assert {steps for _, steps in results.values()} == {iterations}
        ratios[name] = common.logged(f"cg on {name}", times)["SciPy"] / times["autotune"]
    common.summary("a second of `cg` on real stiffness matrices, over SciPy's", ratios, "2")


def _solved(cg: Callable[..., Any], preconditioner: Callable[[Any], Any], source: Any) -> Any:
    return cg(M=preconditioner(source))


def _cycle_ratio(name: str, hierarchy: Any, b: Any) -> float:
    theirs, ours = hierarchy.aspreconditioner(), linalg.multigrid(hierarchy)
    calls = {"pyamg": partial(theirs.matvec, b), "autotune": partial(ours.matvec, b)}
    times = common.checked_race(f"a cycle on {name}", calls, theirs @ b)
    return times["pyamg"] / times["autotune"]


def cycles() -> None:
    ratios = {}
    for name in common.matrices(MATRICES):
        matrix = abs(_dominant(name, symmetric=True))
        # With negative entries off the diagonal, as pyamg expects.
        laplacian = sparse.csr_matrix(sparse.diags_array(1.001 * matrix.sum(axis=1)) - matrix)
        ratios[name] = _cycle_ratio(
            name, pyamg.smoothed_aggregation_solver(laplacian), common.dense(matrix.shape[0])
        )
    common.summary("a multigrid cycle on real patterns, over pyamg's", ratios, "2.5")


def sweeps() -> None:
    symmetric, fused, stencil = {}, {}, np.where(np.arange(27).reshape(3, 3, 3) == 13, 26.0, -1.0)
    for side in (32, 64, 104):
        A = native.with_32_bit_indices(sparse.csr_array(pyamg.gallery.stencil_grid(stencil, (side,) * 3)))
        # HPCG's rules forbid a solver to rely on its constant values.
        A.data *= 1 + 0.01 * common.dense(A.nnz)
        A = native.with_32_bit_indices((A + A.T) / 2)
        b, x = (common.dense(A.shape[0], seed=seed) for seed in range(2))
        operands, expected, theirs = {"A": A, "b": b, "x": x}, x.copy(), x.copy()
        pyamg.relaxation.relaxation.gauss_seidel(A, expected, b, sweep="symmetric")
        ours = autotune.compile(autotune.load_kernel("symgs"), operands).bind(**operands)
        calls = {"MKL": mkl.symmetric_sweep(A, b, theirs), "autotune": ours}
        times = common.checked_race(f"a symmetric sweep on {side}³", calls, expected)
        symmetric[f"{side}³"] = times["MKL"] / times["autotune"]
        kernel = autotune.load_kernel("gauss-seidel")
        both = autotune.compile(kernel, operands).bind(**operands)
        apart = [autotune.Kernel(text) for text in kernel.expr.split(";")]
        sweep = autotune.compile(apart[0], operands).bind(**operands)
        later = {"A": A, "b": b, "y": sweep()}
        residual = autotune.compile(apart[1], later).bind(**later)
        calls = {"apart": lambda: (sweep(), residual()), "fused": both}  # noqa: B023
        times = common.checked_race(f"a sweep and its residual on {side}³", calls, calls["apart"]())
        fused[f"{side}³"] = times["apart"] / times["fused"]
    common.summary("a symmetric sweep on a 27-point stencil, over MKL's `symgs`", symmetric, "1.3")
    common.summary("a sweep fused with its residual, over the two apart", fused)


def threads() -> None:
    ratios = {}
    for name in common.HUGE_MATRICES:
        A = _dominant(name)
        b = common.dense(A.shape[0])
        calls = {str(count): partial(linalg.triangular(A, threads=count).matvec, b) for count in (1, 2)}
        times = common.checked_race(f"threads on {name}", calls, calls["1"]())
        ratios[name] = times["1"] / times["2"]
    common.summary("a triangular solve on two threads, over one", ratios)


def memory() -> None:
    """It runs first, since after large solves the allocator keeps more of what is freed."""
    A = _dominant(common.HUGE_MATRICES[0], symmetric=True)
    b, size = common.dense(A.shape[0]), A.data.nbytes + A.indices.nbytes + A.indptr.nbytes
    jobs = {"triangular": lambda: linalg.triangular(A) @ b, "cg": lambda: linalg.cg(A, b, maxiter=5)}
    jobs |= {"ic0": lambda: linalg.ic0(A) @ b, "ilu0": lambda: linalg.ilu0(A) @ b}
    ratios = {name: common.peak_bytes(job) / size for name, job in jobs.items()}
    print_each = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    common.row(f"peak memory at {A.nnz:,} entries, over the matrix's", len(ratios), print_each, "", "3")


if __name__ == "__main__":
    common.command([memory, triangular, factors, solves, stiff, cycles, sweeps, threads], __doc__)()
