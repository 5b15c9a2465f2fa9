"""NumPy's .npy, and the .npz of SciPy, of pydata/sparse or of one dense array. Nothing is unpickled."""

from typing import IO

import numpy as np
from scipy import sparse

from autotune.errors import DataError
from autotune.memory import require_memory
from autotune.storage.checking import checked
from autotune.storage.foreign import from_pydata
from autotune.storage.readers import canonical, unpacking
from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.contents import Contents, as_stream
from autotune.storage.unpack import to_entries
from autotune.storage.values import DType

_INDEX_ARRAYS = ("shape", "indptr", "indices", "row", "col", "coords", "offsets")


def read(data: Contents, dtype: DType | None) -> Tensor:
    try:
        with as_stream(data) as file:
            return _read(data, file, dtype)
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise DataError(
            "The file holds pickled Python objects, as numpy.save writes for a sparse matrix. Loading them "
            "could run any code. Save the matrix with scipy.sparse.save_npz."
        ) from None


def _read(data: Contents, file: IO[bytes], dtype: DType | None) -> Tensor:
    if not data[:6].startswith((b"\x93NUMPY", b"PK")):
        raise DataError("This is no NumPy file. Write one with numpy.save or scipy.sparse.save_npz.")
    require_memory(2 * len(data), "Reading the file")
    stored = np.load(file, allow_pickle=False)
    if isinstance(stored, np.ndarray):
        return canonical.dense(stored, dtype)
    unpacking.require_room(sum(member.file_size for member in stored.zip.infolist()))
    if len(stored) == 1:
        return canonical.dense(stored[stored.files[0]], dtype)
    if "format" not in stored and "fill_value" not in stored:
        raise DataError(
            f"The file holds {len(stored)} arrays. Save one array, or a matrix with scipy.sparse.save_npz."
        )
    for name in _INDEX_ARRAYS:
        # SciPy would round them without a word.
        if name in stored and stored[name].size and stored[name].dtype.kind not in "iu":
            raise DataError(f'The array "{name}" does not hold integers. Save the matrix again.')
    canonical.require_size(stored["shape"].tolist(), 0)
    if "fill_value" in stored:
        entries = to_entries(checked(from_pydata(stored)))
        return canonical.from_coordinates(entries.shape, entries.coordinates, entries.values, dtype)
    file.seek(0)
    return canonical.from_scipy(sparse.load_npz(file), dtype)
