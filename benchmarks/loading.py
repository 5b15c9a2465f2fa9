"""Times load_tensor against a bare scipy.io.mmread, in turns: python benchmarks/loading.py"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import scipy.io
from scipy import sparse

from autotune import load_tensor


def seconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def shuffled(matrix: sparse.coo_array) -> sparse.coo_array:
    order = np.random.default_rng(0).permutation(matrix.nnz)
    return sparse.coo_array((matrix.data[order], (matrix.row[order], matrix.col[order])), matrix.shape)


@click.command()
@click.option("--entries", default="1e7", show_default=True)
@click.option("--rounds", default=5, show_default=True)
def main(entries: str, rounds: int) -> None:
    mesh, uniform = load_tensor(f"mesh:{entries}"), load_tensor(f"uniform:{entries}")
    # The collection's files are sorted by column.
    files = {
        "mesh, by column": (mesh.tocsc().tocoo(), {}),
        "mesh, symmetric": (mesh.tocsc().tocoo(), {"symmetry": "symmetric"}),
        "mesh, pattern": (mesh.tocsc().tocoo(), {"field": "pattern"}),
        "uniform, by row": (uniform.tocoo(), {}),
        "uniform, by column": (uniform.tocsc().tocoo(), {}),
        "uniform, shuffled": (shuffled(uniform.tocoo()), {}),
    }
    print(f"{'file':<20}{'entries':>12}{'mmread':>10}{'load_tensor':>13}{'ratio':>7}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "matrix.mtx"
        for name, (matrix, options) in files.items():
            scipy.io.mmwrite(path, matrix, **options)
            pairs = [(seconds(scipy.io.mmread, path), seconds(load_tensor, path)) for _ in range(rounds)]
            bare, ours = map(statistics.median, zip(*pairs))
            ratio = statistics.median(second / first for first, second in pairs)
            print(f"{name:<20}{matrix.nnz:>12,}{bare:>8.2f} s{ours:>11.2f} s{ratio:>7.2f}")


if __name__ == "__main__":
    main()
