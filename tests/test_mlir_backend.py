import pickle

import numpy as np
import psutil
import pytest
from scipy import sparse
from test_mlir_support import as_operands, expected, needs_mlir, random_arrays, small_problem

from autotune import Kernel, ToolError, load_kernel
from autotune.codegen.cpu import host
from autotune.compiler.schedule import Schedule
from autotune.language.extents import infer_problem
from autotune.measure.backend import Unbuildable
from autotune.mlir import tools
from autotune.mlir.running.backend import MlirBackend
from autotune.native.arrays import zeros
from autotune.ordering.admissible import candidate_for
from autotune.storage.operands import Operands


def build(problem, order, backend=None):
    backend = pickle.loads(pickle.dumps(backend or MlirBackend()))
    built = backend.build(problem, Schedule(candidate_for(problem.kernel, order)), host())
    return pickle.loads(pickle.dumps(built))


def checked_runner(problem, order, backend=None, out=None):
    arrays = random_arrays(problem)
    runner = build(problem, order, backend).bind(Operands(problem, as_operands(problem.kernel, arrays)), out)
    runner.poison()
    runner.repeat(2)
    result = runner.result()
    assert sparse.issparse(result) == (problem.kernel.output.tensor in problem.kernel.formats)
    assert result.shape == problem.output_shape
    np.testing.assert_allclose(
        result.toarray() if sparse.issparse(result) else result, expected(problem, arrays)
    )
    return runner


@needs_mlir
@pytest.mark.parametrize(
    ("name", "order", "vector_length", "converted"),
    [
        ("spmm", "i,k,j", 8, ""),
        ("spmm", "k,j,i", 0, "A"),
        ("spmm-csc", "k,i,j", 0, ""),
        ("spmm-dcsr", "j,i,k", 0, ""),
        ("spmm-bias", "i,k,j", 8, ""),
        ("spmm-bsr", "i.o,k.o,j,i.i,k.i", 0, ""),
        ("spmm-2to4", "i,k.o,k.i,j", 0, ""),
        ("spmv-coo", "i,k", 0, ""),
        ("spmv-coo", "i,k", 8, ""),
        ("mttkrp", "i,k,l,j", 8, ""),
        ("trace", "i,k,j", 8, ""),
        ("triangles", "k,i,j", 0, "A"),
        ("conv2d", "i,j,p,q", 0, ""),
        ("add", "i,j", 0, ""),
        ("sddmm", "i,k,j", 8, ""),
        ("spgemm", "i,k,j", 0, ""),
        ("spgemm", "j,k,i", 0, "ABC"),
    ],
)
def test_the_result_matches_numpy(name, order, vector_length, converted):
    runner = checked_runner(small_problem(load_kernel(name)), order, MlirBackend(None, vector_length))
    assert "".join(runner.conversions) == converted
    assert all(convert() for convert in runner.conversions.values())


@needs_mlir
def test_partial_blocks_are_padded():
    kernel = load_kernel("spmm-bsr").replace(sizes={"i": 7, "k": 9, "j": 3})
    checked_runner(infer_problem(kernel, {}), "i.o,k.o,i.i,k.i,j")


@needs_mlir
def test_a_dense_output_is_written_in_place():
    problem = small_problem(load_kernel("spmm"))
    out = zeros(problem.output_shape, np.float64)
    checked_runner(problem, "i,k,j", out=out)
    np.testing.assert_allclose(out, expected(problem, random_arrays(problem)))


@needs_mlir
def test_a_sparse_output_does_not_leak():
    runner = checked_runner(small_problem(load_kernel("spgemm")), "i,k,j")
    before = psutil.Process().memory_info().rss
    runner.repeat(100_000)
    assert psutil.Process().memory_info().rss - before < 2**21


@needs_mlir
def test_equal_code_has_an_equal_fingerprint():
    problem = small_problem(load_kernel("spmm"))
    first, again, other = (build(problem, order).fingerprint for order in ("i,k,j", "i,k,j", "i,j,k"))
    assert first == again != other


@needs_mlir
@pytest.mark.parametrize(
    ("kernel", "order", "reason"),
    [
        (Kernel("y[i] = A[i,i]", {"A": "csr"}), "i", "mlir-opt"),
        (Kernel("ik,kj->ij", {"A": "csc", "B": "csr", "Z": "csr"}), "k,i,j", "sparse output"),
    ],
)
def test_an_order_that_mlir_fails_on_is_rejected(kernel, order, reason):
    with pytest.raises(Unbuildable) as raised:
        build(infer_problem(kernel, {}, 4), order)
    assert raised.value.status == "rejected"
    assert reason in raised.value.reason


def script(path, command):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{command}\n")
    path.chmod(0o755)
    return path


@needs_mlir
def test_a_build_that_ignores_the_pin_is_caught(tmp_path):
    real = tools.find_mlir_opt()
    script(tmp_path / "bin/mlir-opt", f"sed 's/sorted = true, //' | '{real.path}' \"$@\"")
    (tmp_path / "bin/mlir-translate").symlink_to(real.sibling("mlir-translate").path)
    backend, problem = MlirBackend(tmp_path), small_problem(load_kernel("spmm"))
    checked_runner(problem, "i,k,j", backend)
    with pytest.raises(Unbuildable) as raised:
        build(problem, "j,i,k", backend)
    assert raised.value.status == "reordered"


def test_a_tool_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(tools, "TIMEOUT_SECONDS", 0.1)
    for name in ("mlir-opt", "mlir-translate"):
        script(tmp_path / name, "exec /bin/sleep 30")
    with pytest.raises(Unbuildable, match="did not finish"):
        build(small_problem(load_kernel("spmv")), "i,k", MlirBackend(tmp_path))


def test_the_tools_are_found_by_folder_then_name_then_version(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("AUTOTUNE_MLIR", raising=False)
    with pytest.raises(ToolError, match="apt install mlir-22-tools"):
        MlirBackend()
    for name in ("mlir-opt-9", "mlir-opt-22", "mlir-opt"):
        assert script(tmp_path / name, "") == tools.find_mlir_opt().path
    with pytest.raises(ToolError, match="no mlir-translate beside"):
        MlirBackend()
    monkeypatch.setenv("AUTOTUNE_MLIR", str(tmp_path / "own"))
    with pytest.raises(ToolError, match=r"no mlir-opt in .*own"):
        MlirBackend()
    assert script(tmp_path / "own/mlir-opt", "") == tools.find_mlir_opt().path
