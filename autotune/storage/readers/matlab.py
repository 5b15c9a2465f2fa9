"""MATLAB's .mat, versions 5 and 7.3: the collection's `Problem` struct, or a file's one matrix.

SciPy's reader and HDF5 can crash or hang on a damaged file, so they run in a process of their own.
"""

import io
import os
import pickle
import subprocess
import sys
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse

from autotune.errors import DataError, Error
from autotune.memory import require_memory
from autotune.storage.readers import canonical
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents
from autotune.storage.values import DType

_START_SECONDS = 30
_SLOWEST_BYTES_PER_SECOND = 10**5
_NUMERIC_CLASSES = (b"double", b"single", b"logical", b"int", b"uint")


def read(data: Contents, dtype: DType | None) -> Tensor:
    if data[:1] == b"#":
        raise DataError("It is in Octave's text format, not a binary MAT file. Save it again with -v7.")
    require_memory(4 * len(data), "Reading the file")
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", __name__, "" if dtype is None else dtype.name],
            input=data[:],
            capture_output=True,
            timeout=_START_SECONDS + len(data) / _SLOWEST_BYTES_PER_SECOND,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
    except subprocess.TimeoutExpired:
        raise ValueError("the .mat reader hung") from None
    if child.returncode:
        raise ValueError("the .mat reader crashed")
    outcome = pickle.loads(child.stdout)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def parse(data: bytes, dtype: DType | None) -> Tensor:
    stream = io.BytesIO(data)
    major_version, _ = scipy.io.matlab.matfile_version(stream)
    matrices = _version_7_3(stream) if major_version == 2 else _version_5(stream)
    name = _main_name(matrices)
    if not sparse.issparse(matrices[name]):
        return canonical.dense(matrices[name], dtype)
    matrix = canonical.from_scipy(matrices[name], dtype)
    if "Zeros" not in matrices or name != "A":
        return matrix
    # MATLAB stores no zeros, so the collection marks the explicit ones in a matrix of their own.
    listed, zeros = matrix.tocoo(), canonical.from_scipy(matrices["Zeros"], None).tocoo()
    coordinates = [np.concatenate(pair) for pair in zip(listed.coords, zeros.coords)]
    return canonical.from_coordinates(matrix.shape, coordinates, np.pad(listed.data, (0, zeros.nnz)), dtype)


def _main_name(matrices: dict[str, Any]) -> str:
    if "A" in matrices:
        return "A"
    names = [name for name, matrix in matrices.items() if sparse.issparse(matrix)] or list(matrices)
    if len(names) != 1:
        raise DataError(f"The file holds {', '.join(names) or 'no matrix'}. Save one matrix, or call it A.")
    return names[0]


def _version_5(stream: io.BytesIO) -> dict[str, Any]:
    variables = scipy.io.loadmat(stream, spmatrix=False)
    problem = variables.get("Problem")
    if isinstance(problem, np.ndarray) and problem.dtype.names:
        variables = {name: problem[name].item() for name in problem.dtype.names}
    return {
        name: value
        for name, value in variables.items()
        if (sparse.issparse(value) or isinstance(value, np.ndarray)) and value.dtype.kind in "biufc"
    }


def _version_7_3(stream: io.BytesIO) -> dict[str, Any]:
    import h5py

    with h5py.File(stream) as file:
        nodes = dict(file)
        if isinstance(problem := nodes.get("Problem"), h5py.Group):
            nodes = {name: problem[name] for name in ("A", "Zeros") if name in problem}
        return {
            name: _compressed_columns(node) if "MATLAB_sparse" in node.attrs else _array(node).T
            for name, node in nodes.items()
            if bytes(node.attrs.get("MATLAB_class", b"")).startswith(_NUMERIC_CLASSES)
            and "MATLAB_empty" not in node.attrs
        }


def _compressed_columns(node: Any) -> Any:
    positions = _array(node["jc"])
    rows, values = (_array(node[name]) if name in node else np.empty(0, int) for name in ("ir", "data"))
    shape = (int(node.attrs["MATLAB_sparse"]), len(positions) - 1)
    columns = canonical.outer_coordinates(positions, shape[1], len(rows))
    return canonical.from_coordinates(shape, (rows, columns), values, None)


def _array(dataset: Any) -> np.ndarray:
    require_memory(2 * dataset.nbytes, "Unpacking the file")
    stored = dataset[()]
    if not dataset.dtype.names:
        return stored
    numbers = stored["real"].astype(np.complex128)
    numbers.imag = stored["imag"]
    return numbers


def _serve() -> None:
    outcome: object
    try:
        outcome = parse(sys.stdin.buffer.read(), np.dtype(sys.argv[1]) if sys.argv[1] else None)
    except Error as error:
        outcome = error
    except MemoryError:
        outcome = MemoryError()
    except Exception as error:
        outcome = ValueError(str(error))
    pickle.dump(outcome, sys.stdout.buffer)


if __name__ == "__main__":
    _serve()
