"""Tuned kernels beside MLIR, SciPy, MKL, AOCL-Sparse and GraphBLAS. Every result is checked."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable
from functools import partial
from itertools import product

import common
import numpy as np
import peers
from common import Timer, checked_timer, fastest, race, summary, timer
from roofline import Peaks
from scipy import sparse

import autotune
from autotune.codegen.cpu import host
from autotune.lab.report.console import duration
from autotune.measure.reference.expected import Expected
from autotune.measure.reference.statements import expected_result
from autotune.nests import walking
from autotune.storage.checking import checked
from autotune.storage.inputs import Inputs, inputs_for
from autotune.storage.operands import Operands

_LONG_CALL_SECONDS = 1e-3
_CROWDED = ("crowded:6e6", "crowded:3e7")
_GRAPHS = (
    "SNAP/soc-Epinions1", "SNAP/ca-CondMat", "SNAP/ca-AstroPh", "DIMACS10/delaunay_n16",
    "DIMACS10/wing_nodal", "Gset/G64", "Andrianov/net25", "HB/bcsstk13",
)  # fmt: skip


class Case:
    def __init__(self, kernel: autotune.Kernel, matrix: str, label: str = "") -> None:
        self.kernel, self.name = kernel, f"{kernel.name}{label} on {matrix.rpartition('/')[2]}"
        self.inputs: Inputs = inputs_for(kernel, common.load(matrix))
        self.arrays = self.inputs.arrays
        self.expected: Expected = expected_result(self.inputs.problem, self.arrays)

    def bound(self, compiled: autotune.CompiledKernel) -> Timer:
        return checked_timer(compiled.bind(**self.arrays), self.expected, self.name)

    def bytes_held(self) -> int:
        """Of the tuned kernel's sparse operand, in the format that it reads, and of its dense arrays."""
        problem, operands = self.inputs.problem, Operands(self.inputs.problem, self.arrays, copy=False)
        storages = {
            element.storage for element in walking.elements(*self.tuned.schedule.tree(problem, host()).nests)
        }
        packed = [
            operands.packed(self.kernel.matrix, storage.format) for storage in storages if storage.format
        ]
        dense = sum(
            math.prod(shape) for name, shape in problem.shapes.items() if name not in self.kernel.formats
        )
        return (
            sum(a.nbytes for each in packed for a in each.arrays.values())
            + dense * self.kernel.arithmetic.size
        )

    def library_timer(self, name: str, call: Callable[[], np.ndarray]) -> Timer:
        # The libraries share one output, so each must be seen to write it.
        call().fill(0)
        return checked_timer(call, self.expected, name)

    def raced(self, timers: dict[str, Timer]) -> dict[str, float]:
        self.tuned = tuned = common.tuned(self.kernel, self.arrays)
        return common.logged(f"{self.name} [{tuned.schedule}]", race({"tuned": self.bound(tuned), **timers}))


def speed_set() -> None:
    over_mlir: dict[str, dict[str, float]] = {name: {} for name in common.SPEED_KERNELS}
    predicted = {}
    for matrix, name in product(common.matrices(common.SPEED_MATRICES, 3), common.SPEED_KERNELS):
        case = Case(autotune.load_kernel(name), matrix)
        default = autotune.pick(case.kernel, "default")
        assert default
        timers = common.mlir_timers(case.inputs, case.inputs.operands(), default, case.expected)
        times = case.raced({**timers, "compile": case.bound(autotune.compile(case.kernel, case.arrays))})
        over_mlir[name][case.name] = fastest(times, "MLIR") / times["tuned"]
        predicted[case.name] = times["compile"] / times["tuned"]
    for name, ratios in over_mlir.items():
        summary(f"{name}, over MLIR's default order", ratios)
    summary(
        "the speed set, over MLIR's default order", {k: v for r in over_mlir.values() for k, v in r.items()}
    )
    summary("the time of compile's kernel over tune's", predicted, worst=max)


def _against_libraries(title: str, cases: Iterable[Case]) -> None:
    peaks, races, arithmetic, traffic = Peaks(), {}, [], []
    for case in cases:
        matrix, dense = (case.arrays[name] for name in case.kernel.inputs)
        calls = peers.times_dense(matrix, dense)
        times = case.raced({name: case.library_timer(name, call) for name, call in calls.items()})
        races[case.name] = times
        width = dense.size // len(dense)
        moved = case.bytes_held()
        arithmetic.append(2 * matrix.nnz * width / times["tuned"] / peaks.flops(case.kernel.dtype))
        traffic.append(moved / times["tuned"] / peaks.bytes_a_second(moved))
    _over_libraries(title, races, "tuned")
    for limit, shares in (
        ("one core's FMA peak", arithmetic),
        ("one core's read bandwidth, by the bytes held", traffic),
    ):
        common.row(f"{title}, share of {limit}", len(shares), f"{statistics.geometric_mean(shares):.0%}")


def _over_libraries(title: str, races: dict[str, dict[str, float]], ours: str) -> None:
    raced = [library for library in peers.LIBRARIES if any(library in times for times in races.values())]
    for library in (None, *raced):
        rivals = [library] if library else raced
        ratios = {case: fastest(times, *rivals) / times[ours] for case, times in races.items()}
        summary(f"{title}, over {library or 'the fastest library'}", ratios)


def spmm() -> None:
    kernel = autotune.load_kernel("spmm")
    types = ("f32", "f64") if common.options.full else ("f64",)
    for (width, quick), type in product(((32, 20), (8, 5), (128, 5)), types):
        own = kernel.replace(sizes={"j": width}, dtype=type)
        cases = (
            Case(own, matrix, f" {width} {type}") for matrix in common.matrices(common.LARGE_MATRICES, quick)
        )
        _against_libraries(f"SpMM, width {width}, {type}", cases)


def spmv() -> None:
    _against_libraries(
        "SpMV",
        (Case(autotune.load_kernel("spmv"), matrix) for matrix in common.matrices(common.LARGE_MATRICES, 20)),
    )


def spgemm() -> None:
    """Like against like: a direct call builds a new result, and a bound one may keep its structure."""
    from_scratch, known = {}, {}
    kernel = autotune.load_kernel("spgemm")
    for matrix in common.matrices(common.SQUARE_MATRICES):
        a = common.load(matrix)
        tuned, expected = common.tuned(kernel, {"A": a, "B": a}), a @ a
        # A direct call remembers the size of its last result, which alternating operands make useless.
        fewer = a.copy()
        fewer.data[: fewer.indptr[len(fewer.indptr) // 100 + 1]] = 0
        fewer.eliminate_zeros()
        both = [_with_ours(peers.product_from_scratch(m, a), partial(tuned, A=m, B=a)) for m in (a, fewer)]
        bound = _with_ours(peers.product_on_known_structure(a, a), tuned.bind(A=a, B=a))
        for products in (both[0], bound):
            for name, (call, to_scipy) in products.items():
                common.require_close(to_scipy(call()), expected, f"{name} on {matrix}")
        in_turn = {
            name: timer(lambda name=name, both=both: [p[name].call() for p in both]) for name in both[0]
        }
        from_scratch[matrix] = common.logged(f"two products from scratch on {matrix}", race(in_turn))
        again = {name: timer(product.call) for name, product in bound.items()}
        known[matrix] = common.logged(f"a known structure on {matrix}", race(again))
    _over_libraries("SpGEMM from scratch", from_scratch, "ours")
    _over_libraries("SpGEMM on a known structure", known, "ours")


def _with_ours(products: dict[str, peers.Product], ours: peers.Call) -> dict[str, peers.Product]:
    return {"ours": peers.Product(ours), **products}


def masks() -> None:
    """On each graph's lower triangle, with values of 1. Our masked product is a direct call."""
    triangles, masked = {}, {}
    for matrix in common.matrices(_GRAPHS):
        edges = abs(common.load(matrix))
        lower = sparse.tril(edges + edges.T, -1, "csr").sign()
        expected = (lower @ lower) * lower
        counting = common.tuned(autotune.load_kernel("triangles"), {"A": lower}).bind(A=lower)
        counts = {"ours": counting, **peers.graph_blas.triangle_counts(lower)}
        times = common.checked_race(f"triangles on {matrix}", counts, expected.sum())
        triangles[matrix] = fastest(times, "GraphBLAS") / times["ours"]

        operands = dict.fromkeys("ABM", lower)
        ours = partial(common.tuned(autotune.load_kernel("spgemm-masked"), operands), **operands)
        products = _with_ours(peers.graph_blas.masked_products(lower, lower, lower), ours)
        for name, (call, to_scipy) in products.items():
            common.require_close(to_scipy(call()), expected, f"{name} on {matrix}")
        times = race({name: timer(product.call) for name, product in products.items()})
        masked[matrix] = fastest(common.logged(f"masked on {matrix}", times), "GraphBLAS") / times["ours"]
    summary("triangles, over the better method of GraphBLAS", triangles, "1.3")
    summary("masked SpGEMM, over the better method of GraphBLAS", masked, "1.3")


def binding() -> None:
    binds, direct = {}, {}
    for matrix in common.matrices(common.LARGE_MATRICES):
        a = common.load(matrix)
        x = common.dense(a.shape[1])
        tuned = common.tuned(autotune.load_kernel("spmv"), {"A": a, "x": x})
        common.require_close(tuned(A=a, x=x), a @ x, matrix)
        calls = {
            "bind": partial(tuned.bind, A=a, x=x),
            "direct": partial(tuned, A=a, x=x),
            "SciPy": partial(a.__matmul__, x),
        }
        times = common.logged(
            f"{matrix} [{tuned.schedule}]", race({n: timer(call) for n, call in calls.items()})
        )
        binds[matrix], direct[matrix] = times["bind"] / times["SciPy"], times["SciPy"] / times["direct"]
    summary("binding SpMV with its re-storing, in SciPy's products", binds, "15", max)
    summary("a direct SpMV with its checks, over SciPy", direct, "1")


def huge() -> None:
    for matrix, name in product(
        common.matrices((*common.HUGE_MATRICES, common.CONSTANT_VALUES)), ("spmv", "spmm")
    ):
        _against_libraries(f"{name} on {matrix}", [Case(autotune.load_kernel(name), matrix)])


def powers() -> None:
    """Each library takes its own time for four products, one after another."""
    kernel, races = autotune.Kernel("y[i] = A[i,j] * A[j,k] * A[k,l] * A[l,m] * x[m]", {"A": "csr"}), {}
    for matrix in common.matrices((*common.HUGE_MATRICES, common.CONSTANT_VALUES)):
        operands = {"A": (a := common.load(matrix)), "x": (x := common.dense(a.shape[1]))}
        tuned = common.tuned(kernel, operands)
        common.require_close((ours := tuned.bind(**operands))(), a @ (a @ (a @ (a @ x))), matrix)
        once = race({"ours": timer(ours), **{n: timer(call) for n, call in peers.times_dense(a, x).items()}})
        times = {name: seconds * (1 if name == "ours" else 4) for name, seconds in once.items()}
        races[matrix] = common.logged(f"A⁴x on {matrix} [{tuned.schedule}]", times)
    _over_libraries("A⁴x", races, "ours")


def crowded() -> None:
    """Graphs with so many edges that blocks of columns can keep their part of the dense matrix in a cache."""
    cases = (Case(autotune.load_kernel("spmm"), matrix) for matrix in common.matrices(_CROWDED))
    _against_libraries("SpMM on a crowded graph", cases)


def threads() -> None:
    ratios = {}
    matrices = (
        "Barabasi/NotreDame_actors",
        "Boeing/crystm03",
        "SNAP/soc-Epinions1",
        "TSOPF/TSOPF_RS_b39_c30",
    )
    pairs = [
        *product(common.matrices(matrices, 2), ("spmm", "spmm-ct", "trace", "gnn")),
        *product(common.matrices(common.HUGE_MATRICES, 1), ["spmv"]),
        *product(common.matrices(("Boeing/crystm03", "Andrianov/net25"), 1), ["spgemm"]),
    ]
    for matrix, name in pairs:
        case = Case(autotune.load_kernel(name), matrix)
        two = common.tuned(case.kernel, case.arrays, threads=2)
        times = case.raced({"two threads": case.bound(two)})
        if times["tuned"] > _LONG_CALL_SECONDS:
            ratios[case.name] = times["tuned"] / times["two threads"]
    summary("two threads over one, on calls longer than 1 ms", ratios)


def overhead() -> None:
    """On a matrix so small that the kernel itself takes no time."""
    kernel = autotune.load_kernel("spmv")
    operands = {"A": common.load("graph")[:8, :8], "x": np.ones(8)}
    compiled = autotune.compile(kernel, operands)
    calls = {
        "bound": compiled.bind(**operands),
        "unbound": lambda: compiled(**operands),
        "checking the indices": lambda: checked(operands["A"]),
    }
    times = race({name: timer(call) for name, call in calls.items()})
    for name, seconds in times.items():
        common.row(f"overhead of a call: {name}", 1, duration(seconds))


def context() -> None:
    """What the other sections' figures depend on."""
    for call in peers.times_dense(common.load("graph"), np.ones(160)).values():
        call()
    print(f"\n{peers.code_paths()}; {Peaks()}.")


if __name__ == "__main__":
    common.command(
        [speed_set, spmm, spmv, spgemm, masks, binding, huge, powers, crowded, threads, overhead, context],
        __doc__,
    )()
