"""Matrix and tensor files to SciPy and NumPy arrays, one module a format."""

from autotune.storage.readers.canonical import Tensor
from autotune.storage.readers.files import (
    has_matrix_suffix,
    is_matrix_file,
    is_zip_of_other_files,
    matrix_name,
    opening_of,
    read_file,
)

__all__ = [
    "Tensor",
    "has_matrix_suffix",
    "is_matrix_file",
    "is_zip_of_other_files",
    "matrix_name",
    "opening_of",
    "read_file",
]
