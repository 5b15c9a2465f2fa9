"""Runs one version of a program on a saved matrix, saves its result, and prints the seconds that it took."""

import sys
import time

import numpy as np
from scipy import sparse

from applications import APPLICATIONS

name, version, matrix_file, result_file = sys.argv[1:]
matrix = sparse.csr_array(sparse.load_npz(matrix_file))
start = time.perf_counter()
result = getattr(APPLICATIONS[name], version)(matrix)
print(time.perf_counter() - start)
np.save(result_file, result)
